"""Input arrays that share memory, as views of one flat array, so that writes show in all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.primitive import INDEX, Array
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.core.refusal import refuse


class Span(NamedTuple):
    """`size` elements from the address `start`."""

    start: int
    size: int


def are_separate(written: Sequence[Array], others: Sequence[Array]) -> bool:
    for k, array in enumerate(written):
        for other in (*written[:k], *others):
            if np.may_share_memory(array, other):
                return False
    return True


def require_own_places(array: Array) -> None:
    """Refuse to write where two elements may have one address, as in a window or a broadcast."""
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if array.size and length > 1 and stride < extent:
            refuse("writes into an array whose own elements share memory", "Pass a copy of it.")
        extent += stride * (length - 1)


def find_spans(arrays: Sequence[Array]) -> dict[Any, Span]:
    """The span of each array that overlaps another, by placement: a view may be made anew."""
    groups: list[tuple[int, int, list[Array]]] = []
    for array in sorted((x for x in arrays if x.size), key=byte_bounds):
        low, high = byte_bounds(array)
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], array]
        else:
            groups.append((low, high, [array]))
    return {
        placement(array, 0): Span(low, (high - low) // array.itemsize)
        for low, high, members in groups
        if len(members) > 1 and _are_alike(members, low)
        for array in members
    }


def placement(array: Array, start: int) -> tuple[Any, ...]:
    """The offset in bytes of an array from the address `start`, then the rest of its layout."""
    return array.ctypes.data - start, array.shape, array.strides, array.dtype, array.flags.writeable


def flat_view(array: Array, offset: int, size: int) -> Array:
    """`size` elements of memory that begin `offset` bytes before the first of `array`."""
    first = as_strided(array, (2,), (-offset,))[1:]
    return as_strided(first, (size,), (array.itemsize,))


def view_of(flat: ArrayTracer, array: Array, offset: int) -> ArrayTracer:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    step = Strided(offset // array.itemsize, array.shape, strides)
    return flat.derive(step, strides, array.flags.writeable)


class Strided(NamedTuple):
    """The step from a flat array to any view of it."""

    offset: int
    shape: Shape
    strides: tuple[int, ...]

    def read(self, parent: Value) -> Value:
        return ops.gather(parent, [0], [self._positions()])

    def write(self, parent: Value, new: Value) -> Value:
        return ops.scatter(parent, [0], [self._positions()], new)

    def _positions(self) -> Value:
        positions = ops.constant(self.offset, INDEX)
        for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            steps = ops.apply("multiply", ops.iota(length, len(self.shape) - 1 - axis), stride)
            positions = ops.apply("add", positions, steps)
        return positions


def _are_alike(arrays: Sequence[Array], start: int) -> bool:
    for array in arrays:
        steps = (array.ctypes.data - start, *array.strides)
        unlike = (
            array.dtype != arrays[0].dtype or array.flags.writeable != arrays[0].flags.writeable
        )
        if unlike or any(step % array.itemsize for step in steps):
            refuse(
                "writes into an array that shares memory with a read-only one, or another dtype",
                "Pass a copy of one of them.",
            )
    return True
