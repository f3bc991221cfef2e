"""Discrete distributions.

At the end of a parameter's range a mass may be 0 and still have a slope, which its logarithm would
lose. There it is written with powers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.cumulative import count_of
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.logarithms import (
    exp,
    held,
    log_complement,
    log_multisets,
    scalar_function,
)
from tracejit.rules.scipy.stats.quadrature import lifted, summed
from tracejit.rules.scipy.stats.tails import (
    Methods,
    Scaled,
    beta_tails,
    by_incomplete_function,
    by_lesser_tail,
    gamma_tails,
)
from tracejit.tracing.array import as_array, call

_ZETA_TERMS, _BERNOULLI = 12, special.bernoulli(14)[2::2].tolist()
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


def _normalised(log_weight: Callable[..., Any]) -> Methods:
    """For masses on a bounded support that are known but for a factor."""

    def log_mass(self: Any, k: Any, *shapes: Any) -> Any:
        (low, high), inner = self._get_support(*shapes), lifted(*shapes)
        high = np.where(self._argcheck(*shapes), high, np.nan)
        total = summed(lambda j: Scaled(1.0, log_weight(j, *inner)), low, high)
        return log_weight(k, *shapes) - total.logarithm()

    def tails(self: Any, x: Any, *shapes: Any) -> tuple[Scaled, Scaled]:
        (low, high), inner = self._get_support(*shapes), lifted(*shapes)
        k = np.where((x >= low) & (x < high) & self._argcheck(*shapes), np.floor(x), np.nan)
        below, above = (
            summed(lambda j: Scaled(1.0, log_weight(j, *inner)), *ends)
            for ends in ((low, k), (k + 1, high))
        )
        total = Scaled(1.0, np.logaddexp(below.logarithm(), above.logarithm()))
        return below.over(total), above.over(total)

    def mean_of(self: Any, function: Any, *shapes: Any) -> Any:
        (low, high), inner = self._get_support(*shapes), lifted(*shapes)
        (scale,) = lifted(log_mass(self, low, *shapes) - log_weight(low, *shapes))

        def term(j: Any) -> Scaled:
            level = log_weight(j, *inner) + scale
            return Scaled(function(j, level), level)

        return summed(term, low, np.where(self._argcheck(*shapes), high, np.nan)).value()

    return {
        "_logpmf": log_mass,
        **general.with_form(tails),
        "_mean_of": mean_of,
        "_stats": lambda self, *shapes: (None,) * 4,
    }


def _fisher_weight(k: Any, total: Any, good: Any, drawn: Any, odds: Any) -> Any:
    return _log_ways(k, good) + _log_ways(drawn - k, total - good) + k * np.log(odds)


def _poisson_binomial(chosen: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The total mass of the counts `j` for which `chosen(j, k)`."""

    def method(self: Any, k: Any, *chances: Any) -> Any:
        counts = np.arange(len(chances) + 1.0)
        masses = as_array(counts == 0, float)
        for p in lifted(*chances):
            masses = masses * (1 - p) + np.roll(masses, 1, -1) * p
        return np.where(chosen(counts, *lifted(k)), masses, 0).sum(-1)

    return method


def _poisson_binomial_arguments(self: Any, p: Any, loc: Any = 0) -> tuple[Any, ...]:
    return tuple(call(np.moveaxis, as_array(p), -1, 0)), loc, 1.0


def _zeta(s: Any, first: Any = 1.0) -> Any:
    """Hurwitz's function by the Euler-Maclaurin formula, which has derivatives in `s`."""
    power, start = lifted(s, first)
    end, factor, correction = first + _ZETA_TERMS, s, 0.5
    for k, number in enumerate(_BERNOULLI, 1):
        correction = correction + number / math.factorial(2 * k) * factor * end ** (1.0 - 2 * k)
        factor = factor * (s + 2 * k - 1) * (s + 2 * k)
    head = ((start + np.arange(_ZETA_TERMS)) ** -power).sum(-1)
    return head + end**-s * (end / (s - 1) + correction)


def _zipf_tails(k: Any, a: Any) -> tuple[Scaled, Scaled]:
    above = _zeta(a, held(np.floor(k)) + 1) / _zeta(a)
    return Scaled(1 - above), Scaled(above)


def _logser_above(self: Any, k: Any, p: Any) -> Any:
    (chance,), first = lifted(p), np.where((p > 0) & (p < 1) & np.isfinite(k), k + 1, np.nan)
    return summed(lambda j: Scaled(1 / j, j * np.log(chance)), first, np.inf).value() / -np.log1p(
        -p
    )


FORMS: dict[str, Methods] = {
    "hypergeom": {
        "_logpmf": lambda self, k, total, good, drawn: (
            _fisher_weight(k, total, good, drawn, 1.0) - _log_ways(drawn, total)
        ),
        **general.SUMMED,
    },
    "logser": {"_sf": _logser_above},
    "nchypergeom_fisher": _normalised(_fisher_weight),
    "poisson_binom": {
        "_pmf": _poisson_binomial(np.equal),
        "_cdf": _poisson_binomial(np.less_equal),
        "_sf": _poisson_binomial(np.greater),
        "_parse_args": _poisson_binomial_arguments,
        "_parse_args_stats": lambda self, p, loc=0, moments="mv": (
            *_poisson_binomial_arguments(self, p, loc),
            moments,
        ),
    },
    "zipf": {
        "_logpmf": lambda self, k, a: -a * np.log(k) - np.log(_zeta(a)),
        **by_lesser_tail(_zipf_tails),
        "_munp": lambda self, n, a: np.where(a > n + 1, _zeta(a - n) / _zeta(a), np.inf),
    },
    "zipfian": _normalised(lambda k, a, n: -a * np.log(k)),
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
