"""Linear forms over unknown integers, and claims about them. Nothing here wraps around."""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_serials = itertools.count()


class Interval(NamedTuple):
    """From `low` to `high`, both included. It is empty only in code that is never reached."""

    low: int
    high: int

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def plus(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: Interval) -> Interval:
        corners = [a * b for a in self for b in other]
        return Interval(min(corners), max(corners))

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


@cache
def limits(dtype: np.dtype[Any]) -> Interval:
    if dtype.kind == "b":
        return Interval(0, 1)
    return Interval(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def now() -> int:
    """A serial number above that of every atom so far, and below that of every later one."""
    return next(_serials)


class Atom:
    """An unknown integer. `Facts` narrows it, and widens it again at the end of a scope.

    facts  Forms that are not negative, in which this atom is the youngest.
    cases  If it is one of two values: for each, a claim that then holds, and the value.
    """

    __slots__ = ("cases", "facts", "high", "low", "serial")

    def __init__(self, low: int, high: int) -> None:
        self.serial, self.low, self.high = now(), low, high
        self.facts: tuple[Form, ...] = ()
        self.cases: tuple[tuple[Claim, Form], ...] = ()


class Form:
    """`offset` plus each atom times its coefficient, the youngest atom first."""

    __slots__ = ("offset", "terms")

    def __init__(self, offset: int = 0, terms: tuple[tuple[Atom, int], ...] = ()) -> None:
        self.offset, self.terms = offset, terms

    @classmethod
    def unknown(cls, interval: Interval) -> Form:
        low, high = interval
        return cls(low) if low == high else cls(0, ((Atom(low, high), 1),))

    def __eq__(self, other: object) -> bool:
        return type(other) is Form and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.offset, self.terms))

    def __add__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form(self.offset + other, self.terms)
        if not (self.terms and other.terms):
            return Form(self.offset + other.offset, self.terms or other.terms)
        totals = dict(self.terms)
        for atom, coefficient in other.terms:
            totals[atom] = totals.get(atom, 0) + coefficient
        terms = sorted([term for term in totals.items() if term[1]], key=_youngest_first)
        return Form(self.offset + other.offset, tuple(terms))

    def __mul__(self, factor: int) -> Form:
        if factor in (0, 1):
            return self if factor else Form()
        return Form(self.offset * factor, tuple([(atom, c * factor) for atom, c in self.terms]))

    def __neg__(self) -> Form:
        return self * -1

    def __sub__(self, other: Form | int) -> Form:
        return self + -other

    def rough(self) -> Interval:
        """Its interval if the atoms were unrelated."""
        low = high = self.offset
        for atom, c in self.terms:
            low += c * (atom.low if c > 0 else atom.high)
            high += c * (atom.high if c > 0 else atom.low)
        return Interval(low, high)

    def older_than(self, serial: int) -> Form:
        """Without the atoms made since `now()` gave `serial`."""
        return Form(self.offset, tuple([term for term in self.terms if term[0].serial < serial]))


def _youngest_first(term: tuple[Atom, int]) -> int:
    return -term[0].serial


class Junction(NamedTuple):
    """Two claims joined by "and" if `both`, or else by "or". `size` counts the forms in it."""

    both: bool
    first: Claim
    second: Claim
    size: int


# A form claims that it is not negative.
Claim = bool | Form | Junction


def size_of(claim: Claim) -> int:
    return claim.size if isinstance(claim, Junction) else 1


def joined(both: bool, first: Claim, second: Claim) -> Claim:
    for one, other in ((first, second), (second, first)):
        if isinstance(one, bool):
            return other if one == both else one
    return Junction(both, first, second, size_of(first) + size_of(second))


def negated(claim: Claim) -> Claim:
    if isinstance(claim, Junction):
        return Junction(not claim.both, negated(claim.first), negated(claim.second), claim.size)
    return not claim if isinstance(claim, bool) else -claim - 1


def between(form: Form, interval: Interval) -> Claim:
    return joined(True, form - interval.low, -form + interval.high)


def equal(x: Form, y: Form) -> Claim:
    return joined(True, x - y, y - x)
