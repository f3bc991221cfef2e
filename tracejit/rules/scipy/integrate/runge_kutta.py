"""An explicit Runge-Kutta method with adaptive steps, as a scan over times of a while over steps.

Derivatives are those of the steps taken, with their sizes held fixed. Steps that suit the solution
can be far too long for its derivatives, for instance at an equilibrium. So a solve that is being
differentiated also controls the error of a probe: the derivative in one arbitrary direction.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Graph, Value, build_graph, emit, inline
from tracejit.ops.calls import CustomForward
from tracejit.ops.control import scan, split, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Array, Values, is_differentiable
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.integrate.jumps import Jumps
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.zeros import settled
from tracejit.transforms.flags import only

MOST_STEPS = 1_000_000  # between two times
_SAFETY, _SHRINK, _GROW = 0.9, 0.2, 10.0
_FIRST_STEP = 1e-4  # of the whole span


class Method(NamedTuple):
    """A Butcher tableau whose last stage is at the new state. `errors` has one or two rows."""

    weights: Array
    offsets: Array
    errors: Array
    error_order: int

    @classmethod
    def of(cls, solver: Any) -> "Method":
        """From one of SciPy's explicit solver classes."""
        stages = solver.n_stages + 1
        weights = np.zeros((stages, stages))
        weights[:-1, : solver.A.shape[1]], weights[-1, :-1] = solver.A, solver.B
        errors = [solver.E5, 0.1 * solver.E3] if hasattr(solver, "E5") else [solver.E]
        return cls(weights, np.append(solver.C, 1), np.array(errors), solver.error_estimator_order)


class Tolerances(NamedTuple):
    """Values of float64. A `first_step` of zero is chosen by the solver."""

    relative: Value
    absolute: Value
    first_step: Value
    shortest_step: Value
    longest_step: Value


def solve(
    name: str,
    method: Method,
    rate: Graph,
    outer: Values,
    y: Value,
    times: Value,
    limits: Tolerances,
) -> Value:
    """The state at each of `times` but the first. `rate` takes `(t, y, *outer)`."""

    def plain(y: Value, times: Value, *others: Value) -> Values:
        limits, outer = split(others, len(Tolerances._fields))
        solver = _Solver(name, method, Tolerances(*limits))
        return [solver.run(lambda t, ys: inline(rate, [t, *ys, *outer]), [y], times)]

    def probed(y: Value, times: Value, *others: Value) -> Values:
        limits, outer = split(others, len(Tolerances._fields))
        directions = [_direction(x, k) if varies[k] else None for k, x in enumerate(outer)]

        def rates(t: Value, ys: Values) -> Values:
            fixed = [ops.apply("stop_gradient", x) for x in (t, ys[0], *outer)]
            change = instantiate(*jvp(rate, fixed, [None, ys[1], *directions]))
            return [*inline(rate, [t, ys[0], *outer]), *map(settled, change)]

        across = partial(jumps.across, outer=outer) if (jumps := Jumps.of(rate)) else None
        solver = _Solver(name, method, Tolerances(*limits), across)
        return [solver.run(rates, [y, _direction(y, len(outer))], times)]

    operands = [y, times, *limits, *outer]
    types = [x.type for x in operands]
    varies = [_has_derivative(rate, x) for x in rate.inputs[2:]]
    body = build_graph(plain, types)
    forward = build_graph(probed, types) if _has_derivative(rate, rate.inputs[1]) else body
    return emit(CustomForward(body, name, len(operands), forward), *operands)[0]


def _has_derivative(rate: Graph, wanted: Value) -> bool:
    """A solve may be fine without one, so asking for it here must not be an error."""

    def tangents(*inputs: Value) -> Values:
        return jvp(rate, inputs, only(inputs, [x is wanted for x in rate.inputs]))[0]

    try:
        return is_differentiable(wanted) and bool(
            build_graph(tangents, [x.type for x in rate.inputs])
        )
    except (TypeError, TraceError):
        return False


def _direction(x: Value, seed: int) -> Value:
    """A change of about the size of each element, with no pattern that could cancel."""
    places = Term(ops.convert(ops.reshape(ops.iota(x.size), x.shape), float))
    size = abs(Term(ops.apply("stop_gradient", x)))
    factors = 0.75 + 0.25 * call("sin", places * places + (seed + 1.0) ** 2)
    return (where(size.equals(0), 1, size) * factors.astype(size.dtype)).astype(x.dtype).value


def _fixed(x: Term) -> Term:
    return call("stop_gradient", x)


Rates = Callable[[Value, Values], Values]


