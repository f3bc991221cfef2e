"""Gives each object that traced code reads its mirror: the one way in from the user's world."""

from __future__ import annotations

import enum
import gc
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from tracejit.ops.devices import is_device_type
from tracejit.tracing.capture import classes, containers, functions, instances, modules
from tracejit.tracing.capture.constants import NUMBERS, is_constant, is_plain_enumeration, same
from tracejit.tracing.capture.enumerations import mirror_enumeration
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.core.state import Trace
from tracejit.tracing.core.user_code import is_user_module
from tracejit.tracing.labelled import calls as labelled
from tracejit.tracing.libraries import cupy, exports, policy
from tracejit.tracing.routing import wrappers
from tracejit.tracing.routing.numba_helpers import mirror_numba


class Mirrors(Capture):
    """`code_for` gives the code that the clone of a function runs."""

    def __init__(self, trace: Trace, code_for: Callable[[FunctionType], CodeType]) -> None:
        super().__init__(trace, code_for)
        self._libraries: dict[int, tuple[Any, Any]] = {}

    def mirror(self, item: Any, place: Place) -> Any:
        kind = type(item)
        if kind is tuple and item and place.role is Role.ARGUMENT:
            return containers.mirror_container(self, item, place)
        if is_constant(item):
            return self._mirror_constant(item, place)
        # One array in two places is two inputs, unless the code could tell: they may part later.
        is_array = is_device_type(kind) or (
            isinstance(item, np.ndarray) and not self._is_users(kind)
        )
        is_unique = not is_array or self.trace.hints.compares_identity
        if is_unique and (known := self.recall(item, place)) is not ABSENT:
            return known
        if labelled.is_labelled(item):
            return labelled.mirror(self, item, place)
        if is_array:
            return exports.mirror_array(self, item, place)
        if kind in containers.CONTAINERS:
            return containers.mirror_container(self, item, place)
        if kind is MappingProxyType:  # a view, which shows each write to the mapping behind it
            self.script.require_type(place, item)
            code = self.script.read(self.script.call(_viewed, place.code), _viewed(item))
            view = kind(self.mirror(_viewed(item), place._replace(code=code)))
            return self.remember(item, place, view)
        if kind in containers.FROZEN_MAPPINGS:
            self.script.require_type(place, item)
            return kind(containers.CapturedDict(self, item, place))
        if kind is FunctionType and is_user_module(item.__globals__.get("__name__")):
            return functions.clone_function(self, item, place)
        if kind in (MethodType, BuiltinFunctionType) and exports.is_bound(item):
            return wrappers.mirror_method(self, item, place)
        if cupy.is_fused(kind):
            self.script.require_type(place, item)
            return self.mirror_attribute(place, "func", item.func)
        if (rebuilt := wrappers.mirror_wrapper(self, item, place)) is not ABSENT:
            self.remember(item, place, rebuilt)
            wrappers.mirror_attributes(self, item, place, rebuilt)
            return rebuilt
        if (helper := mirror_numba(self, item, place)) is not ABSENT:
            return helper
        if isinstance(item, ModuleType | type | enum.Enum) or policy.is_named(item):
            self.script.require_identity(place, item)
            return self._mirror_named(item)
        if kind in classes.NAMESPACES or self._is_users(kind):
            return instances.mirror_instance(self, item, place)
        return self.remember(item, place, exports.mirror_foreign(self, item, place))

    def mirror_keys(self, keys: Iterable[Any], place: Place) -> list[Any]:
        return containers.mirror_elements(self, keys, place._replace(role=Role.STATIC))

    def library(self, item: Any) -> Any:
        if labelled.is_labelled(item) and type(item) is not np.ndarray and not callable(item):
            return labelled.adopt(self.trace, item)
        if id(item) not in self._libraries:
            self._libraries[id(item)] = item, exports.mirror_export(self, item)
        return self._libraries[id(item)][1]

    def is_export(self, item: Any) -> bool:
        return id(item) in self._libraries

    def _mirror_constant(self, item: Any, place: Place) -> Any:
        script, kind = self.script, type(item)
        if script.is_fixed(place):
            self.unmirrored.add_constant(item)
            return item
        is_number = kind in NUMBERS or isinstance(item, np.number | np.bool_)
        if is_number or kind is tuple:
            place = self.watch(item, place)
            if place.role in (Role.ARGUMENT, Role.CHANGING):
                if kind is tuple:
                    return containers.mirror_container(self, item, place)
                if (tracer := Inputs.of(self.trace).small(item, place)) is not None:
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
            if not is_plain_enumeration(item):
                return mirror_enumeration(self, item)
            self.unmirrored.add_class(item)
            return item
        if isinstance(item, type) and self._is_users(item):
            return classes.ParallelClass(self, item).private
        if isinstance(item, type) and issubclass(item, BaseException):
            self.unmirrored.add_class(item)
        return self.library(item)

    @staticmethod
    def _is_users(kind: type) -> bool:
        is_users = is_user_module(kind.__module__) and not policy.is_other_array(kind)
        return is_users and classes.can_mirror(kind)


def _viewed(view: Any) -> Any:
    return gc.get_referents(view)[0]
