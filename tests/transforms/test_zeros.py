"""Structural zeros beat infinity and NaN. A factor that only passes through zero does not."""

import numba
import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tests.transforms.exact_points import assert_right_or_nan, assert_smooth, differences
from tracejit.dispatch import lowering

DOSES = np.array([0.0, 1.0, 3.0])
TIMES = np.array([-900.0, 0.0, 1.0, 900.0])
CUTS = np.array([-np.inf, -1.0, 0.5, np.inf])
TABLE = np.array([[np.nan, np.inf], [1.0, 2.0], [0.5, -1.0]])
KEPT = np.array([False, True, True])
SITES = np.array([[0.0, 1.0], [2.0, 0.5], [0.0, 1.0]])


def hill(p):
    return np.sum(1 / (1 + (DOSES / p[0]) ** p[1]))


def hill_in_a_loop(p):
    step = lambda total, dose: (total + 1 / (1 + (dose / p[0]) ** p[1]), None)
    return tj.scan(step, 0.0, DOSES)[0]


def hill_in_a_while_loop(p):
    step = lambda state: (state[0] + 1, state[1] + 1 / (1 + (state[0] / p[0]) ** p[1]))
    return tj.while_loop(lambda state: state[0] < 2.2 + p[1] / 2, step, (0.0, 0.0))[1]


def distances(x, y):
    return np.sqrt(np.sum((x - y) ** 2, axis=-1))


def pairs_by_index(p):
    rows, columns = np.indices((2, 2)).reshape(2, -1)
    points = np.tanh(p)[:, None]
    return np.sum(np.exp(-distances(points[rows], points[columns])))


def overwritten_row(p):
    predicted = TABLE @ p
    predicted[0] = 0
    return np.sum(predicted**2)


@tj.custom_vjp
def root(x):
    return np.sqrt(x)


root.defvjp(lambda x: (root(x), root(x)), lambda y, g: (g / (2 * y),))

SMOOTH = {
    "hill": hill,
    "hill in a loop": hill_in_a_loop,
    "hill by its inverse": lambda p: np.sum(1 / (1 + (p[0] / DOSES) ** p[1])),
    "hill by logarithms": lambda p: np.sum(special.expit(p[1] * (np.log(DOSES) - np.log(p[0])))),
    "weibull": lambda p: np.sum(np.exp(-((p[0] * DOSES * p[1]) ** p[1]))),
    "box-cox": lambda p: np.sum(((p[0] * DOSES) ** p[1] - 1) / p[1]),
    "diffusion": lambda p: np.sum(special.erfc(p[0] / np.sqrt(4 * p[1] * DOSES))),
    "root of a product": lambda p: np.sum(np.sqrt(np.outer(DOSES, [1, 2]) @ p)),
    "logistic tail": lambda p: np.sum(p[0] / (1 + np.exp(-p[0] * (TIMES - p[1])))),
    "gompertz tail": lambda p: np.sum(np.exp(-p[1] * np.exp(-p[0] * TIMES))),
    "ordinal": lambda p: np.sum(np.log(np.diff(special.ndtr((CUTS - p[1]) / p[0])))),
    "ordered logit": lambda p: np.sum(np.log(np.diff(special.expit(p[0] * (CUTS - p[1]))))),
    "censored": lambda p: np.sum(np.log(1 - np.exp(-p[0] * np.array([1, np.inf]) ** p[1]))),
    "dropped branch": lambda p: np.sum(np.where(DOSES > 0, p[1] * np.log(p[0] * DOSES), 0)),
    "sliced row": lambda p: np.sum(np.tanh(TABLE @ p)[1:]),
    "masked row": lambda p: np.sum((TABLE @ p)[KEPT] ** 2),
    "gathered rows": lambda p: np.sum(np.sin(np.einsum("ij,j->i", TABLE, p))[[2, 1]]),
    "overwritten row": overwritten_row,
    "two layers": lambda p: np.nansum(np.tanh(TABLE @ np.outer(p, p)) @ p),
    "missing target": lambda p: np.nanmean((p[0] * DOSES + p[1] - TABLE[:, 0]) ** 2),
    "diagonal": lambda p: np.sum(np.exp(-distances(p[:, None, None], p[:, None]))),
    "diagonal by index": pairs_by_index,
    "scaled sites": lambda p: np.sum(np.exp(-distances(SITES[:, None] / p, SITES / p))),
    "inverse distance": lambda p: np.sum(np.triu(1 / np.abs(p[:, None] - p), 1)),
    "clipped root": lambda p: np.sum(np.sqrt(np.maximum(p - 1, 0))),
    "masked by a product": lambda p: np.sum(np.sqrt((p - 1) * (p > 1))),
    "around a rule": lambda p: np.sum(np.where(p > 1, root(p - 1), 0)),
    "entropy": lambda p: np.sum(special.entr(special.softmax(p[0] * TIMES + p[1]))),
}


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SMOOTH)
def test_both_modes_are_right(name, order):
    assert_smooth(SMOOTH[name], [2.0, 0.7], order)


