"""Writing by index: `x[key] = new` and `ufunc.at`."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.control import scan
from tracejit.ops.indexing import Update
from tracejit.ops.prefixes import Lengths, prefix
from tracejit.ops.primitive import BOOL, Values
from tracejit.ops.sorting import argsort
from tracejit.rules.numpy.overlaps import may_overlap, require_masked_reads_first
from tracejit.rules.numpy.reductions import is_reorderable
from tracejit.tracing.array import as_array, call, rule, to_value
from tracejit.tracing.array.coercion import destination, examples, fitted, stored_value
from tracejit.tracing.array.keys import Key, are_distinct, dense_key, element_at, parse_key
from tracejit.tracing.array.lengths import Padded, are_equal, stretched_to
from tracejit.tracing.array.masks import dense_of, for_all_rows, lengths_of, padded, view_of
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer
from tracejit.tracing.array.views import Selection
from tracejit.tracing.core.refusal import refuse


class Places(NamedTuple):
    """Where index arrays point in the view `part`, and a new value for each place."""

    part: ArrayTracer
    axes: list[int]
    indices: list[Value]
    new: Value
    unique: bool

    def read(self, x: Value) -> Value:
        return ops.gather(x, self.axes, self.indices)

    def write(self, new: Value, combine: str | None = None) -> None:
        base = self.part.value
        self.part.write(ops.scatter(base, self.axes, self.indices, new, combine, self.unique))


@rule(np.ndarray.__setitem__)
def set_item(x: ArrayTracer, key: Any, new: Any) -> None:
    if not x.writable:
        raise ValueError("assignment destination is read-only")
    if x.parent is None and type(new) is ScalarTracer and (starts := element_at(key, x.shape)):
        ones = (1,) * len(starts)
        x.write(Update(starts, ones)(x.value, ops.reshape(stored_value(new, x.dtype), ones)))
        return
    places = _masked_places(x, key, new, x.dtype)
    if places is None:
        is_mask = isinstance(key, np.ndarray) and key.dtype == BOOL
        parsed = parse_key(key, x, asks_lengths=is_mask and may_overlap(x, new))
        if not parsed.arrays:
            _set_selection(parsed, new)
            return
        mask = parsed.lone_mask
        if mask and mask.shape == parsed.base.shape and parsed.plain and may_overlap(x, new):
            require_masked_reads_first(x, new, ArrayTracer(mask))
        part, new = parsed.part, new if lengths_of(new) else as_array(new, x.dtype)
        if _set_by_mask(part, parsed, new):
            return
        places = _places(part, parsed, padded(new, x.dtype))
    places.write(places.new)


def _set_selection(key: Key, new: Any) -> None:
    x = key.base
    if isinstance(new, ArrayTracer) and new.cell is x.cell and _is_view(dense_of(new), key):
        return  # as at the end of `x[i] += y`
    if lengths_of(new) and not key.scalar:
        source = padded(new, x.dtype)
    else:
        source = Padded(stored_value(new, x.dtype), {})
    if key.scalar and source.value.ndim:
        np.zeros((), x.dtype)[()] = examples(new)  # raises or warns as NumPy does
    x.write(_fitted(source, key.selection.shape, key.lengths), key.selection)


def _is_view(new: ArrayTracer, key: Key) -> bool:
    """Whether `new` is what the key selects."""
    parent, step = key.base.locate(key.selection)
    if new.parent is not parent or type(new.step) is not Selection or type(step) is not Selection:
        return False
    if (new.step.axes, len(new.step.counts)) != (step.axes, len(step.counts)):
        return False
    own, other = (itertools.chain(*x.spans, *x.counts) for x in (new.step, step))
    return all(map(are_equal, own, other))


def _fitted(new: Padded, shape: Shape, lengths: Lengths) -> Value:
    return prefix(fitted(stretched_to(new, shape, lengths), shape), lengths)


def _set_by_mask(part: ArrayTracer, key: Key, new: ArrayTracer) -> bool:
    """Assign by choosing between old and new elements, if that can be done."""
    mask = key.lone_mask
    if mask is None:
        return False
    if mask.ndim == part.ndim and new.ndim > 1 and key.plain:
        raise TypeError("boolean array indexing assignment requires a 0 or 1-dimensional input")
    rows = key.merged(part.shape)
    depth = len(rows) - key.place
    dense = for_all_rows(new, ops.reshape(mask, (mask.size,)), depth)
    if dense is not None:
        value = ops.reshape(fitted(to_value(dense, part.dtype), rows), part.shape)
        spread = ops.reshape(mask, mask.shape + (1,) * (depth - 1))
        part.write(ops.apply("where", spread, value, part.value))
    return dense is not None


def _places(part: ArrayTracer, key: Key, new: Padded) -> Places:
    axes, indices, shape = key.indices()
    gathered = (*shape, *(n for axis, n in enumerate(part.shape) if axis not in axes))
    order = key.order(len(shape), len(gathered))
    value = ops.untranspose(_fitted(new, tuple(gathered[k] for k in order), key.lengths), order)
    masks = all(array.dtype == BOOL for array in key.arrays.values())
    unique = masks or are_distinct(indices, tuple(part.shape[axis] for axis in axes))
    return Places(part, axes, indices, value, unique)


def _masked_places(x: ArrayTracer, key: Any, new: Any, dtype: Any) -> Places | None:
    """For indices that a mask selected: all of them, with those left out pointing nowhere."""
    masked = dense_key(key, x)
    if masked is None:
        return None
    mask, parsed = masked[0], parse_key(masked[1], x, asks_lengths=True)
    rank = 1 + len(parsed.selection.axes) - len(parsed.arrays)
    dense = for_all_rows(as_array(new, dtype), mask, rank)
    if dense is None:
        return None
    places = _places(parsed.part, parsed, Padded(dense.value, {}))
    first, *others = places.indices
    return places._replace(indices=[ops.apply("where", mask, first, -1), *others])


@rule(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    a = destination(a)
    if (b is None) != (ufunc.nin == 1) or ufunc.nout != 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin} operands and gives one result")
    other = as_array(0 if b is None else b)
    adds = ufunc in (np.add, np.subtract) and a.dtype != BOOL
    integers = other.dtype.kind in "iu" and a.dtype.kind in "iu"
    same_kind = integers or np.can_cast(other.dtype, a.dtype, "same_kind")
    places = _masked_places(a, indices, other, None) if adds else None
    if places is None:
        key = parse_key(indices, a, asks_lengths=not (adds and same_kind))
        if not key.arrays:
            part = view_of(key.part, key.lengths)
            call(ufunc, *[part, other][: ufunc.nin], out=part, casting="unsafe")
            return
        places = _places(key.part, key, padded(other))
    if adds and same_kind:
        new = ops.convert(places.new, a.dtype)
        places.write(ops.apply("negative", new) if ufunc is np.subtract else new, "add")
    elif places.unique:
        operands = ArrayTracer(places.read(places.part.value)), ArrayTracer(places.new)
        places.write(to_value(call(ufunc, *operands[: ufunc.nin]), a.dtype))
    elif same_kind and ufunc is np.multiply and a.dtype.kind in "fc":
        _multiply_in_order(places)
    elif same_kind and is_reorderable(ufunc, a.dtype):
        _combine_repeats(ufunc, places)
    else:
        refuse(
            f"calls {ufunc.__name__}.at on {a.dtype}, with indices that may repeat",
            "Use add, subtract, multiply, maximum or minimum, with values of the array's kind.",
        )


def _flat_targets(places: Places) -> Value:
    numbers = ops.reshape(ops.iota(math.prod(places.part.shape)), places.part.shape)
    return ops.reshape(places.read(numbers), (places.new.size,))


def _multiply_in_order(places: Places) -> None:
    """Part of a regrouped product could overflow, or vanish, where NumPy's does not."""
    part, count = places.part, places.new.size

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        old = ScalarTracer(ops.gather(state[0], [0], rows[:1]))
        new = to_value(old * ScalarTracer(rows[1]), part.dtype)
        return [ops.scatter(state[0], [0], rows[:1], new, unique=True)], []

    flat = ops.reshape(part.value, (part.value.size,))
    rows = [_flat_targets(places), ops.reshape(places.new, (count,))]
    part.write(ops.reshape(scan(step, [flat], rows, count)[0][0], part.shape))


def _combine_repeats(ufunc: np.ufunc, places: Places) -> None:
    """Scatter can only add. So sort by place, and combine each run into its last, which stays."""
    part, count = places.part, places.new.size
    targets = _flat_targets(places)
    order = argsort(targets)
    targets = ops.gather(targets, [0], [order])
    place = ArrayTracer(targets)
    run = ArrayTracer(ops.gather(ops.reshape(places.new, (count,)), [0], [order]))
    for distance in (2**k for k in range(max(count - 1, 0).bit_length())):
        joined = call(ufunc, run[:-distance], run[distance:])
        run[distance:] = call(
            np.where, place[:-distance] == place[distance:], joined, run[distance:]
        )
    flat = ops.reshape(part.value, (part.value.size,))
    new = call(ufunc, ArrayTracer(ops.gather(flat, [0], [targets])), run)
    part.write(
        ops.reshape(ops.scatter(flat, [0], [targets], to_value(new, part.dtype)), part.shape)
    )
