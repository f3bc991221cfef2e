"""`np.pad`. The common modes are concatenations, which fuse with whatever reads them."""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array import ArrayTracer, as_array, rule, static
from tracejit.tracing.array.borrowing import borrowed
from tracejit.tracing.array.coercion import stored_value
from tracejit.tracing.array.orders import strides_for
from tracejit.tracing.array.protocol import PYTHON_NUMBERS

_COPYING = ("edge", "reflect", "symmetric", "wrap")


@rule(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    x, widths = as_array(array), static(pad_width)
    if isinstance(widths, dict):
        widths = {axis: static(width) for axis, width in widths.items()}
    constant = mode == "constant" and set(options) <= {"constant_values"}
    if (
        isinstance(widths, dict)
        or not x.size
        or not (constant or (mode in _COPYING and not options))
    ):
        return borrowed(np.pad)(x, widths, mode, **options)
    widths = np.asarray(widths)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if np.any(widths < 0):
        raise ValueError("index can't contain negative values")
    value = x.value
    fills = _fills(options.get("constant_values", 0), x) if constant else []
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if constant:
            head, tail = (
                ops.broadcast(fill, (*value.shape[:axis], width, *value.shape[axis + 1 :]))
                for fill, width in zip(fills[axis], (before, after), strict=True)
            )
        else:
            sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            head, tail = (
                _picked(value, axis, part)
                for part in np.split(sources, [before, before + x.shape[axis]])[::2]
            )
        value = ops.concatenate([part for part in (head, value, tail) if part.size], axis)
    return ArrayTracer(value, strides_for("A", value.shape, [x]))


def _fills(given: Any, x: ArrayTracer) -> list[list[Value]]:
    """What goes before and after each axis. NumPy makes an array, then stores its scalars."""
    numbers = np.array(given) if type(given) in PYTHON_NUMBERS else as_array(given)
    if not numbers.ndim:
        return [[stored_value(numbers[()], x.dtype)] * 2] * x.ndim
    pairs = np.broadcast_to(numbers, (x.ndim, 2))
    return [[stored_value(number, x.dtype) for number in pair] for pair in pairs]


def _picked(x: Value, axis: int, places: Any) -> Value:
    """`x` at `places` along an axis: a slice or a broadcast where they are evenly spaced."""
    steps = set(np.diff(places).tolist()) or {1}
    if len(steps) > 1:
        return ops.move_axis(ops.gather(x, [axis], [ops.constant(places)]), 0, axis)
    first, step = int(places[0]) if len(places) else 0, steps.pop()
    if step:
        return ops.slice_axis(x, axis, first, len(places), step)
    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    return ops.broadcast(ops.slice_axis(x, axis, first, 1), shape)
