"""Loaded models as graphs: symbolic dimensions, params, and both ways to differentiate."""

import pickle

import numpy as np
import pytest

import tracejit as tj
from tests.onnx.models import build, linear, saved

generator = np.random.default_rng(0)

ENCODER = """(double[batch, length, 4] x) => (double loss) {
    shape = Shape<end = 2>(x)
    target = Concat<axis = 0>(shape, heads)
    q = MatMul(x, w)
    split = Reshape(q, target)
    left = Transpose<perm = [0, 2, 1, 3]>(split)
    right = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(left, right)
    weights = Softmax(scores)
    mixed = MatMul(weights, left)
    normal = LayerNormalization(mixed, gain)
    bent = Erf(normal)
    loss = ReduceSum<keepdims = 0>(bent)
}"""


@pytest.fixture
def load(tmp_path):
    return lambda model, **options: tj.onnx.load(saved(tmp_path, model), **options)


@pytest.fixture
def encoder(load):
    return load(build(ENCODER, w=generator.normal(size=(4, 6)), gain=[1, 2.0, 3], heads=[2, -1]))


def rows(count):
    return generator.normal(size=(count, 3)).astype(np.float32)


@pytest.mark.parametrize("batch", ["batch", "?", 5])
def test_a_linear_layer_splits_into_its_closed_forms(batch, load):
    graph = load(linear(batch))
    assert (graph.input_names, graph.output_names, list(graph.params)) == (["x"], ["y"], ["w", "b"])
    forward, backward = graph.split_backward()
    assert sorted(backward.input_names) == ["w", "x", "y@GRAD"]
    run_forward, run_backward = forward.compile(), backward.compile()
    for count in [5] if batch == 5 else [1, 7]:
        x, seed = rows(count), generator.normal(size=(count, 4)).astype(np.float32)
        results = run_forward({"x": x, **graph.params})
        gradients = run_backward({"x": results["x"], "w": results["w"], "y@GRAD": seed})
        w, b = graph.params.values()
        wanted = {"y": x @ w.T + b, "x@GRAD": seed @ w, "w@GRAD": seed.T @ x, "b@GRAD": seed.sum(0)}
        for name, want in wanted.items():
            np.testing.assert_allclose({**results, **gradients}[name], want, atol=1e-5, strict=True)


def test_an_input_that_is_no_residual_passes_on_only_its_shape(load):
    graph = load(linear())
    forward, backward = graph.split_backward(no_grad=["w"])
    assert backward.input_names == ["x@SHAPE", "w", "y@GRAD"]
    results, run = forward.compile("numpy")({"x": rows(6)}), backward.compile("numpy")
    assert results["x@SHAPE"].nbytes == 0
    gradients = run({**results, "y@GRAD": np.ones((6, 4), np.float32)})
    np.testing.assert_allclose(gradients["x@GRAD"], np.ones((6, 4)) @ graph.params["w"], atol=1e-6)
    with pytest.raises(ValueError, match=r"'y@GRAD' must be float32\[6, 4\], not float32\[5, 4\]"):
        run({**results, "y@GRAD": np.ones((5, 4), np.float32)})


@pytest.mark.parametrize("shape", [(1, 1, 4), (1, 3, 4), (2, 1, 4), (3, 2, 4)])
def test_gradients_match_differences_at_every_shape(shape, encoder):
    point = {"x": generator.normal(size=shape), **encoder.params}
    run = encoder.compile("numpy")
    appended = encoder.append_backward().compile("numpy")(point)
    forward, backward = (graph.compile("numpy") for graph in encoder.split_backward())
    apart = backward({**forward(point), "loss@GRAD": 1.0})
    assert list(apart) == list(appended)[1:] == ["x@GRAD", "w@GRAD", "gain@GRAD"]
    for name in "x", "w", "gain":
        move = 1e-6 * generator.normal(size=point[name].shape)
        high, low = (run({**point, name: point[name] + step})["loss"] for step in (move, -move))
        assert np.sum(apart[f"{name}@GRAD"] * move) == pytest.approx((high - low) / 2, rel=1e-5)
        np.testing.assert_allclose(appended[f"{name}@GRAD"], apart[f"{name}@GRAD"])


def test_a_model_and_its_halves_pickle_without_the_file(load, tmp_path):
    text = """(float[n, 3] x) => (float[n, 3] y) {
        z = MeanVarianceNormalization<axes = [1]>(x)
        y = Softmax(z)
    }"""
    graph, x = load(build(text)), rows(2)
    (tmp_path / "model.onnx").unlink()
    results = []
    for halves in graph.split_backward(), pickle.loads(pickle.dumps(graph.split_backward())):
        forward, backward = (half.compile("numpy") for half in halves)
        results.append(backward({**forward({"x": x}), "y@GRAD": x})["x@GRAD"])
    np.testing.assert_array_equal(*results)


