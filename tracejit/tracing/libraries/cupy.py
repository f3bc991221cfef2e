"""CuPy in traced code. Its functions stand for NumPy's and SciPy's of the same name.

The trace is the same as for NumPy's arrays. All that is noted is whether the call is on a device,
and so where its results belong.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from tracejit.ops.devices import is_device_type
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.proxies import Foreign

_NAMESPACES = {
    **{f"cupy{part}": f"numpy{part}" for part in ("", ".linalg", ".fft", ".lib.stride_tricks")},
    **{
        f"cupyx.scipy.{part}": f"scipy.{part}"
        for part in ("special", "linalg", "fft", "signal", "stats", "spatial.distance")
    },
}


def mirror_export(capture: Capture, item: Any) -> Any:
    """One with no counterpart, such as a random draw, is refused when it is called."""
    cupy, inputs = sys.modules["cupy"], Inputs.of(capture.trace)
    if item is cupy.ndarray:
        return _ArrayClass("ndarray", (), {"capture": capture})
    if item is cupy.get_array_module:
        return lambda *arrays: capture.library(cupy if inputs.on_device else np)
    counterpart = None if isinstance(item, ModuleType) else _counterpart(item)
    if counterpart is None:
        return Foreign.of(capture, item, None)
    inputs.calls_cupy, mirror = True, capture.library(counterpart)
    if counterpart not in (np.array, np.asarray):
        return mirror

    def transfer(a: Any, *args: Any, **kwargs: Any) -> Any:
        source = inputs.by_cell.get(a.cell) if isinstance(a, ArrayTracer) else None
        if source and not is_device_type(type(source.original)):
            inputs.uploaded.add(source.value)
            a = a.copy()
        return mirror(a, *args, **kwargs)

    return transfer


def _counterpart(item: Any) -> Any:
    for own, other in _NAMESPACES.items():
        exports = vars(sys.modules[own]) if own in sys.modules else {}
        for name in (name for name, export in exports.items() if export is item):
            if (found := getattr(importlib.import_module(other), name, None)) is not None:
                return found
    return None


class _ArrayClass(type):
    """Of the mirror of `cupy.ndarray`, which a traced array is an instance of on a device."""

    capture: Capture

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ArrayTracer) and Inputs.of(cls.capture.trace).on_device

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        refuse("calls cupy.ndarray", "Use cupy.empty.")
