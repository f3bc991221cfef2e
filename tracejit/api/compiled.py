"""A compiled function: a transform of a user's function, traced and compiled for each signature.

A transform is a picklable callable. It is called as `transform(function, *args, **kwargs)` inside a
trace, with the function's private clone and with tracers, and returns what the caller should get.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, TypedDict, Unpack

import numpy as np

from tracejit.api.cache import Cache, CacheInfo
from tracejit.api.report import Report, explain
from tracejit.ops.devices import is_device_type
from tracejit.runtime.backends import find_backend
from tracejit.tracing.recording import Call, Transform
from tracejit.tracing.state import active_trace


class Options(TypedDict, total=False):
    static_argnums: int | Iterable[int] | None
    static_argnames: str | Iterable[str] | None
    backend: str | None


class Compiled:
    """As a method, it is a second `Compiled` whose argument numbers do not count `self`."""

    # Python finds a slot named __call__ as it would a method, and calls what the instance keeps
    # there. So a call goes straight to the generated code of the variant that ran last.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self, function: Any, transform: Transform = operator.call, **options: Unpack[Options]
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not callable(function) and not isinstance(function, tuple | staticmethod | classmethod):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        self._is_method = False
        self._binds = hasattr(type(function), "__get__") and type(function) is not MethodType
        self._function, self._transform = function, transform
        numbers = _several(options.get("static_argnums"), int, "static_argnums")
        names = _several(options.get("static_argnames"), str, "static_argnames")
        backend = options.get("backend")
        self._options: Any = {
            "static_argnums": numbers,
            "static_argnames": names,
            "backend": backend,
        }
        if backend is not None:
            find_backend(backend)
        functools.update_wrapper(self, function, updated=())
        if active_trace():
            self.__call__ = self._inline
            return
        if numbers or names:
            _check_static(function, numbers, names)
        self._cache = Cache(self._describe, functools.partial(setattr, self, "__call__"), backend)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What a call with these arguments compiles to. The function's effects do not happen."""
        return explain(self._describe(args, kwargs), self._cache)

    def to_numba(self, /, *args: Any) -> Callable[..., Any]:
        """The step for arguments like these, as a function that `numba.njit` code can call."""
        from tracejit.api.to_numba import to_numba  # imports Numba

        return to_numba(self._describe(args, {}))

    def cache_info(self) -> CacheInfo:
        return self._cache.info()

    def cache_clear(self) -> None:
        self._cache.clear()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not self._binds else Bound(self._method, instance)

    def __mirror__(self, read: Callable[..., Any]) -> Any:
        holds_code = hasattr(self._transform, "__mirror__")
        inner = self._like(read("_function"), read("_transform", compare=not holds_code))
        inner._is_method = read("_is_method")
        return inner

    def __reduce__(self) -> Any:
        owner = _owner(self._function)
        function = owner._alias if owner else self._function
        return _unpickle, (type(self), function, self._transform, self._options, self._is_method)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', None) or self._function!r}>"

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        """The call of a function that was made or mirrored inside a trace, and is part of it."""
        if self._is_method:
            return self._transform(self._function.__get__(args[0]), *args[1:], **kwargs)
        return self._transform(self._function, *args, **kwargs)

    def _like(self, function: Any, transform: Transform | None = None) -> Any:
        return _build(type(self), function, transform or self._transform, self._options)

    @cached_property
    def _method(self) -> Compiled:
        method = self._like(self._function)
        method._is_method = True
        return method

    @cached_property
    def _alias(self) -> FunctionType:
        """A decorated function under a name by which pickle can find it."""
        function = self._function
        alias = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        functools.update_wrapper(alias, function)
        del alias.__wrapped__  # type: ignore[attr-defined]
        alias.__kwdefaults__, alias.__qualname__ = (
            function.__kwdefaults__,
            f"{function.__qualname__}._alias",
        )
        return alias

    @cached_property
    def _names(self) -> list[str]:
        return positional_names(self._function)

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        names, skipped = self._names, int(self._is_method)
        positions = [
            k + skipped if k >= 0 else k + len(args) for k in self._options["static_argnums"]
        ]
        keywords = set(self._options["static_argnames"])
        static = {*positions, *keywords, *(names[k] for k in positions if 0 <= k < len(names))}
        static.update(k for k, name in enumerate(names) if name in keywords)
        for key, item in [*enumerate(args), *kwargs.items()]:
            if key in static and (isinstance(item, np.ndarray) or is_device_type(type(item))):
                if not skipped:
                    raise TypeError(f"static arguments must be hashable, and {key!r} is an array")
                static.remove(key)  # the numbers were meant to count `self`; nothing needs them
        return Call(self._function, self._transform, args, kwargs, names, static, self._is_method)


class Bound(functools.partial[Any]):
    """A compiled method and its object."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def _member(self, name: str) -> Bound:
        return Bound(getattr(self.func, name), *self.args)

    explain = property(lambda self: self._member("explain"))
    to_numba = property(lambda self: self._member("to_numba"))
    grad = property(lambda self: self._member("grad"))
    value_and_grad = property(lambda self: self._member("value_and_grad"))

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(MethodType(self.func, *self.args))

    def __mirror__(self, read: Callable[[str], Any]) -> Any:
        return Bound(read("func"), *read("args"))


def positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _build(kind: type[Compiled], function: Any, transform: Transform, options: Any) -> Compiled:
    compiled = object.__new__(kind)
    Compiled.__init__(compiled, function, transform, **options)
    return compiled


def _owner(function: Any) -> Compiled | None:
    """The compiled function that took the name of `function`, or of its alias, by decorating it."""
    if type(function) is not FunctionType:
        return None
    named = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix("._alias").split("."):
        named = getattr(named, name, None)
    if isinstance(named, Compiled) and function in (named._function, vars(named).get("_alias")):
        return named
    return None


def _unpickle(
    kind: type[Compiled], function: Any, transform: Transform, options: Any, is_method: bool
) -> Compiled:
    if owner := _owner(function):
        function, found = owner._function, (type(owner), owner._transform, owner._options, False)
        if found == (kind, transform, options, is_method):
            return owner  # with its cache, which a pool's worker then keeps from task to task
    compiled = _build(kind, function, transform, options)
    compiled._is_method = is_method
    return compiled


def _check_static(function: Any, numbers: tuple[int, ...], names: tuple[str, ...]) -> None:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return
    kinds, count = {p.kind for p in parameters.values()}, len(positional_names(function))
    unknown: list[object] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [number for number in numbers if not -count <= number < count]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in names if name not in parameters]
    if unknown:
        raise ValueError(f"the function has no parameter {unknown[0]!r} to make static")


def _several(given: Any, kind: type, name: str) -> tuple[Any, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = tuple(given)
    else:
        items = () if given is None else (given,)
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(f"{name} must be one {kind.__name__} or several, not {given!r}")
    return items
