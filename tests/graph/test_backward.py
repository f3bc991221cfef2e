"""`append_backward` and `split_backward` against `vjp`, closed forms, and counts of residuals."""

import numpy as np
import pytest
from scipy import special

import tracejit as tj

pytestmark = pytest.mark.usefixtures("opaque_airy_and_struve")

generator = np.random.default_rng(0)
X, W, V = (generator.normal(size=shape) for shape in [(50, 3), (3, 8), (8, 2)])


def network(x, w, v):
    return np.tanh(x @ w) @ v


def recurrence(x, w, v):
    return tj.scan(lambda h, row: (np.tanh(h + row @ w), h @ v), np.zeros(8), x)


def python_loop(x, w, v):
    h = w[0]
    for row in x:
        h = np.sin(h + row @ w)
    return h @ v


def open_ended(x, w, v):
    return tj.while_loop(lambda y: np.sum(y**2) < 1e4, lambda y: 1.5 * y + v[0, 0], x @ w)


@tj.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

PROGRAMS = [
    network,
    recurrence,
    python_loop,
    open_ended,
    lambda x, w, v: tj.checkpoint(network)(x, w, v),
    lambda x, w, v: doubled_gradient(x @ w) ** 2,
    lambda x, w, v: (x, x, np.sort(w, axis=None), 3.0),
    lambda x, w, v: np.linalg.solve(v.T @ v, x[:2] @ w),
    lambda x, w, v: np.abs(np.fft.fft(x @ w)),
]


def residuals(backward):
    return [name for name in backward.input_names if not name.endswith("@GRAD")]


@pytest.mark.parametrize("f", PROGRAMS)
def test_the_two_halves_give_the_vector_jacobian_product(f):
    graph = tj.trace(f, X, W, V)
    forward, backward = graph.split_backward()
    results = forward.compile("numpy")({"x": X, "w": W, "v": V})
    seeds = {f"{k}@GRAD": np.cos(results[k]) for k in graph.output_names}
    assert backward.input_names == [*residuals(backward), *seeds]
    assert set(forward.output_names) == {*graph.output_names, *residuals(backward)}
    got = backward.compile("numpy")({**{k: results[k] for k in residuals(backward)}, **seeds})

    def projected(*args):
        outputs = f(*args)
        pairs = zip(outputs if type(outputs) is tuple else [outputs], seeds.values(), strict=True)
        return sum(np.sum(output * seed) for output, seed in pairs)

    assert list(got) == ["x@GRAD", "w@GRAD", "v@GRAD"]
    wanted = tj.grad(projected, (0, 1, 2), backend="numpy")(X, W, V)
    for gradient, want in zip(got.values(), wanted, strict=True):
        np.testing.assert_allclose(gradient, want, rtol=1e-10, atol=1e-12)


def test_the_halves_compile_apart_and_residuals_are_copies():
    forward, backward = tj.trace(lambda x: np.tanh(x @ W), X).split_backward()
    assert list(forward.params) == ["W"]
    assert backward.params == {}
    x, seed = X.copy(), np.ones((50, 8))
    results = forward.compile()({"x": x})
    x[:] = 0
    gradients = backward.compile()({**results, "out@GRAD": seed})
    np.testing.assert_allclose(gradients["W@GRAD"], X.T @ (1 - np.tanh(X @ W) ** 2))


@pytest.mark.parametrize(
    ("f", "no_grad", "count"),
    [
        (lambda x, w, v: x @ w + v[:, 0], (), 2),
        (lambda x, w, v: x @ w, ["x"], 1),
        (lambda x, w, v: 2 * x + w.sum(), (), 0),
        (lambda x, w, v: np.sin(np.exp(np.cos(x)) * x) ** 3, (), 1),
        (network, (), 4),
        (network, ["x", "w"], 1),
        (lambda x, w, v: tj.checkpoint(network)(x, w, v), (), 3),
    ],
)
def test_residuals_are_few(f, no_grad, count):
    assert len(residuals(tj.trace(f, X, W, V).split_backward(no_grad)[1])) == count


