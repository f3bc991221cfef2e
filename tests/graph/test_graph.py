"""`trace`, and running the graph that it gives."""

import copy
import pickle
from collections import namedtuple

import numpy as np
import pytest

import tracejit as tj

Layer = namedtuple("Layer", "w b")
X = np.arange(6.0).reshape(2, 3)
W = np.linspace(-1, 1, 12).reshape(3, 4)


def test_each_of_many_numbers_is_an_input():
    def weighted(numbers, x):
        return sum(k * number for k, number in enumerate(numbers)) * x

    graph = tj.trace(weighted, [k + 0.5 for k in range(40)], X)
    assert graph.input_names == [*(f"numbers.{k}" for k in range(40)), "x"]
    others = [k * 2.0 for k in range(40)]
    given = dict(zip(graph.input_names, [*others, X], strict=True))
    np.testing.assert_allclose(graph.compile()(given)["out"], weighted(others, X))


def test_inputs_are_named_after_parameters_and_paths():
    def f(p, layers, *rest, scale):
        return (p["w"] * layers[0].w + layers[1] + rest[0]) * scale

    graph = tj.trace(f, {"w": X, "unused": X}, [Layer(X, 1.0), X], 2, scale=X)
    assert graph.input_names == [
        "p.w",
        "p.unused",
        "layers.0.w",
        "layers.0.b",
        "layers.1",
        "rest.0",
        "scale",
    ]
    assert graph.output_names == ["out"]
    assert graph.params == {}


def test_names_that_coincide_are_made_distinct():
    graph = tj.trace(lambda p: p["a.b"] - p["a"]["b"], {"a.b": X, "a": {"b": X}})
    assert graph.input_names == ["p.a.b", "p.a.b_2"]
    np.testing.assert_array_equal(graph.compile()({"p.a.b": 3 * X, "p.a.b_2": X})["out"], 2 * X)


def test_each_leaf_of_the_result_is_an_output_of_its_own():
    graph = tj.trace(lambda x: {"same": x, "more": (x[0], x.sum(), 2.5, x)}, X)
    results = graph.compile()({"x": X})
    assert list(results) == graph.output_names == [f"out{k}" for k in range(5)]
    for got, want in zip(results.values(), [X, X[0], 15.0, 2.5, X], strict=True):
        np.testing.assert_array_equal(got, want)
        assert not np.shares_memory(got, X)


def test_captured_arrays_are_params_that_are_read_on_each_call():
    weights = W.copy()
    graph = tj.trace(lambda x: x @ weights, X)
    run = graph.compile()
    assert graph.input_names == ["x"]
    assert list(graph.params) == ["weights"]
    np.testing.assert_allclose(run({"x": X, "weights": 3 * W})["out"], 3 * X @ W)
    weights *= 2
    np.testing.assert_allclose(run({"x": X})["out"], 2 * X @ W)
    graph.params["weights"] = -W
    np.testing.assert_allclose(run({"x": X})["out"], -X @ W)
    assert run.cache_info().misses == 1


def test_the_attributes_of_a_model_are_params():
    class Model:
        def __init__(self):
            self.layers = [Layer(W, np.ones(4))]

        def __call__(self, x):
            return x @ self.layers[0].w + self.layers[0].b

    assert list(tj.trace(Model().__call__, X).params) == ["self.layers.0.w", "self.layers.0.b"]
    assert list(tj.trace(Model(), X).params) == ["layers.0.w", "layers.0.b"]


