"""Lengths that are known only when a step is bound to a call, for code that serves many shapes.

Only a *general* graph has them, and only a back end sees one. A `Length` stands in a shape where
an int would, and to a cost model it is that int: the most that it can be. It equals only the same
formula, so a pass that loses it in arithmetic makes a type error, and never a longer loop.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracejit.ir.graph import dense_strides


class Parameter(NamedTuple):
    """Number `position` of a binding, from `low` to `high`. Code is tuned for `planned`."""

    position: int
    low: int
    high: int
    planned: int


Monomial = tuple[Parameter, ...]
Terms = tuple[tuple[Monomial, int], ...]


class Length(int):
    """A polynomial in parameters. Its `terms` are products of them, each with a coefficient."""

    terms: Terms

    def __new__(cls, terms: Terms) -> Length:
        planned = sum(c * math.prod(p.planned for p in factors) for factors, c in terms)
        self = super().__new__(cls, planned)
        self.terms = terms
        return self

    @classmethod
    def of(cls, parameter: Parameter) -> Length:
        return cls((((parameter,), 1),))

    def __eq__(self, other: object) -> bool:
        return type(other) is Length and self.terms == other.terms

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.terms)


def varies(shape: Iterable[int]) -> bool:
    return Length in map(type, shape)


def value_of(n: int, parameters: Sequence[int]) -> int:
    """An int as it is, and a `Length` for these values of its parameters."""
    if type(n) is not Length:
        return n
    result = 0
    for factors, term in n.terms:
        for parameter in factors:
            term *= parameters[parameter.position]
        result += term
    return result


def total(*lengths: int) -> int:
    """A sum that keeps what it is made of, as `product` does. Python's operators give the bound."""
    if not varies(lengths):
        return sum(lengths)
    return _collected(term for n in lengths for term in _terms(n))


def product(*lengths: int) -> int:
    if not varies(lengths):
        return math.prod(lengths)
    result = 1
    for n in lengths:
        pairs = ((a, b) for a in _terms(result) for b in _terms(n))
        result = _collected((tuple(sorted(p + q)), c * d) for (p, c), (q, d) in pairs)
    return result


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """In elements, for an array in C order whose lengths may vary."""
    if not varies(shape):
        return dense_strides(tuple(shape))
    return tuple([product(*shape[k + 1 :]) for k in range(len(shape))])


def _terms(n: int) -> Terms:
    return n.terms if type(n) is Length else (((), n),)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> int:
    sums: Counter[Monomial] = Counter()
    for factors, coefficient in terms:
        sums[factors] += coefficient
    kept = tuple(sorted(term for term in sums.items() if term[1]))
    return Length(kept) if any(factors for factors, _ in kept) else sums[()]
