"""Changes to objects that the traced code has made. One of the user's own is never changed.

A change is computed as a new object, whose parts the old one then takes. Where the library would
have written into an array, so that views of it change too, the new values go into the old tracer.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import current_builder
from tracejit.tracing.array import ArrayTracer, Tracer, call
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import aligned, labels, shape_of
from tracejit.tracing.labelled.columns import Column, Ledger, Unfit, refuse_write
from tracejit.tracing.labelled.conversions import copied, taken
from tracejit.tracing.labelled.data import Datum, Opening
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, Kind
from tracejit.tracing.labelled.operations import RULES, Through, lifted, perform, rule
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import Parts, StandIn, is_stand_in
from tracejit.tracing.labelled.tables import column_position, resolved

CHANGING = frozenset(
    {"__setitem__", "__delitem__", "__setattr__", "insert", "isetitem", "pop", "update"}
    | {"clear", "close", "fill", "harden_mask", "load", "partition", "put", "resize", "setdefault"}
    | {"setflags", "soften_mask", "sort", "popitem", "set_fill_value", "shrink_mask"}
)


class Changed(NamedTuple):
    """Calls a method of a copy, and gives the copy."""

    name: str

    def __call__(self, owner: Any, opening: Opening | None, /, *args: Any, **kwargs: Any) -> Any:
        duplicate = owner.copy(deep=True) if hasattr(owner, "attrs") else owner.copy()
        if opening:
            Through(self.name)(duplicate, opening, *args, **kwargs)
        else:
            getattr(duplicate, self.name)(*args, **kwargs)
        return duplicate


def require_changeable(this: StandIn) -> None:
    if this._whole is not None and this._whole.is_live:
        refuse_write(this._whole.label)
    if this._home is None or this._kind not in (*TABLES, *GRIDS, Kind.MASKED):
        refuse(
            f"changes a {this.__class__.__name__} in place",
            "Make a new one, as `copy`, `rename` or np.where does.",
        )


def become(this: StandIn, new: StandIn, in_place: bool = False) -> None:
    old, parts = this._parts, new._parts
    if in_place and not kinds.copies_on_write(this._kind):
        columns = list(parts.columns)
        for k, (before, after) in enumerate(zip(old.columns, parts.columns, strict=False)):
            if after.copy_of is before:
                columns[k] = before
            elif (repr(before.type), before.shape) == (repr(after.type), after.shape):
                if before.type[0] is None:  # it has no tracer, whose writes could be undone
                    _require_made_here(this)
                before.overwrite(after)
                columns[k] = before
        if len(columns) == len(old.columns) and all(map(operator.is_, columns, old.columns)):
            return
        parts = Parts(parts.coordinates, parts.header, columns)
    _require_made_here(this)
    Ledger.current().unsplit.pop(id(this._whole), None)
    vars(this).update(_whole=None, _split=parts)


def _require_made_here(this: StandIn) -> None:
    if current_trace().speculative and this._home is not current_builder():
        refuse(
            f"changes a {this.__class__.__name__} in code that may run any number of times",
            "Keep what changes in an array, or change a copy that is made there.",
        )


def change(this: StandIn, opening: Opening | None, name: str, args: Any, kwargs: Any) -> Any:
    require_changeable(this)
    if name == "pop":
        item = this[args[0]]
        del this[args[0]]
        return item
    is_column = this._kind in (Kind.FRAME, Kind.DATASET) and not opening and _names_columns(args)
    sets_values = name == "__setattr__" and args[0] in ("values", "data")
    if name == "__setattr__" and this._kind is Kind.FRAME and args[0] in this:
        name, is_column = "__setitem__", True
    if name == "__setattr__" and not (
        sets_values or args[0] in ("name", "index", "columns", "mask", "fill_value")
    ):
        refuse(f"sets `{args[0]}` of a {this.__class__.__name__}", "Keep that in a variable.")
    rules = RULES.get((this._kind, f"{name}="), [])
    title = f"{this.__class__.__name__}.{name}"
    new = perform(title, Changed(name), rules, (this, opening, *args), kwargs)
    in_place = name in ("__setitem__", "update", "fill", "put", "sort") and not is_column
    become(this, new, in_place or args[:1] == ("mask",))
    return None


def _names_columns(args: Any) -> bool:
    key = args[0] if args else None
    if type(key) is list:
        return not any(isinstance(x, bool | np.bool_) for x in key)
    return is_constant(key) and type(key) is not slice


def in_place_operator(this: Any, name: str, other: Any) -> Any:
    """`name` is that of the plain operator."""
    is_view = this._kind is Kind.INDEX or (
        this._kind is Kind.OTHER and not isinstance(this, np.ndarray)
    )
    result = getattr(operator, f"__{name}__")(this, other)
    if is_view:
        return result
    require_changeable(this)
    if this._kind in TABLES and is_stand_in(other, *TABLES):
        result = aligned(this, result, "left")[1]
    elif this._kind not in TABLES and this._kind is not Kind.DATASET:
        if shape_of(result) != shape_of(this):
            raise ValueError("the operands of an in-place operator must keep its shape")
        old, new = this._column, result._column
        dtype = old.values().dtype
        values = new.values().astype(dtype, casting="same_kind")
        result = this._like(values, new.missing)
    parts = result._parts
    become(this, this._holding(parts.matrix or parts.columns), in_place=True)
    return this


def with_column(this: StandIn, key: Any, value: Any, position: int | None = None) -> StandIn:
    header, (length, _) = labels(this, 1).pinned(), shape_of(this)
    if (
        not is_constant(key)
        or type(key) is slice
        or not header.is_unique
        or header.nlevels > 1
        or not length
    ):
        raise Unfit
    if is_stand_in(value, Kind.SERIES):
        column = aligned(this, value, "left", 0)[1]._column.copy()
    elif isinstance(value, Tracer | float | int | np.number) and not np.ndim(value):
        column = Column(call(np.full, length, value))
    elif (
        is_stand_in(value, Kind.NULLABLE)
        or isinstance(value, ArrayTracer)
        or (type(value) is list and lifted(value) is None)
    ):
        column = taken(value, Kind.FRAME, copy=True)
        if column.shape != (length,):
            raise Unfit
    elif (data := lifted([value])) and not is_stand_in(value, Kind.FRAME):
        column = Column(data=Datum.of(_as_column, labels(this, 0), *data))
    else:
        raise Unfit
    columns = list(this._parts.columns)
    if (known := column_position(this, key)) is not None and position is None:
        columns[known] = column
        return this._holding(columns)
    if known is not None:
        raise ValueError(f"cannot insert {key}, already exists")
    position = len(columns) if position is None else position
    columns.insert(position, column)
    return StandIn(
        Kind.FRAME, None, Parts(labels(this, 0), Datum(header.insert(position, key)), columns)
    )


def _as_column(index: Any, value: Any) -> Any:
    frame = kinds.pandas().DataFrame(index=index)
    frame[0] = value
    return kinds.array_of(frame, 0)


@rule(Kind.FRAME, "__setitem__=", first=True)
def _set_column(this: StandIn, opening: Any, key: Any, value: Any) -> Any:
    if opening:
        raise Unfit
    return with_column(this, key, value)


@rule(Kind.FRAME, "insert=", first=True)
def _insert(this: StandIn, opening: Any, loc: int, column: Any, value: Any) -> Any:
    return with_column(this, column, value, loc)


@rule(Kind.FRAME, "__delitem__=", first=True)
def _delete(this: StandIn, opening: Any, key: Any) -> Any:
    if (position := column_position(this, key)) is None:
        raise Unfit
    parts = this._parts
    columns = [column for k, column in enumerate(parts.columns) if k != position]
    return StandIn(
        Kind.FRAME,
        None,
        Parts(parts.coordinates, Datum(parts.header.pinned().delete(position)), columns),
    )


@rule((*TABLES, *GRIDS), "__setitem__=")
def _set_elements(this: Any, opening: Any, key: Any, value: Any) -> Any:
    key = resolved(this, key)
    is_mask = is_stand_in(key, this._kind) and this._kind in TABLES and not key._datum()
    if is_mask and key._dense().values().dtype == bool and not np.ndim(value):
        return this.mask(key, value)
    every = not (this._kind is Kind.DATASET and is_constant(key))
    return moved(_assigned, [this, value], ((opening, key), {}), every)


def _assigned(owner: Any, value: Any, opening: Any, key: Any) -> Any:
    return Changed("__setitem__")(owner, opening, key, value)


@rule((*TABLES, *GRIDS), "__setattr__=", first=True)
def _set_labels(this: StandIn, opening: Any, name: str, value: Any) -> Any:
    if name in ("values", "data"):
        return copied(this, data=value)
    if lifted([this]) and this._kind is not Kind.SERIES:
        raise Unfit
    new = moved(Changed("__setattr__"), [this], ((None, name, value), {}))._parts
    parts = this._parts
    coordinates = parts.coordinates if name != "index" else new.coordinates
    return StandIn(this._kind, None, Parts(coordinates, new.header, parts.matrix or parts.columns))


@rule(Kind.FRAME, "assign", first=True)
def _assign(this: StandIn, /, **columns: Any) -> Any:
    result: Any = copied(this)
    for name, value in columns.items():
        result[name] = value(result) if callable(value) else value
    return result
