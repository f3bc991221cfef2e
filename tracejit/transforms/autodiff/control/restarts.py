"""Reverse mode for a loop whose tape may not fit, in fixed memory whatever the number of passes.

The backward half runs the loop again in chunks, last chunk first: it tapes one chunk and goes back
through it. It starts from the nearest stored state. If that is over a chunk away, it stores a few
more on the way, which are placed by Griewank's binomial rule.

Only an outermost loop with long logs keeps the tape and the states of its first run. If running it
again costs less than sending its tape to memory, its chunks are small enough for the cache.
"""

import math
from collections.abc import Callable

from tracejit.ir import Value, emit, inline
from tracejit.ops import apply, constant, gather, scatter, zeros
from tracejit.ops.checks import Check
from tracejit.ops.control import counted_loop, split, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import INDEX, Tangents, Values
from tracejit.ops.shapes import Broadcast
from tracejit.transforms.autodiff.control import logs as logged
from tracejit.transforms.autodiff.control.costs import CACHED_TAPE, pays_to_run_again
from tracejit.transforms.autodiff.control.first_run import Chunks, FirstRun, States, spare_rows
from tracejit.transforms.autodiff.control.logs import Log, TapeFull, largest_tape
from tracejit.transforms.autodiff.control.passes import BackwardPasses, Passes
from tracejit.transforms.autodiff.control.surroundings import Reversible, Surroundings
from tracejit.transforms.flags import select
from tracejit.transforms.storage import size_in_bytes
from tracejit.transforms.subgraphs import without_effects

_STATES = 10  # for the binomial rule; with fewer, each pass is run again more often
_STOPS, _STOP_BYTES = 64, 2**25  # the most states that a first run stores between long chunks
_CACHED_STOPS = 2**18


def keeps_first_run(around: Surroundings) -> bool:
    return bool(around.budget) and not (around.in_loop or around.in_branch)


def fits_the_cache(passes: Passes, around: Surroundings) -> bool:
    """Whether the loop is quickest in chunks whose tape never leaves the cache."""
    carried, tape = size_in_bytes(passes.carries), passes.reversal.likely_bytes
    return keeps_first_run(around) and pays_to_run_again(passes.body, tape, carried, passes.bound)


