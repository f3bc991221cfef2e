"""Reading and writing by index: `x[key]`, `x[key] = new`, `take`, `nonzero` and `ufunc.at`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.indexing import Slice, Update
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.reductions import COMBINERS, identity
from tracejit.tracing.array import as_array, call, deliver, rule, static, to_value
from tracejit.tracing.array.coercion import destination, examples, fitted, operand
from tracejit.tracing.array.keys import (
    Key,
    are_distinct,
    element_at,
    known_contents,
    parse_key,
)
from tracejit.tracing.array.layout import dense_strides, explicit, memory_order
from tracejit.tracing.array.masks import MaskedTracer, same_value, true_positions, unravel
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer
from tracejit.tracing.array.views import Selection
from tracejit.tracing.refusal import refuse


@rule(np.ndarray.__getitem__)
def get_item(x: ArrayTracer, key: Any) -> Any:
    if type(x) is MaskedTracer and _keeps_rows(key):
        return MaskedTracer(get_item(x.dense, key), x.mask)
    if x.parent is None and (starts := element_at(key, x.shape)):
        ones = (1,) * len(starts)
        return ScalarTracer(ops.reshape(Slice(starts, ones, ones)(x.value), ()))
    parsed = parse_key(key, x.shape)
    part = x.select(parsed.selection)
    if not parsed.arrays:
        if parsed.scalar:
            return ScalarTracer(part.value)
        return ArrayTracer(part.value) if parsed.copies else part
    mask = _leading_mask(parsed)
    if mask is not None:
        rows = ops.reshape(part.value, (mask.size, *part.shape[mask.ndim :]))
        return MaskedTracer(ArrayTracer(rows), ops.reshape(mask, (mask.size,)))
    axes, indices, shape = parsed.indices()
    gathered = ops.gather(part.value, axes, indices)
    order = parsed.order(len(shape), gathered.ndim)
    # NumPy lays the result out with the index axes outermost, wherever they appear in it.
    steps = explicit(part.shape, part.layout)
    rest = tuple(step for axis, step in enumerate(steps) if axis not in axes)
    inner = memory_order(len(rest), [(gathered.shape[len(shape) :], rest)])
    strides = dense_strides(gathered.shape, [*range(len(shape)), *(k + len(shape) for k in inner)])
    return ArrayTracer(ops.transpose(gathered, order), tuple(strides[k] for k in order))


@rule(np.ndarray.__setitem__)
def set_item(x: ArrayTracer, key: Any, new: Any) -> None:
    if not x.writable:
        raise ValueError("assignment destination is read-only")
    if x.parent is None and type(new) is ScalarTracer and (starts := element_at(key, x.shape)):
        ones = (1,) * len(starts)
        x.write(Update(starts, ones)(x.value, ops.reshape(to_value(new, x.dtype), ones)))
        return
    parsed = parse_key(key, x.shape)
    if parsed.arrays:
        _set_by_arrays(x.select(parsed.selection), parsed, new)
    elif not _is_view(new, x, parsed.selection):
        value = to_value(new, x.dtype)
        if parsed.scalar and value.ndim:
            np.zeros((), x.dtype)[()] = examples(new)  # raises or warns as NumPy does
        x.write(fitted(value, parsed.selection.shape), parsed.selection)


def _keeps_rows(key: Any) -> bool:
    """Whether the key is basic and takes all of the first axis, as `[:, 0]` does."""
    if not isinstance(key, tuple) or not key or type(key[0]) is not slice:
        return False
    whole = key[0].start is None and key[0].stop is None and key[0].step is None
    return whole and all(item is None or type(item) in (int, slice) for item in key)


def _is_view(new: Any, x: ArrayTracer, selection: Selection) -> bool:
    """`x[i] += y` ends by assigning the view `x[i]` to itself."""
    if type(new) is not ArrayTracer or new.cell is not x.cell:
        return False
    parent, step = x.locate(selection)
    return new.parent is parent and type(new.step) is Selection and new.step == step


def _leading_mask(key: Key) -> Value | None:
    """The key's one array, if that is a mask over the first axes which can change between calls."""
    mask = key.arrays.get(0)
    if mask is None or len(key.arrays) > 1 or mask.dtype != BOOL:
        return None
    return mask if known_contents(mask) is None else None


