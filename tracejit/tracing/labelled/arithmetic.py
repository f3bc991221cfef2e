"""Operators and other elementwise work. Labels are aligned first, and the graph does the rest."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer, as_array, call, to_number
from tracejit.tracing.array.protocol import PYTHON_NUMBERS
from tracejit.tracing.labelled import alignment, kinds
from tracejit.tracing.labelled.columns import Column, Unfit, holds, usually
from tracejit.tracing.labelled.data import leaves
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import rule
from tracejit.tracing.labelled.stand_in import COMPARISONS, UNARY, StandIn, is_stand_in

LABELLED = (*TABLES, *GRIDS, *VECTORS)
OPERATORS: dict[Any, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv"},
    **{np.floor_divide: "floordiv", np.remainder: "mod", np.power: "pow", np.matmul: "matmul"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"},
    **{np.equal: "eq", np.not_equal: "ne", np.less: "lt", np.less_equal: "le"},
    **{np.greater: "gt", np.greater_equal: "ge"},
}

Compute = Callable[..., Any]


def operand(item: Any) -> Any:
    """A number or a `Column`."""
    if (
        type(item) is Column
        or type(item) in PYTHON_NUMBERS
        or isinstance(item, np.number | np.bool_)
    ):
        return item
    if is_stand_in(item):
        return item._dense()
    if type(item) is dict:
        raise Unfit("beside a dict")
    if not all(
        isinstance(x, np.ndarray | np.number | np.bool_ | complex | float | int)
        for x in leaves(item)
    ):
        raise Unfit(f"beside a {item.__class__.__name__}")
    if any(
        type(x) is not np.ndarray and not isinstance(x, Tracer) and np.ndim(x) for x in leaves(item)
    ):
        raise Unfit(f"beside a {item.__class__.__name__}")
    return item if isinstance(item, Tracer) and not item.ndim else Column(item, is_held=False)


def values(item: Any) -> Any:
    return item.values() if isinstance(item, Column) else item


def filled(item: Any) -> Any:
    return item.filled() if isinstance(item, Column) else item


def missing_in(operands: Sequence[Any]) -> Any:
    masks = [x.missing for x in operands if isinstance(x, Column) and x.missing is not None]
    return functools.reduce(operator.or_, masks) if masks else None


def propagated(function: Compute) -> Compute:
    """From a function of arrays, one of columns, whose result is missing where an operand is."""

    def compute(*operands: Any) -> Column:
        result, missing = function(*map(values, operands)), missing_in(operands)
        if type(result) is tuple:
            raise Unfit("with two results")
        return nullable(result, missing)

    return compute


def nullable(result: Any, missing: Any) -> Column:
    if missing is None:
        return Column(result)
    if result.dtype.kind == "f" and kinds.is_recent_pandas():
        missing = missing | np.isnan(result)
    return Column(result, np.broadcast_to(missing, result.shape).copy())


def elementwise(
    compute: Compute, operands: Sequence[Any], join: str, axis: int = 1, keeps_name: bool = False
) -> StandIn:
    """`compute` takes numbers and columns. `join` is as in `alignment`."""
    if any(is_stand_in(x, *GRIDS) for x in operands):
        model, rows = alignment.of_grids(operands, join, keeps_name or join == "left")
    else:
        model, rows = alignment.of_tables(operands, join, axis)
    columns = [compute(*map(operand, row)) for row in rows.operands]
    if rows.shapes and [column.shape for column in columns] != rows.shapes:
        raise ValueError(
            f"values of shape {columns[0].shape} do not fit labels of {rows.shapes[0]}"
        )
    return model._holding(columns[0] if rows.is_matrix else columns)


def _weakened(item: Any) -> Any:
    """pandas takes NumPy's scalars for Python's, so that float32 stays float32."""
    if isinstance(item, Column) or item.__class__ in PYTHON_NUMBERS or item.dtype.kind not in "iuf":
        return item
    cls = float if item.dtype.kind == "f" else int
    return to_number(item, cls) if isinstance(item, Tracer) else cls(item)


def _compute(name: str, is_pandas: bool, fill: Any, *pair: Any) -> Column:
    is_narrow = any(isinstance(x, Column) and x.values().dtype.itemsize < 8 for x in pair)
    left, right = map(_weakened, pair) if is_pandas and is_narrow else pair
    a, b, missing = values(left), values(right), missing_in(pair)
    if fill is not None:
        if missing is not None:
            raise Unfit("with `fill_value`, on a nullable dtype")
        lacks_a, lacks_b = (call(np.isnan, x) for x in (a, b))
        a, b = np.where(lacks_a & ~lacks_b, fill, a), np.where(lacks_b & ~lacks_a, fill, b)
    with np.errstate(all="ignore"):
        result = getattr(operator, f"__{name}__")(a, b)
    is_division = is_pandas and name in ("floordiv", "mod") and result.dtype.kind in "iu"
    if is_division and not usually(call(np.all, b != 0)):
        raise Unfit("of integers by zero")
    if missing is not None and name in ("pow", "and", "or"):  # NA ** 0 is 1, and NA & False False
        decisive = {"pow": (1, 0), "and": (0, 0), "or": (1, 1)}[name]
        for item, value in zip(pair, decisive, strict=True):
            own = missing_in([item])
            is_decisive = call(np.equal, values(item), value)
            missing = missing & ~(is_decisive if own is None else is_decisive & ~own)
    return nullable(result, missing)


def binary(
    name: str, left: Any, right: Any, axis: int = 1, fill: Any = None, join: str = ""
) -> Any:
    is_pandas = not any(is_stand_in(x, *GRIDS) for x in (left, right))
    if not join:
        is_strict = name in (*COMPARISONS, "and", "or", "xor")
        join = ("exact" if is_strict else "outer") if is_pandas else "inner"
    return elementwise(
        functools.partial(_compute, name, is_pandas, fill), [left, right], join, axis
    )


def axis_of(axis: Any, default: int = 0) -> int:
    if axis not in (None, 0, 1, "index", "rows", "columns"):
        raise Unfit(f"with axis={axis!r}")
    return default if axis is None else int(axis in (1, "columns"))


def _method(
    name: str,
    is_reflected: bool,
    this: StandIn,
    other: Any,
    *,
    axis: Any = None,
    fill_value: Any = None,
) -> Any:
    left, right = (other, this) if is_reflected else (this, other)
    return binary(name, left, right, axis_of(axis, 1), fill_value, "outer")


for _name in [name for name in OPERATORS.values() if name != "matmul"]:
    rule(LABELLED, f"__{_name}__", True)(lambda a, b, *, name=_name: binary(name, a, b))
    rule(LABELLED, f"__r{_name}__", True)(lambda a, b, *, name=_name: binary(name, b, a))
    for _alias in (
        _name,
        *{"truediv": ["div", "divide"], "mul": ["multiply"], "sub": ["subtract"]}.get(_name, ()),
    ):
        rule(TABLES, _alias, True)(functools.partial(_method, _name, False))
        rule(TABLES, f"r{_alias}", True)(functools.partial(_method, _name, True))


@rule(LABELLED, " ".join(f"__{name}__" for name in UNARY) + " abs", first=True, named=True)
def _unary(name: str, this: StandIn) -> Any:
    return elementwise(propagated(getattr(operator, name)), [this], "left")


def ufunc(function: Any, *operands: Any) -> Any:
    if function in OPERATORS and function is not np.matmul:
        return binary(OPERATORS[function], *operands)
    join = "inner" if any(is_stand_in(x, *GRIDS) for x in operands) else "outer"
    return elementwise(propagated(functools.partial(call, function)), operands, join)


@rule(LABELLED, "round __round__", first=True)
def _round(this: StandIn, decimals: Any = 0, out: None = None) -> Any:
    if not isinstance(decimals, int) or out is not None:
        raise Unfit
    return elementwise(propagated(lambda x: np.round(x, decimals)), [this], "left")


@rule(LABELLED, "isna isnull notna notnull", first=True, named=True)
def absence(name: str, this: StandIn) -> Any:
    def compute(column: Column) -> Column:
        absent = column.absent()
        absent = np.zeros_like(column.values(), bool) if absent is None else absent.copy()
        return Column(absent if name.startswith("is") else ~absent)

    result = elementwise(compute, [this], "left")
    return result._column.values() if this._kind in VECTORS else result


def _chosen(keeps: Any, kept: Any, other: Any) -> Column:
    keeps = keeps.filled(False) if isinstance(keeps, Column) else keeps
    masks = [missing_in([x]) for x in (kept, other)]
    if masks[0] is None:
        return Column(np.where(keeps, values(kept), filled(other)))
    lacks = call(np.isnan, values(other)) if masks[1] is None else masks[1]
    is_nan = type(other) is float and other != other
    result = np.where(keeps, values(kept), values(kept if is_nan else other))
    return Column(result, np.where(keeps, masks[0], lacks))


@rule(TABLES, "where mask", first=True, named=True)
def _where(name: str, this: StandIn, cond: Any, other: Any = np.nan, *, axis: Any = None) -> Any:
    cond, other = (x(this) if callable(x) else x for x in (cond, other))

    def compute(column: Column, test: Any, replacement: Any) -> Column:
        if as_array(values(test)).dtype != bool:
            raise Unfit("with a condition that is not boolean, or has other labels")
        test = test.filled(False) if isinstance(test, Column) else test
        return _as_pandas(column, _chosen(test if name == "where" else ~test, column, replacement))

    return elementwise(
        compute, [this, cond, np.nan if other is None else other], "left", axis_of(axis)
    )


def _as_pandas(old: Column, new: Column) -> Column:
    """pandas keeps a dtype that can hold the new values."""
    dtype, values = old.values().dtype, new.values()
    if dtype == values.dtype:
        return new
    if dtype.kind == "b":
        raise Unfit("that mixes booleans with numbers")
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
    is_exact = np.all((narrow == values) | ((narrow != narrow) & (values != values)))
    return Column(narrow, new.missing) if holds(is_exact) else new


@rule(GRIDS, "where", first=True)
def _where_in_grid(this: StandIn, cond: Any, other: Any = np.nan) -> Any:
    cond, other = (x(this) if callable(x) else x for x in (cond, other))
    join = "inner" if other is np.nan else "exact"
    return elementwise(
        lambda x, test, y: _chosen(test, x, y), [this, cond, other], join, keeps_name=True
    )


@rule("xarray", "where", first=True)
def _choose(cond: Any, x: Any, y: Any) -> Any:
    if not any(is_stand_in(item, *GRIDS) for item in (cond, x, y)):
        return call(np.where, cond, x, y)
    return elementwise(
        lambda *row: Column(call(np.where, *map(values, row))), [cond, x, y], "exact"
    )


@rule((*TABLES, *GRIDS), "fillna", first=True)
def _fillna(this: StandIn, value: Any) -> Any:
    def compute(column: Column, filler: Any) -> Column:
        absent = column.absent()
        if absent is None:
            return column.copy()
        result = _chosen(~absent, column, filler)
        return _as_pandas(column, result) if this._kind in TABLES else result

    return elementwise(compute, [this, value], "left")


@rule((*TABLES, *GRIDS), "clip", first=True)
def _clip(
    this: StandIn,
    lower: Any = None,
    upper: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    axis: Any = None,
    out: None = None,
) -> Any:
    if out is not None:
        raise Unfit("with `out`")
    lower, upper = (min if lower is None else lower), (max if upper is None else upper)
    bounds = [x for x in (lower, upper) if x is not None]

    def compute(column: Column, *given: Any) -> Column:
        rest = iter(map(filled, given))
        low: Any
        high: Any
        low, high = (None if x is None else next(rest) for x in (lower, upper))
        x = column.values()
        if this._kind in GRIDS:
            return Column(np.clip(x, low, high))
        if len(given) == 2 and not any(isinstance(bound, Column) for bound in given):
            is_swapped = call(np.greater, low, high)
            low, high = np.where(is_swapped, high, low), np.where(is_swapped, low, high)
        for bound, extreme in ((low, np.maximum), (high, np.minimum)):
            if bound is not None:  # one that is NaN is no bound
                x = np.where(call(np.isnan, bound), x, extreme(x, bound))
        return _as_pandas(column, nullable(x.copy(), column.missing))

    return elementwise(compute, [this, *bounds], "left", axis_of(axis))


@rule(Kind.SERIES, "between", first=True)
def _between(this: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    if inclusive not in ("both", "left", "right", "neither"):
        raise Unfit
    above = binary("ge" if inclusive in ("both", "left") else "gt", this, left)
    return above & binary("le" if inclusive in ("both", "right") else "lt", this, right)


@rule(LABELLED, "astype", first=True)
def _astype(this: StandIn, dtype: Any, copy: Any = None) -> Any:
    is_nullable = str(dtype)[:3] in ("Flo", "Int", "UIn") or str(dtype) == "boolean"
    try:
        wanted = np.dtype(str(dtype).lower().removesuffix("ean") if is_nullable else dtype)
    except (TypeError, ValueError):
        raise Unfit(f"to {dtype}") from None

    def compute(column: Column) -> Column:
        x = column.values()
        is_lossy = wanted.kind != "f" and (x.dtype.kind == "f" or column.missing is not None)
        if wanted.kind not in "biuf" or (is_lossy and (column.data or is_nullable)):
            raise Unfit(f"to {dtype}")
        if (
            is_lossy
            and this._kind not in GRIDS
            and not usually(np.all(np.isfinite(column.filled())))
        ):
            raise Unfit("of values that are not finite")
        if is_nullable:
            return Column(
                x.astype(wanted), absence("isna", this._like(x, column.missing))._column.values()
            )
        return Column(column.filled().astype(wanted))

    if copy is False or (is_nullable and this._kind is not Kind.SERIES):
        raise Unfit("with these arguments")
    return elementwise(compute, [this], "left")
