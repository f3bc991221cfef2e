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
from tracejit.tracing.labelled.alignment import are_equal, labels, shape_of
from tracejit.tracing.labelled.columns import Unfit, usually
from tracejit.tracing.labelled.conversions import to_array
from tracejit.tracing.labelled.data import Datum, leaves, mapped
from tracejit.tracing.labelled.kinds import TABLES, Kind
from tracejit.tracing.labelled.operations import (
    RULES,
    Rule,
    as_data,
    is_code,
    lift,
    lifted,
    perform,
    unwrapped,
)
from tracejit.tracing.labelled.snapshots import private_copy
from tracejit.tracing.labelled.stand_in import is_stand_in
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.policy import DRAWING_METHODS, Treatment

# NumPy hands these to the method of the same name, with its own defaults.
_METHODS = "sum prod mean std var min max any all cumsum cumprod clip round argmin argmax"
_METHODS += " argsort squeeze transpose take repeat"
_DELEGATED = {getattr(np, name): name for name in _METHODS.split()}
_DELEGATED |= {np.amin: "min", np.amax: "max", np.around: "round"}
# These are known to take only an object's array. The first ones do so even of a masked array.
_CONVERSIONS = np.asarray, np.array, np.ascontiguousarray
_ON_ARRAYS = np.dot, np.where, np.stack, np.column_stack, np.concatenate, np.bincount, np.interp
_SOLVERS = "fit", "interpolate", "linalg", "optimize", "signal"  # LAPACK complains aloud of NaN
_SIZES = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}


def call(function: Any, args: Any, kwargs: dict[str, Any], proceed: Any) -> Any:
    first = args[0] if args else None
    if function in _SIZES and is_stand_in(first) and len(args) == 1 and not kwargs:
        return getattr(first, _SIZES[function])
    if (
        function is np.asanyarray
        and is_stand_in(first, Kind.MASKED)
        and len(args) + len(kwargs) == 1
    ):
        return first
    if function in _DELEGATED and is_stand_in(first) and hasattr(first, _DELEGATED[function]):
        return _delegated(_DELEGATED[function], *args, **kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], {**kwargs, "out": tuple(args[function.nin :])}
    if isinstance(function, np.ufunc) and kwargs.get("out") is not None:
        return _into(function, args, kwargs, proceed)
    if function is np.ndarray.__setitem__ or function is np.ndarray.__getitem__:
        return proceed(*as_arrays(args, True))
    if any(map(is_code, (*args, *kwargs.values()))):  # what is nested is meant for that code
        convert = functools.partial(_as_array, is_forced=True)
        return proceed(*map(convert, args), **{key: convert(x) for key, x in kwargs.items()})
    name, is_pure = getattr(function, "__name__", ""), policy.treatment(function) is Treatment.RUN
    if (
        not is_pure
        or policy.is_random(function)
        or name in DRAWING_METHODS
        or _writes(name, kwargs)
    ):
        return proceed(*as_arrays(args, True), **as_arrays(kwargs, True))
    on_arrays = functools.partial(_on_arrays, function, proceed)
    if policy.may_draw(function, ()):  # so the script could not keep its result
        with contextlib.suppress(Unfit):
            return on_arrays(*unwrapped(args), **unwrapped(kwargs))
        args, kwargs = mapped(lambda x: _pinned(x, function), (args, kwargs))
        return proceed(*args, **kwargs)
    rules = list(RULES.get(("numpy", name), []))
    if isinstance(function, np.ufunc):
        rules += [Rule(functools.partial(_ufunc, function), True)]
    if find_rule(function) or lifted(unwrapped((args, kwargs))) is None:
        rules += [Rule(on_arrays, True)]
    return perform(public_name(function), function, rules, args, kwargs)


def _pinned(item: Any, function: Any) -> Any:
    if not is_stand_in(item):
        return item
    return private_copy(as_data([item], public_name(function))[0].pinned())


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


def _writes(name: str, kwargs: dict[str, Any]) -> bool:
    names = ("at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask")
    is_in_place = name == "nan_to_num" and kwargs.get("copy") is False
    return (
        name in names or is_in_place or kwargs.get("out") is not None or "overwrite_input" in kwargs
    )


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
    return mapped(functools.partial(_as_array, is_forced=is_forced), item)


