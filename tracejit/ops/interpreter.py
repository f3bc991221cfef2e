"""Runs a graph with NumPy, one node at a time: the reference for every back end."""

from collections.abc import Sequence

import numpy as np

from tracejit.ir import Graph
from tracejit.ops.primitive import Array, Primitive


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, which may be read-only views of inputs, of constants or of each other."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    kept = set(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            assert isinstance(node.operation, Primitive)
            results = node.operation.evaluate(*[values[value] for value in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if last_reader[value] is node and value not in kept:
                    values.pop(value, None)
    return [values[value] for value in graph.outputs]
