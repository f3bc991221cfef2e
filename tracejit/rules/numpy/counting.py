"""`bincount` and histograms. Only the length of the former can depend on the contents."""

import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.ops.reductions import identity
from tracejit.rules.numpy.indexing import whole_numbers
from tracejit.tracing.array import ArrayTracer, as_array, call, result_type, rule, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import MaskedTracer, dense_operands
from tracejit.tracing.core.refusal import refuse

borrow(np.histogram2d, np.histogramdd)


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
    empty = not dense_operands([places]) and not places.size  # NumPy then ignores the weights
    if weights is not None and not empty:
        weights = as_array(weights).astype(float, casting="safe")
        if not _same_shape(places, weights):
            raise ValueError("The weights and list don't have the same length.")
    message = "'list' argument must have no negative elements"
    require((places >= 0).all(), message)
    length = int(places.max(initial=minlength - 1)) + 1
    return _tally(places, as_array(1, INDEX) if weights is None or empty else weights, length)


def _extent(x: Any) -> tuple[Any, Any]:
    """The range of a histogram of `x`. Whether a selection is empty is known only at run time."""
    if type(x) is not MaskedTracer:
        return (x.min(), x.max()) if x.size else (0, 1)
    low = x.min(initial=identity("minimum", x.dtype))
    high = x.max(initial=identity("maximum", x.dtype))
    return call(np.where, x.count, low, 0)[()], call(np.where, x.count, high, 1)[()]


@rule(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        refuse(f"chooses bins by the rule {bins!r}", "Give the number of bins, or their edges.")
    if as_array(bins).ndim:
        edges = as_array(bins)
        if edges.ndim != 1:
            raise ValueError("`bins` must be 1d, when an array")
        message = "`bins` must increase monotonically, when an array"
        require(~(edges[:-1] > edges[1:]), message)
        return edges
    x, count = as_array(a), operator.index(bins)
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    range = _extent(x) if range is None else range
    dtype = result_type(*range, x, 0.0)
    low, high = (as_array(end, result_type(*range, 0.0)) for end in range)
    valid = (low <= high) & np.isfinite(low) & np.isfinite(high)
    require(valid, "the range of a histogram must be finite and in order")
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
