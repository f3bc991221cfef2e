"""Loops and branches. Their subgraphs are closed: whatever they read is an operand.

`scan`, `while_loop`, `counted_loop` and `cond` emit them from Python functions of values, which may
read outer values freely. Derivative and batching rules transform the subgraphs, so they are in
`transforms`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

import numpy as np

from tracejit.ir import ArrayType, Builder, Graph, Value, emit, inline
from tracejit.ops.elementwise import apply
from tracejit.ops.interpreter import interpret
from tracejit.ops.primitive import BOOL, INDEX, Array, Primitive, Values
from tracejit.ops.shapes import constant, iota, reshape

FLAG = ArrayType((), BOOL)
COUNT = ArrayType((), INDEX)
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


class Trips(Enum):
    """How the passes of a `Scan` follow from its count, an operand, and its static `length`."""

    EXACT = "exact"  # `length` passes, which the count only repeats
    BOUNDED = "bounded"  # the count, but at most `length`
    UNBOUNDED = "unbounded"  # the count. There are no sequences, and `length` is 0 as a rule

    def __repr__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Scan(Primitive):
    """The counted loop. Takes `(count, *carries, *sequences, *invariants)`, and gives
    `(*carries, *stacked)`. A count below one means no pass.

    The body takes `(k, *carries, *rows, *invariants)`, an input for each operand, and gives the
    next carries and one row of each stacked result. Pass `k` reads and writes row `k`, also when
    `k` counts down, in `reverse`. Sequences and stacked results have `length` rows. Rows that no
    pass writes hold anything, and so do all if there are more passes than rows.
    """

    body: Graph
    length: int
    carries: int
    sequences: int
    reverse: bool = False
    trips: Trips = Trips.EXACT

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def is_exact(self) -> bool:
        return self.trips is Trips.EXACT

    def parts(self, items: Sequence[Item]) -> list[list[Item]]:
        """Of an item for each operand, those of the carries, the sequences and the invariants."""
        return split(items[1:], self.carries, self.sequences)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        takes, gives = _types(self.body)
        carries, rows, invariants = self.parts(takes)
        expected = [COUNT, *carries, *map(self._stacked, rows), *invariants]
        if list(operands) != expected or takes[0] != COUNT or gives[: self.carries] != carries:
            raise TypeError("the operands of a scan do not fit its body")
        if rows and self.trips is Trips.UNBOUNDED:
            raise TypeError("a scan over sequences needs a bound")
        return [*carries, *map(self._stacked, gives[self.carries :])]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        carries, sequences, invariants = self.parts(operands)
        count = self.length if self.is_exact else int(operands[0])
        count = min(count, self.length) if self.trips is Trips.BOUNDED else count
        stacked = [np.zeros(*self._stacked(x.type)) for x in self.body.outputs[self.carries :]]
        for k in range(count)[:: -1 if self.reverse else 1]:
            rows = [sequence[k, ...] for sequence in sequences]
            results = interpret(self.body, [np.array(k, INDEX), *carries, *rows, *invariants])
            carries = results[: self.carries]
            for stack, row in zip(stacked, results[self.carries :], strict=True):
                stack[k : k + 1] = row
        return [*carries, *stacked]

    def emit_like(
        self, count: Value, step: CountedBody, carries: Values, sequences: Values
    ) -> list[list[Value]]:
        """Emit a loop with the same passes as this one, in the same order, and another body."""
        return emit_loop(count, self.length, self.trips, step, carries, sequences, self.reverse)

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


def emit_loop(
    count: Value,
    length: int,
    trips: Trips,
    step: CountedBody,
    carries: Values,
    sequences: Values = (),
    reverse: bool = False,
) -> list[list[Value]]:
    """The last carries and the stacked rows of a `Scan`, whose body is `step(k, carries, rows)`."""

    def body(k: Value, *inputs: Value) -> Values:
        following, rows = step(k, *split(inputs, len(carries)))
        return [*following, *rows]

    row_types = [ArrayType(x.shape[1:], x.dtype) for x in sequences]
    graph, invariants = close(body, [COUNT, *(x.type for x in carries), *row_types])
    loop = Scan(graph, length, len(carries), len(sequences), reverse, trips)
    count = constant(length, INDEX) if loop.is_exact else count
    return split(emit(loop, count, *carries, *sequences, *invariants), len(carries))


def scan(
    step: ScanBody,
    carries: Values,
    sequences: Values,
    length: int,
    reverse: bool = False,
) -> list[list[Value]]:
    """`counted_loop` for a static count, and a `step(carries, rows)` that needs no index."""
    return counted_loop(0, length, lambda _, *x: step(*x), carries, sequences, reverse=reverse)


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
    bound: int | None = None,
    reverse: bool = False,
) -> list[list[Value]]:
    """The last carries and the stacked rows: `step(k, carries, rows)` gives the next of each, for
    `k` in `range(start, stop)`.

    A run-time count needs a static `bound` if there are sequences or stacked results. They then
    have `bound` rows, and the results are zero past the count.
    """
    from_zero = isinstance(start, int) and start == 0

    def shifted(k: Value, state: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        return step(k if from_zero else apply("add", k, start), state, rows)

    if isinstance(start, int) and isinstance(stop, int):
        length = max(0, stop - start)
        count = constant(length, INDEX)
        return emit_loop(count, length, Trips.EXACT, shifted, carries, sequences, reverse)
    if from_zero and isinstance(stop, Value):
        count = stop
    else:
        count = apply("subtract", apply("maximum", start, stop), start)
    trips = Trips.UNBOUNDED if bound is None else Trips.BOUNDED
    last, stacked = emit_loop(
        count, max(bound or 0, 0), trips, shifted, carries, sequences, reverse
    )
    assert bound is not None or not stacked, "stacked results need a bound"
    return [last, [zero_past(count, x) for x in stacked]]


def zero_past(count: Value, stack: Value) -> Value:
    """A stacked result, with zeros in the rows that `count` passes did not write."""
    written = apply("less", iota(stack.shape[0]), count)
    written = reshape(written, written.shape + (1,) * (stack.ndim - 1))
    return apply("where", written, stack, constant(0, stack.dtype))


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
