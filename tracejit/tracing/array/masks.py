"""Arrays whose length is known only at run time: `x[mask]`, and `x[:i]` in a loop traced once.

Each keeps a `dense` array of static shape, and says which places of it count: those where a mask
holds, or the first so many. Elementwise work, reductions and products use those two, and more can
be done with a prefix. Anything else asks for the shape. That guards the length, or in a loop is
refused, so no code takes the bound for the length. Before that, a mask is tried as a prefix.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Shape, Value, current_builder
from tracejit.ops.indexing import Slice, Update
from tracejit.ops.prefixes import Lengths, prefix
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.tracing.array.layout import (
    Strides,
    derived_strides,
    explicit,
    is_contiguous,
    stride_order,
    unknown_strides,
)
from tracejit.tracing.array.lengths import Padded, broadcast_together, mismatch, same_value, varies
from tracejit.tracing.array.tracer import ArrayTracer, NumberTracer
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.core.user_code import PrivateGlobals

# By axis: one mask, or the length of each axis that is cut short.
Kept = Mapping[int, Value]


def count_true(mask: Value) -> Value:
    return ops.reduce("add", ops.convert(mask, INDEX), range(mask.ndim))


def true_positions(mask: Value) -> Value:
    """Where the flattened `mask` holds. Guards how many places those are."""
    trace, mask = current_trace(), ops.reshape(mask, (mask.size,))
    if trace.dependence(mask) is Dependence.CONSTANT:
        return ops.constant(np.flatnonzero(trace.peek(mask)), INDEX)
    prefer_compact(mask)
    return _positions(mask, int(trace.concrete(count_true(mask))))


def _positions(mask: Value, room: int) -> Value:
    rank = ops.cumulative("add", ops.convert(mask, INDEX), 0)
    places = ops.apply("subtract", ops.apply("where", mask, rank, 0), 1)
    empty = ops.zeros(ArrayType((room,), INDEX))
    return ops.scatter(empty, [0], [places], ops.iota(mask.size), unique=True)


def prefer_compact(mask: Value) -> None:
    """More is wanted of a selection than its mask allows. If no guard can help, a prefix may."""
    trace = current_trace()
    if not trace.hints.compacts and mask.dtype == BOOL and varies(mask):
        trace.retrace("a selection changes its length from pass to pass", compacts=True)


def compact_indices(mask: Value) -> list[Padded] | None:
    """`np.nonzero` as prefixes, if that is how this mask selects."""
    if not (current_trace().hints.compacts and mask.size and varies(mask)):
        return None
    positions, lengths = _positions(ops.reshape(mask, (mask.size,)), mask.size), count_true(mask)
    return [Padded(index, {0: lengths}) for index in unravel(positions, mask.shape)]


def unravel(positions: Value, shape: Shape) -> list[Value]:
    """The index along each axis of `shape`, for positions in C order."""
    indices = []
    for n in reversed(shape[1:]):
        indices.append(ops.apply("remainder", positions, max(n, 1)))
        positions = ops.apply("floor_divide", positions, max(n, 1))
    return [positions, *reversed(indices)]


class _Chosen(NamedTuple):
    """The step from all rows to the chosen ones."""

    mask: Value
    axis: int

    def read(self, parent: Value) -> Value:
        rows = ops.gather(parent, [self.axis], [true_positions(self.mask)])
        return ops.move_axis(rows, 0, self.axis)

    def write(self, parent: Value, new: Value) -> Value:
        rows = ops.move_axis(new, self.axis, 0)
        return ops.scatter(parent, [self.axis], [true_positions(self.mask)], rows, unique=True)


class _Leading(NamedTuple):
    """The step from a padded array to the part that counts."""

    lengths: Lengths

    def read(self, parent: Value) -> Value:
        known = {axis: int(current_trace().concrete(n)) for axis, n in self.lengths.items()}
        shape = tuple(known.get(axis, n) for axis, n in enumerate(parent.shape))
        return Slice((0,) * parent.ndim, (1,) * parent.ndim, shape)(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return Update((0,) * parent.ndim, (1,) * parent.ndim)(parent, new)


class MaskedTracer(ArrayTracer):
    """The places of `dense` that are `kept`, as a view of it. A mask alone is that of `axis`.

    The user's code sees run-time numbers in the shape and size. Composites, which build shapes from
    them, see guarded ints. `strides` are those of a view of another selection.
    """

    __slots__ = ("_counts", "axis", "dense", "kept")

    def __init__(
        self, dense: ArrayTracer, kept: Value | Kept, axis: int = 0, strides: Strides = None
    ) -> None:
        self.kept: Kept = {axis: kept} if isinstance(kept, Value) else kept
        (axis, first), *others = self.kept.items()
        if first.dtype == BOOL:
            super().__init__(
                dense.value, strides or rows_outermost(dense.shape, dense.layout, axis)
            )
            self.step = _Chosen(first, axis)
            self._counts = {axis: NumberTracer(count_true(first))}
        else:
            super().__init__(dense.value, _layout_of_prefix(dense), dense.writable)
            self.step = _Leading(self.kept)
            self._counts = {k: NumberTracer(n) for k, n in self.kept.items()}
        self.parent = self.dense = dense
        self.cell, self.axis = dense.cell, -1 if others else axis
        self._seen, self._home = None, current_builder()

    @property
    def lengths(self) -> tuple[Any, ...]:
        """The shape, with no guard."""
        return tuple(self._counts.get(k, n) for k, n in enumerate(self.dense.shape))

    @property
    def count(self) -> Any:
        """The product of the lengths that are known only at run time."""
        return functools.reduce(lambda m, n: m * n, self._counts.values())

    @property  # type: ignore[misc]
    def shape(self) -> Any:
        return self._shape_for(sys._getframe(1))

    @property
    def size(self) -> Any:
        return math.prod(self._shape_for(sys._getframe(1)))

    @property
    def mask(self) -> Value:
        """Which places along `axis` are kept."""
        if len(self.kept) > 1:
            refuse(
                "needs the shape of an array with several lengths that are known only at run time",
                "Work on the whole array, and choose the part that counts with np.where.",
            )
        return self._mask_of(self.axis)

    @property
    def spread_mask(self) -> Value:
        """Which places are kept, shaped to broadcast against `dense`."""
        masks = [_along(self._mask_of(axis), self.ndim - axis) for axis in self.kept]
        return functools.reduce(functools.partial(ops.apply, "bitwise_and"), masks)

    def filled(self, fill: Any, axes: Collection[int] | None = None, dtype: Any = None) -> Value:
        """The dense value, with `fill` in the places that are not kept along `axes`, or any."""
        value = ops.convert(self.dense.value, self.dtype if dtype is None else dtype)
        kept = {axis: x for axis, x in self.kept.items() if axes is None or axis in axes}
        if kept and type(self.step) is _Chosen:
            return ops.apply("where", self.spread_mask, value, fill)
        return prefix(value, kept, fill)

    def __len__(self) -> int:
        return self._asked(self.lengths[:1])[0]

    def _mask_of(self, axis: int) -> Value:
        kept = self.kept[axis]
        if kept.dtype == BOOL:
            return kept
        return prefix(ops.full(self.dense.shape[axis : axis + 1], True, BOOL), {0: kept}, False)

    def _shape_for(self, reader: FrameType) -> tuple[Any, ...]:
        is_user = isinstance(reader.f_globals, PrivateGlobals)
        return self.lengths if is_user else self._asked(self.lengths)

    def _asked(self, lengths: Sequence[Any]) -> tuple[int, ...]:
        if type(self.step) is _Chosen and NumberTracer in map(type, lengths):
            prefer_compact(self.step.mask)
        return tuple(map(int, lengths))


def view_of(dense: ArrayTracer, kept: Kept) -> ArrayTracer:
    """The places of `dense` that are kept, which are all of them if no axis is named."""
    return MaskedTracer(dense, kept) if kept else dense


def restricted(new: Any, kept: Kept) -> Any:
    """`view_of` a new array. Its padding is cleared, so the scheduler need not compute it."""
    if kept and next(iter(kept.values())).dtype != BOOL:
        new = ArrayTracer(prefix(new.value, kept), new.layout)
    return view_of(new, kept)


def lengths_of(x: Any) -> Lengths:
    """Those that are known only at run time, if `x` is a prefix of its dense array."""
    return x.kept if type(x) is MaskedTracer and type(x.step) is _Leading else {}


def dense_of(x: ArrayTracer) -> ArrayTracer:
    """The array that `x` is a prefix of, or else itself."""
    return x.dense if lengths_of(x) else x


def padded(x: ArrayTracer, dtype: Any = None) -> Padded:
    value = dense_of(x).value
    return Padded(value if dtype is None else ops.convert(value, dtype), lengths_of(x))


def _along(mask: Value, depth: int) -> Value:
    return ops.reshape(mask, mask.shape + (1,) * (depth - 1))


def _layout_of_prefix(dense: ArrayTracer) -> Strides:
    """A view has the strides of what it lies in. Those of a new array depend on its lengths."""
    if dense.parent is not None or dense.ndim == 1:
        return dense.layout
    return None if is_contiguous(dense.shape, dense.layout) else unknown_strides(dense.ndim)


def rows_outermost(shape: Shape, strides: Strides, axis: int) -> Strides:
    """NumPy's layout for a selection, whose strides therefore do not depend on the count."""
    order = sorted(stride_order(explicit(shape, strides)), key=axis.__ne__)
    return derived_strides(shape, order, [(shape, strides)])


