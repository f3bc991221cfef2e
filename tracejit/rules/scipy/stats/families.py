"""Families that pass smoothly through a special shape, at which SciPy changes its formula.

`pearson3` is normal at a skew of 0, and `genextreme` is Gumbel's at `c = 0`. The formulas here keep
their derivatives in the shape at such points.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import expm1_ratio, log1p_ratio, with_derivative_of
from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.inversion import solved
from tracejit.rules.scipy.stats.logarithms import (
    HALF_LOG_TWO_PI,
    exp,
    gamma_remainder,
    horner,
    log_bell,
    log_excess,
)
from tracejit.rules.scipy.stats.moments import (
    FROM_RAW,
    NORMAL_ENTROPY,
    from_cumulants,
    standardised,
)
from tracejit.rules.scipy.stats.quadrature import lifted, outward
from tracejit.rules.scipy.stats.tails import Methods, Scaled, by_hazard, by_lesser_tail
from tracejit.tracing.array import as_array

_NORMAL_BELOW = 1.6e-5  # the skew up to which SciPy gives the normal's values
_SMALL_SKEW = 0.02
_SMALL_SHAPE = 0.2  # times the order of a moment. Below it, the terms of its formula cancel
_STEP = 0.25
_GUMBEL_NODES, _LOGISTIC_NODES = np.arange(-80, 4.1, _STEP), np.arange(-80, 80.1, _STEP)


def _trapezoid_rule(values: Any, log_density: Any) -> Any:
    return (values * (_STEP * np.exp(log_density))).sum(-1)


def _genextreme_moment(self: Any, n: int, c: Any) -> Any:
    is_small, t = abs(c) * n < _SMALL_SHAPE, _GUMBEL_NODES
    (small,) = lifted(np.where(is_small, c, 0))
    near = _trapezoid_rule((-expm1_ratio(small, as_array(t))) ** n, t - np.exp(t))
    far = sum((-1) ** k * math.comb(n, k) * special.gamma(1 + k * c) for k in range(n + 1)) / c**n
    return np.where(is_small, near, np.where(c * n > -1, far, np.inf))


def _genextreme_stats(self: Any, c: Any) -> Any:
    found = standardised([self._munp(n, c) for n in range(1, 5)])
    return [np.where(c * n < -1, np.nan, x) for n, x in enumerate(found, 1)]


def _kappa4_support(self: Any, h: Any, k: Any) -> tuple[Any, Any]:
    unbounded = np.where(k < 0, 1 / k, -np.inf)
    return np.where(h > 0, -expm1_ratio(k, -np.log(h)), unbounded), np.where(k > 0, 1 / k, np.inf)


def _kappa4_log_cdf(x: Any, h: Any, k: Any) -> Any:
    return log1p_ratio(h, -np.exp(log1p_ratio(k, -x)))


def _kappa4(self: Any, x: Any, h: Any, k: Any) -> Any:
    def weighed(shape: Any, logarithm: Any) -> Any:
        return np.where((shape == 1) & ~np.isfinite(logarithm), 0, (1 - shape) * logarithm)

    return weighed(k, log1p_ratio(k, -x)) + weighed(h, _kappa4_log_cdf(x, h, k))


def _kappa4_hazards(*args: Any) -> tuple[Any, Any]:
    hazard = -_kappa4_log_cdf(*args)
    return hazard, np.log(hazard)


def _kappa4_quantile(log_below: Any, h: Any, k: Any) -> Any:
    return -expm1_ratio(k, np.log(-expm1_ratio(h, log_below)))


def _kappa4_has_moment(self: Any, n: int, h: Any, k: Any) -> Any:
    """As SciPy judges it."""
    return n < np.trunc(np.where(k < 0, -1 / k, np.where(h < 0, -k / h, 5)))


def _pearson_square(x: Any, half: Any) -> Any:
    """`-2 * (log1p(u) - u) / u**2` at `u = half * x`."""
    u = half * x
    near = horner(-u, [2 / (k + 2) for k in range(10)])
    return np.where(abs(u) < 0.02, near, -2 * log_excess(u, np.log1p(u)) / (u * u))


def _as_normal(skew: Any, value: Any, normal: Any) -> Any:
    return with_derivative_of(np.where(abs(skew) < _NORMAL_BELOW, normal, value), value)


def _pearson3(self: Any, x: Any, skew: Any) -> Any:
    half, is_small = skew / 2, abs(skew) < _SMALL_SKEW
    shape = np.where(is_small, 1, half) ** -2.0
    remainder = np.where(is_small, half**2 / 12 - half**6 / 360, gamma_remainder(shape))
    level = -x * x * _pearson_square(x, half) / 2 - np.log1p(half * x) - remainder - HALF_LOG_TWO_PI
    at_end = special.xlogy(shape - 1, 0 * shape) - np.log(abs(half))
    level = np.where(half * x > -1, level, np.where(half * x == -1, at_end, -np.inf))
    return _as_normal(skew, np.where(np.isinf(x), -np.inf, level), log_bell(x))


def _pearson3_above(self: Any, x: Any, skew: Any) -> Any:
    """For a small skew it is Temme's expansion of the incomplete gamma function."""
    half, is_small = skew / 2, abs(skew) < _SMALL_SKEW
    bounded = np.clip(x, -45, 45)
    w = bounded * np.sqrt(_pearson_square(bounded, half))
    first = horner(half * w, (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600))
    second = horner(half * w, (-1 / 540, -1 / 288, 1 / 378))
    near = special.ndtr(-w) + exp(log_bell(w)) * half * (first + second * half * half)
    half = np.where(is_small, 1, half)
    shape, y = half**-2.0, (1 + half * x) / (half * half)
    far = np.where(half > 0, special.gammaincc(shape, y), special.gammainc(shape, y))
    far = np.where(y > 0, far, half > 0)
    return _as_normal(skew, np.where(is_small, near, far), special.ndtr(-x))


