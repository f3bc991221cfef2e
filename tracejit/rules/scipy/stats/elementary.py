"""Continuous distributions that are written with exponentials, logarithms and powers."""

import math
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import expm1_ratio, log1p_ratio
from tracejit.rules.scipy.stats.logarithms import (
    LOG_TWO,
    exp,
    horner,
    log_complement,
    log_ratio,
    log_rise,
    one_minus_exp,
)
from tracejit.rules.scipy.stats.tails import (
    Methods,
    Scaled,
    by_hazard,
    by_lesser_tail,
    logarithms_only,
)

# sqrt(2 pi x) i0e(x) - 1 in powers of 1 / x.
_BESSEL_FROM = 50.0
_BESSEL = [0, *[math.prod((2 * j + 1) ** 2 / (8 * j + 8) for j in range(k)) for k in range(1, 13)]]


def _with_logarithm(hazard: Any) -> tuple[Any, Any]:
    return hazard, np.log(hazard)


def _from_logarithm(logarithm: Any) -> tuple[Any, Any]:
    return exp(logarithm), logarithm


def _product(rate: Any, time: Any) -> tuple[Any, Any]:
    return rate * time, np.log(rate) + np.log(time)


def _power(x: Any, c: Any) -> tuple[Any, Any]:
    return x**c, c * np.log(x)


def _log_one_plus_square(x: Any) -> Any:
    return np.where(abs(x) > 1e10, 2 * np.log(abs(x)), np.log1p(x * x))


def _cauchy_quantile(below: Any, above: Any, centred: Any) -> Any:
    outer = np.where(below < 0.5, -1 / np.tan(np.pi * below), 1 / np.tan(np.pi * above))
    return np.where(abs(centred) < 0.25, np.tan(np.pi * centred), outer)


def _log_of_minus_log_rise(hazard: Any, log_hazard: Any) -> Any:
    """log(-log(1 - exp(-hazard)))."""
    far = np.log(log1p_ratio(-exp(-hazard), np.ones_like(hazard))) - hazard
    return np.where(hazard > 1, far, np.log(-log_rise(hazard, log_hazard)))


def _exponweib(self: Any, x: Any, a: Any, c: Any) -> Any:
    """Near 0 the two powers of x are joined, since they may cancel."""
    hazard = x**c
    near = special.xlogy(a * c - 1, x) + (a - 1) * np.log(special.exprel(-hazard))
    far = special.xlogy(c - 1, x) + (a - 1) * np.log1p(-exp(-hazard))
    at_zero = special.xlogy(a - 1, hazard) + special.xlogy(c - 1, x)  # as SciPy has it
    return np.log(a * c) - hazard + np.where(x == 0, at_zero, np.where(hazard < 0.5, near, far))


def _exponweib_hazards(x: Any, a: Any, c: Any) -> tuple[Any, Any]:
    return -a * log_rise(*_power(x, c)), np.log(a) + _log_of_minus_log_rise(*_power(x, c))


def _exponweib_quantile(log_below: Any, a: Any, c: Any) -> Any:
    return exp(_log_of_minus_log_rise(*_product(1 / a, -log_below)) / c)


def _fisk(self: Any, x: Any, c: Any) -> Any:
    power = np.where(x > 1, -c, c)
    return np.log(c) + special.xlogy(power - 1, x) - 2 * np.log1p(x**power)


def _genextreme(self: Any, x: Any, c: Any) -> Any:
    exponent = log1p_ratio(c, -x)
    inside = (1 - c) * exponent - np.exp(exponent)
    return np.where(np.isinf(exponent), np.where((c == 1) & (x == 1), 0, -np.inf), inside)


def _genpareto(self: Any, x: Any, c: Any) -> Any:
    return np.where((c == -1) & (x == 1), 0, -(1 + c) * log1p_ratio(c, x))


def _laplace_tails(x: Any, kappa: Any) -> tuple[Scaled, Scaled]:
    left, right = 1 / (1 + kappa**-2), 1 / (1 + kappa**2)  # the probabilities on each side of 0
    is_left = x < 0
    exponent = np.where(is_left, x / kappa, -x * kappa)
    between = one_minus_exp(exponent)
    return (
        Scaled(np.where(is_left, left, left + right * between), np.where(is_left, exponent, 0)),
        Scaled(np.where(is_left, right + left * between, right), np.where(is_left, 0, exponent)),
    )


