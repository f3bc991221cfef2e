"""Parsing the key of `x[key]`, for every key that NumPy takes.

A key is split into its basic part, which gives a view, and the index arrays that then gather from
that view. An index that is known while tracing is checked now, and any other at run time.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.prefixes import Lengths, prefix
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.reductions import identity
from tracejit.ops.shapes import broadcast_shapes
from tracejit.tracing.array.coercion import as_array, static, to_value
from tracejit.tracing.array.lengths import (
    Length,
    Padded,
    are_equal,
    as_value,
    broadcast_together,
    mismatch,
    resized,
    same_value,
    without_axes,
)
from tracejit.tracing.array.masks import (
    MaskedTracer,
    compact_indices,
    dense_of,
    lengths_of,
    padded,
    prefer_compact,
    true_positions,
    unravel,
)
from tracejit.tracing.array.tracer import ArrayTracer, Tracer
from tracejit.tracing.array.views import Position, Selection, Span
from tracejit.tracing.array.windows import fixed_span, from_start, is_whole, span_of
from tracejit.tracing.core.state import Dependence, current_trace

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)


class Key(NamedTuple):
    """A parsed key.

    base       The array that it applies to: for one of run-time length, the dense one.
    selection  The basic part. It keeps the axes that arrays index whole.
    arrays     For each index array, the axis of that view where it applies. A mask takes several.
    place      The axis of the result at which the arrays' broadcast shape goes.
    scalar     Whether NumPy gives a scalar rather than a 0-d array.
    copies     Whether it is a copy although there are no arrays, as with a 0-d array for an int.
    plain      Whether the key is a single item.
    lengths    The run-time lengths of the result, except for those that masks decide.
    """

    base: ArrayTracer
    selection: Selection
    arrays: dict[int, Value]
    place: int
    scalar: bool
    copies: bool
    plain: bool
    lengths: Lengths

    @property
    def part(self) -> ArrayTracer:
        return self.base.select(self.selection)

    @property
    def lone_mask(self) -> Value | None:
        """The one array of the key, if that is a mask whose rows stay at `place` in the result."""
        mask = self.arrays.get(self.place)
        return mask if mask and len(self.arrays) == 1 and mask.dtype == BOOL else None

    def merged(self, shape: Shape) -> Shape:
        """`shape`, with the axes under the lone mask made one."""
        mask = self.arrays[self.place]
        return (*shape[: self.place], mask.size, *shape[self.place + mask.ndim :])

    def indices(self) -> tuple[list[int], list[Value], Shape]:
        """The axes to gather along, an index for each, and their broadcast shape."""
        axes: list[int] = []
        indices: list[Value] = []
        for axis, array in self.arrays.items():
            found = unravel(true_positions(array), array.shape) if array.dtype == BOOL else [array]
            axes.extend(range(axis, axis + len(found)))
            indices.extend(found)
        try:
            return axes, indices, broadcast_shapes(*[index.shape for index in indices])
        except ValueError:
            shapes = " ".join(str(index.shape).replace(" ", "") for index in indices)
            raise IndexError(
                f"indexing arrays could not be broadcast together with shapes {shapes}"
            ) from None

    def order(self, rank: int, total: int) -> list[int]:
        """The transposition from what a gather gives, with `rank` axes first, to NumPy's result."""
        return [*range(rank, rank + self.place), *range(rank), *range(rank + self.place, total)]


