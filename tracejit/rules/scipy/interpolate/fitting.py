"""B-splines through data, or near it. Each is one banded solve, so its cost is linear."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate, linalg

from tracejit.rules.scipy.interpolate.bsplines import Spline, basis, checked_knots, doubles, ends
from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.tables import against, weighted_sum
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

_NAMED_ENDS = {"clamped": 1, "natural": 2}  # the derivative that is zero there


def _solved(bands: Any, sides: Any) -> Any:
    width, columns = len(bands) // 2, sides.reshape(len(sides), sides[0].size)
    found = call(linalg.solve_banded, (width, width), bands, columns, check_finite=False)
    return found.reshape(sides.shape).copy()


def _bands(rows: Any, columns: Any, entries: Any, size: int, width: int) -> Any:
    """A matrix as `solve_banded` takes it. Entries in one place add up."""
    width = min(width, size - 1)
    require(abs(rows - columns) <= width, "Colocation matrix is singular.", np.linalg.LinAlgError)
    bands = call(np.zeros, (2 * width + 1) * size)
    np.add.at(bands, (width + rows - columns) * size + columns, entries)
    return bands.reshape(-1, size)


def solve_cyclic(columns: Any, entries: Any, sides: Any, width: int) -> Any:
    """Row i has `entries[:, i]` in `columns[:, i]`, which wrap around, within `width` of i.

    Numbering the unknowns from both ends in turn gives an ordinary band of twice the width.
    """
    size = len(sides)
    turns = np.minimum(2 * np.arange(size), 2 * (size - np.arange(size)) - 1)
    rank = as_array(turns)
    bands = _bands(rank, rank[columns % size], entries, size, 2 * width)
    return _solved(bands, sides[np.argsort(turns)])[turns]


def _samples(x: Any, y: Any, axis: Any, check_finite: Any) -> tuple[Any, Any, int]:
    x, y = as_array(x, float), doubles(y)
    axis = normalize_axis_index(static(axis), y.ndim)
    if x.ndim != 1 or y.shape[axis] != len(x):
        raise ValueError(f"Shapes of x {x.shape} and y {y.shape} are incompatible")
    if check_finite:
        require(np.isfinite(x).all() & np.isfinite(y).all(), "Array must not contain infs or nans.")
    return x, np.moveaxis(y, axis, 0), axis


def with_ends(low: Any, inner: Any, high: Any, count: int) -> Any:
    return np.concatenate([call(np.full, count, low), inner, call(np.full, count, high)])


def not_a_knot(x: Any, k: int) -> Any:
    """The knots between the ends that leave as many B-splines as there are points."""
    sites, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return sites[skipped : len(sites) - skipped]


def periodic_spline(x: Any, y: Any, k: int, axis: int) -> Spline:
    """The last height is taken to be the first."""
    count = len(x) - 1
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    turns, places = np.divmod(np.arange(-k, count + k + 1), count)
    t = sites[places] + turns * (x[-1] - x[0])
    t[k + count] = x[-1]
    columns, entries = map(np.stack, basis(t, k, x[:-1]))
    c = solve_cyclic(columns - k // 2, entries, y[:-1], k - k // 2)
    return Spline(t, c[(np.arange(count + k) - k // 2) % count], k, "periodic", axis)


def _conditions(end: Any, k: int, like: Any) -> list[tuple[int, Any]]:
    if isinstance(end, str):
        if end not in _NAMED_ENDS:
            raise ValueError(f"Unknown boundary condition : {end}")
        end = [(_NAMED_ENDS[end], np.zeros_like(like))]
    pairs: Any = [] if end is None else list(end)
    if not all(hasattr(pair, "__len__") and 0 <= pair[0] <= k for pair in pairs):
        raise ValueError(f"`bc_type` must hold pairs of an order from 0 to {k}, and a value.")
    return [(int(order), as_array(value).reshape(1, *like.shape)) for order, value in pairs]


@when_traced(interpolate.make_interp_spline)
def interpolating_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> Spline:
    (x, y, axis), k = _samples(x, y, axis, check_finite), operator.index(k)
    require(~(x[1:] <= x[:-1]), "Expect x to be a 1D strictly increasing sequence.")
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if bc_type is None or isinstance(bc_type, str):
        bc_type = [None if bc_type in ("not-a-knot", "periodic") else bc_type] * 2
    left, right = (_conditions(end, k, y[0]) for end in bc_type)
    if is_periodic:
        require(np.isclose(y[0], y[-1], atol=1e-15), "First and last points does not match")
    if k == 0 or (k == 1 and t is None):
        if left or right or t is not None:
            raise ValueError(f"Too much info for k={k}: t and bc_type can only be None.")
        knots = np.concatenate([x[:k], x, x[-1:]])
        return Spline(knots, call(np.ascontiguousarray, y), k, True, axis)
    if is_periodic:
        if t is not None:
            raise NotImplementedError("For periodic case t is constructed automatically")
        return periodic_spline(x, y, k, axis)
    if t is None:
        t = with_ends(x[0], x[1:-1] if left or right else not_a_knot(x, k), x[-1], k + 1)
    t, sides = checked_knots(t, k), [*(v for _, v in left), y, *(v for _, v in right)]
    size = len(t) - k - 1
    if size != sum(map(len, sides)):
        raise ValueError("The number of derivatives at boundaries does not match the knots")
    require((x[0] >= t[k]) & (x[-1] <= t[-k]), "Out of bounds")
    rows = [basis(t, k, x[:1], order) for order, _ in left] + [basis(t, k, x)]
    rows += [basis(t, k, x[-1:], order) for order, _ in right]
    columns, entries = (np.hstack([*map(np.stack, part)]) for part in zip(*rows, strict=True))
    bands = _bands(call(np.arange, size), columns, entries, size, k)
    return Spline(t, _solved(bands, np.concatenate(sides)), k, True, axis)


def grid_coefficients(grid: Sequence[Any], values: Any, degrees: Sequence[int]) -> tuple[Any, Any]:
    """The knots and coefficients of the tensor spline through `values`, an axis at a time."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        along = interpolating_spline(x, values, k, axis=axis, check_finite=False)
        values = np.moveaxis(along.c, 0, axis)
        knots.append(along.t)
    return tuple(knots), values.copy()


