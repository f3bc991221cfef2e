"""Parallel classes: the mirrors of the user's classes, and the classes of their objects' mirrors.

A parallel class has the parallels of its original's bases, so `super()`, properties and operators
all stay among clones. Its attributes, and those of a mirror, are read when they are first used.
"""

from __future__ import annotations

import abc
import argparse
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from tracejit.tracing.array.subclasses import ArrayBase, Unwrapping, only_adds
from tracejit.tracing.capture.constants import is_constant, own_attributes
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT, Export, Table
from tracejit.tracing.core.state import active_trace
from tracejit.tracing.core.user_code import LIBRARIES, is_user_module

# Libraries' classes whose instances are mirrored as the user's are.
NAMESPACES = (SimpleNamespace, argparse.Namespace, ChainMap, UserDict, UserList)

_PLAIN_MODULES = ("abc", "argparse", "collections", "contextlib", "numbers", "types", "typing")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Python and its library read these straight from a class's dict.
_COPIED = frozenset(
    {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "__doc__", "__module__"}
    | {"__match_args__", "__orig_bases__", "__parameters__", "_fields", "_is_protocol"}
)
# Making a parallel class must not register it anywhere, and it keeps all attributes in a dict.
_LEFT_OUT = frozenset(
    {"__abstractmethods__", "__classdictcell__", "__init_subclass__", "__slotnames__", "__slots__"}
    | {"_abc_impl"}
)
_WHOLE_STATE = {"__dict__", "__getstate__", "__reduce__", "__reduce_ex__"}


def can_mirror(kind: type) -> bool:
    """Whether all the state of an instance is in attributes or in a plain container."""
    if issubclass(kind, BaseException):
        return _needs_parallel(kind)
    if issubclass(kind, np.ndarray) and not only_adds(kind):
        return False
    return all(
        is_python(base)
        if is_user_module(base.__module__)
        else base in (object, type, tuple, dict, list, set, deque, np.ndarray)
        or base.__module__.startswith(_PLAIN_MODULES)
        for base in kind.__mro__
    )


def _needs_parallel(kind: type) -> bool:
    """Of an exception class. One with nothing of its own is better left as it is.

    So is a warning's, which the real filters must recognise, unless what it holds could go stale.
    """
    owners = [base for base in kind.__mro__ if is_user_module(base.__module__)]
    if not issubclass(kind, Exception) or issubclass(kind, BaseExceptionGroup):
        return False
    if not all(is_python(base) and not vars(base).get("__slots__") for base in owners):
        return False
    if issubclass(kind, Warning):
        return not all(is_constant(x) for base in owners for x in own_attributes(base).values())
    has_code = any(type(item) is FunctionType for base in owners for item in vars(base).values())
    return has_code or any(map(own_attributes, owners))


def is_python(kind: type) -> bool:
    """Whether a class was made by a `class` statement, and not in C."""
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