@pytest.mark.parametrize("name", ["hill in a loop", "sliced row", "diagonal"])
def test_compiled_code_is_too(name):
    function, point = SMOOTH[name], np.array([2.0, 0.7])
    want = tj.hessian(function, backend="numpy")(point)
    np.testing.assert_allclose(tj.hessian(function)(point), want, 1e-9, 1e-12, equal_nan=False)


@pytest.mark.parametrize(
    ("function", "point", "slope"),
    [
        (lambda x: np.cos(np.sqrt(x)), 0, -0.5),
        (lambda x: (1 + np.sqrt(x)) * np.exp(-np.sqrt(x)), 0, -0.5),
        (lambda x: np.sqrt(x) * np.sin(np.sqrt(x)), 0, 1),
        (lambda x: np.cbrt(x) ** 3, 0, 1),
        (lambda x: np.cbrt(x**3), 0, 1),
        (lambda x: np.cbrt(6 * (x - np.sin(x))), 0, 1),
        (lambda x: np.exp(np.log(x)), 0, 1),
        (lambda x: 1 / (1 + 1 / x), 0, 1),
        (lambda x: np.cos(np.sqrt(x) @ np.ones((1, 1))), 0, -0.5),
        (lambda x: np.log(1 + np.exp(x)), 1000, 1),
        (lambda x: np.log(1 / (1 + np.exp(-x))), -1000, 1),
    ],
)
def test_a_limit_is_right_or_nan(function, point, slope):
    assert_right_or_nan(lambda x: np.sum(function(x)), [point], 1, [slope])


def test_a_jacobian_keeps_its_zeros_beside_an_infinite_slope():
    got = tj.jacobian(np.sqrt)(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(got, [[np.inf, 0], [0, 0.25]])


def test_a_nan_that_is_used_stays():
    assert np.isnan(tj.grad(lambda p: np.sum(TABLE @ p))(np.ones(2))[0])


POINT = np.array([2.0, 0.7])
SLOPE = differences(hill, POINT, 1e-6)


def hiding_nans(p):
    return np.nan_to_num(tj.grad(hill)(p))


def branching(p):
    slope = tj.grad(hill)(p)
    return slope if slope[0] > 0 else np.zeros(2)


def in_a_loop(p):
    total = tj.fori_loop(0, 3, lambda k, total: total + hiding_nans(p + 0 * total), np.zeros(2))
    return total / 3 if total[0] > 0 else np.zeros(2)


@pytest.mark.parametrize(
    "function",
    [hiding_nans, branching, in_a_loop, lambda p: tj.vmap(tj.grad(hill))(np.stack([p, p]))[1]],
)
def test_other_code_never_sees_the_first_attempt(function):
    compiled = tj.jit(function)
    for _ in range(2):
        np.testing.assert_allclose(compiled(POINT), SLOPE, 1e-6)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_logged_loop_runs_again_too(backend):
    slope = tj.grad(hill_in_a_while_loop, backend=backend)(POINT)
    np.testing.assert_allclose(slope, differences(hill_in_a_while_loop, POINT, 1e-6), 1e-6)


def test_a_numba_function_runs_again_too():
    slope = tj.grad(hill).to_numba(POINT)
    np.testing.assert_allclose(numba.njit(lambda p: slope(p))(POINT), SLOPE, 1e-6)


def test_a_variable_and_a_pullback_have_the_same_gradient():
    p = tj.Parameter(POINT.copy())
    hill(p).backward()
    np.testing.assert_allclose(p.grad.data, SLOPE, 1e-6)
    np.testing.assert_allclose(tj.vjp(hill, POINT)[1](1.0)[0], SLOPE, 1e-6)


def test_a_pullback_knows_that_its_residuals_move():
    (slope,) = tj.vjp(lambda x: np.cos(np.sqrt(x)), 0.0)[1](1.0)
    assert np.isnan(slope)


@pytest.mark.parametrize("name", ["dropped branch", "clipped root", "around a rule"])
def test_a_dropped_branch_needs_no_second_run(name, monkeypatch):
    runs, finish = [], lowering.finish
    monkeypatch.setattr(lowering, "finish", lambda *args: runs.append(args) or finish(*args))
    assert np.isfinite(tj.grad(SMOOTH[name], backend="numpy")(POINT)).all()
    assert len(runs) == 1
