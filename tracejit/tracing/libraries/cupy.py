"""CuPy in traced code. Its functions stand for NumPy's and SciPy's of the same name.

The trace is the same as for NumPy's arrays, and a move to the host or back is a plain copy in it.
All that is noted is whether the call is on a device, and where its results belong.
"""

from __future__ import annotations

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import emit
from tracejit.ops.devices import is_device_type
from tracejit.ops.elementwise import Map
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer
from tracejit.tracing.array.registry import DEVICE_MEMBERS, call
from tracejit.tracing.capture.devices import origins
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
_SCATTERS = {"scatter_add": np.add, "scatter_max": np.maximum, "scatter_min": np.minimum}
_UPLOADS = np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray


def is_fused(kind: type) -> bool:
    """Whether this is the class of what `cupy.fuse` makes of a function."""
    return kind.__name__ == "Fusion" and kind.__module__.startswith("cupy.")


def mirror_export(capture: Capture, item: Any) -> Any:
    """One with no counterpart, such as a random draw, is refused when it is called."""
    cupy, inputs = sys.modules["cupy"], Inputs.of(capture.trace)
    if item is cupy.ndarray:
        return _ArrayClass("ndarray", (), {})
    if item is cupy.get_array_module:
        return lambda *arrays: capture.library(cupy if inputs.on_device else np)
    if item is cupy.asnumpy:
        return _as_numpy
    if item is cupy.fuse:
        return lambda function=None, **options: function or (lambda function: function)
    if item is cupy.cuda.Device:
        return _Device
    for name, ufunc in _SCATTERS.items():
        if item is getattr(sys.modules.get("cupyx"), name, _SCATTERS):
            return partial(_scatter, ufunc)
    counterpart = None if isinstance(item, ModuleType) else _counterpart(item)
    if counterpart is None:
        return Foreign.of(capture, item, None)
    inputs.calls_cupy, mirror = True, capture.library(counterpart)
    if not callable(counterpart) or isinstance(counterpart, type | np.ufunc):
        return mirror

    def on_device(*args: Any, **kwargs: Any) -> Any:
        if any(counterpart is convert for convert in _UPLOADS):
            args = *[kwargs.pop(name) for name in ("a", "obj") if name in kwargs], *args
            args = *[_uploaded(inputs, a) for a in args[:1]], *args[1:]
        result = mirror(*args, **kwargs)
        for x in result if isinstance(result, tuple | list) else [result]:
            if isinstance(x, ArrayTracer) and x.cell not in inputs.by_cell:
                inputs.device_cells.add(x.cell)
                inputs.transfers.setdefault(x.cell.value, False)
        return result

    return on_device


def _scatter(ufunc: np.ufunc, a: Any, slices: Any, value: Any) -> None:
    call(ufunc.at, a, slices, value)


def _uploaded(inputs: Inputs, a: Any) -> Any:
    """A copy of an array of NumPy's. One of CuPy's stays itself, so a write shows in both names."""
    places = inputs.places()
    if not isinstance(a, ArrayTracer):
        for x in trees.walk(a):
            inputs.uploaded |= origins(x.value, places) if isinstance(x, Tracer) else set()
        return a
    behind = origins(a.value, places)
    given = inputs.by_cell.get(a.cell)
    if given and is_device_type(type(given.original)):
        return a
    inputs.uploaded |= behind
    is_there = a.cell in inputs.device_cells or False in map(places.get, behind)
    return a if is_there and not given else _moved(a, to_host=False)


def _moved(x: Tracer, to_host: bool) -> ArrayTracer:
    """A copy in C order. Its value is a new one, which no rule takes for the old."""
    (value,) = emit(Map("where"), ops.full(x.shape, True, np.bool_), x.value, x.value)
    Inputs.current().transfers[value] = to_host
    return ArrayTracer(value)


def _is_on_device(x: Any) -> bool:
    if "cupy" not in sys.modules or not isinstance(x, Tracer) or type(x) is NumberTracer:
        return False
    inputs = Inputs.current()
    if isinstance(x, ArrayTracer) and (given := inputs.by_cell.get(x.cell)):
        return is_device_type(type(given.original))
    return inputs.on_device and not inputs.is_downloaded(x.value)


def _get(
    x: Tracer, stream: Any = None, order: str = "C", out: Any = None, blocking: Any = 1
) -> Any:
    if out is not None or order != "C":
        refuse(
            "copies a CuPy array to the host with `out` or `order`", "Call `get()` without them."
        )
    return _moved(x, to_host=True)


def _as_numpy(a: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_on_device(a):
        return _get(a, *args, **kwargs)
    return call(np.asarray, a, order=kwargs.get("order", "C"))


class _Device:
    """Stands for the device that the call runs on, which is current already."""

    def __init__(self, device: Any = None) -> None:
        if not isinstance(device, _Device) and device is not ... and device != self.id:
            refuse(
                "names a device that may not be its arrays'",
                "Use `x.device`, or choose the device outside the compiled function.",
            )

    @property
    def id(self) -> int:
        return Inputs.current().device_number()

    def __enter__(self) -> _Device:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        if type(other) is not _Device and not isinstance(other, str | int | None):
            refuse("compares its arrays' device with another object", "Compare their `id`s.")
        return type(other) is _Device

    def __hash__(self) -> int:
        return self.id

    def __int__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"uses `{name}` of a CuPy device", "Do that outside the compiled function.")


DEVICE_MEMBERS["get"] = lambda x: _is_on_device(x) and partial(_get, x)
DEVICE_MEMBERS["device"] = lambda x: _is_on_device(x) and _Device(...)


def _counterpart(item: Any) -> Any:
    for own, other in _NAMESPACES.items():
        exports = vars(sys.modules[own]) if own in sys.modules else {}
        for name in (name for name, export in exports.items() if export is item):
            if (found := getattr(importlib.import_module(other), name, None)) is not None:
                return found
    return None


class _ArrayClass(type):
    """Of the mirror of `cupy.ndarray`, which a traced array is an instance of on a device."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ArrayTracer) and _is_on_device(instance)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        refuse("calls cupy.ndarray", "Use cupy.empty.")
