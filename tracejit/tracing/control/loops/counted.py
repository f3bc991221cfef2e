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
from tracejit.tracing.control.loops.iterables import Indexed, Int, unchecked
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.core.contents import is_int_too_large
from tracejit.tracing.core.scopes import close, open_subgraph
from tracejit.transforms.traps import traps_as_checks


class Passes(NamedTuple):
    carries: Values
    count: Int
    go: Any  # False after a `break`


def emit_passes(items: Indexed, first: int, body: Body, go: Any, most: Int | None) -> Passes:
    """Those from `first` on, or `most` of them. `go` is None if no pass can break."""
    count = items.left(first) if most is None else most

    def step(k: Value, state: Values) -> list[Value]:
        position = unchecked("add", NumberTracer(k), first)
        indices = [to_value(x, INDEX) for x in items.indices(position)]
        return inline(body.graph, [*indices, *state, *body.invariants])

    def nest(indices: Sequence[Value], state: Values) -> Values:
        if len(indices) == len(items.counts):
            return inline(body.graph, [*indices, *state, *body.invariants])[1:]
        return _counted(items.counts[len(indices)], lambda k, x: nest([*indices, k], x), state)

    if go is None and not first and most is None:
        return Passes(nest([], body.starts), count, True)
    if go is None:
        return Passes(_counted(count, lambda k, x: step(k, x)[1:], body.starts), count, True)
    stop = to_value(count, INDEX)

    def continues(k: Value, flag: Value) -> Value:
        return ops.apply("bitwise_and", flag, ops.apply("less", k, stop))

    def advance(state: Values) -> tuple[Value, Values]:
        k, following = ops.apply("add", state[0], 1), step(state[0], state[2:])
        return continues(k, following[0]), [k, *following]

    state = [ops.constant(0, INDEX), to_value(go, BOOL), *body.starts]
    taken, flag, *carries = control.while_loop(continues(*state[:2]), advance, state)
    return Passes(carries, NumberTracer(taken), NumberTracer(flag))


def _counted(count: Int, step: Callable[[Value, Values], Values], state: Values) -> Values:
    stop = count if type(count) is int else count.value
    return control.counted_loop(0, stop, lambda k, x, _: (step(k, x), []), state)[0]


def passes_before_failure(
    merger: Merger, site: Source, emit: Callable[[Int], Passes], count: int
) -> int | None:
    """How many passes succeed in this call, or None if all do. Found by bisection."""
    with open_subgraph(bound=False) as builder:
        emit(NumberTracer(builder.add_input(ArrayType((), INDEX))))
    graph, operands = close(builder, [])
    if not graph.has_effect:
        return None
    graph, given = traps_as_checks(graph), list(map(merger.trace.peek, operands))

    def fails(passes: int) -> bool:
        try:
            ops.interpret(graph, [np.array(passes, INDEX), *given])
        except Exception as error:
            if is_int_too_large(error):
                merger.give_up(site, "an int in it outgrows 64 bits")
            return True
        return False

    if not fails(count) or not merger.trace.hints.eager:
        return None
    return bisect.bisect_left(range(1, count + 1), True, key=fails)
