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
_fixed = keeps_masks(entry("stop_gradient"))  # a test of it is not taken for a short cut
_moving_with = keeps_masks(with_derivative_of)


def _log_weights(x: Any) -> Any:
    return keeps_masks(entry("log_weight"))(x) if x.dtype.kind == "f" else x


def _peak(x: Any, axis: Any, **options: Any) -> Any:
    return _fixed(x.real.max(axis, keepdims=True, **options))


def _finite(shift: Any) -> Any:
    return np.where(np.isfinite(shift), shift, 0)


def _shifted(x: Any, shift: Any, axis: Any) -> Any:
    """`x - shift`, where the shift follows an element that is alone in being equal to it."""
    if x.dtype.kind != "f":
        return x - shift
    is_top = x == shift
    is_alone = is_top & (is_top.sum(axis, x.dtype, keepdims=True) == 1)
    followed = np.where(is_alone, x, 0).sum(axis, keepdims=True)
    return _held(is_alone, x - _moving_with(shift, followed))


def _log_of_sum(lead: Any, rest: Any, signed: bool = False) -> Any:
    """Beside a leading term of one, none of the rest is rounded away."""
    total = lead + rest
    logarithm = np.log(abs(total) if signed else total)
    if total.dtype.kind == "c":
        return logarithm
    is_near = (_fixed(lead) == 1) & (rest > -0.5)
    return np.where(is_near, np.log1p(np.where(is_near, (lead - 1) + rest, 0)), logarithm)


@rule(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    x = as_array(a, result_type(a, 0.0 if b is None else b, 0.0))
    x = counted = x if x.ndim else x[None]
    if b is not None:
        b = as_array(b, x.dtype)
        counted = np.where(b == 0, -np.inf, x)
    peak = _peak(counted, axis, initial=-np.inf)
    if x.dtype.kind == "f":  # elements of +inf share the whole derivative
        shift = np.where(peak > -np.inf, peak, 0)
        shifted = keeps_masks(entry("gap"))(_log_weights(x), shift)
    else:
        shift = _finite(peak)
        shifted = x - shift
    terms, is_top = np.exp(shifted), _fixed(shifted) == 0
    if b is not None:
        # A weight of zero still has a derivative, unless its term is not finite.
        terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    lead = np.where(is_top, terms, 0).sum(axis, keepdims=True)
    rest = np.where(is_top, 0, terms).sum(axis, keepdims=True)
    if b is None and x.dtype.kind == "f":
        # As in `_shifted`, but after the sums, which saves the gradient a pass over the terms.
        is_alone = _fixed(lead) == 1
        top = np.where(is_alone, np.where(is_top, shifted, 0).sum(axis, keepdims=True), 0)
        top = _moving_with(np.zeros_like(lead), top)
        lead, rest, shift = _held(is_alone, lead), rest * np.exp(-top), shift + top
    if not keepdims:
        lead, rest, shift = (each.sum(axis) for each in (lead, rest, shift))
    result = _log_of_sum(lead, rest, return_sign) + shift
    return (result, np.sign(lead + rest)) if return_sign else result


@rule(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x))
    peak = _peak(x, axis) if x.dtype.kind in "fc" else x.max(axis, keepdims=True)
    terms = np.exp(_shifted(x, peak, axis))
    shares = terms / terms.sum(axis, keepdims=True)
    # An entropy is infinitely steep at a share of zero, and the share is flatter still.
    return _held(shares == 0, shares)


@rule(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x, result_type(x, 0.0)))
    shifted = _shifted(x, _finite(_peak(x, axis)), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@rule(special.softplus)
def softplus(x: Any, **options: Any) -> Any:
    return call(np.logaddexp, 0, x, **options)
