"""Types, values, nodes and graphs.

A graph is closed: its nodes read only its inputs and the results of earlier nodes. Values, nodes
and graphs compare by identity and never change once built.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


class Source(NamedTuple):
    """The user's line that a node came from. `offset` tells apart the operations of one line."""

    file: str
    line: int
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Operation:
    """What a node does. Subclasses are frozen dataclasses, so equal operations compare equal."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        """The result types. Raises TypeError or ValueError for operands that do not fit."""
        raise NotImplementedError

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return ()

    @property
    def has_effect(self) -> bool:
        """Whether it may raise or be observed, so that it runs, in order, even when unused."""
        return any(graph.has_effect for graph in self.subgraphs)

    @property
    def repeatable(self) -> bool:
        """Whether a second use on the same inputs may be replaced by the first."""
        return True


class Value:
    """One array: a result of `node`, or a graph input when that is None."""

    __slots__ = ("dtype", "node", "shape", "type")

    def __init__(self, type: ArrayType, node: Node | None = None) -> None:
        self.type = type
        self.shape, self.dtype = type
        self.node = node

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


class Node:
    """One use of an operation.

    `derived` marks derivative code, which may be reassociated and use fused multiply-add. The
    user's own arithmetic may not.
    """

    __slots__ = ("derived", "inputs", "operation", "outputs", "source")

    def __init__(
        self,
        operation: Operation,
        inputs: tuple[Value, ...],
        source: Source | None,
        derived: bool,
        types: Sequence[ArrayType] | None = None,
    ) -> None:
        self.operation = operation
        self.inputs = inputs
        self.source = source
        self.derived = derived
        if types is None:
            types = operation.infer(*[value.type for value in inputs])
        self.outputs = tuple([Value(type, self) for type in types])


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def has_effect(self) -> bool:
        return any(node.operation.has_effect for node in self.nodes)

    def pruned(self) -> Graph:
        """The graph without the nodes that no output or effect needs."""
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs) or node.operation.has_effect:
                live.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, tuple(reversed(kept)), self.outputs)
