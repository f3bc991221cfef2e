"""The derivatives that a solution gains where its rate switches, at a time that may move.

The step across a switch is very short, so its two ends stand for the two sides. If the switch comes
later by a delay, the state follows the old rate for that long, and the new one for that much less.
The delay is a root of the switch's gap. Derivatives are NaN where the gap is not known, or where
the solution slides along its zero.
"""

from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Value, inline
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.integrate.drift import Drift
from tracejit.rules.scipy.integrate.events import crossing_share
from tracejit.rules.scipy.integrate.switches import Gaps, total
from tracejit.rules.scipy.solving import fixed
from tracejit.transforms.autodiff.forward import instantiate, jvp

_SMOOTH = 4  # times what its slopes explain: anything that moves further in a step has jumped


class Jumps(NamedTuple):
    """A kink counts only `for_curvature`, and then each step across a switch is made short.

    Error control does that by itself for a jump. A point is a time and a state.
    """

    drift: Drift
    gaps: Graph
    first_time: Term

    @classmethod
    def of(cls, drift: Drift, first_time: Term) -> "Jumps | None":
        found = Gaps.of(drift.rate, 2, with_kinks=drift.order > 1)
        return found and cls(drift, found.graph, first_time)

    @property
    def for_curvature(self) -> bool:
        return self.drift.order > 1

    def share_before(self, start: Values, end: Values, outer: Values) -> Term:
        """Of a step, before its first switch. Infinite if it has none."""
        (_, gaps, stairs, _), (_, later, next_stairs, _) = (
            map(Term, inline(self.gaps, [*point, *outer])) for point in (start, end)
        )
        return crossing_share(gaps, later, stairs.differs(next_stairs) & self._counts(start, gaps))

    def across(self, start: Values, end: Values, outer: Values) -> Value:
        """The state at the end of a step."""
        (before, gaps, stairs, _), (bend, speed) = self._at(start, outer)
        (after, later, next_stairs, _), (next_bend, next_speed) = self._at(end, outer)
        h = abs(Term(end[0]) - Term(start[0]))

        def leaps(old: Term, new: Term, slope: Term, next_slope: Term) -> Term:
            explained = _SMOOTH * h * call("maximum", abs(slope), abs(next_slope))
            return abs(new - old) > explained + 1e-12 * abs(old)

        passed = stairs.differs(next_stairs) & ~leaps(gaps, later, speed, next_speed)
        counts = has_jumped = _any(leaps(before, after, bend, next_bend))
        if self.for_curvature:
            passed &= has_jumped | self._counts(start, gaps)
            counts |= _any(passed)
        # A solution that starts on a switch does not cross it.
        counts &= _any(passed & self._counts(start, gaps)) | ~_any(~self._counts(start, gaps))

        def gap(t: Value, y: Value) -> Value:
            found = Term(inline(self.gaps, [t, y, *outer])[1])
            return total(where(passed, found, 0)).value

        def corrected() -> Values:
            count = total(passed.astype(float))
            is_unclear = speed.equals(0) | (speed * next_speed < 0)
            if self.for_curvature:  # a kink splits a tie
                is_unclear |= gaps.equals(0) | later.equals(0)
            is_doubtful = count.differs(1) | _any(passed & is_unclear)
            hidden = Term(inline(self.gaps, [*start, *outer])[3])
            unknown = where(count.equals(0), hidden, 0) * where(count.equals(0), np.nan, count)
            delay = self.drift.delay_until(gap, start[0], start[1], (~is_doubtful).value)
            delay = differentiated_as(delay, (Term(delay) + unknown).value)
            early = Term(self.drift.forward(start[0], start[1], delay))
            moved = differentiated_as(end[1], (early + (Term(end[1]) - Term(start[1]))).value)
            return [self.drift.backward(end[0], moved, delay)]

        return cond(counts.value, corrected, lambda: [end[1]])[0]

    def _counts(self, start: Values, gaps: Term) -> Term:
        """False for a switch that the solution starts on."""
        return gaps.differs(0) | Term(start[0]).differs(self.first_time)

    def _at(self, point: Values, outer: Values) -> tuple[list[Term], list[Term]]:
        """The graph's results, and how fast the first two change along the solution."""
        held = list(map(fixed, (*point, *outer)))
        results = inline(self.gaps, held)
        along = [ops.constant(1.0), results[0], *[None] * len(outer)]
        slopes = instantiate(*jvp(self.gaps, held, along))[:2]
        return list(map(Term, results)), list(map(Term, slopes))


def _any(x: Term) -> Term:
    return Term(ops.reduce("bitwise_or", x.value, range(x.value.ndim)))