def _pearson3_quantile(self: Any, q: Any, skew: Any) -> Any:
    """For a small skew it is the expansion of Cornish and Fisher."""
    half, is_small, z = skew / 2, abs(skew) < _SMALL_SKEW, special.ndtri(q)
    third, fourth = horner(z * z, (16, -7, -3)) / 810, z * horner(z * z, (-433, 256, 9)) / 38880
    near = horner(half, (z, (z * z - 1) / 3, z * (z * z - 7) / 36, third, fourth))
    half = np.where(is_small, 1, half)
    shape = half**-2.0
    y = np.where(half > 0, special.gammaincinv(shape, q), special.gammainccinv(shape, q))
    return _as_normal(skew, np.where(is_small, near, (y - shape) * half), z)


def _pearson3_entropy(self: Any, skew: Any) -> Any:
    square = skew * skew / 4
    near = horner(square, (NORMAL_ENTROPY, -1 / 3, -1 / 12, -1 / 90, 1 / 120))
    far = self.sibling("gamma")._entropy(1 / square) + np.log(square) / 2
    return np.where(square < 0.004, near, far)


def _truncpareto_tails(x: Any, b: Any, c: Any) -> tuple[Scaled, Scaled]:
    whole = expm1_ratio(-b, np.log(c))
    below, above = expm1_ratio(-b, np.log(x)), expm1_ratio(-b, np.log(c / x))
    return Scaled(below / whole), Scaled(above / whole, -b * np.log(x))


def _truncpareto_quantile(below: Any, above: Any, b: Any, c: Any) -> Any:
    low = np.exp(log1p_ratio(-b, below * expm1_ratio(-b, np.log(c))))
    return np.where(
        below < 0.5, low, c * np.exp(log1p_ratio(-b, above * expm1_ratio(-b, -np.log(c))))
    )


def _tukey(t: Any, lam: Any) -> Any:
    """The quantile at the probability whose logit is `t`."""
    return expm1_ratio(lam, special.log_expit(t)) - expm1_ratio(lam, special.log_expit(-t))


def _tukey_logit(self: Any, x: Any, lam: Any) -> Any:
    is_inside = abs(x) < self._get_support(lam)[1]
    goal = np.arcsinh(np.where(is_inside, x, 0))
    start = np.broadcast_to(goal, general.shape_of(x, lam))
    t = solved(lambda t: np.arcsinh(_tukey(t, lam)) - goal, start, -np.inf, np.inf)
    return np.where(is_inside, t, np.where(x > 0, np.inf, -np.inf))


