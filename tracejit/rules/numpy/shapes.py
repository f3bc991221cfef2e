"""Rearranging arrays. Each function gives a view exactly where NumPy's does."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import INDEX
from tracejit.rules.numpy.creation import shape_argument
from tracejit.tracing.array import as_array, call, deliver, rule, stand_in, static, to_value
from tracejit.tracing.array.ambiguous import view_or_copy
from tracejit.tracing.array.coercion import destination, operand, result_type, supported, unified
from tracejit.tracing.array.keys import is_run_time_integer
from tracejit.tracing.array.layout import (
    derived_strides,
    explicit,
    is_contiguous,
    joined_order,
    memory_order,
    reshaped_strides,
    unknown_order,
    unknown_stride,
    unknown_strides,
)
from tracejit.tracing.array.lengths import Padded, are_equal, as_value, matched, mismatch
from tracejit.tracing.array.masks import (
    MaskedTracer,
    dense_of,
    lengths_of,
    padded,
    restricted,
    view_of,
)
from tracejit.tracing.array.orders import is_fortran, strides_like
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer, read_only_view
from tracejit.tracing.array.views import Diagonal, Reshaped, Selection, Span, whole_spans


def rearranged(a: ArrayTracer, axes: Sequence[int | None]) -> ArrayTracer:
    """A view with these of the axes of `a`, and a new one for each None."""
    dense = dense_of(a)
    view = dense.select(Selection(tuple(whole_spans(dense.shape)), tuple(axes)))
    return view_of(view, {axes.index(axis): n for axis, n in lengths_of(a).items()})


def _scalar_like(original: Any, result: ArrayTracer) -> Any:
    """A NumPy scalar that stays 0-d stays a scalar."""
    scalar = isinstance(original, np.generic) and not result.ndim
    return ScalarTracer(result.value) if scalar else result


@rule(np.reshape)
def reshape(a: Any, /, shape: Any = None, order: Any = "C", *, copy: Any = None) -> Any:
    x = as_array(a)
    if lengths_of(x) and x.ndim == 1 and not copy and (axes := _only_new_axes(x, shape)):
        return rearranged(x, axes)
    shape = stand_in(x).reshape(shape_argument(shape)).shape
    if is_fortran(order, [x]):
        return _scalar_like(a, transpose(reshape(transpose(x), shape[::-1], copy=copy)))
    strides = x.layout and reshaped_strides(x.shape, x.layout, shape)
    if not copy and (strides is not None or x.layout is None):
        return _scalar_like(a, x.derive(Reshaped(shape), strides or None))
    if not copy and (unknown := unknown_stride(x.layout)):
        if copy is False:
            unknown.observe()
        return view_or_copy(x, shape, (unknown,) * len(shape), unknown)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _scalar_like(a, ArrayTracer(ops.reshape(x.value, shape)))


def _only_new_axes(x: ArrayTracer, shape: Any) -> list[int | None] | None:
    """If `shape` is that of a vector with axes of length one added, as `(-1, 1)` is: its axes."""
    items = list(shape) if isinstance(shape, tuple | list) else [shape]
    axes = [None if type(n) is int and n == 1 else 0 for n in items]
    if axes.count(0) != 1:
        return None
    n = items[axes.index(0)]
    is_own = is_run_time_integer(n) and are_equal(to_value(n, INDEX), lengths_of(x)[0])
    return axes if is_own or (type(n) is int and n == -1) else None


@rule(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Any:
    if not shape:
        raise TypeError("reshape() takes exactly 1 argument (0 given)")
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@rule(np.ravel)
def ravel(a: Any, order: Any = "C") -> ArrayTracer:
    x = as_array(a)
    if type(x) is MaskedTracer and x.ndim == 1:
        return x if is_contiguous(x.dense.shape, x.layout) else x.copy()
    if order in ("K", "k"):
        if unknown := unknown_order([(x.shape, x.layout)]):
            unknown.observe()
        x = rearranged(x, memory_order(x.ndim, [(x.shape, x.layout)]))
    elif is_fortran(order, [x]):
        x = transpose(x)
    flat = Reshaped((math.prod(x.shape),))
    if (unknown := unknown_stride(x.layout)) and x.size > 1:
        return view_or_copy(x, flat.shape, None, unknown)
    return (
        x.derive(flat, None)
        if is_contiguous(x.shape, x.layout)
        else ArrayTracer(flat.read(x.value))
    )


def one_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """An array and an axis of it to work along. None flattens it, and 0-d counts as 1-d."""
    x = as_array(a)
    x = ravel(x) if axis is None or not x.ndim else x
    return x, 0 if axis is None else normalize_axis_index(static(axis), x.ndim)


@rule(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> ArrayTracer:
    return ravel(a, order).copy()


@rule(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Any:
    x = as_array(a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(static(axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return _scalar_like(a, rearranged(x, order))


@rule(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> ArrayTracer:
    a = as_array(a)
    first, second = (normalize_axis_index(static(axis), a.ndim) for axis in (axis1, axis2))
    return rearranged(a, [{first: second, second: first}.get(k, k) for k in range(a.ndim)])


@rule(np.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any, /) -> ArrayTracer:
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


@rule(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> ArrayTracer:
    a = as_array(a)
    source, destination = (normalize_axis_tuple(static(k), a.ndim) for k in (source, destination))
    if len(source) != len(destination):
        raise ValueError("`source` and `destination` must have the same number of elements")
    moved = dict(zip(destination, source, strict=True))
    others = (k for k in range(a.ndim) if k not in source)
    return rearranged(a, [moved[k] if k in moved else next(others) for k in range(a.ndim)])


@rule(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> ArrayTracer:
    a, axis = as_array(a), shape_argument(axis)
    rank, old = a.ndim + len(axis), iter(range(a.ndim))
    new = normalize_axis_tuple(axis, rank)
    return rearranged(a, [None if k in new else next(old) for k in range(rank)])


@rule(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    x, axis = as_array(a), static(axis)
    stand_in(x).squeeze(axis)  # for NumPy's errors
    ones = [k for k, n in enumerate(x.shape) if n == 1]
    dropped = ones if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)
    return _scalar_like(a, rearranged(x, [k for k in range(x.ndim) if k not in dropped]))


@rule(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: Any = False) -> ArrayTracer:
    x = as_array(array)
    shape = np.broadcast_to(stand_in(x), shape_argument(shape)).shape
    own = [step * (n > 1) for n, step in zip(x.shape, explicit(x.shape, x.layout), strict=True)]
    strides = (*[0] * (len(shape) - x.ndim), *own)
    return read_only_view(x, lambda value: ops.broadcast(value, shape), strides)


@rule(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(static(axis), m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


def diagonal_view(a: ArrayTracer, axes: Sequence[int]) -> ArrayTracer:
    """A writable view of the diagonal over `axes`, as the last axis."""
    steps = explicit(a.shape, a.layout)
    strides = (sum(steps[k] for k in axes), *(s for k, s in enumerate(steps) if k not in axes))
    return moveaxis(a.derive(Diagonal(tuple(sorted(axes))), strides), 0, -1)


@rule(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> ArrayTracer:
    a, (offset, axis1, axis2) = as_array(a), static((offset, axis1, axis2))
    if lengths_of(a) and a.ndim == 2 and not offset:
        n = functools.reduce(functools.partial(ops.apply, "minimum"), map(padded(a).length, (0, 1)))
        return view_of(diagonal(dense_of(a), 0, axis1, axis2), {0: as_value(n)})
    stand_in(a).diagonal(offset, axis1, axis2)  # for NumPy's errors
    starts = {axis1 % a.ndim: max(-offset, 0), axis2 % a.ndim: max(offset, 0)}
    result = diagonal_view(
        a[tuple(slice(starts.get(k), None) for k in range(a.ndim))], list(starts)
    )
    result.writable = False
    return result


def _joined(parts: Sequence[Any], axis: Any, out: Any, dtype: Any, casting: Any) -> Any:
    if out is not None and dtype is not None:
        raise TypeError(
            "concatenate() only takes `out` or `dtype` as an argument, but both were provided."
        )
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if not all(part.ndim for part in parts):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    dtypes = {part.dtype for part in parts}
    dtype = supported(np.result_type(*dtypes) if dtype is None else dtype)
    for found in dtypes:
        if not np.can_cast(found, dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {found!r} to {dtype!r} by the rule '{casting}'"
            )
    axis = normalize_axis_index(static(axis), parts[0].ndim)
    if any(map(lengths_of, parts)) and out is None and len({x.ndim for x in parts}) == 1:
        is_plain = parts[0].ndim == 1 or all(_lies_in_c_order(x) for x in parts)
        value, lengths = _joined_prefixes([padded(x, dtype) for x in parts], axis)
        strides = None if is_plain else unknown_strides(value.ndim)
        return restricted(ArrayTracer(value, strides), lengths)
    value = ops.concatenate([to_value(part, dtype) for part in parts], axis)
    if out is not None and any(x.cell is destination(out).cell for x in parts[1:]):
        deliver(ArrayTracer(value), ArrayTracer(out.value), casting)  # for NumPy's errors
        start = 0
        for part in parts:  # each is read only once those before it have been written
            out[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
            start += part.shape[axis]
        return out
    layouts, strides = [(x.shape, x.layout) for x in parts], None
    if value.ndim > 1 and any(x.layout for x in parts):
        strides = derived_strides(value.shape, joined_order(value.ndim, layouts), layouts)
    return deliver(ArrayTracer(value, strides), out, casting)


def _lies_in_c_order(x: ArrayTracer) -> bool:
    if unknown_stride(x.layout):
        return False
    return memory_order(x.ndim, [(dense_of(x).shape, x.layout)]) == list(range(x.ndim))


def _joined_prefixes(parts: Sequence[Padded], axis: int) -> Padded:
    """Each part is written after the last, into an array that has room for all their bounds."""
    rank = parts[0].value.ndim
    labels = [[-1 - n if k == axis else k for k in range(rank)] for n in range(len(parts))]
    failure = mismatch("cannot concatenate arrays with shapes", parts)
    values, joint = matched(parts, labels, failure, range(rank))
    whole = ops.concatenate(values, axis)
    lengths = {k: n for k, n in joint.items() if k >= 0}
    if not any(axis in part.lengths for part in parts):
        return Padded(whole, lengths)
    whole, start = ops.zeros(whole.type), as_value(0)
    for part, value in zip(parts, values, strict=True):
        spans, n = whole_spans(whole.shape), part.length(axis)
        spans[axis] = Span(start, 1, value.shape[axis])
        counts = ((axis, n),) if isinstance(n, Value) else ()
        if value.size:
            whole = Selection(tuple(spans), tuple(range(rank)), counts).write(whole, value)
        start = ops.apply("add", start, n)
    return Padded(whole, {**lengths, axis: start})


@rule(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("The first input argument needs to be a sequence")
    if axis is not None:
        return _joined([as_array(part) for part in arrays], axis, out, dtype, casting)
    parts = [operand(part) for part in arrays]
    common = result_type(*parts)
    arrays = [x.astype(common, copy=False) if lengths_of(x) else as_array(x, common) for x in parts]
    return _joined(list(map(ravel, arrays)), 0, out, dtype, casting)


@rule(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(
            'arrays to stack must be passed as a "sequence" type such as list or tuple.'
        )
    parts: list[Any] = [x if type(x) is ScalarTracer else as_array(x) for x in unified(arrays)]
    if any(map(lengths_of, parts)) and len({part.ndim for part in parts}) == 1:
        pass  # joining them compares their lengths
    elif len({part.shape for part in parts}) != 1:
        raise ValueError("need at least one array to stack, and all must have the same shape")
    rank = parts[0].ndim
    axis = normalize_axis_index(static(axis), rank + 1)
    axes = [*range(axis), None, *range(axis, rank)]
    # Loops stack scalars at every step, and a view costs more to trace than a new array.
    rows = [rearranged(x, axes) if rank else ArrayTracer(ops.reshape(x.value, (1,))) for x in parts]
    return _joined(rows, axis, out, dtype, casting)


@rule(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> ArrayTracer:
    a = as_array(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    axes = normalize_axis_tuple(static(axis), a.ndim, allow_duplicate=True)
    if len(axes) == 1 and is_run_time_integer(shift):
        n = a.shape[axes[0]]
        return call(np.take, a, call(np.arange, n) - shift % max(n, 1), axes[0])
    pairs = np.broadcast(static(shift), axes)
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    value = a.value
    for distance, k in (map(int, pair) for pair in pairs):
        n = a.shape[k]
        if moved := distance % max(n, 1):
            halves = (
                ops.slice_axis(value, k, n - moved, moved),
                ops.slice_axis(value, k, 0, n - moved),
            )
            value = ops.concatenate(halves, k)
    return ArrayTracer(value, strides_like(a, a.shape))