def _as_array(item: Any, is_forced: bool) -> Any:
    """If it `is_forced`, what holds no numbers becomes a real array, under a guard."""
    if not is_stand_in(item):
        return item
    try:
        return to_array("", item)
    except Unfit:
        if not is_forced:
            raise
    array = perform("numpy.asarray", np.asarray, [], [item], {})
    return _pinned(array, np.asarray)


def _on_arrays(function: Any, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Most functions begin with np.asarray. A trial on samples shows whether this one does."""
    given = [x for x in leaves((args, kwargs)) if is_stand_in(x)]
    arrays = as_arrays((args, kwargs), lifted((args, kwargs)) is None)
    # These copy a mask that happens to fit the result, so are plain only where none is set.
    is_product = function in (np.dot, np.linalg.solve) and all(
        x._kind is Kind.MASKED for x in given
    )
    if is_product and all(usually(~masked.split(x)[1].any()) for x in given):
        product = proceed(*arrays[0], **arrays[1])
        return masked.masked(product, None, *given) if product.ndim else product
    trial = _trial(function, args, kwargs, given)
    result, kind = proceed(*arrays[0], **arrays[1]), kinds.kind_of(trial)
    if kind is Kind.OTHER or not isinstance(result, Tracer):
        return result
    models = [x for x in given if x._kind is kind and shape_of(x) == result.shape]
    is_aligned = kind not in TABLES or all(
        are_equal(labels(models[0], 0), labels(x, 0)) for x in models
    )
    if not models or kind is Kind.MASKED or not is_aligned:
        raise Unfit("and the labels of its result")
    return models[0]._like(result)


def _trial(function: Any, args: Any, kwargs: Any, given: list[Any]) -> Any:
    """What the function gives for samples. It must give the same numbers for their bare arrays."""
    is_masked = any(x._kind is Kind.MASKED for x in given)
    if function in _CONVERSIONS or (function in _ON_ARRAYS and not is_masked):
        return None
    tables = [x for x in given if x._kind in TABLES]
    for other in tables[1:]:  # a trial with equal labels says nothing of others
        are_equal(labels(tables[0], 0), labels(other, 0))
    results = []
    is_solver = any(
        x in policy.module_of(function) + getattr(function, "__name__", "") for x in _SOLVERS
    )
    for has_gap in (False,) if is_solver else (True, False):
        try:
            samples = mapped(_Sampler(has_gap), (args, kwargs))
            result, expected = (_tried(function, *x) for x in (samples, mapped(_bare, samples)))
        except Exception:  # it takes only some values, or what is not data
            result = expected = None
        is_number = isinstance(expected, np.ndarray | np.number) and expected.dtype.kind in "biufc"
        is_alike = not is_number or (
            np.shape(result) == np.shape(expected) and np.allclose(result, expected, equal_nan=True)
        )
        if not is_alike or (is_masked and expected is None):
            raise Unfit("with labels or missing values, which it treats unlike an array's")
        results.append(result)
    return results[-1]


def _tried(function: Any, args: Any, kwargs: Any) -> Any:
    """Quietly, and with no lasting effect on NumPy's generator."""
    state = np.random.get_state()
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return outside_trace(function, *args, **kwargs)
    finally:
        np.random.set_state(state)


def _bare(item: Any) -> Any:
    return item if kinds.kind_of(item) is Kind.OTHER else np.asarray(item)


class _Sampler:
    """Gives a real object like an argument. With `has_gap`, a labelled one lacks a value."""

    def __init__(self, has_gap: bool) -> None:
        self._has_gap, self._generator = has_gap, np.random.default_rng(0)

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Tracer):
            return item._from_concrete(self._numbers(item.shape, item.dtype))
        if not is_stand_in(item):
            data = lift(item)
            return data.real if type(data) is Datum else data
        arrays = []
        for column in item._parts.stored:
            (dtype, has_mask), shape = column.type, column.shape
            array = self._numbers(shape, dtype)
            is_gap = (np.arange(array.size) == 0).reshape(shape) & (
                self._has_gap or item._kind is Kind.MASKED
            )
            if not has_mask and dtype.kind == "f":
                array[is_gap] = np.nan
            arrays.append(kinds.with_mask(item._kind, array, is_gap) if has_mask else array)
        return item._built(arrays).real

    def _numbers(self, shape: Any, dtype: Any) -> Any:
        is_float = dtype.kind in "fc"
        return np.array(
            self._generator.uniform(0.1, 0.9, shape) if is_float else np.ones(shape), dtype
        )
