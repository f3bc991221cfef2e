"""B-splines in one or more dimensions. A point on a knot belongs to the piece on its right."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate, sparse

from tracejit.rules.numpy.sorting import element
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.tables import Taps, against, placed, weighted_sum
from tracejit.tracing.array import as_array, call, result_type, static
from tracejit.tracing.array.coercion import require


def doubles(x: Any) -> Any:
    """`x` as an array of float64 or complex128."""
    return as_array(x, np.promote_types(result_type(x), float))


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Taps:
    """The `nu`-th derivatives of the k + 1 B-splines that are not zero at `x`."""
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    t = as_array(t, float)
    first = as_array(np.searchsorted(t[k + 1 : len(t) - k - 1], x, "right"))
    near = {j: element(t, first + k + j) for j in range(1 - k, k + 1)}
    weights = [call(np.full, x.shape, float(nu <= k))]
    for degree in range(1, k + 1):
        lower, weights = weights, [0.0]
        for j, weight in enumerate(lower, 1):
            start, end = near[j - degree], near[j]
            share = weight / np.where(end > start, end - start, np.inf)
            falling, rising = (-degree, degree) if degree > k - nu else (end - x, x - start)
            weights[-1] = weights[-1] + share * falling
            weights.append(share * rising)
    return Taps([first + j for j in range(k + 1)], weights)


def ends(t: Any, k: int) -> tuple[Any, Any]:
    return t[k], t[len(t) - k - 1]


def _wrapped(t: Any, k: int, x: Any) -> Any:
    low, high = ends(t, k)
    return low + (x - low) % (high - low)


def _is_defined(t: Any, k: int, x: Any, extrapolate: Any) -> Any:
    low, high = ends(t, k)
    return x == x if extrapolate else (x >= low) & (x <= high)


def checked_knots(t: Any, k: int) -> Any:
    t = as_array(t, float)
    if k < 0 or t.ndim != 1 or len(t) < 2 * k + 2:
        raise ValueError(f"Need a vector of at least {2 * k + 2} knots for a degree of {k} >= 0.")
    require(np.isfinite(t), "Knots should not have nans or infs.")
    require(t[1:] >= t[:-1], "Knots must be in a non-decreasing order.")
    require(np.less(*ends(t, k)), "Need at least two internal knots.")
    return t


def across_periods(primitive: Any, a: Any, b: Any, low: Any, high: Any) -> Any:
    """The integral from `a` to `b`, given an antiderivative over one period."""
    turns, rests = np.divmod(as_array([a, b], float) - low, high - low)
    values = primitive(np.append(np.clip(low + rests, low, high), [low, high]))
    return as_array(values[1] - values[0] + (turns[1] - turns[0]) * (values[3] - values[2]))


def _padded(c: Any, length: int) -> Any:
    return call(np.pad, c, [(0, max(length - len(c), 0))] + [(0, 0)] * (c.ndim - 1))


@stands_in()
class Spline(StandIn):
    _real = interpolate.BSpline
    _fields = ("t", "c", "k", "extrapolate", "axis")

    @property
    def tck(self) -> tuple[Any, Any, int]:
        return self.t, self.c, self.k

    def recipe(self) -> tuple[Any, list[Any]]:
        return self._real.construct_fast, self.held()

    def _parts(self) -> tuple[Any, Any, int]:
        return as_array(self.t, float), doubles(self.c), operator.index(self.k)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        (t, c, k), x = self._parts(), as_array(x, float)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if isinstance(extrapolate, str):
            x = as_array(_wrapped(t, k, x))
        values = weighted_sum(c, [basis(t, k, x, operator.index(nu))])
        values = np.where(against(_is_defined(t, k, x, extrapolate), c.ndim), values, np.nan)
        return placed(values, x.ndim, operator.index(self.axis))

    def derivative(self, nu: Any = 1) -> Spline:
        if nu < 0:
            return self.antiderivative(-nu)
        t, c, k = self._parts()
        if nu > k:
            raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline ({k})")
        c = _padded(c, len(t))
        for _ in range(nu):
            spans = t[k + 1 : -1] - t[1 : -k - 1]
            require(spans != 0, "The spline has repeated knots, and is not that differentiable")
            steps = np.diff(c[: len(spans) + 1], axis=0) * k / against(spans, c.ndim)
            t, c, k = t[1:-1], _padded(steps, len(t) - 2), k - 1
        return Spline(t, c, k, self.extrapolate, self.axis)

    def antiderivative(self, nu: Any = 1) -> Spline:
        if nu < 0:
            return self.derivative(-nu)
        t, c, k = self._parts()
        c = _padded(c, len(t))
        for _ in range(nu):
            spans = t[k + 1 :] - t[: -k - 1]
            sums = (c[: len(spans)] * against(spans, c.ndim)).cumsum(0) / (k + 1)
            c = np.concatenate([np.zeros_like(sums[:1]), sums, *[sums[-1:]] * (k + 2)])
            t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
        extrapolate = False if isinstance(self.extrapolate, str) else self.extrapolate
        return Spline(t, c, k, extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        t, c, k = self._parts()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive, (low, high) = Spline(t, c, k, True, 0).antiderivative(), ends(t, k)
        if isinstance(extrapolate, str):
            return across_periods(primitive, a, b, low, high)
        limits = as_array([a, b], float)
        values = primitive(limits if extrapolate else np.clip(limits, low, high))
        return as_array(values[1] - values[0])

    @staticmethod
    def construct_fast(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Spline:
        return Spline(as_array(t), as_array(c), static(k), extrapolate, static(axis))

    @staticmethod
    def basis_element(t: Any, extrapolate: Any = True) -> Spline:
        t = as_array(t, float)
        k = len(t) - 2
        knots = np.concatenate([*[t[:1] - 1] * k, t, *[t[-1:] + 1] * k])
        return Spline(knots, as_array(np.arange(len(knots)) == k, float), k, extrapolate, 0)

    @staticmethod
    def design_matrix(x: Any, t: Any, k: Any, extrapolate: Any = False) -> Any:
        k = operator.index(k)
        x, t = call(np.asarray_chkfinite, x, float), checked_knots(t, k)
        x = _wrapped(t, k, x) if isinstance(extrapolate, str) else x
        require(_is_defined(t, k, x, extrapolate), "Out of bounds")
        columns, weights = (np.stack(part, 1).ravel() for part in basis(t, k, x))
        starts = np.arange(len(x) + 1, dtype=np.int32) * (k + 1)
        stored = weights, columns.astype(np.int32), as_array(starts)
        return call(sparse.csr_array, stored, shape=(len(x), len(t) - k - 1))


@when_traced(interpolate.BSpline)
def spline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Spline:
    k, c = operator.index(k), doubles(c)
    t, axis = checked_knots(t, k), normalize_axis_index(static(axis), c.ndim)
    c = call(np.ascontiguousarray, np.moveaxis(c, axis, 0))
    if len(c) < len(t) - k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    extrapolate = extrapolate if extrapolate == "periodic" else bool(extrapolate)
    return Spline(call(np.ascontiguousarray, t), c, k, extrapolate, axis)


@stands_in()
class TensorSpline(StandIn):
    _real = interpolate.NdBSpline
    _fields = ("t", "c", "k", "extrapolate")

    def recipe(self) -> tuple[Any, list[Any]]:
        return _real_tensor_spline, self.held()

    def __call__(self, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
        xi, c, degrees = as_array(xi, float), doubles(self.c), [*map(operator.index, self.k)]
        orders = [0] * len(degrees) if nu is None else [*map(int, nu)]
        if xi.shape[-1] != len(degrees) or len(orders) != len(degrees):
            raise ValueError(f"`xi` and `nu` must have {len(degrees)} entries for each point")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        axes, is_defined = [], True
        for axis, (t, k) in enumerate(zip(self.t, degrees, strict=True)):
            axes.append(basis(t, k, xi[..., axis], orders[axis]))
            is_defined = is_defined & _is_defined(t, k, xi[..., axis], extrapolate)
        return np.where(against(is_defined, c.ndim - len(axes) + 1), weighted_sum(c, axes), np.nan)


def _real_tensor_spline(t: Any, c: Any, k: Any, extrapolate: Any) -> Any:
    return interpolate.NdBSpline(t, c, k, extrapolate=extrapolate)


@when_traced(interpolate.NdBSpline)
def tensor_spline(t: Any, c: Any, k: Any, *, extrapolate: Any = None) -> TensorSpline:
    degrees = tuple(map(operator.index, k if np.iterable(k) else [k] * len(t)))
    knots = tuple(checked_knots(*pair).copy() for pair in zip(t, degrees, strict=True))
    c = call(np.ascontiguousarray, doubles(c))
    if c.shape[: len(t)] != tuple(len(x) - d - 1 for x, d in zip(knots, degrees, strict=True)):
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    return TensorSpline(knots, c, degrees, extrapolate is None or bool(extrapolate))
