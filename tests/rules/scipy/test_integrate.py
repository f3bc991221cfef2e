"""`odeint` and `solve_ivp`, against SciPy at tight tolerances and against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp

import tracejit as tj

TIMES = np.array([0.0, 0.5, 0.5, 1.7, 4.0])
RATES = np.array([1.5, 1.0, 3.0, 1.0])
TIGHT = {"rtol": 1e-12, "atol": 1e-12}


def predator_prey(t, u, k):
    return [k[0] * u[0] - k[1] * u[0] * u[1], k[3] * u[0] * u[1] - k[2] * u[1]]


def test_odeint_and_its_gradient_in_rates_start_and_times():
    def loss(p, tolerances):
        k, start, times = p[:4], p[4:6], TIMES + p[6] * np.array([1, 2, 2, 3, 4])
        return np.sum(odeint(predator_prey, start, times, (k,), tfirst=True, **tolerances) ** 2)

    p = np.array([*RATES, 1.0, 2.0, 0.1])
    value, gradient = tj.value_and_grad(lambda p: loss(p, {}))(p)
    slopes = [(loss(p + h, TIGHT) - loss(p - h, TIGHT)) / 2e-5 for h in 1e-5 * np.eye(7)]
    assert_allclose(value, loss(p, TIGHT), rtol=1e-7)
    assert_allclose(gradient, slopes, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "tolerance"), [("RK23", 1e-4), ("RK45", 1e-7), ("DOP853", 1e-9)]
)
def test_solve_ivp_is_as_accurate_as_scipys(method, tolerance):
    def solve(k, rtol):
        options = {"t_eval": [0.3, 1.0], "args": (k,), "rtol": rtol, "atol": rtol}
        solution = solve_ivp(predator_prey, (0, 2), [1, 2], method, **options)
        return solution.t, solution.y, solution.success

    exact = solve(RATES, 1e-12 if method != "RK23" else 1e-9)[1]
    t, y, success = tj.jit(solve, backend="numpy")(RATES, tolerance)
    assert success and t.tolist() == [0.3, 1.0]
    scipys = np.abs(solve(RATES, tolerance)[1] - exact).max()
    assert np.abs(y - exact).max() < 3 * max(scipys, tolerance)


def test_backward_in_time_complex_and_dense():
    def f(omega):
        rate = lambda t, z: 1j * omega * z
        solution = solve_ivp(rate, (1, -1), [1 + 0j], dense_output=True, rtol=1e-8, atol=1e-10)
        return solution.y[0, -1], solution.y[0][0], solution.sol(np.array([-0.5, 0.5]))[0]

    last, first, between = tj.jit(f, backend="numpy")(2.0)
    assert_allclose([last, first, *between], np.exp(2j * np.array([-2, 0, -1.5, -0.5])), rtol=1e-6)


def test_the_derivative_is_accurate_where_the_solution_is_flat():
    def response(gain):
        return odeint(lambda y, t: gain * np.sin(3 * t) - 5 * y, 0.0, [0, 6])[1, 0]

    exact = (5 * np.sin(18) - 3 * np.cos(18) + 3 * np.exp(-30)) / 34
    assert_allclose(tj.grad(response)(0.0), exact, rtol=1e-6)


def test_second_derivatives_under_vmap():
    decay = lambda k: solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], rtol=1e-7, atol=1e-9).y[0, -1]
    k = np.array([0.5, 1.0])
    assert_allclose(tj.vmap(tj.hessian(decay))(k), 4 * np.exp(-2 * k), rtol=1e-5)


def test_a_solve_that_cannot_converge_raises():
    blow_up = tj.jit(lambda end: odeint(lambda y, t: y * y, [1.0], np.array([0, end]))[1, 0])
    assert_allclose(blow_up(0.5), 2, rtol=1e-7)
    with pytest.raises(RuntimeError, match=r"odeint did not converge: at t = (0\.9999|1\.0000)"):
        blow_up(2.0)
    with pytest.raises(RuntimeError, match="did not converge"):
        blow_up(np.inf)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda y: solve_ivp(np.add, (0, 1), y, "Euler"), ValueError, "method"),
        (lambda y: solve_ivp(np.add, (0, 1), y).y.sum(), tj.TraceError, "t_eval"),
        (lambda y: solve_ivp(np.add, (0, 1), y).y[:, 1], tj.TraceError, "t_eval"),
        (lambda y: solve_ivp(np.add, (0, 1), y).y, tj.TraceError, "t_eval"),
        (lambda y: solve_ivp(np.add, (0, 1), y, t_eval=y).y, ValueError, "not within"),
        (lambda y: odeint(np.add, y, y), ValueError, "monotonically"),
        (lambda y: odeint(lambda y, t: y[1:], y, TIMES), RuntimeError, "size"),
    ],
)
def test_what_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        tj.jit(call, backend="numpy")(RATES)
