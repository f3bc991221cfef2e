"""A reshape of an array of unknown layout, which NumPy may give as a view or as a copy.

The two differ only once one array is written and the other can still be read. Until then this is a
view, and at that point the layout is observed: see `layout.UnknownStride`.
"""

import weakref

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.tracing.array.layout import Strides, UnknownStride
from tracejit.tracing.array.tracer import ArrayTracer


def view_or_copy(
    x: ArrayTracer, shape: Shape, strides: Strides, unknown: UnknownStride
) -> ArrayTracer:
    """The elements of `x` in C order, with `shape`."""
    steps, base = [], x
    while base.parent is not None and base.step is not None:
        steps.append(base.step)
        base = base.parent
    # A view keeps its parents alive. These are private, so that the death of `base` shows.
    parent = ArrayTracer(base.value, writable=x.writable)
    parent.cell = base.cell
    for step in reversed(steps):
        parent = parent.derive(step, None)
    return parent.derive(_ViewOrCopy(shape, base, unknown), strides)


class _ViewOrCopy:
    def __init__(self, shape: Shape, base: ArrayTracer, unknown: UnknownStride) -> None:
        self._shape, self._base, self._unknown = shape, weakref.ref(base), unknown
        self._cell, self._contents = base.cell, base.value
        self._is_sole_owner = False

    def read(self, parent: Value) -> Value:
        self._require_no_other_writer()
        return ops.reshape(parent, self._shape)

    def write(self, parent: Value, new: Value) -> Value:
        self._require_no_other_writer()
        if self._base() is not None:
            self._unknown.observe()
        self._is_sole_owner = True
        return ops.reshape(new, parent.shape)

    def _require_no_other_writer(self) -> None:
        if not self._is_sole_owner and self._cell.value is not self._contents:
            self._unknown.observe()
