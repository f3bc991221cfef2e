"""Draws in a loop that is traced once are the numbers that plain Python would have drawn."""

import random

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.tracing.control.once import X, size_of_trace


def one_stream(x, rng, steps):
    level = 0
    for k in range(steps):
        level = 0.9 * level + rng.normal(x[k], 2.0)
        for _ in range(20):
            level += rng.standard_normal((2, 3))[1, 2] / 20
    return level + rng.random()


def several_methods(x, rng, steps):
    y = x.copy()
    for _ in range(steps):
        where = rng.choice(len(x))
        if rng.uniform(0, 2) < y[where]:
            y[where] /= 2
        y[:3] += rng.gamma(2.0, size=3)
    return y


def in_a_comprehension(x, rng, steps):
    return np.array([x[k] * rng.uniform(-1, 1, 2) for k in range(steps)])


def from_a_seed(x, rng, steps):
    own = np.random.default_rng(3)
    return sum(x[k] * own.integers(10) + own.random() for k in range(steps))


def on_some_paths(x, rng, steps):
    return sum(rng.random() if x[k] > 0 else 0.5 for k in range(steps))


def until_a_break(x, rng, steps):
    for k in range(steps):  # noqa: B007
        if rng.random() < 0.02:
            break
    return x[k]


ONCE = [one_stream, several_methods, in_a_comprehension, from_a_seed]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("function", [*ONCE, on_some_paths, until_a_break])
def test_the_stream_is_numpys(function, make):
    compiled, mine, theirs = tj.jit(function, backend="numpy"), make(0), make(0)
    for steps in (51, 51, 60):
        assert_same(compiled(X, mine, steps), function(X, theirs, steps))
    assert mine.random() == theirs.random()


@pytest.mark.parametrize("function", ONCE)
def test_the_trace_does_not_grow(function):
    sizes = {size_of_trace(function, X, np.random.default_rng(0), n) for n in (60, 100)}
    assert len(sizes) == 1


def test_the_global_generators():
    def f(x):
        total = 0.0
        for value in x:
            total += value * np.random.randn() + random.gauss(0.0, 1.0)
        return total

    found = []
    for function in (f, tj.jit(f)):
        np.random.seed(1), random.seed(1)
        found.append([function(X), function(X), np.random.rand(), random.random()])
    assert_same(*found)


def test_a_size_that_changes():
    def f(x, rng, n):
        return sum(np.sum(rng.random(n)) * value for value in x)

    compiled, mine, theirs = tj.jit(f), np.random.default_rng(0), np.random.default_rng(0)
    for n in (2, 3, 2):
        assert_same(compiled(X, mine, n), f(X, theirs, n))
