"""A compiled function: a transform of a user's function, traced and compiled for each signature.

A transform is a picklable callable. It is called as `transform(function, *args, **kwargs)` inside a
trace, with the function's private clone and with tracers, and returns what the caller should get.
It may have a method `showing_nans`, which takes its place under TRACEJIT_DEBUG_NANS.
"""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import numpy as np

from tracejit.api.wrappers import Wrapper, positional_names, require_function, signature_of
from tracejit.dispatch.cache import Cache, CacheInfo, weakly
from tracejit.dispatch.report import Report, explain
from tracejit.ops.devices import is_device_type
from tracejit.runtime.backends import find_backend
from tracejit.tracing.core.state import active_trace, outside_trace
from tracejit.tracing.recording import Call, Transform

Takes = ParamSpec("Takes")
Gives = TypeVar("Gives", covariant=True)

_NO_FUNCTION = ()


class Options(TypedDict, total=False):
    static_argnums: int | Iterable[int] | None
    static_argnames: str | Iterable[str] | None
    backend: str | None


class Compiled(Wrapper, Generic[Takes, Gives]):
    """As a method, it is a second `Compiled` whose argument numbers do not count `self`.

    A transform that needs no function of the user's is given `()` for one.
    """

    if TYPE_CHECKING:
        __name__: str
        __qualname__: str
        __wrapped__: Callable[..., Any]

        def __call__(self, *args: Takes.args, **kwargs: Takes.kwargs) -> Gives: ...

    else:
        # Python finds a slot named __call__ as it would a method, and calls what the instance
        # keeps there. So a call goes straight to the generated code of the variant that ran last.
        # The cache is in a slot because `functools.wraps` copies the dict to a user's decorator.
        __slots__ = ("__call__", "__dict__", "__weakref__", "_cache")

    def __init__(
        self: Compiled[Any, Any],
        function: Any,
        transform: Transform = operator.call,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(function, classmethod) and function is not _NO_FUNCTION:
            require_function(function)
        self._restore(function, transform, _checked(options), False)
        self._check_static()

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

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., Gives]: ...

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if isinstance(self._function, classmethod):
            instance = owner or type(instance)
        return self if instance is None or not self._binds else Bound(self._method, instance)

    def __mirror__(self, read: Callable[..., Any]) -> Any:
        holds_code = hasattr(self._transform, "__mirror__")
        function, transform = read("_function"), read("_transform", compare=not holds_code)
        return _build(type(self), function, transform, self._options, read("_is_method"))

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', None) or repr(self._function)}>"

    def _state(self) -> tuple[Any, ...]:
        return self._function, self._transform, self._options, self._is_method

    def _restore(self, *state: Any) -> None:
        self._function, self._transform, self._options, self._is_method = state
        kind = type(self._function)
        self._binds = hasattr(kind, "__get__") and kind is not MethodType
        functools.update_wrapper(self, self._function, updated=())
        enter = functools.partial(setattr, weakref.proxy(self), "__call__")
        if active_trace():
            enter(self._inline)
        else:
            self._cache = Cache(weakly(self._describe), enter, self._options["backend"])

    def _follow(self, new: Any) -> None:
        super()._follow(new)
        vars(self).pop("_names", None)
        for name in ("_method", "grad", "value_and_grad"):
            if name in vars(self):
                vars(self)[name]._follow(getattr(new, name))

    def _relative(
        self, kind: type[Any], function: Any, transform: Transform, is_method: bool
    ) -> Any:
        """One that this one will keep. If this one has a cache it needs one, even in a trace."""
        call = outside_trace if hasattr(self, "_cache") else operator.call
        return call(_build, kind, function, transform, self._options, is_method)

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        """The call of a function that was made or mirrored inside a trace, and is part of it."""
        if self._is_method:
            return self._transform(self._function.__get__(args[0]), *args[1:], **kwargs)
        return self._transform(self._function, *args, **kwargs)

    @cached_property
    def _method(self) -> Compiled[..., Gives]:
        is_of_class = isinstance(self._function, classmethod)
        function = self._function.__func__ if is_of_class else self._function
        return self._relative(type(self), function, self._transform, is_method=True)

    @cached_property
    def _names(self) -> list[str]:
        return positional_names(self)

    def _check_static(self) -> None:
        numbers, names = self._options["static_argnums"], self._options["static_argnames"]
        if not (numbers or names):
            return
        parameters, count = signature_of(self).parameters, len(self._names)
        kinds = {parameter.kind for parameter in parameters.values()}
        unknown: list[object] = []
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [number for number in numbers if not -count <= number < count]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += [name for name in names if name not in parameters]
        if unknown:
            raise ValueError(f"the function has no parameter {unknown[0]!r} to make static")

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


class Decorator(Protocol):
    """What a transform returns when it is given only options."""

    def __call__(self, fun: Callable[Takes, Gives], /) -> Compiled[Takes, Gives]: ...


class Bound(functools.partial[Any]):
    """A compiled method and its object."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __repr__(self) -> str:
        return f"<{repr(self.func)[1:-1]} of {self.__self__!r}>"

    def _member(self, name: str) -> Bound:
        return Bound(getattr(self.func, name), *self.args)

    __doc__ = property(lambda self: self.func.__doc__)
    __self__ = property(lambda self: self.args[0])
    explain = property(lambda self: self._member("explain"))
    to_numba = property(lambda self: self._member("to_numba"))
    grad = property(lambda self: self._member("grad"))
    value_and_grad = property(lambda self: self._member("value_and_grad"))

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(MethodType(self.func, *self.args))

    def __mirror__(self, read: Callable[[str], Any]) -> Any:
        return Bound(read("func"), *read("args"))


def _build(kind: type[Compiled[..., Any]], *state: Any) -> Compiled[..., Any]:
    compiled = object.__new__(kind)
    compiled._restore(*state)
    return compiled


def _checked(options: Options) -> dict[str, Any]:
    """Every option, with those for static arguments as tuples."""
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (backend := options.get("backend")) is not None:
        find_backend(backend)
    numbers, names = options.get("static_argnums"), options.get("static_argnames")
    return {
        "static_argnums": _several(numbers, int | np.integer, "static_argnums must be one int"),
        "static_argnames": _several(names, str, "static_argnames must be one string"),
        "backend": backend,
    }


def _several(given: Any, kind: Any, demand: str) -> tuple[Any, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = tuple(given)
    else:
        items = () if given is None else (given,)
    if not all(isinstance(item, kind) and not isinstance(item, bool) for item in items):
        raise TypeError(f"{demand} or several, not {given!r}")
    return items
