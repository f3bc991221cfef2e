"""Sorting along the last axis. Only the order is a primitive: a gather carries the derivative."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Value
from tracejit.ops.indexing import gather
from tracejit.ops.library import Library
from tracejit.ops.primitive import INDEX, Array, Flags, Tangents, Values
from tracejit.ops.shapes import iota


@dataclass(frozen=True)
class Argsort(Library):
    """The stable ascending order of the last axis. NaN comes last, and -0.0 ties with 0.0."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        if not x.shape:
            raise ValueError("cannot sort a 0-d array")
        return [ArrayType(x.shape, INDEX)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.argsort(operands[0], kind="stable").astype(INDEX, copy=False)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return [None]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*inputs)]


def argsort(x: Value) -> Value:
    return Argsort()(x)


def take_in_order(x: Value, order: Value, axis: int = -1) -> Value:
    """`x` permuted along `axis` by the last axis of `order`. The axes before it are shared."""
    axis %= x.ndim
    shared = [iota(x.shape[k], axis - k) for k in range(axis)]
    return gather(x, range(axis + 1), [*shared, order])
