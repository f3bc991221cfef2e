"""Carried arrays whose length differs from pass to pass, as in `v = v[1:] * p + v[:-1] * q`.

Each is carried at a bound, with its lengths. One that shrinks has the bound that it starts with.
One that grows has room for all passes, if the most that a pass adds can be proved.
"""

from __future__ import annotations

import math
from typing import Any

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.tracing.array import ArrayTracer, Flavour
from tracejit.tracing.array.layout import is_contiguous, unknown_stride, unknown_strides
from tracejit.tracing.array.lengths import Padded, as_value, is_at_most, resized
from tracejit.tracing.array.masks import MaskedTracer, dense_of, lengths_of, padded
from tracejit.tracing.control.kinds import Kind, kind_of
from tracejit.tracing.core.state import current_trace

_LARGEST = 2**24  # elements of an array that grows


def carry_kind(x: Any) -> Kind:
    """`kind_of`, with no run-time length asked for."""
    if not (lengths := lengths_of(x)):
        return kind_of(x)
    return kind_of(x.dense)._replace(cut=tuple(sorted(lengths)))


def is_resized(a: Any, b: Any) -> bool:
    """Whether two arrays differ in their lengths at most, and may differ in them."""
    if not (isinstance(a, ArrayTracer) and isinstance(b, ArrayTracer)):
        return False
    if (a.ndim, a.dtype) != (b.ndim, b.dtype):
        return False
    if type(b) is MaskedTracer and not (lengths_of(b) or current_trace().hints.compacts):
        current_trace().retrace("a loop carries a selection", compacts=True)
    return bool(lengths_of(a) or lengths_of(b)) or a.shape != b.shape


def resized_kind(first: Any, start: ArrayTracer, end: ArrayTracer, passes: float) -> Kind | None:
    """For a pass from `start` to `end`. If `start` is a carry, `first` is what it begins as."""
    before, after = carry_kind(start), carry_kind(end)
    shape, cut = list(map(max, before.type.shape, after.type.shape)), {*before.cut, *after.cut}
    for axis, (old, new) in enumerate(zip(before.type.shape, after.type.shape, strict=True)):
        cut.update([axis] if old != new else [])
        if new > old and first is not None and axis in before.cut:
            most = ops.apply("add", lengths_of(start)[axis], new - old)
            room = dense_of(first).shape[axis] + (new - old) * passes
            if is_at_most(padded(end).length(axis), most):  # or else the bound may settle
                shape[axis] = max(old, int(min(room, _LARGEST + 1)))
    if not all(shape) or math.prod(shape) > max(_LARGEST, before.type.size):
        return None
    layout = before.layout if unknown_stride(before.layout) else None
    if not (layout or (_is_contiguous(start) and _is_contiguous(end))):
        layout = unknown_strides(len(shape))
    type, writable = ArrayType(tuple(shape), start.dtype), start.writable or end.writable
    return Kind(type, Flavour.ARRAY, layout, writable, cut=tuple(sorted(cut)))


def at_bound(x: Padded, kind: Kind) -> list[Value]:
    """The contents of an array as such a carry, and then its lengths."""
    value = x.value
    for axis in kind.cut:
        value = resized(value, axis, kind.type.shape[axis])
    return [value, *[as_value(x.length(axis)) for axis in kind.cut]]


def within_bounds(lengths: list[Value], kind: Kind) -> dict[int, Value]:
    """The carried lengths, written so that range analysis sees their bounds."""
    return {
        axis: ops.apply("minimum", ops.apply("maximum", n, 0), kind.type.shape[axis])
        for axis, n in zip(kind.cut, lengths, strict=True)
    }


def _is_contiguous(x: ArrayTracer) -> bool:
    dense = dense_of(x)
    is_cut_view = dense is not x and dense.parent is not None and x.ndim > 1
    return not (is_cut_view or unknown_stride(x.layout)) and is_contiguous(dense.shape, x.layout)
