"""Loops whose lengths are arguments: one guard stands for their index checks."""

import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj

SOURCE = np.random.default_rng(0).normal(size=(30, 30))


def relaxed(source, n):
    u = np.zeros(source.shape)
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j])
    return np.sum(u**2)


@pytest.mark.parametrize("transform", [tj.jit, tj.value_and_grad])
def test_no_check_is_left_in_the_loops(transform):
    graph = transform(relaxed).explain(SOURCE, 30).graph
    assert "IndexError" not in graph
    assert "OverflowError" not in graph


def test_every_size_that_fits_shares_one_step():
    step, direction = tj.value_and_grad(relaxed), np.cos(SOURCE)
    for n in (28, 30, 11, 2, 0):
        value, gradient = step(SOURCE, n)
        assert_allclose(value, relaxed(SOURCE, n), rtol=1e-12)
        up, down = (relaxed(SOURCE + h * direction, n) for h in (0.5, -0.5))
        assert_allclose(np.vdot(gradient, direction), up - down, rtol=1e-9)
    assert step.cache_info().misses == 1


@pytest.mark.parametrize("transform", [tj.jit, tj.grad])
def test_a_size_that_does_not_fit_raises_at_the_users_line(transform):
    step = transform(relaxed)
    expected = step(SOURCE, 30)
    with pytest.raises(IndexError, match="index 30 is out of bounds for axis 1") as caught:
        step(SOURCE, 31)
    assert traceback.extract_tb(caught.tb)[-1].lineno == relaxed.__code__.co_firstlineno + 4
    assert_allclose(step(SOURCE, 30), expected, rtol=1e-12)


def test_a_size_outside_the_guard_may_still_be_valid():
    def corner(a, rows, columns):
        total = 0.0
        for i in range(rows):
            for j in range(columns):
                total = 0.5 * total + a[i, j]
        return total

    step = tj.jit(corner)
    for sizes in ((30, 30), (1000, 0), (-3, 30), (20, 25)):
        assert_allclose(step(SOURCE, *sizes), corner(SOURCE, *sizes), rtol=1e-12)
    assert step.cache_info().misses == 2
