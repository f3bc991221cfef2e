"""Dropout and batch normalisation: the same results and effects, however they are run."""

import numpy as np
import pytest

import tracejit as tj
from tracejit import nn

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(2, 4, 3, 2))
GAIN, BIAS = RNG.normal(size=(2, 3))


def by_variables(function):
    def run(x, *rest):
        x = tj.Variable(x)
        result = function(x, *rest)
        result.backward()
        return result.data, x.grad.data

    return run


RUNS = pytest.mark.parametrize(
    "differentiate", [tj.value_and_grad, pytest.param(by_variables, marks=pytest.mark.slow)]
)


@RUNS
def test_dropout_draws_anew_on_each_call(differentiate):
    run = differentiate(lambda x, p, rng: np.sum(nn.dropout(x, p, rng)))
    rng, twin = np.random.default_rng(1), np.random.default_rng(1)
    for p in (0.25, 0.25, 0.5):
        factors = (twin.random(X.shape) >= p) / (1 - p)
        value, gradient = run(X, p, rng)
        np.testing.assert_allclose(value, np.sum(X * factors))
        np.testing.assert_allclose(gradient, factors)


def test_dropout_of_nothing_and_of_everything():
    x, rng = X.astype(np.float32), np.random.default_rng(1)
    assert nn.dropout(x, 0, None) is nn.dropout(x, 0.5, None, training=False) is x
    dropped = nn.dropout(x, 1, rng)
    assert dropped.dtype == np.float32 and not dropped.any()


def normalised(x, mean, variance):
    return (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) * GAIN[:, None] + BIAS[:, None]


@RUNS
def test_training_moves_the_running_statistics_once_for_each_call(differentiate):
    running, want = [np.zeros(3), np.ones(3)], np.array([np.zeros(3), np.ones(3)])
    run = differentiate(lambda x: np.sum(WEIGHTS * nn.batch_norm(x, *running, GAIN, BIAS, True)))
    formula = lambda x: np.sum(WEIGHTS * normalised(x, x.mean((0, 2)), x.var((0, 2))))
    for x in (X, X**2):
        value, gradient = run(x)
        want = 0.9 * want + 0.1 * np.array([x.mean((0, 2)), x.var((0, 2), ddof=1)])
        np.testing.assert_allclose(running, want)
        np.testing.assert_allclose(value, formula(x))
        slope = (formula(x + 1e-6 * WEIGHTS) - formula(x - 1e-6 * WEIGHTS)) / 2e-6
        np.testing.assert_allclose(np.sum(gradient * WEIGHTS), slope, rtol=1e-6)


def test_evaluation_reads_the_running_statistics_on_any_axis():
    mean, variance = BIAS.copy(), GAIN**2
    got = nn.batch_norm(X.mT, mean, variance, GAIN, BIAS, axis=-1)
    np.testing.assert_allclose(got.mT, normalised(X, BIAS, GAIN**2))
    np.testing.assert_equal([mean, variance], [BIAS, GAIN**2])


def test_statistics_that_are_carried_through_a_compiled_loop():
    def train(batches, stats):
        for x in batches:
            nn.batch_norm(x, stats["mean"], stats["var"], training=True, momentum=0.5)

    batches = np.random.default_rng(2).normal(size=(40, 4, 3)).astype(np.float32)
    got, want = ({"mean": np.zeros(3), "var": np.ones(3)} for _ in range(2))
    tj.jit(train, backend="numpy")(batches, got)
    train(batches, want)
    np.testing.assert_allclose([*got.values()], [*want.values()], atol=1e-6)


@pytest.mark.slow
def test_second_derivatives_of_batch_norm():
    tj.check_grads(lambda x, gain: nn.batch_norm(x, gain=gain), (X, GAIN), order=2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.dropout(X, 1.5, RNG), ValueError, "between 0 and 1"),
        (lambda: nn.dropout(X, 0.5, 7), TypeError, "NumPy generator"),
        (lambda: nn.batch_norm(X, GAIN), ValueError, "or neither"),
        (lambda: nn.batch_norm(X[:1, :, 0]), ValueError, "only one value"),
        (lambda: nn.batch_norm(X, gain=GAIN[:1]), ValueError, r"gain must have shape \(3,\)"),
        (lambda: nn.batch_norm(X, *np.ones((2, 3), int), training=True), TypeError, "of floats"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
