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
from types import MethodType
from typing import Any, TypedDict, Unpack

import numpy as np

from tracejit.api.cache import Cache, CacheInfo
from tracejit.api.report import Report, explain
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
        self._options: dict[str, Any] = {
            "static_argnums": _several(options.get("static_argnums"), int, "static_argnums"),
            "static_argnames": _several(options.get("static_argnames"), str, "static_argnames"),
            "backend": options.get("backend"),
        }
        if options.get("backend") is not None:
            find_backend(str(options["backend"]))
        if active_trace():
            self.__call__ = self._inline
            self.__wrapped__ = function
            return
        functools.update_wrapper(self, function, updated=())
        self._cache = Cache(
            self._describe, functools.partial(setattr, self, "__call__"), options.get("backend")
        )

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What a call with these arguments compiles to. The function's effects do not happen."""
        return explain(self._describe(args, kwargs), self._cache)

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
        """A decorated function has lost its name to the decorator's result, and is found by it."""
        named = sys.modules.get(getattr(self, "__module__", ""))
        path = getattr(self, "__qualname__", "?")
        for name in path.split("."):
            named = getattr(named, name, None)
        if named is self:
            return path
        is_wrapped = getattr(named, "_function", None) is self._function
        function = named if is_wrapped else self._function
        state = {"_is_method": self._is_method}
        return _restore, (type(self), function, is_wrapped, self._transform, self._options), state

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', None) or self._function!r}>"

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        """The call of a function that was made or mirrored inside a trace, and is part of it."""
        if self._is_method:
            return self._transform(self._function.__get__(args[0]), *args[1:], **kwargs)
        return self._transform(self._function, *args, **kwargs)

    def _like(self, function: Any, transform: Transform | None = None) -> Any:
        return _restore(type(self), function, False, transform or self._transform, self._options)

    @cached_property
    def _method(self) -> Compiled:
        method = self._like(self._function)
        method._is_method = True
        return method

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
            if key in static and isinstance(item, np.ndarray):
                if not skipped:
                    raise TypeError(f"static arguments must be hashable, and {key!r} is an array")
                static.remove(key)  # the numbers were meant to count `self`; nothing needs them
        return Call(self._function, self._transform, args, kwargs, names, static, self._is_method)


class Bound(functools.partial[Any]):
    """A compiled method and its object."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.func, name)
        if name == "explain" or isinstance(found, Compiled):
            return Bound(found, *self.args)
        return found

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


def _restore(
    kind: type[Compiled], function: Any, unwrap: bool, transform: Transform, options: Any
) -> Compiled:
    compiled = object.__new__(kind)
    Compiled.__init__(compiled, function._function if unwrap else function, transform, **options)
    return compiled


def _several(given: Any, kind: type, name: str) -> tuple[Any, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = tuple(given)
    else:
        items = () if given is None else (given,)
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(f"{name} must be one {kind.__name__} or several, not {given!r}")
    return items