def test_no_product_of_the_forward_pass_is_repeated():
    _, backward = tj.trace(network, X, W, V).split_backward()
    assert str(backward).count("contract") == 4


def test_an_input_may_be_called_out():
    forward, backward = tj.trace(lambda out: np.sin(out), X).split_backward()
    results = forward.compile("numpy")({"out": X})
    np.testing.assert_allclose(results["out"], np.sin(X))
    gradients = backward.compile("numpy")({**results, "out@GRAD": np.ones_like(X)})
    np.testing.assert_allclose(gradients["out@GRAD"], np.cos(X))


def loss(x, labels, unused):
    return np.sum((x @ W)[np.arange(50), labels]), np.argmax(x)


def test_append_backward_adds_a_gradient_for_each_float_input_and_param():
    inputs = {"x": X, "labels": np.arange(50) % 8, "unused": V.astype(np.float32)}
    graph = tj.trace(loss, *inputs.values())
    training = graph.append_backward()
    assert graph.output_names == ["out0", "out1"]
    assert training.output_names == ["out0", "out1", "x@GRAD", "unused@GRAD", "W@GRAD"]
    assert training.params is graph.params
    results = training.compile()(inputs)
    np.testing.assert_allclose(results["x@GRAD"], W.T[inputs["labels"]])
    np.testing.assert_allclose(results["W@GRAD"], X.T @ np.eye(8)[inputs["labels"]])
    np.testing.assert_array_equal(results["unused@GRAD"], 0 * inputs["unused"], strict=True)
    assert graph.append_backward({"x", "unused"}).output_names[2:] == ["W@GRAD"]
    assert graph.append_backward("unused").output_names[2:] == ["x@GRAD", "W@GRAD"]
    assert graph.split_backward()[1].input_names[-1] == "out0@GRAD"


def test_a_graph_of_gradients_can_be_differentiated_again():
    forward, backward = tj.trace(lambda x: x**4, 2.0).append_backward().split_backward()
    results = forward.compile("numpy")({"x": 2.0})
    seeds = {"out@GRAD": 0.0, "x@GRAD@GRAD": 1.0}
    assert results["x@GRAD"] == 32
    assert backward.compile("numpy")({**results, **seeds}) == {"x@GRAD": 48}


def test_misuse_is_reported_at_once():
    graph = tj.trace(network, X, W, V)
    with pytest.raises(TypeError, match=r"scalar loss.*float64\[50, 2\]"):
        graph.append_backward()
    with pytest.raises(ValueError, match=r"no_grad names 'q'.*'x', 'w', 'v'"):
        graph.split_backward(["q"])
    with pytest.raises(ValueError, match="already has the output 'x@GRAD'"):
        tj.trace(lambda x: x.sum(), X).append_backward().append_backward()


def test_a_param_that_went_to_a_function_with_no_rule_has_no_gradient():
    table, x = np.array([0.1, 0.2]), np.ones(2)
    graph = tj.trace(lambda x: np.sum(x * special.airy(2 * table)[0]), x)
    model = graph.compile("numpy")
    through_a_call = tj.grad(lambda table: model({"x": x, "table": table})["out"])
    training = graph.append_backward().compile()
    for ask in lambda: training({"x": x}), graph.split_backward, lambda: through_a_call(table):
        with pytest.raises(tj.TraceError, match=r"test_backward.py:\d+ .* respect to `table`"):
            ask()
    wanted = special.airy(2 * table)[0]
    np.testing.assert_allclose(
        graph.append_backward(["table"]).compile()({"x": x})["x@GRAD"], wanted
    )
    slopes = tj.vmap(tj.grad(lambda x: model({"x": x})["out"]))(np.ones((3, 2)))
    np.testing.assert_allclose(slopes, [wanted] * 3)