def _laplace_quantile(self: Any, q: Any, kappa: Any) -> Any:
    square = kappa * kappa
    left = kappa * (np.log(q) + np.log1p(1 / square))
    return np.where(q < square / (1 + square), left, -(np.log1p(-q) + np.log1p(square)) / kappa)


def _logistic(self: Any, x: Any) -> Any:
    """It is even and smooth, so at 0 either side serves, where `abs` would take neither."""
    falling = np.where(x > 0, -x, x)
    return falling - 2 * np.log1p(np.exp(falling))


def _loguniform_tails(x: Any, a: Any, b: Any) -> tuple[Scaled, Scaled]:
    whole = log_ratio(b, a)
    return Scaled(log_ratio(x, a) / whole), Scaled(log_ratio(b, x) / whole)


def _loguniform_quantile(below: Any, above: Any, a: Any, b: Any) -> Any:
    whole = log_ratio(b, a)
    return np.where(below < 0.5, a * np.exp(below * whole), b * np.exp(-above * whole))


def _is_rising(x: Any, c: Any) -> Any:
    """Whether x is on the left side of the triangle."""
    return (x < c) | (c == 1)


def _triang_tails(x: Any, c: Any) -> tuple[Scaled, Scaled]:
    is_rising, arch = _is_rising(x, c), x * (1 - x)
    return (
        Scaled(np.where(is_rising, x * x / c, (x - c + arch) / (1 - c))),
        Scaled(np.where(is_rising, (c - x + arch) / c, (1 - x) ** 2 / (1 - c))),
    )


def _triang_quantile(below: Any, above: Any, c: Any) -> Any:
    rest = np.sqrt((1 - c) * above)
    right = np.where(rest < 0.5, 1 - rest, (c + below * (1 - c)) / (1 + rest))
    return np.where(below < c, np.sqrt(c * below), right)


def _truncexpon_tails(x: Any, b: Any) -> tuple[Scaled, Scaled]:
    whole = one_minus_exp(-b)
    return Scaled(one_minus_exp(-x) / whole), Scaled(one_minus_exp(x - b) / whole, -x)


def _truncexpon_quantile(below: Any, above: Any, b: Any) -> Any:
    mass = one_minus_exp(-b)
    return -np.where(below * mass < 0.5, np.log1p(-below * mass), np.log(above + below * exp(-b)))


def _vonmises(self: Any, x: Any, kappa: Any) -> Any:
    """`i0e` has a kink at 0, and its slope cancels for a large argument."""
    far = np.log1p(horner(1 / kappa, _BESSEL)) - 0.5 * np.log(2 * np.pi * kappa)
    scaled = np.where(kappa > _BESSEL_FROM, far, np.log(special.i0(kappa)) - kappa)
    return kappa * special.cosm1(x) - math.log(2 * math.pi) - scaled


