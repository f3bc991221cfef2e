import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

X, Y = np.array([1.0, -2.0, 3.0]), np.array([0.5, 0.25, 2.0])


def product(x, y):
    return np.sum(x * x * y)


def test_argnums_has_aux_and_keywords():
    assert_same(tj.grad(product, argnums=(1, 0))(X, Y), (X * X, 2 * X * Y))
    assert_same(tj.grad(product, argnums=-1, backend="numpy")(X, Y), X * X)
    assert_same(tj.grad(product, argnums=1, backend="numpy")(y=Y, x=X), X * X)
    f = lambda x: (np.sum(x**2), {"twice": 2 * x, "name": "run", "count": 3})
    aux = {"twice": 2 * X, "name": "run", "count": 3}
    assert_same(tj.grad(f, has_aux=True, backend="numpy")(X), (2 * X, aux))
    assert_same(tj.value_and_grad(f, has_aux=True, backend="numpy")(X), ((14.0, aux), 2 * X))


def test_one_array_passed_twice_is_differentiated_in_one_place():
    assert_same(tj.grad(product, backend="numpy")(X, X), 2 * X * X)


class Pair(NamedTuple):
    w: np.ndarray
    b: float


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    name: str = "dense"

    def __post_init__(self):
        assert self.w.ndim == 1

    def apply(self, x):
        return self.w @ x


def test_a_gradient_has_the_structure_and_dtypes_of_its_argument():
    params = {
        "z": [Pair(X, 2.0), None],
        "a": (Layer(Y), collections.OrderedDict(q=np.float32([1, 2]), p=3)),
    }

    def f(params):
        (pair, _), (layer, rest) = params.values()
        return layer.apply(pair.w) * pair.b + np.sum(rest["q"]) * rest["p"]

    found = tj.grad(f, backend="numpy")(params)
    assert list(found) == ["z", "a"] and found["z"][1] is None
    assert_same(found["z"][0], Pair(2 * Y, X @ Y))
    layer, rest = found["a"]
    assert type(layer) is Layer and layer.name == "dense" and type(rest) is collections.OrderedDict
    assert_same((layer.w, rest), (2 * X, {"q": np.float32([3, 3]), "p": 3.0}))


def test_gradients_nest_to_any_order_and_through_branches():
    f = lambda x: x**5 if x > 0 else -(x**4)
    third = tj.grad(tj.grad(tj.grad(tj.jit(f))), backend="numpy")
    assert [third(2.0), third(-1.0), third(1)] == [240, 24, 60]


def test_an_inner_gradient_holds_the_outer_variable_fixed():
    outer = tj.grad(lambda x: x * tj.grad(lambda y: x * y * y)(2.0), backend="numpy")
    assert [outer(3.0), outer(5.0)] == [24, 40]


def test_a_value_that_escapes_an_inner_gradient_is_still_differentiated():
    def f(x):
        kept = []
        tj.grad(lambda y: kept.append(y**3) or y)(x)
        return kept[0]

    assert tj.grad(f, backend="numpy")(2.0) == 12


def test_stop_gradient():
    f = lambda x: np.sum(x * tj.stop_gradient({"a": x})["a"])
    assert_same(tj.grad(f, backend="numpy")(X), X)
    assert tj.stop_gradient(X) is X


@pytest.mark.parametrize(
    ("f", "argument", "text"),
    [
        (lambda x: x * 2, X, "scalar"),
        (lambda x: (np.sum(x), x), X, "has_aux"),
        (lambda x: None, X, "scalar"),
        (lambda x: np.sum(x > 0), X, "floating-point"),
        (lambda x: np.sum(x["n"] * 1.0), {"n": np.arange(3)}, "0.n"),
        (lambda x: 1.0, "text", "str"),
    ],
)
def test_what_has_no_gradient_is_a_type_error(f, argument, text):
    with pytest.raises(TypeError, match=text):
        tj.grad(f)(argument)


def test_bad_options_are_rejected():
    with pytest.raises(TypeError, match="argnum"):
        tj.grad(product, argnum=1)
    with pytest.raises(TypeError, match="argnums"):
        tj.grad(product, argnums="x")
    with pytest.raises(TypeError, match="does not pass"):
        tj.grad(product, argnums=2)(X, Y)
    with pytest.raises(ValueError, match="backend"):
        tj.jit(product, backend="abacus")
    with pytest.raises(TypeError, match="function"):
        tj.jit(3)


def test_grad_jit_gives_three_functions_with_a_cache_each():
    loss = tj.grad_jit(argnums=1, backend="numpy")(product)
    assert loss(X, Y) == product(X, Y)
    assert_same(loss.value_and_grad(X, Y), (product(X, Y), X * X))
    assert_same([loss.grad(X, Y), loss.grad(Y, X)], [X * X, Y * Y])
    assert [f.cache_info().hits for f in (loss, loss.grad, loss.value_and_grad)] == [0, 1, 0]


class Model:
    def __init__(self, y):
        self.y = y

    @tj.grad_jit(backend="numpy")
    def loss(self, x):
        return product(x, self.y)

    @tj.jit(backend="numpy")
    def step(self, x):
        return x - self.loss.grad(x)


def test_methods_do_not_count_self_and_share_code_between_instances():
    for y in (Y, 3 * Y):
        model = Model(y)
        assert model.loss(X) == Model.loss(model, X) == product(X, y)
        assert_same(model.loss.grad(X), 2 * X * y)
        assert_same(model.step(X), X - 2 * X * y)
    assert model.loss.grad.cache_info().misses == 1
    assert "self.y" in model.loss.explain(X).graph
    assert_same(tj.grad(model.loss, backend="numpy")(X), 2 * X * y)


def test_changes_to_a_differentiated_argument_land():
    def f(params):
        params["w"] *= 2
        params["last"] = params["w"][0]
        return np.sum(params["w"] ** 2)

    params = {"w": X.copy()}
    assert_same(tj.grad(f, backend="numpy")(params), {"w": 8 * X})
    assert_same(params, {"w": 2 * X, "last": np.float64(2)})


def test_a_write_that_a_second_name_would_read_is_refused():
    def loss(a, b):
        a *= 5
        return np.sum(a * b)

    y, step = np.ones(3), tj.value_and_grad(loss, backend="numpy")
    with pytest.raises(tj.TraceError, match="another name"):
        step(y, y)
    assert (y == 1).all()
    assert tj.jit(lambda y: step(y.copy(), y)[0], backend="numpy")(y) == 15
