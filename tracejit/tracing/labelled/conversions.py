"""From stand-ins to arrays, numbers and sizes, and from traced values to stand-ins."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, Tracer, as_array, read_only_view, to_number
from tracejit.tracing.array.tracer import PYTHON_TYPES
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import are_equal, is_uniform, labels, shape_of
from tracejit.tracing.labelled.arithmetic import LABELLED, absence
from tracejit.tracing.labelled.columns import Cells, Column, Unfit, holds
from tracejit.tracing.labelled.data import Datum, leaves
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import (
    Method,
    as_data,
    blank,
    labels_from,
    lifted,
    mirrored,
    rule,
)
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import Parts, StandIn, is_stand_in, series

_ARRAYS = (*TABLES, *VECTORS, Kind.DATA_ARRAY, Kind.MASKED)
_ABSENT: Any = object()


@rule(_ARRAYS, ".shape .ndim .size __len__", first=True, named=True)
def _size(name: str, this: StandIn) -> Any:
    if name == ".ndim" and this._kind in TABLES:
        return 1 if this._kind is Kind.SERIES else 2
    if name == "__len__" and this._kind in TABLES and this._whole is not None:
        return labels(this, 0).view(len).pinned()
    shape = shape_of(this)
    if name == "__len__" and not shape:
        raise TypeError("len() of unsized object")
    return {".shape": shape, ".ndim": len(shape), ".size": math.prod(shape)}.get(name, *shape[:1])


@rule(TABLES, ".index", first=True)
def _index(this: StandIn) -> Any:
    return mirrored(labels(this, 0))


@rule(Kind.FRAME, ".columns keys", first=True)
@rule(Kind.SERIES, ".name", first=True)
def _header(this: StandIn) -> Any:
    return mirrored(labels(this, 1))


@rule(Kind.SERIES, "keys", first=True)
def _keys(this: StandIn) -> Any:
    return _index(this)


@rule(Kind.FRAME, "__iter__", first=True)
def _names(this: StandIn) -> Any:
    return list(labels(this, 1).pinned())


@rule(TABLES, "__contains__", first=True)
def _contains(this: StandIn, key: Any) -> bool:
    return key in mirrored(labels(this, int(this._kind is Kind.FRAME)))


@rule((*LABELLED, Kind.MASKED), ".dtype .dtypes .empty .axes .attrs .nbytes", named=True)
@rule(
    GRIDS,
    ".dims .sizes .name .coords .indexes get_axis_num get_index __contains__",
    first=True,
    named=True,
)
@rule(Kind.DATASET, "__iter__ __len__ keys", first=True, named=True)
@rule(TABLES, "__bool__", named=True)
@rule(Kind.INDEX, ".name", named=True)
def _description(name: str, this: StandIn, *args: Any) -> Any:
    """None of these depends on the numbers."""
    member = Method(name.removeprefix("."), name[0] != ".")
    describe = (lambda *given: list(member(*given))) if name in ("__iter__", "keys") else member
    return mirrored(Datum.of(describe, *blank((this, *args))))


@rule(_ARRAYS, "to_numpy __array__", first=True, named=True)
def to_array(
    name: str, this: StandIn, dtype: Any = None, copy: Any = False, na_value: Any = _ABSENT
) -> Any:
    if dtype is not None and np.dtype(dtype).kind not in "biufc":
        raise Unfit(f"with dtype={np.dtype(dtype)}")
    parts, column = this._parts, this._dense()
    x = held = column.values()
    if this._kind is Kind.FRAME and dtype is None:
        types = {each.type for each in parts.stored}
        if len(types) > 1 and any(found.kind == "b" or has_mask for found, has_mask in types):
            raise Unfit("of columns whose common dtype is object")
    if this._kind is not Kind.MASKED and (absent := column.absent()) is not None:
        if na_value is not _ABSENT:
            x = np.where(absent, operand_for(na_value), x)
        elif column.missing is not None:
            is_float = np.dtype(x.dtype if dtype is None else dtype).kind == "f"
            if is_float or not holds(np.all(~absent)):
                if not is_float and (dtype is not None or x.dtype == bool):
                    raise Unfit("with missing values")
                x = column.filled()
    x = as_array(x, dtype)
    if copy or x is not held:
        return x.copy("K") if x is held else x
    if this._kind is Kind.FRAME and not parts.matrix and not is_uniform(this):
        return x
    is_stacked = this._kind is Kind.FRAME and not parts.matrix  # so it may or may not be a copy
    if kinds.copies_on_write(this._kind):
        return x if is_stacked else read_only_view(x, lambda value: value, x.layout)
    if is_stacked:
        column.probes.append(Datum(np.zeros(1)))
        for each in parts.columns:
            each.probes.append(column.probes[0])
            column.probes += filter(None, [each.data])
    column.lend()
    return x


def operand_for(item: Any) -> Any:
    if not isinstance(item, int | float | np.number):
        raise Unfit(f"with {item!r} for missing values")
    return item


@rule((*TABLES, Kind.INDEX, Kind.DATA_ARRAY), ".values", first=True)
@rule(Kind.DATA_ARRAY, ".data", first=True)
def _values(this: StandIn) -> Any:
    if this._kind is Kind.SERIES and this._column.type[1]:
        return StandIn(Kind.NULLABLE, None, Parts(Datum(None), Datum(None), [this._column]))
    return to_array("", this)


def python_numbers(column: Column) -> list[Any]:
    if isinstance(column, Cells):
        return list(column.items)
    if column.missing is not None and not holds(np.all(~column.missing)):
        raise Unfit("with missing values")
    x = column.values()
    return [to_number(item, PYTHON_TYPES.get(x.dtype.kind, int)) for item in x]


@rule((Kind.SERIES, *VECTORS), "tolist to_list __iter__", first=True)
def items_of(this: StandIn) -> list[Any]:
    if this._column.data and this._kind is Kind.INDEX:
        raise Unfit
    return python_numbers(this._column)


@rule(Kind.SERIES, "items to_dict", first=True, named=True)
def _pairs(name: str, this: Any) -> Any:
    pairs = list(zip(labels(this, 0).view(list).pinned(), this, strict=True))
    return pairs if name == "items" else dict(pairs)


@rule((Kind.SERIES, Kind.DATA_ARRAY), "item", first=True)
def _item(this: StandIn) -> Any:
    return to_array("", this).item()


@rule((Kind.DATA_ARRAY, Kind.MASKED), "__bool__ __int__ __float__", first=True, named=True)
def _number(name: str, this: StandIn) -> Any:
    if this._kind is Kind.MASKED or (name != "__bool__" and shape_of(this)):
        raise Unfit
    return to_number(
        this._column.values().reshape(())[()], {"b": bool, "i": int, "f": float}[name[2]]
    )


@rule((*LABELLED, Kind.MASKED), "copy", first=True)
def copied(this: StandIn, deep: bool = True, *, data: Any = None) -> StandIn:
    parts = this._parts
    if data is not None:
        if (
            this._kind is not Kind.DATA_ARRAY
            or is_stand_in(data)
            or np.shape(data) != shape_of(this)
        ):
            raise Unfit("with these data")
        return this._like(data)
    is_shared = not deep and not kinds.copies_on_write(this._kind)
    columns = [column if is_shared else column.copy() for column in parts.stored]
    return this._holding(columns[0] if parts.matrix else columns)


def taken(item: Any, kind: Kind, copy: Any = None) -> Column:
    """The column of a new object that is given this array, with or without a copy."""
    if is_stand_in(item):
        column = item._column
        return column.copy() if copy or kinds.copies_on_write(kind) else column
    if not all(isinstance(x, Tracer | int | float | np.number) for x in leaves(item)):
        raise Unfit
    is_copied = kinds.copies_on_write(kind) if copy is None else copy
    return Column(as_array(item).copy("K") if is_copied else item)


def _as_index(item: Any, length: int) -> Datum:
    if item is None:
        return Datum(kinds.pandas().RangeIndex(length))
    (datum,) = as_data([item], "an index")
    datum = datum if is_stand_in(item, Kind.INDEX) else Datum.of(_make_index, datum)
    if datum.view(len).pinned() != length:
        raise ValueError(f"Length of values ({length}) does not match length of index")
    return datum


def _make_index(labels: Any) -> Any:
    return kinds.pandas().Series(0, labels).index


def _is_numbers(item: Any) -> bool:
    is_listed = type(item) in (list, tuple) and all(
        isinstance(x, Tracer | int | float | np.number) for x in leaves(item)
    )
    return (is_listed and lifted(item) is None) or (isinstance(item, ArrayTracer) and item.ndim > 0)


@rule("pandas", "Series", first=True)
def _series(
    data: Any, index: Any = None, dtype: Any = None, name: Any = None, copy: Any = None
) -> Any:
    if _is_numbers(data) and as_array(data).ndim == 1:
        column = taken(data, Kind.SERIES, copy)
        result: Any = series(_as_index(index, column.shape[0]), name, column)
    elif lifted([data]) is None:
        result = moved(kinds.pandas().Series, [data], ((index, None, name), {}))
    else:
        raise Unfit
    return result if dtype is None else result.astype(dtype)


@rule("pandas", "DataFrame", first=True)
def _frame(
    data: Any, index: Any = None, columns: Any = None, dtype: Any = None, copy: Any = None
) -> Any:
    result: Any
    if isinstance(data, ArrayTracer) and data.ndim == 2:
        rows, header = map(_as_index, (index, columns), data.shape)
        result = StandIn(Kind.FRAME, None, Parts(rows, header, taken(data, Kind.FRAME, copy)))
    elif type(data) is dict and columns is None and (rows := _common_index(data.values(), index)):
        held = [taken(x, Kind.FRAME, True) for x in data.values()]
        header = Datum(kinds.pandas().Index(list(data)))
        result = StandIn(Kind.FRAME, None, Parts(rows, header, held))
    elif lifted([data]) is None:
        result = moved(kinds.pandas().DataFrame, [data], ((index, columns), {}))
    else:
        raise Unfit
    return result if dtype is None else result.astype(dtype)


def _common_index(columns: Any, index: Any) -> Any:
    """Of Series and arrays that need no aligning, or else None."""
    if not all(is_stand_in(x, Kind.SERIES) or isinstance(x, ArrayTracer) for x in columns):
        return None
    shapes = {x.shape for x in columns}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        return None
    known = [labels(x, 0) for x in columns if is_stand_in(x)]
    if index is not None and known and not is_stand_in(index, Kind.INDEX):
        return None
    rows = known[0] if known and index is None else _as_index(index, shape[0])
    return rows if all(are_equal(rows, other) for other in known) else None


@rule("xarray", "DataArray", first=True)
def _data_array(data: Any, *args: Any, **kwargs: Any) -> Any:
    if lifted([data]) is not None and not isinstance(data, Tracer):
        raise Unfit
    if not (_is_numbers(data) or isinstance(data, Tracer)):
        return moved(kinds.xarray().DataArray, [data], (args, kwargs))
    x = as_array(data)
    args, kwargs = as_data((args, kwargs), "xarray.DataArray")
    model = labels_from(kinds.xarray().DataArray, blank(x), *args, **kwargs)
    shape = shape_of(model)
    return model._like(x if shape == x.shape else np.broadcast_to(x, shape).copy())


@rule("xarray", "Dataset")
def _dataset(data_vars: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(kinds.xarray().Dataset, [data_vars], (args, kwargs))


@rule("xarray", "zeros_like ones_like full_like", first=True, named=True)
def _filled_like(name: str, other: Any, fill_value: Any = None, dtype: Any = None) -> Any:
    if not is_stand_in(other, Kind.DATA_ARRAY) or (name != "full_like" and fill_value is not None):
        raise Unfit
    filler = {"zeros_like": 0, "ones_like": 1}.get(name, fill_value)
    return other._like(np.full_like(other._column.values(), filler, dtype))


@rule("pandas", "isna isnull notna notnull", first=True, named=True)
def _absence(name: str, obj: Any) -> Any:
    if is_stand_in(obj, *LABELLED):
        return absence(name, obj)
    if not isinstance(obj, Tracer):
        raise Unfit
    absent: Any = np.isnan(obj)
    absent = absent if name.startswith("is") else ~absent
    return absent if isinstance(obj, ArrayTracer) else to_number(absent, bool)


@rule("pandas", "to_numeric")
def _to_numeric(arg: Any, errors: Any = None) -> Any:
    if not (isinstance(arg, Tracer) or is_stand_in(arg, Kind.SERIES)):
        raise Unfit
    return arg


@rule(
    "pandas",
    "is_scalar is_list_like is_number is_float is_integer is_bool is_numeric_dtype",
    first=True,
    named=True,
)
@rule(
    "pandas",
    "is_float_dtype is_integer_dtype is_bool_dtype is_object_dtype",
    first=True,
    named=True,
)
def _inspection(name: str, item: Any) -> Any:
    return mirrored(Datum.of(getattr(kinds.pandas().api.types, name), blank(item)))
