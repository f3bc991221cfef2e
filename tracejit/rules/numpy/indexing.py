"""Reading by index: `x[key]`, `take` and `nonzero`."""

import functools
import math
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.indexing import Slice
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.shapes import Reshape
from tracejit.rules.numpy.shapes import one_axis
from tracejit.tracing.array import as_array, deliver, rule, to_value
from tracejit.tracing.array.keys import Key, dense_key, element_at, known_contents, parse_key
from tracejit.tracing.array.layout import derived_strides, explicit, memory_order, stride_order
from tracejit.tracing.array.lengths import same_value
from tracejit.tracing.array.masks import (
    MaskedTracer,
    compact_indices,
    lengths_of,
    restricted,
    rows_outermost,
    true_positions,
    unravel,
    view_of,
)
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer
from tracejit.tracing.array.windows import is_whole

_TO_SCALAR = Reshape(())


@functools.lru_cache(maxsize=1024)
def _element_slice(starts: tuple[int, ...]) -> Slice:
    """A long loop reads the same few places at each step, and need not describe them anew."""
    return Slice(starts, (1,) * len(starts), (1,) * len(starts))


@rule(np.ndarray.__getitem__)
def get_item(x: ArrayTracer, key: Any) -> Any:
    if x.parent is None and (starts := element_at(key, x.shape)):
        return ScalarTracer(_TO_SCALAR(_element_slice(starts)(x.value)))
    is_selection = type(x) is MaskedTracer and not lengths_of(x) and not x.axis
    if is_selection and (rows := _from_selection(x, key)) is not None:
        return rows
    if masked := dense_key(key, x):
        return MaskedTracer(get_item(x, masked[1]), masked[0])
    parsed = parse_key(key, x)
    part = parsed.part
    if not parsed.arrays:
        if parsed.scalar:
            return ScalarTracer(part.value)
        if parsed.copies:
            return restricted(ArrayTracer(part.value), parsed.lengths)
        return view_of(part, parsed.lengths)
    mask = parsed.lone_mask
    if mask is not None and _stays_lazy(mask):
        shape, steps = parsed.merged(part.shape), explicit(part.shape, part.layout)
        steps = steps[: parsed.place + 1] + steps[parsed.place + mask.ndim :]
        strides = rows_outermost(shape, steps, parsed.place)
        dense = ArrayTracer(ops.reshape(part.value, shape), strides)
        return MaskedTracer(dense, ops.reshape(mask, (mask.size,)), parsed.place)
    items = key if isinstance(key, tuple) else (key,)
    return restricted(_gathered(part, parsed, items), parsed.lengths)


def _gathered(part: ArrayTracer, key: Key, items: tuple[Any, ...]) -> ArrayTracer:
    axes, indices, shape = key.indices()
    gathered = ops.gather(part.value, axes, indices)
    order = key.order(len(shape), gathered.ndim)
    # NumPy lays the result out with the index axes outermost, wherever they appear in it.
    steps = explicit(part.shape, part.layout)
    inner = stride_order([step for axis, step in enumerate(steps) if axis not in axes])
    arrays = [x for x in items if type(x) is ArrayTracer and x.dtype != BOOL]
    follows_indices = gathered.size == math.prod(shape)
    outer = memory_order(len(shape), [(x.shape, x.layout) for x in arrays if follows_indices])
    sources = [(x.shape, x.layout) for x in (part, *arrays)]
    axis_order = [*outer, *(k + len(shape) for k in inner)]
    strides = explicit(gathered.shape, derived_strides(gathered.shape, axis_order, sources))
    return ArrayTracer(ops.transpose(gathered, order), tuple(strides[k] for k in order))


def _stays_lazy(mask: Value) -> bool:
    """A constant mask becomes a table of indices, unless that would name most of the elements."""
    known = known_contents(mask)
    return known is None or 2 * int(np.count_nonzero(known)) > mask.size


def _from_selection(x: Any, key: Any) -> MaskedTracer | None:
    """`x[key]` with no guard, for a basic key such as `[:, 0]` or a mask computed from `x`."""
    is_mask = type(key) is MaskedTracer and key.dtype == BOOL and key.ndim == 1
    if is_mask and same_value(x.mask, key.mask):
        return MaskedTracer(x.dense.copy("K"), ops.apply("bitwise_and", x.mask, key.dense.value))
    is_basic = isinstance(key, tuple) and all(k is None or type(k) in (int, slice) for k in key)
    if is_basic and key and type(key[0]) is slice and is_whole(key[0]):
        rows = parse_key(key, x.dense, asks_lengths=True).part
        return MaskedTracer(rows, x.mask, strides=rows.layout)
    return None


@rule(type(np.s_).__getitem__)
def _index_expression(maker: Any, key: Any) -> Any:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


def whole_numbers(x: Any) -> Any:
    """Counts or indices as int64. NumPy truncates a list of floats, but rejects such an array."""
    if isinstance(x, np.ndarray) and x.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to dtype('int64') safely")
    return x.astype(INDEX, copy=False) if lengths_of(x) else as_array(x, INDEX)


def wrapped_indices(indices: Any, size: int, mode: Any) -> ArrayTracer:
    """The indices of `take` or `put`, with `mode` applied."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    found = whole_numbers(indices)
    if mode == "raise" or not size:
        return found
    return as_array(found % size if mode == "wrap" else found.clip(0, size - 1))


@rule(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = one_axis(a, axis)
    size = 0 if mode == "raise" else a.shape[axis]
    result = get_item(a, (*[slice(None)] * axis, wrapped_indices(indices, size, mode)))
    return deliver(result.copy(), out, "unsafe")


@rule(np.nonzero)
def nonzero(a: Any) -> tuple[ArrayTracer, ...]:
    mask = a.filled(False, None, BOOL) if lengths_of(a) else to_value(a, BOOL)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    strides = (mask.ndim,) if mask.ndim > 1 else None  # they are the columns of one array
    if known_contents(mask) is not None:
        return tuple(ArrayTracer(k, strides) for k in unravel(true_positions(mask), mask.shape))
    if compact := compact_indices(mask):
        return tuple(restricted(ArrayTracer(index, strides), lengths) for index, lengths in compact)
    flat = ops.reshape(mask, (mask.size,))
    grids = [ops.iota(n, mask.ndim - 1 - axis) for axis, n in enumerate(mask.shape)]
    places = [ops.reshape(ops.broadcast(grid, mask.shape), flat.shape) for grid in grids]
    return tuple(MaskedTracer(ArrayTracer(index), flat, strides=strides) for index in places)
