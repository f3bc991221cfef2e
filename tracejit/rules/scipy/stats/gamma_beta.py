"""Continuous distributions whose tails are incomplete gamma or beta functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.combinatorics import log_gamma_excess
from tracejit.rules.scipy.special.cumulative import student_log_density
from tracejit.rules.scipy.special.ufuncs import log1p_ratio
from tracejit.rules.scipy.stats.logarithms import (
    HALF_LOG_TWO_PI,
    LOG_TWO,
    exp,
    gamma_remainder,
    log_excess,
    scalar_function,
)
from tracejit.rules.scipy.stats.tails import (
    Methods,
    Tail,
    beta_tails,
    by_incomplete_function,
    gamma_tails,
)

_LARGE = 300.0  # up to this shape, a textbook formula leaves its second derivative ten digits
_NORMAL_FROM = 1e30  # degrees of freedom


def _from_gamma(
    change: Callable[..., tuple[Any, Any, Any]], plain: Callable[..., Any], *, falls: bool = False
) -> Methods:
    """`change(x, *shapes)` gives a gamma variate's shape, its value y, and |y / (dy / dx)|."""

    def log_density(self: Any, *args: Any) -> Any:
        return scalar_function("gamma_kernel", *change(*args), plain(*args))

    return {
        "_logpdf": log_density,
        **by_incomplete_function(
            lambda *args: gamma_tails(*change(*args)[:2])[:: -1 if falls else 1],
            lambda self, *args: self._logpdf(*args) + np.log(change(*args)[2]),
        ),
    }


def _from_beta(change: Callable[..., tuple[Any, ...]], plain: Callable[..., Any]) -> Methods:
    """`change(x, *shapes)` gives a beta variate's shapes, y, 1 - y, and y (1 - y) / (dy / dx)."""
    return {
        "_logpdf": lambda self, *args: scalar_function("beta_kernel", *change(*args), plain(*args)),
        **by_incomplete_function(
            lambda *args: beta_tails(*change(*args)[:4]),
            lambda self, *args: self._logpdf(*args) + np.log(change(*args)[4]),
        ),
    }


def _gamma(x: Any, a: Any) -> Any:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def _chi(x: Any, df: Any) -> Any:
    return (
        special.xlogy(df - 1, x) - 0.5 * x * x + ((1 - df / 2) * LOG_TWO - special.gammaln(df / 2))
    )


def _nakagami(x: Any, nu: Any) -> Any:
    """It narrows around 1, where its derivative in `nu` falls as 1 / nu."""
    logarithm = np.log(x)
    near = nu * log_excess((x - 1) * (x + 1), 2 * logarithm) - logarithm
    varying = np.where(abs(x - 1) < 0.5, near, special.xlogy(2 * nu - 1, x) + nu * (1 - x * x))
    return varying + (LOG_TWO + 0.5 * np.log(nu) - HALF_LOG_TWO_PI - gamma_remainder(nu))


def _beta(x: Any, a: Any, b: Any) -> Any:
    return special.xlog1py(b - 1, -x) + special.xlogy(a - 1, x) - special.betaln(a, b)


def _beta_prime(x: Any, a: Any, b: Any) -> Any:
    power = np.where(x > 1, -b - 1, a - 1)
    nearer = np.where(x > 1, 1 / x, x)
    return special.xlogy(power, x) - (a + b) * np.log1p(nearer) - special.betaln(a, b)


def _f(x: Any, dfn: Any, dfd: Any) -> Any:
    a, b = dfn / 2, dfd / 2
    plain = _beta_prime(x * (a / b), a, b) + np.log(a / b)
    # It has a limit as either shape grows, so the terms that grow with them are taken together.
    low, high, z = np.where(a < b, a, b), np.where(a < b, b, a), np.where(a < b, x, 1 / x)
    share = low / high
    spread, shift = np.log1p(share) - np.log1p(share * z), (z - 1) / (1 + share * z)
    deviance = low * log_excess(shift, np.log(z) + spread) + high * log_excess(
        -share * shift, spread
    )
    remainders = gamma_remainder(a + b) - gamma_remainder(high) - gamma_remainder(low)
    peak = 0.5 * (np.log(low) - np.log1p(share)) - HALF_LOG_TWO_PI + remainders
    is_needed = (high > _LARGE) & (z > 1e-3) & (z < np.inf)
    small = special.xlogy(low, low * z) - special.gammaln(low) + log_gamma_excess(high, low)
    small -= (1 + share) * log1p_ratio(1 / high, low * z)
    careful = np.where(is_needed, deviance + peak, small) - np.log(x)
    return np.where((high > _LARGE) & (z > 0) & (z < np.inf), careful, plain)


