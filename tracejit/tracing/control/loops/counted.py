"""Emits the passes of a `for` whose body has been traced, and finds the first that raises."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Source, Value, inline
from tracejit.ops import control
from tracejit.ops.primitive import BOOL, INDEX, Values
from tracejit.tracing.array import NumberTracer, to_value
from tracejit.tracing.control.loops.carries import Body
from tracejit.tracing.control.loops.counters import steps_of
from tracejit.tracing.control.loops.iterables import Indexed, Int, unchecked
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.passes import LIST_IS_FULL, Passes
from tracejit.tracing.core.contents import is_int_too_large
from tracejit.tracing.core.scopes import close, open_subgraph
from tracejit.tracing.core.state import GuardMiss
from tracejit.transforms.traps import traps_as_checks


class Emitted(NamedTuple):
    carries: Values
    count: Int
    go: Any  # False after a `break`


def emit_passes(items: Indexed, first: int, body: Body, go: Any, most: Int | None) -> Emitted:
    """Those from `first` on, or `most` of them. `go` is None if no pass can break."""
    count = items.left(first) if most is None else most
    steps = steps_of(body.graph, len(items.counts))
    starts = [x for k, x in enumerate(body.starts) if k not in steps]

    def with_counters(state: Values, passes: Int) -> list[Value]:
        found = list(state)
        for k, step in steps.items():
            moved = unchecked("multiply", passes, step) if step else 0
            found.insert(k, unchecked("add", NumberTracer(body.starts[k]), moved).value)
        return found

    def run(indices: Sequence[Int], state: Values, passes: Int) -> list[Value]:
        given = [*(to_value(x, INDEX) for x in indices), *with_counters(state, passes)]
        go, *carries = inline(body.graph, [*given, *body.invariants])
        return [go, *(x for k, x in enumerate(carries) if k not in steps)]

    def step(k: Value, state: Values) -> list[Value]:
        return run(items.indices(unchecked("add", NumberTracer(k), first)), state, NumberTracer(k))

    def nest(indices: Sequence[Int], state: Values) -> Values:
        if len(indices) == len(items.counts):
            return run(indices, state, items.position(indices))[1:]
        inner = items.counts[len(indices)]
        return _counted(inner, lambda k, x: nest([*indices, NumberTracer(k)], x), state)

    if go is None:
        is_whole = not first and most is None
        last = nest([], starts) if is_whole else _counted(count, lambda *x: step(*x)[1:], starts)
        return Emitted(with_counters(last, count), count, True)
    stop = to_value(count, INDEX)

    def continues(k: Value, flag: Value) -> Value:
        return ops.apply("bitwise_and", flag, ops.apply("less", k, stop))

    def advance(state: Values) -> tuple[Value, Values]:
        k, following = ops.apply("add", state[0], 1), step(state[0], state[2:])
        return continues(k, following[0]), [k, *following]

    state = [ops.constant(0, INDEX), to_value(go, BOOL), *starts]
    taken, flag, *last = control.while_loop(continues(*state[:2]), advance, state)
    passes = NumberTracer(taken)
    return Emitted(with_counters(last, passes), passes, NumberTracer(flag))


def _counted(count: Int, step: Callable[[Value, Values], Values], state: Values) -> Values:
    stop = count if type(count) is int else count.value
    return control.counted_loop(0, stop, lambda k, x, _: (step(k, x), []), state)[0]


def passes_before_failure(
    merger: Merger, site: Source, emit: Callable[[Int], Emitted], count: int
) -> int | None:
    """How many passes succeed in this call, or None if all do. Found by bisection."""
    failure = _trial(merger, emit)

    def fails(passes: int) -> bool:
        error = failure(passes)
        if is_int_too_large(error):
            merger.give_up(site, "an int in it outgrows 64 bits")
        return error is not None

    if not fails(count) or not merger.trace.hints.eager:
        return None
    return bisect.bisect_left(range(1, count + 1), True, key=fails)


def outgrows_lists(merger: Merger, loop: Passes, emit: Callable[[], Any]) -> bool:
    """Whether a list whose length has no bound needs more room in this call. If so, it gets it."""
    if not loop.guessed:
        return False
    error = _trial(merger, lambda _: emit())(0)
    is_full = isinstance(error, GuardMiss) and str(error) == LIST_IS_FULL
    for items in loop.guessed.values() if is_full else ():
        items.guess_higher()
    return is_full


def _trial(merger: Merger, emit: Callable[[Int], Any]) -> Callable[[int], Exception | None]:
    """Gives what `emit(number)` raises in this call."""
    with open_subgraph(bound=False) as builder:
        emit(NumberTracer(builder.add_input(ArrayType((), INDEX))))
    graph, operands = close(builder, [])
    graph, given = traps_as_checks(graph), list(map(merger.trace.peek, operands))

    def failure(number: int) -> Exception | None:
        try:
            ops.interpret(graph, [np.array(number, INDEX), *given])
        except Exception as error:
            return error
        return None

    return failure
