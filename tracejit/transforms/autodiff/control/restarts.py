"""Reverse mode for a loop whose tape may not fit, in fixed memory whatever the number of passes.

The backward half runs the loop again in chunks, last chunk first: it tapes one chunk and goes back
through it. To reach a chunk it starts from the nearest of a few stored states, which are placed by
Griewank's binomial rule. A short loop is one chunk.

An outermost loop with a long log tapes its first run as well. If that fits, nothing is run again.
"""

import math
from collections.abc import Callable
from functools import reduce

from tracejit.ir import ArrayType, Value, emit, inline
from tracejit.ops import apply, constant, gather, scatter, zeros
from tracejit.ops.checks import Check
from tracejit.ops.control import counted_loop, split, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import INDEX, Tangents, Values
from tracejit.ops.shapes import Broadcast, Empty
from tracejit.transforms.autodiff.control import logs as logged
from tracejit.transforms.autodiff.control.logs import Log, TapeFull, largest_tape
from tracejit.transforms.autodiff.control.passes import BackwardPasses, Passes
from tracejit.transforms.autodiff.control.surroundings import Reversible, Surroundings
from tracejit.transforms.flags import select
from tracejit.transforms.storage import size_in_bytes
from tracejit.transforms.subgraphs import without_effects

_STATES = 10  # copies of the carries; with fewer, each pass is run again more often


