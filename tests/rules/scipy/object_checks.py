"""Compares a function of one vector with its plain self, and its derivatives with differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracejit as tj
from tests.comparison import assert_agrees


def cases(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def assert_values(function, *arguments, tolerance=1e-9, backend="numpy"):
    """The plain function must not raise."""
    function(*[np.copy(x) for x in arguments])
    assert_agrees(function, lambda: [np.copy(x) for x in arguments], tolerance, backend)


def summed(result):
    if isinstance(result, tuple | list):
        return sum((k + 1) * summed(part) for k, part in enumerate(result))
    flat = np.ravel(result)
    weights = np.cos(np.arange(flat.size))
    return (np.real(flat) + np.imag(flat) / 2) @ weights


def assert_slopes(function, point, order=1, step=1e-6, rtol=1e-5, backend="numpy"):
    """Along one direction. The second order is forward over reverse."""

    def total(x):
        return summed(function(x))

    def along(f):
        return (f(point + step * direction) - f(point - step * direction)) / (2 * step)

    direction = np.random.default_rng(0).uniform(-1, 1, np.shape(point))
    slope = tj.grad(total, backend=backend)
    assert_allclose(np.sum(slope(point) * direction), along(total), rtol=rtol, atol=rtol / 100)
    if order > 1:
        curve = tj.jit(lambda x: tj.jvp(tj.grad(total), (x,), (direction,))[1], backend=backend)
        want = along(slope)
        assert np.isfinite(want).all()
        assert_allclose(curve(point), want, atol=10 * rtol * (np.abs(want).max() + 0.01))


def assert_traces(function, point, tolerance=1e-9, order=1):
    assert_values(function, point, tolerance=tolerance)
    assert_slopes(function, point, order)
