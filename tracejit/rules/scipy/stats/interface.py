"""The public methods of a univariate distribution: location, scale, support and validity.

They are written in terms of its standard form: `_logpdf`, `_munp` and the like. Each formula is
computed everywhere and then selected, so no count of valid points is guarded.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.tracing.array import ArrayTracer, as_array, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.registry import RULES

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
_ALL_MOMENTS = "mvsk"


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    """Rounded as in SciPy, which decides the ends of the support, but with float64's range."""
    z = (x - loc) / scale
    if z.dtype == float:
        return z
    return with_derivative_of(z.astype(float), (x.astype(float) - loc) / scale)


def _fresh(result: Any) -> Any:
    """A scalar, or an array in C order, as SciPy makes its results."""
    return ArrayTracer(result.value)[()]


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
        under = (z < low) | (z == -np.inf) if form.is_discrete else z <= low
        result = np.where(under, below, np.where(z >= high, above, result))
    valid = _is_valid(form, scale, shapes) & (z == z)
    if method == "logcdf" and form.is_discrete:
        # SciPy gives 0 there whatever the parameters are.
        valid, result = valid | (z >= high), np.where(z >= high, 0, result)
    return _fresh(np.where(valid, result, form.badvalue))


def _quantile(form: Any, method: str, q: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    q, shapes = q.astype(float), _widened(shapes)
    low, high = form._get_support(*shapes)
    first, last = (low - form.is_discrete, high)[:: 1 if method == "ppf" else -1]
    inner = getattr(form, f"_{method}")(q, *shapes)
    result = np.where(q == 0, first, np.where(q == 1, last, inner)) * scale + loc
    valid = _is_valid(form, scale, shapes) & (q >= 0) & (q <= 1)
    return _fresh(np.where(valid, result, form.badvalue))


def _widened(shapes: Any) -> Any:
    return [as_array(shape).astype(float) for shape in shapes]


def _is_valid(form: Any, scale: Any, shapes: Any) -> Any:
    return np.logical_and(form._argcheck(*shapes), scale > 0)


def _at_points(method: str) -> Callable[..., Any]:
    def at_points(self: Any, /, *args: Any, **kwds: Any) -> Any:
        first = "q" if method in ("ppf", "isf") else "k" if self.is_discrete else "x"
        if not args and first not in kwds:
            raise TypeError(f"{method}() missing 1 required positional argument: '{first}'")
        x, *rest = args or [kwds.pop(first)]
        shapes, loc, scale = self._parse_args(*rest, **kwds)
        compute = functools.partial(_quantile if first == "q" else _probability, self, method)
        return keeps_masks(compute)(*map(as_array, (x, loc, scale, *shapes)))

    return at_points


class _Moments:
    """Of the standard form. Each is computed when it is first asked for, as SciPy would."""

    def __init__(self, form: Any, wanted: str, shapes: Any) -> None:
        found = form._first_four(wanted, *shapes)
        self._given = {k: x for k, x in zip(_ALL_MOMENTS, found, strict=True) if x is not None}
        self._about_zero = functools.cache(lambda n: as_array(form._munp(n, *shapes), float))

    def __getitem__(self, letter: str) -> Any:
        if letter in self._given:
            return as_array(self._given[letter], float)
        if letter == "m":
            return self._about_zero(1)
        mean = self["m"]
        if letter == "v":
            return np.where(np.isinf(mean), np.inf, self._about_zero(2) - mean * mean)
        variance = self["v"] if "v" in self._given else self._about_zero(2) - mean * mean
        if "s" in self._given:
            third = self["s"] * variance**1.5
        else:
            third = self._about_zero(3) - (mean * mean + 3 * variance) * mean
        if letter == "s":
            return third / variance**1.5
        fourth = self._about_zero(4) - ((mean * mean + 6 * variance) * mean + 4 * third) * mean
        return fourth / (variance * variance) - 3

    def raw(self, n: int) -> Any:
        if n == 0:
            return 1.0
        if n > len(_ALL_MOMENTS) or not set(_ALL_MOMENTS[:n]) <= self._given.keys():
            return self._about_zero(n)
        mean, central = self["m"], [1.0, 0.0]
        central += [self["v"]] if n > 1 else []
        central += [self["s"] * self["v"] ** 1.5] if n > 2 else []
        central += [(self["k"] + 3) * self["v"] ** 2] if n > 3 else []
        orders = [k for k in range(n + 1) if k != 1]
        return sum(math.comb(n, k) * central[k] * mean ** (n - k) for k in orders)


class Interface:
    """Comes first among the bases of a form. `original` is the distribution that it stands for."""

    original: Any
    badvalue: float
    _stats_has_moments: bool
    _parse_args: Any
    _parse_args_stats: Any
    _unpack_loc_scale: Any
    _get_support: Any
    _support_mask: Any
    _stats: Any
    _entropy: Any
    _logpxf: Any

    pdf, logpdf, pmf, logpmf = map(_at_points, ("pdf", "logpdf", "pmf", "logpmf"))
    cdf, logcdf, sf, logsf = map(_at_points, ("cdf", "logcdf", "sf", "logsf"))
    ppf, isf = map(_at_points, ("ppf", "isf"))

    @property
    def is_discrete(self) -> bool:
        return isinstance(self, stats.rv_discrete)

    def _first_four(self, wanted: str, *shapes: Any) -> Any:
        """The mean, variance, skewness and excess kurtosis, or None for each that is not known."""
        return self._stats(*shapes, **({"moments": wanted} if self._stats_has_moments else {}))

    def _placed(self, shapes: Any, loc: Any, scale: Any) -> tuple[Any, Any, Any, Any]:
        """The parameters as floats, and what finishes a result that holds where they are valid."""
        loc, scale, *shapes = _widened([loc, scale, *shapes])
        shapes = np.broadcast_arrays(*shapes) if shapes else []
        valid = _is_valid(self, scale, shapes) & (loc == loc)
        return shapes, loc, scale, lambda x: _fresh(np.where(valid, x, self.badvalue))

    def stats(self, /, *args: Any, **kwds: Any) -> Any:
        *parameters, wanted = self._parse_args_stats(*args, **kwds)
        shapes, loc, scale, finish = self._placed(*parameters)
        moments, results = _Moments(self, wanted, shapes), []
        for letter in (letter for letter in _ALL_MOMENTS if letter in wanted):
            x = moments[letter]
            results.append(finish({"m": x * scale + loc, "v": x * scale * scale}.get(letter, x)))
        return results[0] if len(results) == 1 else tuple(results)

    def mean(self, /, *args: Any, **kwds: Any) -> Any:
        return self.stats(*args, **{**kwds, "moments": "m"})

    def var(self, /, *args: Any, **kwds: Any) -> Any:
        return self.stats(*args, **{**kwds, "moments": "v"})

    def std(self, /, *args: Any, **kwds: Any) -> Any:
        return np.sqrt(self.var(*args, **kwds))

    def moment(self, /, order: Any, *args: Any, **kwds: Any) -> Any:
        order = static(order)
        if order != math.floor(order) or order < 0:
            raise ValueError(f"Moment must be {'positive' if order < 0 else 'an integer'}.")
        shapes, loc, scale, finish = self._placed(*self._parse_args(*args, **kwds))
        moments, n = _Moments(self, _ALL_MOMENTS[: int(order)], shapes), int(order)
        terms = [math.comb(n, k) * loc ** (n - k) * scale**k * moments.raw(k) for k in range(n + 1)]
        total = sum(terms)
        # Without a shift, a lower moment that is infinite does not count.
        return finish(np.where((loc == 0) & np.isnan(total), terms[-1], total))

    def entropy(self, /, *args: Any, **kwds: Any) -> Any:
        shapes, _, scale, finish = self._placed(*self._parse_args(*args, **kwds))
        return finish(self._entropy(*shapes) + np.log(scale))

    def median(self, /, *args: Any, **kwds: Any) -> Any:
        return self.ppf(0.5, *args, **kwds)

    def interval(self, /, confidence: Any, *args: Any, **kwds: Any) -> Any:
        share = as_array(confidence)
        require(~((share > 1) | (share < 0)), "alpha must be between 0 and 1 inclusive")
        return tuple(self.ppf((1.0 + side * share) / 2, *args, **kwds) for side in (-1, 1))

    def support(self, /, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale, finish = self._placed(*self._parse_args(*args, **kwds))
        ends = [as_array(end, float) for end in self._get_support(*shapes)]
        # An infinite end stays where it is, though a scale would move it infinitely fast.
        return tuple(finish(np.where(np.isinf(x), x + 0 * loc, x * scale + loc)) for x in ends)

    def rvs(self, /, *args: Any, **kwds: Any) -> Any:
        """For SciPy's code that draws one distribution by way of another."""
        return RULES["rvs", stats.rv_continuous](self, *args, **kwds)

    def nnlf(self, /, theta: Any, x: Any) -> Any:
        loc, scale, shapes = self._unpack_loc_scale(theta)
        loc, scale, *shapes = _widened([loc, scale, *shapes])
        z = (as_array(x) - loc) / scale
        total = len(z) * np.log(scale) - self._logpxf(z, *shapes).sum(axis=0)
        is_possible = _is_valid(self, scale, shapes) & self._support_mask(z, *shapes).all()
        return np.where(is_possible, total, np.inf)[()]
