"""Picking from, moving and joining xarray's DataArray and Dataset."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracejit.tracing.array import as_array
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import aligned_grids, along, variables
from tracejit.tracing.labelled.columns import Unfit
from tracejit.tracing.labelled.data import Datum, mapped
from tracejit.tracing.labelled.kinds import GRIDS, Kind
from tracejit.tracing.labelled.operations import (
    Method,
    blank,
    labels_from,
    mirrored,
    rule,
)
from tracejit.tracing.labelled.positions import moved
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in

_MOVING = (
    "sel isel head tail thin squeeze transpose expand_dims rename rename_dims rename_vars swap_dims"
    " stack unstack roll shift reindex reindex_like broadcast_like drop_vars drop_sel drop_isel"
    " drop_dims assign_coords assign_attrs drop_attrs reset_coords reset_index set_index to_dataset"
    " to_array to_dataarray to_series to_pandas to_dataframe compute"
)


@rule(Kind.DATASET, "__getitem__", first=True)
def _variable(this: StandIn, key: Any) -> Any:
    held = variables(this)
    if type(key) is not str or key not in held:
        return _coordinate(this, key)
    return labels_from(operator.getitem, blank(this), key)._holding([held[key][1]])


@rule(Kind.DATA_ARRAY, "__getitem__", first=True)
def _coordinate(this: StandIn, key: Any) -> Any:
    if type(key) is not str or key.partition(".")[0] in variables(this):
        raise Unfit
    return mirrored(Datum.of(operator.getitem, blank(this), key))


@rule(Kind.DATASET, "items values .data_vars", first=True, named=True)
def _variables(name: str, this: StandIn) -> Any:
    held = {key: _variable(this, key) for key in variables(this)}
    return held if name[0] == "." else list(getattr(held, name)())


@rule(GRIDS, "__getitem__")
def _picked(this: StandIn, key: Any) -> Any:
    return moved(operator.getitem, [this], ((key,), {}))


@rule(Kind.DATA_ARRAY, "__iter__", first=True)
def _each(this: Any) -> Any:
    return [this[k] for k in range(len(this))]


@rule(GRIDS, _MOVING, named=True)
def _moved(name: str, this: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("broadcast_like", "reindex_like"):
        args = blank(args)
    if name == "set_index" and this._kind is Kind.DATASET:
        raise Unfit  # a traced variable could become a coordinate
    return moved(Method(name), [this], (args, kwargs))


@rule(Kind.DATA_ARRAY, "sortby")
def _sorted(this: StandIn, variables: Any, ascending: bool = True) -> Any:
    return moved(Method("sortby"), [this], ((variables, ascending), {}))


@rule(Kind.DATA_ARRAY, ".T")
def _transposed(this: Any) -> Any:
    return this.transpose()


@rule((Kind.SERIES, Kind.FRAME), "to_xarray")
def _from_pandas(this: StandIn) -> Any:
    return moved(Method("to_xarray"), [this])


@rule(Kind.DATASET, "assign")
def _assign(this: StandIn, variables: Any = None, /, **named: Any) -> Any:
    given = {
        key: x(this) if callable(x) else x for key, x in {**(variables or {}), **named}.items()
    }
    return moved(Method("assign"), [this, given])


@rule("xarray", "concat")
def _concatenated(objs: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(kinds.xarray().concat, [objs], (args, kwargs))


@rule("xarray", "merge")
def _merged(objects: Any, **kwargs: Any) -> Any:
    return moved(kinds.xarray().merge, [objects], ((), kwargs))


@rule("xarray", "align broadcast", named=True)
def _aligned(name: str, *objects: Any, **kwargs: Any) -> Any:
    return moved(getattr(kinds.xarray(), name), objects, ((), kwargs))


@rule("xarray", "apply_ufunc")
def _apply_ufunc(func: Any, *args: Any, kwargs: Any = None) -> Any:
    """With no core dimensions, so that the function is elementwise."""
    args = tuple(aligned_grids(args, "exact"))
    grids = [x for x in args if is_stand_in(x, Kind.DATA_ARRAY)]
    if not grids or len(grids) != sum(map(is_stand_in, args)):
        raise Unfit
    model = labels_from(
        functools.partial(kinds.xarray().apply_ufunc, _broadcast_ones), *blank(grids)
    )
    dims = model.dims
    arrays = mapped(
        lambda x: along(x._column.values(), x.dims, dims) if is_stand_in(x) else x, args
    )
    result = as_array(func(*arrays, **(kwargs or {})))
    if result.shape != model._column.real_shape:
        raise ValueError("applied function returned data with an unexpected shape")
    return model._like(result)


def _broadcast_ones(*arrays: Any) -> Any:
    return np.ones(np.broadcast_shapes(*map(np.shape, arrays)))
