"""Adaptive steps: a scan over the times, of a loop over the steps, of a loop over the attempts.

The attempts are not differentiated. Under a derivative, the step that was accepted is emitted again
with its size held fixed, and the attempts also bound the errors of `probes`.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Value, build_graph, emit, inline
from tracejit.ops.calls import CustomForward
from tracejit.ops.control import cond, scan, split, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import INDEX, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.integrate.drift import Drift
from tracejit.rules.scipy.integrate.events import Events, Log
from tracejit.rules.scipy.integrate.jumps import Jumps
from tracejit.rules.scipy.integrate.methods import Method
from tracejit.rules.scipy.integrate.probes import Probes
from tracejit.rules.scipy.solving import REAL, fixed
from tracejit.transforms.calls import checkpoint
from tracejit.transforms.subgraphs import without_effects

MOST_STEPS = 1_000_000  # between two times
_SAFETY, _SHRINK, _GROW = 0.9, 0.2, 10.0
_FIRST_STEP = 1e-4  # of the whole span
_NEGLIGIBLE = 1e-8  # of the usual step: the length of the one that passes an event or a kink
# A problem is stiff after so many steps that stability has held back, if many more would follow.
_HELD_BACK, _STIFF_STEPS, _STEPS_LEFT = 2.5, 8, 50


class Status(enum.IntEnum):
    """As in `solve_ivp`, but for the last."""

    FAILED, GOING, AT_EVENT, STIFF = -1, 0, 1, 2


class Tolerances(NamedTuple):
    """Values of float64. A `first_step` of zero is chosen by the solver."""

    relative: Value
    absolute: Value
    first_step: Value
    shortest_step: Value
    longest_step: Value


class Solved(NamedTuple):
    """`states` are at each time but the first, and the first `reached` of them are right."""

    states: Value
    reached: Value
    status: Value
    end: Value
    last: Value
    log: Log | None


class _State(NamedTuple):
    """`wish` is the size of the next step, and `doubts` counts signs of stiffness."""

    t: Value
    y: Value
    wish: Value
    doubts: Value
    status: Value
    probes: Values
    log: Values

    def flat(self) -> list[Value]:
        return [*self[:5], *self.probes, *self.log]

    def like(self, values: Values) -> _State:
        first, probes, log = split(values, 5, len(self.probes))
        return _State(*first, probes, log)  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class Problem:
    """Each graph takes `(t, y, *outer)`. A second method takes over if the problem is stiff.

    rate     It is NaN outside its domain, where `strict` raises.
    written  Gives the state after each step, if the rate writes to that.
    """

    name: str
    methods: Sequence[Method]
    stops_if_stiff: bool
    rate: Graph
    strict: Graph
    written: Graph | None = None
    events: Events | None = None

    def solve(
        self, y: Value, times: Value, limits: Tolerances, outer: Values, probes: Probes | None
    ) -> Solved:
        """No derivative flows to `times`."""
        operands = [y, fixed(times), *map(fixed, limits), *outer]

        def graph(is_differentiated: bool) -> Graph:
            def body(y: Value, times: Value, *others: Value) -> Values:
                limits, outer = split(others, len(Tolerances._fields))
                run = _Run(self, Tolerances(*limits), outer, times, is_differentiated)
                return run.results(y, probes if is_differentiated else None)

            return build_graph(body, [x.type for x in operands])

        found = emit(CustomForward(graph(False), self.name, len(operands), graph(True)), *operands)
        return Solved(*found[:5], Log(*found[5:]) if self.events else None)  # type: ignore[call-arg, arg-type]


class _Run:
    def __init__(
        self,
        problem: Problem,
        limits: Tolerances,
        outer: Values,
        times: Value,
        is_differentiated: bool,
    ) -> None:
        self._problem, self._limits, self._outer, self._times = problem, limits, outer, times
        self._held, self._is_differentiated = list(map(fixed, outer)), is_differentiated
        ends = (ops.gather(times, [0], [ops.constant(k)]) for k in (0, times.size - 1))
        self._start, self._end = map(Term, ends)
        self._probes: Probes | None = None
        self._jumps: Jumps | None = None
        self._directions: Values = ()

    def results(self, y: Value, probes: Probes | None) -> Values:
        problem, count, given = self._problem, self._times.size - 1, Term(self._limits.first_step)
        started: Values = ()
        if probes:
            self._probes, self._directions = probes, probes.directions([y, *self._outer])
            drift = Drift(without_effects(problem.rate), self._outer, probes.order)
            self._jumps = Jumps.of(drift, self._start)
            started = probes.first(y, self._directions)
        wish = where(given.equals(0), _FIRST_STEP * abs(self._end - self._start), abs(given))
        log, zero = problem.events.empty_log(y) if problem.events else (), ops.constant(0)
        first = _State(self._start.value, y, wish.value, zero, zero, started, log)

        def advance(carries: Values, rows: Values) -> tuple[Values, Values]:
            state, goal = first.like(carries), Term(rows[0])
            for method in problem.methods:
                state = self._steps(method, state, goal)
            return state.flat(), [state.y, Term(state.t).equals(goal).astype(INDEX).value]

        goals = ops.slice_axis(self._times, 0, 1, count)
        carries, (states, arrivals) = scan(advance, first.flat(), [goals], count)
        last = first.like(carries)
        self._raise_if_outside(last)
        if problem.stops_if_stiff:
            is_stiff = Term(last.doubts) >= _STIFF_STEPS
            last = last._replace(
                status=where(is_stiff, Status.STIFF.value, Term(last.status)).value
            )
        return [states, ops.reduce("add", arrivals, [0]), last.status, last.t, last.y, *last.log]

    def _steps(self, method: Method, first: _State, goal: Term) -> _State:
        def goes_on(state: _State) -> Value:
            going = Term(state.status).equals(Status.GOING.value) & Term(state.t).differs(goal)
            is_last = method is self._problem.methods[-1] and not self._problem.stops_if_stiff
            return (going if is_last else going & (Term(state.doubts) < _STIFF_STEPS)).value

        def step(carries: Values) -> tuple[Value, Values]:
            count, state = Term(carries[0]), self._step(method, first.like(carries[1:]), goal)
            is_spent = (count >= MOST_STEPS) & Term(state.status).equals(Status.GOING.value)
            status = where(is_spent, Status.FAILED.value, Term(state.status)).value
            state = state._replace(status=status)
            return goes_on(state), [(count + 1).value, *state.flat()]

        return first.like(while_loop(goes_on(first), step, [ops.constant(0), *first.flat()])[1:])

    def _step_graph(self, method: Method, y: Value) -> Graph:
        problem = self._problem

        def body(t: Value, h: Value, y: Value, *outer: Value) -> Values:
            step = method.step(problem.rate, Term(t), Term(h), y, outer)
            if problem.written:
                (state,) = inline(problem.written, [ops.apply("add", t, h), step.state, *outer])
                step = step._replace(state=state)
            return step

        return build_graph(body, [REAL, REAL, y.type, *(x.type for x in self._outer)])

    def _step(self, method: Method, state: _State, goal: Term) -> _State:
        graph, t = self._step_graph(method, state.y), Term(state.t)
        found = self._accepted(method, graph, state, goal)
        has_failed, h, y = Term(found.has_failed), Term(found.h), found.y
        later = where(h.equals(goal - t), goal, t + h)
        if self._is_differentiated:
            point = [state.t, h.value, state.y, *self._outer]
            y = differentiated_as(
                y, checkpoint(lambda: inline(without_effects(graph), point)[:1])[0]
            )
        if self._jumps:
            y = self._jumps.across([state.t, state.y], [later.value, y], self._outer)
        status, log = Term(state.status), state.log
        if events := self._problem.events:
            passed, share = self._events_in(state, [later.value, found.y])
            passed, share = passed & ~has_failed, where(share <= 1, share, 1)
            at = where(share < 1, t + share * h, later)
            between = Term(state.y) + share.astype(y.dtype) * (Term(y) - Term(state.y))
            log, ends = events.recorded(Log(*log), passed, at.value, between.value)
            status = where(ends, Status.AT_EVENT.value, status)
            later, y = where(ends, at, later), where(ends, between, Term(y)).value
        is_long = abs(self._end - later) > _STEPS_LEFT * abs(h)
        doubts = Term(state.doubts) + where((Term(found.stiffness) > _HELD_BACK) & is_long, 1, -1)
        is_settled = Term(state.doubts) >= _STIFF_STEPS
        return _State(
            fixed(where(has_failed, t, later).value),
            where(has_failed, Term(state.y), Term(y)).value,
            found.wish,
            where(is_settled, _STIFF_STEPS, call("maximum", doubts, 0)).value,
            where(has_failed, Status.FAILED.value, status).value,
            [where(call("isfinite", Term(x)), Term(x), 0).value for x in found.probes],
            log,
        )

    def _events_in(self, state: _State, end: Values) -> tuple[Term, Term]:
        assert self._problem.events
        start, is_first = [state.t, fixed(state.y)], Term(state.t).equals(self._start)
        return self._problem.events.passed(start, end, self._held, is_first)

    def _accepted(self, method: Method, graph: Graph, state: _State, goal: Term) -> _Attempt:
        t, y, limits = Term(state.t), fixed(state.y), self._limits
        left, usual = goal - t, call("minimum", Term(state.wish), Term(limits.longest_step))
        least = call("maximum", abs(t) * 2.0**-50, 1e-300)
        negligible = call("maximum", _NEGLIGIBLE * call("minimum", usual, abs(left)), 1024 * least)
        least = call("maximum", least, Term(limits.shortest_step))

        def attempt(carries: Values) -> tuple[Value, Values]:
            size, wish = Term(carries[0]), Term(carries[1 + _Attempt._fields.index("wish")])
            arrives = abs(left) <= size
            h = where(arrives, left, call("copysign", size, left))
            (new, _, stiffness), error, probes = self._tried(
                graph, [t.value, h.value, y], state.probes
            )
            ideal = _SAFETY * call("exp", call("log", error) / -(method.error_order + 1))
            suited = abs(h) * where(ideal > _SHRINK, call("minimum", ideal, _GROW), _SHRINK)
            is_accurate = error < 1
            share = self._share_before(state, [(t + h).value, new])
            overshoots = is_accurate & (share <= 1) & (abs(h) > negligible)
            # The last step starts well short of the switch, so that neither of its ends is a tie.
            short = abs(h) * call("clip", 0.999 * share, 0.01, 1) - negligible / 4
            aimed = where(short > negligible / 4, short, negligible)
            following = where(overshoots, aimed, suited)
            # A step that was cut short says little about how long the next may be.
            is_cut = is_accurate & (arrives | (size < wish))
            wish = where(is_cut, call("maximum", suited, wish), suited)
            is_done = is_accurate & ~overshoots
            has_failed = ~is_accurate & ~((following > least) & (following < np.inf))
            found = _Attempt(h.value, new, wish.value, stiffness, has_failed.value, probes)
            return (~(is_done | has_failed)).value, [following.value, *found.flat()]

        first = _Attempt(t.value, y, usual.value, t.value, ops.constant(False), state.probes)
        found = while_loop(ops.constant(True), attempt, [usual.value, *first.flat()])[1:]
        found = list(map(fixed, found))
        return _Attempt(*found[:5], found[5:])  # type: ignore[call-arg, arg-type]

    def _share_before(self, state: _State, end: Values) -> Term:
        """Of a step, before the first thing that only a negligible step may pass."""
        shares = [Term(ops.constant(np.inf))]
        if self._problem.events:
            shares.append(self._events_in(state, end)[1])
        if self._jumps and self._jumps.for_curvature:
            shares.append(self._jumps.share_before([state.t, fixed(state.y)], end, self._held))
        return call("minimum", shares[-1], shares[len(shares) // 2])

    def _tried(self, graph: Graph, point: Values, probes: Values) -> tuple[Values, Term, Values]:
        """The step's results, its error in units of the tolerance, and the next probes."""
        if not self._probes:
            step = inline(graph, [*point, *self._held])
            return step, self._error(point[2], *step[:2]), []
        own, *others = self._probes.stepped(graph, [*point, *self._held], probes, self._directions)
        step, error = list(own), self._error(point[2], *own[:2])
        for old, (new, estimates, _) in zip(probes, others, strict=True):
            each = self._error(old, new, estimates)
            # An infinite derivative is no reason to give up on the solution.
            each = Term(ops.reduce("maximum", where(each < np.inf, each, 0).value, [0]))
            error = call("maximum", error, each)
        return step, error, [new for new, *_ in others]

    def _error(self, old: Value, new: Value, estimates: Value) -> Term:
        """The root mean square along the last axis."""
        size, axis = call("maximum", abs(Term(old)), abs(Term(new))), old.ndim - 1
        allowed = Term(self._limits.absolute) + Term(self._limits.relative) * size
        squares = []
        for k in range(estimates.shape[axis]):
            estimate = abs(Term(ops.reshape(ops.slice_axis(estimates, axis, k, 1), old.shape)))
            ratio = where(estimate.equals(0), 0, estimate / allowed) + 0 * size
            squares.append(Term(ops.reduce("add", (ratio * ratio).value, [axis])))
        # DOP853 weighs two estimates against each other. With one, this is its plain norm.
        both = sum(squares[1:], squares[0])
        return where(both.equals(0), 0, squares[0] / call("sqrt", both * old.shape[-1]))

    def _raise_if_outside(self, last: _State) -> None:
        """A solve that failed at the edge of the rate's domain raises the rate's own error."""
        strict, t, y = self._problem.strict, Term(last.t), Term(fixed(last.y))

        def just_beyond() -> Values:
            (slope,) = inline(strict, [t.value, y.value, *self._held])
            h = call("copysign", abs(t) * 1e-10, self._end - t)
            further = y + h.astype(y.dtype) * Term(slope)
            inline(strict, [(t + h).value, further.value, *self._held])
            return []

        if strict is not self._problem.rate:
            cond(Term(last.status).equals(Status.FAILED.value).value, just_beyond, list)


class _Attempt(NamedTuple):
    h: Value
    y: Value
    wish: Value
    stiffness: Value
    has_failed: Value
    probes: Values

    def flat(self) -> list[Value]:
        return [*self[:5], *self.probes]