def for_all_rows(x: Any, mask: Value, depth: int) -> Any:
    """What to use in place of `x` against all rows, or None if their count matters.

    The rows lie along the axis `-depth` of the arrays that `x` broadcasts with.
    """
    if type(x) is MaskedTracer:
        is_along = len(x.kept) == 1 and x.ndim - x.axis == depth
        return x.dense if is_along and same_value(x.mask, mask) else None
    return x if not isinstance(x, ArrayTracer) or x.ndim < depth or x.shape[-depth] == 1 else None


class Aligned(NamedTuple):
    """The operands of elementwise work on dense arrays, and the places that its result keeps."""

    operands: list[Any]
    kept: Kept


def align_selections(operands: Sequence[Any]) -> Aligned | None:
    """If any operand has a run-time length, and elementwise work can be done without asking it."""
    masked = [x for x in operands if type(x) is MaskedTracer]
    if not masked:
        return None
    if all(map(lengths_of, masked)):
        return _align_prefixes(operands)
    first = next(x for x in masked if not lengths_of(x))
    dense = _with_rows_of(first, operands)
    if not dense:
        prefer_compact(first.mask)
    return Aligned(dense, first.kept) if dense else None


def _with_rows_of(first: MaskedTracer, operands: Sequence[Any]) -> list[Any] | None:
    if any(isinstance(x, ArrayTracer) and x.ndim > first.ndim for x in operands):
        return None
    dense = [for_all_rows(x, first.mask, first.ndim - first.axis) for x in operands]
    fits = all(new is not None or old is None for new, old in zip(dense, operands, strict=True))
    return dense if fits else None


