"""Functions of NumPy and SciPy that are given labelled or masked objects."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer, find_rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import public_name
from tracejit.tracing.core.state import outside_trace
from tracejit.tracing.labelled import arithmetic, kinds, masked, reductions
from tracejit.tracing.labelled.alignment import shape_of
from tracejit.tracing.labelled.columns import Unfit
from tracejit.tracing.labelled.conversions import to_array
from tracejit.tracing.labelled.data import Datum, leaves, mapped
from tracejit.tracing.labelled.kinds import TABLES, Kind
from tracejit.tracing.labelled.operations import (
    RULES,
    Rule,
    lifted,
    perform,
    unwrapped,
)
from tracejit.tracing.labelled.stand_in import is_stand_in
from tracejit.tracing.libraries import policy

# NumPy hands these to the method of the same name, with its own defaults.
_DELEGATED = {
    **{
        getattr(np, name): name
        for name in ["sum", "prod", "mean", "std", "var", "min", "max", "any", "all"]
    },
    **{
        getattr(np, name): name
        for name in ["cumsum", "cumprod", "clip", "round", "argmin", "argmax"]
    },
    **{np.amin: "min", np.amax: "max", np.around: "round", np.squeeze: "squeeze"},
    **{np.transpose: "transpose", np.take: "take", np.repeat: "repeat", np.argsort: "argsort"},
}
_SIZES = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}


def call(function: Any, args: Any, kwargs: dict[str, Any], proceed: Any) -> Any:
    first = args[0] if args else None
    if function in _SIZES and is_stand_in(first) and len(args) == 1 and not kwargs:
        return getattr(first, _SIZES[function])
    if function in _DELEGATED and is_stand_in(first) and hasattr(first, _DELEGATED[function]):
        return _delegated(_DELEGATED[function], *args, **kwargs)
    if isinstance(function, np.ufunc) and kwargs.get("out") is not None:
        return _into(function, args, kwargs, proceed)
    if function is np.ndarray.__setitem__ or function is np.ndarray.__getitem__:
        return proceed(*as_arrays(args, True))
    rules = list(RULES.get((policy.package_of(function), getattr(function, "__name__", "")), []))
    if isinstance(function, np.ufunc):
        rules += [Rule(functools.partial(_ufunc, function), True)]
    is_pure = policy.treatment(function) is policy.Treatment.RUN and not policy.is_random(function)
    if not is_pure or _writes(function, kwargs):
        return proceed(*as_arrays(args, True), **as_arrays(kwargs, True))
    is_traceable = (
        find_rule(function) or not policy.is_function(function) or hasattr(function, "__self__")
    )
    if is_traceable or lifted(unwrapped((args, kwargs))) is None:
        rules += [Rule(functools.partial(_on_arrays, function, proceed), True)]
    return perform(public_name(function), function, rules, args, kwargs)


def _into(function: Any, args: Any, kwargs: dict[str, Any], proceed: Any) -> Any:
    """As `array += series` does, this writes into the array and gives a Series."""
    (out,) = kwargs["out"] if type(kwargs["out"]) is tuple else [kwargs["out"]]
    given = [x for x in args if is_stand_in(x)]
    if is_stand_in(out) or len(given) != 1 or given[0]._kind is Kind.OTHER:
        refuse(
            f"gives `out` to {public_name(function)} with labelled operands",
            "Use the result of the call.",
        )
    result = proceed(*as_arrays(args, True), **as_arrays(kwargs, True))
    is_kept = given[0]._kind in (*TABLES, Kind.INDEX) and shape_of(given[0]) == result.shape
    return given[0]._like(result) if is_kept else result


def _writes(function: Any, kwargs: dict[str, Any]) -> bool:
    names = ("at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask")
    return getattr(function, "__name__", "") in names or kwargs.get("out") is not None


def _delegated(name: str, this: Any, /, *args: Any, **kwargs: Any) -> Any:
    kwargs = {key: x for key, x in kwargs.items() if x is not None or key not in ("out", "dtype")}
    if name == "clip":
        bounds = [*args, None, None]
        low = kwargs.pop("a_min", kwargs.pop("min", bounds[0]))
        return this.clip(low, kwargs.pop("a_max", kwargs.pop("max", bounds[1])), **kwargs)
    if name in ("std", "var"):
        kwargs.setdefault("ddof", 0)
    if name in reductions.REDUCTIONS.split() or name.startswith("cum"):
        kwargs["axis"], args = args[0] if args else kwargs.get("axis"), args[1:]
        if (
            is_stand_in(this, Kind.FRAME)
            and kwargs["axis"] is None
            and not kinds.is_recent_pandas()
        ):
            kwargs["axis"] = None if name in ("mean", "min", "max", "any", "all") else 0
    return getattr(this, name)(*args, **kwargs)


def _ufunc(function: Any, *operands: Any) -> Any:
    owners = [x for x in operands if is_stand_in(x)]
    if any(x._kind is Kind.OTHER for x in owners) or not owners:
        raise Unfit
    if function is np.matmul and owners[0]._kind in TABLES:
        left, right = operands
        return left @ right if is_stand_in(left) else right.__rmatmul__(left)
    if function.signature or not find_rule(function):
        raise Unfit
    if all(x._kind is Kind.MASKED for x in owners):
        return masked.ufunc(function, *operands)
    return arithmetic.ufunc(function, *operands)


def as_arrays(item: Any, is_forced: bool = False) -> Any:
    def convert(x: Any) -> Any:
        if not is_stand_in(x):
            return x
        if is_forced:
            with contextlib.suppress(Unfit):
                return to_array("", x)
            return perform("numpy.asarray", np.asarray, [], [x], {})
        if x._kind is Kind.OTHER:
            raise Unfit
        return to_array("", x)

    return mapped(convert, item)


def _on_arrays(function: Any, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Most functions begin with np.asarray. A trial on samples shows whether this one does."""
    given = [x for x in leaves((args, kwargs)) if is_stand_in(x)]
    is_traced = lifted((args, kwargs)) is None
    arrays = as_arrays((args, kwargs), is_traced)
    if any(is_stand_in(x) for x in leaves(arrays)):
        raise Unfit
    trial = _trial(function, args, kwargs)
    if trial is _DIFFERS:
        raise Unfit("with labels or missing values, which it treats unlike an array's")
    result = proceed(*arrays[0], **arrays[1])
    kind = kinds.kind_of(trial)
    if kind is Kind.OTHER or not isinstance(result, Tracer):
        return result
    models = [x for x in given if x._kind is kind and shape_of(x) == result.shape]
    if not models or kind is Kind.MASKED:
        raise Unfit("and the labels of its result")
    if kind in TABLES and len(models) > 1:
        with contextlib.suppress(Unfit):
            first = arithmetic.elementwise(lambda *_: models[0]._dense(), models, "exact")
            return first._like(result)
        raise Unfit("with labels that differ")
    return models[0]._like(result)


