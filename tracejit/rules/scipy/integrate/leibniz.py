"""The derivatives of an integral. Each is another integral, with a term for each limit that moves.

A place inside where the integrand jumps adds such a term too: see `breaks`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Node, Value, current_builder, emit, inline, replay
from tracejit.ops.calls import Custom
from tracejit.ops.control import close, cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.integrate.adaptive import Accuracy, derivative_integral
from tracejit.rules.scipy.integrate.breaks import breaks_of
from tracejit.rules.scipy.solving import (
    REAL,
    Closure,
    fixed,
    hosted,
)
from tracejit.transforms.autodiff.entry import Gradients, directional_derivatives
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule, present
from tracejit.transforms.autodiff.reverse import Pullback, Tape, accumulate_each, vjp_rule
from tracejit.transforms.batching import batch_node, one_by_one
from tracejit.transforms.flags import select, spread
from tracejit.transforms.subgraphs import without_effects


@dataclass(frozen=True)
class Integral(Custom):
    """Takes `(value, a, b, *outer)` and gives `value`: that of `integrand(x, *outer)`."""

    integrand: Graph
    accuracy: Accuracy = field(repr=False)


def integral_of(value: Value, limits: Values, integrand: Closure, accuracy: Accuracy) -> Value:
    operands = [value, *limits, *integrand.outer]
    body, _ = close(lambda value, *_: [value], [x.type for x in operands])
    integral = Integral(body, "an integral", len(operands), integrand.graph, accuracy)
    return emit(integral, *operands)[0]


def _gain_at_limit(integrand: Closure, limits: Values, k: int) -> Term:
    limit, other = map(Term, limits[:: 1 - 2 * k])
    is_finite = call("isfinite", limit)
    at = where(is_finite, limit, where(call("isfinite", other), other, 0))
    gain = where(is_finite, Term(integrand(at.value)), 0)
    return gain if k else -gain


class _Problem(NamedTuple):
    """An integral's limits and integrand. Its operands are the limits, then outer values."""

    limits: Values
    integrand: Closure
    accuracy: Accuracy

    @classmethod
    def of(cls, integral: Integral, inputs: Values) -> _Problem:
        integrand = Closure(without_effects(integral.integrand), inputs[3:])
        return cls(inputs[1:3], integrand, integral.accuracy)

    def with_fixed_limits(self) -> _Problem:
        """The same integral, with the limits for outer values. Its points move along with them.

        So a singularity at a limit stays there, where Leibniz's terms would be infinite.
        """
        held, (graph, outer) = [Term(fixed(x)) for x in self.limits], self.integrand
        is_bounded = call("isfinite", held[0]) & call("isfinite", held[1])

        def stretched(x: Value, a: Value, b: Value, *inputs: Value) -> Value:
            *outer, low, high, bounded = inputs
            shifts = [Term(differentiated_as(ops.constant(0.0), end)) for end in (a, b)]
            first, second = (
                where(call("isfinite", Term(end)), shift, 0)
                for end, shift in zip((low, high), shifts, strict=True)
            )
            width = where(Term(bounded), Term(high) - Term(low), 1)
            growth = where(Term(bounded), (second - first) / width, 0)
            along = where(Term(bounded), Term(x) - Term(low), 0)
            place = Term(x) + where(Term(bounded), first + growth * along, first + second)
            value = Term(inline(graph, [place.value, *outer])[0])
            return (value * (1 + growth).astype(value.dtype)).value

        operands = [*self.limits, *outer, *(x.value for x in (*held, is_bounded))]
        whole, _ = Closure.of(stretched, REAL, *[x.type for x in operands])
        accuracy = self.accuracy._replace(takes_finite_parts=True)
        return _Problem([x.value for x in held], Closure(whole, operands), accuracy)

    def derived(self, body: Callable[[Value], Value]) -> Value:
        integrand, accuracy = Closure.of(body, REAL), self.accuracy
        is_complex = integrand.result.dtype.kind == "c"

        def run(given: Sequence[Any]) -> list[Any]:
            function, a, b = given
            return [derivative_integral(function, a, b, accuracy, is_complex)]

        (value,) = hosted("an integral", run, [integrand, *self.limits], [integrand.result])
        return integral_of(value, self.limits, integrand, accuracy)

    def tangent(self, tangents: Tangents) -> Value:
        (graph, outer), moves = self.integrand, tangents[2:]

        def change(x: Value) -> Value:
            found = directional_derivatives(graph, [x, *outer], [None, *moves], 1, defer=False)
            return instantiate(*found)[0]

        terms = [Term(self.derived(change))] if any(moves) else []
        for k, tangent in enumerate(tangents[:2]):
            if tangent:
                gain = _gain_at_limit(self.integrand, self.limits, k)
                terms.append(gain * Term(tangent).astype(gain.dtype))
        if breaks := breaks_of(self.integrand, self.limits, present(moves), self.accuracy):
            seeds = [*moves, *[None] * (len(breaks.inputs) - len(moves))]
            (shifts,), gains = instantiate(*jvp(breaks.places, breaks.inputs, seeds)), breaks.gains
            axes, shifts = range(gains.ndim), ops.convert(shifts, gains.dtype)
            terms.append(Term(ops.contract(shifts, [0], gains, axes, axes[1:])))
        return sum(terms[1:], terms[0]).value

    def cotangents(self, cotangent: Value, wanted: Flags) -> list[Value]:
        """One for each wanted operand."""
        (graph, outer), moves = self.integrand, wanted[2:]

        def weighed(gain: Term, axes: range) -> Value:
            product = (Term(cotangent) * gain.conjugate()).astype(float)
            return ops.reduce("add", product.value, axes)

        def pulled(x: Value) -> Value:
            tape = Gradients(graph, [x, *outer], [False, *moves])
            terms = instantiate(outer, tape.backward([cotangent])[1:], moves)
            dtype = np.result_type(float, *[y.dtype for y in terms])
            flat = [ops.reshape(ops.convert(y, dtype), (y.size,)) for y in terms]
            return ops.concatenate(flat, 0)

        gains = [_gain_at_limit(self.integrand, self.limits, k) for k in (0, 1) if wanted[k]]
        terms = _cut(self.derived(pulled), select(outer, moves)) if any(moves) else []
        if breaks := breaks_of(self.integrand, self.limits, moves, self.accuracy):
            flags = [*moves, *[False] * (len(breaks.inputs) - len(moves))]
            weights = weighed(Term(breaks.gains), range(1, breaks.gains.ndim))
            more = Tape(breaks.places, breaks.inputs, flags).backward([weights])
            terms = instantiate(terms, accumulate_each(terms, select(more, flags)))
        return [*(weighed(gain, range(cotangent.ndim)) for gain in gains), *terms]


