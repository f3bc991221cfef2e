"""TRACEJIT_DEBUG_NANS names the line marked `culprit` in each function."""

import numpy as np
import pytest

import tracejit as tj
from tracejit.runtime import nans

X = np.array([4.0, -1.0, 9.0])


@pytest.fixture(autouse=True)
def setting(monkeypatch):
    monkeypatch.setenv("TRACEJIT_DEBUG_NANS", "1")


def blames(cause):
    return pytest.raises(FloatingPointError, match=rf"test_nans.py:\d+ {cause}.*\n.*# culprit$")


def forward(x):
    y = np.log(x)  # culprit
    z = np.exp(y.astype(np.float32)) * 1j
    return np.max(np.abs(z) + np.sqrt(x))


def after_a_dropped_nan(x):
    harmless = np.log(x)
    y = np.sqrt(x - 5)  # culprit
    return np.where(x > 5, harmless, y)[1:].sum()


def python_loop(x):
    for _ in range(200):
        x = x * 0.9
        x = x + 0 * np.sqrt(x * x - 1e-6)  # culprit
    return x.sum()


def nested_loops(x):
    def body(state):
        return state[0] + 1, np.log(state[1])  # culprit

    def step(carry, row):
        grown = tj.while_loop(lambda state: state[0] < 4, body, (0, carry + row * row))[1]
        return tj.cond(row > 0, lambda: 2 * grown, lambda: grown), None

    return tj.scan(step, 0.0, x)[0]


def constant(x):
    return np.where(x > 0, x, np.nan).sum()  # culprit


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("f", [forward, after_a_dropped_nan, python_loop, nested_loops, constant])
def test_the_forward_pass(f, backend):
    with blames("made a NaN in the forward pass"):
        tj.jit(f, backend=backend)(X)


def infinite_slopes(x):
    y = x - x * 1.5  # culprit
    return np.sum(np.sqrt(y))


def backward_in_a_loop(x):
    def step(carry, row):
        y = carry - carry * row  # culprit
        return np.sqrt(y), None

    return tj.scan(step, x[0] + 1, np.array([0.5, 1.0]))[0]


def test_the_backward_pass_also_on_a_warm_call():
    gradient = tj.grad(infinite_slopes)
    assert np.isfinite(gradient(-np.ones(3))).all()
    with blames("made a NaN in its derivative"):
        gradient(np.zeros(3))
    assert np.isfinite(gradient(-np.ones(3))).all()


def test_the_backward_pass_of_a_loop():
    with blames("made a NaN in its derivative"):
        tj.grad(backward_in_a_loop)(X)


@pytest.mark.parametrize("has_aux", [False, True])
def test_a_loss_that_is_nan_under_a_finite_gradient(has_aux):
    def f(x):
        loss = np.log(x).sum()  # culprit
        return (loss, x) if has_aux else loss

    gradient = tj.grad(f, has_aux=has_aux, backend="numpy")
    np.testing.assert_equal(gradient(np.ones(1)), ([1], [1]) if has_aux else [1])
    with blames("made a NaN in the forward pass"):
        gradient(-np.ones(1))


def test_a_nan_that_was_passed_in():
    def f(x):
        return 2 * x  # culprit

    with blames("read a NaN that was in an argument"):
        tj.jit(f)(np.array([1, np.nan]))
    with pytest.raises(FloatingPointError, match="returns a NaN that was in an argument"):
        tj.jit(lambda x: x.copy())(np.array([np.nan]))


def test_a_nan_that_reaches_no_result_is_no_error():
    value, gradient = tj.value_and_grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(X)
    assert value == 5 and np.isfinite(gradient).all()


def test_when_off_the_step_is_untouched(monkeypatch):
    monkeypatch.setenv("TRACEJIT_DEBUG_NANS", "0")
    assert nans.watched(print, None) is print
    assert np.isnan(tj.jit(forward)(X))
