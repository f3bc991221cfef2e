"""Reading and replacing parts of arrays: slice, update, concatenate, gather and scatter.

Writes are functional: they give a new array, which the scheduler builds in place when the old one
is dead. Gather and scatter never fail. An index outside 0..n-1 reads zero and writes nothing, so
NumPy's negative indices and its IndexError are separate nodes, which the tracer emits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracejit.ir import ArrayType, Shape, Value
from tracejit.ir.lengths import total, varies
from tracejit.ops.elementwise import apply, convert
from tracejit.ops.primitive import (
    INDEX,
    Array,
    Flags,
    Linear,
    Primitive,
    Tangents,
    Values,
    producer,
)
from tracejit.ops.shapes import (
    align_batched,
    batch_all,
    broadcast,
    broadcast_shapes,
    iota,
    move_axis,
    reshape,
    uniform_value,
    zeros,
)


@dataclass(frozen=True)
class Slice(Linear):
    """Element `i` of each axis is the operand's `start + step * i`. Steps may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        for start, step, count, n in zip(self.starts, self.steps, self.shape, x.shape, strict=True):
            is_inside = 0 <= start < n and 0 <= start + step * (count - 1) < n
            if not step or (count and not is_inside and not varies((start, count, n))):
                raise ValueError(f"{self} reaches outside {x}")
        return [ArrayType(self.shape, x.dtype)]

    @property
    def key(self) -> tuple[slice, ...]:
        """The same selection, for NumPy."""
        return tuple(
            slice(start, start + step * n if start + step * n >= 0 else None, step)
            if n
            else slice(0)
            for start, step, n in zip(self.starts, self.steps, self.shape, strict=True)
        )

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.asarray(operands[0][self.key])]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        return Update(self.starts, self.steps, "add")(zeros(inputs[0].type), cotangent)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        (x,) = inputs
        return [Slice((0, *self.starts), (1, *self.steps), (x.shape[0], *self.shape))(x)]


class _Write(Primitive):
    """Takes `(base, new, *indices)`. `combine` is "add", or None to replace."""

    combine: str | None

    def read(self, x: Value, inputs: Values) -> Value:
        """The elements of `x` at the places written."""
        raise NotImplementedError

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        if self.combine and not tangents[1]:
            return [tangents[0]]
        return [self(*[tangents[k] or zeros(inputs[k].type) for k in (0, 1)], *inputs[2:])]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        (cotangent,) = cotangents
        assert cotangent
        results: list[Value | None] = [None] * len(inputs)
        if wanted[1]:
            results[1] = self.read(cotangent, inputs)
        if wanted[0]:
            cleared = cotangent, zeros(inputs[1].type), *inputs[2:]
            results[0] = cotangent if self.combine else self(*cleared)
        return results

    def sum_into(self, total: Value, inputs: Values) -> Value | None:
        return self(total, *inputs[1:]) if self.combine and uniform_value(inputs[0]) == 0 else None


