"""The searches that the derivative of an integral makes at run time, with SciPy's quadrature."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from tracejit.ops.primitive import Array

_FEW = 8  # components, each of which gets QUADPACK's extrapolation to a singular end
_FINEST = 1e-13
_LOOSEST = 1e-5  # of the integral of its size: an integral that may be further off is NaN
_MOST_INTERVALS = 400
_MARGIN = 1e-12

Integrand = Callable[[float], Any]


class Accuracy(NamedTuple):
    relative: float
    points: tuple[float, ...] = ()

    def within(self, a: float, b: float) -> list[float] | None:
        inside = [x for x in self.points if min(a, b) < x < max(a, b)]
        return inside if inside and np.isfinite([a, b]).all() else None


def derivative_integral(
    function: Integrand, a: Any, b: Any, accuracy: Accuracy, is_complex: bool
) -> Array:
    """Each component is right relative to its own size, whatever the units."""
    a, b, function = float(a), float(b), functools.cache(function)
    if np.isnan([a, b]).any():
        return np.nan * function(0.0)
    if a > b:
        return -derivative_integral(function, b, a, accuracy, is_complex)
    points, relative = accuracy.within(a, b), max(accuracy.relative, _FINEST)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        sizes = integrate.quad_vec(
            lambda x: abs(function(x)), a, b, epsrel=0.1, limit=8, points=points
        )[0]
        shape, scales = np.shape(sizes), np.where(sizes > 0, sizes, 1.0)
        options = {"epsabs": relative, "epsrel": relative, "points": points}

        def scaled(x: float) -> Array:
            return function(x) / scales

        if scales.size > _FEW or is_complex:
            found, error = integrate.quad_vec(scaled, a, b, norm="max", **options)
        else:
            found, error = np.zeros(shape), np.zeros(shape)
            for k in np.ndindex(shape):
                found[k], error[k] = integrate.quad(
                    lambda x, k=k: scaled(x)[k], a, b, limit=_MOST_INTERVALS, **options
                )
        allowed = max(_LOOSEST, 10 * relative) * np.maximum(abs(found), 1)
        return np.where(error <= allowed, found * scales, np.nan)


def switching_places(
    function: Integrand, stairs: Integrand, a: Any, b: Any, accuracy: Accuracy
) -> list[tuple[float, float, Array]]:
    """Pairs of close numbers between which stairs change, and which ones do."""
    low, high = sorted([float(a), float(b)])
    nodes = [np.nextafter(x, y) for x, y in ((low, high), (high, low)) if np.isfinite(x)]

    def noted(x: float) -> Any:
        nodes.append(x)
        return function(x)

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        points = accuracy.within(low, high)
        integrate.quad_vec(noted, low, high, epsrel=1e-6, limit=100, points=points)
    samples = [(x, stairs(x)) for x in sorted(set(nodes))] if low < high else []
    pending, found = list(itertools.pairwise(samples)), list[tuple[float, float, Array]]()
    while pending and len(found) <= _MOST_INTERVALS:
        left, right = pending.pop()
        changed = (left[1] != right[1]) & ~np.isnan(left[1] + right[1])
        if changed.any():
            x = 0.5 * left[0] + 0.5 * right[0]
            if left[0] < x < right[0]:
                middle = x, stairs(x)
                pending += [(left, middle), (middle, right)]
            else:
                margin = _MARGIN * (abs(x) + min(1, high - low))  # a tie may be wider than that
                found.append((x - margin, x + margin, changed))
    return found
