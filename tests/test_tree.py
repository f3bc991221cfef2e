"""`tj.tree` on plain values, inside compiled functions and on Variables."""

import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import minimize

import tracejit as tj
from tracejit import tree

Pair = namedtuple("Pair", "w b")


@dataclass
class Model:
    layers: list
    activation: object = None


def sample():
    w = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    return {"z": Model([Pair(w, 6.0)], "relu"), "a": (np.array(7.0), None, np.zeros((0, 2)), 8)}


def interpreted(function):
    return tj.jit(function, backend="numpy")


EVERYWHERE = pytest.mark.parametrize("wrap", [lambda f: f, interpreted], ids=["plain", "traced"])


@EVERYWHERE
def test_ravel_and_back(wrap):
    def doubled(params):
        flat, unravel = tree.ravel(params)
        return flat, unravel(2 * flat)

    flat, back = wrap(doubled)(sample())
    assert (flat.dtype, flat.tolist()) == (np.float64, [*range(9)])
    assert (list(back), back["z"].activation, back["a"][1]) == (["z", "a"], "relu", None)
    w, b, scalar, empty, count = tree.leaves(back)
    assert (w.dtype, w.tolist(), empty.shape) == (np.float32, [[0, 2, 4], [6, 8, 10]], (0, 2))
    assert [type(x) for x in (b, scalar, count)] == [np.float64, np.ndarray, np.float64]
    assert (b, scalar, count) == (12, 14, 16)


@EVERYWHERE
def test_map_matches_dicts_by_key(wrap):
    subtract = wrap(lambda a, b: tree.map(np.subtract, a, b))
    first, second = {"x": 5.0, "y": [np.ones(2), None]}, {"y": [np.arange(2), None], "x": 1.0}
    np.testing.assert_equal(subtract(first, second), {"x": 4, "y": [[1, 0], None]})
    with pytest.raises(TypeError, match="same structure"):
        subtract(first, {"x": 1.0})


def test_named_parameters_go_to_scipy_even_from_an_integer_start():
    flat, unravel = tree.ravel({"slope": np.zeros(2, int), "offset": 0})

    @tj.value_and_grad
    def loss(vector):
        p = unravel(vector)
        return np.sum((p["slope"] - [0.5, 2]) ** 2) + (p["offset"] - 0.25) ** 2

    fit = pickle.loads(pickle.dumps(unravel))(minimize(loss, flat, jac=True).x)
    np.testing.assert_allclose([*fit["slope"], fit["offset"]], [0.5, 2, 0.25], atol=1e-6)
    assert loss.cache_info().misses == 1


def test_a_compiled_function_follows_another_unravel_and_the_functions_in_it():
    gain = np.ones(1)

    @interpreted
    def first(vector):
        model = unravel(vector)
        return model.activation(model.layers[0])

    activation, vector = lambda x: gain * x, np.arange(1.0, 4.0)
    for cut in (1, 2, 2):
        gain = gain + 1
        unravel = tree.ravel(Model(np.split(vector, [cut]), activation))[1]
        np.testing.assert_equal(first(vector), gain * vector[:cut])
    assert first.cache_info().misses == 2


def test_unravel_under_transforms():
    flat, unravel = tree.ravel({"w": np.array([1.0, 2.0]), "b": 3.0})
    product = lambda vector: np.prod(tree.ravel(tree.map(np.sin, unravel(vector)))[0])
    tj.check_grads(product, (flat,), order=2)
    draws = tj.vmap(unravel, backend="numpy")(np.stack([flat, -flat]))
    np.testing.assert_equal(draws, {"w": [[1, 2], [-1, -2]], "b": [3, -3]})


def test_nothing_shares_memory_and_complex_leaves_stay_complex():
    w = np.ones(2)
    flat, unravel = tree.ravel(w)
    assert not np.shares_memory(flat, w) and not np.shares_memory(unravel(flat), flat)
    assert unravel([3, 4]).tolist() == [3, 4]
    flat, unravel = tree.ravel([w, 1j])
    assert [x.dtype.kind for x in unravel(flat)] == ["f", "c"]
    flat, unravel = tree.ravel({"a": None})
    assert (flat.shape, unravel(flat)) == ((0,), {"a": None})


def test_variables_are_leaves():
    params = {"w": tj.Parameter([1.0, 2.0]), "b": tj.Parameter(3.0)}
    flat, unravel = tree.ravel(params)
    sum(np.sum(x**2) for x in tree.leaves(unravel(flat))).backward()
    np.testing.assert_equal(tree.map(lambda p: p.grad.data, params), {"w": [2, 4], "b": 6})


@EVERYWHERE
def test_a_series_is_one_leaf(wrap):
    series = pytest.importorskip("pandas").Series([1.0, 2.0], ["a", "b"])
    assert wrap(lambda t: tree.map(lambda s: s["b"], t))([series]) == [2]


def test_bad_arguments():
    _, unravel = tree.ravel(np.ones(2))
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
        unravel(np.ones(3))
    with pytest.raises(TypeError, match="vector is complex"):
        unravel(np.ones(2, complex))
    with pytest.raises(TypeError, match=r"`tree\.names` is not a number"):
        tree.ravel({"names": np.array(["a"])})
