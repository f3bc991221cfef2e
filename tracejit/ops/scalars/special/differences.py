"""Differences of nearly equal terms, each in a form where nothing cancels.

The derivatives of the beta function are such differences when one argument is much the larger.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, scale_both, where
from tracejit.ops.scalars.formulas import define_formula, polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.entries import in_float64
from tracejit.ops.scalars.special.gamma import LARGE, stirling_error

_STEPS = 7  # of the recurrence, after which the asymptotic series hold
# log(y) - digamma(y) and trigamma(y), in powers of 1 / y.
_DIGAMMA = [0, *(c for each in coefficients.DIGAMMA_FAR for c in (0, each))]
_DIGAMMA[1] = 0.5
_TRIGAMMA = [0, 1, *(c for each in coefficients.TRIGAMMA_FAR for c in (0, each))]
_TRIGAMMA[2] = 0.5


def log_minus_linear(excess: Term, ratio: Term) -> Term:
    """log(ratio) - excess, where ratio is 1 + excess, without cancellation near one."""
    s = excess / (2 + excess)
    near = s * (s * s * polynomial(s * s, coefficients.ATANH) - excess)
    far = where(excess < np.inf, call("log", ratio), 0) - excess
    return where(abs(excess) < 0.5, near, far)


def _series_drop(y: Term, h: Term, series: Sequence[float]) -> Term:
    """P(1 / y) - P(1 / (y + h)), by Horner's rule for the divided difference."""
    u, v = 1 / y, 1 / (y + h)
    value, slope = u.like(series[-1]), u.like(0)
    for coefficient in series[-2::-1]:
        value, slope = call("fma", value, u, coefficient), call("fma", slope, v, value)
    return h * v * u * slope


def _digamma_rise(x: Term, h: Term) -> Term:
    y, z = x + _STEPS, x + h
    total = call("log1p", h / y) + _series_drop(y, h, _DIGAMMA)
    for k in range(_STEPS - 1, 0, -1):
        total = total + h / ((x + k) * (z + k))
    return total + h / z / x


def _trigamma_rise(x: Term, h: Term) -> Term:
    total = _series_drop(x + _STEPS, h, _TRIGAMMA)
    for k in reversed(range(_STEPS)):
        u, v = 1 / (x + k), 1 / (x + h + k)
        total = total + h * v * u * (u + v)
    return -total


def _gammaln_rise(x: Term, h: Term) -> Term:
    rest = (x + h - 0.5) * call("log1p", h / x) - h + (stirling_error(x + h) - stirling_error(x))
    far = scale_both(h, call("log", x)) + where(x.equals(np.inf), 0, rest)
    return where(x > 2 * LARGE, far, call("gammaln", x + h) - call("gammaln", x))


def _define_rise(
    name: str, termwise: Callable[[Term, Term], Term], *partials: Callable[..., Term]
) -> None:
    """f(x + h) - f(x): term by term, or plainly where an argument is negative or far off."""

    def rise(x: Term, h: Term) -> Term:
        near = (x > 0) & (h > -0.5 * x) & (h < 1e150)
        return where_needed(~near, lambda: call(name, x + h) - call(name, x), termwise(x, h))

    define_formula(f"{name}_rise", *partials, routine=in_float64(rise), cost=200)


_define_rise(
    "gammaln",
    _gammaln_rise,
    lambda t, x, h, out: scale(t, call("digamma_rise", x, h)),
    lambda t, x, h, out: scale(t, call("digamma", x + h)),
)
_define_rise(
    "digamma",
    _digamma_rise,
    lambda t, x, h, out: scale(t, call("trigamma_rise", x, h)),
    lambda t, x, h, out: scale(t, call("trigamma", x + h)),
)
_define_rise(
    "trigamma",
    _trigamma_rise,
    lambda t, x, h, out: scale(t, 2 * (call("zeta", 3, x) - call("zeta", 3, x + h))),
    lambda t, x, h, out: scale(t, -2 * call("zeta", 3, x + h)),
)
# log1p(x) - x
define_formula(
    "log1pmx",
    lambda t, x, out: scale(t, 1 / (-1 - x) * x),
    routine=in_float64(lambda x: log_minus_linear(x, 1 + x)),
    cost=50,
)
