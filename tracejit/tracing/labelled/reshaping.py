"""Shifting, sorting, joining and reshaping a Series or a DataFrame that holds traced values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.tracing.array import as_array, to_number
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import labels
from tracejit.tracing.labelled.arithmetic import axis_of
from tracejit.tracing.labelled.columns import Column, Unfit, usually
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import TABLES, Kind
from tracejit.tracing.labelled.operations import Method, as_data, mirrored, rule
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import Parts, StandIn, is_stand_in
from tracejit.tracing.labelled.tables import column_position

_MOVING = (
    "head tail take drop rename rename_axis set_axis reset_index reindex_like sort_index squeeze"
    " transpose swaplevel droplevel reorder_levels xs filter to_frame truncate repeat add_prefix"
    " add_suffix asfreq tz_localize tz_convert to_period to_timestamp at_time between_time melt"
)


@rule(TABLES, _MOVING, named=True)
def _moved(name: str, this: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    return moved(Method(name), [this], (args, kwargs))


@rule(TABLES, ".T")
def _transposed(this: Any) -> Any:
    return this.transpose()


@rule(TABLES, "reindex unstack shift", named=True)
def _filling(name: str, this: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    if "fill_value" in kwargs:
        filler = {"fill_value": kwargs.pop("fill_value")}
        result = moved(_Named(name), [this, filler], (args, kwargs))
    else:
        result = moved(_Reshaping(name), [this], (args, kwargs))
    if name == "shift" and len(args) < 2 and "freq" not in kwargs and result._kind is this._kind:
        result._parts.coordinates = labels(this, 0)
    return result


class _Reshaping(Method):
    """pandas cannot unstack complex numbers, so codes go through as objects."""

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        dtypes = {x.dtype.kind for x in kinds.arrays_of(owner)}
        if self.name in ("unstack", "pivot") and "c" in dtypes:
            coded = (
                {key: object for key, x in owner.items() if x.dtype.kind == "c"}
                if owner.ndim == 2
                else object
            )
            owner = owner.astype(coded)
        return getattr(owner, self.name)(*args, **kwargs)


class _Named(_Reshaping):
    """Its second argument holds keywords whose values may be traced."""

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(owner, *args[1:], **args[0], **kwargs)


@rule(Kind.FRAME, "stack")
def _stack(this: StandIn, *args: Any, **kwargs: Any) -> Any:
    result = moved(Method("stack"), [this], (args, kwargs))
    keeps = kwargs.get("future_stack", kinds.is_recent_pandas()) or kwargs.get("dropna") is False
    return result if keeps else result.dropna(how="all")


@rule(TABLES, "diff pct_change", first=True, named=True)
def _difference(name: str, this: Any, periods: int = 1, *, axis: Any = 0) -> Any:
    if any(column.type[0] is None or column.type[0].kind == "b" for column in this._parts.stored):
        raise Unfit
    if name == "pct_change" and not kinds.is_recent_pandas():
        this = this.ffill(axis=axis)
    before = this.shift(periods, axis=axis)
    return this - before if name == "diff" else this / before - 1


def with_data(this: StandIn, replace: Any) -> Datum:
    """The real object, with what `replace` gives for each traced column."""
    parts = this._parts
    whole = StandIn(this._kind, None, Parts(parts.coordinates, parts.header, parts.columns))
    return whole._built([column.data or replace(column) for column in parts.columns])


def _gaps(column: Column) -> Any:
    """Zeros, and NaN where a value is missing. That pattern is guarded."""
    absent = column.absent()
    return np.zeros(column.shape) if absent is None else np.where(absent.concrete(), np.nan, 0.0)


def _ranks(column: Column) -> Any:
    """In the order of the values, with the same ties and gaps. That order is guarded."""
    x = column.filled()
    ranks = np.searchsorted(np.sort(x), x)
    return as_array(np.where(np.isnan(x), -1, ranks)).concrete() + _gaps(column)


def _rows_and_columns(table: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Which of them a method keeps, in their new order."""
    table = table.reset_index(drop=True)
    result = getattr(table, name)(*args, **kwargs)
    kept = table.columns.get_indexer_for(result.columns) if table.ndim == 2 else None
    return result.index.to_numpy(), kept


def _take(table: Any, chosen: Any, ignore_index: bool) -> Any:
    rows, columns = chosen
    table = table.take(rows) if columns is None else table.take(rows).take(columns, axis=1)
    return table.reset_index(drop=True) if ignore_index else table


@rule(TABLES, "dropna sort_values nlargest nsmallest drop_duplicates", named=True)
def _chosen(name: str, this: StandIn, *args: Any, ignore_index: bool = False, **kwargs: Any) -> Any:
    """The library chooses by stand-in numbers, which have only what the choice depends on."""
    if (name != "dropna" and axis_of(kwargs.get("axis"))) or "key" in kwargs:
        raise Unfit("with these arguments")
    args, kwargs = as_data((args, kwargs), name)
    keys = kwargs.get("subset", kwargs.get("by", kwargs.get("columns")))
    if keys is None and name != "dropna":
        keys = next(iter(args[name in ("nlargest", "nsmallest") :]), None)
    read = this._parts.columns
    if this._kind is Kind.FRAME and keys is not None:
        positions: Any = [
            column_position(this, x) for x in (keys if type(keys) is list else [keys])
        ]
        if None in positions:
            raise Unfit("by a level of the index")
        read = [read[k] for k in positions]
    describe = _gaps if name == "dropna" else _ranks
    table = with_data(this, lambda x: describe(x) if x in read else np.zeros(x.shape))
    chosen = Datum.of(_rows_and_columns, table, name, args, kwargs)
    return moved(_take, [this], ((chosen, ignore_index), {}))


