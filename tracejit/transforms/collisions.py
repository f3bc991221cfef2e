"""Bounds the write conflicts of a scatter: how many terms can land on one element.

The answer is an upper bound. An index that comes from data may name one place throughout, but one
made from `iota`, as a window's is, names a new place at each step along some axis.
"""

import math

import numpy as np

from tracejit.ir import Graph, Node, Value
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import INDEX
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, broadcast_shapes, uniform_value
from tracejit.ops.sorting import Argsort

Axes = set[int]  # counted from the end, as broadcasting aligns them


class Collisions:
    """Answers for the scatters of one graph and of its subgraphs."""

    def __init__(self, graph: Graph) -> None:
        # For each index, the axes along which no two of its entries are equal.
        self._distinct: dict[Value, Axes] = {}
        self._visit(graph)

    def most(self, scatter: Node) -> int:
        indices = scatter.inputs[2:]
        shape = broadcast_shapes(*[index.shape for index in indices])
        count, used = math.prod(shape), Axes()
        for index in indices:
            # Given the other axes, the place tells how far along this one a term was.
            if telling := self._distinct.get(index, Axes()) - used:
                count //= max(shape[axis] for axis in telling)
                used.update(_long_axes(index))
        return count

    def _visit(self, graph: Graph) -> None:
        for node in graph.nodes:
            for body in node.operation.subgraphs:
                for outer, inner in zip(_invariants(node)[::-1], body.inputs[::-1], strict=False):
                    self._distinct[inner] = self._distinct.get(outer, Axes())
                self._visit(body)
            if len(node.outputs) == 1 and node.outputs[0].dtype == INDEX:
                self._distinct[node.outputs[0]] = self._of_result(node)

    def _of_result(self, node: Node) -> Axes:
        (result,), inputs = node.outputs, node.inputs
        known, axes = [self._distinct.get(x, Axes()) for x in inputs], _long_axes(result)
        match node.operation:
            case Iota() | Argsort():
                return {-1}.intersection(axes)
            case Constant(array):
                return {k for k in axes if np.diff(np.sort(array, k), axis=k).all()}
            case Broadcast():
                return known[0]
            case Reshape() if _lengths(inputs[0]) == _lengths(result):
                moved = dict(zip(_long_axes(inputs[0]), axes, strict=True))
                return {moved[axis] for axis in known[0]}
            case Map("add" | "subtract"):
                left, right = map(_long_axes, inputs)
                return known[0].difference(right) | known[1].difference(left)
            case Map("multiply") if any(map(uniform_value, inputs)):
                return known[0] | known[1]
        return Axes()


def _invariants(node: Node) -> tuple[Value, ...]:
    """The last operands, which its subgraphs take as they are."""
    match node.operation:
        case Scan(_, _, carries, sequences):
            return node.inputs[1 + carries + sequences :]
        case While():
            return node.inputs[1 + len(node.outputs) :]
        case Cond():
            return node.inputs[1:]
    return ()


def _long_axes(x: Value) -> list[int]:
    return [axis for axis in range(-x.ndim, 0) if x.shape[axis] > 1]


def _lengths(x: Value) -> list[int]:
    return [x.shape[axis] for axis in _long_axes(x)]
