"""Marks where each derivative starts and ends, and tests the ends for NaN.

A mark is a scalar function that gives its last operand, so every transform carries it along. Only
a rerun heeds it, and `simplify` removes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from tracejit import ops
from tracejit.ir import Builder, Graph, Node, Value, emit
from tracejit.ops.checks import Check
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Array, Flags, Tangents, Values, is_differentiable
from tracejit.transforms.subgraphs import contains, replace_nodes

Derivative = TypeVar("Derivative", Value, Value | None)


class NanInDerivative(Exception):
    """The step must run again `with_structural_zeros`. It never reaches the user."""


@dataclass(frozen=True)
class Mark(Map):
    name: str = "positive"

    def __str__(self) -> str:
        return type(self).__name__.lower()


class Varying(Mark):
    """A value that a derivative is taken with respect to."""


class Settled(Mark):
    """A derivative, as other code gets it."""


@dataclass(frozen=True)
class Vanishing(Mark):
    """Takes `(condition, x)`. In a rerun, `x` is a structural zero where the condition holds."""

    name: str = "held"

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return [tangents[1] and self(inputs[0], tangents[1])]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        return [
            None,
            cotangents[0] and ops.sum_to_shape(self(inputs[0], cotangents[0]), inputs[1].shape),
        ]


@dataclass(frozen=True)
class IsStill(Map):
    """Where the operand is known not to move. Outside a rerun, that is nowhere."""

    name: str = "isnan"  # for its type

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.zeros(operands[0].shape, bool)]

    def __str__(self) -> str:
        return "is_still"


def starts_motion(node: Node) -> bool:
    operation = node.operation
    return isinstance(operation, Varying) or any(contains(x, Varying) for x in operation.subgraphs)


def varying(inputs: Values, flags: Flags) -> list[Value]:
    pairs = zip(inputs, flags, strict=True)
    return [Varying()(x) if flag and is_differentiable(x) else x for x, flag in pairs]


def settled(derivative: Derivative) -> Derivative:
    return Settled()(derivative) if derivative and is_differentiable(derivative) else derivative


def with_nan_checks(graph: Graph) -> Graph:
    """Raises `NanInDerivative` before such a NaN can reach a result, a loop or an effect.

    The check comes as late as that allows, so that it serves many arrays and parts no loops.
    """
    if not contains(graph, Settled):
        return graph
    graph, pending = replace_nodes(graph, with_nan_checks), list[Value]()

    def check() -> None:
        if pending:
            emit(Check(NanInDerivative, ""), reduce(partial(ops.apply, "bitwise_and"), pending))
            pending.clear()

    with Builder() as builder:
        for node in graph.nodes:
            if node.operation.subgraphs or node.operation.has_effect:
                check()
            builder.nodes.append(node)
            if isinstance(node.operation, Settled):
                (x,) = node.outputs
                with builder.on_behalf_of(node):
                    pending.append(
                        ops.reduce("bitwise_and", ops.apply("equal", x, x), range(x.ndim))
                    )
        check()
    return Graph(graph.inputs, tuple(builder.nodes), graph.outputs)
