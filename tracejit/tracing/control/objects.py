"""What speculation knows of each kind of Python object: what it holds, and how it can change.

Only the kinds that are listed here are taken to be safe. Of any other there is doubt, and a branch
that meets one stays a guard.
"""

from __future__ import annotations

import abc
import array
import collections
import enum
import functools
import gc
import itertools
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.array import ArrayTracer, NumberTracer, ScalarTracer, Tracer
from tracejit.tracing.array.unions import UnionTracer
from tracejit.tracing.capture.classes import is_python
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.containers import CapturedDict, CapturedList, ListStandIn
from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import contents
from tracejit.tracing.core.state import Trace, TracePart, current_trace
from tracejit.tracing.core.user_code import PrivateGlobals, is_user_module
from tracejit.tracing.libraries.proxies import PROXIES

INERT = frozenset(
    {ArrayTracer, NumberTracer, ScalarTracer, UnionTracer, np.float64, np.int64, np.bool_}
    | {bool, bytes, complex, float, int, object, range, str, type(None), type(...)}
)
_CACHED = type(functools.cache(len))
_DICTS: tuple[dict[Any, Any], ...] = {}, collections.OrderedDict()
_VIEWS = [type(view) for d in _DICTS for view in (d.keys(), d.values(), d.items())]
# These never change, and hold nothing but what the garbage collector sees.
_HOLDERS = frozenset(
    {tuple, frozenset, slice, super, property, staticmethod, classmethod, *_VIEWS}
    | {types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType, types.MappingProxyType}
    | {functools.partial, operator.itemgetter, operator.attrgetter, operator.methodcaller}
)
_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
)
_CONSTANTS = (*_DESCRIPTORS, types.ModuleType, types.CodeType, types.GenericAlias, types.UnionType)
# To read, index or loop over an instance of these changes nothing.
_PASSIVE = frozenset(
    {object, list, dict, set, collections.deque, collections.OrderedDict, collections.Counter}
    | {types.SimpleNamespace, types.FunctionType, abc.ABC, typing.Generic, _CACHED, *_HOLDERS}
    | {collections.defaultdict}  # but for a missing key, which `barriers.seen` allows for
)


class View(NamedTuple):
    """
    parts     The objects that it holds.
    is_store  Whether it is a list, a dict or a cell, in which a change can be undone.
    state     Gives whatever else may change in it.
    doubt     Why a change might not show in these.
    """

    parts: Sequence[Any] = ()
    is_store: bool = False
    state: Callable[[Any], list[Any]] | None = None
    doubt: str | None = None