def _tukey_level(t: Any, lam: Any) -> Any:
    return -np.logaddexp((lam - 1) * special.log_expit(t), (lam - 1) * special.log_expit(-t))


def _tukey_moment(self: Any, n: int, lam: Any) -> Any:
    if n % 2:
        return 0 * lam
    is_small, t = abs(lam) * n < _SMALL_SHAPE, _LOGISTIC_NODES
    values = _tukey(as_array(t), *lifted(np.where(is_small, lam, 0))) ** n
    near = _trapezoid_rule(values, special.log_expit(t) + special.log_expit(-t))
    far = sum(
        (-1) ** k * math.comb(n, k) * special.beta(lam * (n - k) + 1, lam * k + 1)
        for k in range(n + 1)
    )
    far = np.where(lam * n > -1, far / lam**n, np.where(lam * n == -1, np.inf, np.nan))
    return np.where(is_small, near, far)


def _tukey_entropy(self: Any, lam: Any) -> Any:
    def integrand(t: Any) -> Any:
        density = exp(special.log_expit(t) + special.log_expit(-t))
        return -2 * _tukey_level(t, *lifted(lam)) * density

    return outward(integrand, 0.0, 1.0, np.inf)


FORMS: dict[str, Methods] = {
    "genextreme": {"_munp": _genextreme_moment, "_stats": _genextreme_stats},
    "genlogistic": {
        "_logpdf": lambda self, x, c: np.log(c) + c * special.log_expit(x) + special.log_expit(-x),
        "_logcdf": lambda self, x, c: c * special.log_expit(x),
        "_cdf": lambda self, x, c: exp(c * special.log_expit(x)),
        "_isf": lambda self, q, c: -np.log(np.expm1(-np.log1p(-q) / c)),
    },
    "kappa4": {
        "_argcheck": lambda self, h, k: (h == h) & (k == k),
        "_get_support": _kappa4_support,
        "_logpdf": _kappa4,
        **by_hazard(_kappa4_hazards, of_cdf=True),
        "_ppf": lambda self, q, h, k: _kappa4_quantile(np.log(q), h, k),
        "_isf": lambda self, q, h, k: _kappa4_quantile(np.log1p(-q), h, k),
        "_has_moment": _kappa4_has_moment,
        **FROM_RAW,
    },
    "pearson3": {
        "_logpdf": _pearson3,
        "_sf": _pearson3_above,
        "_cdf": lambda self, x, skew: self._sf(-x, -skew),
        "_ppf": _pearson3_quantile,
        "_isf": lambda self, q, skew: -self._ppf(q, -skew),
        "_entropy": _pearson3_entropy,
        "_munp": lambda self, n, skew: from_cumulants(
            [0.0, *[math.factorial(k) * (skew / 2) ** (k - 1) for k in range(1, n)]]
        ),
    },
    "truncpareto": {
        "_logpdf": lambda self, x, b, c: -(b + 1) * np.log(x) - np.log(expm1_ratio(-b, np.log(c))),
        **by_lesser_tail(_truncpareto_tails),
        "_ppf": lambda self, q, b, c: _truncpareto_quantile(q, 1 - q, b, c),
        "_isf": lambda self, q, b, c: _truncpareto_quantile(1 - q, q, b, c),
        "_munp": lambda self, n, b, c: expm1_ratio(n - b, np.log(c)) / expm1_ratio(-b, np.log(c)),
        "_entropy": general.CONTINUOUS["_entropy"],
    },
    "tukeylambda": {
        "_logpdf": lambda self, x, lam: _tukey_level(_tukey_logit(self, x, lam), lam),
        "_cdf": lambda self, *args: special.expit(_tukey_logit(self, *args)),
        "_sf": lambda self, *args: special.expit(-_tukey_logit(self, *args)),
        "_isf": lambda self, q, lam: -self._ppf(q, lam),
        "_munp": _tukey_moment,
        "_stats": lambda self, lam: (0.0, None, 0.0, None),
        "_entropy": _tukey_entropy,
    },
}