@when_traced(interpolate.make_lsq_spline)
def least_squares_spline(
    x: Any,
    y: Any,
    t: Any,
    k: Any = 3,
    w: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
    *,
    method: Any = "qr",
) -> Spline:
    (x, y, axis), k = _samples(x, y, axis, check_finite), operator.index(k)
    t, w = checked_knots(t, k), np.ones_like(x) if w is None else as_array(w, float)
    if method not in ("qr", "norm-eq") or w.shape != x.shape or len(x) <= k:
        raise ValueError("Need the method 'qr' or 'norm-eq', over k points, and a weight for each.")
    require(x[1:] >= x[:-1], "Expect x to be a 1D non-decreasing sequence.")
    require((x >= ends(t, k)[0]) & (x <= t[-max(k, 1)]), "Out of bounds")
    taps, size = basis(t, k, x), len(t) - k - 1
    columns, entries = map(np.stack, taps)
    weighted = entries * w**2
    bands = _bands(columns[:, None], columns, weighted[:, None] * entries, size, k)

    def fitted(heights: Any) -> Any:
        sides = call(np.zeros, (size, *y.shape[1:]), y.dtype)
        np.add.at(sides, columns, against(weighted, y.ndim) * heights)
        return _solved(bands, sides)

    # Fitting the residual once more wins back the digits that the normal equations lose.
    c = fitted(y)
    return Spline(t, c + fitted(y - weighted_sum(c, [taps])), k, True, axis)


@when_traced(interpolate.make_smoothing_spline)
def smoothing_spline(x: Any, y: Any, w: Any = None, lam: Any = None, *, axis: Any = 0) -> Spline:
    """Reinsch's equations give the curvature at each point, and from that its smoothed height."""
    if lam is None or as_array(lam).ndim:
        refuse("smooths traced values with no single `lam`", "Pass a number as `lam`.")
    x, y, axis = _samples(x, y, axis, True)
    w, h = np.ones_like(x) if w is None else as_array(w, float), np.diff(x)
    if len(x) < 5:
        raise ValueError("``x`` and ``y`` length must be at least 5")
    require(h > 0, "``x`` should be an ascending array")
    require(w > 0, "Invalid vector of weights")
    require(as_array(lam) >= 0, "Regularization parameter should be non-negative")
    slack, before, after = lam / w, 1 / h[:-1], 1 / h[1:]
    own = -before - after
    main = before**2 * slack[:-2] + own**2 * slack[1:-1] + after**2 * slack[2:]
    near = h[1:-1] / 6 + own[:-1] * before[1:] * slack[1:-2] + after[:-1] * own[1:] * slack[2:-1]
    far = after[:-2] * before[2:] * slack[2:-2]
    upper = [np.pad(far, (2, 0)), np.pad(near, (1, 0))]
    lower = [np.pad(near, (0, 1)), np.pad(far, (0, 2))]
    bands, widths = np.stack([*upper, main + (h[:-1] + h[1:]) / 3, *lower]), against(h, y.ndim)

    def bends(heights: Any, padding: int) -> Any:
        edges = [(padding, padding)] + [(0, 0)] * (y.ndim - 1)
        return np.diff(np.pad(np.diff(np.pad(heights, edges), axis=0) / widths, edges), axis=0)

    heights = y - against(slack, y.ndim) * bends(_solved(bands, bends(y, 0)), 1)
    natural = interpolating_spline(x, heights, bc_type="natural")
    return Spline(natural.t, natural.c, 3, True, axis)