def test_compiled_functions_and_python_numbers_are_traced():
    graph = tj.trace(tj.grad(lambda x, k: np.sum(x**2) * k), X.astype(np.float32), 2.0)
    result = graph.compile("numpy")({"x": X.astype(np.float32), "k": 3})["out"]
    np.testing.assert_array_equal(result, 6 * X.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, ValueError, "leaves out the input 'x'"),
        ({"x": X, "y": X}, ValueError, "no input 'y'; it has 'x'"),
        ({"x": X.T}, ValueError, r"'x' must be float64\[2, 3\], not float64\[3, 2\]"),
        ({"x": X.astype(np.float32)}, TypeError, "astype"),
        ({"x": "text"}, TypeError, "an array or a number, not str"),
        (X, TypeError, "a dict of inputs"),
    ],
)
def test_bad_inputs_are_named_also_after_a_good_call(inputs, error, message):
    run = tj.trace(lambda x: x + 1, X).compile("numpy")
    run({"x": X})
    with pytest.raises(error, match=message):
        run(inputs)


def test_both_arms_of_a_python_branch_are_kept():
    def f(x):
        scale = 2.0 if x.sum() > 0 else 3.0
        return x * scale

    run = tj.trace(f, X).compile()
    np.testing.assert_array_equal(run({"x": X})["out"], 2 * X)
    np.testing.assert_array_equal(run({"x": -X})["out"], -3 * X)


def test_a_call_that_leaves_the_traced_path_raises():
    run = tj.trace(lambda x, n: np.ones(n) * x.sum(), X, 2).compile()
    np.testing.assert_array_equal(run({"x": X, "n": 2})["out"], [15, 15])
    with pytest.raises(tj.TraceError, match=r"test_graph.py:\d+ needed a value"):
        run({"x": X, "n": 3})


def test_indices_are_checked():
    with pytest.raises(IndexError):
        tj.trace(lambda x, k: x[k], X, 1).compile()({"x": X, "k": 2})


def test_effects_are_refused_and_do_not_happen(capsys):
    generator, x = np.random.default_rng(0), X.copy()

    def writes(x):
        x += 1
        return x

    for f in writes, lambda x: print(x) or x, lambda x: x + generator.normal():
        with pytest.raises(tj.TraceError, match="a Graph cannot do"):
            tj.trace(f, x)
    np.testing.assert_array_equal(x, X)
    assert generator.normal() == np.random.default_rng(0).normal()
    assert not capsys.readouterr().out


def test_the_functions_own_errors_come_through():
    with pytest.raises(ValueError, match="not aligned"):
        tj.trace(lambda x: x @ x, X)
    with pytest.raises(TypeError, match="no output"):
        tj.trace(lambda x: None, X)


def test_a_compiled_graph_can_be_transformed_and_never_goes_stale():
    weights = W.copy()
    graph = tj.trace(lambda x: x @ weights, X)
    run = graph.compile()
    gradient = tj.grad(lambda x: run({"x": x})["out"].sum())
    np.testing.assert_allclose(gradient(X)[0], W.sum(axis=1))
    graph.params["weights"] = 2 * W
    np.testing.assert_allclose(gradient(X)[0], 2 * W.sum(axis=1))
    run = tj.trace(lambda x: -(x @ weights), X).compile()
    np.testing.assert_allclose(gradient(X)[0], -W.sum(axis=1))
    batched = tj.vmap(lambda x: graph.compile()({**graph.params, "x": x})[graph.output_names[0]])
    np.testing.assert_allclose(batched(np.stack([X, -X])), np.stack([X, -X]) @ (2 * W))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_run_with_params_of_their_own(duplicate):
    def chain(x):
        for _ in range(3):
            x = np.sin(x) if x.sum() > 0 else x
        for k in range(300):  # deeper than Python's stack, and with no period to roll up
            x = x + 1 if k.bit_count() % 2 else x * 0.5
        return np.sum(x @ weights)

    weights = W.copy()
    graph = tj.trace(chain, X)
    whole = graph.append_backward().compile("numpy")
    want = whole({"x": X})
    whole, (forward, backward) = duplicate((whole, graph.split_backward()))
    weights *= 2
    apart = backward.compile("numpy")({**forward.compile("numpy")({"x": X}), "out@GRAD": 1.0})
    for name in "x@GRAD", "weights@GRAD":
        np.testing.assert_array_equal(whole({"x": X})[name], want[name])
        np.testing.assert_allclose(apart[name], want[name])
