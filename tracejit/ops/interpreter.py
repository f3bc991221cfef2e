"""Runs a graph with NumPy, one node at a time: the reference for every back end."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import numpy as np

from tracejit.ir import Graph, Operation
from tracejit.ops.primitive import Array, Primitive

# If set, it is offered each operation that has subgraphs, and may give the results more quickly.
short_cut: ContextVar[Callable[[Operation, Sequence[Array]], Sequence[Array] | None] | None] = (
    ContextVar("tracejit_short_cut", default=None)
)


def evaluate(operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
    assert isinstance(operation, Primitive)
    quick = short_cut.get() if operation.subgraphs else None
    results = quick(operation, operands) if quick else None
    return operation.evaluate(*operands) if results is None else results


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, which may be read-only views of inputs, of constants or of each other."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    kept = set(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            results = evaluate(node.operation, [values[value] for value in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if last_reader[value] is node and value not in kept:
                    values.pop(value, None)
    return [values[value] for value in graph.outputs]
