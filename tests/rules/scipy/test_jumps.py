"""Derivatives of an ODE's solution across a jump in its right-hand side."""

import numpy as np
import pytest
from scipy.integrate import odeint, solve_ivp

import tracejit as tj

POINT = np.array([0.6, 1.3, 0.9])


def heater(t, y, p):
    if y[0] < p[0]:
        return p[1] - 0.1 * y
    return 0.2 * p[2] * y


RATES = {
    "threshold": heater,
    "start of a dose": lambda t, y, p: np.where(t > p[0], p[1], 0) - p[2] * y,
    "one test twice": lambda t, y, p: (t > p[0]) * p[1] + (p[0] >= t) * p[2] - y,
    "window": lambda t, y, p: ((t > p[0]) & (t < p[1])) * p[2] - y,
    "periodic": lambda t, y, p: (t % p[2] < p[0]) * p[1] - y,
    "stairs": lambda t, y, p: p[1] + np.floor(y / p[0]) / 4,
    "kink": lambda t, y, p: np.where(y > p[0], p[1] * (y - p[0]), 0) + p[2],
    "full tank": lambda t, y, p: 0 * y if y[0] >= p[0] else p[1] + 0 * y,
    "friction from rest": lambda t, y, p: p[0] * p[2] * np.sign(y - 0.1) - p[1],
    "table": lambda t, y, p: p[np.searchsorted([0.5, 1.2], t)] - y,
}


def final(rate, p):
    solution = solve_ivp(rate, (0, 2), [0.1], args=(p,), rtol=1e-10, atol=1e-12, max_step=0.1)
    return solution.y[0, -1]


@pytest.mark.parametrize("name", RATES)
def test_the_slope_counts_the_time_of_the_jump(name):
    loss = lambda p: final(RATES[name], p)
    want = [(loss(POINT + step) - loss(POINT - step)) / 2e-3 for step in 1e-3 * np.eye(3)]
    np.testing.assert_allclose(tj.grad(loss)(POINT), want, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_forward_mode_and_second_derivatives():
    def infused(start):
        return odeint(lambda y, t: 3.0 * (t > start) - y, 0.0, [0.0, 2.0])[-1, 0]

    assert tj.jvp(infused, (0.5,), (1.0,))[1] == pytest.approx(-3 * np.exp(-1.5), rel=1e-5)
    assert tj.grad(tj.grad(infused))(0.5) == pytest.approx(-3 * np.exp(-1.5), rel=1e-5)


@pytest.mark.slow
def test_a_jump_at_a_fixed_time_leaves_curvature_alone():
    def infused(k):
        return odeint(lambda y, t: k**2 * (t > 0.5) + 0 * y, 0.0, [0.0, 2.0])[-1, 0]

    assert tj.grad(tj.grad(infused))(0.7) == pytest.approx(3, rel=1e-5)


def test_two_jumps_at_once_give_nan():
    rate = lambda t, y, p: 2.0 * (t > p[0]) + (t > p[1]) - y
    assert np.isnan(tj.grad(lambda p: final(rate, p))(np.array([0.6, 0.6]))).all()


@pytest.mark.slow
def test_curvature_across_a_kink_wherever_the_steps_land():
    def final(p):
        rate = lambda y, t: 1 - p[0] * np.maximum(y - p[1], 0)
        return odeint(rate, 0.0, [0, 3], rtol=1e-11, atol=1e-13)[-1, 0]

    hessian = tj.hessian(final)
    for k, a in np.random.default_rng(0).uniform(0.3, 1.5, (100, 2)):
        assert hessian(np.array([k, a]))[1, 1] == pytest.approx(-k * np.exp(k * (a - 3)), rel=1e-5)