class ParallelClass:
    """`private` stands for `original`, and reads each of its attributes at the first use.

    One that `is_open` is of a library's class, whose own Python is being traced.
    """

    @staticmethod
    def of_library(capture: Capture, kind: type) -> type:
        known = next((x for x in capture.classes.values() if x.original is kind), None)
        if known is None:
            with capture.second_mirror(kind):
                known = ParallelClass(capture, kind, is_open=True)
        return known.private

    def __init__(self, capture: Capture, original: type, is_open: bool = False) -> None:
        self.is_open = is_open
        self.capture, self.original, script = capture, original, capture.script
        self.place = script.fixed(original, original.__name__)
        self.table = Table(
            capture, vars(original), script.fixed(vars(original), original.__name__), {}
        )
        # Nothing tells when code asks the class itself for an attribute that it lacks.
        script.require(f"len({self.table.source}) == {len(vars(original))}")
        if any(is_user_module(base.__module__) for base in original.__bases__):
            script.require(f"{self.place.code}.__bases__ is {script.constant(original.__bases__)}")
        named = f"{self.place.code}.__name__ == {script.constant(original.__name__)}"
        capture.require_if_named(["__name__"], named)
        namespace: dict[str, Any] = {"__qualname__": original.__qualname__}
        for name, item in vars(original).items():
            if name in _COPIED or (item is None and name == "__hash__"):
                namespace[name] = item
            elif name not in _LEFT_OUT and not _is_storage(item):
                is_data = hasattr(type(item), "__set__")
                namespace[name] = (_DataAttribute if is_data else _Attribute)(self, name)
        namespace.update(self._hooks())
        bases = [original] if original in NAMESPACES else map(self._parallel, original.__bases__)
        meta: Any = self._parallel(type(original))
        self.private: Any = type.__new__(meta, original.__name__, tuple(bases), namespace)
        if issubclass(meta, abc.ABCMeta):  # whose `__new__` may lead on to the user's
            abc._abc_init(self.private)  # type: ignore[attr-defined]
        if abstract := getattr(original, "__abstractmethods__", None):
            self.private.__abstractmethods__ = abstract
        self._initial = dict(vars(self.private))
        capture.classes[self.private] = self
        if original not in NAMESPACES:
            capture.remember(original, self.place, self.private)
        capture.copies.append(self)
        if original not in NAMESPACES and capture.trace.hints.mentions & {"vars", "__dict__"}:
            self._read_all()

    def look_up(self, owner: type, name: str) -> None:
        """Guard that `name` is where it is now among the bases of `owner`."""
        for parallel in filter(None, map(self.capture.classes.get, owner.__mro__)):
            if (
                name in _COPIED
                or name in _LEFT_OUT
                or _is_storage(vars(parallel.original).get(name))
            ):
                return
            if parallel.table.load(name):
                return

    def changes(self) -> list[Any]:
        return [*(x for pair in self.stored() for x in pair), *self._deleted()]

    def statements(self, export: Export) -> Iterable[str]:
        script = self.capture.script
        for name, item in self.stored():
            yield script.call(type.__setattr__, self.place.code, export(name), export(item))
        for name in self._deleted():
            yield script.call(type.__delattr__, self.place.code, export(name))

    def conditions(self, export: Export) -> Iterable[str]:
        for name, _ in self.stored():
            yield from self.table.still_has(name, export)

    def _read_all(self) -> None:
        """Put mirrors in place of the lazy attributes, for code that may read the class's dict."""
        for name, item in self._initial.items():
            if isinstance(item, _Attribute) and not name.startswith("__"):
                self._initial[name] = item.mirror(self.private)
                type.__setattr__(self.private, name, self._initial[name])

    def _deleted(self) -> list[str]:
        return [name for name in self._initial if name not in vars(self.private)]

    def stored(self) -> list[tuple[str, Any]]:
        pairs = vars(self.private).items()
        return [
            (k, v)
            for k, v in pairs
            if self._initial.get(k, ABSENT) is not v and not k.startswith("__")
        ]

    def _parallel(self, kind: type) -> type:
        if kind is np.ndarray:
            Unwrapping(self.capture.trace)
            return ArrayBase
        if not is_user_module(kind.__module__):
            is_opened = self.is_open and kind.__module__.partition(".")[0] in LIBRARIES
            return self.of_library(self.capture, kind) if is_opened else kind
        return self.capture.mirror(kind, self.capture.script.fixed(kind))

    def _inherited(self, instance: Any, name: str) -> Any:
        """The method that a hook stands before: the user's own, or else the next class's."""
        if name in vars(self.original) and self.original not in NAMESPACES:
            return _Attribute(self, name).__get__(instance, type(instance))
        return getattr(super(self.private, instance), name)

    def _hooks(self) -> dict[str, Any]:
        """The methods through which the parallel class learns what the code does."""
        capture, original = self.capture, self.original
        is_custom = "__getattribute__" in vars(original) and original not in NAMESPACES

        def __getattribute__(instance: Any, name: str) -> Any:
            table = capture.instances.get(id(instance))
            if table and (name in _WHOLE_STATE or is_custom):
                table.load_all()
            if name != "__class__" and not (table and table.load(name)):
                self.look_up(type(instance), name)
            return self._inherited(instance, "__getattribute__")(name)

        def __delattr__(instance: Any, name: str) -> None:
            if table := capture.instances.get(id(instance)):
                table.load_all()
            self._inherited(instance, "__delattr__")(name)

        def __del__(instance: Any) -> None:
            if active_trace() is capture.trace:  # else a real object lives on, and has its own
                self._inherited(instance, "__del__")()

        def __eq__(instance: Any, other: Any) -> Any:
            capture.compared.add(type(instance))
            return self._inherited(instance, "__eq__")(other)

        def __hash__(instance: Any) -> int:
            capture.compared.add(type(instance))
            return self._inherited(instance, "__hash__")()

        def __new__(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_own = "__new__" in vars(original)
            new = _Attribute(self, "__new__").__get__(None, kind) if is_own else None
            error = (new or super(self.private, kind).__new__)(kind, *args, **kwargs)
            capture.exceptions.append(error)
            return error

        hooks: list[Any] = [__getattribute__, __delattr__]
        if issubclass(original, BaseException):
            hooks.append(__new__)
        if "__del__" in vars(original):
            hooks.append(__del__)
        if (original.__eq__, original.__hash__) == (object.__eq__, object.__hash__):
            hooks += [__eq__, __hash__]
        named: dict[str, Any] = {hook.__name__: hook for hook in hooks}
        named["__subclasses__"] = classmethod(self._subclasses)
        if "__init_subclass__" in vars(original):
            named["__init_subclass__"] = classmethod(self._announce)
        is_asked = isinstance(original, abc.ABCMeta) and original not in NAMESPACES  # its base
        if is_asked and "__subclasshook__" not in vars(original):
            named["__subclasshook__"] = classmethod(self._is_registered)
        return named

    def _announce(self, kind: Any, **options: Any) -> None:
        """The user's `__init_subclass__` hears of classes defined while tracing, and no others."""
        if not _is_parallel(kind):
            _Attribute(self, "__init_subclass__").__get__(None, kind)(**options)

    def _subclasses(self, kind: type) -> Any:
        is_traced = active_trace() is self.capture.trace  # an abstract base may ask at any time
        if kind is not self.private or self.original in NAMESPACES or not is_traced:
            return type.__subclasses__(kind)
        found: list[type] = type.__subclasses__(self.original)
        script, label = self.capture.script, self.place.named("__subclasses__()")
        code = script.read(script.call(type.__subclasses__, self.place.code), found)
        return list(self.capture.mirror(found, self.place._replace(code=code, label=label)))

    def _is_registered(self, kind: type, other: type) -> Any:
        """Only the original knows the classes that were registered as its subclasses."""
        parallel = self.capture.classes.get(other)
        is_subclass = issubclass(parallel.original if parallel else other, self.original)
        if parallel and not is_subclass:  # it may yet be registered
            script = self.capture.script
            script.require(f"not {script.call(issubclass, parallel.place.code, self.place.code)}")
        return (kind is self.private and is_subclass) or NotImplemented


def _is_parallel(kind: type) -> bool:
    """Also of one that is not finished. A class that is defined while tracing has no hooks."""
    return "__subclasses__" in vars(kind)


def _is_storage(item: Any) -> bool:
    return isinstance(item, MemberDescriptorType | GetSetDescriptorType)


class _Attribute:
    def __init__(self, owner: ParallelClass, name: str) -> None:
        self._owner, self._name = owner, name

    def mirror(self, owner: type) -> Any:
        self._owner.look_up(owner, self._name)
        self._owner.table.load(self._name)
        return self._owner.table.private[self._name]

    def __get__(self, instance: Any, owner: type) -> Any:
        if _is_parallel(owner) and owner not in self._owner.capture.classes:
            return self  # it is still being made, and ABCMeta is looking for abstract methods
        item = self.mirror(owner)
        bind = getattr(type(item), "__get__", None)
        return bind(item, instance, owner) if bind else item

    def __call__(self, instance: Any, /, *args: Any) -> Any:
        """Python calls what a class has for `__get__` without binding it."""
        return self.mirror(type(instance))(instance, *args)


class _DataAttribute(_Attribute):
    def __set__(self, instance: Any, item: Any) -> None:
        self.mirror(type(instance)).__set__(instance, item)

    def __delete__(self, instance: Any) -> None:
        self.mirror(type(instance)).__delete__(instance)
