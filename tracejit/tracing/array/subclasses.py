"""Subclasses of `np.ndarray` that only add attributes and methods.

The parallel of such a class has `ArrayBase` in the place of `np.ndarray`. A rule gets the plain
array, and its result takes the subclass where NumPy's would, by the class's own hooks.
"""

from __future__ import annotations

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
_OPERATORS += ["__eq__", "__ne__"]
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


def _operator(self: ArrayBase, name: str, *others: Any) -> Any:
    array = plain_array(self)
    result = getattr(array, name)(*_unwrapped(others, []))
    return self if result is array else _after_ufunc(self, result)


def _conversion(self: ArrayBase, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(plain_array(self), name)(*args, **kwargs)


for _name in _OPERATORS:
    setattr(ArrayBase, _name, functools.partialmethod(_operator, _name))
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
    if not found or not isinstance(result, ArrayTracer):
        return result
    owner = getattr(function, "__self__", function)
    same = [x for x in found if plain_array(x) is result]
    if isinstance(owner, np.ufunc) or function is POWER_OPERATOR:
        return same[0] if same else _after_ufunc(found[0], result)
    if not _keeps_subclass(function, args, kwargs):
        return result
    return same[0] if same else viewed_as(type(found[0]), result, found[0])


def _after_ufunc(source: Any, result: Any) -> Any:
    return source.__array_wrap__(result, None, False) if isinstance(result, ArrayTracer) else result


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


def _keeps_subclass(function: Any, args: Any, kwargs: Any) -> bool:
    given, named = _replaced(
        (args, kwargs), lambda x: plain_array(x).example().view(_Probe), examples
    )
    try:
        with np.errstate(all="ignore"):
            return type(function(*given, **named)) is _Probe
    except Exception:  # zeros are outside its domain
        return False


def _remade(kind: type, array: Any, attributes: dict[str, Any]) -> Any:
    made = array.view(kind)
    vars(made).update(attributes)
    return made
