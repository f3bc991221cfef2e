"""Weighted averages, covariances, and the reductions that skip NaN."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit import ops
from tracejit.tracing.array import as_array, call, deliver, rule, static
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.masks import dense_operands
from tracejit.tracing.array.rules import Rule
from tracejit.tracing.numpy.reductions import ABSENT

borrow(np.cov, np.corrcoef)


@rule(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = as_array(a)
    return np.subtract(x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims), out=out)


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
        ops.check((total != 0).value, ZeroDivisionError, "Weights sum to zero, can't be normalized")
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


def _over_numbers(function: Any) -> Rule:
    def composite(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        x = as_array(a)
        if x.dtype.kind in "fc":
            x, where = _replaced(x, 0), (x == x) & where
        result = call(function, x, *args, where=where, **options)
        if function is np.mean or x.dtype.kind not in "fc":
            return result
        # Too few numbers give NaN here, where the plain function may give infinity.
        named = dict(
            zip(("axis", "dtype", "out", "ddof", "keepdims"), args, strict=False), **options
        )
        count = np.sum(where, named.get("axis"), keepdims=named.get("keepdims", False))
        enough = count > named.get("correction", named.get("ddof", 0))
        return deliver(np.where(enough, result, np.nan)[()], named.get("out"))

    return composite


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
        result = call(function, _replaced(x, loser), axis, None, keepdims, initial, where)
        if initial is ABSENT and x.dtype.kind in "fc":
            result = np.where(np.any(x == x, axis, keepdims=keepdims), result, np.nan)[()]
        return deliver(result, out, "unsafe")

    return composite


def _nan_place(function: Any, loser: float) -> Rule:
    def composite(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_array(a)
        if x.size:
            ops.check(np.any(x == x, axis).value, ValueError, "All-NaN slice encountered")
        return call(function, _replaced(x, loser), axis, out, keepdims=keepdims)

    return composite


rule(np.nansum)(_nan_as(0, np.sum))
rule(np.nanprod)(_nan_as(1, np.prod))
rule(np.nancumsum)(_nan_as(0, np.cumsum))
rule(np.nancumprod)(_nan_as(1, np.cumprod))
rule(np.nanmean)(_over_numbers(np.mean))
rule(np.nanvar)(_over_numbers(np.var))
rule(np.nanstd)(_over_numbers(np.std))
rule(np.nanmax)(_nan_extreme(np.max, -np.inf))
rule(np.nanmin)(_nan_extreme(np.min, np.inf))
rule(np.nanargmax)(_nan_place(np.argmax, -np.inf))
rule(np.nanargmin)(_nan_place(np.argmin, np.inf))
