"""The suite runs with verification on, and that catches a faulty pass or rule by name."""

from dataclasses import dataclass

import numpy as np
import pytest

from tracejit import ops
from tracejit.ir import ArrayType, Graph, build_graph, run_passes
from tracejit.ir.verifier import InvalidGraphError
from tracejit.ops.primitive import Primitive
from tracejit.transforms.autodiff.forward import jvp
from tracejit.transforms.autodiff.reverse import Tape
from tracejit.transforms.batching import batch

VECTOR, MATRIX = (ArrayType(shape, np.dtype(float)) for shape in [(3,), (2, 3)])


def reorder(graph):
    return Graph(graph.inputs, graph.nodes[::-1], graph.outputs)


def duplicate(graph):
    return Graph(graph.inputs, graph.nodes * 2, graph.outputs)


def narrow(graph):
    return build_graph(lambda x: [ops.convert(x, np.float32)], [VECTOR])


@pytest.mark.parametrize(
    ("faulty", "words"),
    [(reorder, "before it is defined"), (duplicate, "twice"), (narrow, "output is float32")],
)
def test_a_faulty_pass_is_named(faulty, words):
    graph = build_graph(lambda x: [ops.apply("sin", ops.apply("exp", x))], [VECTOR])
    with pytest.raises(InvalidGraphError, match=f"{faulty.__name__}: .*{words}"):
        run_passes(graph, [Graph.pruned, faulty])


@dataclass(frozen=True)
class Faulty(Primitive):
    def infer(self, *operands):
        return operands

    def jvp(self, inputs, outputs, tangents):
        return [ops.constant(1.0)]

    def vjp(self, inputs, outputs, cotangents, wanted):
        return [ops.convert(cotangents[0], np.float32)]

    def batch(self, inputs, batched):
        return [ops.transpose(inputs[0], [1, 0])]


@pytest.mark.parametrize(
    ("rule", "transform", "type"),
    [
        ("jvp rule", lambda graph, x: jvp(graph, [x], [x])[0], VECTOR),
        ("pullback", lambda graph, x: Tape(graph, [x], [True]).backward([x]), VECTOR),
        ("batching rule", lambda graph, x: batch(graph, [x], [True])[0], MATRIX),
    ],
)
def test_a_faulty_rule_is_named(rule, transform, type):
    graph = build_graph(lambda x: [Faulty()(x)], [VECTOR])
    with pytest.raises(InvalidGraphError, match=f"{rule} of Faulty"):
        build_graph(lambda x: transform(graph, x), [type])
