"""Rewrites a graph in order, subgraphs included, with the ranges that hold at each node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import Builder, Graph, Node, Operation, Value, emit
from tracejit.ir.graph import renamed
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond, Scan, While
from tracejit.ranges.control import Ranges


class RangeRewriter:
    """A subclass says what to emit for a node. It asks `ranges` about the old graph's values."""

    def __init__(self) -> None:
        self.ranges = Ranges()

    def __call__(self, graph: Graph) -> Graph:
        with self.ranges.in_graph(graph):
            return self.rewritten(graph)

    def replacement(self, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        """Emit the node's results from the new `operands`, or give None to keep it."""
        raise NotImplementedError

    def operand(self, old: Value, new: Value) -> Value:
        """What a node or a result reads in place of `old`, which has become `new`."""
        return new

    def passed(self, check: Node) -> None:
        self.ranges.assume(self.ranges.claim(check.inputs[0]))

    def rewritten(self, graph: Graph) -> Graph:
        """A graph that `ranges` is in already. If nothing changes, it is the graph itself."""
        new: dict[Value, Value] = {}

        def read(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(map(self.operand, values, renamed(values, new)))

        with Builder() as builder:
            builder.inputs = list(graph.inputs)
            for node in graph.nodes:
                builder.source, builder.derived = node.source, node.derived
                operands = read(node.inputs)
                results = self.replacement(node, operands)
                if results is None:
                    results = self.kept(builder, node, operands)
                new.update(zip(node.outputs, results, strict=True))
            outputs = read(graph.outputs)
        if tuple(builder.nodes) == graph.nodes and outputs == graph.outputs:
            return graph
        return builder.finish(outputs)[0]

    def kept(self, builder: Builder, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if isinstance(node.operation, Check):
            self.passed(node)
        elif node.operation.subgraphs and (inner := self.with_subgraphs(node)) != node.operation:
            return emit(inner, *operands)
        builder.nodes.append(node.reading(operands))
        return builder.nodes[-1].outputs

    def with_subgraphs(self, node: Node) -> Operation:
        """The node's operation, with its subgraphs rewritten."""
        operation, ranges = node.operation, self.ranges
        if isinstance(operation, Scan | While):
            with ranges.in_loop(operation, node.inputs, ranges.motions(operation, node.inputs)):
                return replace(operation, body=self.rewritten(operation.body))
        if isinstance(operation, Cond):
            return Cond(self.arm(node, True), self.arm(node, False))
        return map_subgraphs(operation, self)

    def arm(self, node: Node, taken: bool) -> Graph:
        branch = node.operation
        assert isinstance(branch, Cond)
        with self.ranges.in_arm(branch, node.inputs, taken):
            return self.rewritten(branch.if_true if taken else branch.if_false)
