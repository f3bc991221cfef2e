"""Picking the rows and columns of a Series or a DataFrame."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, Tracer
from tracejit.tracing.array.coercion import require
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import are_equal, labels, shape_of
from tracejit.tracing.labelled.arithmetic import axis_of
from tracejit.tracing.labelled.columns import Cells, Column, Ledger, Unfit
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import Through, lifted, rule
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import Parts, StandIn, is_stand_in, series

_ALL = slice(None)


def column_position(frame: StandIn, key: Any) -> int | None:
    """Of the one column that has this name."""
    header = labels(frame, 1).pinned()
    if not is_constant(key) or type(key) is slice or header.nlevels > 1 or key not in header:
        return None
    position = header.get_loc(key)
    return position if isinstance(position, int) else None


def column_at(frame: StandIn, position: int) -> StandIn:
    column, name = frame._parts.columns[position], labels(frame, 1).pinned()[position]
    is_own = kinds.copies_on_write(Kind.FRAME)
    return series(labels(frame, 0), name, column.copy() if is_own else column)


def columns_at(frame: StandIn, positions: Any) -> StandIn:
    columns = [frame._parts.columns[k].copy() for k in positions]
    header = Datum(labels(frame, 1).pinned()[list(positions)])
    return StandIn(Kind.FRAME, None, Parts(labels(frame, 0), header, columns))


@rule(Kind.FRAME, "__getitem__ get", first=True)
def _columns(this: StandIn, key: Any) -> Any:
    if is_stand_in(key, Kind.INDEX):
        key = list(key)
    positions: Any = [column_position(this, name) for name in (key if type(key) is list else [key])]
    if None in positions or (type(key) is list and bool in map(type, key)):
        raise Unfit
    return columns_at(this, positions) if type(key) is list else column_at(this, positions[0])


@rule(Kind.FRAME, "drop", first=True)
def _drop(this: StandIn, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> Any:
    names = labels if axis_of(axis) and columns is None else columns if labels is None else None
    positions = [column_position(this, x) for x in (names if type(names) is list else [names])]
    if names is None or None in positions:
        raise Unfit
    return columns_at(this, [k for k in range(len(this._parts.columns)) if k not in positions])


@rule(Kind.FRAME, "items", first=True)
def _items(this: StandIn) -> Any:
    return [(name, column_at(this, k)) for k, name in enumerate(labels(this, 1).pinned())]


def _is_integer(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _counts_from_zero(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def _position_of(index: Any, key: Any) -> int | None:
    position = index.get_loc(key) if index.nlevels == 1 and key in index else None
    return int(position) if isinstance(position, int | np.integer) else None


def _element(column: Column, index: Datum | None, key: Any) -> Any:
    """By its label in `index`, or else by its position. An integer may be a loop's counter."""
    if type(column) is not Cells and (column.type[0] is None or column.type[1]):
        raise Unfit
    if index is None or (_is_integer(key) and index.view(_counts_from_zero).pinned()):
        if not _is_integer(key):
            raise Unfit
        if index is not None and isinstance(key, Tracer):
            require((key >= 0) & (key < column.shape[0]), "the index lacks a label", KeyError)
        elif index is not None and not 0 <= key < column.shape[0]:
            raise Unfit
        return _items_of(column)[key]
    if not is_constant(key) or type(key) is slice:
        raise Unfit
    if (position := Datum.of(_position_of, index, key).pinned()) is None:
        raise Unfit
    return _items_of(column)[position]


def _items_of(column: Column) -> Any:
    return column.items if isinstance(column, Cells) else column.values()


@rule(Kind.SERIES, "__getitem__", first=True)
def _by_label(this: StandIn, key: Any) -> Any:
    return _element(this._column, labels(this, 0), key)


@rule(Kind.SERIES, "get", first=True)
def _get(this: Any, key: Any, default: Any = None) -> Any:
    if key not in this:
        return default
    return this[key]


@rule(("loc", "at", "iloc", "iat"), "__getitem__", first=True)
def _located(this: Any, opening: Any, key: Any) -> Any:
    by_label = opening.name in ("loc", "at")
    if not is_stand_in(this, *TABLES):
        raise Unfit
    index = labels(this, 0) if by_label else None
    if this._kind is Kind.SERIES:
        return _element(this._column, index, key)
    if type(key) is not tuple or len(key) != 2 or labels(this, 0).view(_depth).pinned() > 1:
        raise Unfit
    rows, columns = key
    if by_label:
        part = _columns(this, columns)
    elif _is_integer(columns):
        part = column_at(this, int(columns))
    elif is_constant(columns) or (type(columns) is list and is_constant(tuple(columns))):
        part = columns_at(this, np.arange(len(this._parts.columns))[columns].tolist())
    else:
        raise Unfit
    if callable(rows):
        rows = rows(this)
    return part if type(rows) is slice and rows == _ALL else getattr(part, opening.name)[rows]


_depth = operator.attrgetter("nlevels")


def resolved(this: Any, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(resolved(this, part) for part in key)
    return key(this) if callable(key) else key


def _selected(this: StandIn, key: Any) -> StandIn | None:
    """The rows where a traced mask holds. Only code that needs their labels will guard the mask."""
    if this._kind not in TABLES or not (
        is_stand_in(key, Kind.SERIES) or isinstance(key, ArrayTracer)
    ):
        return None
    if (
        lifted([key])
        or key.ndim != 1
        or (is_stand_in(key) and key._column.type != (np.dtype(bool), False))
    ):
        return None
    index = labels(this, 0)
    if index.is_deferred or (is_stand_in(key) and not are_equal(index, labels(key, 0))):
        return None
    mask = key._column.values() if is_stand_in(key) else key
    if mask.dtype.kind != "b" or mask.shape != shape_of(this)[:1]:
        return None
    known = Ledger.current().selections
    if (index, mask.value) not in known:
        kept = ArrayTracer(mask.value)
        rows = Datum.deferred(lambda: Datum(kept.concrete()))
        known[index, mask.value] = (
            rows,
            Datum.deferred(lambda: Datum.of(operator.getitem, index, rows)),
        )
    rows, chosen = known[index, mask.value]

    def select(column: Column) -> Column:
        if column.type[0] is None:
            return Column(data=Datum.of(operator.getitem, column.data, rows))
        return Column(
            column.values()[mask], None if column.missing is None else column.missing[mask]
        )

    if any(type(column) is Cells for column in this._parts.columns):
        return None
    return StandIn(
        this._kind, None, Parts(chosen, labels(this, 1), list(map(select, this._parts.columns)))
    )


@rule(("loc", "at", "iloc", "iat"), "__getitem__")
def _gathered(this: StandIn, opening: Any, key: Any) -> Any:
    key = resolved(this, key)
    if opening.name == "loc" and (selected := _selected(this, key)) is not None:
        return selected
    return moved(Through("__getitem__"), [this], ((opening, key), {}))


@rule((*TABLES, *VECTORS), "__getitem__")
def _picked(this: StandIn, key: Any) -> Any:
    if is_stand_in(key, Kind.FRAME):
        return this.where(key)
    if (selected := _selected(this, key := resolved(this, key))) is not None:
        return selected
    return moved(operator.getitem, [this], ((key,), {}))
