"""Euclidean lengths. A length is flat at zero, yet its square keeps its curvature there."""

from dataclasses import dataclass

from tracejit.ir import Value
from tracejit.ops.elementwise import Term, apply
from tracejit.ops.library import Computed
from tracejit.ops.primitive import Tangents, Values, operands, producer
from tracejit.ops.scalars.arithmetic import scale, where


@dataclass(frozen=True)
class Length(Computed):
    """Takes `(length, sum of squares)`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        return scale(Term(tangents[0]), where(Term(result).equals(0), 0, 0.5 / Term(result))).value


@dataclass(frozen=True)
class SquaredLength(Computed):
    """Takes `(the square of a length, sum of squares)`, which differ by rounding."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        return tangents[0]


def length(squares: Value) -> Value:
    return Length()(apply("sqrt", squares), squares)


def square(x: Value) -> Value:
    """`x * x` for any `x`, with the derivative of the sum of squares if `x` is a length."""
    result = apply("square", x)
    return SquaredLength()(result, operands(x)[1]) if producer(x, Length) else result
