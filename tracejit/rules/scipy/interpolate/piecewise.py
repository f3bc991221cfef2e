"""Piecewise cubics such as `CubicSpline`, and `interp1d`."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, linalg

from tracejit.rules.numpy.sorting import element
from tracejit.rules.scipy.interpolate.bsplines import Spline, across_periods, doubles
from tracejit.rules.scipy.interpolate.fitting import interpolating_spline, solve_cyclic
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.tables import against, placed
from tracejit.tracing.array import as_array, call, result_type, rule, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse


def _require_class(self: Any, kind: Any) -> None:
    """Classes may share one `__call__`, with each its own `_evaluate` behind that."""
    own, expected = (getattr(x, "_evaluate", None) for x in (self.__class__, kind))
    if not issubclass(self.__class__, kind) or own is not expected:
        refuse(
            f"passes a traced value to a {self.__class__.__name__}, which tracejit cannot trace",
            "Use CubicSpline, PPoly or interp1d, or give the call a rule with tracejit.custom_vjp.",
        )


def _evaluate(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    x, knots, table = as_array(x, float), as_array(self.x), as_array(self.c)
    nu, extrapolate = operator.index(nu), self.extrapolate if extrapolate is None else extrapolate
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    if isinstance(extrapolate, str):
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    direction = np.sign(knots[-1] - knots[0])
    piece = np.searchsorted(direction * knots[1:-1], direction * x, "right")
    offset = against(x - element(knots, piece), table.ndim - 1)
    values = call(np.zeros, x.shape + table.shape[2:], table.dtype)
    for k, power in enumerate(range(len(table) - 1, nu - 1, -1)):
        term = math.perm(power, nu) * element(table[k], piece)
        values = values * offset + term if k else term
    inside = x == x if extrapolate else (x - knots[0]) * (knots[-1] - x) >= 0
    values = np.where(against(inside, table.ndim - 1), values, np.nan)
    return placed(values, x.ndim, operator.index(self.axis))


@stands_in()
class Piecewise(StandIn):
    """What `PPoly` and its subclasses give while tracing."""

    _real = interpolate.PPoly
    _fields = ("c", "x", "extrapolate", "axis")

    def __init__(self, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
        super().__init__(
            as_array(c), as_array(x), True if extrapolate is None else extrapolate, axis
        )

    def recipe(self) -> tuple[Any, list[Any]]:
        return self._real.construct_fast, self.held()

    __call__ = _evaluate

    def derivative(self, nu: Any = 1) -> "Piecewise":
        if nu < 0:
            return self.antiderivative(-nu)
        powers = range(len(self.c) - 1, nu - 1, -1)
        rows = [math.perm(power, int(nu)) * self.c[k] for k, power in enumerate(powers)]
        return Piecewise(np.stack(rows or [0 * self.c[0]]), self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: Any = 1) -> "Piecewise":
        if nu <= 0:
            return self.derivative(-nu)
        rows = [row / (len(self.c) - k) for k, row in enumerate(self.c)]
        widths = against(np.diff(self.x), self.c.ndim - 1)
        areas = np.polyval(np.stack(rows), widths) * widths
        starts = np.concatenate([np.zeros_like(areas[:1]), areas[:-1].cumsum(0)])
        extrapolate = False if isinstance(self.extrapolate, str) else self.extrapolate
        once = Piecewise(np.stack([*rows, starts]), self.x, extrapolate, self.axis)
        return once.antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive = Piecewise(self.c, self.x, extrapolate, 0).antiderivative()
        if isinstance(extrapolate, str):
            return across_periods(primitive, a, b, self.x[0], self.x[-1])
        return as_array(primitive(b) - primitive(a))


@rule(interpolate.PPoly.__call__)
def _call_piecewise(self: Any, *args: Any, **options: Any) -> Any:
    _require_class(self, interpolate.PPoly)
    return _evaluate(self, *args, **options)


@when_traced(interpolate.PPoly)
def _from_table(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Piecewise:
    c, x, axis = doubles(c), as_array(x, float), operator.index(axis)
    if x.ndim != 1 or len(x) < 2 or not 0 <= axis < c.ndim - 1 or c.shape[axis + 1] != len(x) - 1:
        raise ValueError("`x` must be a vector, and `c` must have a column for each interval")
    require((np.diff(x) >= 0).all() | (np.diff(x) <= 0).all(), "`x` must be monotonic.")
    table = call(np.ascontiguousarray, np.moveaxis(c, (axis, axis + 1), (0, 1)))
    return Piecewise(table, call(np.ascontiguousarray, x), extrapolate, axis)


def _samples(x: Any, y: Any, axis: Any) -> tuple[Any, Any, int]:
    x, y = as_array(x, float), as_array(y, np.promote_types(result_type(y), float))
    if x.ndim != 1 or len(x) < 2 or not y.ndim or y.shape[static(axis) % y.ndim] != len(x):
        raise ValueError("`x` must be 1-dimensional, with 2 or more elements and as many as `y`")
    require(np.isfinite(x).all() & np.isfinite(y).all(), "`x` and `y` must be finite.")
    require(np.diff(x) > 0, "`x` must be strictly increasing sequence.")
    axis = static(axis) % y.ndim
    return x.copy(), np.moveaxis(y, axis, 0), axis  # SciPy keeps knots of its own


def _chords(x: Any, y: Any) -> tuple[Any, Any]:
    widths = against(np.diff(x), y.ndim)
    return widths, np.diff(y, axis=0) / widths


def _hermite(x: Any, y: Any, slopes: Any, extrapolate: Any, axis: int) -> Piecewise:
    widths, chords = _chords(x, y)
    excess = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    rows = [excess / widths, (chords - slopes[:-1]) / widths - excess, slopes[:-1], y[:-1]]
    return Piecewise(np.stack(rows), x, extrapolate, axis)


@rule(interpolate.CubicHermiteSpline)
def hermite_spline(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Piecewise:
    slopes = _samples(x, dydx, axis)[1]
    x, y, axis = _samples(x, y, axis)
    if slopes.shape != y.shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    return _hermite(x, y, slopes, extrapolate, axis)


@rule(interpolate.PchipInterpolator)
def monotone_spline(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Piecewise:
    x, y, axis = _samples(x, y, axis)
    h, m = _chords(x, y)
    if len(x) == 2:
        return _hermite(x, y, np.concatenate([m, m]), extrapolate, axis)

    def at_end(near: int, far: int) -> Any:
        slope = ((2 * h[near] + h[far]) * m[near] - h[near] * m[far]) / (h[near] + h[far])
        steep = (np.sign(m[near]) != np.sign(m[far])) & (abs(slope) > 3 * abs(m[near]))
        bounded = np.where(steep, 3 * m[near], slope)
        return np.where(np.sign(slope) != np.sign(m[near]), 0, bounded)[None]

    left, right = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    harmonic = (left + right) / (left / m[:-1] + right / m[1:])
    inner = np.where(np.sign(m[:-1]) * np.sign(m[1:]) > 0, harmonic, 0)
    return _hermite(x, y, np.concatenate([at_end(0, 1), inner, at_end(-1, -2)]), extrapolate, axis)


@when_traced(interpolate.Akima1DInterpolator)
def akima_spline(
    x: Any, y: Any, axis: Any = 0, *, method: Any = "akima", extrapolate: Any = None
) -> Piecewise:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    x, y, axis = _samples(x, y, axis)
    if y.dtype.kind == "c":
        raise ValueError("`Akima1DInterpolator` only works with real values for `y`.")
    m, extrapolate = _chords(x, y)[1], False if extrapolate is None else extrapolate
    if len(x) == 2:
        return _hermite(x, y, np.concatenate([m, m]), extrapolate, axis)
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    bends = abs(np.diff(m, axis=0)) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    total = bends[2:] + bends[:-2]
    is_bent = total > 1e-9 * total.max(initial=0)
    weighted = m[1:-2] + bends[:-2] / np.where(is_bent, total, 1) * (m[2:-1] - m[1:-2])
    return _hermite(x, y, np.where(is_bent, weighted, (m[3:] + m[:-3]) / 2), extrapolate, axis)


@when_traced(interpolate.pchip_interpolate)
def _monotone_values(xi: Any, yi: Any, x: Any, der: Any = 0, axis: Any = 0) -> Any:
    curve = monotone_spline(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.iterable(der) else curve(x, der)


def _end_equation(condition: Any, h: Any, chords: Any, outward: int) -> tuple[Any, Any, Any]:
    """The factors of the end's slope and its neighbour's, and the right side. Rows run inward."""
    if isinstance(condition, str):
        if condition == "not-a-knot" and len(h) > 1:
            span = h[0] + h[1]
            return h[1], span, ((h[0] + 2 * span) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / span
        named = {"not-a-knot": (1, chords[0]), "clamped": (1, 0.0), "natural": (2, 0.0)}
        if condition not in named:
            raise ValueError(f"bc_type={condition} is not allowed.")
        condition = named[condition]
    order, value = condition
    if order == 1:
        return 1.0, 0.0, value + np.zeros_like(chords[0])
    if order != 2:
        raise ValueError("The specified derivative order must be 1 or 2.")
    return 2.0, 1.0, 3 * chords[0] + outward * h[0] * as_array(value) / 2


def _periodic_slopes(x: Any, y: Any) -> Any:
    is_closed = np.isclose(y[0], y[-1], rtol=1e-15, atol=1e-15)
    require(is_closed, "The first and last `y` point must be identical when bc_type='periodic'.")
    h, (widths, chords) = np.diff(x), _chords(x, y)
    sides = 3 * (widths * np.roll(chords, 1, 0) + np.roll(widths, 1, 0) * chords)
    entries = np.stack([h, 2 * (h + np.roll(h, 1)), np.roll(h, 1)])
    slopes = solve_cyclic(as_array(np.arange(len(h)) + np.c_[-1:2]), entries, sides, 1)
    return np.concatenate([slopes, slopes[:1]])


@rule(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, y, axis = _samples(x, y, axis)
    if isinstance(bc_type, str) and bc_type == "periodic":
        extrapolate = "periodic" if extrapolate is None else extrapolate
        return _hermite(x, y, _periodic_slopes(x, y), extrapolate, axis)
    first, last = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    h, (widths, chords) = np.diff(x), _chords(x, y)
    head, tail = _end_equation(first, h, chords, -1), _end_equation(last, h[::-1], chords[::-1], 1)
    if len(x) == 3 and all(isinstance(end, str) and end == "not-a-knot" for end in (first, last)):
        head, tail = (1.0, 1.0, 2 * chords[0]), (1.0, 1.0, 2 * chords[1])  # one parabola
    bands = [
        np.hstack([0.0, head[1], h[:-1]]),
        np.hstack([head[0], 2 * (h[:-1] + h[1:]), tail[0]]),
        np.hstack([h[1:], tail[1], 0.0]),
    ]
    inner = 3 * (widths[1:] * chords[:-1] + widths[:-1] * chords[1:])
    sides = np.concatenate([head[2][None], inner, tail[2][None]]).reshape(len(x), y[0].size)
    slopes = call(linalg.solve_banded, (1, 1), np.stack(bands), sides, check_finite=False)
    return _hermite(x, y, slopes.reshape(y.shape), extrapolate, axis)


@rule(interpolate.interp1d)
class Interpolant:
    """What `interp1d` gives while tracing."""

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: Any = -1,
        copy: Any = True,
        bounds_error: Any = None,
        fill_value: Any = np.nan,
        assume_sorted: Any = False,
    ) -> None:
        x = call(np.array, x, copy=True if copy else None)
        y = call(np.array, y, result_type(y, 0.0), copy=True if copy else None)
        if x.ndim != 1 or not y.ndim or y.shape[static(axis)] != len(x) or not len(x):
            raise ValueError("x and y arrays must be equal in length along interpolation axis.")
        extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self._kind, self.axis, self.fill_value = static(kind), static(axis) % y.ndim, fill_value
        self.bounds_error = not extrapolates if bounds_error is None else bounds_error
        order = np.argsort(x)
        self.x, self.y = (x, y) if assume_sorted else (x[order], y.take(order, self.axis))
        if self._kind not in _KINDS and not isinstance(self._kind, int):
            raise NotImplementedError(f"{kind} is unsupported")
        self._built_on = self.x.copy(), call(np.moveaxis, self.y, self.axis, 0).copy()

    def __call__(self, x: Any) -> Any:
        knots, heights = self._built_on  # of which SciPy keeps what it has worked out
        if _DEGREES.get(self._kind, self._kind) in (0, 1, *_KINDS):
            heights = call(np.moveaxis, self.y, self.axis, 0)
        curve = _curve(self._kind, self.x if self._kind == "linear" else knots, heights)
        return _interpolate(self, x, self._kind, curve)


_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_KINDS = ("linear", "nearest", "nearest-up", "previous", "next", *_DEGREES)


@rule(interpolate.interp1d.__call__)
def _call_captured(self: Any, x: Any) -> Any:
    """Each kind reads what SciPy's does, which for most was worked out when it was built."""
    _require_class(self, interpolate.interp1d)
    kind, axis = self._kind, operator.index(self.axis)
    y = call(np.moveaxis, self.y, axis, 0)
    curve: Callable[[Any], Any]
    if kind == "spline":
        if self._call.__name__ != "_call_spline":
            refuse("interpolates a spline through NaN", "Leave those points out.")
        curve = functools.partial(_b_spline, self._spline, y.shape[1:])
    elif kind == "linear":
        curve = _curve(kind, as_array(self.x), y)
    else:
        is_nearest = kind.startswith("nearest")
        shifted = slice(1, None) if kind == "previous" else slice(-1)
        edges = as_array(self.x_bds) if is_nearest else as_array(self._x_shift)[shifted]
        curve = functools.partial(_steps, edges, self._side, y)
    return _interpolate(self, x, kind, curve)


