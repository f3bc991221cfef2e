"""Summaries of samples whose own Python loses digits, or has guards that `vmap` cannot."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from tracejit.rules.scipy.special.ufuncs import entry, with_derivative_of
from tracejit.tracing.array import as_array, call, result_type, rule, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import leave_to_library, refuse


def _sample(a: Any, nan_policy: Any, dtype: Any = None) -> Any:
    if nan_policy != "propagate":
        leave_to_library(
            f"passes nan_policy={nan_policy!r}",
            "Select the numbers first, or use np.nanmean and its kin.",
        )
    return np.atleast_1d(as_array(a, dtype or result_type(a, 0.0)))


def _count(x: Any, axis: Any) -> int:
    return math.prod(
        x.shape if axis is None else np.take(x.shape, static(axis)).reshape(-1).tolist()
    )


@rule(stats.entropy)
def entropy(
    pk: Any,
    qk: Any = None,
    base: Any = None,
    axis: Any = 0,
    *,
    nan_policy: Any = "propagate",
    keepdims: Any = False,
) -> Any:
    given = np.broadcast_arrays(*[_sample(x, nan_policy) for x in (pk, qk) if x is not None])
    # The infinite slope at a share of zero must not reach the others by way of their sum.
    shares = [x / entry("held")(x == 0, x.sum(axis, keepdims=True)) for x in given]
    total = (special.entr if qk is None else special.rel_entr)(*shares).sum(axis, keepdims=keepdims)
    if base is None:
        return total
    base = as_array(base, total.dtype)
    require(~(base <= 0), "`base` must be a positive number or `None`.")
    return total / np.log(base)


@rule(stats.zscore)
def zscore(a: Any, axis: Any = 0, ddof: Any = 0, nan_policy: Any = "propagate") -> Any:
    x = _sample(a, nan_policy)
    mean, spread = x.mean(axis, keepdims=True), x.std(axis, ddof=ddof, keepdims=True)
    return np.where(spread <= abs(np.finfo(x.dtype).eps * mean), np.nan, (x - mean) / spread)


def _standardised_moment(x: Any, order: int, axis: Any, keepdims: Any) -> Any:
    deviation = x - x.mean(axis, keepdims=True)
    second, higher = ((deviation**k).mean(axis, keepdims=keepdims) for k in (2, order))
    constant = second <= (np.finfo(x.dtype).eps * x.mean(axis, keepdims=keepdims)) ** 2
    # The derivatives are taken in units of the spread, where no power of it leaves the range.
    unit = entry("stop_gradient")(np.sqrt((deviation**2).mean(axis, keepdims=True)))
    square, power = (((deviation / unit) ** k).mean(axis, keepdims=keepdims) for k in (2, order))
    value = with_derivative_of(higher / second ** (order / 2), power / square ** (order / 2))
    return np.where(constant, np.nan, value)[()]


@rule(stats.skew)
def skew(
    a: Any,
    axis: Any = 0,
    bias: Any = True,
    nan_policy: Any = "propagate",
    *,
    keepdims: Any = False,
    _no_deco: Any = False,
) -> Any:
    x = _sample(a, nan_policy)
    n, value = _count(x, axis), _standardised_moment(x, 3, axis, keepdims)
    return value if bias or n < 3 else math.sqrt(n * (n - 1)) / (n - 2) * value


@rule(stats.kurtosis)
def kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: Any = True,
    bias: Any = True,
    nan_policy: Any = "propagate",
    *,
    keepdims: Any = False,
    _no_deco: Any = False,
) -> Any:
    x = _sample(a, nan_policy)
    n, value = _count(x, axis), _standardised_moment(x, 4, axis, keepdims)
    if not bias and n > 3:
        value = ((n * n - 1) * value - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return value - 3 if fisher else value


@rule(stats.sem)
def sem(
    a: Any, axis: Any = 0, ddof: Any = 1, nan_policy: Any = "propagate", *, keepdims: Any = False
) -> Any:
    x = _sample(a, nan_policy)
    return x.std(axis, ddof=ddof, keepdims=keepdims) / math.sqrt(_count(x, axis))


def _mean(x: Any, axis: Any, weights: Any, keepdims: Any) -> Any:
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    x, weights = np.broadcast_arrays(x, as_array(weights, result_type(x, weights)))
    return (x * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@rule(stats.gmean)
def gmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    *,
    nan_policy: Any = "propagate",
    keepdims: Any = False,
) -> Any:
    return np.exp(_mean(np.log(_sample(a, nan_policy, dtype)), axis, weights, keepdims))


@rule(stats.hmean)
def hmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    weights: Any = None,
    nan_policy: Any = "propagate",
    keepdims: Any = False,
) -> Any:
    x = _sample(a, nan_policy, dtype)
    return 1 / _mean(1 / np.where(x < 0, np.nan, x), axis, weights, keepdims)


@rule(stats.rankdata)
def rankdata(
    a: Any, method: Any = "average", *, axis: Any = None, nan_policy: Any = "propagate"
) -> Any:
    if method not in ("average", "min", "max", "dense", "ordinal"):
        raise ValueError(f'unknown method "{method}"')
    x = _sample(a, nan_policy, as_array(a).dtype)
    x = x.ravel() if axis is None else np.moveaxis(x, axis, -1)
    n, order = x.shape[-1], np.argsort(x)
    ranked, place = np.take_along_axis(x, order, -1), call(np.arange, 1, n + 1)
    starts = (ranked != np.roll(ranked, 1, -1)) | (place == 1)
    low = np.maximum.accumulate(np.where(starts, place, 0), -1)
    ends = np.where(np.roll(starts, -1, -1), place, n)
    high = np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1]
    by_method = {"min": low, "max": high, "dense": starts.cumsum(-1), "ordinal": place + 0 * low}
    ranks = np.take_along_axis(by_method.get(method, (low + high) / 2), np.argsort(order), -1)
    missing = (x != x).any(-1, keepdims=True)
    ranks = ranks.astype(stats.rankdata(np.ones(1, x.dtype), method).dtype)
    if ranks.dtype.kind == "f" or missing.any():  # whole ranks turn into floats to hold a NaN
        ranks = np.where(missing, np.nan, ranks)
    return ranks if axis is None else np.moveaxis(ranks, -1, axis)


@rule(stats.boxcox)
def boxcox(
    x: Any,
    lmbda: Any = None,
    alpha: Any = None,
    optimizer: Any = None,
    *,
    nan_policy: Any = "propagate",
) -> Any:
    if lmbda is None:
        refuse("lets scipy.stats.boxcox choose its exponent", "Pass `lmbda`.")
    if nan_policy != "omit":  # which changes nothing when the exponent is given
        _sample(x, nan_policy)
    return special.boxcox(as_array(x), lmbda)
