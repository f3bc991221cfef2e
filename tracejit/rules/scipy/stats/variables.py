"""Stand-ins for SciPy's random variables, such as `stats.Normal(mu=m)`, and for their transforms.

A class gives `at`, with the names of the older methods, and `support`. The rest follows from those.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from tracejit.rules.scipy.stats.general import shape_of
from tracejit.rules.scipy.stats.inversion import solved
from tracejit.rules.scipy.stats.logarithms import exp, held, log_complement
from tracejit.rules.scipy.stats.quadrature import outward
from tracejit.rules.scipy.stats.sampling import standard_draws
from tracejit.tracing.array import as_array, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_MIRRORED = {"cdf": "sf", "logcdf": "logsf", "ppf": "isf"}
_MIRRORED |= {second: first for first, second in _MIRRORED.items()}
_QUANTILES = ("ppf", "isf")


def _older(name: str) -> Callable[..., Any]:
    def method(self: Any, x: Any, /, *, method: Any = None) -> Any:
        return self.at(name, as_array(x))[()]

    return method


class Variable(Compound):
    """`made_by` is the call that would give SciPy's object. Options that choose a method of
    computing are ignored."""

    made_by: tuple[Callable[..., Any], Sequence[Any]]
    is_discrete = False

    def at(self, name: str, x: Any) -> Any:
        raise NotImplementedError

    def support(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return self.made_by

    pdf, logpdf, icdf, iccdf = map(_older, ("pdf", "logpdf", "ppf", "isf"))

    def cdf(self, x: Any, y: Any = None, /, *, method: Any = None) -> Any:
        if y is None:
            return self.at("cdf", as_array(x))[()]
        below, above = self.cdf(y) - self.cdf(x), self.ccdf(x) - self.ccdf(y)
        return np.where(self.cdf(x) < 0.5, below, above)[()]

    def ccdf(self, x: Any, y: Any = None, /, *, method: Any = None) -> Any:
        return self.at("sf", as_array(x))[()] if y is None else self.cdf(x) + self.ccdf(y)

    def logcdf(self, x: Any, y: Any = None, /, *, method: Any = None) -> Any:
        if y is None:
            return self.at("logcdf", as_array(x))[()]
        is_low = self.cdf(x) < 0.5
        greater = np.where(is_low, self.logcdf(y), self.logccdf(x))
        lesser = np.where(is_low, self.logcdf(x), self.logccdf(y))
        return (greater + log_complement(np.where(lesser == -np.inf, -np.inf, lesser - greater)))[
            ()
        ]

    def logccdf(self, x: Any, y: Any = None, /, *, method: Any = None) -> Any:
        if y is None:
            return self.at("logsf", as_array(x))[()]
        return np.logaddexp(self.logcdf(x), self.logccdf(y))

    def median(self, *, method: Any = None) -> Any:
        return self.icdf(0.5)

    def mean_of(self, function: Callable[[Any], Any]) -> Any:
        """The expectation of a smooth function, whose argument has a first axis for the nodes."""

        def integrand(x: Any) -> Any:
            x = np.moveaxis(x, -1, 0)
            level = self.logpdf(x)
            is_empty = (abs(level) > 700) | (np.isnan(level) & (abs(x) > 1e3))
            return np.moveaxis(np.where(is_empty, 0, function(x) * np.exp(level)), 0, -1)

        low, middle, high = (held(self.icdf(q)) for q in (0.25, 0.5, 0.75))
        return outward(integrand, middle, (high - low) / 2, *self.support())[()]

    def entropy(self, *, method: Any = None) -> Any:
        return self.mean_of(lambda x: -self.logpdf(x))

    def about(self, n: int, centre: Any) -> Any:
        """The moment of order `n` about a point, or about the mean if that is None."""
        centre = self.mean() if centre is None else centre
        return self.mean_of(lambda x: (x - centre) ** n)

    def moment(self, order: Any = 1, kind: str = "raw", *, method: Any = None) -> Any:
        n, kind = static(order), kind.lower()
        if n != int(n) or n < 0 or kind not in ("raw", "central", "standardized"):
            raise ValueError("`order` must be a whole number, and `kind` one of SciPy's three.")
        moment = self.about(int(n), 0.0 if kind == "raw" else None)
        return moment / self.variance() ** (n / 2) if kind == "standardized" else moment

    def mean(self, *, method: Any = None) -> Any:
        return self.about(1, 0.0)

    def variance(self, *, method: Any = None) -> Any:
        return self.about(2, None)

    def standard_deviation(self, *, method: Any = None) -> Any:
        return np.sqrt(self.variance())

    def skewness(self, *, method: Any = None) -> Any:
        return self.moment(3, "standardized")

    def kurtosis(self, *, method: Any = None, convention: str = "non-excess") -> Any:
        if convention.lower() not in ("excess", "non-excess"):
            raise ValueError("`convention` must be 'excess' or 'non-excess'.")
        return self.moment(4, "standardized") - 3 * (convention.lower() == "excess")

    def sample(self, shape: Any = (), *, method: Any = None, rng: Any = None) -> Any:
        size = np.broadcast_shapes(static(shape)) + shape_of(*self.support())
        source = LibraryCalls.current().call(np.random.default_rng, (rng,), {})
        draw = (
            functools.partial(Variable.draws, self) if method == "inverse_transform" else self.draws
        )
        return as_array(draw(size, source))[()]

    def draws(self, size: tuple[int, ...], source: Any) -> Any:
        return self.icdf(source.random(size=size))

    def __add__(self, loc: Any) -> "Variable":
        return Shifted(self, loc, 1.0)

    def __sub__(self, loc: Any) -> "Variable":
        return Shifted(self, -as_array(loc), 1.0)

    def __rsub__(self, loc: Any) -> "Variable":
        return Shifted(self, loc, -1.0)

    def __mul__(self, scale: Any) -> "Variable":
        return Shifted(self, 0.0, scale)

    def __truediv__(self, scale: Any) -> "Variable":
        return Shifted(self, 0.0, 1 / as_array(scale))

    def __neg__(self) -> "Variable":
        return Shifted(self, 0.0, -1.0)

    __radd__, __rmul__ = __add__, __mul__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(stats.Normal, name):
            raise AttributeError(name)
        refuse(f"uses `{name}` of a random variable with traced parameters", "Write its formula.")


def _recentred(n: int, shift: Any, moment: Callable[[int], Any]) -> Any:
    """The moment of `shift + Y`, from those of `Y`."""
    return sum(math.comb(n, k) * shift ** (n - k) * moment(k) for k in range(n + 1))


class Family(Variable):
    """One of the older distributions. `named` has the parameters under the class's own names."""

    def __init__(self, kind: type, named: dict[str, Any], form: Any, *parameters: Any) -> None:
        vars(self).update({name: as_array(x, float)[()].copy() for name, x in named.items()})
        self.made_by = (
            lambda *given: kind(**dict(zip(named, given, strict=True))),
            [getattr(self, name) for name in named],
        )
        self.form, self.is_discrete = form, form.is_discrete
        self.parameters = [as_array(x, float).copy() for x in parameters]

    def at(self, name: str, x: Any) -> Any:
        if self.is_discrete and name.endswith("pdf"):
            refuse("takes the `pdf` of a discrete random variable", "Take its `pmf`.")
        result = getattr(self.form, name)(x, *self.parameters)
        is_quantile = self.is_discrete and name in _QUANTILES
        return np.maximum(result, self.support()[0]) if is_quantile else result

    pmf, logpmf = map(_older, ("pmf", "logpmf"))

    def support(self) -> tuple[Any, Any]:
        return tuple(self.form.support(*self.parameters))

    def entropy(self, *, method: Any = None) -> Any:
        return self.form.entropy(*self.parameters)

    def about(self, n: int, centre: Any) -> Any:
        known = functools.partial(self.form.stats, *self.parameters)
        if centre is not None:
            return _recentred(n, -centre, lambda k: self.form.moment(k, *self.parameters))
        if n > 4:
            return self.about(n, self.mean())
        variance = known(moments="v")
        factor = known(moments="sk"[n - 3]) + 3 * (n - 3) if n > 2 else n != 1
        return factor * variance ** (n / 2)

    def mean(self, *, method: Any = None) -> Any:
        return self.form.mean(*self.parameters)

    def draws(self, size: tuple[int, ...], source: Any) -> Any:
        shapes, loc, scale = self.form._parse_args(*self.parameters)
        drawn = standard_draws(self.form, shapes, size, source) * scale + loc
        return np.where(np.isnan(self.support()[0]), np.nan, drawn)


