"""Arrays whose lengths are known only at run time. Their shapes are bounds, with padding.

`Prefix` sets the padding to one number. It stands wherever a value enters or leaves such an array,
and it is its own transpose, so padding reaches no result and no derivative of any order:

    np.sum(p * x[:i])    ->    reduce(prefix(prefix(broadcast(p), i) * prefix(x, i), i))

It is also how the scheduler learns that a loop can stop early.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Value
from tracejit.ops.primitive import INDEX, Array, Flags, Linear, Tangents, Values, operands, producer
from tracejit.ops.shapes import (
    Broadcast,
    Reshape,
    Transpose,
    align_batched,
    batch_all,
    broadcast_shapes,
)

Lengths = Mapping[int, Value]  # by axis, those that are known only at run time


@dataclass(frozen=True)
class Prefix(Linear):
    """Takes `(x, *lengths)`: `x` in the first so many places along each of `axes`, else `fill`.

    A length is a scalar, or under batching an array that broadcasts against `x`.
    If it `is_loose`, a tape that holds the result may have anything for padding.
    """

    axes: tuple[int, ...]
    fill: Any = 0
    is_loose: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        x, *lengths = operands
        if len(lengths) != len(self.axes) or any(n.dtype != INDEX for n in lengths):
            raise TypeError(f"{self} takes one int64 length for each axis")
        if broadcast_shapes(*[y.shape for y in operands]) != x.shape:
            raise ValueError(f"the lengths of {self} do not broadcast against {x}")
        return [x]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        x, *lengths = operands
        for axis, n in zip(self.axes, lengths, strict=True):
            places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = np.where(places < n, x, x.dtype.type(self.fill))
        return [x]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return [self.transpose(tangents[0], *inputs) if tangents[0] else None]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        zeroing = Prefix(self.axes)
        is_done = producer(cotangent, Prefix) == zeroing and operands(cotangent)[1:] == inputs[1:]
        return cotangent if is_done else zeroing(cotangent, *inputs[1:])

    def batch(self, inputs: Values, batched: Flags) -> Values:
        x = batch_all(inputs, batched)[0]
        pairs = zip(inputs[1:], batched[1:], strict=True)
        lengths = [align_batched(n, x.ndim - 1) if has else n for n, has in pairs]
        return [replace(self, axes=tuple(axis + 1 for axis in self.axes))(x, *lengths)]


def prefix(x: Value, lengths: Lengths, fill: Any = 0) -> Value:
    """`x` with `fill` for its padding."""
    if not lengths:
        return x
    axes = tuple(sorted(lengths))
    operation, counts = Prefix(axes, fill), tuple(lengths[axis] for axis in axes)
    if (inner := producer(x, Prefix)) and inner.axes == axes and operands(x)[1:] == counts:
        return x if inner == operation else operation(*operands(x))
    return operation(x, *counts)


def prefix_like(x: Value, model: Value) -> Value:
    """`x` with zeros where `model`, which has its shape, was given padding."""
    padding = producer(model, Prefix)
    return Prefix(padding.axes)(x, *operands(model)[1:]) if padding else x


def is_padded(x: Value) -> bool:
    """Whether it is plainly an array of run-time length, so that its size is only a bound."""
    while producer(x, Broadcast) or producer(x, Reshape) or producer(x, Transpose):
        x = operands(x)[0]
    return bool(producer(x, Prefix))
