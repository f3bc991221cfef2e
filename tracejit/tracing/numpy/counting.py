"""Histograms and sets. A result's length is guarded where it depends on the contents."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, as_array, call, result_type, rule, static, wrap
from tracejit.tracing.array.borrowing import borrow, helper
from tracejit.tracing.array.masks import dense_operands, keeps_masks, true_positions
from tracejit.tracing.numpy.assembling import whole_numbers
from tracejit.tracing.numpy.sorting import element
from tracejit.tracing.refusal import refuse

_COMPARED_DIRECTLY = 32  # members of a set; a larger one is sorted and searched

borrow(np.histogram2d, np.histogramdd)
borrow(np.unique_all, np.unique_counts, np.unique_inverse)
borrow(np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)


def _tally(places: Any, weights: Any, length: int) -> ArrayTracer:
    """The total weight at each place. Places outside the result are dropped."""
    if masked := dense_operands([places, weights]):
        places, weights = masked[1]
        places = np.where(wrap(masked[0]), places, -1)
    blank = ops.full((length,), 0, weights.dtype)
    return ArrayTracer(ops.scatter(blank, [0], [places.value], weights.value, "add"))


def _same_shape(x: Any, y: Any) -> bool:
    masked = dense_operands([x, y])
    x, y = masked[1] if masked else (x, y)
    return bool(x.shape == y.shape)


@rule(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> ArrayTracer:
    places, minlength = whole_numbers(x), operator.index(minlength)
    if places.ndim != 1:
        raise ValueError("the first argument of bincount must have one dimension")
    if minlength < 0:
        raise ValueError("'minlength' must not be negative")
    if weights is not None:
        weights = as_array(weights).astype(float, casting="safe")
        if not _same_shape(places, weights):
            raise ValueError("The weights and list don't have the same length.")
    message = "'list' argument must have no negative elements"
    ops.check((places >= 0).all().value, ValueError, message)
    empty = not dense_operands([places]) and not places.size  # NumPy then ignores the weights
    length = int(places.max(initial=minlength - 1)) + 1
    return _tally(places, as_array(1, INDEX) if weights is None or empty else weights, length)


@rule(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        refuse(f"chooses bins by the rule {bins!r}", "Give the number of bins, or their edges.")
    if as_array(bins).ndim:
        edges = as_array(bins)
        if edges.ndim != 1:
            raise ValueError("`bins` must be 1d, when an array")
        message = "`bins` must increase monotonically, when an array"
        ops.check((~(edges[:-1] > edges[1:])).value, ValueError, message)
        return edges
    x, count = as_array(a), operator.index(bins)
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if range is None:
        range = (x.min(), x.max()) if (dense_operands([x]) or x.size) else (0, 1)
    dtype = result_type(*range, x, 0.0)
    low, high = (as_array(end, result_type(*range, 0.0)) for end in range)
    valid = (low <= high) & np.isfinite(low) & np.isfinite(high)
    ops.check(valid.value, ValueError, "the range of a histogram must be finite and in order")
    margin = (low == high).astype(low.dtype) / 2
    return call(np.linspace, low - margin, high + margin, count + 1, dtype=dtype)


@rule(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x = as_array(a)
    if weights is not None and not _same_shape(x, as_array(weights)):
        raise ValueError("weights should have the same shape as a.")
    x, weights = x.ravel(), as_array(1, INDEX) if weights is None else as_array(weights).ravel()
    edges = histogram_bin_edges(x, bins, range)
    places = np.where(x == edges[-1], len(edges) - 2, np.searchsorted(edges, x, "right") - 1)
    counts: Any = _tally(places, weights, len(edges) - 1)
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges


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
    return keeps_masks(lambda x: as_array(_is_member(x, members) != bool(invert)))(x)


@helper("_in1d", "_isin")
def _isin_flat(ar1: Any, ar2: Any, *args: Any, **options: Any) -> Any:
    return isin(ar1, ar2, *args, **options).ravel()


def _is_member(x: Any, members: Any) -> Any:
    if len(members) <= _COMPARED_DIRECTLY:
        return np.any(x[..., None] == members, -1)
    members = np.sort(members)
    return element(members, np.searchsorted(members[:-1], x)) == x
