"""`rolling`, `expanding` and `ewm` of traced values, or with a traced rate of decay."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer, as_array, call
from tracejit.tracing.core.state import outside_trace
from tracejit.tracing.labelled.callbacks import as_traced
from tracejit.tracing.labelled.columns import Column, Unfit, usually
from tracejit.tracing.labelled.data import Datum, Opening
from tracejit.tracing.labelled.groups import by_column, opened, with_rows_of
from tracejit.tracing.labelled.kinds import TABLES, Kind
from tracejit.tracing.labelled.operations import blank, rule
from tracejit.tracing.labelled.positions import array
from tracejit.tracing.labelled.reductions import reduced, running
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in

STATISTICS = "sum mean var std min max count median"


def _windows(table: Any, opening: Opening) -> tuple[Any, Any, int]:
    """The first and the last row of each window, and how many values one needs."""
    rolling = opening.open(table)
    if rolling.win_type or rolling.step or getattr(rolling, "axis", 0) not in (0, "index"):
        return None, None, -1
    on = (
        table.index
        if rolling.on is None or rolling.on not in getattr(table, "columns", ())
        else table[rolling.on]
    )
    rows = table.iloc[:, 0] if table.ndim == 2 else table
    rows = type(rows)(np.arange(len(table)), on)
    numbered = rows.rolling(rolling.window, 1, rolling.center, closed=rolling.closed)
    least = rolling.min_periods
    if least is None:
        least = rolling.window if isinstance(rolling.window, int | np.integer) else 1
    return numbered.min().fillna(0).to_numpy(int), numbered.max().fillna(-1).to_numpy(int), least


def _width(windows: Any) -> tuple[int, int]:
    first, last, least = windows
    return 0 if least < 0 else int((last - first).max(initial=0)) + 1, int(least)


def _bound(windows: Any, side: int) -> Any:
    return windows[side]


def windowed(name: str, x: Any, first: Any, last: Any, width: int, least: int, ddof: Any) -> Any:
    """Along the last axis."""
    rows = first[:, None] + call(np.arange, width)
    values = x[..., np.minimum(rows, x.shape[-1] - 1)]
    absent = (rows > last[:, None]) | np.isnan(values)
    result = reduced(name, values, absent, -1, ddof)
    count = last - first + 1 if name == "count" else np.sum(~absent, -1)
    return np.where(count >= least, result, np.nan)


def _finite(column: Column) -> Any:
    """pandas takes infinities in a window for missing values."""
    x = column.filled().astype(float)
    return np.where(np.isinf(x), np.nan, x)


@rule("rolling", STATISTICS, named=True)
def _rolling(name: str, this: StandIn, opening: Opening, **kwargs: Any) -> Any:
    table, opening = opened(this, opening)
    windows = Datum.of(_windows, table, opening)
    width, least = windows.view(_width).pinned()
    if least < 0 or not kwargs.keys() <= {"ddof", "numeric_only"}:
        raise Unfit("with these arguments")
    first, last = (array(windows.view(_bound, side)) for side in range(2))

    def compute(column: Column) -> Any:
        x = column.filled().astype(float) if name == "count" else _finite(column)
        return windowed(name, x, first, last, width, least, kwargs.get("ddof", 1))

    return with_rows_of(this, by_column(this, table, opening, (name, (), kwargs), compute))


@rule("rolling", "apply")
def _applied(this: Any, opening: Opening, func: Any, raw: bool = False, *, args: Any = ()) -> Any:
    """The function is traced for each window, so which of them have enough values is guarded."""
    if not is_stand_in(this, Kind.SERIES):
        raise Unfit("of anything but a Series")
    first, last, least = Datum.of(_windows, *opened(this, opening)).pinned()
    if least < 0:
        raise Unfit("with these arguments")
    this = this._like(x := _finite(this._column))
    is_there = as_array(~np.isnan(x)).concrete()
    results = [
        as_traced(func)((x if raw else this.iloc)[start : stop + 1], *args)
        if is_there[start : stop + 1].sum() >= least
        else np.nan
        for start, stop in zip(first.tolist(), last.tolist(), strict=True)
    ]
    return this._like(as_array(results, float))


@rule("expanding", "sum mean var std min max count", named=True)
def _expanding(name: str, this: StandIn, opening: Opening, *, ddof: int = 1) -> Any:
    table, opening = opened(this, opening)
    if len(opening.args) > 1 or not opening.kwargs.keys() <= {"min_periods"}:
        raise Unfit("with these arguments")
    least = next(iter([*opening.args, *opening.kwargs.values()]), 1)

    def compute(column: Column) -> Any:
        x = column.filled().astype(float) if name == "count" else _finite(column)
        absent = np.isnan(x)
        count = np.cumsum(~absent)
        if name == "count":
            return np.where(np.arange(len(x)) + 1 >= least, count, np.nan)
        result = running(f"cum{name if name in ('min', 'max') else 'sum'}", x, absent, 0)
        if name in ("mean", "var", "std"):
            result = result / np.maximum(count, 1)
        if name in ("var", "std"):  # by Welford's recurrence, which cancels nothing
            before = np.concatenate([result[:1], result[:-1]])
            terms = np.where(absent | (count < 2), 0, (x - before) * (x - result))
            result = np.cumsum(terms) / np.maximum(count - ddof, 1)
            result = np.where(count > ddof, np.sqrt(result) if name == "std" else result, np.nan)
        return np.where(count >= max(least, name != "sum"), result, np.nan)

    return with_rows_of(this, by_column(this, table, opening, (name, (), {}), compute))


def _decayed(rate: Any, terms: Any) -> Any:
    """`y[t] = rate * y[t - 1] + terms[t]`."""
    lfilter = outside_trace(__import__, "scipy.signal").signal.lfilter
    return call(lfilter, [1.0], call(np.stack, [1.0, -rate]), terms)


def _smoothing(
    com: Any = None,
    span: Any = None,
    halflife: Any = None,
    alpha: Any = None,
    min_periods: Any = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    **others: Any,
) -> tuple[Any, int, bool, bool]:
    if others:
        raise Unfit(f"with `{next(iter(others))}`")
    if com is not None or span is not None:
        alpha = 1 / (1 + com) if span is None else 2 / (span + 1)
    elif halflife is not None:
        alpha = -call(np.expm1, -np.log(2) / halflife)
    is_valid = call(np.logical_and, alpha > 0, alpha <= 1)
    if not usually(is_valid):
        raise ValueError("the smoothing factor of ewm must satisfy: 0 < alpha <= 1")
    return alpha, max(min_periods or 0, 1), adjust, ignore_na


@rule("ewm", "mean var std", named=True)
def _exponential(name: str, this: StandIn, opening: Opening, bias: bool = False) -> Any:
    if not is_stand_in(this, *TABLES) or opening.selection is not None:
        raise Unfit
    if not any(isinstance(x, Tracer) for x in (*opening.args, *opening.kwargs.values())):
        Datum.of(Opening.open, opening, blank(this)).real  # noqa: B018 (for its errors)
    alpha, least, adjust, ignores_gaps = _smoothing(*opening.args, **opening.kwargs)

    def compute(column: Column) -> Column:
        x = _finite(column)
        is_there = ~np.isnan(x)
        count = np.cumsum(is_there)
        if (ignores_gaps or not adjust) and not usually(np.all(is_there | (count == 0))):
            raise Unfit("over missing values, with `ignore_na` or without `adjust`")
        weights = np.where(is_there, 1.0 if adjust else np.where(count == 1, 1.0, alpha), 0.0)
        x, total = np.where(is_there, x, 0), _decayed(1 - alpha, weights)
        total = np.where(count > 0, total, 1)
        result = mean = _decayed(1 - alpha, weights * x) / total
        if name != "mean":
            before = np.concatenate([mean[:1], mean[:-1]])
            terms = np.where(count > 1, weights * (x - before) * (x - mean), 0)
            result = _decayed(1 - alpha, terms) / total
            if not bias:
                spare = total**2 - _decayed((1 - alpha) ** 2, weights**2)
                is_defined = (count > 1) & (spare > 0)
                result = np.where(
                    is_defined, result * total**2 / np.where(is_defined, spare, 1), np.nan
                )
            result = np.sqrt(result) if name == "std" else result
        return Column(np.where(count >= least, result, np.nan))

    return this._holding(list(map(compute, this._parts.columns)))
