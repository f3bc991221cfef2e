"""Euclidean lengths. A length is flat at zero, yet its square keeps its curvature there.

The chain rule would lose that in the kink. So a square looks for the length under its operand,
and takes its derivatives from the sum of squares.
"""

from dataclasses import dataclass

from tracejit.ir import Value
from tracejit.ops.elementwise import Convert, Map, Term, apply, call
from tracejit.ops.indexing import Concatenate, Gather, Slice
from tracejit.ops.primitive import Primitive, Tangents, Values, operands, producer
from tracejit.ops.reductions import Reduce
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.shapes import Broadcast, Reshape, Transpose
from tracejit.ops.surrogates import Surrogate, differentiated_as

_DEEPEST = 5  # operations between a length and its square
_EXTREMES = ("maximum", "minimum")
_SIZES = (Map("absolute"), Map("fabs"), Map("hypot"), Map("sqrt"))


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
    if isinstance(operation, Concatenate):
        return _of_each(operation, parts, depth)
    if isinstance(operation, Reduce) and operation.combine in _EXTREMES and _is_size(x, depth):
        return _of_each(operation, parts, depth)
    return None


def _of_each(operation: Primitive, parts: Values, depth: int) -> Value | None:
    """For an operation that only picks among its operands, so that they may be squared first."""
    found = [_smooth_square(x, depth - 1) for x in parts]
    pairs = zip(found, parts, strict=True)
    return operation(*[smooth or apply("square", x) for smooth, x in pairs]) if any(found) else None


def _is_size(x: Value, depth: int) -> bool:
    """Whether it is known not to be negative."""
    operation = producer(x, Primitive)
    if isinstance(operation, Length) or operation in _SIZES:
        return True
    is_extreme = isinstance(operation, Reduce) and operation.combine in _EXTREMES
    picks = is_extreme or isinstance(operation, Concatenate | Reshape | Slice | Transpose)
    return picks and depth > 0 and all(_is_size(part, depth - 1) for part in operands(x))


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