_DIFFERS = object()


def _trial(function: Any, args: Any, kwargs: Any) -> Any:
    """What the function gives for samples, or `_DIFFERS` if their bare arrays give another."""
    if function in (np.asarray, np.array, np.dot, np.where, np.stack, np.column_stack):
        is_masked = any(is_stand_in(x, Kind.MASKED) for x in args)
        if not is_masked or function in (np.asarray, np.array):
            return None
    generator = np.random.default_rng(0)

    def numbers(shape: Any, dtype: Any) -> Any:
        return (
            generator.uniform(0.1, 0.9, shape).astype(dtype)
            if dtype.kind in "fc"
            else np.ones(shape, dtype)
        )

    def sample(x: Any) -> Any:
        if isinstance(x, Tracer):
            return x._from_concrete(np.asarray(numbers(x.shape, x.dtype)))
        if not is_stand_in(x):
            return mapped(lambda y: y.real if type(y) is Datum else y, lifted([x]))[0]
        arrays = []
        for column in x._parts.stored:
            dtype, has_mask = column.type
            array = np.asarray(numbers(column.shape, dtype))
            mask = np.arange(array.size).reshape(array.shape) == (
                1 if x._kind is Kind.MASKED else -1
            )
            arrays.append(kinds.with_mask(x._kind, array, mask) if has_mask else array)
        return x._built(arrays).real

    def bare(x: Any) -> Any:
        return x if kinds.kind_of(x) is Kind.OTHER else np.asarray(x)

    with warnings.catch_warnings(), np.errstate(all="ignore"), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        real = mapped(sample, (args, kwargs))
        result = outside_trace(function, *real[0], **real[1])
        plain = mapped(bare, real)
        expected = outside_trace(function, *plain[0], **plain[1])
        if isinstance(expected, np.ndarray | np.number):
            is_alike = np.shape(result) == np.shape(expected)
            if not (is_alike and np.allclose(result, expected, equal_nan=True)):
                return _DIFFERS
        return result
    return _DIFFERS if any(is_stand_in(x, Kind.MASKED) for x in leaves(args)) else None
