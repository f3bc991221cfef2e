"""Under a derivative, `is` answers as in the plain function, and derivatives stay partial."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import tracejit as tj

X = np.array([0.5, 2.0])
both = functools.partial(tj.value_and_grad, backend="numpy")


def kernel(x, y):
    return np.sum(np.sin(x) * y) + (1.0 if x is y else 0.0)


FORMS = {
    "passed twice": lambda x, y: both(kernel)(x, y),
    "captured": lambda x, y: both(lambda a: kernel(a, y))(x),
    "in a dict": lambda x, y: both(lambda p, q: kernel(p["x"], q))({"x": x}, y),
    "inside jit": tj.jit(lambda x, y: tj.value_and_grad(kernel)(x, y), backend="numpy"),
    "vjp": lambda x, y: (found := tj.vjp(kernel, x, y))[:1] + found[1](1.0)[:1],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_one_array_with_two_names(form):
    for y in (X, X.copy(), X):
        value, gradient = form(X, y)
        np.testing.assert_allclose(value, kernel(X, y))
        gradient = gradient["x"] if isinstance(gradient, dict) else gradient
        np.testing.assert_allclose(gradient, np.cos(X) * X)


def test_one_compiled_function_tells_the_two_calls_apart():
    compiled = both(kernel, argnums=(0, 1))
    for x, y in ((0 * X,) * 2, (X, X.copy()), (X, X), (X, 2 * X)):
        value, gradients = compiled(x, y)
        np.testing.assert_allclose(value, kernel(x, y))
        np.testing.assert_allclose(gradients, [np.cos(x) * y, np.sin(x)])


def test_forward_mode_and_second_order():
    def f(x, y):
        return np.sum(x**2 * y) * (2 if x is y else 1)

    np.testing.assert_allclose(tj.jvp(f, (X, X), (X, 0 * X)), [f(X, X), 2 * f(X, X)])
    np.testing.assert_allclose(tj.hessian(f, backend="numpy")(X, X), np.diag(4 * X))


def test_a_short_cut_loses_no_derivative():
    np.testing.assert_allclose(both(lambda x, y: x @ x if x is y else x @ y)(X, X)[1], X)
    state = SimpleNamespace(x=X, value=X @ X)

    def loss(x):
        if x is not state.x:
            state.x, state.value = x, x @ x
        return state.value

    compiled = both(loss)
    for _ in range(3):
        np.testing.assert_allclose(compiled(X)[1], 2 * X)


def test_code_with_no_source_is_refused_if_it_matters():
    with pytest.raises(tj.TraceError, match="cannot be rewritten"):
        both(eval("lambda x, y: x @ y + (x is y)"))(X, X)
    np.testing.assert_allclose(both(eval("lambda x, y: x @ y + (x is sum)"))(X, X)[1], X)


@pytest.mark.parametrize("term", [lambda v: v if v > 0 else 0 * v, lambda v: np.maximum(v, 0)])
def test_an_is_that_counts_only_at_other_points_is_no_short_cut(term):
    def f(x, y):
        return np.sum(x**2) + (x is y) * term(x[0])

    step = tj.value_and_grad(f, backend="numpy")
    for x in (-np.ones(2), -2 * np.ones(2), np.ones(2)):
        assert step(x, x)[0] == f(x, x)