def _continuous(inner: Variable) -> Variable:
    if inner.is_discrete or isinstance(inner, Mixture):
        raise NotImplementedError(
            "Transformations are currently only supported for continuous RVs."
        )
    return inner


class Shifted(Variable):
    loc: Any
    scale: Any

    def __init__(self, inner: Variable, loc: Any, scale: Any) -> None:
        self.inner, loc, scale = _continuous(inner), as_array(loc, float), as_array(scale, float)
        if isinstance(inner, Shifted):
            self.inner, loc, scale = inner.inner, inner.loc * scale + loc, inner.scale * scale
        self.loc, self.scale = loc.copy()[()], scale.copy()[()]
        self.made_by = lambda x, loc, scale: x * scale + loc, [self.inner, self.loc, self.scale]

    def at(self, name: str, x: Any) -> Any:
        z = x if name in _QUANTILES else (x - self.loc) / self.scale
        result = self.inner.at(name, z)
        if name in ("pdf", "logpdf"):
            return result / abs(self.scale) if name == "pdf" else result - np.log(abs(self.scale))
        result = np.where(self.scale > 0, result, self.inner.at(_MIRRORED[name], z))
        return result * self.scale + self.loc if name in _QUANTILES else result

    def support(self) -> tuple[Any, Any]:
        a, b = (
            np.where(np.isinf(x), held(x * self.scale + self.loc), x * self.scale + self.loc)
            for x in self.inner.support()
        )
        return np.where(self.scale > 0, a, b)[()], np.where(self.scale > 0, b, a)[()]

    def entropy(self, *, method: Any = None) -> Any:
        return self.inner.entropy() + np.log(abs(self.scale)) + 0 * self.loc

    def about(self, n: int, centre: Any) -> Any:
        if centre is None:
            return self.inner.about(n, None) * self.scale**n + 0 * self.loc
        return _recentred(n, self.loc - centre, lambda k: self.inner.about(k, 0.0) * self.scale**k)

    def draws(self, size: tuple[int, ...], source: Any) -> Any:
        return self.inner.draws(size, source) * self.scale + self.loc


