"""Reductions, windows and groups along the named dimensions of a DataArray or a Dataset."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.tracing.array import as_array, call
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import along, variables
from tracejit.tracing.labelled.arithmetic import binary
from tracejit.tracing.labelled.columns import Column, Unfit
from tracejit.tracing.labelled.data import Datum, Opening
from tracejit.tracing.labelled.groups import GROUPINGS
from tracejit.tracing.labelled.kinds import GRIDS, Kind
from tracejit.tracing.labelled.operations import (
    Method,
    Through,
    as_data,
    blank,
    labels_from,
    mirrored,
    rule,
)
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.reductions import complete_sum, reduced, running
from tracejit.tracing.labelled.segments import groups_from
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in
from tracejit.tracing.labelled.windows import windowed

_STATISTICS = "sum prod mean var std min max count any all median"

Dimensions = tuple[Any, ...]


def each_variable(
    this: StandIn, model: StandIn, compute: Callable[[Any, Dimensions], tuple[Any, Dimensions]]
) -> StandIn:
    """With the labels of `model`. `compute` takes and gives an array and the names of its axes."""
    sources, columns = variables(this), []
    for name, (dims, made) in variables(model).items():
        own, source = sources[name]
        values, kept = compute(source.values(), own)
        dtype = made.data.real.dtype  # type: ignore[union-attr]
        values = along(as_array(values), kept, dims)
        if values.shape != made.real_shape:
            raise Unfit("with these arguments")
        columns.append(Column(values.astype(dtype) if dtype.kind == "f" else values.copy()))
    return model._holding(columns)


def _model(name: str, this: StandIn, *args: Any, **kwargs: Any) -> StandIn:
    args, kwargs = as_data((args, kwargs), name)
    return labels_from(Method(name), blank(this), *args, **kwargs)


def _named(dim: Any, own: Dimensions) -> Dimensions:
    wanted = own if dim is None or dim is ... else dim if type(dim) in (list, tuple) else [dim]
    return tuple(name for name in own if name in wanted)


def _absent(x: Any, skipna: Any) -> Any:
    return np.isnan(x) if x.dtype.kind in "fc" and skipna is not False else None


@rule(GRIDS, _STATISTICS, first=True, named=True)
def _reduce(
    name: str,
    this: StandIn,
    dim: Any = None,
    *,
    axis: Any = None,
    skipna: Any = None,
    ddof: Any = 0,
    min_count: Any = None,
    keep_attrs: Any = None,
) -> Any:
    if axis is not None:
        dim = np.atleast_1d(np.take(np.array(variables(this)[None][0], object), axis)).tolist()

    def compute(x: Any, own: Dimensions) -> Any:
        axes = tuple(map(own.index, _named(dim, own)))
        is_total = name in ("sum", "mean") and len(axes) == x.ndim and not min_count
        if is_total and (total := complete_sum(x)) is not None:
            return total if name == "sum" else total / x.size, ()
        absent = _absent(x, name == "count" or (skipna if name not in ("any", "all") else False))
        kept = tuple(key for k, key in enumerate(own) if k not in axes)
        is_untouched = not axes and own
        return x if is_untouched and name != "count" and dim else reduced(
            name, x, absent, axes, ddof, min_count or 0
        ), kept

    return each_variable(this, _model(name, this, dim, keep_attrs=keep_attrs), compute)


@rule(GRIDS, "cumsum cumprod", first=True, named=True)
def _running(
    name: str, this: StandIn, dim: Any = None, *, axis: None = None, skipna: Any = None
) -> Any:
    if axis is not None:
        raise Unfit("with `axis`")

    def compute(x: Any, own: Dimensions) -> Any:
        for key in _named(dim, own):
            x = running(name, x, _absent(x, skipna), own.index(key))
        return x, own

    return each_variable(this, _model(name, this, dim), compute)


@rule(GRIDS, "diff", first=True)
def _difference(this: StandIn, dim: Any, n: int = 1, **kwargs: Any) -> Any:
    def compute(x: Any, own: Dimensions) -> Any:
        return np.diff(x, n, own.index(dim)) if dim in own else x, own

    return each_variable(this, _model("diff", this, dim, n, **kwargs), compute)


@rule(GRIDS, "quantile")
def _quantile(this: StandIn, q: float, dim: Any = None) -> Any:
    def compute(x: Any, own: Dimensions) -> Any:
        axes = tuple(map(own.index, _named(dim, own)))
        kept = tuple(key for k, key in enumerate(own) if k not in axes)
        return np.nanquantile(x, q, axes), ("quantile",) * np.ndim(q) + kept

    return each_variable(this, _model("quantile", this, q, dim), compute)


@rule(Kind.DATA_ARRAY, "integrate differentiate", named=True)
def _calculus(name: str, this: Any, coord: str) -> Any:
    (dim,), points = this[coord].dims, this[coord]._column.values()

    def compute(x: Any, own: Dimensions) -> Any:
        if name == "differentiate":
            return np.gradient(x, points, axis=own.index(dim)), own
        return np.trapezoid(x, points, axis=own.index(dim)), tuple(key for key in own if key != dim)

    return each_variable(this, _model(name, this, coord), compute)


@rule("xarray", "dot", first=True)
@rule(Kind.DATA_ARRAY, "__matmul__", first=True)
def _dot(*arrays: Any, dim: Any = None) -> Any:
    if not all(is_stand_in(x, Kind.DATA_ARRAY) for x in arrays):
        raise Unfit
    names = [key for x in arrays for key in x.dims]
    dim = [key for key in dict.fromkeys(names) if names.count(key) > 1] if dim is None else dim
    product = functools.reduce(operator.mul, arrays)
    name = mirrored(Datum.of(_name_of_product, *blank(arrays)))
    return product.sum(list(_named(dim, product.dims)), skipna=False).rename(name)


def _name_of_product(*arrays: Any) -> Any:
    return kinds.xarray().dot(*[kinds.xarray().DataArray(0, name=x.name) for x in arrays]).name


@rule(Kind.DATA_ARRAY, "dot", first=True)
def _dot_method(this: StandIn, other: Any, dim: Any = None) -> Any:
    return _dot(this, other, dim=dim)


@rule("weighted", "sum mean var std sum_of_weights", first=True, named=True)
def _weighted(
    name: str, this: Any, opening: Opening, dim: Any = None, *, skipna: Any = None
) -> Any:
    weights = opening.args[0] if opening.args else opening.kwargs["weights"]
    if this._kind is not Kind.DATA_ARRAY or not is_stand_in(weights, Kind.DATA_ARRAY):
        raise Unfit
    if weights.isnull().any():
        raise ValueError("`weights` cannot contain missing values.")

    def total(x: Any) -> Any:
        x = x if skipna is False else x.fillna(0)
        return _dot(
            x,
            weights.astype(float) if x.dtype == bool else weights,
            dim=... if dim is None else dim,
        )

    whole = total(this.notnull())
    whole = whole.where(whole != 0)
    result = whole if name == "sum_of_weights" else total(this)
    if name in ("mean", "var", "std"):
        result = result / whole
    if name in ("var", "std"):
        result = total((this - result) ** 2) / whole
    return (result**0.5 if name == "std" else result).rename(this.name)


def _key_of(grid: Any, opening: Opening) -> Any:
    """The one-dimensional array by which a real object or a stand-in is grouped."""
    key = (
        opening.args[0] if opening.args else opening.kwargs.get("group", next(iter(opening.kwargs)))
    )
    key = next(iter(key)) if type(key) is dict else key
    return grid[key] if type(key) is str else key


def _grouped_rows(grid: Any, opening: Opening) -> tuple[Any, int]:
    (dim,) = _key_of(grid, opening).dims
    coordinates = {name: x for name, x in grid.coords.items() if x.dims == (dim,)}
    rows = kinds.xarray().DataArray(np.arange(grid.sizes[dim]), coordinates, [dim])
    grouped = opening.open(rows)
    firsts = grouped.min().values.tolist()
    codes = np.full(len(rows), len(firsts))
    for _, part in grouped:
        codes[part.values] = firsts.index(part.values.min())
    return codes, len(firsts)


@rule(GROUPINGS, _STATISTICS + " first last", named=True)
def _grouped(
    name: str, this: Any, opening: Opening, dim: Any = None, *, skipna: Any = None, ddof: Any = 0
) -> Any:
    if not is_stand_in(this, *GRIDS):
        raise Unfit
    key = _key_of(this, opening)
    if not is_stand_in(key, Kind.DATA_ARRAY) or key.ndim != 1 or dim not in (None, *key.dims):
        raise Unfit("with these arguments")
    named = [x for x in opening.args if type(x) is str and x in variables(this)]
    real = as_data(opening._replace(args=(key,)) if named else opening, opening.name)
    groups = groups_from(Datum.of(_grouped_rows, blank(this), real))
    model = labels_from(Through(name), blank(this), real)
    (dim,) = key.dims
    new = key.name if opening.name == "groupby" else dim

    def compute(x: Any, own: Dimensions) -> Any:
        if dim not in own:
            raise Unfit(f"of a variable that lacks {dim!r}")
        x = np.moveaxis(x, own.index(dim), 0)
        result = groups.reduce(name, x, _absent(x, skipna), ddof, min_count=0)
        if opening.name == "resample" or name == "count":
            sizes = groups.reduce("count", x, None)
            result = result if np.all(sizes > 0) else np.where(sizes > 0, result, np.nan)
        return result, (new, *(x for x in own if x != dim))

    return each_variable(this, model, compute)


@rule("groupby", "__add__ __sub__ __mul__ __truediv__", named=True)
def _with_group(name: str, this: Any, opening: Opening, other: Any) -> Any:
    if not (is_stand_in(this, *GRIDS) and is_stand_in(other, *GRIDS)):
        raise Unfit
    key = _key_of(this, opening)
    return binary(name.strip("_"), this, other.sel({key.name: key}))


def _listed(grid: Any, opening: Opening) -> Any:
    return list(opening.open(grid))


@rule(GROUPINGS, "__iter__")
def _each_group(this: StandIn, opening: Opening) -> Any:
    if not is_stand_in(this, Kind.DATA_ARRAY):
        raise Unfit
    return moved(_listed, [this], ((opening,), {}))


@rule("rolling", "sum mean var std min max median", named=True)
def _rolling(name: str, this: StandIn, opening: Opening) -> Any:
    if not is_stand_in(this, *GRIDS):
        raise Unfit
    options = {**(opening.args[0] if opening.args else {}), **opening.kwargs}
    least, is_centred = options.pop("min_periods", None), options.pop("center", False)
    if len(options) != 1 or len(opening.args) > 1 or type(is_centred) is not bool:
        raise Unfit("with these arguments")
    ((dim, width),) = options.items()

    def compute(x: Any, own: Dimensions) -> Any:
        if dim not in own:
            return x, own
        x = np.moveaxis(x if x.dtype.kind == "f" else x.astype(float), own.index(dim), -1)
        last = call(np.arange, x.shape[-1]) + is_centred * ((width - 1) // 2)
        bounds = np.maximum(last - width + 1, 0), np.minimum(last, x.shape[-1] - 1)
        result = windowed(name, x, *bounds, width, least or width, 0)
        return result, (*(key for key in own if key != dim), dim)

    return each_variable(
        this, labels_from(Through(name), blank(this), as_data(opening, "rolling")), compute
    )
