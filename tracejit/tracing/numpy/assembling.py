"""Joining, splitting, repeating and editing arrays."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, static
from tracejit.tracing.array.borrowing import borrow, borrowed
from tracejit.tracing.array.coercion import operand, result_type
from tracejit.tracing.array.keys import known_contents
from tracejit.tracing.numpy.creation import shape_argument
from tracejit.tracing.numpy.grids import slice_range
from tracejit.tracing.refusal import refuse

borrow(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.asarray_chkfinite)
borrow(np.hstack, np.vstack, np.dstack, np.column_stack, np.block)
borrow(np.append, np.insert, np.delete, np.resize, np.trim_zeros)
borrow(np.fliplr, np.flipud, np.rot90, np.rollaxis)
borrow(np.split, np.hsplit, np.vsplit, np.dsplit)
if hasattr(np, "unstack"):  # new in NumPy 2.1
    borrow(np.unstack)


@rule(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return borrowed(np.array_split)(as_array(ary), static(indices_or_sections), static(axis))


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


@rule(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> ArrayTracer:
    """Only the total of `repeats` is guarded."""
    x = as_array(a)
    x = x.ravel() if axis is None or not x.ndim else x
    axis = normalize_axis_index(static(axis) or 0, x.ndim)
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
        ops.check((counts >= 0).value, ValueError, negative)
        blank = ops.full((max(int(counts.sum()), 0),), 0, INDEX)
        ends = ops.scatter(blank, [0], [counts.cumsum().value], ops.constant(1, INDEX), "add")
        sources = ops.cumulative("add", ends, 0)
    return ArrayTracer(ops.move_axis(ops.gather(x.value, [axis], [sources]), 0, axis))


def whole_numbers(x: Any) -> Any:
    """Counts or indices as int64. NumPy truncates a list of floats, but rejects such an array."""
    if isinstance(x, np.ndarray) and x.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to dtype('int64') safely")
    return as_array(x, INDEX)


@rule(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> ArrayTracer:
    count = operator.index(count)
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but had only {len(items)} items.")
    wanted = np.dtype(dtype)
    result = as_array(items, wanted.base)
    if items and result.shape[1:] != wanted.shape:
        raise ValueError("setting an array element with a sequence.")
    return result.reshape(len(items), *wanted.shape)


@rule(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    x = as_array(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))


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
