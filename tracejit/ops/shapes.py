"""Constants, and the primitives that only rearrange elements: broadcast, transpose, reshape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit.ir import ArrayType, Shape, Value
from tracejit.ir.lengths import product
from tracejit.ops.primitive import INDEX, Array, Flags, Linear, Primitive, Values, producer

_COMPARED_BY_CONTENT = 4096  # bytes; larger constants are equal only to themselves


@dataclass(frozen=True)
class Constant(Primitive):
    array: Array = field(compare=False)
    key: object = field(init=False)

    def __post_init__(self) -> None:
        array = self.array
        small = array.nbytes <= _COMPARED_BY_CONTENT
        key = (array.dtype, array.shape, array.tobytes()) if small else id(array)
        object.__setattr__(self, "key", key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array,)  # the id in the key means nothing for a copy

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(self.array.shape, self.array.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [self.array]

    def __str__(self) -> str:
        return f"constant[{self.array.tolist() if self.array.size <= 4 else '...'}]"


@dataclass(frozen=True)
class Empty(Primitive):
    """An array whose elements do not matter, so that no memory is touched to make it."""

    type: ArrayType

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [self.type]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.broadcast_to(np.zeros((), self.type.dtype), self.type.shape)]

    def __str__(self) -> str:
        return "empty"


@dataclass(frozen=True)
class Iota(Primitive):
    """The integers from 0 to `size - 1`."""

    size: int

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType((self.size,), INDEX)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.arange(self.size, dtype=INDEX)]


@dataclass(frozen=True)
class Broadcast(Linear):
    shape: Shape

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        if broadcast_shapes(x.shape, self.shape) != self.shape:
            raise ValueError(f"cannot broadcast shape {x.shape} to {self.shape}")
        return [ArrayType(self.shape, x.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.broadcast_to(operands[0], self.shape)]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        from tracejit.ops.reductions import sum_to_shape  # each is the other's transpose

        return sum_to_shape(cotangent, inputs[0].shape)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        (x,) = inputs
        return [broadcast(align_batched(x, len(self.shape)), (x.shape[0], *self.shape))]


@dataclass(frozen=True)
class Transpose(Linear):
    axes: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        if sorted(self.axes) != list(range(len(x.shape))):
            raise ValueError(f"axes {self.axes} don't match an array of shape {x.shape}")
        return [ArrayType(tuple(x.shape[axis] for axis in self.axes), x.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [operands[0].transpose(self.axes)]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        return untranspose(cotangent, self.axes)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [transpose(inputs[0], (0, *(axis + 1 for axis in self.axes)))]


@dataclass(frozen=True)
class Reshape(Linear):
    """The same elements in C order."""

    shape: Shape

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        if product(*x.shape) != product(*self.shape) or (self.shape and min(self.shape) < 0):
            raise ValueError(f"cannot reshape array of size {x.size} into shape {self.shape}")
        return [ArrayType(self.shape, x.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [operands[0].reshape(self.shape)]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        return reshape(cotangent, inputs[0].shape)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [reshape(inputs[0], (inputs[0].shape[0], *self.shape))]


def constant(value: Any, dtype: DTypeLike | None = None) -> Value:
    """A private, read-only copy of `value`."""
    array = np.array(value, dtype=dtype, order="C")
    array.flags.writeable = False
    return Constant(array)()


def full(shape: Sequence[int], value: Any, dtype: DTypeLike) -> Value:
    return broadcast(constant(value, dtype), shape)


def zeros(type: ArrayType) -> Value:
    return full(type.shape, 0, type.dtype)


def iota(size: int, trailing: int = 0) -> Value:
    """0 to `size - 1`, followed by `trailing` axes of length one."""
    return reshape(Iota(size)(), (size, *[1] * trailing))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else Broadcast(tuple(shape))(x)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == list(range(x.ndim)) else Transpose(tuple(axes))(x)


def untranspose(x: Value, axes: Sequence[int]) -> Value:
    """The inverse of `transpose` with the same `axes`."""
    return transpose(x, [axes.index(axis) for axis in range(len(axes))])


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, axes)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else Reshape(tuple(shape))(x)


def uniform_value(x: Value) -> Any:
    """The one number that fills `x`, as a NumPy scalar, or None if it is not known to be one."""
    while x.node and isinstance(x.node.operation, Broadcast | Reshape | Transpose):
        x = x.node.inputs[0]
    known = producer(x, Constant)
    return known.array.flat[0] if known and known.array.size == 1 else None


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, without its limits on size and with a short cut for equal shapes."""
    result = shapes[0]
    for shape in shapes[1:]:
        if not result:
            result = shape
        elif shape != result and shape:
            rank = max(len(shape), len(result))
            left, right = ((1,) * (rank - len(s)) + s for s in (result, shape))
            if any(m != n and 1 not in (m, n) for m, n in zip(left, right, strict=True)):
                listed = " ".join(str(s).replace(" ", "") for s in shapes)
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
            result = tuple(n if m == 1 else m for m, n in zip(left, right, strict=True))
    return result


def align_batched(x: Value, rank: int) -> Value:
    """`x` with unit axes after its batch axis, so that it broadcasts against `rank` axes."""
    return reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:]))


def batch_all(inputs: Values, batched: Flags) -> list[Value]:
    """The inputs, each with the batch axis."""
    pairs = list(zip(inputs, batched, strict=True))
    size = next(x.shape[0] for x, has in pairs if has)
    return [x if has else broadcast(x, (size, *x.shape)) for x, has in pairs]
