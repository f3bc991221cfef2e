"""Splines and other interpolants, captured or made from traced values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate as si
from scipy.sparse.linalg import spsolve

import tracejit as tj
from tests.comparison import assert_agrees
from tests.rules.scipy.object_checks import assert_slopes, assert_traces, assert_values, cases

RNG = np.random.default_rng(0)
P = RNG.uniform(-1, 1, 8)
X = np.array([0.0, 0.7, 1.5, 2.0, 3.1, 4.0, 4.6, 6.0])
AT = np.array([-0.5, 0.3, 1.1, 2.6, 4.3, 5.5, 6.5])
KNOTS = np.array([0.0, 0, 0, 0, 1, 2.2, 3, 5, 6, 6, 6, 6])
TABLE = RNG.normal(size=(8, 7))
POINTS = RNG.uniform(0.5, 5.5, (8, 2))
CAPTURED = si.make_interp_spline(X, TABLE)
SMOOTH = si.UnivariateSpline(X, P, s=0.3)
TCK = si.splrep(X, P)
SURFACE = si.RectBivariateSpline(X, X[:7], TABLE, s=1.0)
RADIAL = si.RBFInterpolator(POINTS, TABLE[:, :2] + 1j)


def moved(p):
    return X + p / 10


def closed(p):
    return np.append(p[:-1], p[0])


def calculus(s, p):
    x = AT + p[:7] / 10
    return s(x), s(x, 1), s(x[2]), s.derivative(2)(x), s.antiderivative()(x[1:-1])


def areas(s, p):
    return [s.integrate(p[0] - 3, 9 + p[1], how) for how in (True, False, "periodic")]


def fitpack(s, p):
    x = AT + p[:7] / 10
    ends = [s(x, nu, ext) for nu in (0, 1) for ext in (0, 1, 3)]
    return ends, s.derivative()(x), s.integral(p[0] - 2, 3 + p[1]), s.derivatives(x[2])


def surface(s, p):
    x = AT + p[:7] / 10
    return s(x, x[:3]), s.ev(x, x[::-1]), s(x[1:4], x[2], dx=1), s.ev(x[1], x[2], dy=2)


def rewritten(p):
    s = si.BSpline(KNOTS, np.zeros(8), 3)
    s.c[:] = p
    return s(AT)


@pytest.mark.slow
@cases(
    bspline=lambda p: calculus(si.BSpline(KNOTS * (1 + p[0] / 20), p, 3), p),
    axis=lambda p: si.BSpline(KNOTS, TABLE.T * p + 1j, 3, axis=1)(POINTS),
    areas=lambda p: areas(si.BSpline(KNOTS, p, 3), p),
    captured=lambda p: (calculus(CAPTURED, p), areas(CAPTURED, p)),
    rewritten=rewritten,
    element=lambda p: si.BSpline.basis_element(moved(p)[1:6])(AT),
    design=lambda p: si.BSpline.design_matrix(3 + 2 * p, KNOTS, 3) @ p,
    degrees=lambda p: [si.make_interp_spline(moved(p), p, k)(AT) for k in (0, 1, 2, 5)],
    ends=lambda p: si.make_interp_spline(moved(p), p, bc_type=([(1, p[0])], "natural"))(AT),
    periodic=lambda p: [
        si.make_interp_spline(moved(p)[:n], closed(p[:n]), k, bc_type="periodic")(AT)
        for n, k in [(8, 2), (8, 3), (8, 4), (3, 3)]
    ],
    periodic_cubic=lambda p: [
        si.CubicSpline(moved(p)[:n], closed(p[:n]), bc_type="periodic")(AT) for n in (2, 3, 8)
    ],
    least_squares=lambda p: si.make_lsq_spline(
        X, TABLE * p[:, None], np.r_[0, 0, 0, 2.5 + p[0], 6, 6, 6], 2, 2 + p
    )(AT),
    smoothing=lambda p: si.make_smoothing_spline(moved(p), p, 2 + p, 1 + p[0])(AT),
    splrep=lambda p: [si.splrep(moved(p), p, k=k) for k in (1, 2, 3)],
    splrep_knots=lambda p: si.splev(AT, si.splrep(X, p, t=[2.5 + p[0]]), 1),
    splrep_periodic=lambda p: si.splev(AT, si.splrep(X, closed(p), per=True)),
    splev=lambda p: (
        si.splev(3 + p, TCK),
        si.splint(p[0], 4, TCK),
        si.splev(p, (TCK[0], [TCK[1]] * 2, 3)),
    ),
    univariate=lambda p: fitpack(si.InterpolatedUnivariateSpline(moved(p), p), p),
    captured_univariate=lambda p: fitpack(SMOOTH, p),
    bivariate=lambda p: surface(si.RectBivariateSpline(moved(p), X[:7], TABLE * p[:7], kx=2), p),
    captured_bivariate=lambda p: surface(SURFACE, p),
    tensor=lambda p: si.NdBSpline((KNOTS, KNOTS), np.outer(p, P), 3)(POINTS + p[0], nu=(1, 0)),
    powers=lambda p: areas(si.PPoly(np.outer(p[:3], P[1:]), moved(p)), p)[::2],
    monotone=lambda p: si.pchip_interpolate(X, p, AT, [0, 1]),
    akima=lambda p: [
        si.Akima1DInterpolator(moved(p), p, method=how)(AT[1:-1]) for how in ("akima", "makima")
    ],
    quadratic=lambda p: [si.interp1d(moved(p), p, kind)(AT[1:-1]) for kind in ("zero", 2, 5)],
    captured_radial=lambda p: RADIAL(POINTS[:4] + p.reshape(4, 2)),
    radial=lambda p: [
        si.RBFInterpolator(POINTS + p[:, None] / 5, p, None, 0.2 + p[0] / 9, kernel, 1 + p[1] / 9)(
            POINTS[:3] + 0.3
        )
        for kernel in ("linear", "thin_plate_spline", "quintic", "gaussian", "multiquadric")
    ],
)
def test_values_and_slopes(function):
    assert_traces(function, P)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic", "quintic", "pchip"])
def test_grids(method):
    options = {"solver": spsolve} if method in ("slinear", "cubic", "quintic") else {}
    captured = si.RegularGridInterpolator((X, X[:7]), TABLE, method, False, -1.0)

    def function(p):
        grid, table = (moved(p), X[6::-1]), TABLE[..., None] * p[:2]
        made = si.RegularGridInterpolator(grid, table, method, False, None, **options)
        return made(POINTS + p[0]), captured((3 + 4 * p[:, None], 2 + p[:3])), captured(2 + p[:2])

    assert_traces(function, P)
    assert_values(lambda x: captured(x), [[np.nan, 1], [6, 4.6], [0, 0], [np.inf, 1], [0.35, 2]])


@pytest.mark.slow
@cases(
    interpn=lambda p: si.interpn((X, X[:7]), TABLE * p[0], 2 + p.reshape(4, 2)),
    splinef2d=lambda p: si.interpn((X, X[:7]), TABLE * p[0], 2 + p.reshape(4, 2), "splinef2d"),
    cubic=lambda p: si.make_interp_spline(moved(p), p)(AT + p[0]),
)
def test_compiled_to_second_order(function):
    assert_slopes(function, P, order=2, backend=None)


def test_a_point_on_a_knot():
    assert_values(lambda x: [CAPTURED(x, nu, False) for nu in (0, 3, 4)], np.r_[X, np.nan, 7])
    assert_slopes(lambda x: CAPTURED(x), X)


@pytest.mark.slow
def test_a_radial_function_at_its_centre():
    cubic = si.RBFInterpolator(POINTS, P, kernel="cubic")
    assert_slopes(lambda x: cubic(x), POINTS, order=2)


@cases(
    bounds=lambda p: si.interpn((X,), p, [7.0]),
    order=lambda p: si.make_interp_spline(p, X),
    beyond=lambda p: SMOOTH(p, ext="raise"),
)
def test_errors_are_scipys(function):
    with pytest.raises(ValueError):
        function(P)
    assert_agrees(function, lambda: [P])


def test_a_changed_table_is_seen():
    table = si.RegularGridInterpolator((X,), P.copy())
    compiled = tj.jit(lambda x: table(x), backend="numpy")
    for _ in range(2):
        assert_allclose(compiled(AT[1:-1]), table(AT[1:-1]))
        table.values[:] += 1


def test_a_spline_is_returned():
    spline = tj.jit(lambda c: si.BSpline(KNOTS, c, 3).derivative(), backend="numpy")(P)
    assert_allclose(spline(AT), si.BSpline(KNOTS, P, 3)(AT, 1))


@cases(
    knots=lambda p: si.UnivariateSpline(X, p)(AT),
    smoothing=lambda p: si.make_smoothing_spline(X, p)(AT),
    neighbours=lambda p: si.RBFInterpolator(POINTS, p, 4)(POINTS),
)
def test_choices_that_depend_on_the_data_are_refused(function):
    with pytest.raises(tj.TraceError):
        tj.grad(lambda p: function(p).sum(), backend="numpy")(P)
