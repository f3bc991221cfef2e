"""Where the elements of a view lie in its base, and the operations that read and write them there.

A history holds values and no memory, so views are functionalised, as in PyTorch. A write to a view
gives its base a new value, and a view whose base has been written to reads it again:

    row = m[0]      row = m[0]
    row += 1        m = scatter(m, positions, row + 1)
    m.T[0] * 2      gather(m, other_positions) * 2

Values in a history are in C order. A base that NumPy would lay out otherwise, such as `v.T * 2`,
has an `Order`, which its `.data` and the positions of its views follow.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Shape, Value, build_graph, dense_strides
from tracejit.ops.primitive import INDEX, Array
from tracejit.tracing.array.layout import ordered_strides, stride_order, unknown_stride
from tracejit.variable.computations import KEPT_OPERATIONS, Computation, Kind
from tracejit.variable.history import Reference, note

# The axes of a dense array, outermost first. None stands for C order.
Order = tuple[int, ...] | None


class Layout(NamedTuple):
    """NumPy's description of a view, in bytes, of a base that is dense."""

    offset: int
    strides: tuple[int, ...]
    writable: bool = True

    def moved(self, distance: int) -> Layout:
        return Layout(self.offset + distance, self.strides, self.writable) if distance else self


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def dense_layout(kind: Kind, order: Order) -> Layout:
    strides = dense_strides(kind.shape, order or range(len(kind.shape)))
    return Layout(0, tuple(stride * kind.dtype.itemsize for stride in strides))


def order_of(shape: Shape, strides: Sequence[float] | None) -> Order:
    """The order of a copy that keeps the layout. An unknown layout counts as C order."""
    if strides is None or 0 in shape or unknown_stride(tuple(strides)):
        return None
    order = stride_order(strides)
    return tuple(order) if ordered_strides(shape, order) else None


def ordered_copy(array: Array, order: Order) -> Array:
    """A copy that owns its memory, so that each view of it holds on to this very object."""
    if order is None:
        return array.copy()
    return array.transpose(order).copy().transpose(_inverse(order)).copy(order="K")


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def array_view(base: Array, layout: Layout, kind: Kind) -> Array:
    """The real view of a real array, which holds on to that array."""
    if type(base) is np.ndarray:
        flat = base if base.flags.c_contiguous else base.ravel("K")
        view = np.ndarray(kind.shape, kind.dtype, flat, layout.offset, layout.strides)
        view.flags.writeable = layout.writable
        return view
    memory: Any = base.data
    view = type(base)(kind.shape, kind.dtype, memory + layout.offset, layout.strides)  # type: ignore[arg-type]
    weakref.finalize(view, id, base)  # CuPy's holds only the memory
    return view


def read(base: Reference, order: Order, layout: Layout, kind: Kind) -> Reference:
    """The elements of `base` that a view has."""
    return _note(base, order, layout, kind)


def write(base: Reference, order: Order, layout: Layout, new: Reference) -> Reference:
    """`base` with `new` in place of those elements."""
    return _note(base, order, layout, new[0].kinds[new[1]], new)


def _note(base: Reference, order: Order, layout: Layout, kind: Kind, *new: Reference) -> Reference:
    """The offset is a run-time value, so all the rows of an array share one operation."""
    whole = base[0].kinds[base[1]]
    start, within = divmod(layout.offset, whole.dtype.itemsize)
    access = _access(whole, order, Layout(within, layout.strides, layout.writable), kind, bool(new))
    return note(access, [base, start, *new]), 0


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def _access(whole: Kind, order: Order, layout: Layout, kind: Kind, writes: bool) -> Computation:
    """Takes `(base, start)`, and the new elements if it `writes`."""

    def body(base: Value, start: Value, *new: Value) -> list[Value]:
        base = ops.transpose(base, order) if order else base
        flat, index = ops.reshape(base, [base.size]), start
        for axis, (length, stride) in enumerate(zip(kind.shape, layout.strides, strict=True)):
            steps = ops.iota(length, len(kind.shape) - 1 - axis)
            index = ops.apply("add", index, ops.apply("multiply", steps, stride // itemsize))
        is_part = kind.dtype != whole.dtype
        parts = [ops.apply(name, flat) for name in ("real", "imag")] if is_part else [flat]
        k = int(layout.offset > 0)
        if not new:
            return [ops.gather(parts[k], [0], [index])]
        parts[k] = ops.scatter(parts[k], [0], [index], new[0], unique=layout.writable)
        base = ops.reshape(ops.apply("complex", *parts) if is_part else parts[0], base.shape)
        return [ops.transpose(base, _inverse(order)) if order else base]

    itemsize = whole.dtype.itemsize
    types = [ArrayType(whole.shape, whole.dtype), ArrayType((), INDEX)]
    types += [ArrayType(kind.shape, kind.dtype)] * writes
    return Computation(build_graph(body, types), whole.on_device)
