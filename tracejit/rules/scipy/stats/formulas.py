"""The standard forms of univariate distributions: `_logpdf`, `_cdf` and the like.

They are borrowed from SciPy's classes. Written here are only those for which SciPy calls compiled
code, edits by masks, or takes a short cut that would lose a derivative.
"""

import functools
from typing import Any

import numpy as np
from scipy import special, stats

from tracejit.rules.scipy.special.ufuncs import count_of, expm1_ratio, log1p_ratio
from tracejit.tracing.array import call
from tracejit.tracing.array.borrowing import borrowed_class, helper
from tracejit.tracing.core.refusal import refuse

_HUGE_LOGARITHM = 700.0  # of a finite number, which zero can still multiply


@helper("apply_where")
def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    return call(np.where, cond, f1(*args), f2(*args) if f2 else fill_value)


@helper("_lazyselect")
def _lazy_select(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Any:
    """Where conditions overlap, the last one wins."""
    return call(np.select, condlist[::-1], [f(*arrays) for f in choicelist[::-1]], default)


def _normal_mass(a: Any, b: Any) -> Any:
    """The logarithm of the normal probability between `a` and `b`, from the nearer tail."""
    a, b = a.astype(float), b.astype(float)
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    upper = special.log_ndtr(high)
    return upper + np.log(-np.expm1(special.log_ndtr(low) - upper))


def _pareto_logpdf(self: Any, x: Any, c: Any) -> Any:
    return np.where((c == -1) & (x == 1), 0, -(1 + c) * log1p_ratio(c, x))


def _extreme_logpdf(self: Any, x: Any, c: Any) -> Any:
    exponent = log1p_ratio(c, -x)
    inside = (1 - c) * exponent - np.exp(exponent)
    return np.where(np.isinf(exponent), np.where((c == 1) & (x == 1), 0, -np.inf), inside)


def _fisk_logpdf(self: Any, x: Any, c: Any) -> Any:
    near = special.xlogy(c - 1, x) - 2 * np.log1p(x**c)
    return np.log(c) + np.where(x > 1, -(c + 1) * np.log(x) - 2 * np.log1p(x**-c), near)


def _density(self: Any, *args: Any) -> Any:
    return np.exp(self._logpdf(*args))


def _mass(self: Any, *args: Any) -> Any:
    return np.exp(self._logpmf(*args))


def _poisson_mass(self: Any, k: Any, mu: Any) -> Any:
    """At the end of a parameter's range the logarithm is infinite, and would lose the slope."""
    at_zero = mu**k * np.exp(-mu - special.gammaln(k + 1))
    return np.where(mu == 0, at_zero, _mass(self, k, mu))


def _binomial_mass(self: Any, k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    at_end = p**k * (1 - p) ** (n - k) * np.exp(np.minimum(ways, _HUGE_LOGARITHM))
    return np.where((p == 0) | (p == 1), at_end, _mass(self, k, n, p))


def _log_cdf(self: Any, *args: Any) -> Any:
    below = self._cdf(*args)
    return np.where(below < 0.5, np.log(below), np.log1p(-self._sf(*args)))


def _log_sf(self: Any, *args: Any) -> Any:
    above = self._sf(*args)
    return np.where(above < 0.5, np.log(above), np.log1p(-self._cdf(*args)))


def _no_closed_form(self: Any, *args: Any) -> Any:
    refuse(
        f"needs a function of scipy.stats.{self.name} that has no closed form",
        "Give the call a rule with tracejit.custom_vjp.",
    )


# What replaces the methods that a distribution inherits from SciPy's base classes.
_DEFAULTS = {
    "_logcdf": _log_cdf,
    "_logsf": _log_sf,
    "_cdf": _no_closed_form,
    "_ppf": _no_closed_form,
}
_OWN: dict[str, dict[str, Any]] = {
    "beta": {
        "_pdf": _density,
        "_cdf": lambda self, x, a, b: special.betainc(a, b, x),
        "_sf": lambda self, x, a, b: special.betaincc(a, b, x),
    },
    "betaprime": {
        "_cdf": lambda self, x, a, b: special.betainc(a, b, x / (1 + x)),
        "_sf": lambda self, x, a, b: special.betainc(b, a, 1 / (1 + x)),
    },
    "binom": {
        "_pmf": _binomial_mass,
        "_cdf": lambda self, k, n, p: special.betainc(n - count_of(k), count_of(k) + 1, 1 - p),
        "_sf": lambda self, k, n, p: special.betainc(count_of(k) + 1, n - count_of(k), p),
    },
    "cauchy": {
        "_ppf": lambda self, q: np.where(
            abs(q - 0.5) < 0.25,
            np.tan(np.pi * (q - 0.5)),
            np.where(q < 0.5, -1 / np.tan(np.pi * q), 1 / np.tan(np.pi * (1 - q))),
        ),
        "_isf": lambda self, q: -self._ppf(q),
    },
    "fisk": {
        "_pdf": _density,
        "_logpdf": _fisk_logpdf,
    },
    "genextreme": {
        "_logpdf": _extreme_logpdf,
        "_loglogcdf": lambda self, x, c: log1p_ratio(c, -x),
        "_ppf": lambda self, q, c: -expm1_ratio(c, np.log(-np.log(q))),
        "_isf": lambda self, q, c: -expm1_ratio(c, np.log(-np.log1p(-q))),
    },
    "genpareto": {"_logpdf": _pareto_logpdf, "_logsf": lambda self, x, c: -log1p_ratio(c, x)},
    "geom": {"_ppf": _no_closed_form},
    "laplace": {"_logpdf": lambda self, x: np.log(0.5) - abs(x)},
    "nbinom": {
        "_pmf": _mass,
        "_cdf": lambda self, k, n, p: special.betainc(n, count_of(k) + 1, p),
        "_sf": lambda self, k, n, p: special.betainc(count_of(k) + 1, n, 1 - p),
        "_logcdf": _log_cdf,
    },
    "poisson": {"_pmf": _poisson_mass},
    "skewnorm": {
        "_pdf": _density,
        "_logpdf": lambda self, x, a: special.log_ndtr(a * x) - x * x / 2 + np.log(2 / np.pi) / 2,
        "_cdf": _no_closed_form,
    },
    "truncnorm": {
        "_logpdf": lambda self, x, a, b: -x * x / 2 - np.log(2 * np.pi) / 2 - _normal_mass(a, b),
        "_cdf": lambda self, x, a, b: np.exp(_normal_mass(a, x) - _normal_mass(a, b)),
        "_sf": lambda self, x, a, b: np.exp(_normal_mass(x, b) - _normal_mass(a, b)),
        "_logcdf": lambda self, x, a, b: _normal_mass(a, x) - _normal_mass(a, b),
        "_logsf": lambda self, x, a, b: _normal_mass(x, b) - _normal_mass(a, b),
        "_ppf": _no_closed_form,
        "_isf": _no_closed_form,
    },
    "bernoulli": {
        "_pmf": lambda self, k, p: np.where(k == 0, 1 - p, p),
        "_logpmf": lambda self, k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        "_cdf": lambda self, k, p: 1 - p,
        "_sf": lambda self, k, p: p,
    },
    "vonmises": {"_cdf": _no_closed_form},
}


@functools.cache
def standard_form(name: str) -> Any:
    """A twin of the distribution `scipy.stats.<name>`, whose private methods take tracers."""
    original = getattr(stats, name)
    kind = type(original)
    base = stats.rv_discrete if isinstance(original, stats.rv_discrete) else stats.rv_continuous
    methods = {k: new for k, new in _DEFAULTS.items() if getattr(kind, k) is getattr(base, k)}
    twin: Any = object.__new__(
        type(name, (borrowed_class(kind),), {**methods, **_OWN.get(name, {})})
    )
    vars(twin).update({k: x for k, x in vars(original).items() if k not in _OWN.get(name, {})})
    return twin
