"""Proxies for libraries' modules, functions, classes and objects.

A proxy passes on what is done to it: a call goes to `library_calls`, and an attribute comes back
mirrored. It claims its original's class, and equals it, so most tests of type and identity hold.
"""

from __future__ import annotations

import copy
import inspect
import operator
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from tracejit.ir import Builder
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.array.subclasses import ArrayBase
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.policy import DRAWING_METHODS

_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or")
IN_PLACE = [f"__i{name}__" for name in _ARITHMETIC]
_BINARY = [*IN_PLACE, *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r"))]
_OTHERS = ("neg", "abs", "lt", "le", "gt", "ge", "getitem", "setitem", "contains", "len", "iter")
_SPECIAL = [*_BINARY, *(f"__{name}__" for name in (*_OTHERS, "enter", "exit"))]


class Foreign:
    """Stands for `_original`. `_place` is None unless it belongs to the user, and so may change.

    `_is_made` says that a library made it in this trace, and `_home` is the builder that was open
    then, or None if it shares memory with an older object. `_mirrors` is by attribute.

    Its own members begin with an underscore so as not to hide the original's. The other modules of
    this folder use them.
    """

    __array_ufunc__ = None  # NumPy scalars on the left defer to the reflected operators
    _capture: Capture
    _original: Any
    _place: Place | None
    _is_made = False
    _home: Builder | None = None
    _mirrors: dict[str, Any]

    def __init__(self, capture: Capture, original: Any, place: Place | None) -> None:
        vars(self).update(_capture=capture, _original=original, _place=place, _mirrors={})

    @staticmethod
    def of(capture: Capture, original: Any, place: Place | None) -> Foreign:
        if isinstance(original, Iterator):
            return ForeignIterator(capture, original, place)
        return (CallableForeign if callable(original) else Foreign)(capture, original, place)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array_") or name == "__wrapped__":
            raise AttributeError(name)
        return LibraryCalls.of(self._capture.trace).attribute(self, name)

    def _release(self) -> list[tuple[Any, Any]]:
        """Before the original leaves the trace, where no write into a tracer would reach it."""
        return LibraryCalls.of(self._capture.trace).release(self)

    def _ask(self, question: Any, *others: Any) -> Any:
        """`question(original, *others)`, which the script asks again if the answer may change."""
        libraries = LibraryCalls.of(self._capture.trace)
        if any(type(item) in PROXIES and item._place for item in (self, *others)):
            return libraries.read_again(question, (self, *others), {})
        if any(map(was_made_here, (self, *others))):
            return libraries.ask(question, (self, *others))
        return question(self._original, *map(original_of, others))

    def __setattr__(self, name: str, item: Any) -> None:
        if type(item) is ArrayTracer and getattr(self, name, None) is item:  # as `m.data *= 2` ends
            return
        original = self._original
        if self._is_made and isinstance(original, np.ma.MaskedArray | np.recarray):
            libraries = LibraryCalls.of(self._capture.trace)  # these set elements by attribute
            libraries.really_call(original.__setattr__, self, (name, item), {})
            return
        refuse(
            f"sets the attribute `{name}` of a library's object",
            "Do that outside the compiled function.",
        )

    def __eq__(self, other: Any) -> Any:
        if isinstance(self._original, np.ndarray):
            return self.__getattr__("__eq__")(other)
        return self._ask(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        if isinstance(self._original, np.ndarray):
            return self.__getattr__("__ne__")(other)
        return self._ask(operator.ne, other)

    def __hash__(self) -> int:
        return int(self._ask(hash)) if self._place else hash(self._original)

    def __bool__(self) -> bool:
        names = [name for name in ("__bool__", "__len__") if hasattr(self.__class__, name)]
        return bool(self.__getattr__(names[0])()) if names else True

    def __copy__(self) -> Any:
        return self._copied(copy.copy)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._copied(copy.deepcopy)

    def _copied(self, how: Any) -> Any:
        if self._place is not None:
            refuse(f"copies a library's {self.__class__.__name__}", "Copy it before the call.")
        return self._ask(how) if self._is_made else self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        converted = LibraryCalls.of(self._capture.trace).really_call(np.asarray, None, (self,), {})
        return np.array(original_of(converted), dtype)

    def __repr__(self) -> str:
        return self._ask(repr)

    def __str__(self) -> str:
        return self._ask(str)

    def __format__(self, specification: str) -> str:
        return self._ask(format, specification)


def _forward(name: str) -> Any:
    def method(self: Foreign, *args: Any, **kwargs: Any) -> Any:
        if hasattr(self.__class__, name):
            return self.__getattr__(name)(*args, **kwargs)
        if name in _BINARY:
            return NotImplemented
        raise TypeError(f"a {self.__class__.__name__} object has no method {name}")

    return method


class ForeignIterator(Foreign):
    __next__ = _forward("__next__")


class CallableForeign(Foreign):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        libraries, original = LibraryCalls.of(self._capture.trace), self._original
        if self._place is not None or self._is_made or type(original).__call__ in RULES:
            return libraries.call_method(self, original.__call__, args, kwargs)
        return libraries.call(original, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_bound = instance is not None and type(self._original) is FunctionType
        return MethodType(self, instance) if is_bound else self

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._original)


class BoundMethod:
    _place = None

    def __init__(self, owner: Foreign, method: Any) -> None:
        self.owner, self._original, self.__name__ = owner, method, getattr(method, "__name__", "")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return LibraryCalls.of(self.owner._capture.trace).call_method(
            self.owner, self._original, args, kwargs
        )


class Unsupported(Foreign):
    """Refuses every use. A function may capture such an object, as long as it leaves it alone."""

    _refusal: tuple[str, str]

    @staticmethod
    def at(capture: Capture, original: Any, place: Place, cause: str, remedy: str) -> Unsupported:
        capture.script.require_type(place, original)
        proxy = Unsupported(capture, original, place)
        vars(proxy)["_refusal"] = f"uses `{place.label}`, {cause}", remedy
        if place.role is Role.ARGUMENT:
            refuse(f"passes as `{place.label}` {cause}", remedy)
        return capture.remember(original, place, proxy)

    def reject(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(*self._refusal)

    __getattr__ = __array__ = __next__ = __call__ = __eq__ = __ne__ = __bool__ = reject
    __hash__ = Foreign.__hash__


for _name in _SPECIAL:
    setattr(Foreign, _name, _forward(_name))
    setattr(Unsupported, _name, Unsupported.reject)


class ForeignClass(type):
    """The class of a proxy for a library's class, which is itself a class, as `match` needs."""

    _capture: Capture
    _original: Any
    _place = None
    _is_made = False

    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any
    ) -> Any:
        if bases:  # traced code derives a class of its own from a proxy
            bases = tuple(map(original_of, bases))
            drawing = [x for x in DRAWING_METHODS if any(hasattr(base, x) for base in bases)]
            return type(
                name, bases, {**dict.fromkeys(drawing, _refuse_draw), **namespace}, **options
            )
        return super().__new__(cls, name, bases, namespace)

    @staticmethod
    def of(capture: Capture, original: type) -> ForeignClass:
        namespace = {"_capture": capture, "_original": original, "__module__": original.__module__}
        if original in (bool, int, float, complex) or original in np.sctypeDict.values():
            namespace["dtype"] = np.dtype(original)  # which lets np.dtype take the proxy
        return ForeignClass(original.__name__, (), namespace)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return LibraryCalls.of(cls._capture.trace).call(cls._original, args, kwargs)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            if cls._original is np.ndarray:
                return getattr(ArrayBase if name == "__new__" else np.ndarray, name)
            raise AttributeError(name)
        return LibraryCalls.of(cls._capture.trace).attribute(cls, name)

    def __setattr__(cls, name: str, item: Any) -> None:
        refuse(
            f"sets the attribute `{name}` of {cls.__name__}, which is or extends a library's class",
            "Do that outside the compiled function.",
        )

    def __instancecheck__(cls, instance: Any) -> bool:
        parallel = cls._capture.classes.get(type(instance))
        is_parallel = parallel is not None and issubclass(parallel.original, cls._original)
        return is_parallel or isinstance(instance, cls._original)

    def __subclasscheck__(cls, subclass: type) -> bool:
        parallel = cls._capture.classes.get(subclass)
        return issubclass(parallel.original if parallel else original_of(subclass), cls._original)

    def __eq__(cls, other: Any) -> bool:
        return bool(cls._original == original_of(other))

    def __hash__(cls) -> int:
        return hash(cls._original)

    def __repr__(cls) -> str:
        return repr(cls._original)


def _refuse_draw(*args: Any, **kwargs: Any) -> NoReturn:
    """The objects of such a class have no proxies, so their draws would not be repeated."""
    refuse(
        "draws from an object of a class that it derived from a library's",
        "Make the class and the object outside the compiled function.",
    )


PROXIES = frozenset(
    {Foreign, ForeignIterator, CallableForeign, BoundMethod, Unsupported, ForeignClass}
)


def was_made_here(proxy: Any) -> bool:
    """Whether a proxy stands for an object that a library made in this trace."""
    return type(proxy) in (Foreign, CallableForeign) and proxy._is_made


def original_of(item: Any) -> Any:
    return item._original if type(item) in PROXIES else item
