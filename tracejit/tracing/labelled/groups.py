"""`groupby` and `resample` of traced values. The library finds the groups and the labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import labels
from tracejit.tracing.labelled.callbacks import as_traced, handing_out
from tracejit.tracing.labelled.columns import Column, Unfit
from tracejit.tracing.labelled.data import Datum, Opening, leaves
from tracejit.tracing.labelled.kinds import TABLES, Kind
from tracejit.tracing.labelled.operations import (
    Through,
    as_data,
    example,
    is_code,
    mirrored,
    rule,
    unwrapped,
)
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.reductions import RUNNING
from tracejit.tracing.labelled.reshaping import require_data, with_data
from tracejit.tracing.labelled.segments import Groups, groups_from
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in
from tracejit.tracing.labelled.tables import column_position
from tracejit.tracing.libraries.proxies import original_of

GROUPINGS = "groupby", "resample"
STATISTICS = "sum prod mean var std sem min max count any all median first last"
_ROW = "the number of the row"


def _grouped_rows(table: Any, opening: Opening) -> tuple[Any, int]:
    """Each group is known by its first row, which both `min` and `transform` can give."""
    rows = np.arange(len(table))
    options = {**opening.kwargs, **({"as_index": True} if opening.name == "groupby" else {})}
    if table.ndim == 1:
        grouped = opening._replace(kwargs=options).open(kinds.pandas().Series(rows, table.index))
    else:
        grouped = opening._replace(kwargs=options, selection=_ROW).open(
            table.assign(**{_ROW: rows})
        )
    firsts, own = (x.fillna(-1).to_numpy(int) for x in (grouped.min(), grouped.transform("min")))
    codes = np.full(len(rows) + 1, len(firsts))
    codes[firsts[firsts >= 0]] = np.flatnonzero(firsts >= 0)
    return codes[own].astype(np.int32 if len(rows) < 2**31 else int), len(firsts)


def opened(this: StandIn, opening: Opening) -> tuple[Datum, Opening]:
    """The real object, with examples in its traced columns, and how to open it."""
    if not is_stand_in(this, *TABLES):
        raise Unfit
    require_data(this, leaves((opening.args, opening.kwargs)))
    return with_data(this, lambda x: example(x, this._kind)), as_data(opening, opening.name)


def by_column(
    this: StandIn,
    table: Datum,
    opening: Opening,
    call: tuple[Any, ...],
    compute: Callable[[Column], Any],
) -> Any:
    """The library's result of `call`, a name and its arguments, but `compute` of traced columns."""
    name, args, kwargs = call
    result = mirrored(Datum.of(Through(name), table, opening, *args, **kwargs))
    if this._kind is Kind.SERIES:
        sources = [this._column]
    else:
        names = [opening.selection] if result._kind is Kind.SERIES else labels(result, 1).pinned()
        if not labels(this, 1).pinned().is_unique:
            raise Unfit("with columns of one name")
        positions = [column_position(this, key) for key in names]
        sources = [None if k is None else this._parts.columns[k] for k in positions]  # type: ignore[misc]
    if len(sources) != len(result._parts.columns):
        raise Unfit("with these arguments")
    columns = []
    for source, made in zip(sources, result._parts.columns, strict=True):
        if source is not None and not source.data:
            values, has_mask = compute(source), kinds.is_nullable(made.data.real)
            dtype = kinds.numbers_in(made.data.real).dtype
            values = values.astype(dtype) if dtype.kind == "f" else values
            made = Column(values, np.isnan(values) if has_mask else None)
        columns.append(made)
    return result._holding(columns)


def with_rows_of(this: StandIn, result: Any) -> Any:
    result._parts.coordinates = labels(this, 0)
    return result


def _statistic(groups: Groups, name: str, column: Column, options: dict[str, Any]) -> Any:
    options = {key: x for key, x in options.items() if key != "numeric_only"}
    if not options.keys() <= {"ddof", "min_count"} or (name in ("first", "last") and options):
        raise Unfit("with these arguments")
    return groups.reduce(name, column.values(), column.absent(), **options)


@rule(GROUPINGS, STATISTICS, named=True)
def _aggregated(name: str, this: StandIn, opening: Opening, **kwargs: Any) -> Any:
    table, opening = opened(this, opening)
    groups = groups_from(Datum.of(_grouped_rows, table, opening))
    return by_column(
        this, table, opening, (name, (), kwargs), lambda x: _statistic(groups, name, x, kwargs)
    )


@rule("groupby", " ".join(RUNNING), named=True)
def _accumulated(name: str, this: StandIn, opening: Opening) -> Any:
    table, opening = opened(this, opening)
    groups = groups_from(Datum.of(_grouped_rows, table, opening))
    result = by_column(
        this,
        table,
        opening,
        (name, (), {}),
        lambda x: groups.accumulate(name, x.values(), x.absent()),
    )
    return with_rows_of(this, result)


def _name_of(function: Any) -> Any:
    """pandas 2 takes some functions for the methods of their names."""
    original = original_of(function)
    if kinds.is_recent_pandas() or not any(original is x for x in _ALIASES):
        return function
    return original.__name__


_ALIASES = sum, min, max, np.sum, np.mean, np.prod, np.std, np.var, np.median, np.min, np.max


