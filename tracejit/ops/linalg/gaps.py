"""The divisions by gaps in a spectrum, which the derivatives of all its vectors are made of.

A decomposition states its numerators, and is told how to divide them. `over_gaps` divides as the
textbooks do, and gives NaN where a gap is too small for that. `transforms.repeated_values` has the
division that finds the limit there.
"""

from collections.abc import Callable, Mapping
from enum import Enum

import numpy as np

from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_column, as_row, depth, over_last
from tracejit.ops.scalars.arithmetic import scale, where

_TOO_NARROW = 1e-5  # of the largest value: below it, float32's rounding swamps a quotient


class Gap(Enum):
    """What divides element `(i, j)`: `values[j]`, plus this number times `values[i]`."""

    DIFFERENCE = -1
    VALUE = 0
    SUM = 1

    def between(self, values: Term) -> Term:
        return as_row(values) + self.value * as_column(values) if self.value else as_row(values)

    def added(self, sizes: Term) -> Term:
        """For each element, the total of the `sizes` of the columns that it joins."""
        return (Gap.SUM if self.value else self).between(sizes)

    def applies(self, numerator: Term) -> Term:
        """Where there is a quotient. Elsewhere the result is zero."""
        off_diagonal = depth(*numerator.value.shape[-2:]).differs(0)
        # A sum divides a skew matrix, which has a diagonal only if it is complex.
        whole = self is Gap.VALUE or (self is Gap.SUM and numerator.dtype.kind == "c")
        return off_diagonal | whole


Quotients = Mapping[Gap, Term]
Divide = Callable[[Term, Quotients], Quotients]


def largest(values: Term) -> Term:
    """The greatest size in each spectrum, shaped to broadcast against its matrix."""
    return as_column(as_column(over_last("maximum", abs(values))))


def quotient(numerator: Term, divisor: Term, wanted: Term) -> Term:
    """Zero where it is not `wanted`, and where the numerator is zero."""
    inverse = 1 / where(wanted, divisor, 1)
    return where(wanted, scale(numerator, inverse.astype(numerator.dtype)), 0)


def over_gaps(values: Term, numerators: Quotients) -> Quotients:
    quotients = {}
    for gap, numerator in numerators.items():
        divisor = gap.between(values)
        divisor = where(abs(divisor) <= _TOO_NARROW * largest(values), np.nan, divisor)
        quotients[gap] = quotient(numerator, divisor, gap.applies(numerator))
    return quotients