class Objects(TracePart):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._capture = Capture.of(trace)
        self._copies: dict[int, Any] = {}
        self._indexed = 0
        self.members: Callable[[Any], dict[str, Any]] = functools.cache(self._members)
        self.is_passive: Callable[[Any], bool] = functools.cache(self._is_passive)
        self.has_cached_property: Callable[[Any], bool] = functools.cache(
            lambda kind: functools.cached_property in map(type, self.members(kind).values())
        )

    @classmethod
    def current(cls) -> Objects:
        trace = current_trace()
        return trace.parts.get(cls) or cls(trace)

    def copy_of(self, private: Any) -> Any:
        """The `Copy` that keeps this container or cell, if it is a captured one."""
        copies = self._capture.copies
        for copy in copies[self._indexed :]:
            self._copies[id(getattr(copy, "private", copy))] = copy
        self._indexed = len(copies)
        return self._copies.get(id(private))

    def original(self, kind: type) -> type:
        parallel = self._capture.classes.get(kind)
        return parallel.original if parallel else kind

    def view(self, item: Any, is_thorough: bool) -> View:
        """Unless `is_thorough`, the user's functions are left to log their own writes."""
        kind = type(item)
        if kind in _HOLDERS or issubclass(kind, types.BuiltinFunctionType):
            return View(gc.get_referents(item))
        if kind is types.CellType:
            return View([cell_contents(item)], is_store=True)
        if kind is types.FunctionType:
            return _function(item, is_thorough)
        if kind is CapturedDict:
            return View([item._table.private])
        if kind is CapturedList:
            if item._private is not None:
                return View([item._private])
            return View(item.logged_appends(), state=self._added)
        if issubclass(kind, ListStandIn):
            return View(item.held())
        if issubclass(kind, PrivateGlobals):
            return View(is_store=True)
        if issubclass(kind, type):
            return self._class(item, is_thorough)
        if kind is _CACHED:  # what a scan's body caches, the plain loop would have cached too
            return View([item.__wrapped__], doubt="it may fill a cache")
        if _is_librarys_iterator(kind):
            return _iterator(item, is_thorough)
        if kind in PROXIES or issubclass(kind, (Tracer, *_CONSTANTS)) or is_constant(item):
            return View()
        if kind.__module__.startswith("tracejit."):
            return _own_object(item)
        return _instance(item, is_thorough)

    def _members(self, kind: type) -> dict[str, Any]:
        """What the user has put in a class and its bases, as they wrote it."""
        owners = [self.original(base) for base in reversed(kind.__mro__)]
        users = [owner for owner in owners if is_user_module(owner.__module__)]
        return {name: item for owner in users for name, item in vars(owner).items()}

    def _is_passive(self, kind: type) -> bool:
        """Whether an instance changes only in a call, a store, or code that logs its writes."""
        if _is_librarys_iterator(kind):
            return False
        if issubclass(kind, (Tracer, type, enum.Enum, np.generic, np.dtype, *_CONSTANTS)):
            return True
        if kind in PROXIES or kind.__module__.startswith("tracejit."):
            return True
        for base in map(self.original, kind.__mro__):
            is_known = base in _PASSIVE or issubclass(base, BaseException)
            if not (is_known or (is_python(base) and is_user_module(base.__module__))):
                return False
        return all(itertools.starmap(_is_plain_member, self.members(kind).items()))

    def _class(self, kind: type, is_thorough: bool) -> View:
        if type(kind) in PROXIES or not is_user_module(kind.__module__):
            return View()
        if parallel := self._capture.classes.get(kind):
            return View(state=lambda _: parallel.changes())
        parts = [*_class_state(kind), *kind.__bases__] if is_thorough else ()
        return View(parts, state=_class_state)

    def _added(self, items: CapturedList) -> list[Any]:
        """What a captured list has beyond its original's items. To read those is no change."""
        if items._private is None:
            return items.logged_appends()
        loaded = self.copy_of(items._private).loaded
        is_kept = is_same_state(items._private[: len(loaded)], loaded)
        return items._private[len(loaded) :] if is_kept else [object()]


def attribute_dict(item: Any) -> dict[str, Any] | None:
    try:
        held = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None
    return held if isinstance(held, dict) else None


def is_same_state(now: Sequence[Any], before: Sequence[Any]) -> bool:
    return len(now) == len(before) and all(
        a is b or (type(a) is type(b) and type(a) in (bytes, int, str) and a == b)
        for a, b in zip(now, before, strict=True)
    )


def is_rewritten(function: Any) -> bool:
    """Whether this is a function that logs its writes, as long as the journal is not thorough."""
    return (
        type(function) is types.FunctionType
        and isinstance(function.__globals__, PrivateGlobals)
        and not is_generated(function.__code__)
    )


