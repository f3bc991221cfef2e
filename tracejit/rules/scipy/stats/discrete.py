"""Discrete distributions.

At the end of a parameter's range a mass may be 0 and still have a slope, which its logarithm would
lose. There it is written with powers.
"""

from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.cumulative import count_of
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats.logarithms import (
    exp,
    log_complement,
    log_multisets,
    scalar_function,
)
from tracejit.rules.scipy.stats.tails import (
    Methods,
    beta_tails,
    by_incomplete_function,
    gamma_tails,
)

_HUGE_LOGARITHM = 700.0  # of a finite number, which zero can still multiply


def _bounded_exp(t: Any) -> Any:
    return np.exp(np.minimum(t, _HUGE_LOGARITHM))


def log_poisson(k: Any, mu: Any) -> Any:
    plain = special.xlogy(k, mu) - special.gammaln(k + 1) - mu
    return scalar_function("gamma_kernel", k, mu, k, plain)


def _poisson(k: Any, mu: Any) -> Any:
    at_zero = mu**k * np.exp(-mu - special.gammaln(k + 1))
    return np.where(mu == 0, at_zero, exp(log_poisson(k, mu)))


def _log_ways(k: Any, n: Any) -> Any:
    return special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))


def _log_binomial(k: Any, n: Any, p: Any) -> Any:
    plain = _log_ways(k, n) + special.xlogy(k, p) + special.xlog1py(n - k, -p)
    return scalar_function("beta_kernel", k, n - k, p, 1 - p, k * ((n - k) / n), plain)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    at_end = p**k * (1 - p) ** (n - k) * _bounded_exp(_log_ways(k, n))
    return np.where((p == 0) | (p == 1), at_end, exp(_log_binomial(k, n, p)))


def _log_negative_ways(k: Any, n: Any) -> Any:
    """As a beta function it costs more, but its slope in a large `n` does not cancel."""
    ways = (special.gammaln(n + k) - special.gammaln(n)) - special.gammaln(k + 1)
    return with_derivative_of(ways, np.where(k == 0, 0, -special.betaln(n, k) - np.log(k)))


def _log_negative_binomial(k: Any, n: Any, p: Any) -> Any:
    plain = _log_negative_ways(k, n) + n * np.log(p) + special.xlog1py(k, -p)
    return scalar_function("beta_kernel", n, k, p, 1 - p, k, plain)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    at_one = p**n * (1 - p) ** k * _bounded_exp(_log_negative_ways(k, n))
    mass = np.where(p == 1, at_one, exp(_log_negative_binomial(k, n, p)))
    # This one is nearly linear in each argument, so by logarithms its curvature would cancel.
    return np.where((k == 1) & (n < 1), n * p**n * (1 - p), mass)


def _log_beta_binomial(self: Any, k: Any, n: Any, a: Any, b: Any) -> Any:
    return log_multisets(a, k) + log_multisets(b, n - k) - log_multisets(a + b, n)


def _geometric_above(k: Any, p: Any) -> Any:
    return np.where(p == 1, (1 - p) ** k, exp(k * np.log1p(-p)))


def _log_geometric_below(self: Any, k: Any, p: Any) -> Any:
    return np.where(p == 1, np.log1p(-((1 - p) ** k)), log_complement(k * np.log1p(-p)))


def _at_counts(methods: Methods) -> Methods:
    """Tails that are written for whole numbers, made to serve between them."""
    return {
        name: lambda self, k, *shapes, method=method: method(self, count_of(k), *shapes)
        for name, method in methods.items()
    }


FORMS: dict[str, Methods] = {
    "bernoulli": {
        "_pmf": lambda self, k, p: np.where(k == 0, 1 - p, p),
        "_logpmf": lambda self, k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        "_cdf": lambda self, k, p: 1 - p,
        "_sf": lambda self, k, p: p,
    },
    "betabinom": {"_logpmf": _log_beta_binomial},
    "binom": {
        "_pmf": lambda self, *args: _binomial(*args),
        "_logpmf": lambda self, *args: _log_binomial(*args),
        **_at_counts(
            by_incomplete_function(
                lambda k, n, p: beta_tails(n - k, k + 1, 1 - p, p),
                lambda self, k, n, p: _log_binomial(k, n, p) + np.log((n - k) * p),
                lambda self, k, n, p: -n * _binomial(k, n - 1, p),
                varied=2,
            )
        ),
    },
    "geom": {
        "_pmf": lambda self, k, p: p * _geometric_above(k - 1, p),
        **_at_counts(
            {
                "_logcdf": _log_geometric_below,
                "_logsf": lambda self, k, p: k * np.log1p(-p),
                "_cdf": lambda self, k, p: np.where(
                    p == 1, 1 - (1 - p) ** k, -np.expm1(k * np.log1p(-p))
                ),
                "_sf": lambda self, k, p: _geometric_above(k, p),
            }
        ),
    },
    "nbinom": {
        "_pmf": lambda self, *args: _negative_binomial(*args),
        "_logpmf": lambda self, *args: _log_negative_binomial(*args),
        **_at_counts(
            by_incomplete_function(
                lambda k, n, p: beta_tails(n, k + 1, p, 1 - p),
                lambda self, k, n, p: _log_negative_binomial(k, n, p) + np.log((n + k) * (1 - p)),
                lambda self, k, n, p: (n + k) / p * _negative_binomial(k, n, p),
                varied=2,
            )
        ),
    },
    "poisson": {
        "_pmf": lambda self, *args: _poisson(*args),
        "_logpmf": lambda self, *args: log_poisson(*args),
        **_at_counts(
            by_incomplete_function(
                lambda k, mu: gamma_tails(k + 1, mu)[::-1],
                lambda self, k, mu: log_poisson(k, mu) + np.log(mu),
                lambda self, k, mu: -_poisson(k, mu),
                varied=1,
            )
        ),
    },
    "randint": {"_sf": lambda self, k, low, high: (high - 1 - np.floor(k)) / (high - low)},
}
