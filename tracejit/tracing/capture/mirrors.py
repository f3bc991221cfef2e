"""Gives each object that traced code reads its mirror: the one way in from the user's world."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from tracejit.ops.devices import is_device_type
from tracejit.tracing.capture import (
    classes,
    containers,
    functions,
    instances,
    libraries,
    modules,
    wrappers,
)
from tracejit.tracing.capture.constants import NUMBERS, is_constant, is_plain_enumeration, same
from tracejit.tracing.capture.enumerations import mirror_enumeration
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.library_calls import LibraryCalls
from tracejit.tracing.capture.results import Results
from tracejit.tracing.capture.script import Place, Role, Script
from tracejit.tracing.capture.tables import ABSENT, Copy, Table
from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import Trace
from tracejit.tracing.user_code import is_user_module


class Origin(NamedTuple):
    """The object behind a mirror, and its name in the script."""

    original: Any
    code: str
    mirror: Any


class Capture:
    """The mirrors of one trace.

    origins    By the id of a mirror.
    copies     Everything that the code could change.
    instances  The attributes of each mirror of an instance, by its id.
    classes    Each parallel class.
    compared   The parallel classes whose instances were compared or hashed by identity.
    generators By id, each source of random numbers, with its state before the first draw.
    static     The arguments that the trace is specialised to, by label.
    pinned     The captured constants that it is specialised to.
    """

    def __init__(self, trace: Trace, code_for: Callable[[FunctionType], CodeType]) -> None:
        self.trace, self.code_for = trace, code_for
        self.script = Script()
        self.inputs = Inputs(self)
        self.results = Results(self)
        self.libraries = LibraryCalls(self)
        self.origins: dict[int, Origin] = {}
        self.copies: list[Copy] = []
        self.instances: dict[int, Table] = {}
        self.classes: dict[type, classes.ParallelClass] = {}
        self.compared: set[type] = set()
        self.generators: dict[int, tuple[Any, Any] | None] = {}
        self.has_handler = False
        self.static: dict[str, Any] = {}
        self.pinned: dict[str, Any] = {}
        self._mirrors: dict[int, Origin] = {}
        self._globals: dict[int, modules.Globals] = {}
        self._tables: dict[int, list[Table]] = {}
        self._libraries: dict[int, tuple[Any, Any]] = {}

    def mirror(self, item: Any, place: Place) -> Any:
        kind = type(item)
        if kind is tuple and item and place.role is Role.ARGUMENT:
            return containers.mirror_container(self, item, place)
        if is_constant(item):
            return self._mirror_constant(item, place)
        # One array in two places is two inputs, unless the code could tell: they may part later.
        is_array = isinstance(item, np.ndarray) or is_device_type(kind)
        is_unique = not is_array or self.trace.hints.compares_identity
        if is_unique and (known := self.recall(item, place)) is not ABSENT:
            return known
        if is_array:
            return self.inputs.array(item, place)
        if kind in containers.CONTAINERS:
            return containers.mirror_container(self, item, place)
        if kind in containers.FROZEN_MAPPINGS:
            self.script.require_type(place, item)
            return kind(containers.CapturedDict(self, item, place))
        if kind is FunctionType and is_user_module(item.__globals__.get("__name__")):
            return functions.clone_function(self, item, place)
        if kind in (MethodType, BuiltinFunctionType) and libraries.is_bound(item):
            return wrappers.mirror_method(self, item, place)
        if (rebuilt := wrappers.mirror_wrapper(self, item, place)) is not ABSENT:
            return self.remember(item, place, rebuilt)
        if isinstance(item, ModuleType | type | enum.Enum) or libraries.is_named(item):
            self.script.require_identity(place, item)
            return self._mirror_named(item)
        if kind in classes.NAMESPACES or self._is_users(kind):
            return instances.mirror_instance(self, item, place)
        return self.remember(item, place, libraries.mirror_foreign(self, item, place))

    def mirror_attribute(self, place: Place, name: str, item: Any) -> Any:
        """The mirror of `item`, which is this attribute of the object at `place`."""
        code = self.script.read(f"getattr({place.code}, {self.script.constant(name)})", item)
        return self.mirror(item, Place(code, place.named(name), place.role))

    def mirror_keys(self, keys: Iterable[Any], place: Place) -> list[Any]:
        """Mirrors that can be hashed, and so hold no run-time numbers."""
        return containers.mirror_elements(self, keys, place._replace(role=Role.STATIC))

    def library(self, item: Any) -> Any:
        """The mirror of something that a library exports, which is taken never to be rebound."""
        if id(item) not in self._libraries:
            self._libraries[id(item)] = item, libraries.mirror_export(self, item)
        return self._libraries[id(item)][1]

    def remember(self, original: Any, place: Place, mirror: Any) -> Any:
        origin = Origin(original, place.code, mirror)
        self._mirrors[id(original)] = self.origins[id(mirror)] = origin
        return mirror

    def recall(self, original: Any, place: Place) -> Any:
        """The mirror that `original` already has, under a guard that both places still agree."""
        origin = self._mirrors.get(id(original))
        if origin is None:
            return ABSENT
        if origin.code != place.code:
            self.script.require(f"{place.code} is {origin.code}")
        return origin.mirror

    def globals_for(self, original: dict[str, Any]) -> modules.Globals:
        if id(original) not in self._globals:
            namespace = self._globals[id(original)] = modules.Globals(self, original)
            self.origins[id(namespace)] = Origin(original, namespace.table.place.code, namespace)
        return self._globals[id(original)]

    def share(self, original: dict[Any, Any], table: Table) -> Table:
        """Note `table` as a copy of `original`, which may be an object's dict and a plain one."""
        self._tables.setdefault(id(original), []).append(table)
        return table

    def shared(self, original: dict[Any, Any], place: Place) -> Table | None:
        """The copy that `original` already has, under a guard that both places still agree."""
        for table in self._tables.get(id(original), ()):
            self.script.require(f"{place.code} is {table.place.code}")
            return table
        return None

    def pin(self, constant: Any, place: Place) -> None:
        """Note that the trace holds for this constant only."""
        is_given = place.role in (Role.ARGUMENT, Role.STATIC)
        (self.static if is_given else self.pinned)[place.label] = constant

    def watch(self, constant: Any, place: Place) -> Place:
        """`place`, marked as changing once a captured constant there is seen to change."""
        if place.role is Role.CAPTURED:
            hints = self.trace.hints
            if not same(constant, hints.constants.setdefault(place.label, constant)):
                hints.changing.add(place.label)
            if place.label in hints.changing:
                return place._replace(role=Role.CHANGING)
        return place

    def release_counters(self) -> None:
        """Start again if the call replaces a number that it read, as `self.calls += 1` does.

        Code that is specialised to the old number would never run a second time.
        """
        counters = {
            table.place.named(key)
            for table in self.copies
            if isinstance(table, Table)
            for key, item in table.stored()
            if type(old := table.loaded.get(key)) in (int, float)
            and item.__class__ is type(old)
            and not (is_constant(item) and same(item, old))
        }
        changing = self.trace.hints.changing
        if fresh := counters.intersection(self.pinned) - changing:
            changing |= fresh
            self.trace.restart()

    def require_distinct(self, changed: Sequence[Copy]) -> None:
        """Guard that objects which are two now stay two, where the code could tell.

        It could if it changed one of them, or compared them by identity.
        """
        known = self.script.constants | self.script.variables
        codes = [copy.place.code for copy in self.copies if copy.place.code in known]
        kinds = [type(known.get(copy.place.code)) for copy in changed]
        uses_is = self.trace.hints.compares_identity
        for original, code, mirror in self.origins.values():
            is_object = type(mirror) in self.classes or type(original) in (list, dict, set)
            if type(mirror) in self.compared or (uses_is and is_object):
                codes.append(code)
                kinds.append(type(original))
        for kind in dict.fromkeys(kinds):
            self.script.require_distinct(code for code in codes if type(known[code]) is kind)
        for tables in self._tables.values():
            if len(tables) > 1 and any(table in changed for table in tables):
                refuse(
                    "changes a dict that it reaches both as a dict and as something's attributes",
                    "Reach it in one way only.",
                    self.trace.builder.source,
                )

    def is_export(self, item: Any) -> bool:
        """Whether `item` is a library's own, which traced code was handed as it is."""
        return id(item) in self._libraries

    def _mirror_constant(self, item: Any, place: Place) -> Any:
        script, kind = self.script, type(item)
        if script.is_fixed(place):
            return item
        is_number = kind in NUMBERS or isinstance(item, np.number | np.bool_)
        if is_number or kind is tuple:
            place = self.watch(item, place)
            if place.role in (Role.ARGUMENT, Role.CHANGING):
                if kind is tuple:
                    return containers.mirror_container(self, item, place)
                if (tracer := self.inputs.small(item, place)) is not None:
                    return tracer
        name = script.constant(item)
        self.pin(item, place)
        script.require(f"({place.code} is {name} or {script.call(same, place.code, name)})")
        return item

    def _mirror_named(self, item: Any) -> Any:
        place = self.script.fixed(item)
        if (known := self.recall(item, place)) is not ABSENT:
            return known
        if isinstance(item, ModuleType) and is_user_module(item.__name__):
            return self.remember(item, place, modules.mirror_module(self, item))
        if isinstance(item, enum.Enum):
            kind = self._mirror_named(type(item))
            known = self.recall(item, place)
            return kind(item.value) if known is ABSENT else known  # flags may be combined
        if isinstance(item, enum.EnumType):
            return item if is_plain_enumeration(item) else mirror_enumeration(self, item)
        if isinstance(item, type) and self._is_users(item):
            return classes.ParallelClass(self, item).private
        return self.library(item)

    @staticmethod
    def _is_users(kind: type) -> bool:
        is_users = is_user_module(kind.__module__) and not libraries.is_other_array(kind)
        return is_users and classes.can_mirror(kind)
