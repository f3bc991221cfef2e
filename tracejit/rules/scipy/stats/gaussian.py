"""Distributions whose tails are written with the normal distribution function.

Mills' ratio is the normal probability above a point, over the density there. In its terms the
exponentials that would cancel each other are gone.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.logarithms import (
    LOG_TWO,
    exp,
    held,
    horner,
    log_bell,
    log_complement,
    one_minus_exp,
)
from tracejit.rules.scipy.stats.quadrature import lifted
from tracejit.rules.scipy.stats.tails import Methods, Scaled, by_lesser_tail, logarithms_only

_ROOT_HALF = math.sqrt(0.5)
_FAR = 12.0  # from here on, this series in 1 / t**2 gives t times Mills' ratio, less 1
_SHORTFALL = [0, *[(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 14)]]
_LAGUERRE_RULE = np.polynomial.laguerre.laggauss(24)
_GAUSS_RULE = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))


def _shortfall(inverse: Any) -> Any:
    return horner(inverse * inverse, _SHORTFALL)


def _mills_slope(t: Any) -> Any:
    """The derivative of the logarithm of Mills' ratio."""
    shortfall = _shortfall(1 / t)
    near = t - math.sqrt(2 / math.pi) / special.erfcx(np.maximum(t, -_FAR) * _ROOT_HALF)
    return np.where(t > _FAR, t * shortfall / (1 + shortfall), near)


def _mills_drop(t: Any, step: Any) -> Any:
    """The change in the logarithm of Mills' ratio from `t` to `t + step`."""
    end = t + step
    short = step * sum(weight * _mills_slope(t + node * step) for node, weight in _GAUSS_RULE)
    is_short = step < 0.02 * np.maximum(t, 1)
    return np.where(is_short, short, _log_mills(end) - _log_mills(t))


def _log_mills(t: Any) -> Any:
    far = np.log1p(_shortfall(1 / t)) - np.log(t)
    return np.where(t > _FAR, far, special.log_ndtr(-t) - log_bell(t))


def _mass(a: Any, b: Any) -> Scaled:
    """The normal probability between `a` and `b`, from the nearer tail.

    An infinite bound is a constant, though a scale would move it infinitely fast.
    """
    a, b = np.where(a == -np.inf, -np.inf, a), np.where(b == np.inf, np.inf, b)
    low, high = np.where(a > -b, -b, a), np.where(a > -b, -a, b)
    upper = special.log_ndtr(high)
    wide = upper + log_complement(special.log_ndtr(low) - upper)
    middle, width = (a + b) / 2, b - a
    m, h = middle * middle, width * width / 4
    hermite = (m - 1) / 6, horner(m, (3, -6, 1)) / 120, horner(m, (-15, 45, -15, 1)) / 5040
    narrow = log_bell(middle) + np.log1p(h * horner(h, hermite))
    is_narrow = width * (1 + abs(middle)) < 0.05
    return Scaled(np.where(is_narrow, width, 1), np.where(is_narrow, narrow, wide))


def _truncnorm_tails(x: Any, a: Any, b: Any) -> tuple[Scaled, Scaled]:
    whole = _mass(a, b)
    return _mass(a, x).over(whole), _mass(x, b).over(whole)


def _exponnorm(x: Any, k: Any) -> Any:
    rate = 1 / k
    near = rate * (0.5 * rate - x) + special.log_ndtr(x - rate) - np.log(k)
    far = log_bell(x) + np.log1p(_shortfall(k / (1 - x * k))) - np.log1p(-x * k)
    return np.where((rate - x > _FAR) & (x > -np.inf), far, near)


def _exponnorm_tails(x: Any, k: Any) -> tuple[Scaled, Scaled]:
    """The upper one is the normal's, plus `k` times the density. The greater leads."""
    odds = _log_mills(1 / k - x) - _log_mills(x)
    lead = np.where(odds > 0, _exponnorm(x, k) + np.log(k), special.log_ndtr(-x))
    return (
        Scaled(one_minus_exp(_mills_drop(-x, 1 / k)), special.log_ndtr(x)),
        Scaled(1 + exp(np.where(odds > 0, -odds, odds)), lead),
    )


def _invgauss_bell(x: Any, mu: Any) -> Any:
    """Multiplied out, its value would cancel. Left as a square, its curvature would."""
    value = log_bell((x / mu - 1) / np.sqrt(x))
    is_far = abs(x / mu - 1) > 0.5
    return np.where(is_far, with_derivative_of(value, 1 / mu - 0.5 * (x / mu / mu + 1 / x)), value)


def _invgauss_tails(x: Any, mu: Any) -> tuple[Scaled, Scaled]:
    root = np.sqrt(x)
    t = (x / mu - 1) / root

    def beyond(t: Any) -> Any:
        return np.where(t > _FAR, _invgauss_bell(x, mu) + _log_mills(t), special.log_ndtr(-t))

    return (
        Scaled(1 + exp(_mills_drop(-t, 2 * root / mu)), beyond(-t)),
        Scaled(one_minus_exp(_mills_drop(t, 2 / root)), beyond(t)),
    )


