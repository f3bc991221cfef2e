"""The first run of a loop that reverse mode may have to run again.

It tapes as it goes. Whenever the tape is full, it stores the carries and starts the tape anew. So
the last chunk is taped already, and each of the others is one step from a stored state.

    passes    |--------|--------|--------|---|
    states    0        1        2        3            the tape holds the passes after state 3
"""

import operator
from functools import reduce

from tracejit.ir import ArrayType, Value
from tracejit.ops import apply, constant, gather, scatter, zeros
from tracejit.ops.control import cond, split
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import INDEX, Values
from tracejit.ops.shapes import Empty
from tracejit.transforms.autodiff.control import logs as logged
from tracejit.transforms.autodiff.control.logs import Log
from tracejit.transforms.autodiff.control.passes import Passes


class States:
    """Room for `size` states. A state is the number of a pass and the carries before that pass.

    State 0 is `first`, and takes no room.
    """

    def __init__(self, carries: Values, size: int, is_long: bool) -> None:
        self.size, self._first = size, [constant(0, INDEX), *carries]
        types = [ArrayType((max(1, size - 1), *x.shape), x.dtype) for x in self._first]
        self.stack = [Empty(type)() if is_long else zeros(type) for type in types]

    def store(self, stack: Values, depth: Value, state: Values) -> list[Value]:
        place = [apply("subtract", depth, 1)]
        return [scatter(x, [0], place, row) for x, row in zip(stack, state, strict=True)]

    def load(self, stack: Values, depth: Value) -> list[Value]:
        is_first, place = apply("equal", depth, 0), [apply("subtract", depth, 1)]
        pairs = zip(self._first, stack, strict=True)
        return [apply("where", is_first, first, gather(x, [0], place)) for first, x in pairs]


class Chunks:
    """Passes that write a *tape*: the logs of the inner loops, then the columns of `log`."""

    def __init__(self, passes: Passes, log: Log) -> None:
        self.passes, self.log = passes, log
        self.sizes = len(passes.carries), len(passes.reversal.logs)

    def blank(self) -> list[Value]:
        return [*logged.blank_logs(self.passes.reversal.logs), *self.log.blank()]

    def logs(self, tape: Values) -> Values:
        return tape[: self.sizes[1]]

    def step(
        self, k: Value, place: Value, state: Values, rows: Values, again: bool
    ) -> tuple[list[Value], Values]:
        """One pass, on the carries followed by the tape."""
        carries, logs, columns = split(state, *self.sizes)
        carries, others, saved, logs = self.passes.forward(k, carries, rows, logs, again)
        return [*carries, *logs, *self.log.write(columns, place, saved)], others


class FirstRun:
    """Emits the loop. It stores at most `stops` states, and ends a chunk early at `enough` bytes.

    outputs  Those of the loop.
    count    How many passes it took, of which `tape` holds those from number `begin` on.
    peaks    For each inner log, the most rows that one pass added.
    stack    The stored states, the newest at `depth`.
    """

    def __init__(self, chunks: Chunks, states: States, stops: int, enough: int | None) -> None:
        self._chunks, self._states, self._stops, self._enough = chunks, states, stops, enough
        passes, zero = chunks.passes, constant(0, INDEX)
        peaks = [zero for _ in logged.cursors_of(passes.reversal.logs)]
        self._sizes = 3, len(peaks), len(states.stack), len(passes.carries)
        state = [zero, zero, zero, *peaks, *states.stack, *passes.carries, *chunks.blank()]
        self.count, state, stacked = passes.run(self._step, state)
        numbers, self.peaks, self.stack, self.last, self.tape = split(state, *self._sizes)
        _, self.begin, self.depth = numbers
        self.outputs = [*self.last, *stacked]

    def _step(self, k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        chunks = self._chunks
        (done, begin, depth), peaks, stack, carries, tape = split(state, *self._sizes)
        logs = chunks.logs(tape)
        is_full = self._is_full(Term(done) - Term(begin), logs)
        if self._stops:
            stops = is_full & (Term(depth) < self._stops)
            depth = (Term(depth) + stops.astype(INDEX)).value
            store, before = self._states.store, stack
            stack = cond(
                stops.value, lambda: store(before, depth, [done, *carries]), lambda: before
            )
        begin = apply("where", is_full.value, done, begin)
        logs = [x if x.shape else apply("where", is_full.value, 0, x) for x in logs]
        state = [*carries, *logs, *tape[len(logs) :]]
        state, others = chunks.step(k, apply("subtract", done, begin), state, rows, again=False)
        cursors = logged.cursors_of(logs), logged.cursors_of(chunks.logs(state[len(carries) :]))
        peaks = [
            call("maximum", Term(peak), Term(after) - Term(before)).value
            for peak, before, after in zip(peaks, *cursors, strict=True)
        ]
        return [apply("add", done, 1), begin, depth, *peaks, *stack, *state], others

    def _is_full(self, rows: Term, logs: Values) -> Term:
        cursors, log = list(map(Term, logged.cursors_of(logs))), self._chunks.log
        tests = [rows >= log.rows]
        for cursor, length in zip(cursors, logged.lengths_of(logs), strict=True):
            tests.append(cursor > length - spare_rows(length))
        if self._enough and cursors:
            sizes = zip(cursors, logged.row_bytes_of(logs), strict=True)
            tests.append(sum((n * size for n, size in sizes), rows * log.row_bytes) >= self._enough)
        return reduce(operator.or_, tests)


def spare_rows(length: int) -> int:
    """How many rows of an inner log are sure to be free at the start of a pass."""
    return (length + 1) // 2