class Restarts:
    """A *tape* is the logs of the inner loops, followed by the columns of the loop's own."""

    def __init__(self, passes: Passes, around: Surroundings) -> None:
        self._passes, self._around = passes, around
        self._log = Log(passes.reversal.saved, around.budget, passes.bound)
        self._sizes = len(passes.carries), len(passes.reversal.logs)
        self._keeps_first_run = bool(around.budget) and not (around.in_loop or around.in_branch)
        fitting = largest_tape() // max(1, size_in_bytes(passes.carries))
        self._states = int(max(1, min(_STATES, fitting, passes.bound)))

    def reversible(self) -> Reversible:
        """Emit the first run. It notes the most rows that a pass adds to each inner log."""
        passes = self._passes
        peaks = [constant(0, INDEX) for _ in logged.cursors_of(passes.reversal.logs)]

        def step(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            most, state = split(state, len(peaks))
            following, others = self._taped(k, k, state, rows, again=False)
            before, after = (
                logged.cursors_of(split(x, *self._sizes)[1]) for x in (state, following)
            )
            used = [Term(end) - Term(start) for start, end in zip(before, after, strict=True)]
            most = [call("maximum", Term(x), n).value for x, n in zip(most, used, strict=True)]
            return [*most, *following], others

        # The nest around may take the operands for arrays that this loop's pullback restores.
        starts = [_same(x) if self._around.undone else x for x in passes.carries]
        self._count, state, stacked = passes.run(step, [*peaks, *passes.carries, *self._blank()])
        self._peaks, self._last, self._tape = split(state, len(peaks), len(starts))
        self._starts = starts
        pinned = [starts[k] for k in self._around.undone]
        return Reversible([*self._last, *stacked], self._pullback, pinned=pinned)

    def _blank(self) -> list[Value]:
        return [*logged.blank_logs(self._passes.reversal.logs), *self._log.blank()]

    def _taped(
        self, k: Value, place: Value, state: Values, rows: Values, again: bool
    ) -> tuple[Values, Values]:
        carries, logs, columns = split(state, *self._sizes)
        carries, others, saved, logs = self._passes.forward(k, carries, rows, logs, again)
        return [*carries, *logs, *self._log.write(columns, place, saved)], others

    def _pullback(self, cotangents: Tangents, totals: Tangents) -> tuple[Tangents, Values]:
        passes, zero = self._passes, constant(0, INDEX)
        back = BackwardPasses(passes, cotangents, totals)
        fits, chunk = self._chunk()
        of_sequences = [zeros(x.type) for x in select(passes.sequences, back.scanned)]
        # A stored state is the number of a pass, followed by the carries before that pass.
        first = [zero, *self._starts]
        types = [ArrayType((self._states, *x.shape), x.dtype) for x in first]
        stack = _store(
            [Empty(x)() if self._around.budget else zeros(x) for x in types], zero, first
        )
        kept = self._tape if fits else []

        def last_chunk(state: Values) -> tuple[Value, Values]:
            (end, depth), stack, tape, sums = split(state, 2, len(first), len(kept))
            (depth, start), carries, stack = self._approach(end, depth, stack, chunk)
            count = apply("subtract", end, start)
            written, tape = self._tape_again(start, count, carries, tape or self._blank(), fits)
            sums = self._go_back(back, start, count, tape, written, sums)
            following = [start, apply("subtract", depth, 1), *stack, *tape[: len(kept)], *sums]
            return apply("less", 0, start), following

        state = [self._count, zero, *stack, *kept, *of_sequences, *back.sums]
        state = while_loop(apply("less", 0, self._count), last_chunk, state)
        _, of_sequences, sums = split(state, 2 + len(stack) + len(kept), len(of_sequences))
        restored = [_same(self._starts[k]) for k in self._around.undone]
        return back.new_totals(sums, of_sequences), restored

    def _chunk(self) -> tuple[Value | None, Value]:
        """Whether the first run's tape is whole, if it is kept; and the passes in a chunk."""
        logs, chunk = self._tape[: self._sizes[1]], constant(self._log.rows, INDEX)
        lengths = logged.lengths_of(logs)
        for length, peak in zip(lengths, self._peaks, strict=True):
            chunk = apply(
                "minimum", chunk, apply("floor_divide", length, apply("maximum", peak, 1))
            )
        if lengths:
            emit(Check(TapeFull, "one pass of a loop overflows its tape"), apply("less", 0, chunk))
        if not self._keeps_first_run:
            return None, chunk
        used = zip([self._count, *logged.cursors_of(logs)], [self._log.rows, *lengths], strict=True)
        fits = reduce(Term.__and__, [Term(rows) <= length for rows, length in used]).value
        return fits, apply("where", fits, self._count, chunk)

    def _approach(self, end: Value, depth: Value, stack: Values, chunk: Value) -> list[list[Value]]:
        """Go from the newest stored state to within a chunk of `end`, storing some on the way."""
        passes, size = self._passes, self._sizes[0]
        body = without_effects(passes.body)

        def far(start: Value) -> Value:
            return (Term(end) - Term(start) > Term(chunk)).value

        def step(k: Value, _: Value, carries: Values) -> Values:
            rows = _load(passes.sequences, k)
            return inline(body, [k, *carries, *rows, *passes.invariants])[:size]

        def advance(state: Values) -> tuple[Value, Values]:
            (depth, start), carries, stack = split(state, 2, size)
            distance = _stride(Term(end) - Term(start), Term(chunk), self._states - Term(depth))
            reached = [apply("add", start, distance.value)]
            reached += self._over(start, distance.value, step, carries)
            depth = apply("add", depth, 1)
            return far(reached[0]), [depth, *reached, *_store(stack, depth, reached)]

        newest = _load(stack, depth)
        return split(while_loop(far(newest[0]), advance, [depth, *newest, *stack]), 2, size)

    def _tape_again(
        self, start: Value, count: Value, carries: Values, tape: Values, fits: Value | None
    ) -> tuple[list[Value], list[Value]]:
        """The undone arrays as a chunk leaves them, and its tape."""
        passes, (size, inner) = self._passes, self._sizes

        def step(k: Value, place: Value, state: Values) -> Values:
            return self._taped(k, place, state, _load(passes.sequences, k), again=True)[0]

        state = [*carries, *logged.rewound(tape[:inner]), *tape[inner:]]
        count = apply("where", fits, 0, count) if fits else count
        last, tape = split(self._over(start, count, step, state), size)
        if fits:
            last = [apply("where", fits, *pair) for pair in zip(self._last, last, strict=True)]
        return [last[k] for k in passes.undone], tape

    def _go_back(
        self,
        back: BackwardPasses,
        start: Value,
        count: Value,
        tape: Values,
        written: Values,
        sums: Values,
    ) -> list[Value]:
        """`sums` start with the cotangents of the sequences."""
        logs, columns = split(tape, self._sizes[1])
        scanned = sum(back.scanned)

        def step(k: Value, place: Value, state: Values) -> Values:
            rows = _load([*self._passes.sequences, *back.of_stacked], k)
            saved = self._log.read(columns, place)
            following, of_rows = back.step(k, state[scanned:], saved, rows, logged.columns_of(logs))
            return [*_store(state[:scanned], k, of_rows), *following]

        state = [*sums[:scanned], *written, *sums[scanned:]]
        state = self._over(start, count, step, state, backward=True)
        return [*state[:scanned], *state[scanned + len(written) :]]

    def _over(
        self,
        start: Value,
        count: Value,
        step: Callable[[Value, Value, Values], Values],
        state: Values,
        backward: bool = False,
    ) -> list[Value]:
        """`count` passes from the `start`th on. `step` takes the index, a row of the log and the
        state."""
        passes = self._passes
        low = (Term(self._count) - Term(start) - Term(count)).value if passes.reverse else start

        def body(place: Value, state: Values, _: Values) -> tuple[Values, Values]:
            k = apply("maximum", apply("add", low, place), 0)  # so that its range is known
            k = apply("minimum", k, passes.bound - 1) if math.isfinite(passes.bound) else k
            return step(k, place, state), []

        return counted_loop(0, count, body, state, reverse=passes.reverse != backward)[0]


def _stride(steps: Term, chunk: Term, states: Term) -> Term:
    """How many of `steps` to run before storing a state. With one state, all but the last chunk.

    With s states and r repetitions, C(s + r, s) chunks can be reversed, of which a share of
    r / (s + r) comes before the second state.
    """
    chunks, slots = call("ceil", steps.astype(float) / chunk.astype(float)), states.astype(float)

    def one_more(state: Values) -> tuple[Value, Values]:
        repetitions = Term(state[0]) + 1
        covered = Term(state[1]) * (slots + repetitions) / repetitions
        return (covered < chunks - 0.5).value, [repetitions.value, covered.value]

    repetitions = Term(while_loop(constant(True), one_more, [constant(0.0), constant(1.0)])[0])
    share = call("rint", chunks * repetitions / (slots + repetitions))
    return call("minimum", call("maximum", share, 1), chunks - 1).astype(INDEX) * chunk


def _same(x: Value) -> Value:
    """`x` under a name of its own."""
    return Broadcast(x.shape)(x)


def _store(buffers: Values, index: Value, rows: Values) -> list[Value]:
    return [scatter(x, [0], [index], row) for x, row in zip(buffers, rows, strict=True)]


def _load(buffers: Values, index: Value) -> list[Value]:
    return [gather(x, [0], [index]) for x in buffers]
