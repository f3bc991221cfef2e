"""`brentq`, against SciPy and against the derivatives of roots in closed form."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import struve

import tracejit as tj


@pytest.mark.parametrize(
    "residual", [lambda x, c: x * x * x - c, lambda x, c: c - math.exp(x) * x if x < 2 else -99.0]
)
def test_the_root_is_scipys_at_any_tolerance(residual):
    def roots(c):
        return [brentq(residual, 0, 3, (c,), xtol=xtol) for xtol in (0.3, 1e-3, 2e-12)]

    compiled = tj.jit(roots, backend="numpy")
    for c in (0.0, 0.01, 1.0, 2.7, 11.0):
        assert_allclose(compiled(c), roots(c), rtol=1e-14)
    assert compiled.cache_info().misses == 1


def test_derivatives_are_those_of_the_root():
    def cube_root(c):
        return brentq(lambda x: x**3 - c, 0, c + 1)

    c = np.array([0.5, 8.0])
    assert_allclose(tj.vmap(tj.grad(cube_root))(c), c ** (-2 / 3) / 3)
    third = tj.grad(tj.grad(tj.grad(cube_root)), backend="numpy")
    assert_allclose(third(8.0), 10 / 27 * 8 ** (-8 / 3))


def test_failures_raise_as_in_scipy():
    root = tj.jit(lambda c, n: brentq(lambda x: x**3 - c, 0, 3, maxiter=n), backend="numpy")
    assert_allclose(root(8.0, 100), 2)
    with pytest.raises(ValueError, match="different signs"):
        root(-1.0, 100)
    with pytest.raises(ValueError, match="NaN"):
        root(math.nan, 100)
    with pytest.raises(RuntimeError, match="converge"):
        root(8.0, 2)


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
def test_a_function_with_no_rule_has_roots_but_no_derivative(opaque_airy_and_struve):
    def scaled(c):
        return c * brentq(lambda x: struve(0, x), 4, 6)

    assert tj.jit(scaled, backend="numpy")(2.0) == scaled(2.0)
    with pytest.raises(tj.TraceError, match="struve"):
        tj.grad(lambda c: brentq(lambda x: struve(0, x) - c, 4, 6), backend="numpy")(0.1)


@pytest.mark.parametrize(
    "residual",
    [
        lambda x, a: 1.0 if x > a else -1.0,
        lambda x, a: np.sign(x - a),
        lambda x, a: 0.1 * x + np.where(x > a, 1.0, -1.0),
    ],
)
def test_a_root_at_a_jump_has_a_value_and_no_derivative(residual):
    def root(a):
        return brentq(residual, 0, 2, (a,)) + a

    for a in (0.7, 1.0):
        assert_allclose(tj.jit(root, backend="numpy")(a), 2 * a)
        with pytest.raises(tj.TraceError, match="jumps"):
            tj.grad(root, backend="numpy")(a)


def test_rounding_and_a_loose_tolerance_are_no_jumps():
    single = lambda c: brentq(lambda x: np.float32(x) ** 3 - np.float32(c), 0, 3)
    loose = lambda c: brentq(lambda x: x**3 - c, 0, 3, xtol=0.01)
    for root in (single, loose):
        assert_allclose(tj.grad(root, backend="numpy")(5.0), 5 ** (-2 / 3) / 3, rtol=0.02)
