"""Joining, splitting, repeating and editing arrays."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.primitive import INDEX
from tracejit.rules.numpy.creation import shape_argument
from tracejit.rules.numpy.grids import slice_range
from tracejit.rules.numpy.indexing import whole_numbers
from tracejit.rules.numpy.shapes import one_axis
from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call, rule, static
from tracejit.tracing.array.borrowing import borrow, borrowed
from tracejit.tracing.array.coercion import operand, require, result_type, unified
from tracejit.tracing.array.keys import known_contents, signed_index
from tracejit.tracing.core.refusal import refuse

borrow(np.atleast_1d, np.atleast_2d, np.atleast_3d)
borrow(np.hstack, np.vstack, np.dstack, np.column_stack, np.block)
if "row_stack" in vars(np):  # deprecated, so a later NumPy will lack it
    borrow(vars(np)["row_stack"])
borrow(np.trim_zeros)
borrow(np.fliplr, np.flipud, np.rot90, np.rollaxis)
borrow(np.split, np.hsplit, np.vsplit, np.dsplit, np.unstack)


@rule(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate(list(map(as_array, unified([arr, values]))), axis)


@rule(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return borrowed(np.array_split)(as_array(ary), static(indices_or_sections), static(axis))


def _is_moving_place(index: Any) -> bool:
    is_place = isinstance(index, Tracer) and not index.ndim and index.dtype.kind in "iu"
    return is_place and known_contents(index.value) is None


def _checked_place(index: Any, length: int, last: int) -> Any:
    place = ArrayTracer(signed_index(index.value))
    message = f"index {{}} is out of bounds for an axis with size {length}"
    ops.check(((place >= -length) & (place <= last)).value, IndexError, message, place.value)
    return np.where(place < 0, place + length, place)


def _taken(x: Any, axis: int, sources: Any) -> ArrayTracer:
    return ArrayTracer(ops.move_axis(ops.gather(x.value, [axis], [sources.value]), 0, axis))


@rule(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    """NumPy's code would guard a single index."""
    x = as_array(arr)
    if not _is_moving_place(obj):
        return borrowed(np.delete)(x, obj, axis)
    x, axis = one_axis(x, axis)
    n = x.shape[axis]
    kept = call(np.arange, n - 1)
    return _taken(x, axis, kept + (kept >= _checked_place(obj, n, n - 1)))


@rule(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """NumPy's code would guard a single index."""
    x, new = as_array(arr), as_array(values)
    if not _is_moving_place(obj):
        return borrowed(np.insert)(x, obj, values, axis)
    x, axis = one_axis(x, axis)
    n, joined = x.shape[axis], borrowed(np.insert)(x, x.shape[axis], new, axis)
    place, k = _checked_place(obj, n, n), call(np.arange, joined.shape[axis])
    added = len(k) - n
    return _taken(
        joined, axis, np.where(k < place, k, np.where(k < place + added, n + k - place, k - added))
    )


@rule(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: Any = False) -> tuple[ArrayTracer, ...]:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple(x if x.shape == shape else call(np.broadcast_to, x, shape) for x in arrays)


@rule(np.tile)
def tile(A: Any, reps: Any) -> ArrayTracer:
    x, counts = as_array(A), shape_argument(reps)
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    value = ops.reshape(x.value, [length for _, n in pairs for length in (1, n)])
    value = ops.broadcast(value, [length for pair in pairs for length in pair])
    return ArrayTracer(ops.reshape(value, [count * n for count, n in pairs]))


def cycled(value: Value, shape: Shape) -> Value:
    """The elements of `value`, repeated or cut short to fill `shape`."""
    flat, count = ops.reshape(value, (value.size,)), math.prod(shape)
    repeats = -(-count // flat.size)
    repeated = ops.reshape(ops.broadcast(flat, (repeats, flat.size)), (repeats * flat.size,))
    return ops.reshape(ops.slice_axis(repeated, 0, 0, count), shape)


@rule(np.resize)
def resize(a: Any, new_shape: Any) -> ArrayTracer:
    """NumPy's code would join one copy for each repeat, and thousands take minutes to compile."""
    value, shape = as_array(a).value, shape_argument(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    return ArrayTracer(cycled(value, shape) if value.size else ops.full(shape, 0, value.dtype))


@rule(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> ArrayTracer:
    """Only the total of `repeats` is guarded."""
    x, axis = one_axis(a, axis)
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    counts = whole_numbers(repeats)
    if counts.ndim > 1 or counts.size not in (1, n):
        raise ValueError(
            f"operands could not be broadcast together with shape {(n,)} {counts.shape}"
        )
    negative = "repeats may not contain negative values."
    if counts.size == 1:
        count = operator.index(counts.reshape(()))
        if count < 0:
            raise ValueError(negative)
        value = ops.reshape(x.value, (*before, n, 1, *after))
        value = ops.broadcast(value, (*before, n, count, *after))
        return ArrayTracer(ops.reshape(value, (*before, n * count, *after)))
    if (known := known_contents(counts.value)) is not None:
        sources = ops.constant(np.repeat(np.arange(n), known))
    else:
        require(counts >= 0, negative)
        blank = ops.full((max(int(counts.sum()), 0),), 0, INDEX)
        ends = ops.scatter(blank, [0], [counts.cumsum().value], ops.constant(1, INDEX), "add")
        sources = ops.cumulative("add", ends, 0)
    return _taken(x, axis, ArrayTracer(sources))


@rule(type(np.r_).__getitem__)
def _concatenate_key(self: Any, key: Any) -> Any:
    """`np.r_[key]` and `np.c_[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    settings = [self.axis, self.ndmin, self.trans1d]
    if items and isinstance(items[0], str):
        if isinstance(key, str) or items[0] in ("r", "c"):
            refuse("makes an np.matrix, whose operators differ from an array's", "Use np.block.")
        given = [int(part) for part in items.pop(0).split(",")]
        settings[: len(given)] = given
    axis, rank, place = settings
    parts = [slice_range(item) if isinstance(item, slice) else operand(item) for item in items]
    dtype = result_type(*parts)
    arrays = []
    for part in (as_array(part, dtype) for part in parts):
        extra = max(rank - part.ndim, 0)
        leading = place if place >= 0 else place + extra + 1
        arrays.append(part[(*[None] * min(leading, extra), ..., *[None] * (extra - leading))])
    return call(np.concatenate, arrays, axis)
