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
from tracejit.tracing.array.tracer import ArrayTracer, NumberTracer
from tracejit.tracing.state import Dependence, current_trace
from tracejit.tracing.user_code import PrivateGlobals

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

    def read(self, parent: Value) -> Value:
        return ops.gather(parent, [0], [true_positions(self.mask)])

    def write(self, parent: Value, new: Value) -> Value:
        return ops.scatter(parent, [0], [true_positions(self.mask)], new, unique=True)


class MaskedTracer(ArrayTracer):
    """The rows of `dense` where the one-dimensional `mask` holds: a view of a private array.

    The user's code sees a run-time number in its shape and size. Composites, which build shapes
    from them, see a guarded int.
    """

    __slots__ = ("count", "dense", "mask")

    def __init__(self, dense: ArrayTracer, mask: Value) -> None:
        super().__init__(dense.value)
        self.parent = self.dense = dense
        self.cell, self.step, self.mask = dense.cell, _Chosen(mask), mask
        self._seen, self._home = None, current_builder()
        self.count = NumberTracer(count_true(mask))

    @property  # type: ignore[misc]
    def shape(self) -> Any:
        return (self._count_for(sys._getframe(1)), *self.dense.shape[1:])

    @property
    def size(self) -> Any:
        return self._count_for(sys._getframe(1)) * math.prod(self.dense.shape[1:])

    def _count_for(self, reader: FrameType) -> Any:
        return self.count if isinstance(reader.f_globals, PrivateGlobals) else int(self.count)

    @property
    def spread_mask(self) -> Value:
        """The mask, shaped to broadcast against `dense`."""
        return ops.reshape(self.mask, self.mask.shape + (1,) * (self.ndim - 1))


def dense_operands(operands: Sequence[Any]) -> tuple[Value, list[Any]] | None:
    """If elementwise work on `operands` can be done on all rows: their mask, and those rows."""
    first = next((x for x in operands if type(x) is MaskedTracer), None)
    if first is None:
        return None
    for x in operands:
        if type(x) is MaskedTracer:
            if x.ndim != first.ndim or not same_value(x.mask, first.mask):
                return None
        elif (
            isinstance(x, ArrayTracer)
            and x.ndim >= first.ndim
            and (x.ndim > first.ndim or x.shape[0] != 1)
        ):
            return None
    return first.mask, [x.dense if type(x) is MaskedTracer else x for x in operands]


def keeps_masks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a composite that is elementwise in its positional arguments work on all rows."""

    @functools.wraps(function)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        plain = not any(isinstance(x, list | tuple) or type(x) is np.ndarray for x in args)
        arrays = any(isinstance(x, np.ndarray | list | tuple) for x in kwargs.values())
        if plain and not arrays and (masked := dense_operands(args)):
            return MaskedTracer(function(*masked[1], **kwargs), masked[0])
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
