"""Stiff equations and events, against SciPy and differences of tight solves."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp

import tracejit as tj
from tests.rules.scipy.solver_checks import assert_differentiates
from tests.transforms.exact_points import differences

TIGHT = {"rtol": 1e-11, "atol": 1e-13}


def robertson(t, c, k):
    slow, fast, back = 0.04 * k[0] * c[0], 3e7 * k[1] * c[1] ** 2, 1e4 * c[1] * c[2]
    return [back - slow, slow - fast - back, fast]


def van_der_pol(t, u, k):
    return [u[1], 1000 * k[0] * (1 - u[0] ** 2) * u[1] - k[1] * u[0]]


def hires(t, y, k):
    binding = 280 * k[0] * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * k[1] * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * (y[5] + y[6]),
        -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
        1.81 * y[6] - binding,
    ]


def oregonator(t, y, k):
    return [
        77.27 * (y[1] + y[0] * (1 - 8.375e-6 * k[0] * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * k[1] * (y[0] - y[2]),
    ]


def forced(t, y, k):
    return -1e5 * k[0] * (y - np.sin(k[1] * t))


def ring(t, u, k):
    return 300 * k[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + k[1] * u * (1 - u)


def sheet(t, u, k):
    v = u.reshape(12, 12)
    around = sum(np.roll(v, shift, axis) for shift in (1, -1) for axis in (0, 1))
    return (30 * k[0] * (around - 4 * v) - k[1] * v**3).ravel()


slow = lambda *case: pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("rate", "start", "end", "method"),
    [
        (robertson, [1, 0, 0], 1e11, "BDF"),
        (van_der_pol, [2, 0], 2000, "LSODA"),
        slow(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, "Radau"),
        slow(oregonator, [1, 2, 3], 360, "Radau"),
        slow(forced, [1], 2, "LSODA"),
        (ring, np.linspace(0, 1, 60) ** 2, 1, "BDF"),
        slow(sheet, np.linspace(0, 1, 144), 0.1, "BDF"),
    ],
)
def test_standard_stiff_problems(rate, start, end, method):
    def final(k, method, rtol):
        run = solve_ivp(rate, (0, end), start, method, args=(k,), rtol=rtol, atol=1e-20)
        return np.log(abs(run.y[0, -1]))

    exact = lambda k: final(k, "LSODA", 1e-12)
    value, gradient = tj.value_and_grad(lambda k: final(k, method, 1e-9))(np.ones(2))
    assert_allclose(value, exact(np.ones(2)), rtol=1e-6)
    assert_allclose(gradient, differences(exact, np.ones(2), 1e-4), rtol=1e-4, atol=1e-6)


def test_a_graph_serves_a_problem_that_turns_stiff():
    final = lambda k: odeint(lambda y, t: k * (np.cos(t) - y), 0.0, [0, 1])[-1, 0]
    step = tj.trace(final, 1.0).compile()
    assert_allclose(step({"k": 1e8})["out"], np.cos(1), rtol=1e-6)


def ball(t, s, p):
    return [s[1], -p[0] - 0.1 * s[1] * abs(s[1])]


def event(function, **attributes):
    vars(function).update(attributes)
    return function


def flight(p, **options):
    ground = event(lambda t, s, p: s[0] - 0.1 * p[1], terminal=True, direction=-1)
    events = [lambda t, s, p: s[1], ground]
    return solve_ivp(ball, (0, 9), [0, 3 * p[1]], events=events, args=(p,), **TIGHT, **options)


def landing(p):
    run = flight(p)
    return run.t_events[0][0] + run.y_events[0][0, 0] + run.t[-1] * run.y[1, -1] + run.status


def crossings(p):
    spring = lambda t, s: [s[1], -p[0] * s[0]]
    run = solve_ivp(spring, (0, 9), [1, 0], "LSODA", events=lambda t, s: s[0] - p[1] / 3, **TIGHT)
    return np.sum(np.sin(run.t_events[0])) + run.y[0, -1]


@pytest.mark.parametrize(
    ("loss", "order"),
    [
        (landing, 1),
        slow(landing, 2),
        slow(crossings, 1),
        (lambda p: np.sum(flight(p, t_eval=np.arange(0.0, 9)).y ** 2), 1),
    ],
)
def test_events(loss, order):
    assert_differentiates(loss, [2.0, 1.2], order=order)


def test_an_event_that_stops_happening():
    def reach(g):
        ground = event(lambda t, s: s[0], terminal=True)
        run = solve_ivp(lambda t, s: [s[1], -g], (0, 2), [1, 0], events=ground, **TIGHT)
        return run.t_events[0][0] if len(run.t_events[0]) else run.y[0, -1]

    compiled = tj.value_and_grad(reach)
    assert_allclose([compiled(2.0), compiled(0.1)], [(1, -0.25), (0.8, -2)], rtol=1e-8)


def test_a_failed_solve_says_so():
    def outcome(k):
        run = solve_ivp(lambda t, y: k * y * y, (0, 1), [1.0], t_eval=[0.1, 0.3, 0.9])
        return run.success, run.status, run.message, run.t, run.y

    compiled = tj.jit(outcome)
    for k in (0.5, 2.0):
        got, want = compiled(k), outcome(k)
        assert got[:3] == want[:3] and got[3].tolist() == want[3].tolist()
        assert_allclose(got[4], want[4], rtol=5e-3)


def test_only_the_solution_must_stay_in_the_domain():
    def level(inflow):
        return odeint(lambda y, t: inflow - math.sqrt(y[0]), 1.0, [0, 1e5])[-1, 0]

    slope = tj.value_and_grad(level)
    assert_allclose(slope(0.1), (0.01, 0.2), rtol=1e-5)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        slope(-1.0)


def test_a_workspace_and_a_write_to_the_state():
    change = np.zeros(6)

    def heat(u, t, p):
        u[0] = p[0]
        change[1:-1] = p[1] * np.diff(u, 2)
        return change

    loss = lambda p: odeint(heat, np.zeros(6), [0, 1], (p,), **TIGHT)[-1].sum()
    assert_differentiates(loss, [1.0, 2.0])

    def remembering(y, t):
        change[0] += y[0]
        return change[:1]

    with pytest.raises(tj.TraceError, match="earlier calls"):
        tj.jit(lambda y: odeint(remembering, y, [0, 1]))(np.ones(1))


@pytest.mark.slow
def test_curvature_at_rest_and_across_a_kink():
    def energy(u):
        rate = lambda t, y: u[0] * u[1] * np.sin(t) ** 2
        return solve_ivp(rate, (0, 30), [0.0], **TIGHT).y[0, -1]

    assert_allclose(tj.hessian(energy)(np.zeros(2))[0, 1], 15 - np.sin(60) / 4, rtol=1e-8)

    def spilled(p):
        rate = lambda t, y: [p[0], np.maximum(y[0] - p[1], 0)]
        return solve_ivp(rate, (0, 2), [0.0, 0.0], "DOP853", **TIGHT).y[1, -1]

    assert_differentiates(spilled, [1.1, 0.7], order=2)
