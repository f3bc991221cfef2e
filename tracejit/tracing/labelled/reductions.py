"""Reductions and running totals that skip missing values, and products of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, as_array, call
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.labelled import alignment, kinds
from tracejit.tracing.labelled.alignment import labels
from tracejit.tracing.labelled.arithmetic import axis_of, filled, nullable, operand
from tracejit.tracing.labelled.columns import Column, Unfit, usually
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import TABLES, VECTORS, Kind
from tracejit.tracing.labelled.operations import mirrored, rule
from tracejit.tracing.labelled.stand_in import FEW_COLUMNS, Parts, StandIn, is_stand_in, series

REDUCTIONS = "sum prod mean var std sem min max count any all median"
RUNNING = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum, "cummin": np.minimum}
_LONG = 1 << 15


def neutral(name: str, dtype: Any) -> Any:
    """The value that a reduction may as well skip."""
    if name not in ("min", "max"):
        return dtype.type(name in ("prod", "all"))
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min)
    return dtype.type(name == "min" if dtype.kind == "b" else np.inf if name == "min" else -np.inf)


def reduced(name: str, x: Any, absent: Any, axis: Any, ddof: Any = 1, min_count: int = 0) -> Any:
    """Of the elements that are not `absent`. It is NaN where there are too few."""
    count = np.sum(np.ones_like(x, bool) if absent is None else ~absent, axis)
    if name == "count":
        return count
    if name == "median":
        return (
            np.nanmedian(np.where(absent, np.nan, x), axis)
            if absent is not None
            else np.median(x, axis)
        )
    kept = x if absent is None else np.where(absent, neutral(name, x.dtype), x)
    with np.errstate(all="ignore"):
        if name in ("mean", "var", "std", "sem"):
            kept = kept if x.dtype.kind in "fc" else kept.astype(float)
            count = count.astype(kept.real.dtype)
            mean = np.sum(kept, axis) / count
            if name == "mean":
                return mean
            gaps = kept - (mean if axis is None else np.expand_dims(mean, axis))
            if ddof < 1:  # the spread of one number is zero nearby too, so its root has a slope
                alone = (count if axis is None else np.expand_dims(count, axis)) == 1
                absent = alone & np.isfinite(x) | (False if absent is None else absent)
            gaps = gaps if absent is None else np.where(absent, 0, gaps)
            squares = np.sum(abs(gaps) ** 2 if x.dtype.kind == "c" else gaps * gaps, axis)
            spread = np.where(count > ddof, squares / (count - ddof), np.nan)[()]
            return spread if name == "var" else np.sqrt(spread / count if name == "sem" else spread)
        is_extreme = name in ("min", "max")
        options = {"initial": neutral(name, x.dtype)} if is_extreme else {}
        result, least = getattr(np, name)(kept, axis, **options), 1 if is_extreme else min_count
        if not least or (
            x.dtype.kind != "f" and (absent is not None or usually(np.all(count >= least)))
        ):
            return result
        return np.where(count >= least, result, np.nan)[()]


def complete_sum(x: Any) -> Any:
    """The sum of a long array that has no NaN now, under a guard that it has none. Or else None.

    To skip NaN, a mean must count before its backward pass can start, which takes a second pass
    over memory. A call that fails the guard is traced with that count, and then with no guard.
    """
    trace = current_trace()
    if type(x) is not ArrayTracer or x.size < _LONG or trace.speculative or trace.hints.is_export:
        return None
    if x.dtype.kind != "f" or trace.hints.in_loop:  # to look would run the loops before it
        return None
    total = np.sum(x)
    if attempt(lambda: bool(np.isnan(trace.peek(total.value))), lambda _: True):
        return None
    trace.assume((total == total).value)
    return total


def running(name: str, x: Any, absent: Any, axis: int) -> Any:
    x = x.astype(int) if x.dtype == bool and name in ("cumsum", "cumprod") else x
    kept = x if absent is None else np.where(absent, neutral(name[3:], x.dtype), x)
    return call(RUNNING[name].accumulate, kept, axis)


def numeric_part(table: StandIn, is_wanted: Any) -> StandIn:
    if not is_wanted or table._kind is not Kind.FRAME or table._parts.matrix:
        return table
    parts = table._parts
    kept = [k for k, column in enumerate(parts.columns) if column.type[0] is not None]
    header = Datum(parts.header.pinned()[kept])
    return StandIn(
        Kind.FRAME, None, Parts(parts.coordinates, header, [parts.columns[k] for k in kept])
    )


@rule((*TABLES, *VECTORS), REDUCTIONS + " product", first=True, named=True)
def _reduce(
    name: str,
    this: StandIn,
    axis: Any = 0,
    skipna: bool = True,
    *,
    ddof: Any = 1,
    min_count: int = 0,
    numeric_only: bool = False,
) -> Any:
    name, this = name.removesuffix("uct"), numeric_part(this, numeric_only)
    is_frame = this._kind is Kind.FRAME
    if (axis_of(axis) and not is_frame) or (
        axis is None
        and is_frame
        and name not in ("mean", "min", "max", "median", "any", "all")
        and not kinds.is_recent_pandas()
    ):
        raise Unfit(f"with axis={axis}")
    along = None if axis is None or not is_frame else axis_of(axis)
    column = this._dense()
    x, has_mask = column.values(), column.missing is not None
    if has_mask and (not skipna or min_count):
        raise Unfit("with these arguments, on a nullable dtype")
    is_total = name in ("sum", "mean") and along is None and not (has_mask or min_count)
    if is_total and (total := complete_sum(x)) is not None:
        return total if name == "sum" else total / x.size
    absent = column.absent() if skipna or name == "count" else None
    result = reduced(name, x, absent, along, ddof, min_count)
    if has_mask and name in ("mean", "var", "std", "sem", "min", "max", "median"):
        lacks = np.sum(~column.missing, along) <= (ddof if name in ("var", "std", "sem") else 0)
        if along is None and not usually(~lacks):
            return kinds.pandas().NA
    else:
        lacks = call(np.zeros, result.shape, bool) if has_mask and name != "count" else None
    if along is None:
        return result
    return series(labels(this, 1 - along), None, nullable(result, lacks))


@rule(TABLES, " ".join(RUNNING), first=True, named=True)
def _running(name: str, this: StandIn, axis: Any = 0, skipna: bool = True) -> Any:
    def compute(column: Column, along: int) -> Column:
        x, absent = column.values(), column.absent() if skipna else None
        if column.missing is not None and not skipna:
            raise Unfit("with these arguments, on a nullable dtype")
        result = running(name, x, absent, along)
        if column.missing is not None:
            return Column(result, column.missing.copy())
        return Column(result if absent is None else np.where(absent, np.nan, result))

    if axis_of(axis):
        column = compute(this._dense(), 1)
        return this._like(column.values(), column.missing)
    columns = [compute(column, 0) for column in this._parts.stored]
    return this._holding(columns[0] if this._parts.matrix else columns)


@rule(TABLES, "quantile")
def _quantile(this: StandIn, q: Any = 0.5, *, interpolation: Any = "linear") -> Any:
    x = this._dense().filled()
    if this._kind is Kind.FRAME and np.ndim(q):
        raise Unfit("with several quantiles")
    result = np.nanquantile(x, q, 0, method=interpolation)
    if this._kind is Kind.FRAME:
        return series(labels(this, 1), q, Column(result))
    if not np.ndim(q):
        return result
    return series(Datum(kinds.pandas().Index(np.array(q))), this._parts.header, Column(result))


@rule(Kind.SERIES, "argmin argmax idxmin idxmax", named=True)
def _position(name: str, this: StandIn) -> Any:
    position = call(getattr(np, f"nanarg{name[3:]}"), this._column.filled())
    return position if name[0] == "a" else mirrored(labels(this, 0))[int(position)]


@rule(Kind.SERIES, "cov corr", named=True)
def _covariance(name: str, this: Any, other: Any) -> Any:
    if not is_stand_in(other, Kind.SERIES):
        raise Unfit
    x, y = (each._column.filled() for each in alignment.aligned(this, other, "inner"))
    return _paired(name, x, y)


@rule(Kind.FRAME, "cov corr", named=True)
def _covariances(name: str, this: StandIn) -> Any:
    x, header = this._dense().filled(), labels(this, 1)
    matrix = _paired(name, x[:, :, None], x[:, None, :])
    return StandIn(Kind.FRAME, None, Parts(header, header, Column(matrix)))


def _paired(name: str, x: Any, y: Any) -> Any:
    """Over the rows in which both have a value."""
    x, y = np.broadcast_arrays(x, y)
    absent = np.isnan(x) | np.isnan(y)
    x, y = (np.where(absent, 0, z - reduced("mean", z, absent, 0)) for z in (x, y))
    with np.errstate(all="ignore"):
        if name == "corr":
            return np.sum(x * y, 0) / np.sqrt(np.sum(x * x, 0) * np.sum(y * y, 0))
        return np.sum(x * y, 0) / np.maximum(np.sum(~absent, 0) - 1, 0)


@rule(Kind.SERIES, "autocorr")
def _autocorrelation(this: Any, lag: int = 1) -> Any:
    return this.corr(this.shift(lag))


@rule(Kind.SERIES, "skew kurt kurtosis", named=True)
def _shape_moment(name: str, this: StandIn) -> Any:
    x = this._column.filled().astype(float)
    absent = np.isnan(x)
    n, gaps = np.sum(~absent), np.where(absent, 0, x - reduced("mean", x, absent, None))
    second = np.sum(gaps**2)
    with np.errstate(all="ignore"):
        if name == "skew":
            result, least = n * (n - 1) ** 0.5 / (n - 2) * np.sum(gaps**3) / second**1.5, 3
        else:
            excess = n * (n + 1) * np.sum(gaps**4) / second**2 - 3 * (n - 1)
            result, least = (n - 1) * excess / ((n - 2) * (n - 3)), 4
    return np.where(n < least, np.nan, np.where(second == 0, 0, result))[()]


@rule(TABLES, "dot __matmul__", first=True)
def _dot(this: StandIn, other: Any) -> Any:
    is_frame = this._kind is Kind.FRAME
    if is_stand_in(other, *TABLES):
        inner = labels(this, int(is_frame))
        if not alignment.are_equal(inner, labels(other, 0)):
            if not Datum.of(_have_same_members, inner, labels(other, 0)).pinned():
                raise ValueError("matrices are not aligned")
            other = other.reindex(mirrored(inner))
    right = as_array(filled(operand(other)))
    columns = this._parts.columns if is_frame and not this._parts.matrix else []
    if right.shape == (len(columns),) and 0 < len(columns) <= FEW_COLUMNS:
        terms = [column.filled() * right[k] for k, column in enumerate(columns)]
        product = sum(terms[1:], terms[0])
    else:
        product = this._dense().filled() @ right
    outer = labels(other, 1) if is_stand_in(other, Kind.FRAME) else None
    if not is_frame:
        return series(outer, this._parts.header, Column(product)) if outer else product
    if product.ndim == 1:
        return series(labels(this, 0), None, Column(product))
    header = outer or Datum(kinds.pandas().RangeIndex(product.shape[1]))
    return StandIn(Kind.FRAME, None, Parts(labels(this, 0), header, Column(product)))


@rule(TABLES, "__rmatmul__", first=True)
def _reflected_dot(this: StandIn, other: Any) -> Any:
    product = as_array(filled(operand(other))) @ this._dense().filled()
    if this._kind is Kind.SERIES:
        return product
    if product.ndim == 1:
        return series(labels(this, 1), None, Column(product))
    rows = Datum(kinds.pandas().RangeIndex(len(product)))
    return StandIn(Kind.FRAME, None, Parts(rows, labels(this, 1), Column(product)))


def _have_same_members(first: Any, second: Any) -> bool:
    return len(first.union(second)) <= min(len(first), len(second))