def parse_key(key: Any, x: ArrayTracer, asks_lengths: bool = False) -> Key:
    """Run-time lengths, of `x` or in the key, are asked for only if they must be."""
    given = key if isinstance(key, tuple) else (key,)
    items = [_classify(item, asks_lengths) for item in given]
    base, counts = (x, {}) if asks_lengths else (dense_of(x), lengths_of(x))
    shape = base.shape
    taken = sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if taken > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {taken} were indexed"
        )
    spans: list[Span] = []
    axes: list[int | None] = []
    arrays: dict[int, Padded] = {}
    advanced: list[int] = []  # which items are arrays or integers
    cut: dict[int, Value] = {}  # the run-time length of each span that has one
    place = 0

    def keep_whole(count: int) -> None:
        for axis in range(len(spans), len(spans) + count):
            axes.append(axis)
            spans.append(Span(0, 1, shape[axis]))

    def length(axis: int) -> Length:
        return counts.get(axis, shape[axis])

    for position, item in enumerate(items):
        axis = len(spans)
        if item is None:
            axes.append(None)
        elif item is ...:
            keep_whole(len(shape) - taken)
        elif type(item) is slice:
            axes.append(axis)
            span, count = (
                (fixed_span(item, shape[axis]), None)
                if asks_lengths
                else span_of(item, shape[axis], counts.get(axis))
            )
            spans.append(span)
            if count:
                cut[axis] = count
            elif axis in counts and not is_whole(item):
                counts = without_axes(counts, [axis], keepdims=True)
        else:
            place = place if advanced else len(axes)
            advanced.append(position)
            if type(item) is int:
                spans.append(Span(checked_position(item, length(axis), axis), 1, 1))
            elif not item.value.shape and item.value.dtype != BOOL:
                spans.append(Span(checked_position(item.value, length(axis), axis), 1, 1))
            elif item.value.dtype != BOOL:
                index = checked_indices(item.value, length(axis), axis, item.lengths)
                arrays[len(axes)] = Padded(index, item.lengths)
                keep_whole(1)
            elif item.value.shape:
                mask = _checked_mask(item, shape, counts, axis)
                compact = None if asks_lengths else compact_indices(mask.value)
                arrays.update(enumerate(compact or [mask], len(axes)))
                keep_whole(item.value.ndim)
            else:
                arrays[len(axes)] = Padded(ops.reshape(item.value, (1,)), {})
                axes.append(None)
    keep_whole(len(shape) - len(spans))
    if advanced and advanced[-1] - advanced[0] >= len(advanced):
        place = 0
    copies = any(isinstance(item, np.ndarray) for item in given)
    selection = Selection(tuple(spans), tuple(axes), tuple(cut.items()))
    lengths: Lengths = {
        axes.index(axis): n for axis, n in {**counts, **cut}.items() if axis in axes
    }
    indices = {axis: array.value for axis, array in arrays.items()}
    if arrays and (lengths or any(array.lengths for array in arrays.values())):
        if all(index.dtype != BOOL for index in indices.values()):
            indices, lengths = _with_lengths(arrays, lengths, place)
        elif set(arrays) | set(lengths) == {place} and indices[place].ndim == 1:
            lengths = {}
        else:
            for index in indices.values():
                prefer_compact(index)
            return parse_key(key, x, asks_lengths=True)
    scalar = not (axes or ellipses)
    return Key(base, selection, indices, place, scalar, copies, len(items) == 1, lengths)


def _with_lengths(
    arrays: dict[int, Padded], lengths: Lengths, place: int
) -> tuple[dict[int, Value], Lengths]:
    """The index arrays, whose padding points nowhere, and the lengths of what they gather."""
    parts = list(arrays.values())
    cause = "indexing arrays could not be broadcast together with shapes"
    values, joint = broadcast_together(parts, mismatch(cause, parts, IndexError))
    rank, indices = max(value.ndim for value in values), {}
    for (axis, part), value in zip(arrays.items(), values, strict=True):
        extra = rank - value.ndim
        own = {k: joint[k + extra] for k in part.lengths if k + extra in joint}
        indices[axis] = prefix(value, own, -1)
    others = {k + rank * (k >= place): n for k, n in without_axes(lengths, arrays).items()}
    return indices, others | {place + k: n for k, n in joint.items()}


def dense_key(key: Any, x: ArrayTracer) -> tuple[Value, tuple[Any, ...]] | None:
    """If one mask selected the key's arrays, as in `nonzero`: the mask, and a key for all rows."""
    items = key if isinstance(key, tuple) else (key,)
    if not items or type(items[0]) is not MaskedTracer or lengths_of(items[0]):
        return None
    if items[0].dtype == BOOL or 0 in x.shape[: len(items)]:
        return None
    mask, dense = items[0].mask, []
    for axis, item in enumerate(items):
        if type(item) is MaskedTracer:
            fits = item.ndim == 1 and item.dtype.kind in "iu" and axis < x.ndim
            if not fits or not same_value(item.mask, mask):
                return None
            index, known = item.dense.value, known_contents(item.dense.value)
            if known is None or not ((known >= 0) & (known < x.shape[axis])).all():
                index = ops.apply("where", mask, index, 0)  # the rows left out must pass the check
            item = ArrayTracer(index)
        elif type(item) is slice:
            item = slice(*static((item.start, item.stop, item.step)))
        elif type(item) is not int:
            return None
        dense.append(item)
    return mask, tuple(dense)


def element_at(key: Any, shape: Shape) -> tuple[int, ...] | None:
    """The place of one element, if the key is just ints in range: a short cut for long loops."""
    if type(key) is int:
        return (key % shape[0],) if len(shape) == 1 and -shape[0] <= key < shape[0] else None
    if type(key) is not tuple or len(key) != len(shape):
        return None
    starts = []
    for item, size in zip(key, shape, strict=True):
        if type(item) is not int or not -size <= item < size:
            return None
        starts.append(item % size)
    return tuple(starts)


def known_contents(value: Value) -> Any:
    """The contents of `value` if they are the same in every call, or else None."""
    trace = current_trace()
    return trace.peek(value) if trace.dependence(value) is Dependence.CONSTANT else None