@dataclass(frozen=True)
class Update(_Write):
    """`base` with `new` written to, or added to, a slice."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    combine: str | None = None

    def region(self, shape: Shape) -> Slice:
        return Slice(self.starts, self.steps, shape)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        base, new = operands
        if self.region(new.shape).infer(base) != [new]:
            raise TypeError(f"cannot write {new} into {base}")
        return [base]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        base, new = operands
        result, key = np.array(base), self.region(new.shape).key
        result[key] = result[key] + new if self.combine else new
        return [result]

    def read(self, x: Value, inputs: Values) -> Value:
        return self.region(inputs[1].shape)(x)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        wider = replace(self, starts=(0, *self.starts), steps=(1, *self.steps))
        return [wider(*batch_all(inputs, batched))]


@dataclass(frozen=True)
class Concatenate(Primitive):
    axis: int

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        axis, (shape, dtype) = self.axis, operands[0]
        for x in operands:
            others = x.shape[:axis] + x.shape[axis + 1 :]
            if len(x.shape) != len(shape) or others != shape[:axis] + shape[axis + 1 :]:
                raise ValueError(f"cannot concatenate shapes {shape} and {x.shape} on axis {axis}")
            if x.dtype != dtype:
                raise TypeError(f"cannot concatenate {dtype} and {x.dtype}")
        length = total(*[x.shape[axis] for x in operands])
        return [ArrayType((*shape[:axis], length, *shape[axis + 1 :]), dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return [self(*[t or zeros(x.type) for x, t in zip(inputs, tangents, strict=True)])]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        results, start = [], 0
        for x, want in zip(inputs, wanted, strict=True):
            count = x.shape[self.axis]
            results.append(slice_axis(cotangents[0], self.axis, start, count) if want else None)
            start += count
        return results

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [concatenate(batch_all(inputs, batched), self.axis + 1)]


@dataclass(frozen=True)
class Gather(Linear):
    """Takes `(x, *indices)`, an int64 index array for each of `axes`, which increase.

    The result has the indices' broadcast shape, followed by the other axes of `x`.
    """

    axes: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        x, *indices = operands
        if len(indices) != len(self.axes) or any(index.dtype != INDEX for index in indices):
            raise TypeError(f"{self} takes one int64 index for each axis")
        rest = [n for axis, n in enumerate(x.shape) if axis not in self.axes]
        return [ArrayType((*broadcast_shapes(*[i.shape for i in indices]), *rest), x.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        x, *indices = operands
        inside, key = _inside(x, self.axes, indices)
        moved = np.moveaxis(x, self.axes, range(len(self.axes)))
        result = np.zeros(inside.shape + moved.shape[len(self.axes) :], x.dtype)
        result[inside] = moved[key]
        return [result]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        return Scatter(self.axes, "add")(zeros(inputs[0].type), cotangent, *inputs[1:])

    def batch(self, inputs: Values, batched: Flags) -> Values:
        (x, *indices), shifted = inputs, tuple(axis + 1 for axis in self.axes)
        if not any(batched[1:]):
            rank = max(index.ndim for index in indices)
            return [move_axis(Gather(shifted)(x, *indices), rank, 0)]
        rows, *indices = _batch_indices(indices, batched[1:])
        return [Gather((0, *shifted))(x, rows, *indices) if batched[0] else self(x, *indices)]


@dataclass(frozen=True)
class Scatter(_Write):
    """`base` with `new` written to, or added to, the places that `Gather` would read.

    Of several writes to one place the last, in C order, stays. `unique` promises there are none.
    """

    axes: tuple[int, ...]
    combine: str | None = None
    unique: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        base, new, *indices = operands
        if Gather(self.axes).infer(base, *indices) != [new]:
            raise TypeError(f"cannot scatter {new} into {base}")
        return [base]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        base, new, *indices = operands
        result = np.array(base)
        inside, key = _inside(base, self.axes, indices)
        moved = np.moveaxis(result, self.axes, range(len(self.axes)))
        if self.combine:
            np.add.at(moved, key, new[inside])
        else:
            moved[key] = new[inside]
        return [result]

    def sum_into(self, total: Value, inputs: Values) -> Value | None:
        """The dense parts are added first, in one pass, unless that means redoing a chain."""
        if uniform_value(inputs[0]) == 0 or not self.combine or producer(inputs[0], _Write):
            return super().sum_into(total, inputs)
        if inputs[0].node is None or producer(total, _Write):
            return None
        return self(apply("add", inputs[0], total), *inputs[1:])

    def read(self, x: Value, inputs: Values) -> Value:
        base, _, *indices = inputs
        values = Gather(self.axes)(x, *indices)
        shape = broadcast_shapes(*[index.shape for index in indices])
        count = math.prod(shape)
        if self.combine or self.unique or count <= 1:
            return values
        # Only the write that stays has an effect: number the writes and see which are left.
        axes, order = tuple(range(len(self.axes))), reshape(iota(count), shape)
        places = zeros(ArrayType(tuple(base.shape[axis] for axis in self.axes), INDEX))
        last = Gather(axes)(Scatter(axes)(places, order, *indices), *indices)
        stayed = apply("equal", last, order)
        return apply("where", reshape(stayed, shape + (1,) * (values.ndim - len(shape))), values, 0)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        base, new, *_ = batch_all(inputs, batched)
        indices, shifted = inputs[2:], tuple(axis + 1 for axis in self.axes)
        if not any(batched[2:]):
            new = move_axis(new, 0, max(index.ndim for index in indices))
            return [replace(self, axes=shifted)(base, new, *indices)]
        return [replace(self, axes=(0, *shifted))(base, new, *_batch_indices(indices, batched[2:]))]


@dataclass(frozen=True)
class Record(Scatter):
    """Writes one row of a log: an array that starts `Empty`, and whose old state is never read.

    So the interpreter may write in place too, as it must for a log of hundreds of megabytes.
    """

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        base, new, place = operands
        if not base.flags.writeable:
            base = np.array(base) if any(base.strides) else np.zeros(base.shape, base.dtype)
        base[place] = new
        return [base]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return Scatter(self.axes).jvp(inputs, outputs, tangents)

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        return Scatter(self.axes).vjp(inputs, outputs, cotangents, wanted)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return Scatter(self.axes).batch(inputs, batched)


def slice_axis(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    if (start, count, step) == (0, x.shape[axis], 1):
        return x

    def on_axis(value: int, others: Sequence[int]) -> tuple[int, ...]:
        return (*others[:axis], value, *others[axis + 1 :])

    starts, steps = on_axis(start, [0] * x.ndim), on_axis(step, [1] * x.ndim)
    return Slice(starts, steps, on_axis(count, x.shape))(x)


def concatenate(parts: Values, axis: int) -> Value:
    return parts[0] if len(parts) == 1 else Concatenate(axis)(*parts)


def gather(x: Value, axes: Sequence[int], indices: Values) -> Value:
    return Gather(tuple(axes))(x, *[convert(index, INDEX) for index in indices])


def scatter(
    base: Value,
    axes: Sequence[int],
    indices: Values,
    new: Value,
    combine: str | None = None,
    unique: bool = False,
) -> Value:
    """Like the primitive, and broadcasts `new`."""
    indices = [convert(index, INDEX) for index in indices]
    (written,) = Gather(tuple(axes)).infer(base.type, *[index.type for index in indices])
    return Scatter(tuple(axes), combine, unique)(base, broadcast(new, written.shape), *indices)


def _inside(
    x: Array, axes: Sequence[int], indices: Sequence[Array]
) -> tuple[Array, tuple[Array, ...]]:
    """Which index tuples lie inside `x`, and those tuples."""
    indices = np.broadcast_arrays(*indices)
    inside = np.ones(indices[0].shape, bool)
    for axis, index in zip(axes, indices, strict=True):
        inside &= (index >= 0) & (index < x.shape[axis])
    return inside, tuple(index[inside] for index in indices)


def _batch_indices(indices: Values, batched: Flags) -> list[Value]:
    """An index for the batch axis, then the given ones, aligned to broadcast with it."""
    pairs = list(zip(indices, batched, strict=True))
    rank = max(index.ndim - has for index, has in pairs)
    size = next(index.shape[0] for index, has in pairs if has)
    return [iota(size, rank), *(align_batched(i, rank) if has else i for i, has in pairs)]
