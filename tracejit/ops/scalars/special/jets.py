"""Taylor coefficients carried through a routine, for the derivatives of a series that loops.

A `Jet` of order (2, 1) has a coefficient for each h**i k**j with i <= 2 and j <= 1, where h and k
are steps in two operands. Arithmetic on jets is arithmetic on those truncated polynomials.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, or_

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.scalars.formulas import iterate

Order = tuple[int, ...]

_NEGLIGIBLE = 2.0**-55
_MOST_STEPS = 200_000  # a sum that needs more gives NaN


def powers(order: Order) -> list[Order]:
    return list(itertools.product(*[range(n + 1) for n in order]))


class Jet:
    """A coefficient that is missing is zero. The constant one never is."""

    def __init__(self, order: Order, coefficients: dict[Order, Term]) -> None:
        self.order, self.coefficients = order, coefficients

    @classmethod
    def of(cls, order: Order, derivative: Callable[..., Term | None]) -> Jet:
        """From `derivative(i, j)`, which is taken i times in one operand and j in the other."""
        found = {k: derivative(*k) for k in powers(order)}
        return cls(order, {k: _over_factorials(x, k) for k, x in found.items() if x is not None})

    @classmethod
    def variable(cls, order: Order, x: Term, operand: int) -> Jet:
        def derivative(*k: int) -> Term | None:
            return x if not any(k) else x.like(1) if sum(k) == k[operand] == 1 else None

        return cls.of(order, derivative)

    @property
    def value(self) -> Term:
        return self.coefficients[(0,) * len(self.order)]

    def derivative(self) -> Term:
        """The one of the jet's own order."""
        return self.dense()[-1] * math.prod(map(math.factorial, self.order))

    def dense(self) -> list[Term]:
        return [
            self.coefficients[k] if k in self.coefficients else self.value.like(0)
            for k in powers(self.order)
        ]

    def lift(self, x: Jet | Term | float) -> Jet:
        if isinstance(x, Jet):
            return x
        term = x if isinstance(x, Term) else self.value.like(x)
        return Jet(self.order, {(0,) * len(self.order): term})

    def composed(self, taylor: Sequence[Term]) -> Jet:
        """A function of this jet, given the function's Taylor coefficients at its value."""
        step = Jet(self.order, {k: x for k, x in self.coefficients.items() if any(k)})
        total = self.lift(taylor[-1])
        for coefficient in taylor[-2::-1]:
            total = total * step + self.lift(coefficient)
        return total

    def exp(self, value: Term) -> Jet:
        """The exponential, scaled so that it has this value."""
        return self.composed([_over_factorials(value, (n,)) for n in range(sum(self.order) + 1)])

    def log1p(self) -> Jet:
        inverse, taylor = 1 / (1 + self.value), [call("log1p", self.value)]
        for n in range(1, sum(self.order) + 1):
            taylor.append(math.prod([-inverse] * (n - 1), start=inverse) / n)
        return self.composed(taylor)

    def __add__(self, other: Jet | Term | float) -> Jet:
        total = dict(self.coefficients)
        for k, x in self.lift(other).coefficients.items():
            total[k] = total[k] + x if k in total else x
        return Jet(self.order, total)

    def __neg__(self) -> Jet:
        return Jet(self.order, {k: -x for k, x in self.coefficients.items()})

    def __sub__(self, other: Jet | Term | float) -> Jet:
        return self + -other

    def __mul__(self, other: Jet | Term | float) -> Jet:
        factor = self.lift(other)
        products = {k: self._products(factor.coefficients, k) for k in powers(self.order)}
        return Jet(self.order, {k: reduce(add, xs) for k, xs in products.items() if xs})

    def __truediv__(self, other: Jet | Term | float) -> Jet:
        divisor, quotient = self.lift(other), dict[Order, Term]()
        inverse = 1 / divisor.value
        for k in powers(self.order):
            parts = [-x for x in divisor._products(quotient, k)]
            if parts := parts + ([self.coefficients[k]] if k in self.coefficients else []):
                quotient[k] = reduce(add, parts) * inverse
        return Jet(self.order, quotient)

    def _products(self, others: dict[Order, Term], power: Order) -> list[Term]:
        pairs = itertools.product(self.coefficients.items(), others.items())
        return [x * y for (i, x), (j, y) in pairs if tuple(map(add, i, j)) == power]


def _over_factorials(x: Term, k: Order) -> Term:
    divisor = math.prod(map(math.factorial, k))
    return x if divisor == 1 else x * (1 / divisor)


def choose(condition: Term, x: Jet, y: Jet) -> Jet:
    pairs = zip(powers(x.order), x.dense(), y.dense(), strict=True)
    present = x.coefficients | y.coefficients
    return Jet(x.order, {k: where(condition, a, b) for k, a, b in pairs if k in present})


def series(wanted: Term, following: Callable[..., Sequence[Jet]], *first: Jet) -> Jet:
    """The sum of terms, where `following(k, term, *state)` gives the next term and state."""
    order, keys = first[0].order, powers(first[0].order)

    def jets(flat: Sequence[Term]) -> list[Jet]:
        starts = range(0, len(flat), len(keys))
        return [Jet(order, dict(zip(keys, flat[k:], strict=False))) for k in starts]

    def going(k: Term, *flat: Term) -> Term:
        total, term = (x.dense() for x in jets(flat)[:2])
        counts = [abs(x) > _NEGLIGIBLE * abs(y) for x, y in zip(term, total, strict=True)]
        return wanted & reduce(or_, counts) & (k < _MOST_STEPS)

    def step(k: Term, *flat: Term) -> list[Term]:
        total, *state = jets(flat)
        new = following(k, *state)
        return [k + 1, *(x for jet in (total + new[0], *new) for x in jet.dense())]

    start = [x for jet in (first[0], *first) for x in jet.dense()]
    k, *flat = iterate(going, step, start[0].like(1), *start)
    return jets(flat)[0] * where(k < _MOST_STEPS, k.like(1), np.nan)


def over_fraction(wanted: Term, first: Jet, terms: Callable[[Term], tuple[Jet, Jet]]) -> Jet:
    """1 / (first + a1 / (b1 + ...)), by Steed's method, whose terms fall without rounding noise."""

    def following(k: Term, term: Jet, ratio: Jet) -> list[Jet]:
        a, b = terms(k)
        new = b.lift(1) / (b + a * ratio)
        return [-(term * (a * ratio * new)), new]

    inverse = first.lift(1) / first
    return series(wanted, following, inverse, inverse)
