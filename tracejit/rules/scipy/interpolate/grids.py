"""Interpolation on a rectilinear grid: `RegularGridInterpolator` and `interpn`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from tracejit.rules.numpy.sorting import element
from tracejit.rules.scipy.interpolate.bsplines import TensorSpline
from tracejit.rules.scipy.interpolate.fitpack import surface
from tracejit.rules.scipy.interpolate.fitting import grid_coefficients
from tracejit.rules.scipy.interpolate.piecewise import monotone_spline
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.tables import Taps, against, weighted_sum
from tracejit.tracing.array import as_array, call
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.keys import known_contents

_SPLINES = {"slinear": 1, "cubic": 3, "quintic": 5}
_DEGREES = {"linear": 0, "nearest": 0, "pchip": 3, **_SPLINES}
_DEGREES |= {f"{name}_legacy": k for name, k in _SPLINES.items()}


def _check_method(method: Any, grid: Sequence[Any]) -> None:
    if method not in _DEGREES:
        raise ValueError(f"Method '{method}' is not defined")
    if min(map(len, grid)) <= _DEGREES[method]:
        raise ValueError(f"method {method} requires at least {_DEGREES[method] + 1} points")


def _coordinates(xi: Any, rank: int) -> list[Any]:
    """An array for each axis, from a tuple of them, or from points along the last axis."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        found = list(call(np.broadcast_arrays, *[as_array(x, float) for x in xi]))
    else:
        xi = as_array(xi, float)
        xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi
        found = [xi[..., k] for k in range(xi.shape[-1])]
    if len(found) != rank:
        raise ValueError(f"The sample points have dimension {len(found)}, but the grid has {rank}")
    return found


def _cell(knots: Any, x: Any) -> tuple[Any, Any]:
    """The interval of each point, and the fraction of it that lies before the point."""
    piece = as_array(np.searchsorted(knots[1:-1], x, "right"))
    if len(knots) == 1:
        return piece, np.zeros_like(x)
    start = element(knots, piece)
    return piece, (x - start) / (element(knots, piece + 1) - start)


def _linear(knots: Any, x: Any) -> Taps:
    piece, part = _cell(knots, x)
    return Taps([piece, piece + (len(knots) > 1)], [1 - part, part])


def _nearest(knots: Any, x: Any) -> Taps:
    piece, part = _cell(knots, x)
    return Taps([piece + (part > 0.5)], [np.ones_like(x, bool)])


def _monotone(grid: Sequence[Any], values: Any, points: Sequence[Any]) -> Any:
    """From the last axis to the first. After the last, each point has a cubic of its own."""
    shape, points = points[0].shape, [x.ravel() for x in points]
    values = monotone_spline(grid[-1], np.moveaxis(values, len(grid) - 1, 0))(points[-1])
    for axis in reversed(range(len(grid) - 1)):
        table = monotone_spline(grid[axis], np.moveaxis(values, axis + 1, 0)).c
        piece, _ = _cell(grid[axis], points[axis])
        offset = against(points[axis] - element(grid[axis], piece), values.ndim - 1)
        values = np.polyval(table[:, piece, call(np.arange, len(piece))], offset)
    return values.reshape(shape + values.shape[1:])


def _spline(grid: Sequence[Any], values: Any, method: str) -> TensorSpline:
    degrees = [_DEGREES[method]] * len(grid)
    return TensorSpline(*grid_coefficients(grid, values, degrees), degrees, True)


@stands_in()
class Grid(StandIn):
    """`_descending` says of each axis, perhaps at run time, whether `_table` runs against it."""

    _real = interpolate.RegularGridInterpolator
    _fields = ("grid", "_table", "_descending", "method", "bounds_error", "fill_value", "_spline")

    @classmethod
    def _read(cls, item: Any) -> Any:
        options = item.method, item.bounds_error, item.fill_value, item._spline
        return cls(tuple(item.grid), as_array(item.values), (), *options)

    @property
    def values(self) -> Any:
        axes = tuple(axis for axis, descends in enumerate(self._descending) if descends)
        return np.flip(self._table, axes) if axes else self._table

    def _ascending(self) -> Any:
        values = self._table
        for axis, descends in enumerate(self._descending):
            if descends is not False:
                values = np.where(descends, np.flip(values, axis), values)
        return values

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        grid, values = [as_array(knots) for knots in self.grid], self._ascending()
        method, points = self.method if method is None else method, _coordinates(xi, len(grid))
        _check_method(method, grid)
        if nu is not None and method not in _SPLINES:
            raise ValueError(f"Can only compute derivatives for methods {list(_SPLINES)}")
        inside = [(x >= t[0]) & (x <= t[-1]) for t, x in zip(grid, points, strict=True)]
        for axis, holds in enumerate(inside if self.bounds_error else ()):
            require(holds, f"One of the requested xi is out of bounds in dimension {axis}")
        if method in ("linear", "nearest"):
            taps = _linear if method == "linear" else _nearest
            found = weighted_sum(values, list(map(taps, grid, points)))
        elif method == "pchip":
            found = _monotone(grid, values, points)
        else:
            is_kept = method == self.method and self._spline is not None
            spline = TensorSpline.of(self._spline) if is_kept else _spline(grid, values, method)
            found = spline(np.stack(points, -1), nu=nu)
        found = as_array(found, None if method in ("linear", *_SPLINES) else values.dtype)
        if self.bounds_error:
            return found
        rank = values.ndim - len(grid) + 1
        if self.fill_value is not None:
            fill = as_array(self.fill_value, found.dtype)
            found = np.where(against(functools.reduce(np.logical_and, inside), rank), found, fill)
        is_nan = functools.reduce(np.logical_or, map(np.isnan, points))
        return np.where(against(is_nan, rank), np.nan, found)


@when_traced(interpolate.RegularGridInterpolator)
def on_grid(
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> Grid:
    """A spline's equations are solved directly, whatever the `solver`."""
    values, given = as_array(values), [as_array(knots, float) for knots in points]
    values = values if values.dtype.kind in "fc" else values.astype(float)
    if [knots.shape for knots in given] != [(n,) for n in values.shape[: len(given)]]:
        raise ValueError("There must be a vector of points for each axis, as long as that axis")
    _check_method(method, given)
    grid, descending = [], []
    for axis, knots in enumerate(given):
        known = known_contents(knots.value)
        descends = knots[0] > knots[-1] if known is None else bool(known[0] > known[-1])
        knots = knots if descends is False else call(np.where, descends, knots[::-1], knots)
        message = f"The points in dimension {axis} must be strictly ascending or descending"
        require(knots[1:] > knots[:-1], message)
        grid.append(knots)
        descending.append(descends)
    made = Grid(tuple(grid), values, descending, method, bounds_error, fill_value, None)
    if method in _SPLINES:
        vars(made)["_spline"] = _spline(grid, made._ascending(), method)
    return made


@when_traced(interpolate.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    if method != "splinef2d":
        return on_grid(points, values, method, bounds_error, fill_value)(xi)
    if as_array(values).ndim != 2 or len(points) != 2 or (not bounds_error and fill_value is None):
        raise ValueError("The method splinef2d takes scalars on a plane, and does not extrapolate")
    (x, y), (across, along) = _coordinates(xi, 2), map(as_array, points)
    inside = (x >= across[0]) & (x <= across[-1]) & (y >= along[0]) & (y <= along[-1])
    found = surface(across, along, values).ev(x, y)
    if bounds_error:
        require(inside, "One of the requested xi is out of bounds")
    return found if bounds_error else np.where(inside, found, fill_value)
