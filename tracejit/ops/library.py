"""Primitives that no loop is generated for: a back end calls a routine for each."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.ir import ArrayType, Value
from tracejit.ops.primitive import Array, Flags, Primitive, Tangents, Values
from tracejit.ops.shapes import batch_all, broadcast, reshape


class Library(Primitive):
    """A factorisation, a transform, a sort or foreign code, on whole C-ordered arrays.

    A back end with no routine of its own for one calls back to `evaluate`. One that can raise
    must say so in `has_effect`.
    """


class Computed(Library):
    """Takes `(result, *arguments)` and gives `result`, with the derivative of its definition.

    How a result is best computed (a determinant from pivots, say) is often a poor thing to
    differentiate. Once all derivatives are taken, a back end replaces the node by its first
    operand. The arguments' leading axes broadcast against the result's, and are as many.
    """

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        raise NotImplementedError

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands[:1]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return operands[:1]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        change = self.tangent(outputs[0], inputs[1:], tangents[1:])
        return [broadcast(change, outputs[0].shape) if change else None]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        pairs = zip(inputs[1:], batched[1:], strict=True)
        arguments = [x if has else reshape(x, (1, *x.shape)) for x, has in pairs]
        return [self(batch_all(inputs, batched)[0], *arguments)]


@dataclass(frozen=True)
class Approximation(Computed):
    """Takes `(result, formula)`, which are equal but for rounding."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        return tangents[0]


def differentiated_as(result: Value, formula: Value) -> Value:
    """`result`, with the derivatives of `formula`."""
    return Approximation()(result, broadcast(formula, result.shape))
