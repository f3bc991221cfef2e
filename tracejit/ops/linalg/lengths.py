"""Euclidean lengths. A length is flat at zero, yet its square keeps its curvature there.

The chain rule would lose that in the kink. So a square looks for the length under its operand,
and takes its derivatives from the sum of squares.
"""

from dataclasses import dataclass

from tracejit.ir import Value
from tracejit.ops.elementwise import Convert, Map, Term, apply, call
from tracejit.ops.indexing import Gather, Slice
from tracejit.ops.primitive import Primitive, Tangents, Values, operands, producer
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.shapes import Broadcast, Reshape, Transpose
from tracejit.ops.surrogates import Surrogate, differentiated_as

_DEEPEST = 5  # operations between a length and its square


@dataclass(frozen=True)
class Length(Surrogate):
    """Takes `(length, sum of squares)`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        return scale(Term(tangents[0]), where(Term(result).equals(0), 0, 0.5 / Term(result))).value


def length(squares: Value) -> Value:
    return Length()(apply("sqrt", squares), squares)


def square(x: Value) -> Value:
    """`x * x` for any `x`."""
    if producer(x, Map) == Map("absolute") and operands(x)[0].dtype == x.dtype:
        return square(operands(x)[0])  # the same bits
    return with_curvature(apply("square", x), x)


def multiply(x: Value, y: Value) -> Value:
    """`x * y`, which may be a square."""
    product = apply("multiply", x, y)
    return with_curvature(product, x) if x is y else product


def with_curvature(result: Value, root: Value) -> Value:
    """`result`, which is the square of `root`, with the derivatives of a smooth formula if any."""
    smooth = _smooth_square(root, _DEEPEST)
    return differentiated_as(result, smooth) if smooth else result


def _smooth_square(x: Value, depth: int) -> Value | None:
    """The square by a formula with no kink, if `x` is a length, perhaps scaled or rearranged."""
    operation, parts = producer(x, Primitive), operands(x)
    if not depth or x.dtype.kind != "f":
        return None
    if isinstance(operation, Length):
        return parts[1]
    if isinstance(operation, Map):
        smooth = _of_function(operation.name, list(map(Term, parts)), depth)
        return None if smooth is None else smooth.value
    if isinstance(operation, Broadcast | Convert | Gather | Reshape | Slice | Transpose):
        # To pick a few elements, as each step of a loop may, is not worth squaring them all.
        worthwhile = x.size >= parts[0].size or producer(parts[0], Length)
        if worthwhile and (inner := _smooth_square(parts[0], depth - 1)):
            return operation(inner, *parts[1:])
    return None


def _of_function(name: str, parts: list[Term], depth: int) -> Term | None:
    if name == "sqrt":
        return parts[0]
    if name == "absolute" and parts[0].dtype.kind == "c":
        name, parts = "hypot", [call("real", parts[0]), call("imag", parts[0])]
    if name == "hypot":
        return call("square", parts[0]) + call("square", parts[1])
    if name in ("absolute", "fabs"):
        return call("square", parts[0])
    if name == "divide" and (inner := _smooth_square(parts[0].value, depth - 1)):
        return Term(inner) / parts[1] / parts[1]
    for scaled, factor in (parts, parts[::-1]) if name == "multiply" else ():
        if inner := _smooth_square(scaled.value, depth - 1):
            return Term(inner) * factor * factor
    return None