def _b_spline(spline: Any, shape: Any, t: Any) -> Any:
    """The spline's heights are of this `shape`, flattened."""
    return Spline.of(spline)(t).reshape(t.shape + shape)


def _steps(edges: Any, side: Any, y: Any, t: Any) -> Any:
    return element(y, np.searchsorted(edges, t, side))


def _lines(x: Any, y: Any, t: Any) -> Any:
    piece = np.searchsorted(x[1:-1], t, "right")
    start, end = element(x, piece), element(x, piece + 1)
    near, far = (against(part / (end - start), y.ndim) for part in (end - t, t - start))
    return far * element(y, piece + 1) + near * element(y, piece)


def _curve(kind: Any, x: Any, y: Any) -> Callable[[Any], Any]:
    if kind in ("cubic", 3):
        if len(x) < 4:
            raise ValueError("cubic interpolation needs at least 4 points")
        return cubic_spline(x, y)
    if isinstance(degree := _DEGREES.get(kind, kind), int) and degree != 1:
        return interpolating_spline(x, y, degree, check_finite=False)
    if kind in ("nearest", "nearest-up"):
        side = "left" if kind == "nearest" else "right"
        return functools.partial(_steps, x[:-1] / 2 + x[1:] / 2, side, y)
    if kind in ("previous", "next"):
        edges, side = (x[1:], "right") if kind == "previous" else (x[:-1], "left")
        return functools.partial(_steps, edges, side, y)
    return functools.partial(_lines, x, y)


def _interpolate(self: Any, points: Any, kind: Any, curve: Callable[[Any], Any]) -> Any:
    axis, fill = operator.index(self.axis), self.fill_value
    t, x = as_array(points, result_type(points, 0.0)), as_array(self.x)
    if self.bounds_error:
        inside = ~((t < x[0]) | (t > x[-1]))
        require(inside, "A value in x_new is outside the interpolation range.")
    values, rank = curve(t), self.y.ndim
    if isinstance(fill, str):
        ends = [np.nan if kind == "previous" else values, np.nan if kind == "next" else values]
    else:
        ends = [
            as_array(end, values.dtype)
            for end in (fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill))
        ]
    below, above = (against(outside, rank) for outside in (t < x[0], t > x[-1]))
    return placed(np.where(below, ends[0], np.where(above, ends[1], values)), t.ndim, axis)
