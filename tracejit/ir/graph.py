"""Types, values, nodes and graphs.

A graph is closed: its nodes read only its inputs and the results of earlier nodes. Values, nodes
and graphs compare by identity and never change once built, so several graphs may share them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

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


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """In elements, for an array with no gaps. `order` lists its axes, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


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
        subgraphs = self.subgraphs
        return bool(subgraphs) and any(graph.has_effect for graph in subgraphs)


Kind = TypeVar("Kind", bound=Operation)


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
        self.outputs: tuple[Value, ...] = (
            (Value(types[0], self),) if len(types) == 1 else tuple([Value(x, self) for x in types])
        )

    def reading(self, inputs: tuple[Value, ...]) -> Node:
        """This node on other inputs of the same types, or itself if they are its own."""
        if inputs == self.inputs:
            return self
        types = [value.type for value in self.outputs]
        return Node(self.operation, inputs, self.source, self.derived, types)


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
        return Graph(self.inputs, live_nodes(self.nodes, self.outputs)[0], self.outputs)


def renamed(values: Sequence[Value], new: Mapping[Value, Value]) -> tuple[Value, ...]:
    """The values, with a replacement for those that have one."""
    return tuple([new.get(value, value) for value in values])


def live_nodes(
    nodes: Sequence[Node], outputs: Sequence[Value]
) -> tuple[tuple[Node, ...], set[Value]]:
    """The nodes that `outputs` or an effect need, and the values needed that none of them makes."""
    missing, kept = set(outputs), []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs) or node.operation.has_effect:
            missing.difference_update(node.outputs)
            missing.update(node.inputs)
            kept.append(node)
    return tuple(reversed(kept)), missing
