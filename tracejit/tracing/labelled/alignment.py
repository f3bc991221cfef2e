"""Lines up the operands of elementwise work by their labels, as pandas and xarray do.

A `join` is "outer", "inner", "left" or "exact". Labels that are one datum need no test. Of others
the script asks whether they are equal, and only if they are not does the library align them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.columns import Column, Unfit
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import blank, labels_from
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import FEW_COLUMNS, Parts, StandIn, is_stand_in


class Rows(NamedTuple):
    """For each array of the result, its operands and its shape."""

    operands: list[list[Any]]
    shapes: list[tuple[int, ...]]
    is_matrix: bool = False


def labels(table: StandIn, axis: int) -> Datum:
    return table._parts.header if axis else table._parts.coordinates


def shape_of(item: StandIn) -> tuple[int, ...]:
    parts = item._parts
    if item._kind is not Kind.FRAME or parts.matrix:
        return parts.stored[0].shape
    return parts.coordinates.view(len).pinned(), len(parts.columns)


def are_equal(first: Datum, second: Datum) -> bool:
    return first is second or bool(first.joint(_equals, second).pinned())


def _equals(first: Any, second: Any) -> bool:
    return bool(first.equals(second))


def _align(first: Any, second: Any, join: str, axis: int | None) -> Any:
    return first.align(second, join=join, axis=axis)


def aligned(first: StandIn, second: StandIn, join: str, axis: int = 1) -> tuple[StandIn, StandIn]:
    """A Series beside a DataFrame lies along `axis`."""
    if first._kind is Kind.SERIES and second._kind is Kind.FRAME:
        if join == "left":
            raise Unfit("of a Series and a DataFrame")
        second, first = aligned(second, first, join, axis)
        return first, second
    pairs = [(axis, 0)] if first._kind is not second._kind else [(0, 0), (1, 1)]
    pairs = pairs[: 2 if first._kind is Kind.FRAME else 1]
    if all(are_equal(labels(first, a), labels(second, b)) for a, b in pairs):
        return first, second
    if join == "exact":
        raise Unfit("of objects whose labels differ")
    along = axis if first._kind is not second._kind else None
    new_first, new_second = moved(_align, [first, second], ((join, along), {}))
    if join == "left" and shape_of(new_first) != shape_of(first):
        raise Unfit("with labels that repeat")
    return first if join == "left" else new_first, new_second


def of_tables(operands: Sequence[Any], join: str, axis: int) -> tuple[StandIn, Rows]:
    """Gives also an object with the labels of the result."""
    operands = list(operands)
    places = [k for k, x in enumerate(operands) if is_stand_in(x, *TABLES)]
    if any(is_stand_in(x, Kind.MASKED) for x in operands):
        raise Unfit("beside a masked array")
    if not places:
        model = next(x for x in operands if is_stand_in(x, *VECTORS))
        return model, Rows([operands], [model._column.shape])
    for k in places[1:]:
        how = join if len(places) == 2 or join == "left" else "exact"
        operands[places[0]], operands[k] = aligned(operands[places[0]], operands[k], how, axis)
    tables = [operands[k] for k in places]
    frames = [x for x in tables if x._kind is Kind.FRAME]
    if frames:
        return frames[0], _by_column(operands, frames, axis)
    model, names = (
        tables[0],
        [x._parts.header for x in operands if is_stand_in(x, Kind.SERIES, Kind.INDEX)],
    )
    if join != "left" and len(set(names)) > 1:
        is_known = all(name.is_fixed for name in names)
        header = Datum(_common(*[x.real for x in names])) if is_known else Datum.of(_common, *names)
        model = StandIn(
            Kind.SERIES, None, Parts(model._parts.coordinates, header, model._parts.columns)
        )
    for table in tables:
        table._column.values()
    if labels(model, 0).is_deferred and all(
        is_stand_in(x, Kind.SERIES) or not np.ndim(x) for x in operands
    ):
        return model, Rows([operands], [])  # to ask for the length would guard it
    return model, Rows([operands], [model._column.shape])


def _common(first: Any, *others: Any) -> Any:
    return first if all(name == first for name in others) else None


def _by_column(operands: list[Any], frames: list[StandIn], axis: int) -> Rows:
    shape = shape_of(frames[0])
    spread = []
    for x in operands:
        if not is_stand_in(x, Kind.FRAME) and (is_stand_in(x) or np.ndim(x) > 0):
            if type(x) is dict or (is_stand_in(x) and x._dense().missing is not None):
                raise Unfit("with these arguments")
            x = x._dense().values() if is_stand_in(x) else Column(x, is_held=False).values()
            x = np.broadcast_to(x[:, None] if x.ndim == 1 and axis == 0 else x, shape)
        spread.append(x)
    is_wide = shape[1] > FEW_COLUMNS or all(x._parts.matrix for x in frames)
    if is_wide and all(map(is_uniform, frames)):
        return Rows([spread], [shape], is_matrix=True)

    def column(x: Any, k: int) -> Any:
        return x._parts.columns[k] if is_stand_in(x) else x[:, k] if np.ndim(x) else x

    return Rows([[column(x, k) for x in spread] for k in range(shape[1])], [shape[:1]] * shape[1])


def is_uniform(frame: StandIn) -> bool:
    """Whether all of its columns hold plain numbers of one dtype."""
    types = {column.type for column in frame._parts.stored}
    return len(types) == 1 and all(dtype is not None and not mask for dtype, mask in types)


def variables(grid: StandIn) -> dict[Any, tuple[tuple[Any, ...], Column]]:
    """The dimensions and the array of each, by name. A DataArray's has the name None."""
    parts = grid._parts
    if grid._kind is Kind.DATA_ARRAY:
        return {None: (parts.header.view(_dimensions).pinned(), grid._column)}
    pairs = zip(parts.header.pinned()[0], parts.columns, strict=True)
    return {name: (dims, column) for (dims, name, _), column in pairs}