FORMS: dict[str, Methods] = {
    "cauchy": {
        "_logpdf": lambda self, x: -math.log(math.pi) - _log_one_plus_square(x),
        "_ppf": lambda self, q: _cauchy_quantile(q, 1 - q, q - 0.5),
        "_isf": lambda self, q: -self._ppf(q),
    },
    "expon": {"_logcdf": lambda self, x: log_complement(-x)},
    "exponweib": {
        "_logpdf": _exponweib,
        **by_hazard(_exponweib_hazards, of_cdf=True),
        "_ppf": lambda self, q, a, c: _exponweib_quantile(np.log(q), a, c),
        "_isf": lambda self, q, a, c: _exponweib_quantile(np.log1p(-q), a, c),
    },
    "fisk": {
        "_logpdf": _fisk,
        "_cdf": lambda self, x, c: special.expit(c * np.log(x)),
        "_sf": lambda self, x, c: special.expit(-c * np.log(x)),
        "_logcdf": lambda self, x, c: special.log_expit(c * np.log(x)),
        "_logsf": lambda self, x, c: special.log_expit(-c * np.log(x)),
        "_ppf": lambda self, q, c: exp(special.logit(q) / c),
        "_isf": lambda self, q, c: exp(-special.logit(q) / c),
    },
    "genextreme": {
        "_logpdf": _genextreme,
        **by_hazard(lambda x, c: _from_logarithm(log1p_ratio(c, -x)), of_cdf=True),
        "_ppf": lambda self, q, c: -expm1_ratio(c, np.log(-np.log(q))),
        "_isf": lambda self, q, c: -expm1_ratio(c, np.log(-np.log1p(-q))),
    },
    "genpareto": {
        "_logpdf": _genpareto,
        **by_hazard(lambda x, c: _with_logarithm(log1p_ratio(c, x))),
    },
    "gompertz": {
        "_logpdf": lambda self, x, c: np.log(c) + x - c * np.expm1(x),
        **by_hazard(lambda x, c: _product(c, np.expm1(x))),
    },
    "gumbel_l": {"_logpdf": lambda self, x: x - np.exp(x), **by_hazard(_from_logarithm)},
    "gumbel_r": {
        "_logpdf": lambda self, x: -x - np.exp(-x),
        **by_hazard(lambda x: _from_logarithm(-x), of_cdf=True),
    },
    "halfcauchy": {
        "_ppf": lambda self, q: _cauchy_quantile(0.5 + q / 2, (1 - q) / 2, q / 2),
        "_isf": lambda self, q: _cauchy_quantile(1 - q / 2, q / 2, (1 - q) / 2),
    },
    "laplace": {
        "_logpdf": lambda self, x: -LOG_TWO - abs(x),
        "_logcdf": lambda self, x: np.where(x > 0, np.log1p(-0.5 * np.exp(-x)), x - LOG_TWO),
        "_logsf": lambda self, x: self._logcdf(-x),
    },
    "laplace_asymmetric": {
        "_logpdf": lambda self, x, kappa: (
            x * np.where(x >= 0, -kappa, 1 / kappa) - np.log(kappa + 1 / kappa)
        ),
        **logarithms_only(by_lesser_tail(_laplace_tails)),
        "_ppf": _laplace_quantile,
        "_isf": lambda self, q, kappa: -self._ppf(q, 1 / kappa),
    },
    "logistic": {"_logpdf": _logistic},
    "loguniform": {
        "_logpdf": lambda self, x, a, b: -np.log(x) - np.log(log_ratio(b, a)),
        **by_lesser_tail(_loguniform_tails),
        "_ppf": lambda self, q, a, b: _loguniform_quantile(q, 1 - q, a, b),
        "_isf": lambda self, q, a, b: _loguniform_quantile(1 - q, q, a, b),
    },
    "lomax": {
        "_logpdf": lambda self, x, c: np.log(c) - (c + 1) * np.log1p(x),
        **by_hazard(lambda x, c: _product(c, np.log1p(x))),
        "_isf": lambda self, q, c: np.expm1(-np.log(q) / c),
    },
    "pareto": {
        "_logpdf": lambda self, x, b: np.log(b) - (b + 1) * np.log(x),
        **by_hazard(lambda x, b: _product(b, np.log(x))),
        "_ppf": lambda self, q, b: np.exp(-np.log1p(-q) / b),
    },
    "powerlaw": {
        **by_hazard(lambda x, a: _product(a, -np.log(x)), of_cdf=True),
        "_isf": lambda self, q, a: exp(np.log1p(-q) / a),
    },
    "rayleigh": {
        "_pdf": lambda self, x: x * exp(-0.5 * x * x),
        **by_hazard(lambda x: (0.5 * x * x, 2 * np.log(x) - LOG_TWO)),
    },
    "triang": {
        "_pdf": lambda self, x, c: np.where(_is_rising(x, c), 2 * x / c, 2 * (1 - x) / (1 - c)),
        "_logpdf": lambda self, x, c: (
            LOG_TWO + np.where(_is_rising(x, c), np.log(x) - np.log(c), np.log1p(-x) - np.log1p(-c))
        ),
        **by_lesser_tail(_triang_tails),
        "_ppf": lambda self, q, c: _triang_quantile(q, 1 - q, c),
        "_isf": lambda self, q, c: _triang_quantile(1 - q, q, c),
    },
    "truncexpon": {
        "_logpdf": lambda self, x, b: -x - log_complement(-b),
        **by_lesser_tail(_truncexpon_tails),
        "_ppf": lambda self, q, b: _truncexpon_quantile(q, 1 - q, b),
        "_isf": lambda self, q, b: _truncexpon_quantile(1 - q, q, b),
    },
    "vonmises": {"_logpdf": _vonmises},
    "weibull_max": {
        "_logpdf": lambda self, x, c: np.log(c) + special.xlogy(c - 1, -x) - (-x) ** c,
        **by_hazard(lambda x, c: _power(-x, c), of_cdf=True),
        "_isf": lambda self, q, c: -((-np.log1p(-q)) ** (1 / c)),
    },
    "weibull_min": {
        "_logpdf": lambda self, x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
        **by_hazard(_power),
    },
}
