"""Boolean selection, whose length is known only at run time.

`x[mask]` keeps all of `x` beside the mask. Elementwise work and reductions use those two, so the
count may change from call to call. Anything else asks for the shape, which guards the count.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Shape, Value, current_builder
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array.layout import Strides, derived_strides, explicit, stride_order
from tracejit.tracing.array.tracer import ArrayTracer, NumberTracer
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.core.user_code import PrivateGlobals

_COMPARED_NODES = 64  # of two masks, before they are taken to differ


def count_true(mask: Value) -> Value:
    return ops.reduce("add", ops.convert(mask, INDEX), range(mask.ndim))


def true_positions(mask: Value) -> Value:
    """Where the flattened `mask` holds. Guards how many places those are."""
    trace, mask = current_trace(), ops.reshape(mask, (mask.size,))
    if trace.dependence(mask) is Dependence.CONSTANT:
        return ops.constant(np.flatnonzero(trace.peek(mask)), INDEX)
    count = int(trace.concrete(count_true(mask)))
    rank = ops.cumulative("add", ops.convert(mask, INDEX), 0)
    places = ops.apply("subtract", ops.apply("where", mask, rank, 0), 1)
    empty = ops.zeros(ArrayType((count,), INDEX))
    return ops.scatter(empty, [0], [places], ops.iota(mask.size), unique=True)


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


class MaskedTracer(ArrayTracer):
    """The rows of `dense` where the one-dimensional `mask` holds: a view of a private array.

    Rows are counted along `axis`. The user's code sees a run-time number in the shape and size.
    Composites, which build shapes from them, see a guarded int. `strides` are those of a view of
    another selection.
    """

    __slots__ = ("axis", "count", "dense", "mask")

    def __init__(
        self, dense: ArrayTracer, mask: Value, axis: int = 0, strides: Strides = None
    ) -> None:
        super().__init__(dense.value, strides or rows_outermost(dense.shape, dense.layout, axis))
        self.parent = self.dense = dense
        self.cell, self.step, self.mask, self.axis = dense.cell, _Chosen(mask, axis), mask, axis
        self._seen, self._home = None, current_builder()
        self.count = NumberTracer(count_true(mask))

    @property
    def lengths(self) -> tuple[Any, ...]:
        """The shape, with no guard."""
        return self._with_count(self.count)

    @property  # type: ignore[misc]
    def shape(self) -> Any:
        return self._shape_for(sys._getframe(1))

    @property
    def size(self) -> Any:
        return math.prod(self._shape_for(sys._getframe(1)))

    @property
    def spread_mask(self) -> Value:
        """The mask, shaped to broadcast against `dense`."""
        return ops.reshape(self.mask, self.mask.shape + (1,) * (self.ndim - 1 - self.axis))

    def __len__(self) -> int:
        return int(self.lengths[0])

    def _shape_for(self, reader: FrameType) -> tuple[Any, ...]:
        is_user = isinstance(reader.f_globals, PrivateGlobals)
        return self.lengths if is_user else self._with_count(int(self.count))

    def _with_count(self, count: Any) -> tuple[Any, ...]:
        return tuple(count if k == self.axis else n for k, n in enumerate(self.dense.shape))

    def like(self, dense: ArrayTracer) -> MaskedTracer:
        """The same rows of an array that was computed elementwise from `self.dense`."""
        return MaskedTracer(dense, self.mask, self.axis)


def rows_outermost(shape: Shape, strides: Strides, axis: int) -> Strides:
    """NumPy's layout for a selection, whose strides therefore do not depend on the count."""
    order = sorted(stride_order(explicit(shape, strides)), key=axis.__ne__)
    return derived_strides(shape, order, [(shape, strides)])


def for_all_rows(x: Any, mask: Value, depth: int) -> Any:
    """What to use in place of `x` against all rows, or None if their count matters.

    The rows lie along the axis `-depth` of the arrays that `x` broadcasts with.
    """
    if type(x) is MaskedTracer:
        return x.dense if x.ndim - x.axis == depth and same_value(x.mask, mask) else None
    return x if not isinstance(x, ArrayTracer) or x.ndim < depth or x.shape[-depth] == 1 else None


def align_selections(operands: Sequence[Any]) -> tuple[MaskedTracer, list[Any]] | None:
    """If elementwise work can be done on all rows: one of the selections, and the new operands."""
    first = next((x for x in operands if type(x) is MaskedTracer), None)
    if first is None or any(isinstance(x, ArrayTracer) and x.ndim > first.ndim for x in operands):
        return None
    dense = [for_all_rows(x, first.mask, first.ndim - first.axis) for x in operands]
    fits = all(new is not None or old is None for new, old in zip(dense, operands, strict=True))
    return (first, dense) if fits else None


def dense_operands(operands: Sequence[Any]) -> tuple[Value, list[Any]] | None:
    """`align_selections`, for code that needs the rows on the first axis. Gives their mask."""
    aligned = align_selections(operands)
    return (aligned[0].mask, aligned[1]) if aligned and not aligned[0].axis else None


def keeps_masks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a composite that is elementwise in its positional arguments work on all rows."""

    @functools.wraps(function)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        plain = not any(isinstance(x, list | tuple) or type(x) is np.ndarray for x in args)
        arrays = any(isinstance(x, np.ndarray | list | tuple) for x in kwargs.values())
        if plain and not arrays and (aligned := align_selections(args)):
            first, dense = aligned
            if first.ndim == 1 or kwargs.get("order", "K") in ("K", "K" if first.axis else "C"):
                return first.like(function(*dense, **kwargs))
        return function(*args, **kwargs)

    return lifted


def same_value(left: Value, right: Value) -> bool:
    """Whether two values are plainly computed alike, as the masks of `x[t > 0] * y[t > 0]` are."""
    pending = [(left, right)]
    for _ in range(_COMPARED_NODES):
        if not pending:
            return True
        a, b = pending.pop()
        if a is b:
            continue
        if not (a.node and b.node) or a.node.operation != b.node.operation:
            return False
        if (
            len(a.node.outputs) > 1
            or len(a.node.inputs) != len(b.node.inputs)
            or a.node.operation.has_effect
        ):
            return False
        pending.extend(zip(a.node.inputs, b.node.inputs, strict=True))
    return False
