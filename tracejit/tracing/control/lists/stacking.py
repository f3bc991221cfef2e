"""NumPy's functions on a list whose items are rows of a buffer already."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.tracing.array import ArrayTracer, call, static, unions
from tracejit.tracing.capture.containers import ListStandIn
from tracejit.tracing.control.lists.rows import HOLE, Rows
from tracejit.tracing.core.state import current_trace


def stacked(rows: Rows, count: int) -> ArrayTracer | None:
    """`np.array` of the first `count` items, if that is one operation."""
    form, trace = rows.form, current_trace()
    is_flat = form.nesting is None or not any(form.nesting[1])
    if not (count and is_flat) or len({kind.type.shape for kind in form.kinds}) > 1:
        return None
    tags = [ops.slice_axis(cell.value, 0, 0, count) for cell in rows.tags]
    if rows.has_holes and not trace.presume(
        ops.apply("less", HOLE, ops.reduce("minimum", tags[0], [0]))
    ):
        return None
    for kind, own in zip(form.kinds, tags, strict=True):
        wide = unions.widest(kind.tags) | unions.NUMPY if kind.tags else 0
        if kind.tags and unions.narrowest(kind.tags) | unions.NUMPY != wide:
            found = ops.apply("bitwise_or", ops.reduce("bitwise_or", own, [0]), unions.NUMPY)
            if not trace.presume(ops.apply("equal", found, wide)):
                return None
    columns = [ArrayTracer(ops.slice_axis(cell.value, 0, 0, count)) for cell in rows.contents]
    return call(np.stack, columns, 1) if form.nesting else columns[0]


def joined(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of `np.stack` or its kin, if they are given such a list and at most an axis."""
    options = len(args) + len(kwargs) - 1
    join: Any = _ALONG_AN_AXIS.get(id(function)) or (not options and _FIXED.get(id(function)))
    is_simple = args and options <= 1 and kwargs.keys() <= {"axis"}
    if not (join and is_simple and isinstance(args[0], ListStandIn) and args[0].has_rows()):
        return None
    rows = args[0].argument_of(np.array)
    return join(rows, *args[1:], **kwargs) if isinstance(rows, ArrayTracer) else None


def _stack(rows: Any, axis: Any = 0) -> Any:
    return np.moveaxis(rows, 0, normalize_axis_index(static(axis), rows.ndim)).copy()


def _concatenate(rows: Any, axis: Any = 0) -> Any:
    if axis is None:
        return rows.ravel()
    if rows.ndim < 2:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, shape = normalize_axis_index(static(axis), rows.ndim - 1), list(rows.shape[1:])
    shape[axis] *= len(rows)
    return _stack(rows, axis).reshape(shape)


def _vstack(rows: Any) -> Any:
    return _concatenate(rows) if rows.ndim > 2 else rows.reshape(len(rows), rows[0].size)


def _hstack(rows: Any) -> Any:
    return _concatenate(rows, 1) if rows.ndim > 2 else rows.ravel()


def _column_stack(rows: Any) -> Any:
    return _concatenate(rows, 1) if rows.ndim > 2 else _stack(_vstack(rows), 1)


_ALONG_AN_AXIS = {id(np.stack): _stack, id(np.concatenate): _concatenate}
_FIXED = {id(np.vstack): _vstack, id(np.hstack): _hstack, id(np.column_stack): _column_stack}
