"""Loops and branches. Their subgraphs are closed: whatever they read is an operand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Graph
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import BOOL, Array, Primitive

FLAG = ArrayType((), BOOL)


def _types(graph: Graph) -> tuple[list[ArrayType], list[ArrayType]]:
    return [value.type for value in graph.inputs], [value.type for value in graph.outputs]


@dataclass(frozen=True)
class Scan(Primitive):
    """Takes `(*carries, *sequences, *invariants)` and gives `(*carries, *stacked)`.

    The body takes one row of each sequence, and gives the next carries and one row of each
    stacked result. Step `k` reads and writes row `k`, also when the steps run in `reverse`.
    """

    body: Graph
    length: int
    carries: int
    sequences: int
    reverse: bool = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        takes, gives = _types(self.body)
        first, last = self.carries, self.carries + self.sequences
        expected = [*takes[:first], *map(self._stacked, takes[first:last]), *takes[last:]]
        if list(operands) != expected or gives[:first] != takes[:first]:
            raise TypeError("the operands of a scan do not fit its body")
        return [*gives[:first], *map(self._stacked, gives[first:])]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        first, last = self.carries, self.carries + self.sequences
        carries = operands[:first]
        stacked = [np.empty(*self._stacked(row.type)) for row in self.body.outputs[first:]]
        for k in range(self.length)[:: -1 if self.reverse else 1]:
            rows = [sequence[k, ...] for sequence in operands[first:last]]
            results = interpret(self.body, [*carries, *rows, *operands[last:]])
            carries = tuple(results[:first])
            for stack, row in zip(stacked, results[first:], strict=True):
                stack[k] = row
        return [*carries, *stacked]

    def _stacked(self, row: ArrayType) -> ArrayType:
        return ArrayType((self.length, *row.shape), row.dtype)


@dataclass(frozen=True)
class While(Primitive):
    """Takes `(go, *carries, *invariants)` and gives the carries.

    While `go` holds, the body takes `(*carries, *invariants)` and gives `(go, *carries)`.
    """

    body: Graph

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        takes, gives = _types(self.body)
        if list(operands) != [FLAG, *takes] or gives != [FLAG, *takes[: len(gives) - 1]]:
            raise TypeError("the operands of a while loop do not fit its body")
        return gives[1:]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        count = len(self.body.outputs)
        go, *carries = operands[:count]
        while go:
            go, *carries = interpret(self.body, [*carries, *operands[count:]])
        return carries


@dataclass(frozen=True)
class Cond(Primitive):
    """Takes `(test, *operands)`, and runs one of two graphs on the operands."""

    if_true: Graph
    if_false: Graph

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.if_true, self.if_false

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        takes, gives = _types(self.if_true)
        if list(operands) != [FLAG, *takes] or _types(self.if_false) != (takes, gives):
            raise TypeError("the arms of a branch do not fit its operands or each other")
        return gives

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return interpret(self.if_true if operands[0] else self.if_false, operands[1:])
