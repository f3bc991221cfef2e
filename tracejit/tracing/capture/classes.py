"""Parallel classes, and the instances of them that mirror the user's objects.

A parallel class has the parallels of its original's bases, so `super()`, properties and operators
all stay among clones. Its attributes, and those of a mirror, are read when they are first used.
"""

from __future__ import annotations

import abc
import argparse
from collections import deque
from collections.abc import Iterable
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from tracejit.tracing.capture.containers import fill, mirror_elements
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import ABSENT, Export, Table
from tracejit.tracing.user_code import is_user_module

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

NAMESPACES = (SimpleNamespace, argparse.Namespace)

_PLAIN_MODULES = ("abc", "argparse", "collections", "contextlib", "numbers", "types", "typing")
_CONTAINERS = (dict, list, set, deque)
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
    return all(
        _is_python(base)
        if is_user_module(base.__module__)
        else base in (object, type, tuple, *_CONTAINERS)
        or base.__module__.startswith(_PLAIN_MODULES)
        for base in kind.__mro__
    )


def _is_python(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


class ParallelClass:
    def __init__(self, capture: Capture, original: type) -> None:
        self.capture, self.original, script = capture, original, capture.script
        self.place = script.fixed(original, original.__name__)
        self.table = Table(
            capture, vars(original), script.fixed(vars(original), original.__name__), {}
        )
        # Nothing tells when code asks the class itself for an attribute that it lacks.
        script.require(f"len({self.table.source}) == {len(vars(original))}")
        namespace: dict[str, Any] = {"__qualname__": original.__qualname__}
        for name, item in vars(original).items():
            if name in _COPIED or (item is None and name == "__hash__"):
                namespace[name] = item
            elif name not in _LEFT_OUT and not _is_storage(item):
                is_data = hasattr(type(item), "__set__")
                namespace[name] = (_DataAttribute if is_data else _Attribute)(self, name)
        namespace["__getattribute__"] = self._reader()
        namespace["__delattr__"] = self._deleter()
        bases = [original] if original in NAMESPACES else map(self._parallel, original.__bases__)
        meta: Any = self._parallel(type(original))
        create: Any = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
        self.private = create.__new__(meta, original.__name__, tuple(bases), namespace)
        self._initial = dict(vars(self.private))
        capture.classes[self.private] = self
        if original not in NAMESPACES:
            capture.remember(original, self.place, self.private)
        capture.copies.append(self)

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
        return [x for pair in self._stored() for x in pair]

    def statements(self, export: Export) -> Iterable[str]:
        for name, item in self._stored():
            yield self.capture.script.call(
                type.__setattr__, self.place.code, export(name), export(item)
            )

    def _stored(self) -> list[tuple[str, Any]]:
        pairs = vars(self.private).items()
        return [
            (k, v)
            for k, v in pairs
            if self._initial.get(k, ABSENT) is not v and not k.startswith("__")
        ]

    def _parallel(self, kind: type) -> type:
        if not is_user_module(kind.__module__):
            return kind
        return self.capture.mirror(kind, self.capture.script.fixed(kind))

    def _inherited(self, instance: Any, name: str) -> Any:
        """The user's own `__getattribute__` or `__delattr__`, or else the next class's."""
        if name in vars(self.original) and self.original not in NAMESPACES:
            return _Attribute(self, name).__get__(instance, type(instance))
        return getattr(super(self.private, instance), name)

    def _reader(self) -> Any:
        capture, is_custom = self.capture, "__getattribute__" in vars(self.original)

        def __getattribute__(instance: Any, name: str) -> Any:
            table = capture.instances.get(id(instance))
            if table and (name in _WHOLE_STATE or (is_custom and self.original not in NAMESPACES)):
                table.load_all()
            if name != "__class__" and not (table and table.load(name)):
                self.look_up(type(instance), name)
            return self._inherited(instance, "__getattribute__")(name)

        return __getattribute__

    def _deleter(self) -> Any:
        def __delattr__(instance: Any, name: str) -> None:
            if table := self.capture.instances.get(id(instance)):
                table.load_all()
            self._inherited(instance, "__delattr__")(name)

        return __delattr__


def _is_storage(item: Any) -> bool:
    return isinstance(item, MemberDescriptorType | GetSetDescriptorType)


class _Attribute:
    def __init__(self, owner: ParallelClass, name: str) -> None:
        self._owner, self._name = owner, name

    def _mirror(self, owner: type) -> Any:
        self._owner.look_up(owner, self._name)
        self._owner.table.load(self._name)
        return self._owner.table.private[self._name]

    def __get__(self, instance: Any, owner: type) -> Any:
        item = self._mirror(owner)
        bind = getattr(type(item), "__get__", None)
        return bind(item, instance, owner) if bind else item


class _DataAttribute(_Attribute):
    def __set__(self, instance: Any, item: Any) -> None:
        self._mirror(type(instance)).__set__(instance, item)

    def __delete__(self, instance: Any) -> None:
        self._mirror(type(instance)).__delete__(instance)


def parallel_class(capture: Capture, kind: type) -> Any:
    if kind in NAMESPACES:  # the code sees these classes as they are; only their mirrors differ
        known = next((p for p in capture.classes.values() if p.original is kind), None)
        return (known or ParallelClass(capture, kind)).private
    return capture.mirror(kind, capture.script.fixed(kind))


def mirror_instance(capture: Capture, original: Any, place: Place) -> Any:
    script, kind = capture.script, type(original)
    script.require_type(place, original)
    parallel = parallel_class(capture, kind)
    is_tree = hasattr(kind, "__dataclass_fields__") or isinstance(original, (tuple, *_CONTAINERS))
    if place.role is Role.ARGUMENT and not is_tree:
        place = place._replace(role=Role.CAPTURED)
    if isinstance(original, tuple):
        mirror = tuple.__new__(parallel, mirror_elements(capture, original, place))
    else:
        mirror = blank(parallel)
    capture.remember(original, place, mirror)
    private = object.__getattribute__(mirror, "__dict__")
    if _slots(kind):
        table = capture.instances[id(mirror)] = Table(capture, attributes(original), place, private)
        table.source = script.read(script.call(attributes, place.code), table.original)
        table.store = script.call(object.__setattr__, place.code, "{}", "{}")
        table.delete = script.call(object.__delattr__, place.code, "{}")
    elif hasattr(original, "__dict__"):
        at = place._replace(code=script.read(f"{place.code}.__dict__", vars(original)))
        capture.instances[id(mirror)] = Table(capture, vars(original), at, private)
    if isinstance(original, _CONTAINERS):
        fill(capture, original, place, mirror)
    return mirror


def blank(kind: type) -> Any:
    """An instance on which none of the user's code has run."""
    base: Any = next(k for k in kind.__mro__ if not _is_python(k))
    return base.__new__(kind)


def attributes(instance: Any) -> dict[str, Any]:
    """What an instance holds in its slots and its dict."""
    held = {name: getattr(instance, name, ABSENT) for name in _slots(type(instance))}
    held.update(getattr(instance, "__dict__", {}))
    return {name: item for name, item in held.items() if item is not ABSENT}


def _slots(kind: type) -> list[str]:
    own = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        name
        for names in own
        for name, item in names.items()
        if isinstance(item, MemberDescriptorType)
    ]
