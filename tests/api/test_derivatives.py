"""`jvp`, `vjp`, `jacobian`, `hessian`, `hvp`, `vmap` and `check_grads`, against closed forms."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import tracejit as tj
from tests.comparison import assert_same

RNG = np.random.default_rng(0)
A, X, V = RNG.normal(size=(4, 3)), RNG.normal(size=3), RNG.normal(size=3)
NUMPY = {"backend": "numpy"}


def rosenbrock(x, steep=100.0):
    return np.sum(steep * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_jvp_of_trees_with_aux():
    def f(p, k):
        return {"y": np.sin(p["x"]) * p["c"] * k, "n": np.argmax(p["x"])}, "note"

    result, change, aux = tj.jvp(f, ({"x": X, "c": 2.0}, 3), [{"c": 1, "x": V}, 0.0], has_aux=True)
    assert_same(result, {"y": 6 * np.sin(X), "n": np.argmax(X)})
    assert_same(change, {"y": 6 * np.cos(X) * V + 3 * np.sin(X), "n": np.int64(0)})
    assert aux == "note"


def test_a_pullback_outlives_changes_to_what_its_function_read():
    a, x, seed = A.copy(), X.copy(), np.arange(4.0)
    result, pullback = tj.vjp(lambda x: np.tanh(a @ x), x)
    wanted = A.T @ (seed * (1 - np.tanh(A @ X) ** 2))
    a[:], x[:], result[:] = 0, 0, 0
    assert_same(pullback(seed), (wanted,))
    assert_same(tj.vmap(pullback, **NUMPY)(np.stack([seed, -seed])), (np.stack([wanted, -wanted]),))


def test_a_pullback_takes_and_gives_the_users_own_containers():
    pair = collections.namedtuple("pair", "x scale")
    f = lambda p: pair(p.x * p.scale, p.scale)
    pulled = lambda p: tj.vjp(f, p)[1](pair(V, 1.0))[0]
    for function in (pulled, tj.jit(pulled, **NUMPY)):
        assert_same(function(pair(X, 2.0)), pair(2 * V, X @ V + 1))


def test_vjp_agrees_with_grad_for_complex_arguments():
    z, loss = X + 1j * V, lambda z: np.sum(np.abs(z * z + 1) ** 2)
    both = tj.jit(lambda z: (tj.vjp(loss, z)[1](1.0)[0], tj.grad(loss)(z)), **NUMPY)
    assert_same(*both(z))


@pytest.mark.parametrize("rows", [2, 4], ids=["reverse", "forward"])
def test_jacobian_has_the_results_axes_first(rows):
    def f(x, scale, shift):
        return {"y": (scale * np.tanh(A[:rows] @ x) + shift).reshape(2, -1)}, x[0]

    found, aux = tj.jacobian(f, (0, 1), has_aux=True, **NUMPY)(X, shift=1.0, scale=2.0)
    y = np.tanh(A[:rows] @ X)
    in_x = (2 * (1 - y**2)[:, None] * A[:rows]).reshape(2, -1, 3)
    assert_same((found, aux), ({"y": (in_x, y.reshape(2, -1))}, X[0]))


def test_hessian_and_hvp_serve_scipy():
    assert_allclose(tj.hessian(rosenbrock)(X), optimize.rosen_hess(X), atol=1e-10)
    hessp = tj.hvp(rosenbrock)
    assert_allclose(hessp(X, V, 100.0), optimize.rosen_hess_prod(X, V))
    fit = optimize.minimize(
        tj.value_and_grad(rosenbrock), X, (100.0,), "trust-ncg", jac=True, hessp=hessp
    )
    assert_allclose(fit.x, 1, atol=1e-4)


def test_hessian_of_a_tree():
    found = tj.hessian(lambda p: p["c"] * np.sum(p["x"] ** 3), **NUMPY)({"x": X, "c": 2.0})
    cross = 3 * X**2
    wanted = {"x": {"x": np.diag(12 * X), "c": cross}, "c": {"x": cross, "c": np.float64(0)}}
    assert_same(found, wanted)


def test_vmap_axes():
    def f(p, x, power, *, shift):
        return {"y": (p["w"] @ x + p["b"]) ** power + shift, "shared": 2 * p["w"]}

    biases, xs, shifts = RNG.normal(size=(5, 4)), RNG.normal(size=(3, 5)), np.arange(5.0)
    mapped = tj.vmap(f, ({"b": 0, "w": None}, -1, None), {"y": 1, "shared": None}, **NUMPY)
    found = mapped({"w": A, "b": biases}, xs, 2, shift=shifts)
    assert_same(found, {"y": (A @ xs + biases.T) ** 2 + shifts, "shared": 2 * A})


def test_vmap_nests_and_gives_a_gradient_for_each_example():
    outer = tj.vmap(tj.vmap(tj.grad(lambda a, b: np.sin(a * b)), (None, 0)), (0, None))
    assert_same(outer(X, V), V * np.cos(np.outer(X, V)))


def test_writes_into_a_mapped_argument_land():
    def f(row):
        row[0] += row[1]
        return row.sum()

    a, wanted = A.copy(), A.copy()
    assert_same(tj.vmap(f, 1, **NUMPY)(a), np.array([f(column) for column in wanted.T]))
    assert_same(a, wanted)


def test_vmap_of_loops_that_end_at_different_times():
    def halvings(x, table):
        body = lambda s: (s[0] / 2, s[1] + 1, s[2] + table[s[1]])
        return tj.while_loop(lambda s: s[0] > 1, body, (x, 0, 0.0))

    found = tj.vmap(halvings, (0, None))(np.array([0.5, 8.0, 3.0]), np.array([1.0, 10, 100]))
    assert_same(found, (np.array([0.5, 1, 0.75]), np.array([0, 3, 2]), np.array([0.0, 111, 11])))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tj.vmap(np.add)(X, A), ValueError, "`argument.0` has 3, `argument.1` has 4"),
        (lambda: tj.vmap(np.add, (0, 0, 0))(X, X), ValueError, "in_axes"),
        (lambda: tj.vmap(np.add)(X, 1.0), ValueError, "`argument.1`, which has 0 axes"),
        (lambda: tj.vmap(np.sin, None)(X), ValueError, "nothing to map"),
        (lambda: tj.vmap(np.sin, 0, None)(X), ValueError, "depends on a mapped argument"),
        (lambda: tj.jvp(np.sin, (X,), (V[1:],)), ValueError, "tangent.0"),
        (lambda: tj.jvp(np.sin, (X,), (V, V)), TypeError, "structure"),
        (lambda: tj.vjp(np.sin, X)[1](1.0), ValueError, "cotangent"),
        (lambda: tj.jacobian(np.sin)(X + 0j), TypeError, "complex"),
    ],
)
def test_errors_name_the_leaf_and_the_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert f"test_derivatives.py:{call.__code__.co_firstlineno}" in str(caught.value)


def test_an_integer_array_has_no_tangent():
    with pytest.raises(TypeError, match="int64"):
        tj.jvp(np.sin, (np.arange(3),), (V,))


def test_check_grads_passes_what_is_right_and_finds_what_is_not():
    def in_place(x, c):
        x[1:] *= np.sin(x[:-1]) * c
        return {"x": x, "z": np.exp(1j * x)}

    tj.check_grads(in_place, (X, 2), order=2)
    tj.check_grads(rosenbrock, (np.float32(X),), order=1)
    right_only_once = lambda x: np.sum(tj.stop_gradient(x) * x - tj.stop_gradient(x * x) / 2)
    for mode in ("fwd", "rev"):
        tj.check_grads(right_only_once, (X,), order=1, modes=[mode])
        with pytest.raises(AssertionError, match=f"{mode} of {mode} of"):
            tj.check_grads(right_only_once, (X,), order=2, modes=[mode])