def test_a_param_that_sets_a_shape_cannot_change(encoder):
    run, x = encoder.compile(), np.ones((1, 2, 4))
    run({"x": x})
    with pytest.raises(ValueError, match="'heads' sets a shape"):
        run({"x": x, "heads": np.array([-1, 3])})


def test_other_integer_params_can_change(load):
    run = load(build("(float[3] x) => (float y) { y = Gather(x, k) }", k=0)).compile()
    x = np.float32([4, 5, 6])
    assert (run({"x": x}), run({"x": x, "k": -1})) == ({"y": 4}, {"y": 6})
    with pytest.raises(IndexError):
        run({"x": x, "k": 3})


def test_a_symbol_has_one_length_in_a_call(load):
    model = build("(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Add(a, b) }")
    run = load(model).compile("numpy")
    assert run({"a": rows(0), "b": rows(0)})["y"].shape == (0, 3)
    with pytest.raises(ValueError, match=r"'b' must be float32\[n, 3\].*n is 2 in 'a'"):
        run({"a": rows(2), "b": rows(1)})
    assert "b: float32[9, 3]" in repr(load(model, shapes={"a": (9, 3)}))
    for shapes, message in ({"c": (1,)}, "names 'c'"), ({"a": (9, 4)}, "must be"):
        with pytest.raises(ValueError, match=message):
            load(model, shapes=shapes)


def test_a_node_that_does_not_fit_its_inputs_is_named(load):
    model = build("(float[n, m] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=rows(4).T)
    graph = load(model)
    with pytest.raises(ValueError, match=r"MatMul node 0 cannot take \(float32\[3, 4\], float32"):
        graph.compile()({"x": rows(4).T})
    assert graph.compile("numpy")({"x": rows(2)})["y"].shape == (2, 4)
    assert "Not listed" in str(graph)
    with pytest.raises(ValueError, match="pass `shapes`"):
        graph.split_backward()
    assert load(model, shapes={"x": (2, 3)}).split_backward()[1].output_names == [
        "x@GRAD",
        "w@GRAD",
    ]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("y = Add(x, k)", "their dtypes differ"),
        ("y = Sin(k)", "cannot be int64"),
        ("y = Reshape(x, k)", "is not a shape"),
        ("y = Tile(x, huge)", "would have the shape"),
        ("s = SequenceConstruct(x)\ny = Neg(s)", "cannot be a sequence"),
        ("y = SequenceConstruct(x)", "is a sequence, not a tensor"),
    ],
)
def test_a_node_with_no_meaning_is_named_and_the_graph_still_prints(node, cause, load):
    graph = load(build(f"(float[2] x) => (y) {{ {node} }}", k=[-2], huge=[2**61]))
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        graph.compile("numpy")({"x": np.ones(2, np.float32)})
    assert "Not listed" in graph._repr_mimebundle_()["text/plain"]


def test_shapes_and_branches_may_depend_on_an_input(load):
    text = """(double[6] x, int64[2] shape, bool flag) => (double loss) {
        m = Reshape(x, shape)
        y = If(flag) <then_branch = t () => (a) { a = ReduceMax(m, axis) },
                      else_branch = u () => (b) { b = Neg(m) }>
        loss = ReduceSum<keepdims = 0>(y)
    }"""
    graph = load(build(text, axis=[1]))
    run = graph.append_backward().compile()
    cases = [((2, 3), True, [0, 0, 1] * 2), ((3, 2), True, [0, 1] * 3), ((3, 2), False, [-1] * 6)]
    for shape, flag, want in cases:
        results = run({"x": np.arange(6.0), "shape": np.array(shape), "flag": flag})
        assert results["x@GRAD"].tolist() == want
    with pytest.raises(ValueError, match="depend on the contents of an input"):
        graph.split_backward()


def test_the_models_own_functions_are_inlined(load):
    text = """(float[2] x) => (float[2] y) { y = local.Twice<slope = 0.5>(x) }
        <domain: "local", opset_import: ["": 18]>
        Twice<slope>(a) => (c) { b = LeakyRelu<alpha: float = @slope>(a)\nc = Add(b, b) }"""
    assert load(build(text)).compile("numpy")({"x": np.float32([-1, 1])})["y"].tolist() == [-1, 2]


def test_the_listing_keeps_symbols_and_points_to_nodes(load):
    graph = load(linear())
    assert str(graph).startswith("input x: float32[batch, 3]\nparam w: float32[4, 3]\n")
    assert "# model.onnx:0" in str(graph)
    assert r"x\nfloat32[batch, 3]" in graph.to_dot()
    assert "cluster_backward" in graph.split_backward()[1].to_dot()
