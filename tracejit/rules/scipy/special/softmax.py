"""`logsumexp`, `softmax` and their kin, shifted by the largest element to keep them finite.

Where one element stands out, the shift follows it under a derivative. Its own term is then exactly
one, and its slope comes from the sum of the other terms, which `1 - share` would round away.
"""

from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import entry, with_derivative_of
from tracejit.tracing.array import as_array, call, result_type, rule
from tracejit.tracing.array.masks import keeps_masks

_held = keeps_masks(entry("held"))


def _log_weights(x: Any) -> Any:
    return keeps_masks(entry("log_weight"))(x) if x.dtype.kind == "f" else x


def _peak(x: Any, axis: Any, **options: Any) -> Any:
    return keeps_masks(entry("stop_gradient"))(x.real.max(axis, keepdims=True, **options))


def _finite(shift: Any) -> Any:
    return np.where(np.isfinite(shift), shift, 0)


def _shifted(x: Any, shift: Any, axis: Any) -> tuple[Any, Any]:
    """`x - shift`, and the shift, which follows an element that is alone in being equal to it."""
    if x.dtype.kind != "f":
        return x - shift, shift
    is_top = x == shift
    is_alone = is_top & (is_top.sum(axis, x.dtype, keepdims=True) == 1)
    followed = np.where(is_alone, x, 0).sum(axis, keepdims=True)
    shift = keeps_masks(with_derivative_of)(shift, followed)
    return _held(is_alone, x - shift), shift


def _sum_and_log(terms: Any, is_top: Any, axis: Any, signed: bool, **options: Any) -> Any:
    """Beside a leading term of one the others are summed apart, so that none is rounded away."""
    lead = np.where(is_top, terms, 0).sum(axis, **options)
    rest = np.where(is_top, 0, terms).sum(axis, **options)
    total, near = lead + rest, (lead == 1) & (abs(rest) < 0.5)
    logarithm = np.log(abs(total) if signed else total)
    if terms.dtype.kind == "f":
        logarithm = np.where(near, np.log1p((lead - 1) + rest), logarithm)
    return total, logarithm


@rule(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    x = as_array(a, result_type(a, 0.0 if b is None else b, 0.0))
    x = x if x.ndim else x[None]
    if b is None:
        shifted, shift = _shifted(_log_weights(x), _finite(_peak(x, axis, initial=-np.inf)), axis)
        terms = np.exp(shifted)
    else:
        # The largest element may have a tiny weight, so the shift follows none.
        b = as_array(b, x.dtype)
        shift = _finite(_peak(np.where(b == 0, -np.inf, x), axis, initial=-np.inf))
        shifted = _log_weights(x) - shift
        terms = np.exp(shifted)
        # A weight of zero still has a derivative, unless its term is not finite.
        terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    total, logarithm = _sum_and_log(terms, shifted == 0, axis, return_sign, keepdims=keepdims)
    result = logarithm + (shift if keepdims else shift.sum(axis))
    return (result, np.sign(total)) if return_sign else result


@rule(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x))
    peak = _peak(x, axis) if x.dtype.kind in "fc" else x.max(axis, keepdims=True)
    terms = np.exp(_shifted(x, peak, axis)[0])
    shares = terms / terms.sum(axis, keepdims=True)
    # An entropy is infinitely steep at a share of zero, and the share is flatter still.
    return _held(shares == 0, shares)


@rule(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x, result_type(x, 0.0)))
    shifted, _ = _shifted(x, _finite(_peak(x, axis)), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@rule(special.softplus)
def softplus(x: Any, **options: Any) -> Any:
    return call(np.logaddexp, 0, x, **options)
