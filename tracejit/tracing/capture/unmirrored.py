"""Guards on the user's classes that traced code gets as they are, and on their members.

These are the enumerations and exception classes that hold no code and nothing mutable. Their
attributes can still be rebound, which no hook would see, so all of them are guarded.
"""

from __future__ import annotations

import enum
from typing import Any

from tracejit.tracing.capture.constants import is_constant, own_attributes, same
from tracejit.tracing.capture.script import Script
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.user_code import is_user_module


class Unmirrored:
    """`pinned` gets each guarded attribute, by its label."""

    def __init__(self, script: Script, pinned: dict[str, Any]) -> None:
        self._script, self._pinned = script, pinned
        self._seen: dict[int, tuple[Any, str, dict[str, Any]]] = {}

    def add_constant(self, constant: Any) -> None:
        if isinstance(constant, enum.Enum):
            self.add_class(type(constant))
        elif type(constant) in (tuple, list, frozenset):
            for part in constant:
                self.add_constant(part)

    def add_class(self, kind: type) -> None:
        if id(kind) in self._seen or not is_user_module(kind.__module__):
            return
        for owner in kind.__mro__:
            if is_user_module(owner.__module__):
                self._add(owner, owner.__name__)
        for name, member in getattr(kind, "__members__", {}).items():
            self._add(member, f"{kind.__name__}.{name}")

    def finish(self, probes_attributes: bool) -> None:
        """Refuse a change to any of them. The code may have asked for an attribute that is missing.

        One that is added later may also hide a class's.
        """
        script, changed = self._script, []
        may_hide = any(held and isinstance(x, type) for x, _, held in self._seen.values())
        for owner, label, held in self._seen.values():
            now = own_attributes(owner)
            for name in {**held, **now}:
                if name not in held:
                    delattr(owner, name)
                elif now.get(name, now) is not held[name]:
                    setattr(owner, name, held[name])
                else:
                    continue
                changed.append(f"{label}.{name}")
            if probes_attributes or may_hide:
                script.require(f"len({script.constant(owner)}.__dict__) == {len(vars(owner))}")
        if changed:
            refuse(
                f"changes `{changed[0]}`, an attribute of an enumeration or an exception's class",
                "Keep that value in a dict or an ordinary object.",
            )

    def _add(self, owner: Any, label: str) -> None:
        if id(owner) in self._seen:
            return
        script, held = self._script, own_attributes(owner)
        self._seen[id(owner)] = owner, label, held
        for name, item in held.items():
            found = f"{script.constant(vars(owner))}[{script.constant(name)}]"
            condition = f"{found} is {script.constant(item)}"
            if is_constant(item):
                self._pinned[f"{label}.{name}"] = item
                condition = f"({condition} or {script.call(same, found, script.constant(item))})"
            script.require(condition)
            self.add_constant(item)
