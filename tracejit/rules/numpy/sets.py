"""`unique`, `isin` and operations on sets. A length that depends on contents is guarded."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.rules.numpy.sorting import element
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, static
from tracejit.tracing.array.borrowing import borrow, helper
from tracejit.tracing.array.masks import keeps_masks, true_positions

_COMPARED_DIRECTLY = 32  # members of a set; a larger one is sorted and searched

borrow(np.unique_all, np.unique_counts, np.unique_inverse)
borrow(np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)


@rule(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    x = as_array(ar)
    along = 0 if axis is None else normalize_axis_index(static(axis), x.ndim)
    items = x.ravel() if axis is None else call(np.moveaxis, x, along, 0)
    n = len(items)
    rows = items.reshape(n, math.prod(items.shape[1:]))
    order: Any = np.lexsort(rows.T[::-1]) if rows.size else call(np.arange, n)
    ranked = element(rows, order)
    differs = ranked[1:] != ranked[:-1]
    if equal_nan and items.ndim == 1:
        differs &= ranked[:-1] == ranked[:-1]
    is_first: Any = np.concatenate([[True], differs.any(1)])[:n]
    firsts = ArrayTracer(true_positions(is_first.value))
    index = element(order, firsts)
    results = [np.moveaxis(element(items, index), 0, along)]
    if return_index:
        results.append(index)
    if return_inverse:
        group = (is_first.cumsum() - 1).value
        inverse = ArrayTracer(ops.scatter(group, [0], [order.value], group, unique=True))
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(firsts, append=n))
    return tuple(results) if len(results) > 1 else results[0]


@rule(np.unique_values)
def unique_values(x: Any) -> Any:
    """Sorted: NumPy leaves the order undefined."""
    return unique(x, equal_nan=False)


@rule(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    x, members = as_array(element), as_array(test_elements).ravel()
    np.isin(x.dtype.type(0), members.dtype.type(0), kind=kind)  # for NumPy's errors
    return keeps_masks(lambda x: as_array(_is_member(x, members) != bool(invert)).copy())(x)


@helper("_in1d", "_isin")
def _isin_flat(ar1: Any, ar2: Any, *args: Any, **options: Any) -> Any:
    return isin(ar1, ar2, *args, **options).ravel()


def _is_member(x: Any, members: Any) -> Any:
    if len(members) <= _COMPARED_DIRECTLY:
        return np.any(x[..., None] == members, -1)
    members = np.sort(members)
    return element(members, np.searchsorted(members[:-1], x)) == x
