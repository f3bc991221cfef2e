"""Rebuilds a graph, and its subgraphs, through a rule, and eliminates common subexpressions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from tracejit.ir.builder import Builder, inline
from tracejit.ir.graph import Graph, Kind, Operation, Source, Value

# Emits a replacement and returns its outputs, or returns None to keep the node. What a rule emits
# goes through the rule too, so it must emit something simpler than it was given.
Rule = Callable[[Operation, tuple[Value, ...]], Sequence[Value] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    with _Rewriter(rule) as builder:
        builder.source = None
        outputs = inline(graph, [builder.add_input(value.type) for value in graph.inputs])
    return builder.finish(outputs)[0]


def map_subgraphs(operation: Kind, change: Callable[[Graph], Graph]) -> Kind:
    """The operation with `change` applied to each subgraph, or itself if that changes none."""
    if not operation.subgraphs:
        return operation
    old = {name: x for name, x in vars(operation).items() if isinstance(x, Graph)}
    new = {name: change(graph) for name, graph in old.items()}
    return operation if new == old else dataclasses.replace(cast(Any, operation), **new)


class _Rewriter(Builder):
    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self._rule = rule
        self._known: dict[tuple[Operation, tuple[Value, ...], bool], tuple[Value, ...]] = {}

    def append(
        self, operation: Operation, inputs: tuple[Value, ...], source: Source | None, derived: bool
    ) -> tuple[Value, ...]:
        if operation.subgraphs:
            operation = map_subgraphs(operation, functools.partial(rewrite, rule=self._rule))
        # Derivative code may stand on the user's exact arithmetic, but not the other way round.
        outputs = self._known.get((operation, inputs, False))
        if outputs is None and derived:
            outputs = self._known.get((operation, inputs, True))
        if outputs is None:
            before = self.source, self.derived
            self.source, self.derived = source, derived
            replacement = self._rule(operation, inputs)
            self.source, self.derived = before
            if replacement is None:
                replacement = super().append(operation, inputs, source, derived)
            outputs = self._known[operation, inputs, derived] = tuple(replacement)
        return outputs