class _Solver(NamedTuple):
    """Its states are the solution, and perhaps the probe."""

    name: str
    method: Method
    limits: Tolerances
    across: Callable[[Values, Values], Value] | None = None  # see `Jumps`

    def run(self, rates: Rates, states: Values, times: Value) -> Value:
        count = times.shape[0] - 1
        start, end = (Term(ops.gather(times, [0], [ops.constant(k)])) for k in (0, count))
        given = Term(self.limits.first_step)
        size = _fixed(where(given.equals(0), _FIRST_STEP * abs(end - start), abs(given)))

        def advance(carries: Values, rows: Values) -> tuple[Values, Values]:
            def attempt(carries: Values) -> tuple[Value, Values]:
                return self._attempt(rates, Term(rows[1]), carries)

            # Even an empty interval takes a step, which gives the derivative in its end.
            first = [ops.constant(0), rows[0], *carries]
            _, _, *carries = while_loop(ops.constant(True), attempt, first)
            return carries, [carries[1]]

        intervals = [ops.slice_axis(times, 0, k, count) for k in (0, 1)]
        return scan(advance, [size.value, *states], intervals, count)[1][0]

    def _attempt(self, rates: Rates, end: Term, carries: Values) -> tuple[Value, Values]:
        attempts, t, wish = map(Term, carries[:3])
        states, limits, left = carries[3:], self.limits, end - t
        size = _fixed(call("minimum", wish, Term(limits.longest_step)))
        arrives = abs(left) <= size
        shortest = call("maximum", abs(t) * 2.0**-50, Term(limits.shortest_step))
        self._require(arrives | (size > shortest), "the step size fell too low", t)
        self._require(attempts < MOST_STEPS, f"{MOST_STEPS:,} steps did not suffice", t)
        h = where(arrives, left, _fixed(call("copysign", size, left)))
        new, slopes = self._step(rates, t, h, states)
        error, *probes = (self._error(h, *part) for part in zip(states, new, slopes, strict=True))
        for probe in probes:  # an infinite derivative is no reason to give up on the solution
            error = call("maximum", error, where(probe < np.inf, probe, 0))
        accepted = error < 1
        if self.across:
            new[0] = self.across([t.value, states[0]], [(t + h).value, new[0]])
        ideal = _SAFETY * call("exp", call("log", error) / -(self.method.error_order + 1))
        factor = where(ideal > _SHRINK, call("minimum", ideal, _GROW), _SHRINK)
        following = abs(h) * factor
        # A step that was cut short says little about how long the next may be.
        following = _fixed(where(arrives & accepted, call("maximum", following, size), following))
        pairs = zip([(t + h).value, *new], [t.value, *states], strict=True)
        moved, *states = (ops.apply("where", accepted.value, *pair) for pair in pairs)
        return (~(arrives & accepted)).value, [
            (attempts + 1).value,
            moved,
            following.value,
            *states,
        ]

    def _step(self, rates: Rates, t: Term, h: Term, states: Values) -> list[list[Value]]:
        """The new states and the slopes at the stages. A scan holds one copy of the rates."""
        method, count = self.method, len(states)
        stages = len(method.offsets)

        def stage(carries: Values, rows: Values) -> tuple[Values, Values]:
            k, weights, offset = rows
            trials = [
                (Term(y) + h.astype(y.dtype) * _combine(weights, slopes)).value
                for y, slopes in zip(states, carries[count:], strict=True)
            ]
            found = rates((t + h * Term(offset)).value, trials)
            pairs = zip(carries[count:], found, strict=True)
            return [*trials, *(ops.scatter(slopes, [0], [k], row) for slopes, row in pairs)], []

        empty = [ops.zeros(ArrayType((stages, *y.shape), y.dtype)) for y in states]
        rows = [ops.iota(stages), ops.constant(method.weights), ops.constant(method.offsets)]
        return split(scan(stage, [*states, *empty], rows, stages)[0], count)

    def _error(self, h: Term, old: Value, new: Value, slopes: Value) -> Term:
        """The root mean square of the local error, in units of the tolerance."""
        size = call("maximum", abs(Term(old)), abs(Term(new)))
        allowed = Term(self.limits.absolute) + Term(self.limits.relative) * size
        squares = []
        for weights in self.method.errors:
            estimate = abs(_combine(ops.constant(weights), slopes))
            ratio = where(estimate.equals(0), 0, estimate / allowed)
            squares.append(Term(ops.reduce("add", (ratio * ratio).value, [0])))
        # DOP853 weighs two estimates against each other. With one, this is its plain norm.
        both = sum(squares[1:], squares[0])
        norm = where(both.equals(0), 0, squares[0] / call("sqrt", both * old.size))
        return _fixed(abs(h) * norm)

    def _require(self, holds: Term, failure: str, t: Term) -> None:
        message = (
            f"{self.name} did not converge: at t = {{}}, {failure}. The solution may blow up "
            "there, or the problem may be too stiff for tracejit's explicit method."
        )
        ops.check(holds.value, RuntimeError, message, t.value)


def _combine(weights: Value, slopes: Value) -> Term:
    return Term(ops.contract(ops.convert(weights, slopes.dtype), [0], slopes, [0, 1], [1]))