def is_generated(code: types.CodeType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it. It changes nothing but a new instance."""
    return "__create_fn__" in code.co_qualname or "_tuple_new" in code.co_names


def _is_librarys_iterator(kind: type) -> bool:
    return hasattr(kind, "__next__") and not is_user_module(kind.__module__)


def _is_plain_member(name: str, member: Any) -> bool:
    """Whether Python can call no library's code by way of this member of a user's class."""
    kind = type(member)
    if kind is property:
        parts = member.fget, member.fset, member.fdel
        return all(type(f) in (types.FunctionType, type(None)) for f in parts)
    if kind in (types.FunctionType, staticmethod, classmethod):
        is_python_code = type(getattr(member, "__func__", member)) is types.FunctionType
        return is_python_code or not name.startswith("__")
    if is_user_module(kind.__module__) or kind.__module__.startswith("tracejit."):
        return True
    return not (name.startswith("__") and callable(member) and not isinstance(member, type))


def _function(function: Any, is_thorough: bool) -> View:
    if is_rewritten(function) and not is_thorough:
        return View()
    is_clone = isinstance(function.__globals__, PrivateGlobals)
    if function.__globals__.get("__name__") == "tracejit.tracing.routing.wrappers":
        return View()  # it leads to captured functions, by way of the real ones
    if not is_clone and is_user_module(function.__globals__.get("__name__")):
        return View(doubt="it may call a function that runs outside the trace")
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    own = [vars(function)] if is_clone else []
    return View([*(function.__closure__ or ()), *defaults, *own])


def _own_object(item: Any) -> View:
    """A transform or a rule's object holds the user's things. The tracer's own hold the trace."""
    if not type(item).__module__.startswith(("tracejit.api", "tracejit.rules")):
        return View()
    bound = [item.func, item.args] if isinstance(item, functools.partial) else []
    return View([*bound, *(attribute_dict(item) or {}).values()])


def _instance(item: Any, is_thorough: bool) -> View:
    kind = type(item)
    base = next(k for k in kind.__mro__ if not is_python(k))
    parts = [kind if is_thorough else None, attribute_dict(item)]
    slots = [x for k in kind.__mro__ if is_python(k) for x in vars(k).values() if _is_slot(x)]
    whole: Callable[[Any], list[Any]] | None = None
    doubt = None
    if issubclass(base, dict):
        parts += [*dict.keys(item), *dict.values(item)]
        parts.append(item.default_factory if base is collections.defaultdict else None)
    elif base in (list, tuple):
        parts += contents(item)
    elif base in (set, collections.deque):
        whole = contents
    elif base is np.ndarray and item.dtype.hasobject:
        whole = _elements
    elif base in (np.ndarray, bytearray, array.array, memoryview):
        whole = _bytes
    elif base not in (object, types.SimpleNamespace) and not issubclass(base, BaseException):
        whole, doubt = gc.get_referents, f"it uses a {kind.__name__}, whose state is hidden"

    def state(x: Any) -> list[Any]:
        return [*(_slot_value(slot, x) for slot in slots), *(whole(x) if whole else ())]

    is_store = issubclass(base, dict | list)
    return View([*parts, *state(item)], is_store, state if slots or whole else None, doubt)


def _iterator(item: Any, is_thorough: bool) -> View:
    namespace = getattr(getattr(item, "gi_frame", None), "f_globals", None)
    is_opaque = type(item) in PROXIES or (isinstance(namespace, PrivateGlobals) and not is_thorough)
    parts = () if is_opaque else gc.get_referents(item)
    return View(parts, state=_progress, doubt="it may advance an iterator")


def _progress(iterator: Any) -> list[Any]:
    """All that can be seen of how far an iterator has come."""
    kind = type(iterator)
    if kind is itertools.cycle:
        return [object()]
    if kind in PROXIES:
        return []
    frame = getattr(iterator, "gi_frame", None)
    position = repr(iterator) if kind is itertools.count else frame and frame.f_lasti
    return [position, operator.length_hint(iterator), *gc.get_referents(iterator)]


def _class_state(kind: type) -> list[Any]:
    """`copy` notes the names of the slots in the class, which is no change."""
    return [item for name, item in vars(kind).items() if name != "__slotnames__"]


def _is_slot(member: Any) -> bool:
    return type(member) is types.MemberDescriptorType


def _slot_value(slot: Any, item: Any) -> Any:
    try:
        return slot.__get__(item)
    except AttributeError:
        return slot


def _elements(array: Any) -> list[Any]:
    return list(array.flat)


def _bytes(buffer: Any) -> list[Any]:
    return [buffer.tobytes() if isinstance(buffer, np.ndarray) else bytes(buffer)]
