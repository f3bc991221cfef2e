"""Random operators: their distributions, and when two draws are the same."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import tracejit as tj
from tests.onnx.models import build, saved

X = np.full(4000, 0.3, np.float32)


@pytest.fixture
def load(tmp_path):
    def load(nodes, outputs="y", shape=4000, **params):
        model = build(f"(float[{shape}] x) => ({outputs}) {{ {nodes} }}", **params)
        return tj.onnx.load(saved(tmp_path, model))

    return load


@pytest.mark.parametrize(
    ("node", "law"),
    [
        ("RandomNormal<shape = [4000], mean = 2.0, scale = 3.0>()", stats.norm(2, 3)),
        ("RandomNormalLike<dtype = 11>(x)", stats.norm()),
        ("RandomUniform<shape = [4000], low = -1.0, high = 3.0>()", stats.uniform(-1, 4)),
        ("RandomUniformLike(x)", stats.uniform()),
    ],
)
def test_a_draw_has_its_distribution(node, law, load):
    y = load(f"y = {node}").compile("numpy")({"x": X, "@SEED": 0})["y"]
    assert y.dtype == (np.float64 if "dtype" in node else np.float32)
    assert stats.kstest(y, law.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.06


def test_choices_have_their_chances(load):
    logits = np.float32([[0, 1, -np.inf, 2], [3, 0, 0, -np.inf]])
    graph = load("y = Bernoulli(x)\nk = Multinomial<sample_size = 4000>(w)", "y, k", w=logits)
    y, k = graph.compile("numpy")({"x": X, "@SEED": 0}).values()
    assert (y.mean(), k.dtype) == (pytest.approx(0.3, abs=0.03), np.int32)
    shares = np.mean(k[..., None] == np.arange(4), 1)
    np.testing.assert_allclose(shares, special.softmax(logits, 1), atol=0.03)
    assert not shares[np.isinf(logits)].any()


def test_each_call_node_and_pass_draws_anew(load):
    nodes = """a = RandomNormalLike(x)\nb = RandomNormalLike(x)
        c = Loop(two, "") <body = g (int64 i, bool go) => (bool on, row) {
            on = Identity(go)\nrow = RandomNormalLike(x) }>"""
    graph = load(nodes, "a, b, c", two=2)
    run = pickle.loads(pickle.dumps(graph)).compile()
    rows = np.vstack([y for _ in range(2) for y in run({"x": X}).values()])
    assert np.abs(np.corrcoef(rows) - np.eye(8)).max() < 0.1
    assert (graph.input_names, run.cache_info().misses) == (["x"], 1)
    seeded = {"x": X, "@SEED": 5}
    np.testing.assert_allclose(run(seeded)["c"], graph.compile("numpy")(seeded)["c"], atol=1e-6)


def test_a_compiled_caller_draws_as_a_plain_one_does(load):
    run = load("y = RandomUniformLike(x)").compile("numpy")

    def twice(x):
        return [run({"x": x})["y"] for _ in range(2)]

    results = []
    for function in twice, tj.jit(twice, backend="numpy"):
        np.random.seed(0)
        results.append([*function(X), *function(X)])
    np.testing.assert_array_equal(*results)
    assert len(np.unique(results[0], axis=0)) == 4


@pytest.mark.parametrize("shape", [4000, "n"])
def test_the_backward_half_of_dropout_uses_the_same_mask(shape, load):
    graph = load("y = Dropout(x, ratio, on)", shape=shape, ratio=np.float32(0.25), on=True)
    forward, backward = (half.compile("numpy") for half in graph.split_backward(["ratio"]))
    results = forward({"x": X})
    assert np.mean(results["y"] == 0) == pytest.approx(0.25, abs=0.05)
    assert np.unique(results["y"]) == pytest.approx([0, 0.4])
    np.testing.assert_allclose(backward({**results, "y@GRAD": X})["x@GRAD"], results["y"], 1e-6)


def test_dropout_that_is_switched_off_takes_no_seed(load):
    assert "@SEED" not in str(load("y = Dropout(x, , on)", on=False))


def test_a_seed_can_be_mapped_over_and_must_be_passed_in_a_scan(load):
    run = load("y = RandomUniformLike(x)").compile("numpy")

    def draw(seed):
        return run({"x": X, "@SEED": seed})["y"]

    want = [draw(0), draw(1)]
    np.testing.assert_array_equal(tj.vmap(draw)(np.arange(2)), want)
    np.testing.assert_array_equal(tj.scan(lambda _, k: (0, draw(k)), 0, np.arange(2))[1], want)
    with pytest.raises(tj.TraceError, match="draws random numbers"):
        tj.scan(lambda _, x: (0, run({"x": x})), 0, np.stack([X, X]))