@rule(TABLES, "rank")
def _rank(this: StandIn, *args: Any, **kwargs: Any) -> Any:
    if args or axis_of(kwargs.get("axis")):
        raise Unfit("with these arguments")
    return mirrored(Datum.of(Method("rank"), with_data(this, _ranks), **kwargs))


@rule(TABLES, "ffill bfill", named=True)
def _filled(name: str, this: StandIn, *, axis: Any = 0, limit: Any = None) -> Any:
    if axis_of(axis):
        raise Unfit("along rows")

    def compute(column: Column) -> Column:
        if column.data:
            return Column(data=Datum.of(_fill_array, column.data, name, limit))
        if (absent := column.absent()) is None:
            return column.copy()
        step = 1 if name == "ffill" else -1
        x, absent, rows = column.values()[::step], absent[::step], np.arange(len(absent))
        last = np.maximum.accumulate(np.where(absent, 0, rows))
        last = last if limit is None else np.where(rows - last > limit, rows, last)
        missing = None if column.missing is None else absent[last][::step].copy()
        return Column(x[last][::step].copy(), missing)

    return this._holding(list(map(compute, this._parts.columns)))


def _fill_array(array: Any, name: str, limit: Any) -> Any:
    return getattr(kinds.pandas().Series(array), name)(limit=limit)._values


def require_data(frame: Any, names: Any) -> None:
    """The library compares these columns, which it could not do with codes."""
    for name in names if type(names) in (list, tuple) else [names]:
        if is_stand_in(frame, Kind.FRAME) and (k := column_position(frame, name)) is not None:
            is_traced = not frame._parts.columns[k].data
        else:
            is_named = is_stand_in(frame, Kind.SERIES) and name is not None and is_constant(name)
            is_traced = is_named and not frame._column.data and frame.name == name
        if is_traced:
            raise Unfit(f"by the traced column {name!r}")


@rule(Kind.FRAME, "set_index pivot", named=True)
def _indexed(name: str, this: StandIn, *args: Any, **kwargs: Any) -> Any:
    for names in (*args, *(kwargs.get(key) for key in ("keys", "index", "columns"))):
        require_data(this, names)
    return moved(_Reshaping(name), [this], (args, kwargs))


@rule(Kind.FRAME, "merge join", named=True)
@rule("pandas", "merge", named=True)
def _merged(name: str, left: Any, right: Any, /, *args: Any, **kwargs: Any) -> Any:
    keys = [*args, *(kwargs.get(key) for key in ("on", "left_on", "right_on"))]
    if name == "merge" and all(is_stand_in(x, Kind.FRAME) for x in (left, right)):
        by_index = kwargs.get("left_index") or kwargs.get("how") == "cross"
        if not by_index and all(key is None for key in keys[min(len(args), 1) :]):
            keys.append([key for key in left if key in right])
    for table in (left, right):
        for names in keys:
            require_data(table, names)
    return moved(Method(name), [left, right], (args, kwargs))


@rule(TABLES, "align")
def _aligned(this: StandIn, other: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("fill_value") is not None or len(args) > 2:
        raise Unfit("with `fill_value`")
    return moved(Method("align"), [this, other], (args, kwargs))


@rule("pandas", "concat")
def _concatenated(objs: Any, **kwargs: Any) -> Any:
    return moved(kinds.pandas().concat, [objs], ((), kwargs))


@rule(Kind.SERIES, "combine_first")
def _combined(this: Any, other: Any) -> Any:
    first, second = this.align(other)
    return first.fillna(second)


@rule(Kind.FRAME, "select_dtypes")
def _by_dtype(this: StandIn, *args: Any, **kwargs: Any) -> Any:
    table = with_data(this, lambda column: np.zeros(column.shape, column.type[0]))
    return this[list(mirrored(Datum.of(Method("select_dtypes"), table, *args, **kwargs)))]


@rule(Kind.SERIES, "replace")
def _replaced(this: Any, to_replace: Any, value: Any = None) -> Any:
    olds: Any = to_replace if type(to_replace) in (list, tuple, dict) else [to_replace]
    if type(olds) is dict:
        olds, value = list(olds), list(to_replace.values())
    news = value if type(value) in (list, tuple) else [value] * len(olds)
    if not all(isinstance(x, int | float | np.number) for x in (*olds, *news)):
        raise Unfit("with anything but numbers")
    result = this
    for old, new in zip(olds, news, strict=True):
        result = result.mask(this.isna() if old != old else this == old, new)
    return result


@rule(Kind.SERIES, ".hasnans")
def _has_gaps(this: Any) -> Any:
    return to_number(this.isna().any(), bool)


@rule(Kind.SERIES, "argsort")
def _order(this: Any, axis: int = 0, kind: Any = None) -> Any:
    if not usually(this.notna().all()):
        raise Unfit("with missing values")
    return this._like(np.argsort(this._column.values(), kind=kind))
