"""Picking and moving the rows and columns of a Series or a DataFrame."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, Tracer, as_array
from tracejit.tracing.array.coercion import require
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import are_equal, labels, shape_of
from tracejit.tracing.labelled.arithmetic import axis_of
from tracejit.tracing.labelled.columns import Cells, Column, Ledger, Unfit
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import Method, Through, as_data, lifted, mirrored, rule
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import Parts, StandIn, is_stand_in, series

_MOVING = (
    "head tail take drop rename rename_axis set_axis reset_index reindex_like sort_index squeeze"
    " transpose swaplevel droplevel reorder_levels xs filter to_frame truncate repeat add_prefix"
    " add_suffix asfreq tz_localize tz_convert to_period to_timestamp at_time between_time melt"
)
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
