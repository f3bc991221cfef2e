"""Mirrors of enumerations that have methods, so that those run as clones. Others need none."""

from __future__ import annotations

import enum
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tracejit.tracing.user_code import is_user_module

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture


def has_methods(kind: type) -> bool:
    return bool(_methods(kind))


def mirror_enumeration(capture: Capture, kind: Any) -> Any:
    script = capture.script
    base: Any = next(k for k in kind.__mro__ if issubclass(k, enum.Enum) and k.__module__ == "enum")
    mixed = None if issubclass(base, kind._member_type_) else kind._member_type_
    values = {name: member.value for name, member in kind.__members__.items()}
    copy = base(kind.__name__, values, module=kind.__module__, type=mixed)
    capture.remember(kind, script.fixed(kind), copy)
    for name, member in kind.__members__.items():
        place = script.fixed(member, name)
        capture.remember(member, place, copy[name])
        for key, item in vars(member).items():
            if not key.endswith("_"):
                vars(copy[name])[key] = capture.mirror_attribute(place, key, item)
    for name, method in _methods(kind).items():
        setattr(copy, name, capture.mirror(method, script.fixed(method, name)))
    return copy


def _methods(kind: type) -> dict[str, Any]:
    found = {}
    for owner in reversed(kind.__mro__):
        for name, item in vars(owner).items():
            function = item.fget if isinstance(item, property) else getattr(item, "__func__", item)
            made_members = name in ("__init__", "__new__", "__new_member__", "_new_member_")
            if (
                type(function) is FunctionType
                and is_user_module(function.__module__)
                and not made_members
            ):
                found[name] = item
    return found