class Restarts:
    def __init__(self, passes: Passes, around: Surroundings) -> None:
        self._passes, self._around, self._keeps = passes, around, keeps_first_run(around)
        saved, size = passes.reversal.saved, 8 + size_in_bytes(passes.carries)
        if around.budget and fits_the_cache(passes, around):
            rows = min(passes.bound, CACHED_TAPE // max(1, size_in_bytes(saved)))
            log, enough = Log(saved, around.budget, rows), CACHED_TAPE
            stops = around.budget.rows(size, min(passes.bound, _CACHED_STOPS))
        else:
            log, enough = Log(saved, around.budget, passes.bound), None
            stops = int(min(_STOPS, _STOP_BYTES // size, passes.bound)) if self._keeps else 0
        spare = int(max(1, min(_STATES, largest_tape() // size, passes.bound)))
        # The nest around may take the operands for arrays that this loop's pullback restores.
        self._starts = [_same(x) if around.undone else x for x in passes.carries]
        self._states = States(self._starts, stops + spare, is_long=bool(around.budget))
        self._chunks = Chunks(passes, log)
        self._first = FirstRun(self._chunks, self._states, stops, enough)

    def reversible(self) -> Reversible:
        pinned = [self._starts[k] for k in self._around.undone]
        return Reversible(self._first.outputs, self._pullback, pinned=pinned)

    def _pullback(self, cotangents: Tangents, totals: Tangents) -> tuple[Tangents, Values]:
        passes, first, chunks = self._passes, self._first, self._chunks
        back, sure = BackwardPasses(passes, cotangents, totals), self._sure_to_fit()
        of_sequences = [zeros(x.type) for x in select(passes.sequences, back.scanned)]
        depth, stack, kept = constant(0, INDEX), self._states.stack, list[Value]()
        if self._keeps:
            depth, stack, kept = first.depth, first.stack, first.tape
            newest = Term(self._states.load(stack, depth)[0])
            is_whole = newest.equals(Term(first.begin))  # or else it ran out of room for states

        def last_chunk(state: Values) -> tuple[Value, Values]:
            (end, depth), states, tape, sums = split(state, 2, len(stack), len(kept))
            chunk, is_taped = sure, None
            if self._keeps:
                chunk = apply("where", (is_whole | (Term(end) <= newest)).value, end, sure)
                is_taped = (is_whole & Term(end).equals(Term(first.count))).value
            (depth, start), carries, states = self._approach(end, depth, states, chunk)
            count = apply("subtract", end, start)
            written, tape = self._tape_again(
                start, count, carries, tape or chunks.blank(), is_taped
            )
            sums = self._go_back(back, start, count, tape, written, sums)
            following = [start, apply("subtract", depth, 1), *states, *tape[: len(kept)], *sums]
            return apply("less", 0, start), following

        state = [first.count, depth, *stack, *kept, *of_sequences, *back.sums]
        state = while_loop(apply("less", 0, first.count), last_chunk, state)
        _, of_sequences, sums = split(state, 2 + len(stack) + len(kept), len(of_sequences))
        restored = [_same(self._starts[k]) for k in self._around.undone]
        return back.new_totals(sums, of_sequences), restored

    def _sure_to_fit(self) -> Value:
        """A number of passes whose tape fits, wherever they start."""
        chunk = constant(self._chunks.log.rows, INDEX)
        lengths = logged.lengths_of(self._passes.reversal.logs)
        for length, peak in zip(lengths, self._first.peaks, strict=True):
            fits = apply("less_equal", peak, spare_rows(length))
            emit(Check(TapeFull, "one pass of a loop overflows its tape"), fits)
            fitting = apply("floor_divide", length, apply("maximum", peak, 1))
            chunk = apply("minimum", chunk, fitting)
        return chunk

    def _approach(self, end: Value, depth: Value, stack: Values, chunk: Value) -> list[list[Value]]:
        """Go from the newest stored state to within a chunk of `end`, storing some on the way."""
        passes, states, size = self._passes, self._states, len(self._starts)
        body = without_effects(passes.body)

        def far(start: Value) -> Value:
            return (Term(end) - Term(start) > Term(chunk)).value

        def step(k: Value, _: Value, carries: Values) -> Values:
            rows = _rows(passes.sequences, k)
            return inline(body, [k, *carries, *rows, *passes.invariants])[:size]

        def advance(state: Values) -> tuple[Value, Values]:
            (depth, start), carries, stack = split(state, 2, size)
            distance = _stride(Term(end) - Term(start), Term(chunk), states.size - Term(depth))
            reached = [apply("add", start, distance.value)]
            reached += self._over(start, distance.value, step, carries)
            depth = apply("add", depth, 1)
            return far(reached[0]), [depth, *reached, *states.store(stack, depth, reached)]

        newest = states.load(stack, depth)
        return split(while_loop(far(newest[0]), advance, [depth, *newest, *stack]), 2, size)

    def _tape_again(
        self, start: Value, count: Value, carries: Values, tape: Values, is_taped: Value | None
    ) -> tuple[list[Value], list[Value]]:
        """The undone arrays as a chunk leaves them, and its tape."""
        passes, logs = self._passes, self._chunks.logs(tape)

        def step(k: Value, place: Value, state: Values) -> Values:
            return self._chunks.step(k, place, state, _rows(passes.sequences, k), again=True)[0]

        state = [*carries, *logged.rewound(logs), *tape[len(logs) :]]
        count = apply("where", is_taped, 0, count) if is_taped else count
        last, tape = split(self._over(start, count, step, state), len(carries))
        if is_taped:
            last = [apply("where", is_taped, *x) for x in zip(self._first.last, last, strict=True)]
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
        logs, scanned = self._chunks.logs(tape), sum(back.scanned)

        def step(k: Value, place: Value, state: Values) -> Values:
            rows = _rows([*self._passes.sequences, *back.of_stacked], k)
            saved = self._chunks.log.read(tape[len(logs) :], place)
            following, of_rows = back.step(k, state[scanned:], saved, rows, logged.columns_of(logs))
            pairs = zip(state[:scanned], of_rows, strict=True)
            return [*(scatter(x, [0], [k], row) for x, row in pairs), *following]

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
        """`count` passes from number `start` on. `step` takes the index, a row of the log and the
        state."""
        passes = self._passes

        def body(place: Value, state: Values, _: Values) -> tuple[Values, Values]:
            k = Term(start) + Term(place)
            k = Term(self._first.count) - 1 - k if passes.reverse else k
            k = call("maximum", k, 0)  # so that its range is known
            k = call("minimum", k, int(passes.bound) - 1) if math.isfinite(passes.bound) else k
            return step(k.value, place, state), []

        return counted_loop(0, count, body, state, reverse=backward)[0]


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


def _rows(sequences: Values, k: Value) -> list[Value]:
    return [gather(x, [0], [k]) for x in sequences]