def _align_prefixes(operands: Sequence[Any]) -> Aligned:
    arrays = {k: x for k, x in enumerate(operands) if isinstance(x, ArrayTracer)}
    parts = [padded(x) for x in arrays.values()]
    failure = mismatch("operands could not be broadcast together with shapes", parts)
    values, lengths = broadcast_together(parts, failure)
    dense = list(operands)
    for (k, x), value in zip(arrays.items(), values, strict=True):
        dense[k] = ArrayTracer(value, x.layout) if lengths_of(x) else x
    return Aligned(dense, lengths)


def dense_operands(operands: Sequence[Any]) -> tuple[Value, list[Any]] | None:
    """For code that needs the same rows of each operand, on the first axis: their mask too."""
    first = next((x for x in operands if type(x) is MaskedTracer), None)
    if first is None or first.axis:
        return None
    dense = _with_rows_of(first, operands)
    return (first.mask, dense) if dense else None


def keeps_masks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a composite that is elementwise in its positional arguments work on all rows."""

    @functools.wraps(function)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        plain = not any(isinstance(x, list | tuple) or type(x) is np.ndarray for x in args)
        arrays = any(isinstance(x, np.ndarray | list | tuple) for x in kwargs.values())
        masked = [x for x in args if type(x) is MaskedTracer]
        if plain and not arrays and masked:
            order, is_flat = kwargs.get("order", "K"), all(x.ndim == 1 for x in masked)
            is_plain = is_flat or order == "K" or (order == "C" and _allows_c_order(masked[0]))
            if is_plain and (aligned := align_selections(args)):
                return restricted(function(*aligned.operands, **kwargs), aligned.kept)
        return function(*args, **kwargs)

    return lifted


def _allows_c_order(x: MaskedTracer) -> bool:
    """A boolean selection lies with its rows outermost."""
    return not x.axis or bool(lengths_of(x))
