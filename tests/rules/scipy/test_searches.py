"""Roots, minima, integrals and Riccati equations, against SciPy and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

import tracejit as tj
from tests.rules.scipy.solver_checks import assert_differentiates, assert_forward_and_batched

POINT = [0.8, 1.3]
TIMES = np.linspace(0, 2, 9)
SEEN = 1.1 * np.exp(-0.7 * TIMES) + 0.1 * np.sin(9 * TIMES)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
EXACT = {"epsabs": 1e-13, "epsrel": 1e-13}


def pair(x, p):
    return [x[0] ** 3 + p[0] * x[1] - 2, np.exp(x[1]) - p[1] * x[0] - 1]


def cubic(x, p):
    return x**3 - 3 * p[0] * x + 0.2 * p[1]


def rod(u, p):
    return 60 * np.diff(np.pad(u, 1), 2) - p[0] * u**3 + p[1]


def plate(u, p):
    wide = np.pad(u.reshape(14, 14), 1)
    around = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]
    return around.ravel() - 4 * u - p[0] * np.sinh(u) + p[1]


def bowl(x, p):
    return np.cosh(x[0] - p[0]) + (x[1] - p[1] * x[0]) ** 2 + x[1] * p[0]


def bowl_slope(x, p):
    gap = 2 * (x[1] - p[1] * x[0])
    return np.array([np.sinh(x[0] - p[0]) - p[1] * gap, gap + p[0]])


def least(p, **options):
    settings = {"jac": bowl_slope, "tol": 1e-15, **options}
    found = optimize.minimize(bowl, [0.0, 0.0], (p,), **settings)
    return found.x * found["fun"]


def fitted(p, **options):
    def misfits(x):
        return x[0] * np.exp(-x[1] * TIMES * p[0]) - SEEN * p[1]

    found = optimize.least_squares(misfits, [1.0, 0.2], "3-point", **TIGHT, **options)
    return found.x * found.cost + found.fun[1]


def regulator(p, solve, **options):
    a, b = np.array([[0.1, 1], [-p[0], -p[1]]]), np.array([[0.2], [p[0]]])
    return solve(a, b, np.diag([p[1], 1]), np.eye(1) * p[0], **options)


def piecewise(x, p):
    if x < p[0]:
        return x * p[1]
    if x < p[1]:
        return math.cos(x * p[0])
    return 0.1


CROSSED = {"e": np.array([[1, 0.2], [0, 1.1]]), "s": np.array([[0.1], [0.2]])}
SOLVES = {
    "fsolve": lambda p: optimize.fsolve(pair, [1, 1], (p,), xtol=1e-12),
    "in full": lambda p: optimize.fsolve(pair, p, (p,), full_output=True, xtol=1e-13)[0],
    "banded": lambda p: optimize.fsolve(rod, np.zeros(40), (p,), xtol=1e-12),
    "sparse": lambda p: optimize.root(plate, np.zeros(196), (p,), tol=1e-13).x,
    "newton": lambda p: optimize.newton(cubic, 0.3, args=(p,), tol=1e-13),
    "several newtons": lambda p: optimize.newton(cubic, np.array([-2, 0, 2.0]), args=(p,)),
    "bisect": lambda p: optimize.bisect(cubic, 1, 3, (p,), xtol=1e-14),
    "brentq": lambda p: optimize.brentq(cubic, 1, 3, (p,), full_output=True)[1].root,
    "root_scalar": lambda p: optimize.root_scalar(cubic, (p,), bracket=[-3, -p[0]]).root,
    "fixed_point": lambda p: optimize.fixed_point(lambda x: np.cos(p * x), [1.0, 1.0], xtol=1e-13),
    "minimize": lambda p: least(p, method="Newton-CG"),
    "bounded": lambda p: least(p, bounds=[(p[1] / 2, None), (-5, 5)]),
    "bounds that hold nothing": lambda p: least(p, bounds=optimize.Bounds(-9, 9)),
    "least_squares": fitted,
    "robust": lambda p: fitted(p, loss="soft_l1", f_scale=0.1, bounds=(0, [9, 0.5])),
    "quad": lambda p: integrate.quad(lambda x: math.sin(p[0] * x * x), p[0], 3 * p[1], **EXACT)[0],
    "to infinity": lambda p: integrate.quad(lambda x: x ** p[0] * np.exp(-x), p[1], np.inf)[0],
    "singular": lambda p: integrate.quad(lambda x: x ** (-p[0] / 2) / (p[1] + x), 0, 1, **EXACT)[0],
    "jumps": lambda p: integrate.quad(piecewise, 2, 0, (p,), points=p, **EXACT)[0],
    "kink": lambda p: integrate.quad(lambda x: np.maximum(x - p[0], 0) * p[1], 0, 2, **EXACT)[0],
    "overflowing tail": lambda p: integrate.quad(
        lambda x: x / (1 + np.exp(x / p[0] - p[1])), 0, np.inf, **EXACT
    )[0],
    "interpolated": lambda p: integrate.quad(
        lambda x: np.interp(x, TIMES, np.sin(TIMES * p[0])), 0, p[1], points=TIMES, **EXACT
    )[0],
    "quad_vec": lambda p: integrate.quad_vec(lambda x: np.exp(-TIMES * x * p[0]), 0, p[1])[0],
    "dblquad": lambda p: integrate.dblquad(
        lambda y, x: np.exp(-p[0] * x * y), 0, p[1], 0, lambda x: p[0] * x
    )[0],
    "continuous": lambda p: regulator(p, linalg.solve_continuous_are),
    "crossed": lambda p: regulator(p, linalg.solve_continuous_are, **CROSSED),
    "discrete": lambda p: regulator(p, linalg.solve_discrete_are, **CROSSED),
}
ROUGH = {"minimize", "bounded", "bounds that hold nothing", "least_squares", "robust"}


def loss_of(name):
    return lambda p: np.sum(np.sin(SOLVES[name](p)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SOLVES)
def test_derivatives(name, order):
    step, rtol = (1e-4, 3e-4) if name in ROUGH else (1e-5, 1e-5)
    function = loss_of(name)
    assert_differentiates(function, POINT, step, rtol, order, "numpy" if order == 1 else None)


@pytest.mark.parametrize("name", ["fsolve", "bounded", "jumps"])
def test_forward_mode_and_vmap(name):
    assert_forward_and_batched(loss_of(name), POINT, "numpy")


@pytest.mark.parametrize(
    ("search", "slope"),
    [
        (lambda f, c: optimize.minimize_scalar(f).x, 2),
        (lambda f, c: optimize.golden(f), 2),
        (lambda f, c: optimize.fminbound(f, 0, 5), 2),
        (lambda f, c: optimize.minimize_scalar(f, bounds=(-1, c**2)).x, 1.6),
        (lambda f, c: optimize.minimize_scalar(f, bounds=(0, 1.601)).x, 2),
        (lambda f, c: optimize.minimize(lambda x: f(x[0]), [0], method="Nelder-Mead").x[0], 2),
    ],
)
def test_a_minimum_in_one_variable(search, slope):
    function = lambda c: search(lambda x: np.cosh(x - 2 * c), c)
    got = tj.value_and_grad(function, backend="numpy")(0.8)
    assert_allclose(got, [function(0.8), slope], rtol=1e-4)


def test_a_singularity_at_a_limit_that_moves():
    quarter = lambda a: integrate.quad(lambda x: a / np.sqrt(a * a - x * x), 0, a)[0]
    assert_allclose(tj.grad(quarter, backend="numpy")(0.7), np.pi / 2, rtol=1e-6)


def test_a_search_that_no_argument_reaches_keeps_all_its_fields():
    function = lambda c: c * optimize.minimize(bowl, [0.0, 0.0], (SEEN,)).hess_inv
    assert_allclose(tj.jit(function, backend="numpy")(2.0), function(2.0))


def test_the_root_is_the_one_that_scipy_finds_from_each_start():
    function = lambda x0: optimize.fsolve(lambda x: np.sin(3 * x) - 0.1 * x, x0)
    compiled = tj.jit(function)
    for start in np.linspace(-3, 3, 15):
        assert_allclose(compiled(start), function(start), atol=1e-8)


def test_the_least_value_needs_no_regular_hessian():
    def value(c):
        return optimize.minimize(lambda x: (x[0] - x[1] - 1) ** 2 * c + c**3, [0.0, 0.0]).fun

    assert_allclose(tj.grad(value)(2.0), 12, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda c: optimize.root(lambda x: x * x + c, 1.0).x[0],
        lambda c: optimize.bisect(lambda x: 0.1 * x + np.sign(x - c), 0, 3),
        lambda c: optimize.minimize(lambda x: np.cosh(x[0] - c), [9], options={"maxiter": 1}).x[0],
        lambda c: optimize.minimize_scalar(lambda x: 9 * abs(x - c) + x * x).fun,
        lambda c: integrate.quad(lambda x: abs(x - c) ** -0.5, 0, 2.3)[0],
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_is_no_smooth_solution_has_no_gradient(function):
    def loss(c):
        return function(c) + 0 * c

    value, slope = tj.value_and_grad(loss)(1.5)
    assert_allclose(value, loss(1.5), rtol=1e-4, atol=1e-4)
    assert np.isnan(slope)


def test_failures_act_as_in_scipy():
    def penalised(c):
        found = optimize.root(lambda x: x * x - c, 1.0)
        return found.x[0] if found.success else 1e3 * c * c

    slope = tj.grad(penalised)
    assert_allclose([slope(4.0), slope(-1.0)], [0.25, -2e3])
    with pytest.warns(RuntimeWarning, match="progress"):
        tj.jit(lambda c: optimize.fsolve(lambda x: x * x + c, 1.0))(1.0)
    with pytest.raises(RuntimeError, match="converge"):
        tj.jit(lambda c: optimize.newton(lambda x: x * x + c, 0.3))(1.0)


def test_a_result_may_be_returned():
    function = lambda p: optimize.minimize(bowl, [0.0, 0.0], (p,))
    got, want = tj.jit(function)(np.array(POINT)), function(np.array(POINT))
    assert type(got) is type(want) and (got.message, got.success) == (want.message, want.success)
    assert_allclose(got.x, want.x, rtol=1e-5)
