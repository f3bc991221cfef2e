"""Subclasses of `np.ndarray` that only add attributes and methods.

The parallel of such a class has `ArrayBase` in the place of `np.ndarray`. A rule gets the plain
array, and its result takes the subclass where NumPy's would, by the class's own hooks.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.tracing.array.coercion import as_array, examples
from tracejit.tracing.array.compounds import Subclassed
from tracejit.tracing.array.protocol import POWER_OPERATOR
from tracejit.tracing.array.registry import Rule, SubclassCalls, call
from tracejit.tracing.array.tracer import ArrayTracer

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
)
_OPERATORS = [f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")]
_OPERATORS += [f"__{name}__" for name in ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge")]
_OPERATORS += ["__eq__", "__ne__", "__divmod__", "__rdivmod__"]
_SETTABLE = ("dtype", "flat", "imag", "real", "shape", "strides")
_CONVERSIONS = ("array", "bool", "complex", "contains", "float", "format", "index", "int", "len")


def only_adds(kind: type) -> bool:
    """Whether the class leaves NumPy's arithmetic as it is."""
    names = (*_OPERATORS, "__array_function__", "__array_ufunc__")
    return all(getattr(kind, name) is getattr(np.ndarray, name) for name in names)


class ArrayBase(Subclassed):
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return viewed_as(cls, call(np.ndarray, *args, **kwargs), None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return _remade, (type(self), plain_array(self), dict(vars(self)))

    def __array_finalize__(self, source: Any) -> None:
        pass

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return viewed_as(type(self), array, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        if callable(member := getattr(np.ndarray, name)):
            return functools.partial(call, member, self)
        found = getattr(plain_array(self), name)
        return viewed_as(type(self), found, self) if isinstance(found, ArrayTracer) else found

    def __getitem__(self, key: Any) -> Any:
        return call(np.ndarray.__getitem__, self, key)

    def __setitem__(self, key: Any, item: Any) -> None:
        call(np.ndarray.__setitem__, self, key, item)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(plain_array(self))))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.copy(self)  # NumPy's too leaves the attributes to `__array_finalize__`


def _operator(self: ArrayBase, name: str, *others: Any) -> Any:
    array, found = plain_array(self), [self]
    result = getattr(array, name)(*_unwrapped(others, found))
    return (
        self
        if result is array
        else _after_ufunc(found[::-1] if name[:3] == "__r" else found, result)
    )


def _attribute(name: str) -> property:
    """One of the array's own, which a store must not hide."""
    return property(
        lambda self: ArrayBase.__getattr__(self, name),
        lambda self, item: setattr(plain_array(self), name, _unwrapped(item, [])),
    )


def _conversion(self: ArrayBase, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(plain_array(self), name)(*args, **kwargs)


for _name in _OPERATORS:
    setattr(ArrayBase, _name, functools.partialmethod(_operator, _name))
for _name in _SETTABLE:
    setattr(ArrayBase, _name, _attribute(_name))
for _name in _CONVERSIONS:
    setattr(ArrayBase, f"__{_name}__", functools.partialmethod(_conversion, f"__{_name}__"))


def plain_array(item: Subclassed) -> ArrayTracer:
    return object.__getattribute__(item, "_array")


def viewed_as(kind: Any, array: Any, source: Any) -> Any:
    made = object.__new__(kind)
    object.__setattr__(made, "_array", as_array(array))
    made.__array_finalize__(source)
    return made


class Unwrapping(SubclassCalls):
    def adapt(self, function: Any, rule: Rule) -> Rule:
        return functools.partial(_apply, function, rule)


def _apply(function: Any, rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    found: list[Any] = []
    given, named = _unwrapped((args, kwargs), found)
    if function is np.ndarray.view:
        kinds = [x for x in (*args[1:], *kwargs.values()) if isinstance(x, type)]
        if kinds and issubclass(kinds[-1], ArrayBase):
            return viewed_as(kinds[-1], rule(given[0]), args[0])
    result = rule(*given, **named)
    if not found or not any(isinstance(x, ArrayTracer) for x in _parts(result)):
        return result
    if isinstance(getattr(function, "__self__", function), np.ufunc) or function is POWER_OPERATOR:
        return _after_ufunc(found, result, _parts(kwargs.get("out")) + list(args[1:]))
    probed, source = _parts(_probed(function, args, kwargs)), _foremost(found)
    keeps = iter(type(x) is _Probe for x in probed * len(_parts(result)))

    def subclassed(x: Any) -> Any:
        same = [y for y in found if plain_array(y) is x]
        if not next(keeps, False) or not isinstance(x, ArrayTracer):
            return x.view() if same else x  # which has a shape of its own
        return same[0] if same else viewed_as(type(source), x, source)

    return _each(subclassed, result)


def _after_ufunc(found: list[Any], result: Any, outputs: Sequence[Any] = ()) -> Any:
    def wrapped(x: Any) -> Any:
        same = [y for y in found if plain_array(y) is x] + [y for y in outputs if y is x]
        if same or not isinstance(x, ArrayTracer):
            return same[0] if same else x
        return _foremost(found).__array_wrap__(x, None, False)

    return _each(wrapped, result)


def _foremost(found: list[Any]) -> Any:
    return max(found, key=lambda x: getattr(x, "__array_priority__", 0))


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _each(change: Callable[[Any], Any], result: Any) -> Any:
    if not isinstance(result, list | tuple):
        return change(result)
    return getattr(type(result), "_make", type(result))(map(change, result))


def _unwrapped(item: Any, found: list[Any]) -> Any:
    """With plain arrays in it. The objects that they were of are added to `found`."""

    def plain(x: Any) -> Any:
        found.append(x)
        return plain_array(x)

    return _replaced(item, plain, lambda x: x)


def _replaced(item: Any, subclassed: Callable[[Any], Any], other: Callable[[Any], Any]) -> Any:
    if issubclass(type(item), Subclassed):
        return subclassed(item)
    if type(item) not in (list, tuple, dict):
        return other(item)
    old = item.values() if type(item) is dict else item
    new = [_replaced(x, subclassed, other) for x in old]
    if all(map(operator.is_, old, new)):
        return item
    return dict(zip(item, new, strict=True)) if type(item) is dict else type(item)(new)


class _Probe(np.ndarray):
    """A subclass with no hooks, to see which of NumPy's functions keep one."""


def _probed(function: Any, args: Any, kwargs: Any) -> Any:
    """What NumPy gives for zeros, or failing that for identity matrices."""

    def regular(x: Any) -> Any:
        is_matrix = isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind in "fc"
        return x + np.eye(*x.shape[-2:], dtype=x.dtype) if is_matrix else x

    zeros = _replaced((args, kwargs), lambda x: plain_array(x).example().view(_Probe), examples)
    for change in (lambda x: x, regular):
        given, named = _replaced(zeros, change, change)
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            return function(*given, **named)
    return None


def _remade(kind: type, array: Any, attributes: dict[str, Any]) -> Any:
    made = array.view(kind)
    vars(made).update(attributes)
    return made
