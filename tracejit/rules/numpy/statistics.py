"""Weighted averages, covariances, and the reductions that skip NaN."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit.rules.numpy.moments import root_of, var
from tracejit.rules.numpy.reductions import reduced_axes
from tracejit.tracing.array import as_array, call, deliver, rule, static, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import MaskedTracer, dense_operands
from tracejit.tracing.array.registry import ABSENT, Rule

borrow(np.cov, np.corrcoef)


@rule(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = as_array(a)
    return np.subtract(x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims), out=out)


if hasattr(np, "minmax"):  # new in NumPy 2.6

    @rule(np.minmax)
    def minmax(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> tuple[Any, ...]:
        starts = initial if isinstance(initial, tuple) else (initial, initial)
        triples = zip((np.min, np.max), out or (None, None), starts, strict=True)
        return tuple(call(f, a, axis, to, keepdims, start, where) for f, to, start in triples)


@rule(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return as_array(a).astype(bool).sum(axis, keepdims=keepdims)


@rule(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x = as_array(a)
    axes = None if axis is None else normalize_axis_tuple(static(axis), x.ndim)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        total = np.ones_like(x, mean.dtype).sum(axes, keepdims=keepdims) if returned else None
    else:
        weights = _aligned_weights(as_array(weights), x, axes)
        dtype = np.result_type(x.dtype, weights.dtype, *[float] * (x.dtype.kind in "biu"))
        total = weights.sum(axes, dtype, keepdims=keepdims)
        require(total != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        mean = np.multiply(x, weights, dtype=dtype).sum(axes, keepdims=keepdims) / total
    return (mean, total + np.zeros_like(mean)) if returned else mean


def _aligned_weights(weights: Any, x: Any, axes: tuple[int, ...] | None) -> Any:
    masked = dense_operands([x, weights])
    data, spread = masked[1] if masked else (x, weights)
    if data.shape == spread.shape:
        return weights
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple(x.shape[k] for k in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    lengths = [n if k in axes else 1 for k, n in enumerate(x.shape)]
    return weights.transpose(np.argsort(axes).tolist()).reshape(lengths)


def _replaced(x: Any, number: Any) -> Any:
    return np.where(x != x, number, x) if x.dtype.kind in "fc" else x


def _nan_as(number: float, function: Any) -> Rule:
    return lambda a, *args, **options: call(
        function, _replaced(as_array(a), number), *args, **options
    )


def _numbers(a: Any, axis: Any, where: Any) -> tuple[Any, Any]:
    """`a` with zeros for NaN, and where it has numbers. A selection's count stays unguarded."""
    x = as_array(a)
    if type(x) is MaskedTracer and where is True and x.axis in reduced_axes(axis, x.ndim):
        x, where = x.dense, wrap(x.spread_mask)
    return _replaced(x, 0), (x == x) & where


@rule(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x, where = _numbers(a, axis, where)
    return x.mean(axis, dtype, out, keepdims, where=where)


@rule(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    **options: Any,
) -> Any:
    x, where = _numbers(a, axis, where)
    result = var(x, axis, dtype, None, ddof, keepdims, where=where, **options)
    if x.dtype.kind in "fc":  # too few numbers give NaN, where `var` may give infinity
        enough = where.sum(axis, keepdims=keepdims) > options.get("correction", ddof)
        result = np.where(enough, result, np.nan)[()]
    return deliver(result, out, "unsafe")


@rule(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return deliver(root_of(nanvar(a, axis, dtype, None, *args, **options)), out, "unsafe")


def _nan_extreme(function: Any, loser: float) -> Rule:
    def composite(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        x = as_array(a)
        if x.dtype.kind not in "fc":
            return call(function, x, axis, out, keepdims, initial, where)
        found = np.any(x == x, axis, keepdims=keepdims, where=where)
        if initial is not ABSENT and initial is not None:
            initial = as_array(initial, x.dtype)
            found, initial = found | (initial == initial), _replaced(initial, loser)
        result = call(function, _replaced(x, loser), axis, None, keepdims, initial, where)
        result = np.where(found, result, np.nan)[()]
        return deliver(result, out, "unsafe")

    return composite


def _nan_place(function: Any, loser: float) -> Rule:
    def composite(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_array(a)
        if x.size:
            require(np.any(x == x, axis), "All-NaN slice encountered")
        return call(function, _replaced(x, loser), axis, out, keepdims=keepdims)

    return composite


rule(np.nansum)(_nan_as(0, np.sum))
rule(np.nanprod)(_nan_as(1, np.prod))
rule(np.nancumsum)(_nan_as(0, np.cumsum))
rule(np.nancumprod)(_nan_as(1, np.cumprod))
rule(np.nanmax)(_nan_extreme(np.max, -np.inf))
rule(np.nanmin)(_nan_extreme(np.min, np.inf))
rule(np.nanargmax)(_nan_place(np.argmax, -np.inf))
rule(np.nanargmin)(_nan_place(np.argmin, np.inf))
