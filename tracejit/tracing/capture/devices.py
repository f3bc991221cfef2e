"""CuPy in traced code. Its functions stand for NumPy's and SciPy's of the same name.

The trace is the same as for NumPy's arrays. All that is noted is whether the call is on a device,
and so where its results belong.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.ops.devices import is_device_type
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.capture.foreign import Foreign
from tracejit.tracing.refusal import refuse

if TYPE_CHECKING:
    from tracejit.tracing.capture.inputs import Input
    from tracejit.tracing.capture.mirrors import Capture

PACKAGES = frozenset({"cupy", "cupyx"})

_NAMESPACES = {
    **{f"cupy{part}": f"numpy{part}" for part in ("", ".linalg", ".fft", ".lib.stride_tricks")},
    **{
        f"cupyx.scipy.{part}": f"scipy.{part}"
        for part in ("special", "linalg", "fft", "signal", "stats", "spatial.distance")
    },
}


def mirror_export(capture: Capture, item: Any) -> Any:
    """One with no counterpart, such as a random draw, is refused when it is called."""
    cupy, inputs = sys.modules["cupy"], capture.inputs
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


def require_one_place(arrays: Sequence[Input], on_host: Sequence[Input]) -> None:
    """`arrays` are CuPy's, and `on_host` those of NumPy's that the code uses as they are."""
    for other in on_host if arrays else ():
        raise TypeError(
            f"`{arrays[0].place.label}` is a CuPy array and `{other.place.label}` is a NumPy "
            "array. Move one of them, with cupy.asarray or cupy.asnumpy."
        )
    for other in arrays:
        first, second = (item.original.data.device_id for item in (arrays[0], other))
        if first != second:
            raise ValueError(
                f"`{arrays[0].place.label}` is on GPU {first} and `{other.place.label}` is on GPU "
                f"{second}. Move one of them: `with cupy.cuda.Device({first}): x = x.copy()`."
            )


def require_separate(capture: Capture, written: Sequence[Input], others: Sequence[Input]) -> None:
    """Guard that no CuPy array that is written shares memory with another."""
    groups = [[x for x in group if is_device_type(type(x.original))] for group in (written, others)]
    if not _are_separate(*[[item.original for item in group] for group in groups]):
        refuse(
            "writes into a CuPy array that may share memory with another that it uses",
            "Pass a copy of one of them.",
        )
    codes = [f"[{', '.join(item.place.code for item in group)}]" for group in groups]
    capture.script.require(capture.script.call(_are_separate, *codes))


def _are_separate(written: Sequence[Any], others: Sequence[Any]) -> bool:
    overlaps = sys.modules["cupy"].may_share_memory
    return not any(overlaps(x, y) for k, x in enumerate(written) for y in (*written[:k], *others))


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
        return isinstance(instance, ArrayTracer) and cls.capture.inputs.on_device

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        refuse("calls cupy.ndarray", "Use cupy.empty.")
