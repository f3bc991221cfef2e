"""The methods of univariate distributions, frozen or not: location, scale, support and validity.

Each formula is computed everywhere and then selected, so no count of valid points is guarded.
"""

import functools
import itertools
from typing import Any

import numpy as np
from scipy import stats

from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats.formulas import standard_form
from tracejit.tracing.array import as_array, call, rule
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

CONTINUOUS = """beta betaprime cauchy chi chi2 expon exponnorm exponweib f fisk gamma genextreme
gennorm genpareto gompertz gumbel_l gumbel_r halfcauchy halfnorm invgamma invgauss laplace
laplace_asymmetric levy logistic lognorm loguniform lomax maxwell nakagami norm pareto powerlaw
rayleigh skewnorm t triang truncexpon truncnorm uniform vonmises weibull_max weibull_min"""
DISCRETE = "bernoulli betabinom binom geom nbinom poisson randint"

WITH_MOMENTS = (
    "beta chi2 expon gamma gumbel_r halfnorm laplace logistic lognorm norm rayleigh uniform"
)

# The result below the support, and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "pmf": (0.0, 0.0),
    "logpdf": (-np.inf, -np.inf),
    "logpmf": (-np.inf, -np.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -np.inf),
}


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    """Rounded as in SciPy, which decides the ends of the support, but with float64's range."""
    z = (x - loc) / scale
    if z.dtype == float:
        return z
    return with_derivative_of(z.astype(float), (x.astype(float) - loc) / scale)


def _probability(form: Any, method: str, x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    scale, shapes, z = scale.astype(float), _widened(shapes), _standardised(x, loc, scale)
    low, high = form._get_support(*shapes)
    below, above = _OUTSIDE[method]
    result = getattr(form, f"_{method}")(z, *shapes)
    if method in ("pdf", "logpdf"):
        result = result / scale if method == "pdf" else result - np.log(scale)
        result = np.where(form._support_mask(z, *shapes), result, below)
    elif method in ("pmf", "logpmf"):
        result = np.where((z >= low) & (z <= high) & (np.floor(z) == z), result, below)
    else:
        under = z < low if isinstance(form, stats.rv_discrete) else z <= low
        result = np.where(under, below, np.where(z >= high, above, result))
    valid = _is_valid(form, scale, shapes) & (z == z)
    if method == "logcdf" and isinstance(form, stats.rv_discrete):
        # SciPy gives 0 there whatever the parameters are.
        valid, result = valid | (z >= high), np.where(z >= high, 0, result)
    return np.where(valid, result, np.nan)[()]


def _quantile(form: Any, method: str, q: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    q, shapes = q.astype(float), _widened(shapes)
    first, last = form._get_support(*shapes)[:: 1 if method == "ppf" else -1]
    inner = getattr(form, f"_{method}")(q, *shapes)
    result = np.where(q == 0, first, np.where(q == 1, last, inner)) * scale + loc
    return np.where(_is_valid(form, scale, shapes) & (q >= 0) & (q <= 1), result, np.nan)[()]


def _widened(shapes: Any) -> Any:
    return [shape.astype(float) for shape in shapes]


def _is_valid(form: Any, scale: Any, shapes: Any) -> Any:
    return np.logical_and(form._argcheck(*shapes), scale > 0)


def _method(name: str, method: str) -> Rule:
    first = "q" if method in ("ppf", "isf") else "k" if name in DISCRETE.split() else "x"

    def composite(*args: Any, **kwds: Any) -> Any:
        if not args and first not in kwds:
            raise TypeError(f"{method}() missing 1 required positional argument: '{first}'")
        x, *args = args or [kwds.pop(first)]  # type: ignore[assignment]
        form = standard_form(name)
        shapes, loc, scale = form._parse_args(*args, **kwds)
        compute = functools.partial(_quantile if first == "q" else _probability, form, method)
        return keeps_masks(compute)(*map(as_array, (x, loc, scale, *shapes)))

    return composite


def _moment(name: str, method: str) -> Rule:
    """`mean`, `var` or `std`."""

    def composite(*args: Any, **kwds: Any) -> Any:
        form = standard_form(name)
        shapes, loc, scale = form._parse_args(*args, **kwds)
        loc, scale, *shapes = (as_array(x, float) for x in (loc, scale, *shapes))
        options = {"moments": "mv"} if form._stats_has_moments else {}
        mean, variance = form._stats(*shapes, **options)[:2]
        value = mean * scale + loc if method == "mean" else variance * scale * scale
        value = np.where(_is_valid(form, scale, shapes) & (loc == loc), value, np.nan)
        return (np.sqrt(value) if method == "std" else value)[()]

    return composite


class Frozen:
    """A distribution that was given its parameters while tracing."""

    def __init__(self, dist: Any, /, *args: Any, **kwds: Any) -> None:
        dist._parse_args(*args, **kwds)  # for SciPy's errors
        self.dist, self.args, self.kwds = dist, args, kwds

    def __setattr__(self, name: str, item: Any) -> None:
        if name == "random_state":
            refuse(
                "sets the `random_state` of a distribution that it froze",
                "Pass a generator to `rvs` as `random_state`.",
            )
        super().__setattr__(name, item)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self.dist, name)):
            raise AttributeError(name)
        if name == "rvs":
            return lambda size=None, random_state=None: self._call(
                name, size=size, random_state=random_state
            )
        if name == "stats":  # its own argument comes after the parameters
            return lambda moments="mv": self._call(name, moments=moments)
        if name == "expect":
            return LibraryCalls.current().really_call(self.dist, None, self.args, self.kwds).expect

        def method(*args: Any, **named: Any) -> Any:
            point = [
                named.pop(key) for key in ("x", "k", "q", "confidence", "order") if key in named
            ]
            if named or len(args) + len(point) > 1:
                raise TypeError(f"{name}() of a frozen distribution got unexpected arguments")
            return self._call(name, *args, *point)

        return method

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        calls = LibraryCalls.current()
        return calls.call(getattr(self.dist, name), (*args, *self.args), {**self.kwds, **options})


def _frozen_method(method: str) -> Rule:
    def composite(self: Any, *args: Any, **options: Any) -> Any:
        name = self.dist.name
        if _CLASSES.get(name) is not self.dist.__class__:
            refuse(
                f"uses the distribution {self.dist.name}, which tracejit cannot trace",
                "Write its formula.",
            )
        points = [*args, *options.values()]
        if len(points) != 1:
            raise TypeError(f"{method}() takes one argument")
        return call(getattr(getattr(stats, name), method), *points, *self.args, **self.kwds)

    return composite


_CLASSES = {name: type(getattr(stats, name)) for name in (CONTINUOUS + " " + DISCRETE).split()}
for _names, _methods, _frozen in (
    (CONTINUOUS, "pdf logpdf cdf logcdf sf logsf ppf isf", type(stats.norm())),
    (DISCRETE, "pmf logpmf cdf logcdf sf logsf", type(stats.poisson(1))),
):
    for _name in _methods.split():
        rule(getattr(_frozen, _name))(_frozen_method(_name))
    for _name in _names.split():
        _distribution = getattr(stats, _name)
        rule(_distribution)(functools.partial(Frozen, _distribution))
        for _each in _methods.split():
            rule(getattr(_distribution, _each))(_method(_name, _each))
for _name, _each in itertools.product(WITH_MOMENTS.split(), ("mean", "var", "std")):
    rule(getattr(getattr(stats, _name), _each))(_moment(_name, _each))
