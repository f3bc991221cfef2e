import numpy as np
import pytest

from tracejit import ops
from tracejit.ir import ArrayType, build_graph, current_builder, format_graph
from tracejit.transforms.simplify import simplify

F8 = np.dtype(np.float64)
AWKWARD = [0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 5e-324, 1e308, np.inf, -np.inf, np.nan]


def simplified(body, *shapes, derived=False):
    def marked(*inputs):
        current_builder().derived = derived
        return body(*inputs)

    graph = build_graph(marked, [ArrayType(shape, F8) for shape in shapes])
    return graph, simplify(graph)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_the_users_arithmetic_keeps_its_bits(name):
    def body(x):
        others = [x, ops.apply("negative", x), *AWKWARD]
        pairs = [pair for y in others for pair in ((x, y), (y, x))]
        once = [ops.apply(name, *pair) for pair in pairs]
        return once + [ops.apply(name, y, 3.0) for y in once]

    x = np.array(AWKWARD)
    before, after = (ops.interpret(graph, [x]) for graph in simplified(body, x.shape))
    for want, got in zip(before, after, strict=True):
        np.testing.assert_array_equal(got, want)
        assert np.all((np.signbit(got) == np.signbit(want)) | np.isnan(want))


def test_equal_nodes_are_shared_and_small_constants_folded():
    def body(x):
        two = ops.apply("add", ops.constant(1.0), 1.0)
        return [ops.apply("exp", ops.apply("add", x, y)) for y in (two, 2.0)]

    _, graph = simplified(body, (3,))
    assert graph.outputs[0] is graph.outputs[1]
    assert len(graph.nodes) == 3


def test_a_large_mask_is_not_folded_into_data():
    _, graph = simplified(lambda: [ops.apply("equal", ops.iota(1000, 1), ops.iota(1000))])
    assert "constant" not in format_graph(graph)


def test_work_on_a_broadcast_is_done_before_it():
    _, graph = simplified(lambda x: [ops.apply("exp", ops.broadcast(x, (1000, 3)))], (3,))
    assert [node.outputs[0].shape for node in graph.nodes] == [(3,), (1000, 3)]


@pytest.mark.parametrize("flip", [1, -1])
def test_a_derivative_takes_common_factors_out_of_sums(flip):
    body = lambda x, y: [ops.reduce("add", ops.apply("multiply", *(x, y)[::flip]), [1])]
    before, after = simplified(body, (4, 1), (4, 50), derived=True)
    assert max(node.outputs[0].size for node in after.nodes) == 4
    inputs = [np.arange(4.0)[:, None], np.arange(200.0).reshape(4, 50)]
    np.testing.assert_allclose(ops.interpret(after, inputs), ops.interpret(before, inputs))
