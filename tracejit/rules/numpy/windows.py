"""Sliding windows, and the convolutions that are sums over them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view as numpy_windows

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.rules.numpy.creation import shape_argument
from tracejit.tracing.array import (
    ArrayTracer,
    as_array,
    promote,
    read_only_view,
    rule,
    stand_in,
    static,
)
from tracejit.tracing.array.layout import explicit
from tracejit.tracing.core.refusal import refuse

_MODES = {0: "valid", 1: "same", 2: "full"}


@rule(numpy_windows)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> ArrayTracer:
    if writeable:
        refuse("asks for windows that can be written to", "Write to the array itself.")
    x, lengths, axis = as_array(x), shape_argument(window_shape), static(axis)
    shape = numpy_windows(stand_in(x), lengths, axis).shape
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )

    def read(value: Value) -> Value:
        counters = _counters(shape)
        places = counters[: x.ndim]
        for k, offset in zip(axes, counters[x.ndim :], strict=True):
            places[k] = ops.apply("add", places[k], offset)
        return ops.gather(value, range(x.ndim), places) if places else value

    steps = explicit(x.shape, x.layout)
    return read_only_view(x, read, (*steps, *[steps[k] for k in axes]))


def _counters(shape: Shape) -> list[Value]:
    return [ops.iota(n, len(shape) - 1 - k) for k, n in enumerate(shape)]


def slide(
    x: Any, kernel: Any, before: Sequence[int], shape: Sequence[int], skips_zeros: bool = False
) -> Any:
    """`result[i] = sum(x[i + j - before] * kernel[j])`, over the `j` that fall inside `x`.

    With `skips_zeros`, a weight of zero adds nothing even against a NaN or an infinity.
    """
    data, weights = promote(x, kernel)
    if data.dtype.kind == "b":
        return slide(x.astype(int), kernel.astype(int), before, shape) > 0
    rank, counters = data.ndim, _counters((*shape, *weights.shape))
    places, inside = [], []
    for k, n in enumerate(data.shape):
        place = ArrayTracer(counters[k]) + ArrayTracer(counters[rank + k]) - before[k]
        places.append(place.value)
        if before[k] > 0 or shape[k] + weights.shape[k] - 1 - before[k] > n:
            inside.append((place >= 0) & (place < n))
    windows, taps = ops.gather(data, range(rank), places), range(rank, 2 * rank)
    if skips_zeros:
        inside.append((ArrayTracer(weights) != 0) | np.isfinite(ArrayTracer(windows)))
    if not inside:
        return ArrayTracer(ops.contract(windows, range(2 * rank), weights, taps, range(rank)))
    # Padding with zeros would spread a NaN or an infinity in the kernel over the borders.
    kept = functools.reduce(np.logical_and, inside).value
    terms = ops.apply("where", kept, ops.apply("multiply", windows, weights), 0)
    return ArrayTracer(ops.reduce("add", terms, taps))


def _correlated(a: Any, v: Any, mode: Any) -> Any:
    """`a` is at least as long as `v`."""
    mode, n, m = _MODES.get(static(mode), mode), len(a), len(v)
    spans = {"valid": (0, n - m + 1), "same": (m // 2, n), "full": (m - 1, n + m - 1)}
    if mode not in spans:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    before, count = spans[mode]
    return slide(a, v, [before], [count])


def _sequences(*arrays: Any) -> None:
    if any(x.ndim != 1 or not x.size for x in arrays):
        raise ValueError("both arrays must have one dimension, and cannot be empty")


@rule(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = np.atleast_1d(as_array(a), as_array(v))
    _sequences(a, v)
    return _correlated(a, v[::-1], mode) if len(a) >= len(v) else _correlated(v, a[::-1], mode)


@rule(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_array(a), as_array(v)
    _sequences(a, v)
    v = v.conj() if v.dtype.kind == "c" else v
    return _correlated(a, v, mode) if len(a) >= len(v) else _correlated(v, a, mode)[::-1].copy()
