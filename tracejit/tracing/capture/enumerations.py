"""Mirrors of enumerations that have methods, or hold what can change. Others are constants."""

from __future__ import annotations

import enum
from typing import Any

from tracejit.tracing.capture.classes import ParallelClass
from tracejit.tracing.capture.constants import (
    class_attributes,
    enumeration_methods,
    is_bookkeeping,
    is_constant,
)
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import Attributes, Table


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
        if name == member.name:  # else it is an alias
            place = script.fixed(member, f"{kind.__name__}.{name}")
            if not is_constant(member.value):
                vars(copy[name])["_value_"] = capture.mirror_attribute(
                    place, "_value_", member.value
                )
            Attributes(capture, member, place, copy[name], lambda key: not is_bookkeeping(key))
            script.require(f"len({place.code}.__dict__) == {len(vars(member))}")
    ParallelEnumeration(capture, kind, copy)
    return copy


class ParallelEnumeration(ParallelClass):
    """Gives `private` the user's methods and class attributes, all read at once."""

    def __init__(self, capture: Capture, original: type, private: Any) -> None:
        script, label = capture.script, original.__name__
        self.capture, self.original, self.private = capture, original, private
        self.place = script.fixed(original, label)
        self.table = Table(capture, vars(original), script.fixed(vars(original), label), {})
        script.require(f"len({self.table.source}) == {len(vars(original))}")
        names = [*enumeration_methods(original), *(x for _, x, _ in class_attributes(original))]
        for name in dict.fromkeys(names):
            owner = next(base for base in original.__mro__ if name in vars(base))
            table = self.table
            if owner is not original:
                table = Table(capture, vars(owner), script.fixed(vars(owner), label), {})
            table.load(name)
            type.__setattr__(private, name, table.private[name])
        self._initial = dict(vars(private))
        capture.copies.append(self)

    def stored(self) -> list[tuple[str, Any]]:
        return [(name, item) for name, item in super().stored() if not is_bookkeeping(name)]
