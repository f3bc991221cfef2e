"""Tells lowering which run-time indices are inside their arrays, so that accesses need no masks.

This is proved here, after the last pass that could move code out of the loop, the branch or from
behind the check that makes it true. So it holds for derivative code too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.ir import ArrayType, Graph, Node, Value, replay
from tracejit.ir.lengths import varies
from tracejit.ops.control import Scan
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.primitive import INDEX, Array, Primitive, Values, producer
from tracejit.ops.shapes import Constant
from tracejit.ranges.walking import RangeRewriter
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.lower.primitives import Recipes, lower
from tracejit.schedule.lower.recipes import made_from
from tracejit.schedule.lower.scope import Scope

_USEFUL = 2**40  # no array is longer


@dataclass(frozen=True)
class Bounded(Primitive):
    """Its operand, one integer, which is from `low` to `high` at this point of the program."""

    low: int
    high: int

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        assert self.low <= operands[0] <= self.high
        return operands


def mark_bounds(graph: Graph) -> Graph:
    """For a back end that runs nothing after a check has failed."""
    if not any(node.operation.subgraphs for node in graph.nodes):
        return graph
    return graph if _is_general(graph) else _Marker()(graph)


def _is_general(graph: Graph) -> bool:
    """Range analysis takes every length to be exact."""
    values = (*graph.inputs, *(value for node in graph.nodes for value in node.outputs))
    operations = [node.operation for node in graph.nodes]
    return (
        varies(n for value in values for n in value.shape)
        or varies(loop.length for loop in operations if isinstance(loop, Scan))
        or any(_is_general(body) for operation in operations for body in operation.subgraphs)
    )


class _Marker(RangeRewriter):
    def replacement(self, node: Node, operands: Values) -> Values | None:
        operation = node.operation
        if isinstance(operation, Gather | Scatter):
            first = len(operands) - len(operation.axes)
        elif isinstance(operation, Map) and node.outputs[0].shape and operands[-1].dtype == INDEX:
            first = 0  # such as the start of a window, plus an iota
        else:
            return None
        marked = list(map(self._marked, node.inputs[first:], operands[first:]))
        return replay(node, [*operands[:first], *marked]) if marked != [*operands[first:]] else None

    def _marked(self, old: Value, new: Value) -> Value:
        if old.shape or old.dtype != INDEX or producer(new, Constant):
            return new
        low, high = self.ranges.bounds(old)
        return Bounded(low, high)(new) if -_USEFUL < low <= high < _USEFUL else new


@lower.register
def _bounded(operation: Bounded, node: Node, scope: Scope) -> Recipes:
    """Any work is stored first. Storing the result instead would lose its bounds."""
    x = scope[node.inputs[0]]
    x = scope.stored(x) if x.cost else x
    return [made_from((), ex.bounded(x.element, (operation.low, operation.high)), [x])]