def _dimensions(header: Any) -> Any:
    return header[0]


def _have_same_indexes(*coordinates: Any) -> bool:
    seen: dict[Any, Any] = {}
    pairs = (pair for each in coordinates for pair in each.indexes.items())
    return all(seen.setdefault(name, index).equals(index) for name, index in pairs)


def _align_grids(grids: list[Any], join: str) -> Any:
    return kinds.xarray().align(*grids, join=join)


def _combined(keeps_name: bool, first: Any, *others: Any) -> Any:
    result = functools.reduce(operator.mul, others, first)
    is_named = keeps_name and kinds.kind_of(result) is Kind.DATA_ARRAY
    return result.rename(first.name) if is_named else result


def aligned_grids(operands: Sequence[Any], join: str) -> list[Any]:
    grids = [x for x in operands if is_stand_in(x, *GRIDS)]
    if any(is_stand_in(x, *TABLES, Kind.MASKED) for x in operands):
        raise Unfit("between xarray and another library")
    coordinates = list(dict.fromkeys(x._parts.coordinates for x in grids))
    if len(coordinates) > 1 and not Datum.of(_have_same_indexes, *coordinates).pinned():
        grids = list(moved(_align_grids, [grids], ((join,), {})))
    return [grids.pop(0) if is_stand_in(x, *GRIDS) else x for x in operands]


def along(values: Any, own: Sequence[Any], dims: Sequence[Any]) -> Any:
    """With its axes, which have the names `own`, in the order of `dims`."""
    ordered = np.transpose(values, [own.index(name) for name in dims if name in own])
    return ordered[tuple(slice(None) if name in own else None for name in dims)]


def of_grids(operands: Sequence[Any], join: str, keeps_name: bool) -> tuple[StandIn, Rows]:
    operands = aligned_grids(operands, join)
    grids = [x for x in operands if is_stand_in(x, *GRIDS)]
    if len(grids) == 1 and join == "left":
        model = grids[0]
    else:
        model = labels_from(_combined, keeps_name, *blank(grids), *[1] * (len(grids) == 1))
        model = _sharing_coordinates(model, grids)
    rows = Rows([], [])
    for name, (dims, column) in variables(model).items():
        row = []
        for x in operands:
            if is_stand_in(x, *GRIDS):
                own, held = variables(x)[name if x._kind is Kind.DATASET else None]
                x = Column(along(held.values(), own, dims), is_held=False)
            row.append(x)
        rows.operands.append(row)
        rows.shapes.append(column.real_shape)
    return model, rows


def _sharing_coordinates(model: StandIn, grids: Sequence[StandIn]) -> StandIn:
    """Later work with the same coordinates then needs no test of them."""
    if len({x._parts.coordinates for x in grids}) > 1:
        return model
    parts = model._parts
    return StandIn(
        model._kind, None, Parts(grids[0]._parts.coordinates, parts.header, parts.columns)
    )
