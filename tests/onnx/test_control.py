"""Which loops are traced once, and counts that change from call to call."""

import numpy as np
import pytest

import tracejit as tj
from tests.onnx.models import build, saved

X = np.array([1.0, 2.0])


@pytest.fixture
def load(tmp_path):
    def load(body, inputs="", outputs="y", **params):
        node = f"Loop(n, , x) <body = b (int64 i, bool go, a) => (again, {body} }}>"
        model = build(f"(double[2] x{inputs}) => ({outputs}) {{ {outputs} = {node} }}", **params)
        return tj.onnx.load(saved(tmp_path, model))

    return load


def test_a_long_loop_with_a_branch_and_a_reshape_is_listed_once(load):
    body = """next, row) { again = Identity(go)\nearly = Less(i, k)\nrow = Reshape(a, shape)
        next = If(early) <then_branch = t () => (p) { p = Sin(a) },
                          else_branch = e () => (q) { q = Neg(a) }>"""
    graph = load(body, outputs="y, rows", n=1000, k=1, shape=[2, 1])
    assert str(graph).count("sin(") == 1
    y, rows = graph.compile()({"x": X}).values()
    np.testing.assert_allclose(y, -np.sin(X))
    assert rows.shape == (1000, 2, 1)


def test_one_variant_serves_every_count(load):
    run = load("next) { again = Identity(go)\nnext = Add(a, a)", ", int64 n").compile()
    for n in 3, 0, -1, 10:
        assert run({"x": X, "n": np.array(n)})["y"].tolist() == list(X * 2 ** max(n, 0))
    assert run.cache_info().misses == 1


def test_stacked_outputs_follow_the_data(load):
    body = """next, row) { next = Add(a, a)\nrow = ReduceMax<keepdims = 0>(a)
        again = Less(row, limit)"""
    run = load(body, outputs="y, rows", n=4, limit=7.0).compile("numpy")
    for scale, want in (1, [2, 4, 8]), (4, [8]), (0.25, [0.5, 1, 2, 4]), (1, [2, 4, 8]):
        assert run({"x": scale * X})["rows"].tolist() == want


def test_a_loop_fills_a_sequence(tmp_path):
    text = """(double[2] x, int64 n) => (y) { s = SequenceEmpty<dtype = 11>()
        t = Loop(n, , s) <body = b (int64 i, bool go, a) => (again, next) { again = Identity(go)
            k = Cast<to = 11>(i)\nitem = Mul(x, k)\nnext = SequenceInsert(a, item) }>
        y = ConcatFromSequence<axis = 0>(t) }"""
    run = tj.onnx.load(saved(tmp_path, build(text))).compile("numpy")
    for n in 3, 1:
        assert run({"x": X, "n": np.array(n)})["y"].tolist() == [0, 0, 1, 2, 2, 4][: 2 * n]


def test_an_error_in_a_body_comes_only_from_a_pass_that_runs(load):
    body = "next) { again = Identity(go)\nitem = Gather(x, i)\nnext = Add(a, item)"
    run = load(body, ", int64 n").compile()
    assert run({"x": X, "n": np.array(2)})["y"].tolist() == [4, 5]
    with pytest.raises(IndexError):
        run({"x": X, "n": np.array(3)})
    run = load("next) { again = Identity(go)\nnext = Add(a, i)", ", int64 n").compile("numpy")
    assert run({"x": X, "n": np.array(0)})["y"].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"the Add node 1 .* dtypes differ"):
        run({"x": X, "n": np.array(1)})
