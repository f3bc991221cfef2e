"""Loops and branches. Their subgraphs are closed: whatever they read is an operand.

`scan`, `while_loop`, `counted_loop` and `cond` emit them from Python functions of values, which may
read outer values freely. Derivative and batching rules transform the subgraphs, so they are in
`transforms`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tracejit.ir import ArrayType, Builder, Graph, Value, emit, inline
from tracejit.ops.elementwise import apply
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import BOOL, INDEX, Array, Primitive, Values
from tracejit.ops.shapes import constant, iota

FLAG = ArrayType((), BOOL)
Item = TypeVar("Item")
ScanBody = Callable[[list[Value], list[Value]], tuple[Values, Values]]
CountedBody = Callable[[Value, list[Value], list[Value]], tuple[Values, Values]]


def split(items: Sequence[Item], *counts: int) -> list[list[Item]]:
    """A list for each count, and one of the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(items[start : start + count]))
        start += count
    return [*parts, list(items[start:])]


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


def close(body: Callable[..., Values], types: Sequence[ArrayType]) -> tuple[Graph, list[Value]]:
    """The graph of `body`, and the outer values that it takes after one input for each type."""
    with Builder() as builder:
        outputs = body(*[builder.add_input(type) for type in types])
    return builder.finish(outputs)


def scan(
    step: ScanBody,
    carries: Values,
    sequences: Values,
    length: int,
    reverse: bool = False,
) -> list[list[Value]]:
    """The last carries and the stacked rows, where `step(carries, rows)` gives the next of each."""

    def body(*inputs: Value) -> Values:
        following, rows = step(*split(inputs, len(carries)))
        return [*following, *rows]

    row_types = [ArrayType(x.shape[1:], x.dtype) for x in sequences]
    graph, invariants = close(body, [*(x.type for x in carries), *row_types])
    loop = Scan(graph, length, len(carries), len(sequences), reverse)
    return split(emit(loop, *carries, *sequences, *invariants), len(carries))


def while_loop(
    go: Value, step: Callable[[list[Value]], tuple[Value, Values]], carries: Values
) -> list[Value]:
    """The last carries, where `step(carries)` gives the next `go` and the next carries."""

    def body(*inputs: Value) -> Values:
        again, following = step(list(inputs))
        return [again, *following]

    graph, invariants = close(body, [x.type for x in carries])
    return list(emit(While(graph), go, *carries, *invariants))


def counted_loop(
    start: int | Value,
    stop: int | Value,
    step: CountedBody,
    carries: Values,
    sequences: Values = (),
    nonempty: bool = False,
) -> list[list[Value]]:
    """`scan` with an induction variable: `step(k, carries, rows)` for `k` in `range(start, stop)`.

    With a run-time bound it is a while loop, which has no sequences and stacks nothing. A caller
    that knows the range to be `nonempty` saves that loop's first test.
    """
    if isinstance(start, int) and isinstance(stop, int):
        length = max(0, stop - start)

        def numbered(state: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            return step(apply("add", rows[0], start) if start else rows[0], state, rows[1:])

        return scan(numbered, carries, [iota(length), *sequences], length)

    def counted(state: list[Value]) -> tuple[Value, Values]:
        following = apply("add", state[0], 1)
        again = apply("less", following, stop)
        results, rows = step(state[0], state[1:], [])
        assert not sequences and not rows, "rows need a static trip count"
        return again, [following, *results]

    go = constant(True) if nonempty else apply("less", start, stop)
    first = constant(start, INDEX) if isinstance(start, int) else start
    return [while_loop(go, counted, [first, *carries])[1:], []]


def cond(test: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> list[Value]:
    """The results of one of two functions, which give values of the same types."""
    graphs, operands = share_operands([close(arm, ()) for arm in (if_true, if_false)])
    return list(emit(Cond(*graphs), test, *operands))


def share_operands(closures: Sequence[tuple[Graph, Values]]) -> tuple[list[Graph], list[Value]]:
    """Makes each graph take, after its own inputs, the outer values of them all."""
    shared = list(dict.fromkeys(x for _, captured in closures for x in captured))
    graphs = []
    for graph, captured in closures:
        with Builder() as builder:
            own = graph.inputs[: len(graph.inputs) - len(captured)]
            inputs = [builder.add_input(x.type) for x in own]
            inner = {x: builder.add_input(x.type) for x in shared}
            outputs = inline(graph, [*inputs, *(inner[x] for x in captured)])
        graphs.append(builder.finish(outputs)[0])
    return graphs, shared
