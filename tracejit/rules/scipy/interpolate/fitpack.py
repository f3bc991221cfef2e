"""FITPACK's interfaces to B-splines: `splrep` and `splev`, and the spline classes built on them.

Any of their splines can be evaluated. One can be made from traced values only if its knots do not
depend on the heights, so with `s=0` or given knots.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from tracejit.rules.scipy.interpolate import fitting
from tracejit.rules.scipy.interpolate.bsplines import Spline, basis, ends
from tracejit.rules.scipy.objects import StandIn, stands_in, when_traced
from tracejit.rules.scipy.tables import weighted_sum
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

_BEYOND = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3, 0: 0, 1: 1, 2: 2, 3: 3}


def _require_fixed_knots(s: Any) -> None:
    if s is None or s != 0:
        refuse(
            "has FITPACK choose the knots of a spline from traced values",
            "Pass s=0 or the knots, or use make_smoothing_spline with a given `lam`.",
        )


def _beyond(ext: Any) -> int:
    if (ext := static(ext)) not in _BEYOND:
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _BEYOND[ext]


def _spline(tck: Any) -> Spline:
    t, c, k = tck
    return Spline(as_array(t, float), as_array(c), operator.index(k), True, 0)


def _is_curve(tck: Any) -> bool:
    """Whether it has a row of coefficients for each coordinate."""
    return as_array(tck[1]).ndim > 1


@when_traced(interpolate.splrep)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: Any = 3,
    task: Any = 0,
    s: Any = None,
    t: Any = None,
    full_output: Any = 0,
    per: Any = 0,
    quiet: Any = 1,
) -> tuple[Any, Any, int]:
    x, y, k = as_array(x, float), as_array(y, float), operator.index(k)
    if not 1 <= k <= 5 or len(x) <= k or len(x) != len(y):
        raise TypeError("1 <= k <= 5 and m > k must hold, with as many heights as points")
    if full_output or task > 0 or (per and t is not None):
        refuse("passes `full_output`, `task=1`, or `per` with knots to splrep", "Leave that out.")
    low, high = x[0] if xb is None else xb, x[-1] if xe is None else xe
    if t is not None:
        knots = fitting.with_ends(low, as_array(t, float), high, k + 1)
        found = fitting.least_squares_spline(x, y, knots, k, w, check_finite=False)
    else:
        _require_fixed_knots(0 if s is None and w is None else s)
        require(x[1:] > x[:-1], "Error on input data")
        knots = fitting.with_ends(low, fitting.not_a_knot(x, k), high, k + 1)
        found = (
            fitting.periodic_spline(x, y, k, 0)
            if per
            else fitting.interpolating_spline(x, y, k, knots, check_finite=False)
        )
    return found.t, np.pad(found.c, (0, k + 1)), k


@when_traced(interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if tck.c.ndim > 1 or ext != 0:
            raise ValueError("splev takes a BSpline only with ext=0, and a vector of coefficients")
        return Spline.of(tck)(x, der, True)
    if _is_curve(tck):
        return [splev(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
    spline, x = _spline(tck), as_array(x, float)
    if not 0 <= der <= spline.k or static(ext) not in range(4):
        raise ValueError(f"0 <= der <= {spline.k} must hold, and ext must be 0, 1, 2 or 3")
    low, high = ends(spline.t, spline.k)
    outside = (x < low) | (x > high)
    if ext == 2:
        require(~outside, "Found x value not in the domain")
    values = spline(np.clip(x, low, high) if ext == 3 and not der else x, der)
    return np.where(outside, 0.0, values) if ext == 1 else values


@when_traced(interpolate.splint)
def splint(a: Any, b: Any, tck: Any, full_output: Any = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return Spline.of(tck).integrate(a, b, False)
    if full_output:
        refuse("asks splint for its `full_output`", "Leave that out.")
    if _is_curve(tck):
        return [splint(a, b, (tck[0], c, tck[2])) for c in tck[1]]
    return _spline(tck).integrate(a, b, False).item()


@when_traced(interpolate.splder)
def splder(tck: Any, n: Any = 1) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return Spline.of(tck).derivative(n)
    return _spline(tck).derivative(n).tck


@when_traced(interpolate.splantider)
def splantider(tck: Any, n: Any = 1) -> Any:
    return splder(tck, -n)


@stands_in()
class Curve(StandIn):
    _real = interpolate.UnivariateSpline
    _fields = ("_eval_args", "ext")

    def recipe(self) -> tuple[Any, list[Any]]:
        return self._real._from_tck, self.held()

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Any:
        return splev(x, self._eval_args, nu, _beyond(self.ext if ext is None else ext))

    def integral(self, a: Any, b: Any) -> Any:
        return splint(a, b, self._eval_args)

    def derivatives(self, x: Any) -> Any:
        return np.stack([self(x, nu, "raise") for nu in range(self._eval_args[2] + 1)])

    def derivative(self, n: Any = 1) -> Curve:
        return Curve(splder(self._eval_args, n), 1 if self.ext == 3 else self.ext)

    def antiderivative(self, n: Any = 1) -> Curve:
        return Curve(splder(self._eval_args, -n), self.ext)

    def get_knots(self) -> Any:
        t, _, k = self._eval_args
        return t[k : len(t) - k]

    def get_coeffs(self) -> Any:
        t, c, k = self._eval_args
        return c[: len(t) - k - 1]


@when_traced(interpolate.LSQUnivariateSpline)
def _fitted_curve(
    x: Any,
    y: Any,
    t: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    ext: Any = 0,
    check_finite: Any = False,
) -> Curve:
    if check_finite:
        x, y = (call(np.asarray_chkfinite, part) for part in (x, y))
    return Curve(splrep(x, y, w, bbox[0], bbox[1], k, s=0, t=t), _beyond(ext))


@when_traced(interpolate.InterpolatedUnivariateSpline)
def _interpolating_curve(x: Any, y: Any, *args: Any, **options: Any) -> Curve:
    return _fitted_curve(x, y, None, *args, **options)


@when_traced(interpolate.UnivariateSpline)
def _smoothed_curve(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: Any = False,
) -> Curve:
    _require_fixed_knots(s)
    return _fitted_curve(x, y, None, w, bbox, k, ext, check_finite)


@stands_in()
class Surface(StandIn):
    """Beyond its rectangle, it keeps the value at the edge."""

    _real = interpolate.RectBivariateSpline
    _fields = ("tck", "degrees")

    @classmethod
    def _read(cls, item: Any) -> Any:
        if isinstance(item, interpolate.LSQSphereBivariateSpline.__base__):
            refuse("passes a traced value to a spline on a sphere", "Use a RectBivariateSpline.")
        return cls(item.tck, item.degrees)

    def recipe(self) -> tuple[Any, list[Any]]:
        return self._real._from_tck, [(*self.tck, *self.degrees)]

    def __call__(self, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
        points: Any = [as_array(x, float), as_array(y, float)]
        points = [p.ravel() for p in points] if grid else list(np.broadcast_arrays(*points))
        axes, shape = [], []
        for p, t, k, nu in zip(points, self.tck, self.degrees, (dx, dy), strict=False):
            k, nu = operator.index(k), operator.index(nu)
            if (dx or dy) and not 0 <= nu < k:
                raise ValueError("The order of a derivative must be less than the degree")
            if grid:
                require(p[1:] >= p[:-1], "x and y must be strictly increasing when `grid` is True")
            axes.append(basis(t, k, as_array(np.clip(p, *ends(t, k))), nu))
            shape.append(len(t) - k - 1)
        c = as_array(self.tck[2])[: shape[0] * shape[1]].reshape(shape)
        if not grid:
            return as_array(weighted_sum(c, axes))
        return weighted_sum(weighted_sum(c.T, axes[1:]).T, axes[:1]).copy()

    def ev(self, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)

    def get_knots(self) -> Any:
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        return self.tck[2]


@when_traced(interpolate.RectBivariateSpline)
def surface(
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None,) * 4,
    kx: Any = 3,
    ky: Any = 3,
    s: Any = 0,
    maxit: Any = 20,
) -> Surface:
    _require_fixed_knots(s)
    if any(edge is not None for edge in bbox):
        refuse("gives a `bbox` to a RectBivariateSpline of traced values", "Leave that out.")
    grid, degrees = [as_array(p, float).ravel() for p in (x, y)], static((kx, ky))
    knots, c = fitting.grid_coefficients(grid, as_array(z, float), degrees)
    return Surface((*knots, c.ravel()), degrees)