def is_run_time_integer(x: Any) -> bool:
    """Whether `x` is one signed integer that can differ between calls."""
    scalar = isinstance(x, Tracer) and x.dtype.kind == "i" and not x.ndim
    return scalar and known_contents(x.value) is None


def checked_position(index: Position, size: Length, axis: int) -> Position:
    """One index, checked and counted from the start."""
    if isinstance(index, Value):
        known = known_contents(index)
        if known is None:
            return checked_indices(index, size, axis)
        index = int(known)
    if isinstance(size, Value):
        return checked_indices(as_value(min(max(index, -(2**62)), 2**62)), size, axis)
    if not -size <= index < size:
        raise IndexError(_out_of_bounds(size, axis).format(index))
    return index + size if index < 0 else index


def signed_index(index: Value) -> Value:
    """`index` as int64. NumPy wraps a huge unsigned one only in an array, and rejects a scalar."""
    if index.dtype == np.uint64 and not index.shape:
        index = ops.apply("minimum", index, np.iinfo(INDEX).max)
    return ops.convert(index, INDEX)


def checked_indices(index: Value, size: Length, axis: int, lengths: Lengths | None = None) -> Value:
    """An integer array as int64 indices, checked and counted from the start. Padding is neither."""
    index = signed_index(index)
    if not index.size:
        return index
    known, length = known_contents(index), as_value(size)
    if known is not None and isinstance(size, int) and not lengths:
        checked_position(int(known.max()), size, axis)
        checked_position(int(known.min()), size, axis)
    else:
        low, high = (
            ops.reduce(end, prefix(index, lengths or {}, identity(end, INDEX)), range(index.ndim))
            for end in ("minimum", "maximum")
        )
        below = ops.apply("less", high, length)
        least = as_value(-size) if isinstance(size, int) else ops.apply("negative", size)
        above = ops.apply("less_equal", least, low)
        culprit = ops.apply("where", below, low, high) if index.ndim else index
        details = [culprit] if isinstance(size, int) else [culprit, size]
        message = _out_of_bounds(size, axis)
        ops.check(ops.apply("bitwise_and", below, above), IndexError, message, *details)
    return index if known is not None and known.min() >= 0 else from_start(index, length)


def are_distinct(indices: list[Value], lengths: Shape) -> bool:
    """Whether checked indices are known to name no place twice."""
    shape = broadcast_shapes(*[index.shape for index in indices])
    count = math.prod(shape)
    if count <= 1:
        return True
    pairs = [(known_contents(index), n) for index, n in zip(indices, lengths, strict=True)]
    known = [(contents, n) for contents, n in pairs if contents is not None]
    if not known:
        return False
    contents, sizes = zip(*known, strict=True)
    return np.unique(np.ravel_multi_index(contents, sizes)).size == count


def _out_of_bounds(size: Length, axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis} with size {_shown(size)}"


def _shown(n: Length) -> str:
    return str(n) if isinstance(n, int) else "{}"


def _classify(item: Any, asks_lengths: bool) -> Any:
    """None, an ellipsis, a slice, an int, or an integer or boolean array."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if not isinstance(item, Tracer | np.ndarray | bool | np.bool_ | list | tuple | range):
        try:
            return operator.index(item)
        except TypeError:
            raise IndexError(_INVALID) from None
    if type(item) is MaskedTracer and item.dtype.kind in "biu" and not asks_lengths:
        return padded(item)
    value = as_array(item).value if isinstance(item, np.ndarray) else to_value(item)
    if value.dtype.kind in "biu":
        return Padded(value, {})
    if isinstance(item, np.ndarray):
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if value.size:
        raise IndexError(_INVALID)
    return Padded(ops.convert(value, INDEX), {})


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.value.ndim if type(item) is Padded and item.value.dtype == BOOL else 1


def _checked_mask(mask: Padded, shape: Shape, counts: Lengths, first: int) -> Padded:
    """The mask at the array's bounds, and false beyond its lengths."""
    value = prefix(mask.value, mask.lengths, False)
    for k in range(value.ndim):
        axis, own = first + k, mask.length(k)
        size = counts.get(axis, shape[axis])
        message = (
            f"boolean index did not match indexed array along axis {axis}; size of axis is "
            f"{_shown(size)} but size of corresponding boolean axis is {_shown(own)}"
        )
        details = [n for n in (size, own) if isinstance(n, Value)]
        if not details and own != size:
            raise IndexError(message)
        if details and not are_equal(own, size):
            ops.check(ops.apply("equal", as_value(own), size), IndexError, message, *details)
        value = resized(value, k, shape[axis])
    return Padded(value, {})
