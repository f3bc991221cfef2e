"""Medians, quantiles and percentiles, with and without NaN.

The number of elements may be a run-time value: those left out are sorted to the end as NaN.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import as_array, deliver, result_type, rule, static, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}


class _Ranked:
    """The elements of each reduced slice in order, on the last axis."""

    def __init__(self, a: Any, axis: Any, skips_nan: bool) -> None:
        x: Any = as_array(a)
        kept = None
        axes = range(x.ndim) if axis is None else normalize_axis_tuple(static(axis), x.ndim)
        if type(x) is MaskedTracer and x.axis in axes and x.dtype.kind == "f":
            x, kept = x.dense, wrap(ops.broadcast(x.spread_mask, x.dense.shape))
        self.kept_shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
        self.shape = tuple(n for k, n in enumerate(x.shape) if k not in axes)
        self.length = math.prod(x.shape[k] for k in axes)
        missing = x != x
        self.count: Any = self.length
        self.spoilt = None
        if x.dtype.kind in "fc":
            if kept is not None:
                x, missing = np.where(kept, x, np.nan), missing & kept
            if skips_nan:
                self.count = np.sum(x == x, tuple(axes))
                self.spoilt = self.count == 0
            else:
                self.count = self.length if kept is None else np.sum(kept, tuple(axes))
                self.spoilt = np.any(missing, tuple(axes))
        rows = np.moveaxis(x, list(axes), range(-len(axes), 0))
        self.rows: Any = np.sort(rows.reshape(*self.shape, self.length))

    def at(self, places: Any) -> Any:
        """The element of each rank, which is clipped to the slice. Extra axes come first."""
        places = as_array(places)
        places = np.maximum(np.minimum(places, self.count - 1), 0).astype(INDEX)
        others = [ops.iota(n, len(self.shape) - 1 - k) for k, n in enumerate(self.shape)]
        return wrap(ops.gather(self.rows.value, range(self.rows.ndim), [*others, places.value]))

    def finish(self, result: Any, keepdims: Any, out: Any) -> Any:
        if self.spoilt is not None:
            result = np.where(self.spoilt, np.nan, result)
        if keepdims:
            result = result.reshape(result.shape[: result.ndim - len(self.shape)] + self.kept_shape)
        return deliver(result[()], out, "unsafe")


def _median(skips_nan: bool) -> Rule:
    def composite(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        keepdims: Any = False,
    ) -> Any:
        ranked = _Ranked(a, axis, skips_nan)
        if not ranked.length:
            return ranked.finish(ranked.rows.mean(-1), keepdims, out)
        dtype = result_type(ranked.rows, 0.0)
        low, high = (ranked.at(k // 2).astype(dtype) for k in (ranked.count - 1, ranked.count))
        return ranked.finish(np.where(ranked.count % 2, low, (low + high) / 2), keepdims, out)

    return composite


def _quantile(whole: int, skips_nan: bool) -> Rule:
    def composite(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Any:
        if weights is not None:
            refuse("asks for a weighted quantile", "Use np.argsort, np.cumsum and np.searchsorted.")
        ranked = _Ranked(a, axis, skips_nan)
        if ranked.rows.dtype.kind in "bc":
            raise TypeError("a must be an array of real numbers")
        dtype, fraction = result_type(ranked.rows, q, 0.0), as_array(q)
        if whole == 1 and fraction.dtype.kind in "iu" and method == "linear":
            method = "lower"
        fraction = fraction / whole
        name = "Quantiles" if whole == 1 else "Percentiles"
        inside = (fraction >= 0) & (fraction <= 1)
        require(inside, f"{name} must be in the range [0, {whole}]")
        if not ranked.length and skips_nan:
            return ranked.finish(ranked.rows.mean(-1), keepdims, out)
        require(skips_nan or ranked.count > 0, "the array is empty", IndexError)
        fraction = fraction.reshape(fraction.shape + (1,) * len(ranked.shape))
        if method in _PICKING:
            return ranked.finish(ranked.at(_PICKING[method](ranked.count, fraction)), keepdims, out)
        below, share = _neighbour(method, ranked.count, fraction)
        low, high, share = ranked.at(below), ranked.at(below + 1), share.astype(dtype)
        gap = high - low
        result = np.where(share >= 0.5, high - gap * (1 - share), low + gap * share)
        return ranked.finish(result, keepdims, out)

    return composite


def _neighbour(method: Any, n: Any, q: Any) -> tuple[Any, Any]:
    """The rank of the element below a quantile, and the share of the next element in it."""
    place = _place(method, n, q)
    below = np.floor(place)
    if method == "averaged_inverted_cdf":
        return below, np.where(place == below, 0.5, 1.0)
    return below, place - below


def _place(method: Any, n: Any, q: Any) -> Any:
    """Where a quantile lies among `n` ordered elements."""
    if method == "linear":
        return (n - 1) * q
    if method == "midpoint":
        return (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2
    if method == "averaged_inverted_cdf":
        return n * q - 1
    if method not in _PLOTTING_POSITIONS:
        raise ValueError(f"{method!r} is not a valid method.")
    alpha, beta = _PLOTTING_POSITIONS[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


rule(np.median)(_median(False))
rule(np.nanmedian)(_median(True))
rule(np.quantile)(_quantile(1, False))
rule(np.nanquantile)(_quantile(1, True))
rule(np.percentile)(_quantile(100, False))
rule(np.nanpercentile)(_quantile(100, True))
