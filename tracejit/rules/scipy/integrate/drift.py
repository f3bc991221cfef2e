"""Follows a solution for a *delay*: a time whose value is zero, and whose derivatives are not.

That gives a state its derivatives in a time that moves, such as an event's. The state after the
delay is a Taylor polynomial, of the order of the derivatives that will be taken.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Value, inline
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import root
from tracejit.ops.primitive import Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import Surrogate, differentiated_as
from tracejit.rules.scipy.integrate.methods import EXPLICIT
from tracejit.rules.scipy.solving import REAL, Closure, fixed
from tracejit.transforms.autodiff.jacobians.systems import Dense, inverter_of

_HIGHEST_ORDER = 5


@dataclass(frozen=True)
class Remainder(Surrogate):
    """Takes `(zero, x)`. Its derivatives in `x` are zero up to `order`, and then NaN."""

    order: int

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        slope = Term(result).like(np.nan)
        if self.order:
            slope = Term(Remainder(self.order - 1)(fixed(result), *arguments))
        return tangents[0] and (slope * Term(tangents[0])).value


class Drift(NamedTuple):
    """`rate` has no effects, and takes `(t, y, *outer)`. An `order` of zero is unknown."""

    rate: Graph
    outer: Values
    order: int

    def forward(self, t: Value, y: Value, delay: Value) -> Value:
        start, h, state = Term(fixed(t)), Term(delay), Term(y)
        size, order = h.astype(y.dtype), self._order

        def slope(t: Term, y: Term) -> Term:
            return Term(inline(self.rate, [t.value, y.value, *self.outer])[0])

        if order > 2:
            state = Term(EXPLICIT["RK45"].step(self.rate, start, h, y, self.outer).state)
        elif order == 2:
            state += size * slope(start + h / 2, state + size / 2 * slope(start, state))
        else:
            state += size * slope(start, state)
        rest = Term(Remainder(order)(ops.constant(0.0), delay))
        return differentiated_as(y, (state + rest.astype(y.dtype)).value)

    def backward(self, t: Value, y: Value, delay: Value) -> Value:
        """The state that drifts to `y`. Each correction makes one more order right."""
        state = y
        for _ in range(self._order):
            miss = Term(self.forward(t, state, delay)) - Term(y)
            state = differentiated_as(y, (Term(state) - miss).value)
        return state

    def delay_until(
        self, gap: Callable[[Value, Value], Value], t: Value, y: Value, is_known: Value
    ) -> Value:
        """The delay after which the solution gives `gap` its present value."""

        def later(delay: Value) -> Value:
            return gap(ops.apply("add", fixed(t), delay), self.forward(t, y, delay))

        reach = where(Term(is_known), 0, Term(ops.constant(-1.0))).value
        residual = Closure.of(later, REAL)
        return root("an event", ops.constant(0.0), reach, *residual, inverter_of(Dense()))

    @property
    def _order(self) -> int:
        return self.order if self.order in (1, 2) else _HIGHEST_ORDER