class Truncated(Variable):
    def __init__(self, inner: Variable, lb: Any = -np.inf, ub: Any = np.inf) -> None:
        self.inner = _continuous(inner)
        self.lb, self.ub = (as_array(x, float).copy()[()] for x in (lb, ub))
        self.made_by = stats.truncate, [inner, self.lb, self.ub]
        (low, high), is_valid = inner.support(), self.lb < self.ub
        self.low = np.where(is_valid, np.where(self.lb > low, self.lb, low), np.nan)
        self.high = np.where(is_valid, np.where(self.ub < high, self.ub, high), np.nan)
        self.log_mass = inner.logcdf(self.low, self.high)

    def at(self, name: str, x: Any) -> Any:
        inner, low, high = self.inner, self.low, self.high
        if name in _QUANTILES:
            below, above = (x, 1 - x) if name == "ppf" else (1 - x, x)
            lower = inner.cdf(low) + below * np.exp(self.log_mass)
            upper = inner.ccdf(high) + above * np.exp(self.log_mass)
            found = np.where(lower < upper, inner.icdf(lower), inner.iccdf(upper))
            found = np.where(below == 0, low, np.where(above == 0, high, found))
            return np.where((x >= 0) & (x <= 1), found, np.nan)
        if name.endswith("pdf"):
            level = np.where((x < low) | (x > high), -np.inf, inner.logpdf(x) - self.log_mass)
        else:
            is_lower = name.endswith("cdf")
            level = inner.logcdf(*((low, x) if is_lower else (x, high))) - self.log_mass
            outside = (-np.inf, 0.0)[:: 1 if is_lower else -1]
            level = np.where(x <= low, outside[0], np.where(x >= high, outside[1], level))
        return level if name.startswith("log") else exp(level)

    def support(self) -> tuple[Any, Any]:
        return self.low[()], self.high[()]


