"""Tells whether traced code changed any Python object that it can reach.

A loop body or the arm of a branch is traced once but may run any number of times, so a change
that it makes to a list, a dict, an attribute or a variable of another function cannot be kept.
"""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.instances import attributes
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.user_code import PrivateGlobals, is_user_module
from tracejit.tracing.libraries.proxies import Foreign

_INERT = (Tracer, int, float, str, bytes, type(None), ModuleType)
# The attributes in which these hold a function or an object of the user's.
_HOLDERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    MethodWrapperType: ("__self__",),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}


class Snapshot:
    """`has_iterator` says that an object was met whose progress cannot be seen."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._capture = Capture.current()
        self._stores = self._captured_stores()
        self._parts: dict[int, tuple[Any, list[Any]]] = {}
        self.has_iterator = False
        mirrors = self._capture.origins
        pending = [*roots, *self._stores]
        while pending:
            item = pending.pop()
            if isinstance(item, _INERT) or id(item) in self._parts or id(item) in mirrors:
                continue
            self.has_iterator |= issubclass(type(item), Iterator)
            self._parts[id(item)] = item, _parts(item)
            pending += self._parts[id(item)][1]

    def objects(self) -> list[Any]:
        """What was reached, but for mirrors."""
        return [item for item, _ in self._parts.values()]

    def has_changed(self) -> bool:
        pairs = [(_parts(item), before) for item, before in self._parts.values()]
        pairs.append((self._captured_stores(), self._stores))
        return not all(len(a) == len(b) and all(map(_is_same, a, b)) for a, b in pairs)

    def _captured_stores(self) -> list[Any]:
        return [item for copy in self._capture.copies for item in copy.changes()]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is bytes and a == b)


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind is Foreign:  # one with a place is captured, and cannot be changed
        return _library_parts(item._original) if item._place is None else []
    if kind is FunctionType:
        own = vars(item).values() if isinstance(item.__globals__, PrivateGlobals) else ()
        defaults = [*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()]
        return [*(item.__closure__ or ()), *defaults, *own]
    if kind is CellType:
        return [] if item == CellType() else [item.cell_contents]
    if kind in _HOLDERS:
        return [getattr(item, name) for name in _HOLDERS[kind]]
    if issubclass(kind, functools.partial | functools.partialmethod):
        return [item.func, *item.args, *item.keywords.values()]
    parts: list[Any] = []
    if issubclass(kind, dict):
        parts = [*item, *item.values()]
    elif issubclass(kind, list | tuple | set | deque):
        parts = list(item)
    if issubclass(kind, type):
        if is_user_module(item.__module__):  # `copy` notes the names of the slots in the class
            parts = [*item.__bases__, *(x for k, x in vars(item).items() if k != "__slotnames__")]
    elif is_user_module(kind.__module__) or kind.__module__ == "types":
        parts += [kind, *attributes(item).values()]
    elif not issubclass(kind, dict | list | tuple | set | deque):
        parts = _library_parts(item)
    return parts


def _library_parts(root: Any) -> list[Any]:
    """All that a library's container holds, flattened, since its insides are not ours to merge."""
    parts, pending, seen = [], [root], set()
    while pending:
        item = pending.pop()
        kind, held = type(item), []
        if id(item) in seen:
            continue
        if issubclass(kind, np.ndarray) and item.dtype.hasobject:
            held = list(item.flat)
        elif issubclass(kind, np.ndarray | bytearray):
            parts.append(item.tobytes() if issubclass(kind, np.ndarray) else bytes(item))
        elif issubclass(kind, dict):
            held = [*item, *item.values()]
        elif issubclass(kind, list | tuple | set | deque):
            held = list(item)
        elif hasattr(kind, "__setitem__") and not kind.__module__.startswith("tracejit."):
            held = list(getattr(item, "__dict__", {}).values())
        elif item is not root:
            parts.append(item)
        if held:
            seen.add(id(item))
            parts.append(len(held).to_bytes(8))
            pending += held
    return parts
