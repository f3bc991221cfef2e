"""Surrogate derivatives: the one way to say "this value, with that derivative".

How a result is best computed is often a poor thing to differentiate: a determinant from pivots, a
root by bisection, a cosine that is clipped. A `Surrogate` node passes the result on, and takes its
derivatives from elsewhere:

    differentiated_as(rint(x), x)       # from a formula
    Determinant()(product, *factored)   # from a rule, which may emit such a node again

A back end replaces the node by its first operand, so what only the derivative needs is dead code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.ir import ArrayType, Value
from tracejit.ops.library import Library
from tracejit.ops.primitive import Array, Flags, Tangents, Values
from tracejit.ops.shapes import batch_all, broadcast, reshape


@dataclass(frozen=True)
class Surrogate(Library):
    """Takes `(result, *arguments)` and gives `result`, whose own derivative is ignored.

    The arguments' leading axes broadcast against the result's, and are as many.
    """

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        """By default that of the one argument, a formula for the result."""
        return tangents[0]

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


def differentiated_as(result: Value, formula: Value) -> Value:
    """`result`, with the derivatives of `formula`."""
    return Surrogate()(result, broadcast(formula, result.shape))
