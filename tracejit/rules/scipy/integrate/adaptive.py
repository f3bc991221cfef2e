"""The searches that the derivative of an integral makes at run time, with SciPy's quadrature."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from tracejit.ops.primitive import Array

_FEW = 8  # components, each of which gets QUADPACK's extrapolation to a singular end
_FINEST = 1e-13
_LOOSEST = 1e-5  # of the integral of its size: an integral that may be further off is NaN
_MOST_INTERVALS = 400
_MARGIN = 1e-12
MOST_BREAKS = 32
# Of the integrand's largest value: a step that is no jump, and the least that a search finds.
_CONTINUOUS, _SMALLEST_JUMP = 1e-9, 1e-4

Integrand = Callable[[float], Any]


class Accuracy(NamedTuple):
    """QUADPACK extrapolates a divergent integral to its finite part. Those of terms that diverge
    only apart, as at a singular limit that moves, add up to the right sum."""

    relative: float
    points: tuple[float, ...] = ()
    takes_finite_parts: bool = False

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
                found[k], error[k], _, *failure = integrate.quad(
                    lambda x, k=k: scaled(x)[k], a, b, (), True, limit=_MOST_INTERVALS, **options
                )
                if failure and "divergent" in failure[0] and not accuracy.takes_finite_parts:
                    error[k] = np.inf
        allowed = max(_LOOSEST, 10 * relative) * np.maximum(abs(found), 1)
        return np.where(error <= allowed, found * scales, np.nan)


def switching_places(
    function: Integrand, gaps: Integrand, stairs: Integrand, a: Any, b: Any, accuracy: Accuracy
) -> tuple[list[tuple[float, float, Array]], bool]:
    """Pairs of close numbers between which stairs change, with those that do, and whether the
    function jumps anywhere else. Where it is continuous, only a few lone changes are listed."""
    low, high = sorted([float(a), float(b)])
    nodes = [np.nextafter(x, y) for x, y in ((low, high), (high, low)) if np.isfinite(x)]

    values: dict[float, Any] = {}

    def noted(x: float) -> Any:
        values[x] = function(x)
        return values[x]

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        points = accuracy.within(low, high)
        integrate.quad_vec(noted, low, high, epsrel=1e-6, limit=100, points=points)
    samples = [(x, stairs(x)) for x in sorted({*nodes, *values})] if low < high else []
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
    scale = max((_size(x) for x in values.values() if np.isfinite(x).all()), default=0.0)
    is_crowded = len(found) > MOST_BREAKS

    def matters(left: float, right: float, changed: Array) -> bool:
        is_smooth = _size((gaps(left) - gaps(right))[changed]) < _SMALLEST_JUMP
        is_lone = changed.sum() == 1 and is_smooth and not is_crowded
        return is_lone or not _size(function(left) - function(right)) <= _CONTINUOUS * scale

    others = (
        x for x in _jumps(function, values, scale) if not any(a <= x <= b for a, b, _ in found)
    )
    is_complete = len(found) <= _MOST_INTERVALS
    return [x for x in found if matters(*x)], not is_complete or next(others, None) is not None


def _size(x: Any) -> float:
    return float(np.max(abs(x), initial=0))


def _jumps(function: Integrand, values: dict[float, Any], scale: float) -> Iterator[float]:
    """Bisects the steepest gaps between the points that an adaptive rule has tried."""
    pairs = list(itertools.pairwise(sorted(values)))
    pairs.sort(key=lambda x: -np.nan_to_num(_size(values[x[1]] - values[x[0]]) / (x[1] - x[0])))
    for left, right in pairs[:_FEW]:
        first, last = values[left], values[right]
        while _size(last - first) > _SMALLEST_JUMP * scale:
            x = 0.5 * left + 0.5 * right
            if not left < x < right:
                yield x
                break
            middle = function(x)
            if _size(middle - first) > _size(last - middle):
                right, last = x, middle
            else:
                left, first = x, middle