class Monotonic(Variable):
    """The exponential of a variable, or its logarithm."""

    forward: Any
    backward: Any

    def __init__(self, inner: Variable, is_exp: bool) -> None:
        self.inner, self.is_exp = _continuous(inner), is_exp
        self.made_by = stats.exp if is_exp else stats.log, [inner]
        self.forward, self.backward = (np.exp, np.log) if is_exp else (np.log, np.exp)
        if not is_exp:
            message = "The logarithm of a random variable needs a support that is not negative."
            require(~(inner.support()[0] < 0), message, NotImplementedError)

    def at(self, name: str, x: Any) -> Any:
        if name in _QUANTILES:
            return self.forward(self.inner.at(name, x))
        z = self.backward(np.where(x <= 0, 0.0, x) if self.is_exp else x)
        if not name.endswith("pdf"):
            return self.inner.at(name, z)
        level = np.where(np.isinf(z), -np.inf, self.inner.logpdf(z) + (-z if self.is_exp else x))
        return level if name == "logpdf" else exp(level)

    def support(self) -> tuple[Any, Any]:
        low, high = self.inner.support()
        return self.forward(low), self.forward(high)

    def mean_of(self, function: Callable[[Any], Any]) -> Any:
        return self.inner.mean_of(lambda x: function(self.forward(x)))

    def draws(self, size: tuple[int, ...], source: Any) -> Any:
        return self.forward(self.inner.draws(size, source))


class Mixture(Variable):
    def __init__(self, components: Sequence[Variable], weights: Any = None) -> None:
        if not components or any(x.is_discrete or shape_of(*x.support()) for x in components):
            raise ValueError("`components` must be continuous random variables of scalar shape.")
        count, self.components = len(components), list(components)
        self.weights = as_array([1 / count] * count if weights is None else weights)
        if self.weights.shape != (count,) or self.weights.dtype.kind != "f":
            raise ValueError("`weights` must be floats, one for each component.")
        require(np.isclose(self.weights.sum(), 1.0), "`weights` must sum to 1.0.")
        require(self.weights >= 0, "All `weights` must be non-negative.")
        self.made_by = lambda x, w: stats.Mixture(x, weights=w), [self.components, self.weights]

    def _total(self, function: Callable[[Variable], Any]) -> Any:
        return sum(map(operator.mul, self.weights, map(function, self.components)))

    def at(self, name: str, x: Any) -> Any:
        if name in _QUANTILES:
            return self._quantile(name, x)
        if not name.startswith("log"):
            return self._total(lambda part: part.at(name, x))
        levels = np.stack([part.at(name, x) for part in self.components], -1)
        return LibraryCalls.current().call(special.logsumexp, (levels, -1, self.weights), {})

    def _quantile(self, name: str, q: Any) -> Any:
        """It lies between those of the components."""
        is_proper = (q > 0) & (q < 1)
        level = np.where(is_proper, q, 0.5)
        own = held(np.stack([part.at(name, level) for part in self.components]))
        tail, sign = ("logcdf", 1) if name == "ppf" else ("logsf", -1)

        def excess(x: Any) -> Any:
            other = np.log1p(-level) - self.at(_MIRRORED[tail], x)
            return sign * np.where(level < 0.5, self.at(tail, x) - np.log(level), other)

        low, high = own.min(0), own.max(0)
        x = solved(excess, as_array((low + high) / 2), 2 * low - high, 2 * high - low)
        first, last = self.support()[::sign]
        return np.where(is_proper, x, np.where(q == 0, first, np.where(q == 1, last, np.nan)))

    def support(self) -> tuple[Any, Any]:
        lows, highs = zip(*[part.support() for part in self.components], strict=True)
        return np.stack(lows).min(), np.stack(highs).max()

    def mean_of(self, function: Callable[[Any], Any]) -> Any:
        return self._total(lambda part: part.mean_of(function))

    def about(self, n: int, centre: Any) -> Any:
        centre = self.mean() if centre is None else centre
        return self._total(lambda x: _recentred(n, x.mean() - centre, lambda k: x.about(k, None)))

    def draws(self, size: tuple[int, ...], source: Any) -> Any:
        refuse("draws from a mixture with traced parameters", "Pass uniform draws to its `icdf`.")
