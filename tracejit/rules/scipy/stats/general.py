"""The private methods of a distribution that has no formula for them, from those that it has.

Tails, moments and entropy are integrals of the density or sums of the masses. A quantile is the
root of a tail. A form may give `_bulk`, and `_has_moment`, to guide them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.ir import ArrayType
from tracejit.rules.scipy.solving import hosted
from tracejit.rules.scipy.stats.inversion import following, interior, solved
from tracejit.rules.scipy.stats.logarithms import exp, held
from tracejit.rules.scipy.stats.quadrature import lifted, outward, summed
from tracejit.rules.scipy.stats.tails import Methods, Scaled, by_lesser_tail
from tracejit.tracing.array import as_array, wrap


def shape_of(*arrays: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*[as_array(x).shape for x in arrays])


def with_form(tails: Callable[..., tuple[Scaled, Scaled]]) -> Methods:
    """`by_lesser_tail`, for tails that take the form as their first argument."""
    return {
        name: lambda self, *args, method=method: method(self, self, *args)
        for name, method in by_lesser_tail(tails).items()
    }


def _excess(self: Any, below: Any, above: Any, shapes: Sequence[Any]) -> Callable[[Any], Any]:
    """How far the tail at a point is from the lesser of two probabilities, in logarithms."""
    return lambda x: np.where(
        below < above,
        self._logcdf(x, *shapes) - np.log(below),
        np.log(above) - self._logsf(x, *shapes),
    )


def _quantile(self: Any, below: Any, above: Any, *shapes: Any) -> Any:
    below, above = as_array(below, float), as_array(above, float)
    low, high = self._get_support(*shapes)
    start = interior(low, high)
    if hasattr(self, "_guess"):
        guess = self._guess(below, above, *shapes)
        start = np.where((guess > low) & (guess < high), guess, start)
    is_proper = (below > 0) & (above > 0)
    below, above = np.where(is_proper, below, 0.5), np.where(is_proper, above, 0.5)
    start = np.where(self._argcheck(*shapes), start, np.nan)
    start = np.broadcast_to(start, shape_of(below, *shapes))
    x = solved(_excess(self, below, above, shapes), start, low, high)
    return np.where(is_proper, x, np.nan)


SEARCHED: Methods = {
    "_ppf": lambda self, q, *shapes: _quantile(self, q, 1 - q, *shapes),
    "_isf": lambda self, q, *shapes: _quantile(self, 1 - q, q, *shapes),
}


def as_quantile(self: Any, x: Any, *shapes: Any) -> Any:
    """`x`, which moves with the shapes so that its probability stays."""
    is_low = self._cdf(x, *shapes) < 0.5

    def tail(point: Any) -> Any:
        return np.where(is_low, self._logcdf(point, *shapes), -self._logsf(point, *shapes))

    low, high = self._get_support(*shapes)
    is_inside = (x > low) & (x < high)
    return np.where(is_inside, following(tail, np.where(is_inside, x, interior(low, high))), x)


def _integrated_tails(self: Any, x: Any, *shapes: Any) -> tuple[Scaled, Scaled]:
    """The one that leads away from the bulk is integrated, and the other is what it leaves."""
    (low, high), (centre, width) = self._get_support(*shapes), self._bulk(*shapes)
    x = np.where((x >= low) & (x <= high) & np.isfinite(x), x, held(centre))
    is_low = x < centre
    end = np.where(is_low, low, high)
    nudge = np.where(is_low, -0.01, 0.01) * np.minimum(width, abs(end - x))
    level = held(self._logpdf(x, *shapes))
    fall = np.where(nudge == 0, 0, abs((self._logpdf(x + nudge, *shapes) - level) / nudge))
    reach = 1 / (fall + 1 / (width + abs(x - centre)))
    offset, *inner = lifted(level, *shapes)
    share = outward(lambda t: exp(self._logpdf(t, *inner) - offset), x, reach, end)
    is_empty = level == -np.inf
    share, level = np.where(is_empty, 0, share), np.where(is_empty, 0, level)
    rest = 1 - share * exp(level)
    return (
        Scaled(np.where(is_low, share, rest), np.where(is_low, level, 0)),
        Scaled(np.where(is_low, rest, share), np.where(is_low, 0, level)),
    )


INTEGRATED = with_form(_integrated_tails)


def bulk_by_moments(self: Any, *shapes: Any) -> tuple[Any, Any]:
    mean, square = self._munp(1, *shapes), self._munp(2, *shapes)
    return held(mean), held(np.sqrt(square - mean * mean))


def _bulk_by_quartiles(self: Any, *shapes: Any) -> tuple[Any, Any]:
    """The centre and the width of the region that holds most of the probability."""
    quartiles = held(self._ppf(as_array([0.25, 0.5, 0.75]), *lifted(*map(held, shapes))))
    return quartiles[..., 1], (quartiles[..., 2] - quartiles[..., 0]) / 2


def _mean_of(self: Any, function: Callable[[Any, Any], Any], *shapes: Any) -> Any:
    """The expectation of `function(x, logpdf(x))`."""
    (centre, width), inner = self._bulk(*shapes), lifted(*shapes)

    def integrand(x: Any) -> Any:
        level = self._logpdf(x, *inner)
        # A formula may round onto a singular end, or overflow where the density has vanished.
        is_empty = (abs(level) > 700) | (np.isnan(level) & (abs(x) > 1e3))
        return np.where(is_empty, 0, function(x, level) * np.exp(level))

    return outward(integrand, centre, width, *self._get_support(*shapes))


def _integrated_moment(self: Any, n: int, *shapes: Any) -> Any:
    if not hasattr(self, "_has_moment"):
        return self._mean_of(lambda x, _: x**n, *shapes)
    exists = self._has_moment(n, *shapes)
    return self._mean_of(lambda x, _: x**n, *[np.where(exists, x, np.nan) for x in shapes])


def _log_cdf(self: Any, *args: Any) -> Any:
    below = self._cdf(*args)
    return np.where(below < 0.5, np.log(below), np.log1p(-self._sf(*args)))


def _log_sf(self: Any, *args: Any) -> Any:
    above = self._sf(*args)
    return np.where(above < 0.5, np.log(above), np.log1p(-self._cdf(*args)))


def _summed_tails(self: Any, x: Any, *shapes: Any) -> tuple[Scaled, Scaled]:
    (low, high), inner = self._get_support(*shapes), lifted(*shapes)
    k = np.where((x >= low) & (x < high) & self._argcheck(*shapes), np.floor(x), np.nan)

    def mass(j: Any) -> Scaled:
        return Scaled(1.0, self._logpmf(j, *inner))

    below = summed(mass, k, low, -1)
    is_bounded = np.isfinite(as_array(high, float))
    above = summed(mass, k + 1, np.where(is_bounded, high, k))
    return below, Scaled(
        np.where(is_bounded, above.factor, 1 - below.value()),
        np.where(is_bounded, above.exponent, 0),
    )


SUMMED = with_form(_summed_tails)


def _sum_of(self: Any, function: Callable[[Any, Any], Any], *shapes: Any) -> Any:
    """The expectation of `function(k, logpmf(k))`, summed outwards from the centre."""
    (low, high), inner = self._get_support(*shapes), lifted(*shapes)
    centre = np.where(self._argcheck(*shapes), np.floor(self._centre(*shapes)), np.nan)

    def term(k: Any) -> Scaled:
        mass, level = self._pmf(k, *inner), self._logpmf(k, *inner)
        return Scaled(mass * function(k, np.where(level == -np.inf, 0, level)))

    return summed(term, centre, low, -1).value() + summed(term, centre + 1, high).value()


def _centre(self: Any, *shapes: Any) -> Any:
    low, high = (as_array(x, float) for x in self._get_support(*shapes))
    mean = self._first_four("m", *shapes)[0]
    return low if mean is None else np.where(np.isfinite(mean) & (high == np.inf), mean, low)


def _by_scipy(method: str) -> Callable[..., Any]:
    """A discrete quantile has no derivative, and at a tie only SciPy's rounding gives SciPy's."""

    def quantile(self: Any, q: Any, *shapes: Any) -> Any:
        original, shape = self.original, shape_of(q, *shapes)
        is_proper = (q > 0) & (q < 1) & self._argcheck(*shapes)

        def run(given: Sequence[Any]) -> list[Any]:
            chosen, *arrays = (x.ravel() for x in np.broadcast_arrays(*given))
            result = np.full(math.prod(shape), np.nan)
            if chosen.any():
                result[chosen] = getattr(original, method)(*[x[chosen] for x in arrays])
            return [result]

        given = [as_array(x) for x in (is_proper, q, *shapes)]
        return wrap(hosted(self.name, run, given, [ArrayType(shape, np.dtype(float))])[0])

    return quantile


_SHARED: Methods = {
    "_logcdf": _log_cdf,
    "_logsf": _log_sf,
    "_munp": _integrated_moment,
    "_entropy": lambda self, *shapes: self._mean_of(lambda _, level: -level, *shapes),
}
# What takes the place of SciPy's own general methods.
CONTINUOUS: Methods = {**_SHARED, "_bulk": _bulk_by_quartiles, "_mean_of": _mean_of}
DISCRETE: Methods = {**_SHARED, "_centre": _centre, "_mean_of": _sum_of}
DISCRETE_QUANTILES: Methods = {name: _by_scipy(name) for name in ("_ppf", "_isf")}
