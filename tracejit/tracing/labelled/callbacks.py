"""The methods that run code of the user's: `map`, `apply`, `pipe` and `query`.

The function is traced once for each element, row or column. The library then puts the results
together, by running the method again with a function that only hands them out in turn.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer, as_array
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.user_code import user_frame
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import labels, shape_of
from tracejit.tracing.labelled.columns import Column, Unfit
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import GRIDS, TABLES, Kind
from tracejit.tracing.labelled.operations import Method, blank, lifted, mirrored, rule, unwrapped
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.rows import cells
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in, series
from tracejit.tracing.labelled.tables import column_at, columns_at
from tracejit.tracing.libraries.proxies import original_of


def as_traced(function: Any) -> Any:
    """A class such as `float`, which lost its proxy on the way here, with that proxy again."""
    return Capture.current().library(function) if isinstance(function, type) else function


@rule((*TABLES, *GRIDS), "pipe", first=True)
def _pipe(this: StandIn, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        return func[0](*args, **{func[1]: this}, **kwargs)
    return func(this, *args, **kwargs)


def _is_number(item: Any) -> bool:
    return isinstance(item, float | int | np.number | np.bool_)


def _gathered(index: Datum, name: Any, results: list[Any]) -> Any:
    if results and all(map(_is_number, results)) and any(isinstance(x, Tracer) for x in results):
        return series(index, name, Column(as_array(results)))
    return moved(_series, [unwrapped(results)], ((index, name), {}))


def _series(results: list[Any], index: Any, name: Any) -> Any:
    return kinds.pandas().Series(results, index, name=name)


@rule(Kind.SERIES, "map apply transform", named=True)
def _map(
    name: str, this: Any, func: Any, /, args: Any = (), na_action: Any = None, **kwargs: Any
) -> Any:
    if type(func) is dict or is_stand_in(func, Kind.SERIES):
        if name != "map":
            raise Unfit
        return moved(_looked_up, [func], ((this,), {}))
    if not callable(func):
        raise Unfit
    if isinstance(original_of(func), np.ufunc):
        return func(this, *args, **kwargs)
    if this._column.data and type(this._column.data.real).__name__ == "Categorical":
        table = {x: func(x, *args, **kwargs) for x in this.cat.categories}
        if lifted(list(table.values())) is None:
            raise Unfit("of categories, to traced values")
        return this.map(table)
    results = [
        x
        if na_action and Capture.current().library(kinds.pandas().isna)(x)
        else as_traced(func)(x, *args, **kwargs)
        for x in cells(this._column)
    ]
    if any(map(is_stand_in, results)):
        return moved(handing_out, [blank(this), results], ((None, name), {}))
    return _gathered(labels(this, 0), labels(this, 1), results)


def _looked_up(table: Any, keys: Any) -> Any:
    if type(keys.array).__name__ == "Categorical":  # its result could have traced categories
        keys = keys.astype(object)
    return keys.map(table)


def handing_out(owner: Any, results: list[Any], opening: Any, name: str, /, **kwargs: Any) -> Any:
    remaining = iter(results)
    owner = opening.open(owner) if opening else owner
    return getattr(owner, name)(lambda _: next(remaining), **kwargs)


@rule(Kind.FRAME, "apply")
def _apply(
    this: Any, func: Any, axis: Any = 0, raw: bool = False, args: Any = (), **kwargs: Any
) -> Any:
    if not callable(func) or not all(shape_of(this)):
        raise Unfit
    if isinstance(original_of(func), np.ufunc):
        return func(this, *args, **kwargs)
    options = {"axis": axis, "result_type": kwargs.pop("result_type", None)}
    by_row = axis in (1, "columns")
    parts = [part for _, part in (this.iterrows() if by_row else this.items())]
    results = unwrapped([func(x.to_numpy() if raw else x, *args, **kwargs) for x in parts])
    if all(map(_is_number, results)) and options["result_type"] != "broadcast":
        return _gathered(labels(this, int(not by_row)), None, results)
    if raw or options["result_type"] == "broadcast":
        raise Unfit("with these arguments")
    return moved(handing_out, [blank(this), results], ((None, "apply"), options))


@rule(Kind.FRAME, "map applymap")
def _map_frame(this: StandIn, func: Any, **kwargs: Any) -> Any:
    count = len(this._parts.columns)
    return this._holding([column_at(this, k).map(func, **kwargs)._column for k in range(count)])


@rule(Kind.FRAME, "fillna astype round isna isnull notna notnull", named=True)
def _by_column(name: str, this: StandIn, option: Any = None) -> Any:
    """Beside columns of text, or with an option for each column in a dict."""
    if is_stand_in(option):
        raise Unfit
    columns = []
    for key, column in this.items():
        if name == "round" and column._column.type[0] is None:
            pass
        elif type(option) is not dict:
            column = getattr(column, name)(*[option] * (option is not None))
        elif key in option:
            column = getattr(column, name)(option[key])
        columns.append(column._column.copy())
    return this._holding(columns)


@rule(TABLES, "agg aggregate")
def _aggregate(this: Any, func: Any, **kwargs: Any) -> Any:
    if type(func) is str:
        return getattr(this, func)(**kwargs)
    if this._kind is Kind.SERIES and type(func) is list and all(type(x) is str for x in func):
        results = [getattr(this, name)() for name in func]
        return _gathered(Datum(kinds.pandas().Index(func)), labels(this, 1), results)
    raise Unfit


@rule(Kind.FRAME, "query eval", first=True, named=True)
def _query(name: str, this: Any, expr: str, *, engine: Any = None) -> Any:
    """The library evaluates the expression, on the columns and the variables that it names."""
    frame, variables = user_frame(), {}
    assert frame is not None
    for key in re.findall(r"@([^\W\d]\w*)", re.sub(r"""'[^']*'|"[^"]*\"""", "", expr)):
        variables[key] = frame.f_locals[key] if key in frame.f_locals else frame.f_globals[key]
    header = labels(this, 1).pinned()
    named = [
        k for k, x in enumerate(header) if re.search(rf"(?<![\w@]){re.escape(str(x))}(?!\w)", expr)
    ]
    is_assignment = re.search(r"(?<![=!<>])=(?!=)", expr) is not None
    given = [this if is_assignment else columns_at(this, named), unwrapped(variables)]
    if (data := lifted(given)) is None:
        refuse(
            f"names a traced value or a function in the text given to DataFrame.{name}",
            "Write the expression in Python, as in `frame[frame.x > limit]`.",
        )
    options = {"engine": engine, "local_dict": data[1], "global_dict": {}}
    result = mirrored(Datum.of(Method("eval"), data[0], expr, **options))
    return this.loc[result] if name == "query" else result
