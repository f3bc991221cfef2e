"""The events of `solve_ivp`: zeros of functions of the time and the state.

A step that passes one is tried again shorter, until it is too short to matter. Where the event is
read, its time gets the derivatives of a root.
"""

from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value, inline
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import INDEX, Array, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.integrate.drift import Drift
from tracejit.rules.scipy.solving import REAL, fixed
from tracejit.transforms.subgraphs import without_effects

MOST_RECORDED = 1024  # of one event


class Log(NamedTuple):
    """For each event: how often it has happened, and the times and the states of the first."""

    counts: Value
    times: Value
    states: Value


class Events(NamedTuple):
    """`graph` takes what the rate does, and gives a number for each event.

    limits  How many times each may happen before the solve ends, which may be infinite.
    """

    graph: Graph
    directions: Array
    limits: Array

    def room(self, y: Value) -> int:
        return int(min(self.limits.max(), MOST_RECORDED, max(16, (1 << 16) // max(y.size, 1))))

    def empty_log(self, y: Value) -> Log:
        shape = len(self.limits), self.room(y)
        types = (shape[:1], INDEX), (shape, REAL.dtype), ((*shape, *y.shape), y.dtype)
        return Log(*(ops.zeros(ArrayType(*x)) for x in types))

    def passed(
        self, start: Values, end: Values, outer: Values, is_first: Term
    ) -> tuple[Term, Term]:
        """Which happen in a step, and the share of it that comes before the first of them."""
        old, new = (Term(inline(self.graph, [*point, *outer])[0]) for point in (start, end))
        at_start = is_first & old.equals(0)
        rises = ((old < 0) | at_start) & (new >= 0) & Term(ops.constant(self.directions >= 0))
        falls = ((old > 0) | at_start) & (new <= 0) & Term(ops.constant(self.directions <= 0))
        return rises | falls, crossing_share(old, new, rises | falls)

    def recorded(self, log: Log, passed: Term, t: Value, y: Value) -> tuple[Log, Term]:
        """The log with these events, and whether they end the solve."""
        places = [ops.iota(len(self.limits)), where(passed, Term(log.counts), -1).value]
        times, states = (
            ops.scatter(x, [0, 1], places, new) for x, new in zip(log[1:], (t, y), strict=True)
        )
        counts = Term(log.counts) + passed.astype(INDEX)
        ends = counts.astype(float) >= Term(ops.constant(self.limits, float))
        return Log(counts.value, times, states), Term(ops.reduce("bitwise_or", ends.value, [0]))

    def moving(self, which: Value, drift: Drift, t: Value, y: Value) -> tuple[Value, Value]:
        """The time and the state of an event, with their derivatives."""

        def gap(t: Value, y: Value) -> Value:
            return ops.gather(
                inline(without_effects(self.graph), [t, y, *drift.outer])[0], [0], [which]
            )

        delay = drift.delay_until(gap, t, y, ops.constant(True))
        return ops.apply("add", fixed(t), delay), drift.forward(t, y, delay)


def crossing_share(old: Term, new: Term, passed: Term) -> Term:
    """By a straight line, or a half where that does not cross. Infinite if none has `passed`."""
    share = old / (old - new)
    share = where(old.equals(0), 0, where((share >= 0) & (share <= 1), share, 0.5))
    return Term(ops.reduce("minimum", where(passed, share, np.inf).value, [0]))