def _set_by_arrays(part: ArrayTracer, key: Key, new: Any) -> None:
    mask = key.arrays.get(0)
    if not isinstance(new, ArrayTracer):
        new = ArrayTracer(to_value(new, part.dtype))
    if mask is not None and len(key.arrays) == 1 and mask.dtype == BOOL:
        if mask.ndim == part.ndim and new.ndim > 1 and key.plain:
            raise TypeError("boolean array indexing assignment requires a 0 or 1-dimensional input")
        rows = (mask.size, *part.shape[mask.ndim :])
        flat = ops.reshape(mask, (mask.size,))
        if type(new) is MaskedTracer:
            dense = new.dense if new.ndim == len(rows) and same_value(new.mask, flat) else None
        else:
            dense = new if new.ndim < len(rows) or new.shape[-len(rows)] == 1 else None
        if dense is not None:
            value = ops.reshape(fitted(to_value(dense, part.dtype), rows), part.shape)
            spread = ops.reshape(mask, mask.shape + (1,) * (len(rows) - 1))
            part.write(ops.apply("where", spread, value, part.value))
            return
    axes, indices, shape = key.indices()
    value = _in_gather_order(to_value(new, part.dtype), part.shape, key, axes, shape)
    masks = all(array.dtype == BOOL for array in key.arrays.values())
    unique = masks or are_distinct(indices, tuple(part.shape[axis] for axis in axes))
    part.write(ops.scatter(part.value, axes, indices, value, unique=unique))


def _in_gather_order(new: Value, base: Shape, key: Key, axes: list[int], shape: Shape) -> Value:
    """`new` broadcast to the shape of `x[key]`, with the index axes moved to the front."""
    gathered = (*shape, *(n for axis, n in enumerate(base) if axis not in axes))
    order = key.order(len(shape), len(gathered))
    new = fitted(new, tuple(gathered[k] for k in order))
    return ops.transpose(new, [order.index(k) for k in range(len(order))])


@rule(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    a = destination(a)
    if (b is None) != (ufunc.nin == 1) or ufunc.nout != 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin} operands and gives one result")
    others = [] if b is None else [as_array(b)]
    key = parse_key(indices, a.shape)
    part = a.select(key.selection)
    if not key.arrays:
        call(ufunc, part, *others, out=part, casting="unsafe")
        return
    axes, places, shape = key.indices()
    lengths = tuple(part.shape[axis] for axis in axes)
    values = [_in_gather_order(x.value, part.shape, key, axes, shape) for x in others]
    if are_distinct(places, lengths):
        old = ArrayTracer(ops.gather(part.value, axes, places))
        new = to_value(call(ufunc, old, *map(ArrayTracer, values)), a.dtype)
        part.write(ops.scatter(part.value, axes, places, new, unique=True))
        return
    name = "add" if ufunc is np.subtract else ufunc.__name__
    if a.dtype == BOOL:
        name = {"add": "maximum", "logical_or": "maximum", "logical_and": "minimum"}.get(name, name)
    if a.dtype.kind not in COMBINERS.get(name, "") or not np.can_cast(
        values[0].dtype, a.dtype, "same_kind"
    ):
        refuse(
            f"calls {ufunc.__name__}.at on {a.dtype} with indices that may repeat",
            "Use add, subtract, multiply, maximum or minimum with values of the array's kind.",
        )
    new = ops.convert(values[0], a.dtype)
    if name == "add":
        new = ops.apply("negative", new) if ufunc is np.subtract else new
        part.write(ops.scatter(part.value, axes, places, new, "add"))
    else:
        part.write(
            ops.apply(name, part.value, _combined_by_place(name, new, part.shape, axes, places))
        )


def _combined_by_place(
    name: str, new: Value, base: Shape, axes: list[int], places: list[Value]
) -> Value:
    """Scatter can only add, so every place is compared with every index."""
    rank = new.ndim - len(base) + len(axes)
    spread = tuple(1 if axis in axes else n for axis, n in enumerate(base))
    new = ops.reshape(new, new.shape[:rank] + spread)
    for axis, index in zip(axes, places, strict=True):
        index = ops.reshape(index, index.shape + (1,) * len(base))
        hit = ops.apply("equal", index, ops.iota(base[axis], len(base) - 1 - axis))
        new = ops.apply("where", hit, new, identity(name, new.dtype))
    return ops.reduce(name, new, range(rank))


def wrapped_indices(indices: Any, size: int, mode: Any) -> ArrayTracer:
    """The indices of `take` or `put`, with `mode` applied."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if isinstance(indices, np.ndarray) and indices.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {indices.dtype!r} to dtype('int64')")
    found = as_array(indices, INDEX)
    if mode == "raise" or not size:
        return found
    return as_array(found % size if mode == "wrap" else found.clip(0, size - 1))


@rule(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = as_array(a)
    if axis is None or not a.ndim:
        a, axis = a.ravel(), 0 if axis is None else axis
    axis = normalize_axis_index(static(axis), a.ndim)
    result = get_item(a, (*[slice(None)] * axis, wrapped_indices(indices, a.shape[axis], mode)))
    return deliver(ArrayTracer(result.value) if result.ndim else result, out, "unsafe")


@rule(np.nonzero)
def nonzero(a: Any) -> tuple[ArrayTracer, ...]:
    mask = to_value(operand(a), BOOL)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(ArrayTracer, unravel(true_positions(mask), mask.shape)))