def _unless_singular(plain: Values, otherwise: Callable[[], Values]) -> Values:
    finite = (ops.reduce("bitwise_and", ops.apply("isfinite", x), range(x.ndim)) for x in plain)
    return cond(reduce(partial(ops.apply, "bitwise_and"), finite), lambda: plain, otherwise)


@jvp_rule.register
def _integral_jvp(
    integral: Integral, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    outputs, problem, moves = replay(node, inputs), _Problem.of(integral, inputs), tangents[1:]

    def stretching() -> Values:
        return [problem.with_fixed_limits().tangent([None, None, *moves, None, None, None])]

    if not any(moves):
        return outputs, [None]
    with current_builder().on_behalf_of(node, derived=True):
        plain = [problem.tangent(moves)]
        return outputs, _unless_singular(plain, stretching) if any(moves[:2]) else plain


@vjp_rule.register
def _integral_vjp(
    integral: Integral, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    problem, moves = _Problem.of(integral, inputs), wanted[1:]

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        (cotangent,) = cotangents
        if not (cotangent and any(moves)):
            return totals

        def stretching() -> Values:
            flags = [False, False, *moves, False, False, False]
            return problem.with_fixed_limits().cotangents(cotangent, flags)

        plain = problem.cotangents(cotangent, moves)
        terms = _unless_singular(plain, stretching) if any(moves[:2]) else plain
        return accumulate_each(totals, [None, *spread(terms, moves)])

    return replay(node, inputs), pullback


def _cut(flat: Value, like: Values) -> list[Value]:
    starts = np.cumsum([0, *(x.size for x in like)]).tolist()
    parts = [ops.slice_axis(flat, 0, start, x.size) for start, x in zip(starts, like, strict=False)]
    return [ops.convert(ops.reshape(y, x.shape), x.dtype) for x, y in zip(like, parts, strict=True)]


@batch_node.register
def _batch_integral(
    _: Integral, node: Node, inputs: Values, batched: Flags
) -> tuple[Values, Flags]:
    return one_by_one(node, inputs, batched)