def _symmetric(x: Any, inner: Tail, outer: Tail) -> tuple[Tail, Tail]:
    """The tails of an even density, from the probabilities of |X| < |x| and of |X| > |x|."""
    beyond, rest = outer.probability / 2, 0.5 + inner.probability / 2
    return (
        Tail(np.where(x < 0, beyond, rest), outer.fraction),
        Tail(np.where(x < 0, rest, beyond), outer.fraction),
    )


def _student_tails(x: Any, df: Any) -> tuple[Tail, Tail]:
    finite = np.minimum(df, _NORMAL_FROM)
    odds = x * x / finite
    outer, _ = beta_tails(finite / 2, 0.5, 1 / (1 + odds), 1 / (1 + 1 / odds))
    return Tail(special.stdtr(df, x), outer.fraction), Tail(special.stdtr(df, -x), outer.fraction)


def _power_of_size(x: Any, beta: Any) -> Any:
    """|x|**beta. Above 1 it has no kink, and either side of 0 serves."""
    return np.where((x == 0) & (beta > 1), x, abs(x)) ** beta


def _gennorm_tails(x: Any, beta: Any) -> tuple[Tail, Tail]:
    power = _power_of_size(x, beta)
    inner, outer = gamma_tails(1 / beta, power)
    # The power may underflow where the probability is far from 0.
    is_flat, flat = power < 1e-20, abs(x) * special.rgamma(1 + 1 / beta)
    return _symmetric(
        x,
        Tail(np.where(is_flat, flat, inner.probability), inner.fraction),
        Tail(np.where(is_flat, 1 - flat, outer.probability), outer.fraction),
    )


def _gennorm_quantile(self: Any, q: Any, beta: Any) -> Any:
    """Near the median the power underflows, and the density is flat."""
    is_low, flat = q < 0.5, (2 * q - 1) * special.gamma(1 + 1 / beta)
    is_flat = abs(flat) ** beta < 1e-20
    beyond = np.where(is_flat, 0.5, 2 * np.where(is_low, q, 1 - q))
    size = special.gammainccinv(1 / beta, beyond) ** (1 / beta)
    return np.where(is_flat, flat, np.where(is_low, -size, size))


def _maxwell(x: Any) -> Any:
    return 2 * np.log(x) - 0.5 * x * x + math.log(2 / math.pi) / 2


FORMS: dict[str, Methods] = {
    "beta": {
        **_from_beta(lambda x, a, b: (a, b, x, 1 - x, x * (1 - x)), _beta),
        "_ppf": lambda self, q, a, b: special.betaincinv(a, b, q),
    },
    "betaprime": {
        **_from_beta(lambda x, a, b: (a, b, 1 / (1 + 1 / x), 1 / (1 + x), x), _beta_prime),
        "_ppf": lambda self, q, a, b: special.betaincinv(a, b, q) / special.betainccinv(b, a, q),
        "_isf": lambda self, q, a, b: 1 / self._ppf(q, b, a),
    },
    "erlang": {"_argcheck": lambda self, a: a > 0},
    "chi": _from_gamma(lambda x, df: (df / 2, x * x / 2, x / 2), _chi),
    "chi2": _from_gamma(
        lambda x, df: (df / 2, x / 2, x), lambda x, df: _gamma(x / 2, df / 2) - LOG_TWO
    ),
    "f": {
        **_from_beta(
            lambda x, m, n: (m / 2, n / 2, 1 / (1 + n / (m * x)), 1 / (1 + m * x / n), x), _f
        ),
        "_isf": lambda self, q, m, n: 1 / self._ppf(q, n, m),
    },
    "gamma": _from_gamma(lambda x, a: (a, x, x), _gamma),
    "gennorm": {
        "_logpdf": lambda self, x, beta: (
            -LOG_TWO - special.gammaln(1 + 1 / beta) - _power_of_size(x, beta)
        ),
        **by_incomplete_function(
            _gennorm_tails, lambda self, x, beta: self._logpdf(x, beta) + np.log(abs(x) / beta)
        ),
        "_ppf": _gennorm_quantile,
    },
    "invgamma": _from_gamma(
        lambda x, a: (a, 1 / x, x),
        lambda x, a: -(a + 1) * np.log(x) - special.gammaln(a) - 1 / x,
        falls=True,
    ),
    "maxwell": {
        **_from_gamma(lambda x: (1.5, x * x / 2, x / 2), _maxwell),
        "_logpdf": lambda self, x: _maxwell(x),
        "_pdf": lambda self, x: math.sqrt(2 / math.pi) * x * x * exp(-0.5 * x * x),
    },
    "nakagami": _from_gamma(lambda x, nu: (nu, nu * x * x, x / 2), _nakagami),
    "t": {
        "_logpdf": lambda self, x, df: student_log_density(x * x, df, 1),
        **by_incomplete_function(
            _student_tails, lambda self, x, df: self._logpdf(x, df) + np.log(abs(x) / 2)
        ),
    },
}
