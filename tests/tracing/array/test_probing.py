"""Layouts that come from the library itself, `overwrite_` options, and layouts that are unknown."""

import numpy as np
import pytest
from scipy import fft, linalg, signal
from scipy.integrate import solve_ivp

import tracejit as tj
from tests.comparison import assert_agrees


def system(n, order="C"):
    rng = np.random.default_rng(n)
    root = rng.normal(size=(n, n))
    return [np.array(x, order=order) for x in (root @ root.T + np.eye(n), rng.normal(size=(n, 6)))]


@pytest.mark.parametrize("n", [7, 40])  # the larger is probed on shorter samples
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: linalg.cholesky(a),
        lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b) * 2,
        lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b),
        lambda a, b: linalg.eigh(a, subset_by_index=(len(a) - 3, len(a) - 1))[1],
        lambda a, b: linalg.solve_banded((2, 3), b.T + np.eye(6)[:, 3:4] * 9, a),
        lambda a, b: linalg.lstsq(b, a)[0],
        lambda a, b: np.linalg.eig(a).eigenvalues,
        lambda a, b: np.linalg.eig(np.triu(a) - np.triu(a, 1).T).eigenvalues,
        lambda a, b: signal.lfilter([1, 2], [1, 0.5], a),
    ],
)
def test_a_write_through_a_flattened_result_lands_as_in_the_library(function, n):
    def observed(a, b):
        result = function(a, b)
        in_memory_order = result.flatten("K")
        result.ravel()[0] = 1
        result.T.reshape(-1)[1] = 2
        return in_memory_order, result

    assert_agrees(observed, lambda: system(n), 1e-7)


def test_a_large_result_is_probed_without_being_made():
    def function(x):
        return np.tile(x, (10**6, 10**6)).strides

    assert tj.jit(function, backend="numpy")(np.ones((1, 2))) == (16 * 10**6, 8)


def test_an_axis_that_is_an_argument_decides_the_layout():
    def observed(a, axis):
        return np.nanquantile(a, [0.2, 0.4, 0.6], axis).flatten("K")

    compiled = tj.jit(observed, backend="numpy")
    for axis in (0, 2):
        arguments = lambda axis=axis: [np.arange(24.0).reshape(2, 3, 4), axis]
        assert_agrees(observed, arguments, compiled=compiled)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [7, 40])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: linalg.cholesky(a, overwrite_a=True),
        lambda a, b: linalg.lu_factor(a, overwrite_a=True)[0],
        lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b, overwrite_b=True),
        lambda a, b: linalg.solve_triangular(a, b[:, 1], overwrite_b=True),
        lambda a, b: fft.dct(b, overwrite_x=True),
    ],
)
def test_an_operand_that_the_library_overwrites_holds_the_result(function, n, order):
    def observed(a, b):
        result = function(a, b)
        result *= 2
        return result

    assert_agrees(observed, lambda: system(n, order))


def test_a_derivative_flows_through_an_overwritten_operand():
    a, b = system(4)

    def loss(x):
        column = 2 * x
        linalg.solve_triangular(a, column, overwrite_b=True)
        return np.sum(column)

    want = [loss(unit) for unit in np.eye(4)]  # it is linear
    np.testing.assert_allclose(tj.grad(loss, backend="numpy")(b[:, 0]), want)


def decays(y):
    return solve_ivp(lambda t, y: -y, (0, 1), y, t_eval=[0.4, 0.5, 1], rtol=1e-9, atol=1e-9).y


def test_an_unknown_layout_serves_where_it_cannot_show():
    def function(y):
        found = decays(y)
        scaled = (found * 2).T.ravel()  # nothing else holds the product
        scaled *= 3
        misfit, copied = found - np.ones((2, 3)), found.copy()
        misfit.ravel()[0] = copied.reshape(-1)[1] = found[1, 1] = 0
        return found.ravel(), np.ascontiguousarray(found), scaled, misfit, copied

    assert_agrees(function, lambda: [np.array([1.0, 2.0])], 1e-6)


def write_to_the_flattened(x):
    x.ravel()[0] = 0
    return x


def write_to_the_original(x):
    flat = x.reshape(-1)
    x[0, 0] = 0
    return flat


def write_to_the_converted(x):
    np.asfortranarray(x)[0] = 0
    return x


@pytest.mark.parametrize(
    "use",
    [
        write_to_the_flattened,
        write_to_the_original,
        write_to_the_converted,
        lambda x: write_to_the_flattened(np.exp(x)),
        lambda x: x.ravel("K"),
        lambda x: x.T.flatten("A"),
        lambda x: x.flags.c_contiguous,
    ],
)
def test_an_unknown_layout_is_refused_where_it_would_show(use):
    with pytest.raises(tj.TraceError, match=r"test_probing\.py.*lies in memory"):
        tj.jit(lambda y: use(decays(y)), backend="numpy")(np.array([1.0, 2.0]))
