"""Composites made from NumPy's and SciPy's own Python code.

Many library functions only arrange calls to others. A private copy of such a function, whose
globals lead to the rules, traces with the library's exact keywords, errors and views. A branch on
contents becomes a guard. So borrow only code whose branches are on shapes and options, or raise:
a short cut for special values, such as zeros or even spacing, would lose a derivative.
"""

import builtins
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tracejit.tracing.array.coercion import as_array, result_type
from tracejit.tracing.array.registry import Rule, call, find_rule, rule
from tracejit.tracing.core.cloning import clone

_LIBRARIES = ("numpy", "scipy")
# For the libraries' private helpers, which go by name since they move between releases.
_HELPERS: dict[str, Any] = {}
_CLASSES: dict[type, type] = {}
# By class, what makes the twin that borrowed code gets for an object such as `stats.norm`.
TWINS: dict[type, Callable[[Any], Any]] = {}


def borrow(*functions: Any) -> None:
    """Trace each of `functions` through its own code."""
    for function in functions:
        rule(function)(borrowed(function))


@functools.cache
def borrowed(function: Any) -> Rule:
    """A copy of a library's Python function that works on tracers."""
    source = getattr(function, "_implementation", function)
    return clone(source, _Globals(source.__globals__))


def borrowed_class(original: type) -> Any:
    """A subclass whose methods are all borrowed. Borrowed code sees it in the original's place."""
    if original not in _CLASSES:
        members = {k: x for base in original.__mro__[-2::-1] for k, x in vars(base).items()}
        copies = {k: copy for k, x in members.items() if (copy := _borrowed_member(x)) is not x}
        _CLASSES[original] = type(original)(
            original.__name__, (original,), {**copies, "__module__": __name__}
        )
    return _CLASSES[original]


def helper(*names: str) -> Callable[[Any], Any]:
    """Register what borrowed code gets in place of the libraries' helpers of these names."""

    def register(replacement: Any) -> Any:
        _HELPERS.update(dict.fromkeys(names, replacement))
        return replacement

    return register


def _borrowed_member(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_mirror("", member.__func__))
    if isinstance(member, property):
        return property(_mirror("", member.fget), _mirror("", member.fset))
    return borrowed(member) if _is_library_code(member) else member


def _is_library_code(item: Any) -> bool:
    return isinstance(item, FunctionType) and item.__globals__["__name__"].startswith(_LIBRARIES)


def _mirror(name: str, item: Any) -> Any:
    if name in _HELPERS:
        return _HELPERS[name]
    if type(item) in TWINS:
        return TWINS[type(item)](item)
    if isinstance(item, ModuleType):
        return _Module(item) if item.__name__.startswith(_LIBRARIES) else item
    if isinstance(item, type):
        return _CLASSES.get(item, item)
    is_function = callable(item) and hasattr(item, "__name__")
    if not is_function or isinstance(item, np.ufunc):  # a ufunc finds its rule by itself
        return item
    public = vars(np).get(item.__name__)
    if getattr(public, "_implementation", None) is item:  # NumPy skips its own dispatch at times
        item = public
    if find_rule(item):
        return functools.partial(call, item)
    return borrowed(item) if _is_library_code(getattr(item, "_implementation", item)) else item


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__(
            __builtins__=builtins,
            __name__=original["__name__"],
            __package__=original.get("__package__"),
        )
        self._original = original

    def __missing__(self, name: str) -> Any:
        return _mirror(name, self._original[name])


class _Module:
    def __init__(self, original: ModuleType) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return _mirror(name, getattr(self._original, name))


@helper("array_namespace")
def _array_namespace(*arrays: Any) -> _Module:
    return _Module(np)


@helper("_array_converter")
class _ArrayConverter:
    """NumPy's is written in C. It converts arguments, and gives results their subclass back."""

    def __init__(self, *items: Any) -> None:
        self._items = items
        self.scalar_input = tuple(np.isscalar(item) for item in items)

    def __getitem__(self, index: int) -> Any:
        return as_array(self._items[index])

    def __iter__(self) -> Iterator[Any]:
        return map(as_array, self._items)

    def as_arrays(self, **options: Any) -> tuple[Any, ...]:
        return tuple(self)

    def result_type(self, ensure_inexact: bool = False) -> np.dtype[Any]:
        return result_type(*self._items, *[0.0] * ensure_inexact)

    def wrap(self, result: Any, to_scalar: bool | None = None) -> Any:
        scalar = all(self.scalar_input) if to_scalar is None else to_scalar
        return result[()] if scalar and not result.ndim else result
