"""Runs a graph on nudged inputs, which its loops may never have been meant for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import Graph, Operation, emit
from tracejit.ops.control import While
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import Array, Values
from tracejit.transforms.subgraphs import replace_nodes, without_effects

NEAR = 1e-3  # beyond the tolerance of a test for the same point, and within a trust region
FAR = 0.2  # beyond the rounding of a key
MOST_STEPS = 2000


def nudge(array: Array, scale: float) -> Array:
    """A small step from `array`, along which no simple function of it stays the same."""
    sizes = np.random.default_rng(0).uniform(0.5, 1, array.shape) * (np.abs(array) + 1)
    return np.asarray(scale * np.copysign(sizes, array.real), array.dtype)


def for_trial(graph: Graph) -> Graph:
    """The graph with no checks, and with loops that end after so many steps."""

    def bound(operation: Operation, inputs: Values) -> Values | None:
        return emit(_Bounded(operation.body), *inputs) if type(operation) is While else None

    def bounded(inner: Graph) -> Graph:
        return replace_nodes(inner, bounded, bound)

    return bounded(without_effects(graph).pruned())


@dataclass(frozen=True)
class _Bounded(While):
    def evaluate(self, *operands: Array) -> Sequence[Array]:
        count = len(self.body.outputs)
        go, *carries = operands[:count]
        for _ in range(MOST_STEPS):
            if not go:
                break
            go, *carries = interpret(self.body, [*carries, *operands[count:]])
        return carries
