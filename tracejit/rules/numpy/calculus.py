"""Running totals, differences, numerical derivatives and integrals."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracejit import ops
from tracejit.rules.numpy.indexing import whole_numbers
from tracejit.rules.numpy.shapes import one_axis
from tracejit.tracing.array import (
    ArrayTracer,
    as_array,
    call,
    deliver,
    result_type,
    rule,
    static,
    to_value,
    wrap,
)
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import operand, require
from tracejit.tracing.array.orders import strides_like
from tracejit.tracing.array.probing import laid_out_as
from tracejit.tracing.array.registry import Rule

borrow(np.diff, np.ediff1d, np.trapezoid, np.cumulative_sum, np.cumulative_prod)


def _running(ufunc: np.ufunc) -> Rule:
    def composite(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return call(ufunc.accumulate, *one_axis(a, axis), dtype, out)

    return composite


rule(np.cumsum)(_running(np.add))
rule(np.cumprod)(_running(np.multiply))


@rule(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc, array: Any, /, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """Rising indices of a sum are run-time values. Any others are guarded."""
    x, starts = as_array(array), whole_numbers(indices)
    if not x.ndim:
        raise TypeError("cannot reduceat on a scalar")
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must have one dimension")
    axis = normalize_axis_index(static(axis), x.ndim)
    dtype = ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype
    rows, n = np.moveaxis(x.astype(dtype), axis, 0), x.shape[axis]
    inside = (starts >= 0) & (starts < n)
    require(inside, f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {n})", IndexError)
    if not len(starts):
        result = rows[:0]
    elif ufunc is np.add and dtype.kind != "b" and np.all(starts[:-1] < starts[1:]):
        segment = np.searchsorted(starts, call(np.arange, n), "right") - 1
        blank = ops.full((len(starts), *rows.shape[1:]), 0, dtype)
        result = wrap(ops.scatter(blank, [0], [segment.value], rows.value, "add"))
    else:
        bounds = [*static(starts).tolist(), n]
        spans = [rows[low : max(high, low + 1)] for low, high in itertools.pairwise(bounds)]
        result = np.stack([ufunc.reduce(span, 0, dtype) for span in spans])
    result = wrap(ops.move_axis(result.value, 0, axis))
    return deliver(laid_out_as(ufunc.reduceat, result, [x, starts, axis, dtype], {}), out, "unsafe")


@rule(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    x = call(np.moveaxis, p, axis, -1)
    steps, dtype = np.diff(x), result_type(x, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    # A step of exactly half a period keeps its direction.
    wrapped = np.where((wrapped == -half) & (2 * half == period) & (steps > 0), half, wrapped)
    small = abs(steps) < (period / 2 if discont is None else discont)
    rest = x[..., 1:] + np.where(small, 0, wrapped - steps).cumsum(-1)
    return np.moveaxis(np.concatenate([x[..., :1], rest], -1).astype(dtype), -1, axis)


@rule(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    """NumPy's own takes a short cut for evenly spaced coordinates, which loses their derivative."""
    f, edge_order = as_array(f), static(edge_order)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(static(axis), f.ndim)
    spacings = [operand(x) for x in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    f = f.astype(float) if f.dtype.kind in "iu" else f
    results = []
    for k, spacing in zip(axes, spacings, strict=True):
        if f.shape[k] < edge_order + 1:
            raise ValueError("Shape of array too small to calculate a numerical gradient")
        differences = _uneven_slopes if np.ndim(spacing) else _even_slopes
        parts = differences(np.moveaxis(f, k, 0), spacing, edge_order)
        slopes = np.concatenate([np.moveaxis(part, 0, k) for part in parts], k)
        results.append(ArrayTracer(to_value(slopes, f.dtype), strides_like(f, f.shape)))
    return results[0] if len(results) == 1 else tuple(results)


def _even_slopes(f: Any, step: Any, edge_order: int) -> list[Any]:
    inner = (f[2:] - f[:-2]) / (2.0 * step)
    if edge_order == 1:
        return [(f[1:2] - f[:1]) / step, inner, (f[-1:] - f[-2:-1]) / step]
    first = (2.0 * f[1:2] - 1.5 * f[:1] - 0.5 * f[2:3]) / step
    last = (0.5 * f[-3:-2] - 2.0 * f[-2:-1] + 1.5 * f[-1:]) / step
    return [first, inner, last]


def _uneven_slopes(f: Any, x: Any, edge_order: int) -> list[Any]:
    """The slopes of the parabola through each three points."""
    if x.ndim != 1 or len(x) != len(f):
        raise ValueError("distances must be scalars, or 1d with the length of their dimension")
    steps = np.diff(x.astype(float) if x.dtype.kind in "iu" else x)[(..., *[None] * (f.ndim - 1))]
    chords = (f[1:] - f[:-1]) / steps
    left, right = steps[:-1], steps[1:]
    # With equal steps the middle point has no weight, and NumPy's result ignores a NaN there.
    skipped = np.all(steps == steps[:1]) & ~np.isfinite(f[1:-1])
    middle = np.where(skipped, 0, f[1:-1])
    before, after = -right / (left * (left + right)), left / (right * (left + right))
    inner = before * f[:-2] + (right - left) / (left * right) * middle + after * f[2:]
    if edge_order == 1:
        return [chords[:1], inner, chords[-1:]]
    bend = (chords[1:] - chords[:-1]) / (left + right)
    return [chords[:1] - left[:1] * bend[:1], inner, chords[-1:] + right[-1:] * bend[-1:]]
