"""An ODE as it is traced: the choice of its methods, and the derivatives in its times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value, inline
from tracejit.ops.control import cond, scan
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Values, is_differentiable
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.integrate.drift import Drift
from tracejit.rules.scipy.integrate.events import Events
from tracejit.rules.scipy.integrate.methods import (
    EXPLICIT,
    Method,
    Rosenbrock,
)
from tracejit.rules.scipy.integrate.probes import Probes
from tracejit.rules.scipy.integrate.rates import (
    Function,
    Rate,
    has_derivative,
    lenient,
    may_be_differentiated,
)
from tracejit.rules.scipy.integrate.stepping import MOST_STEPS, Problem, Solved, Status, Tolerances
from tracejit.tracing.array import ArrayTracer, static, to_value
from tracejit.tracing.core.facts import GuardedFacts
from tracejit.tracing.core.state import current_trace
from tracejit.transforms.autodiff.jacobians.sparsity import TooDenseError
from tracejit.transforms.autodiff.jacobians.systems import system_of
from tracejit.transforms.autodiff.kinks import derivative_order
from tracejit.transforms.pipeline import prepare
from tracejit.transforms.subgraphs import without_effects


class Ode:
    """An equation and its first state. `method` is SciPy's name for one."""

    def __init__(
        self,
        name: str,
        method: str,
        function: Callable[[Any, Any], Any],
        y: ArrayTracer,
        limits: Tolerances,
        events: Function | None = None,
    ) -> None:
        def flat_rate(t: Any, state: Any) -> Value:
            found = to_value(function(t, state), y.dtype)
            if found.size != y.size:
                raise (RuntimeError if name == "odeint" else ValueError)(
                    f"The size of the array returned by func ({found.size}) does not match "
                    f"the size of y0 ({y.size})."
                )
            return ops.reshape(found, y.shape)

        self._y, self._limits, self._order = y.value, limits, derivative_order.get()
        self._traced = traced = Rate.traced(flat_rate, events, y.value)
        self._outer, flags = traced.outer, list(map(is_differentiable, traced.graph.inputs))
        strict = prepare(traced.graph, flags)[0]
        self._rate = lenient(strict)
        self._drift = Drift(without_effects(self._rate), self._outer, self._order)
        # SciPy's multistep methods keep only what the first call writes to the state.
        written = None if method in ("BDF", "LSODA") else traced.written
        is_smooth = has_derivative(self._rate, [k == 1 for k in range(len(flags))])
        self._is_hopeful = False
        methods = self._methods(method, is_smooth)
        self._problem = Problem(name, methods, self._is_hopeful, self._rate, strict, written)
        self._probes = self._find_probes() if is_smooth else None

    def _methods(self, name: str, is_smooth: bool) -> Sequence[Method]:
        """With no Jacobian to be had, a stiff problem is slow but still right."""
        explicit = [EXPLICIT.get(name, EXPLICIT["DOP853"])]
        if name in EXPLICIT or self._y.dtype.kind == "c" or not (is_smooth and self._y.size):
            return explicit
        trace = current_trace()
        may_retrace = not (trace.hints.eager or trace.hints.is_export or trace.speculative)
        self._is_hopeful = name == "LSODA" and may_retrace
        if self._is_hopeful:  # the stiff method is compiled once a call has needed it
            return explicit
        if not has_derivative(self._rate, [k == 0 for k in range(len(self._rate.inputs))]):
            return explicit
        try:
            stiff = Rosenbrock(system_of(self._rate, 1, GuardedFacts([None, None, *self._outer])))
        except TooDenseError:
            return explicit
        return [*explicit, stiff] if name == "LSODA" else [stiff]

    def _find_probes(self) -> Probes | None:
        def varies(k: int, x: Value) -> bool:
            wanted = [j == 1 + k for j in range(len(self._rate.inputs))]
            return may_be_differentiated(x, self._order) and has_derivative(self._rate, wanted)

        flags = [varies(k, x) for k, x in enumerate([self._y, *self._outer])]
        flags[0] |= not any(flags)
        return Probes(flags, self._order)

    def events(self, functions: Sequence[Any]) -> Events | None:
        if not self._traced.events:
            return None
        directions = [static(getattr(f, "direction", 0)) for f in functions]
        limits = [static(getattr(f, "terminal", None)) or np.inf for f in functions]
        if any(x < 0 or x != np.floor(x) for x in limits):
            raise ValueError(
                "The `terminal` attribute of each event must be a boolean or positive integer."
            )
        return Events(self._traced.events, np.array(directions, float), np.array(limits, float))

    def solved(self, times: Any, events: Events | None) -> Solved:
        """The solver sees fixed times. Their derivatives come from the rate at each."""
        outer, y, whole = self._outer, self._y, to_value(times)
        start, moves = to_value(times[0]), may_be_differentiated(whole, self._order)
        if self._traced.written:
            (y,) = inline(self._traced.written, [start, y, *outer])
        if moves:
            y = self._drift.backward(start, y, _delay(start))
        problem = replace(self._problem, events=events)
        solved = problem.solve(y, whole, self._limits, outer, self._probes)
        if self._is_hopeful:
            current_trace().assume(Term(solved.status).differs(Status.STIFF.value).value)
        self._traced.leave_workspace(solved.end, solved.last)
        if not moves:
            return solved

        def at_time(_: Values, rows: Values) -> tuple[Values, Values]:
            return [], [self._drift.forward(rows[0], rows[1], _delay(rows[0]))]

        rows = [to_value(times[1:]), solved.states]
        return solved._replace(states=scan(at_time, [], rows, len(times) - 1)[1][0])

    def whole(self, times: Any) -> Any:
        """The state at each time but the first, or an error."""
        solved = self.solved(times, None)
        message = (
            f"{self._problem.name} did not converge: at t = {{}}, the step size fell too low or"
            f" {MOST_STEPS:,} steps did not suffice. The solution may blow up there."
        )
        ops.check((Term(solved.status) >= 0).value, RuntimeError, message, solved.end)
        return ArrayTracer(solved.states)

    def at_event(self, events: Events, which: Value, t: Value, y: Value) -> tuple[Value, Value]:
        return events.moving(which, self._drift, t, y)

    def ending(self, solved: Solved, end: Value, events: Events | None) -> tuple[Value, Value]:
        """The last time and state. Where a solve fails, they have no derivative."""
        status, last = Term(solved.status), Term(solved.last)

        def early() -> Values:
            spoilt = last * where(status < 0, np.nan, last.like(1))
            time = Term(ops.reduce("add", spoilt.astype(float).value, [0]))
            return [
                differentiated_as(x, y.value) for x, y in ((solved.end, time), (last.value, spoilt))
            ]

        def otherwise() -> Values:
            final = ops.gather(solved.states, [0], [ops.constant(solved.states.shape[0] - 1)])
            return cond((status < 0).value, early, lambda: [end, final])

        def at_event() -> Values:
            assert events and solved.log
            ended = Term(solved.log.counts).astype(float) >= Term(ops.constant(events.limits))
            which = ops.reduce(
                "maximum", where(ended, Term(ops.iota(ended.value.size)), 0).value, [0]
            )
            return self.at_event(events, which, solved.end, solved.last)

        t, y = cond((status > 0).value, at_event, otherwise) if events else otherwise()
        return t, y


def _delay(t: Value) -> Value:
    return differentiated_as(ops.constant(0.0), t)
