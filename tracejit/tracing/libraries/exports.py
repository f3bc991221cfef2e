"""What stands in for the things that libraries export, and for the user's objects of theirs."""

from __future__ import annotations

import builtins
import decimal
import enum
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import DTYPE_CODES
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place
from tracejit.tracing.core.user_code import is_user_module
from tracejit.tracing.libraries import cupy
from tracejit.tracing.libraries.policy import (
    ON_DEVICE,
    has_fixed_attributes,
    is_other_array,
    is_plain,
    package_of,
)
from tracejit.tracing.libraries.proxies import Foreign, ForeignClass, Unsupported
from tracejit.tracing.libraries.settings import Settings


def is_bound(method: Any) -> bool:
    owner = method.__self__  # of a function made by pybind11, a capsule
    return not isinstance(owner, ModuleType | None) and type(owner).__name__ != "PyCapsule"


def mirror_export(capture: Capture, item: Any) -> Any:
    package = package_of(item)
    if package == "decimal":
        Settings.of(capture.trace).enter_decimal()
    if is_constant(item) or isinstance(item, enum.EnumType):
        return item
    if package in ON_DEVICE and not (isinstance(item, type) and issubclass(item, Exception)):
        return cupy.mirror_export(capture, item)
    if isinstance(item, type):
        is_kept = issubclass(item, BaseException | np.dtype | np.ufunc)
        is_kept |= issubclass(item, np.ndarray) and is_user_module(item.__module__)
        return item if is_kept or is_plain(item) else ForeignClass.of(capture, item)
    if item is not builtins and is_plain(item):
        return item
    if isinstance(item, ModuleType) and not has_fixed_attributes(item):
        # Such a module's attributes change, as sys.stdout does, so they are read on each call.
        return Foreign.of(capture, item, capture.script.fixed(item, item.__name__))
    return Foreign.of(capture, item, None)


def mirror_array(capture: Capture, array: Any, place: Place) -> Any:
    """An input of the graph, if that can hold such an array."""
    kind = type(array)
    is_cupys = is_device_type(kind)
    if kind not in (np.ndarray, np.memmap, np.recarray) and not is_cupys:
        conversion = "its `filled` method" if hasattr(array, "filled") else "np.asarray"
        cause = f"a {kind.__name__}, whose operators differ from an array's"
        return Unsupported.at(capture, array, place, cause, f"Convert it with {conversion}.")
    if array.dtype.char not in DTYPE_CODES:
        if array.dtype.kind in "fc" or array.dtype.hasobject or is_cupys:
            cause = f"an array of dtype {array.dtype.name}, which tracejit does not support"
            remedy = "Convert it with `astype`, to float32 or float64."
            return Unsupported.at(capture, array, place, cause, remedy)
        capture.script.require_type(place, array)
        return Foreign.of(capture, array, place)
    return Inputs.of(capture.trace).array(array, place)


def mirror_foreign(capture: Capture, item: Any, place: Place) -> Any:
    """The mirror of a library's object that the user holds."""
    kind = type(item)
    if is_other_array(kind):
        cause = f"a {package_of(kind)} {kind.__name__}, whose operators differ from an array's"
        conversion = "its `to_numpy` method" if hasattr(item, "to_numpy") else "np.asarray"
        if callable(item):
            cause = f"a function that {package_of(kind)} compiles"
            return Unsupported.at(
                capture, item, place, cause, "Call the Python function behind it."
            )
        return Unsupported.at(capture, item, place, cause, f"Convert it with {conversion}.")
    if isinstance(item, Iterator) and not hasattr(item, "write"):
        cause = "an iterator, which would advance only while the function is traced"
        return Unsupported.at(capture, item, place, cause, "Pass what it yields as an argument.")
    if kind is decimal.Context:
        capture.script.require_type(place, item)
        return Settings.of(capture.trace).decimal_context(item, place)
    if kind is object:
        capture.script.require_identity(place, item)
        return item
    capture.script.require_type(place, item)
    return Foreign.of(capture, item, place)
