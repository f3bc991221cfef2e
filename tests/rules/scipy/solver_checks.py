"""Compares a function that holds a solver with its plain self, and with differences of that."""

import numpy as np
from numpy.testing import assert_allclose

import tracejit as tj
from tests.transforms.exact_points import differences


def assert_differentiates(function, point, step=1e-5, rtol=1e-5, order=1, backend=None):
    point = np.array(point, float)
    value, gradient = tj.value_and_grad(function, backend=backend)(point)
    want = differences(function, point, step)
    assert_allclose(value, function(point), rtol=rtol)
    assert_allclose(gradient, want, rtol=rtol, atol=rtol * np.abs(want).max())
    if order > 1:
        want = differences(lambda x: differences(function, x, 100 * step), point, 100 * step)
        got = tj.hessian(function, backend=backend)(point)
        assert_allclose(got, want, rtol=100 * rtol, atol=100 * rtol * np.abs(want).max())


def assert_forward_and_batched(function, point, backend=None):
    point = np.array(point, float)
    slope = tj.grad(function, backend=backend)
    along = tj.jit(lambda x: tj.jvp(function, (x,), (x[::-1],))[1], backend=backend)
    assert_allclose(along(point), slope(point) @ point[::-1], rtol=1e-6)
    points = np.array([point, 1.01 * point])
    total = tj.grad(lambda xs: tj.vmap(function)(xs).sum(), backend=backend)
    assert_allclose(total(points), [slope(x) for x in points], rtol=1e-6, atol=1e-12)
