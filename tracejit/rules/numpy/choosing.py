"""Choosing elements by conditions or by indices, and applying the user's functions to parts."""

import functools
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.primitive import BOOL
from tracejit.rules.numpy.indexing import wrapped_indices
from tracejit.rules.numpy.overlaps import may_overlap, require_masked_reads_first
from tracejit.tracing.array import (
    ArrayTracer,
    as_array,
    call,
    deliver,
    result_type,
    rule,
    to_value,
    wrap,
)
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import destination, examples, operand, require
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.orders import strides_for
from tracejit.tracing.array.registry import ABSENT
from tracejit.tracing.array.tracer import is_python_number

borrow(np.take_along_axis, np.put_along_axis, np.flatnonzero, np.argwhere)


@functools.cache
def _wraps_integers(function: Any) -> bool:
    """Whether this release wraps a Python int that the dtype cannot hold. A ufunc raises."""
    small = np.int8(0)
    samples = {np.where: (True, small, 300), np.choose: (0, [small, 300])}
    try:
        function(*samples.get(function, ([np.True_], [small], 300)))
    except OverflowError:
        return False
    return True


def _choice(function: Any, x: Any, dtype: np.dtype[Any]) -> ArrayTracer:
    is_word = is_python_number(x) and np.asarray(examples(x)).dtype != object
    if dtype.kind in "iu" and is_word and _wraps_integers(function):
        return ArrayTracer(ops.convert(to_value(x), dtype))
    return as_array(x, dtype)


@rule(np.where)
@keeps_masks
def where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    if x is ABSENT:
        return call(np.nonzero, condition)
    if y is ABSENT:
        raise ValueError("either both or neither of x and y should be given")
    operands = [operand(item) for item in (condition, x, y)]
    dtype = result_type(*operands[1:])
    choices = [_choice(np.where, item, dtype).value for item in operands[1:]]
    value = ops.apply("where", to_value(operands[0], BOOL), *choices)
    return ArrayTracer(value, strides_for("K", value.shape, operands))


@rule(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    dtype = result_type(*choicelist, default)
    for choice in filter(is_python_number, choicelist):  # for NumPy's errors of casting
        np.select([np.True_], [examples(choice)], dtype.type(0))
    result = _choice(np.select, default, dtype)
    for condition, choice in list(zip(map(as_array, condlist), choicelist, strict=True))[::-1]:
        if condition.dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        result = call(np.where, condition, _choice(np.select, choice, dtype), result)
    return result


@rule(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    if np.isscalar(condlist) or (x.ndim and not isinstance(condlist[0], list | np.ndarray)):
        condlist = [condlist]
    conditions = [as_array(condition, bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(as_array(~call(np.any, conditions, 0)))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    result = np.zeros_like(x)
    points, target = np.atleast_1d(x, result)
    for condition, piece in zip(map(np.atleast_1d, conditions), funclist, strict=True):
        target[condition] = piece(points[condition], *args, **kw) if callable(piece) else piece
    return result


@rule(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    count = len(choices)
    if not count:
        raise ValueError("0-length sequence.")
    index = wrapped_indices(as_array(a), count, mode)
    require((index >= 0) & (index < count), "invalid entry in choice array")
    dtype = result_type(*choices)
    result = _choice(np.choose, choices[0], dtype)
    for k, choice in enumerate(choices):
        result = call(np.where, index == k, _choice(np.choose, choice, dtype), result)
    return deliver(result[()], out, "unsafe")


@rule(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    x, keep = as_array(a), as_array(condition, bool)
    if keep.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    x = x.ravel() if axis is None else x
    if axis in (None, 0) and x.shape[:1] == keep.shape:
        return deliver(x[keep], out)
    return x.take(np.flatnonzero(keep), axis, out)


@rule(np.ndarray.compress)
def _compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@rule(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(as_array(condition).ravel(), arr)


def _mask_for(a: Any, mask: Any) -> Any:
    mask = as_array(mask, bool)
    if mask.size != destination(a).size:
        raise ValueError("mask and data must be the same size")
    return mask.reshape(a.shape)


@rule(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, new = _mask_for(a, mask), _cast_safely(values, a.dtype)
    if new.size:
        np.copyto(a, np.resize(new, a.shape) if new.ndim else new, where=mask)


@rule(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, new = _mask_for(arr, mask), _cast_safely(vals, arr.dtype).ravel()
    if not new.size:
        require(~mask, "Cannot insert from an empty array!")
        return
    if may_overlap(arr, new) and arr.flags.c_contiguous:  # NumPy copies any other
        require_masked_reads_first(arr, new, mask)
    turn = (np.cumsum(mask) - 1) % len(new)
    np.copyto(
        arr, wrap(ops.gather(new.value, [0], [to_value(turn)])).reshape(arr.shape), where=mask
    )


def _cast_safely(values: Any, dtype: Any) -> Any:
    is_array = isinstance(values, np.ndarray)
    if not is_array:
        return as_array(values, dtype)
    return as_array(values).astype(dtype, casting="safe", copy=False)
