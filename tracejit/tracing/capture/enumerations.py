"""Mirrors of enumerations that have methods, or hold what can change. Others are constants."""

from __future__ import annotations

import enum
from typing import Any

from tracejit.tracing.capture.constants import enumeration_methods, is_constant
from tracejit.tracing.capture.interface import Capture


def mirror_enumeration(capture: Capture, kind: Any) -> Any:
    script = capture.script
    base: Any = next(k for k in kind.__mro__ if issubclass(k, enum.Enum) and k.__module__ == "enum")
    mixed = None if issubclass(base, kind._member_type_) else kind._member_type_
    values = {name: member.value for name, member in kind.__members__.items()}
    copy = base(kind.__name__, values, module=kind.__module__, type=mixed)
    capture.remember(kind, script.fixed(kind), copy)
    for name, member in kind.__members__.items():
        capture.remember(member, script.fixed(member, name), copy[name])
    for name, member in kind.__members__.items():
        for key, item in vars(member).items():
            if not key.endswith("_") or (key == "_value_" and not is_constant(item)):
                place = script.fixed(member, name)
                vars(copy[name])[key] = capture.mirror_attribute(place, key, item)
    for name, method in enumeration_methods(kind).items():
        setattr(copy, name, capture.mirror(method, script.fixed(method, name)))
    return copy
