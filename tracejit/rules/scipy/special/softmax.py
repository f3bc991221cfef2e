"""`logsumexp`, `softmax` and their kin. The shift that keeps them finite has no derivative."""

from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import entry
from tracejit.tracing.array import as_array, call, result_type, rule
from tracejit.tracing.array.masks import keeps_masks


def _log_weights(x: Any) -> Any:
    return keeps_masks(entry("log_weight"))(x) if x.dtype.kind == "f" else x


def _peak(x: Any, axis: Any, **options: Any) -> Any:
    return keeps_masks(entry("stop_gradient"))(x.real.max(axis, keepdims=True, **options))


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
    shift = np.where(np.isfinite(peak), peak, 0)
    terms = np.exp(_log_weights(x) - shift)
    if b is not None:
        # A weight of zero still has a derivative, unless its term is not finite.
        terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    total = terms.sum(axis, keepdims=keepdims)
    shift = shift if keepdims else shift.sum(axis)
    return (np.log(abs(total)) + shift, np.sign(total)) if return_sign else np.log(total) + shift


@rule(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x))
    terms = np.exp(x - (_peak(x, axis) if x.dtype.kind in "fc" else x.max(axis, keepdims=True)))
    shares = terms / terms.sum(axis, keepdims=True)
    # An entropy is infinitely steep at a share of zero, and the share is flatter still.
    return keeps_masks(entry("held"))(shares == 0, shares)


@rule(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _log_weights(as_array(x, result_type(x, 0.0)))
    peak = _peak(x, axis)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@rule(special.softplus)
def softplus(x: Any, **options: Any) -> Any:
    return call(np.logaddexp, 0, x, **options)
