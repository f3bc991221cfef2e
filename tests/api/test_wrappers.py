"""Every wrapper keeps its function's looks, and pickles wherever the plain function would."""

import copy
import functools
import inspect
import pickle
import sys
import types

import cloudpickle
import numpy as np
import pytest

import tracejit as tj

X = np.array([1.0, 2.0])

SOURCE = '''
import functools, numpy as np, tracejit as tj
grad_jit = tj.grad_jit(backend="numpy")

def logged(f):
    return functools.wraps(f)(lambda x: f(x))

@grad_jit
def cubes(x):
    return np.sum(x**3)

@grad_jit
@logged
@tj.checkpoint
def stacked(x):
    return np.sum(x**3)

@grad_jit
def recursive(x, depth=2):
    return recursive(x * x, depth - 1) if depth else np.sum(x)

@tj.custom_vjp
def backward(x):
    return np.sum(x)

backward.defvjp(lambda x: (backward(x), x), lambda x, g: (7 * x * g,))

@tj.custom_jvp
def forward(x):
    return np.sum(x)

forward.defjvps(lambda t, result, x: 5 * np.sum(t))

class Model:
    def __init__(self):
        self.scale, self.own = 2.0, tj.grad(self.loss, backend="numpy")

    @grad_jit
    def loss(self, x):
        """Scaled squares."""
        return self.scale * np.sum(x * x)

    @grad_jit
    @classmethod
    def of_class(cls, x):
        return np.sum(x * x)

    @staticmethod
    @grad_jit
    def static(x):
        return np.sum(x * x)

GRADIENTS = [
    (cubes.grad, [3, 12]),
    (stacked.grad, [3, 12]),
    (recursive.grad, [4, 32]),
    (grad_jit(backward).grad, [7, 14]),
    (grad_jit(forward).grad, [5, 5]),
    (Model().loss.grad, [4, 8]),
    (Model().own, [4, 8]),
    (Model.of_class.grad, [2, 4]),
    (Model.static.grad, [2, 4]),
    (tj.jacobian(cubes, backend="numpy"), [3, 12]),
    (functools.partial(tj.hvp(cubes, backend="numpy"), np.ones(2)), [6, 12]),
    (tj.vmap(cubes.grad, backend="numpy"), [3, 12]),
]
'''


@pytest.fixture
def module(monkeypatch):
    made = types.ModuleType("a_users_module")
    monkeypatch.setitem(sys.modules, made.__name__, made)
    exec(SOURCE, vars(made))
    return made


def by_name(item, protocol=None):
    return pickle.loads(pickle.dumps(item, protocol))


@pytest.mark.parametrize("clone", [by_name, functools.partial(by_name, protocol=2), copy.deepcopy])
def test_a_copy_computes_the_same(module, clone):
    for gradient, expected in module.GRADIENTS:
        np.testing.assert_equal(clone(gradient)(X), expected)


def test_what_has_a_name_is_unpickled_as_itself_and_so_keeps_its_cache(module):
    for wrapper in (module.cubes, module.cubes.grad, module.backward, module.Model.loss):
        assert by_name(wrapper) is wrapper


def test_a_notebooks_functions_travel_by_value(module):
    cloudpickle.register_pickle_by_value(module)
    try:
        pickled = [cloudpickle.dumps(pair) for pair in module.GRADIENTS]
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    vars(module).clear()
    for gradient, expected in map(pickle.loads, pickled):
        np.testing.assert_equal(gradient(X), expected)


def test_a_method_keeps_its_looks(module):
    model = module.Model()
    for method in (model.loss, model.loss.grad):
        assert (method.__name__, method.__doc__) == ("loss", "Scaled squares.")
        assert str(inspect.signature(method)) == "(x)" and method.__self__ is model


def test_hvp_has_the_signature_of_its_calls():
    def f(x, count, v=1.0):
        return v * np.sum(x[:count] ** 3)

    product = tj.hvp(f, static_argnames="count", backend="numpy")
    assert str(inspect.signature(product)) == "(x, v_, /, count, v=1.0)"
    np.testing.assert_equal(product(X, X, 1, v=2.0), [12, 0])
