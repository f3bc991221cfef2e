"""Sorting and searching. Every sort is stable, and a partition is a whole sort.

NumPy leaves the order of ties, and the order within each side of a partition, undefined.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops import sorting
from tracejit.ops.primitive import INDEX
from tracejit.rules.numpy.shapes import one_axis
from tracejit.tracing.array import ArrayTracer, as_array, rule, static, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import destination, require
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.orders import strides_like
from tracejit.tracing.array.registry import Rule

borrow(np.sort_complex)


def _along(operation: Callable[[Value], Value], a: Any, axis: Any) -> Value:
    x, axis = one_axis(a, axis)
    last = x.ndim - 1
    return ops.move_axis(operation(ops.move_axis(x.value, axis, last)), last, axis)


def _ordering(kind: Any, order: Any, stable: Any, descending: Any) -> Callable[[Value], Value]:
    """What gives the order along the last axis. NaN comes last in both directions."""
    newer = {} if descending is None else {"descending": static(descending)}  # from NumPy 2.5
    np.sort([0], 0, kind, order, stable=static(stable), **newer)  # for NumPy's errors
    if not newer.get("descending"):
        return sorting.argsort
    return lambda x: sorting.argsort(ops.apply("negative" if x.dtype.kind in "fc" else "invert", x))


@rule(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> ArrayTracer:
    ordering, x = _ordering(kind, order, stable, descending), as_array(a)
    if not x.ndim:
        np.sort(x.example(), static(axis))  # unlike `argsort`, it takes no axis of a 0-d array
    value = _along(lambda lines: sorting.take_in_order(lines, ordering(lines)), x, axis)
    return ArrayTracer(value, strides_like(x, value.shape))


@rule(np.argsort)
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> ArrayTracer:
    return ArrayTracer(_along(_ordering(kind, order, stable, descending), a, axis))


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
            require(inside, f"kth out of bounds ({n})")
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
        require((sorter >= 0) & (sorter < len(table)), "Sorter index out of range.")
        table = table[sorter]
    dtype = np.result_type(table.dtype, v.dtype)
    search = keeps_masks(lambda v: bisect(table.astype(dtype), v, side))
    return search(v.astype(dtype))


def bisect(table: Any, v: Any, side: str) -> Any:
    """A binary search of a fixed number of steps, with no branches."""
    low, remaining = wrap(ops.full(v.shape, 0, INDEX)), len(table)
    while remaining:
        half = remaining // 2
        probe = element(table, low + max(half - 1, 0))
        if side == "left":  # NaN sorts last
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