@rule(GROUPINGS, "transform")
def _transformed(this: StandIn, opening: Opening, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if callable(func := _name_of(func)):
        return _called("transform", this, opening, func, args, kwargs)
    if func not in STATISTICS.split():
        return _method(
            this,
            opening,
            func if func != "size" else "transform",
            *([func] if func == "size" else args),
            **kwargs,
        )
    table, opening = opened(this, opening)
    groups = groups_from(Datum.of(_grouped_rows, table, opening))

    def compute(column: Column) -> Any:
        return groups.spread(_statistic(groups, func, column, kwargs))

    return with_rows_of(
        this, by_column(this, table, opening, ("transform", (func,), kwargs), compute)
    )


def _method(this: Any, opening: Opening, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "transform":
        return _described(name, this, opening, *args)
    return getattr(opening.open(this), name)(*args, **kwargs)


@rule(GROUPINGS, "size ngroup cumcount __len__ .ngroups .groups .indices", named=True)
def _described(name: str, this: StandIn, opening: Opening, *args: Any, **kwargs: Any) -> Any:
    function = Through(name.removeprefix("."), name[0] != ".")
    return mirrored(Datum.of(function, *opened(this, opening), *args, **kwargs))


@rule(GROUPINGS, "shift head tail nth get_group asfreq", named=True)
def _moved(name: str, this: StandIn, opening: Opening, *args: Any, **kwargs: Any) -> Any:
    result = moved(Through(name), [this], ((opened(this, opening)[1], *args), kwargs))
    return (
        with_rows_of(this, result)
        if name == "shift" and len(args) < 2 and "freq" not in kwargs
        else result
    )


@rule("groupby", "diff")
def _difference(this: Any, opening: Opening, periods: int = 1) -> Any:
    before = _moved("shift", this, opening, periods)
    if this._kind is Kind.FRAME:
        this = this[opening.selection if before._kind is Kind.SERIES else list(before)]
    return this - before


def _listed(table: Any, opening: Opening) -> Any:
    return list(opening.open(table))


@rule(GROUPINGS, "__iter__")
def _each(this: StandIn, opening: Opening) -> Any:
    return moved(_listed, [this], ((opened(this, opening)[1],), {}))


def _collected(table: Any, opening: Opening, name: str, /, **kwargs: Any) -> Any:
    """What the library would hand to the user's function."""
    groups: list[Any] = []
    getattr(opening.open(table), name)(lambda x: groups.append(x.copy()) or False, **kwargs)  # type: ignore[func-returns-value]
    return groups


def _called(name: str, this: Any, opening: Opening, func: Any, args: Any, kwargs: Any) -> Any:
    table, real = opened(this, opening)
    is_frame = this._kind is Kind.FRAME and (
        opening.selection is None or type(opening.selection) is list
    )
    if is_frame and name in ("agg", "transform"):
        names = list(
            mirrored(
                Datum.of(
                    Through("count"), table, real._replace(kwargs={**real.kwargs, "as_index": True})
                )
            )
        )
        return _side_by_side({key: (key, func) for key in names}, name, this, opening, args, kwargs)
    options = {key: kwargs.pop(key) for key in ("include_groups",) if key in kwargs}
    groups = moved(_collected, [this], ((real, name), options))
    results = unwrapped([as_traced(func)(group, *args, **kwargs) for group in groups])
    if name == "filter":
        return moved(handing_out, [this, list(map(bool, results))], ((real, name), {}))
    return moved(handing_out, [table, results], ((real, name), options))


@rule(GROUPINGS, "apply filter", named=True)
def _applied(
    name: str, this: StandIn, opening: Opening, func: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not callable(func):
        raise Unfit
    return (
        _called(name, this, opening, _name_of(func), args, kwargs)
        if callable(_name_of(func))
        else _method(this, opening, _name_of(func))
    )


def _side_by_side(
    parts: Any, name: str, this: Any, opening: Opening, args: Any = (), kwargs: Any = None
) -> Any:
    """A frame with a column for each of `parts`, which are pairs of a selection and a function."""
    is_flat = opening.kwargs.get("as_index") is False and name == "agg"
    inner = opening._replace(kwargs={**opening.kwargs, "as_index": True}) if is_flat else opening
    columns = {
        key: _method(
            this,
            inner._replace(selection=selection),
            "aggregate" if name == "agg" else name,
            func,
            *args,
            **(kwargs or {}),
        )
        if name == "agg"
        else _transformed(this, inner._replace(selection=selection), func, *args, **(kwargs or {}))
        for key, (selection, func) in parts.items()
    }
    frame = Capture.current().library(kinds.pandas().concat)(columns, axis=1)
    return frame.reset_index() if is_flat else frame


@rule(GROUPINGS, "agg aggregate")
def _aggregate(
    this: StandIn, opening: Opening, func: Any = None, /, *args: Any, **kwargs: Any
) -> Any:
    own = opening.selection
    is_series = this._kind is Kind.SERIES or (own is not None and type(own) is not list)
    if type(func := _name_of(func)) is str:
        return _method(this, opening, func, *args, **kwargs)
    if callable(func):
        return _called("agg", this, opening, func, args, kwargs)
    parts: dict[Any, Any]
    if func is None:
        parts = {key: (own, x) if is_series else tuple(x) for key, x in kwargs.items()}
    elif type(func) is list and is_series and not any(map(is_code, func)):
        parts = {getattr(x, "__name__", x): (own, x) for x in func}
    elif type(func) is dict and not is_series and list not in map(type, func.values()):
        parts = {key: (key, x) for key, x in func.items()}
    else:
        raise Unfit("with these arguments")
    return _side_by_side(parts, "agg", this, opening)