def _halfnorm_tails(x: Any) -> tuple[Scaled, Scaled]:
    return Scaled(special.erf(x * _ROOT_HALF)), Scaled(2.0, special.log_ndtr(-x))


def _halfnorm_quantile(below: Any, above: Any) -> Any:
    return np.where(below < 0.5, special.erfinv(below) / _ROOT_HALF, -special.ndtri(above / 2))


def _truncnorm_guess(self: Any, below: Any, above: Any, a: Any, b: Any) -> Any:
    low, high = (
        below * special.ndtr(side * b) + above * special.ndtr(side * a) for side in (1, -1)
    )
    return np.where(low < high, special.ndtri(low), -special.ndtri(high))


def _skewnorm_below(self: Any, x: Any, a: Any) -> Any:
    """In the short tail the two terms would cancel, so their difference is integrated."""
    is_short = (a * x < -2.5) & (x < 0)
    square, slope = lifted(np.where(is_short, x * x, 1), np.where(is_short, a, 1))
    nodes, weights = _LAGUERRE_RULE
    t = slope * slope + 2 * nodes / square
    share = (weights / (math.pi * square * np.sqrt(t) * (1 + t))).sum(-1)
    short = share * exp(-x * x * (1 + a * a) / 2)
    return np.where(is_short, short, special.ndtr(x) - 2 * special.owens_t(x, a))


def _double_pareto_terms(x: Any, u: Any, s: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The normal variate, and the logarithms of the density's two terms without their weights."""
    z = (np.log(x) - u) / s

    def term(rate: Any, t: Any) -> Any:
        far = log_bell(t) + _log_mills(rate - t)
        return np.where(rate - t > 0, far, rate * (rate / 2 - t) + special.log_ndtr(t - rate))

    return z, term(a * s, z), term(b * s, -z)


def _double_pareto(self: Any, x: Any, u: Any, s: Any, a: Any, b: Any) -> Any:
    level = np.logaddexp(*_double_pareto_terms(x, u, s, a, b)[1:]) + np.log(a * b / (a + b) / x)
    return np.where((x == 0) | (x == np.inf), -np.inf, level)


def _double_pareto_tails(x: Any, u: Any, s: Any, a: Any, b: Any) -> tuple[Scaled, Scaled]:
    z, upper, lower = _double_pareto_terms(x, u, s, a, b)

    def tail(normal: Any, sign: int) -> Scaled:
        top = held(np.maximum(normal, np.maximum(upper, lower)))
        shift = (b * exp(upper - top) - a * exp(lower - top)) / (a + b)
        return Scaled(exp(normal - top) + sign * shift, top)

    return tail(special.log_ndtr(z), -1), tail(special.log_ndtr(-z), 1)


FORMS: dict[str, Methods] = {
    "dpareto_lognorm": {"_logpdf": _double_pareto, **by_lesser_tail(_double_pareto_tails)},
    "exponnorm": {
        "_logpdf": lambda self, *args: _exponnorm(*args),
        **by_lesser_tail(_exponnorm_tails),
    },
    "halfnorm": {
        **logarithms_only(by_lesser_tail(_halfnorm_tails)),
        "_ppf": lambda self, q: _halfnorm_quantile(q, 1 - q),
        "_isf": lambda self, q: _halfnorm_quantile(1 - q, q),
    },
    "invgauss": {
        "_logpdf": lambda self, x, mu: _invgauss_bell(x, mu) - 1.5 * np.log(x),
        **by_lesser_tail(_invgauss_tails),
        **general.SEARCHED,
        "_guess": lambda self, below, above, mu: np.minimum(mu, 1),
    },
    "levy": {
        "_logpdf": lambda self, x: -0.5 / x - 1.5 * np.log(x) + log_bell(0),
        **logarithms_only(by_lesser_tail(lambda x: _halfnorm_tails(1 / np.sqrt(x))[::-1])),
        "_ppf": lambda self, q: _halfnorm_quantile(1 - q, q) ** -2,
    },
    "skewnorm": {
        "_logpdf": lambda self, x, a: special.log_ndtr(a * x) + log_bell(x) + LOG_TWO,
        "_pdf": lambda self, x, a: 2 * special.ndtr(a * x) * exp(log_bell(x)),
        "_cdf": _skewnorm_below,
        **general.SEARCHED,
    },
    "truncnorm": {
        "_logpdf": lambda self, x, a, b: log_bell(x) - _mass(a, b).logarithm(),
        **by_lesser_tail(_truncnorm_tails),
        **general.SEARCHED,
        "_guess": _truncnorm_guess,
    },
}
