"""NumPy's masked arrays: a traced array and a traced mask, with the rules of `np.ma`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.labelled.arithmetic import OPERATORS, missing_in, operand, values
from tracejit.tracing.labelled.columns import Column, Unfit, usually
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.operations import as_data, rule
from tracejit.tracing.labelled.reductions import reduced, running
from tracejit.tracing.labelled.stand_in import COMPARISONS, Parts, StandIn, is_stand_in
from tracejit.tracing.libraries.proxies import original_of

MODULE = "numpy.ma"
_BOTH = Kind.MASKED, MODULE
_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
_FUNCTIONS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"}
_FUNCTIONS |= {"floor_divide": "floordiv", "mod": "mod", "power": "pow"}
_TESTS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_TESTS |= {"equal": "eq", "not_equal": "ne"}


def _is_tiny(a: Any, b: Any) -> Any:
    return abs(a) * np.finfo(float).tiny >= abs(b)


# Where each function is masked, though its operands are not.
_DOMAINS: dict[Any, Any] = {
    **dict.fromkeys([np.log, np.log2, np.log10], lambda x: x <= 0),
    **dict.fromkeys([np.arcsin, np.arccos], lambda x: abs(x) > 1),
    **dict.fromkeys([np.divide, np.floor_divide, np.remainder, np.fmod], _is_tiny),
    np.sqrt: lambda x: x < 0,
    np.arccosh: lambda x: x < 1,
    np.arctanh: lambda x: abs(x) > 1 - 1e-15,
}


def masked(data: Any, mask: Any, *models: Any, is_shared: bool = False) -> Any:
    """It has the fill value of the first model that is masked."""
    data = as_array(data)
    if not is_shared:
        mask = np.broadcast_to(as_array(False if mask is None else mask, bool), data.shape).copy()
    like = next((x for x in models if is_stand_in(x) and x.dtype == data.dtype), None)
    header = like._parts.header if like is not None else Datum((None, False))
    return StandIn(Kind.MASKED, None, Parts(Datum(None), header, [Column(data, mask)]))


def _result(data: Any, mask: Any, *models: Any) -> Any:
    """A single number is no masked array, but a scalar or else `np.ma.masked`."""
    if np.ndim(data):
        return masked(data, mask, *models)
    if mask is None or usually(~as_array(mask)):
        return as_array(data)[()]
    return Capture.current().library(np.ma.masked)


def split(item: Any) -> tuple[Any, Any]:
    """The data and the mask of anything that `np.ma` takes."""
    if is_stand_in(item) and item._kind is not Kind.MASKED:
        data = item._dense().filled()
    elif (column := operand(item)) is not None and missing_in([column]) is not None:
        return column.values(), column.missing
    else:
        data = as_array(values(column))
    return data, call(np.zeros, data.shape, bool)


def _operands(items: Any) -> tuple[list[Any], Any]:
    if any(is_stand_in(x) and x._kind is not Kind.MASKED for x in items):
        raise Unfit("beside a labelled object")
    operands = list(map(operand, items))
    mask = missing_in(operands)
    return list(map(values, operands)), as_array(False) if mask is None else mask


def _binary(name: str, left: Any, right: Any) -> Any:
    """Under the mask the result has the left operand's data. Python's numbers are not weak here."""
    if isinstance(left, np.generic) and name in _OPERATORS:  # a scalar does not defer to it
        return ufunc(next(key for key, x in OPERATORS.items() if x == name), left, right)
    given, mask = _operands([left, right])
    a, b = map(as_array, given) if name in _OPERATORS else given
    with np.errstate(all="ignore"):
        result = getattr(operator, name)(a, b)
    if name in ("eq", "ne"):
        result = np.where(
            mask, getattr(operator, name)(*(split(x)[1] for x in (left, right))), result
        )
    if name in ("truediv", "floordiv", "mod", "pow"):
        mask = mask | ~np.isfinite(result) | (name != "pow" and _is_tiny(a, b))
    if name in _OPERATORS:
        result = np.where(mask, a.astype(result.dtype), result)
    return _result(result, mask, left, right)


for _name in (*_OPERATORS, *COMPARISONS):
    rule(Kind.MASKED, f"__{_name}__", True)(functools.partial(_binary, _name))
    rule(Kind.MASKED, f"__r{_name}__", True)(lambda a, b, *, name=_name: _binary(name, b, a))
for _function, _name in _FUNCTIONS.items():
    rule(MODULE, _function, True)(functools.partial(_binary, _name))


def ufunc(function: Any, *operands: Any) -> Any:
    given, mask = _operands(operands)
    with np.errstate(all="ignore"):
        result = call(function, *given)
    if type(result) is tuple:
        raise Unfit("with two results")
    if function in _DOMAINS:
        is_outside = _DOMAINS[function](*map(as_array, given))
        filler = vars(np.ma.core)["ufunc_fills"][function]
        result = np.where(is_outside, filler[-1] if type(filler) is tuple else filler, result)
        mask = mask | is_outside
    return _result(result, mask, *operands)


_OTHERS: dict[str, Any] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_OTHERS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
for _name, _ufunc in _OTHERS.items():
    rule(Kind.MASKED, f"__{_name}__ __r{_name}__", True)(functools.partial(ufunc, _ufunc))


@rule(
    MODULE,
    "exp log log2 log10 sqrt sin cos tanh sinh cosh arcsin arccos arctan abs absolute",
    first=True,
    named=True,
)
def _elementary(name: str, a: Any) -> Any:
    function, (data, mask) = getattr(np, name), split(a)
    with np.errstate(all="ignore"):
        result = function(data)
    if function in _DOMAINS:
        mask = mask | ~np.isfinite(result) | _DOMAINS[function](data)
    return _result(np.where(mask, data.astype(result.dtype), result), mask, a)


@rule(MODULE, "array masked_array MaskedArray asarray asanyarray", first=True)
def _array(
    data: Any, mask: Any = None, dtype: Any = None, copy: bool = False, *, fill_value: Any = None
) -> Any:
    held, own = split(data)
    held = as_array(held, dtype)
    if mask is not None and mask is not np.ma.nomask:
        given = split(mask)[0].astype(bool, copy=copy)
        is_same = given.shape == held.shape and not is_stand_in(data)
        if given.size not in (1, held.size):
            raise Unfit("with a mask of another size")
        own = given if is_same else own | (given.reshape(held.shape if given.size > 1 else ()))
    result = masked(
        held.copy("K") if copy else held, own.copy() if copy else own, data, is_shared=True
    )
    if fill_value is not None:
        result._parts.header = Datum.of(tuple, [*as_data([fill_value], "np.ma.array"), False])
    return result


@rule(MODULE, "masked_where", first=True)
def _masked_where(condition: Any, a: Any) -> Any:
    (data, mask), (test, unknown) = split(a), split(condition)
    if test.shape not in ((), data.shape):
        raise Unfit("with a condition of another shape")
    return masked(data.copy("K"), mask | test.astype(bool) | unknown, a)


@rule(MODULE, "masked_invalid", first=True)
def _masked_invalid(a: Any) -> Any:
    return _masked_where(~np.isfinite(split(a)[0]), a)


@rule(MODULE, " ".join(f"masked_{name}" for name in _TESTS), first=True, named=True)
def _masked_if(name: str, x: Any, value: Any) -> Any:
    test = getattr(operator, _TESTS[name.removeprefix("masked_")])
    result = _masked_where(test(split(x)[0], value), x)
    if name == "masked_equal" and not (isinstance(value, Tracer) and value._has_derivative()):
        result._parts.header = Datum.of(tuple, [*as_data([value], name), False])
    return result


@rule(Kind.MASKED, ".data", first=True)
@rule(MODULE, "getdata", first=True)
def _data(a: Any) -> Any:
    _lend(a)
    return split(a)[0]


@rule(Kind.MASKED, ".mask")
@rule(MODULE, "getmask")
@rule(MODULE, "getmaskarray", first=True)
def _mask(a: Any) -> Any:
    _lend(a)
    return split(a)[1]


def _lend(a: Any) -> None:
    if is_stand_in(a, Kind.MASKED):
        a._column.lend()


@rule(_BOTH, "filled", first=True)
def _filled(a: Any, fill_value: Any = None) -> Any:
    data, mask = split(a)
    if fill_value is None and is_stand_in(a, Kind.MASKED):
        fill_value = a._parts.header.pinned()[0]
        fill_value = np.ma.default_fill_value(data.dtype) if fill_value is None else fill_value
    return (
        data
        if fill_value is None
        else np.where(mask, as_array(fill_value).astype(data.dtype), data)
    )


@rule(_BOTH, "compressed", first=True)
def _compressed(a: Any) -> Any:
    data, mask = split(a)
    return data[~mask]


@rule(_BOTH, "sum prod mean var std min max any all count median", first=True, named=True)
def _reduce(name: str, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    data, mask = split(a)
    result = reduced(name, data, mask, axis, ddof)
    lacks = np.sum(~mask, axis) <= (ddof if name in ("var", "std") else 0)
    if keepdims:
        axes = tuple(range(data.ndim)) if axis is None else axis
        result, lacks = np.expand_dims(result, axes), np.expand_dims(lacks, axes)
    return result if name == "count" else _result(result, lacks)


@rule(_BOTH, "cumsum cumprod", first=True, named=True)
def _running(name: str, a: Any, axis: Any = None) -> Any:
    data, mask = split(a) if axis is not None else (x.ravel() for x in split(a))
    return masked(running(name, data, mask, axis or 0), mask)


@rule(MODULE, "average", first=True)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    (data, mask), (given, unknown) = split(a), split(1.0 if weights is None else weights)
    if given.ndim == 1 and data.ndim > 1 and axis is not None:
        shape = [-1 if k == axis % data.ndim else 1 for k in range(data.ndim)]
        given, unknown = given.reshape(shape), unknown.reshape(shape)
    elif given.shape not in ((), data.shape):
        raise Unfit("with weights of another shape")
    mask = mask | unknown
    total = np.sum(np.where(mask, 0, given), axis)
    with np.errstate(all="ignore"):
        result = np.sum(np.where(mask, 0, data * given), axis) / total
    return _result(result, ~np.isfinite(result) if result.ndim else np.all(mask))


@rule(_BOTH, "dot", first=True)
def _dot(a: Any, b: Any) -> Any:
    (x, lacks_x), (y, lacks_y) = split(a), split(b)
    product = np.dot(np.where(lacks_x, 0, x), np.where(lacks_y, 0, y))
    return masked(product, ~np.dot(~lacks_x, ~lacks_y))


@rule(MODULE, "where", first=True)
def _where(condition: Any, x: Any, y: Any) -> Any:
    test, unknown = split(condition)
    test = np.where(unknown, False, test)
    (a, lacks_a), (b, lacks_b) = ((0, True) if _is_masked(z) else split(z) for z in (x, y))
    return masked(np.where(test, a, b), np.where(test, lacks_a, lacks_b) | unknown)


def _is_masked(item: Any) -> bool:
    return original_of(item) is np.ma.masked


@rule(MODULE, "concatenate stack vstack hstack column_stack", first=True, named=True)
def _joined(name: str, arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
    parts = zip(*map(split, arrays), strict=True)
    return masked(*(getattr(np, name)(part, *args, **kwargs) for part in parts))


@rule(
    Kind.MASKED,
    "reshape ravel flatten transpose squeeze swapaxes take repeat",
    first=True,
    named=True,
)
def _moved(name: str, this: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    data, mask = (getattr(x, name)(*args, **kwargs) for x in split(this))
    return masked(data, mask, this, is_shared=True) if data.ndim else _result(data, mask)


@rule(Kind.MASKED, ".T", first=True)
def _transposed(this: StandIn) -> Any:
    return _moved("transpose", this)


@rule(Kind.MASKED, "__getitem__", first=True)
def _picked(this: StandIn, key: Any) -> Any:
    data, mask = (x[key] for x in split(this))
    return (
        masked(data, mask, this, is_shared=True)
        if isinstance(data, ArrayTracer)
        else _result(data, mask)
    )


@rule(Kind.MASKED, "__iter__", first=True)
def _each(this: Any) -> Any:
    return [this[k] for k in range(len(this))]


@rule(Kind.MASKED, "astype round clip", first=True, named=True)
def _on_data(name: str, this: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_stand_in, args)):
        raise Unfit
    data, mask = split(this)
    return masked(getattr(data, name)(*args, **kwargs), mask, this)


@rule(MODULE, "diff", first=True)
@rule("numpy", "diff", first=True)
def _difference(a: Any, n: int = 1, axis: int = -1) -> Any:
    if not is_stand_in(a, Kind.MASKED):
        raise Unfit
    before = (slice(None),) * (axis % a.ndim)
    for _ in range(n):
        a = ufunc(np.subtract, a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


@rule(Kind.MASKED, "__setitem__=", first=True)
def _set(this: StandIn, opening: None, key: Any, value: Any) -> Any:
    if this._parts.header.pinned()[1]:
        raise Unfit("under a hard mask")
    data, mask = (x.copy() for x in split(this))
    if _is_masked(value):
        mask[key] = True
    else:
        data[key], mask[key] = split(value)
    return masked(data, mask, this)


@rule(Kind.MASKED, "__setattr__=", first=True)
def _set_attribute(this: StandIn, opening: None, name: str, value: Any) -> Any:
    parts = this._parts
    if parts.header.pinned()[1] or name not in ("mask", "fill_value"):
        raise Unfit
    if name == "mask":
        return masked(split(this)[0].copy(), split(value)[0], this)
    header = Datum.of(tuple, [*as_data([value], "fill_value"), False])
    return StandIn(Kind.MASKED, None, Parts(parts.coordinates, header, parts.columns))
