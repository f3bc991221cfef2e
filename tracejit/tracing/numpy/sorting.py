"""Sorting and searching. Every sort is stable, and a partition is a whole sort.

NumPy leaves the order of ties, and the order within each side of a partition, undefined.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.ops import sorting
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, as_array, rule, static, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import destination, require
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.rules import Rule

borrow(np.sort_complex)


def _along(operation: Any, a: Any, axis: Any) -> ArrayTracer:
    x = as_array(a).ravel() if axis is None else as_array(a)
    axis, last = normalize_axis_index(static(axis) or 0, x.ndim), x.ndim - 1
    return ArrayTracer(ops.move_axis(operation(ops.move_axis(x.value, axis, last)), last, axis))


@rule(np.sort)
def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> ArrayTracer:
    np.sort([0], 0, kind, order, stable=static(stable))  # for NumPy's errors
    return _along(sorting.sort, a, axis)


@rule(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> ArrayTracer:
    np.sort([0], 0, kind, order, stable=static(stable))  # for NumPy's errors
    return _along(sorting.argsort, np.atleast_1d(as_array(a)), axis)


def _partition(whole_sort: Rule) -> Rule:
    def composite(
        a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
    ) -> Any:
        np.partition([0], 0, 0, kind, order)  # for NumPy's errors
        result, places = whole_sort(a, axis), as_array(kth)
        if places.dtype.kind not in "iu":
            raise TypeError("Partition index must be integer")
        n = result.shape[static(axis) or 0]
        if result.size:
            inside = (places >= -n) & (places < n)
            ops.check(inside.value, ValueError, f"kth out of bounds ({n})")
        return result

    return composite


def _in_place(composite: Rule) -> Rule:
    def method(a: Any, *args: Any, **options: Any) -> None:
        if not destination(a).writable:
            raise ValueError("sort array is read-only")
        a.write(composite(a, *args, **options).value)

    return method


rule(np.partition)(_partition(sort))
rule(np.argpartition)(_partition(argsort))
rule(np.ndarray.sort)(_in_place(sort))
rule(np.ndarray.partition)(_in_place(_partition(sort)))


@rule(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    keys = [as_array(key) for key in keys]
    if not keys:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    if len({key.shape for key in keys}) > 1:
        raise ValueError("all keys need to be the same shape")
    if not keys[0].ndim:
        return wrap(ops.constant(0, INDEX))
    order: Any = argsort(keys[0], axis)
    for key in keys[1:]:
        order = np.take_along_axis(order, np.take_along_axis(key, order, axis).argsort(axis), axis)
    return order


def element(table: Any, places: Any) -> Any:
    """`table[places]` without the check, for places that are known to be inside."""
    return wrap(ops.gather(table.value, [0], [places.value]))


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, v = as_array(a), as_array(v)
    if table.ndim != 1:
        raise ValueError("the sorted array must have one dimension")
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if sorter is not None:
        sorter = as_array(sorter)
        if sorter.shape != table.shape:
            raise ValueError("sorter.size must equal a.size")
        ops.check(
            ((sorter >= 0) & (sorter < len(table))).value, ValueError, "Sorter index out of range."
        )
        table = table[sorter]
    dtype = np.result_type(table.dtype, v.dtype)
    search = keeps_masks(lambda v: _bisect(table.astype(dtype), v, side))
    return search(v.astype(dtype))


def _bisect(table: Any, v: Any, side: str) -> Any:
    """A binary search of a fixed number of steps, with no branches."""
    low, remaining = wrap(ops.full(v.shape, 0, INDEX)), len(table)
    while remaining:
        half = remaining // 2
        probe = element(table, low + max(half - 1, 0))
        # NaN sorts last.
        if side == "left":
            passes = (probe < v) | ((v != v) & (probe == probe))
        else:
            passes = (probe <= v) | (v != v)
        low = low + passes * max(half, 1)
        remaining -= max(half, 1)
    return low


@rule(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, bins = as_array(x), as_array(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("x may not be complex")
    if bins.ndim != 1:
        raise ValueError("bins must have one dimension")
    rising, falling = ~np.any(bins[:-1] > bins[1:]), ~np.any(bins[:-1] < bins[1:])
    require(rising | falling, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(rising, bins, bins[::-1]), x, "left" if right else "right")
    return np.where(rising, found, len(bins) - found)[()]


@rule(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = as_array(x), as_array(xp), as_array(fp)
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("Cannot cast array data from dtype('complex128') to dtype('float64')")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(np.promote_types(fp.dtype, float))
    if xp.ndim != 1 or fp.shape != xp.shape:
        raise ValueError("fp and xp are not 1-D sequences of the same length.")
    if not len(xp):
        if x.size:
            raise ValueError("array of sample points is empty")
        return x.astype(fp.dtype)
    if period is not None:
        period = abs(as_array(period))
        ops.check((period != 0).value, ValueError, "period must be a non-zero value")
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = element(xp, order), element(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    left = fp[0] if left is None else as_array(left, fp.dtype)
    right = fp[-1] if right is None else as_array(right, fp.dtype)

    @keeps_masks
    def interpolate(x: Any) -> Any:
        inside = _on_chords(x, xp, fp) if len(xp) > 1 else fp[0]
        return np.where(x < xp[0], left, np.where(x > xp[-1], right, inside))[()]

    return interpolate(x)


def _on_chords(x: Any, xp: Any, fp: Any) -> Any:
    slopes = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    knot = _bisect(xp[1:], x, "right")
    chord = np.minimum(knot, len(xp) - 2)
    offset, height = x - element(xp, knot), element(fp, knot)
    line = element(slopes, chord) * offset + height
    # Beside an infinite height the line is NaN, and NumPy gives the limit instead.
    limits = np.where(fp[1:] == fp[:-1], fp[1:], fp[1:] - slopes)
    limit = np.where(offset == 0, height, element(limits, chord))
    return np.where((line != line) & (x == x), limit, line)
