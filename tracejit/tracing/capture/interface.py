"""What the mirrors of one trace share: the script, and which mirror stands for which object.

Which kind of mirror an object gets is decided above, in `routing/mirrors.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.script import Place, Role, Script
from tracejit.tracing.capture.tables import ABSENT, Copy, Table
from tracejit.tracing.capture.unmirrored import Unmirrored
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace, TracePart

if TYPE_CHECKING:
    from tracejit.tracing.capture.classes import ParallelClass

# Code that uses none of these, and has no handler, cannot tell that an attribute is missing.
ASKING = frozenset({"getattr", "hasattr", "vars", "dir", "__dict__"})


class Origin(NamedTuple):
    """The object behind a mirror, and its name in the script."""

    original: Any
    code: str
    mirror: Any


class Capture(TracePart):
    """The mirrors of one trace.

    origins    By the id of a mirror.
    recalled   The ids of the mirrors that were reached in more than one place.
    copies     Everything that the code could change.
    instances  The attributes of each mirror of an instance, by its id.
    classes    Each parallel class.
    compared   The parallel classes whose instances were compared or hashed by identity.
    namespaces The globals of clones, by the id of the real ones.
    constants, changing
               As in `Hints`, with what this trace has seen.
    static     The arguments that the trace is specialised to, by label.
    pinned     The captured constants that it is specialised to.
    hides_identity
               Whether a clone uses `is` in code that has not been rewritten, and so has no hook.
    names      The globals and attributes that the code of the clones names.
    exceptions The instances of parallel classes that may be raised out of the trace.
    """

    def __init__(self, trace: Trace, code_for: Callable[[FunctionType], CodeType]) -> None:
        super().__init__(trace)
        self.code_for, self.script = code_for, Script()
        self.origins: dict[int, Origin] = {}
        self.recalled: set[int] = set()
        self.copies: list[Copy] = []
        self.instances: dict[int, Table] = {}
        self.classes: dict[type, ParallelClass] = {}
        self.compared: set[type] = set()
        self.namespaces: dict[int, Any] = {}
        self.constants, self.changing = dict(trace.hints.constants), set(trace.hints.changing)
        self.has_handler = self.hides_identity = False
        self.static: dict[str, Any] = {}
        self.pinned: dict[str, Any] = {}
        self.unmirrored = Unmirrored(self.script, self.pinned)
        self.exceptions: list[BaseException] = []
        self.names: set[str] = set()
        self._if_named: list[tuple[frozenset[str], str]] = []
        self._forbidden: list[tuple[Any, str, list[Any], str]] = []
        self._mirrors: dict[int, Origin] = {}
        self._tables: dict[int, list[Table]] = {}

    def mirror(self, item: Any, place: Place) -> Any:
        """What traced code gets for `item`, under guards that each call finds its like there."""
        raise NotImplementedError

    def mirror_keys(self, keys: Iterable[Any], place: Place) -> list[Any]:
        """Mirrors that can be hashed, and so hold no run-time numbers."""
        raise NotImplementedError

    def library(self, item: Any) -> Any:
        """The mirror of something that a library exports, which is taken never to be rebound."""
        raise NotImplementedError

    def is_export(self, item: Any) -> bool:
        """Whether `item` is a library's own, which traced code was handed as it is."""
        raise NotImplementedError

    def mirror_attribute(self, place: Place, name: str, item: Any) -> Any:
        """The mirror of `item`, which is this attribute of the object at `place`."""
        code = self.script.read(f"getattr({place.code}, {self.script.constant(name)})", item)
        return self.mirror(item, Place(code, place.named(name), place.role))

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
            self.recalled.add(id(origin.mirror))
        return origin.mirror

    @contextmanager
    def second_mirror(self, original: Any) -> Iterator[None]:
        """A mirror that the block makes is not the one that `recall` gives afterwards."""
        first = self._mirrors.pop(id(original), None)
        try:
            yield
        finally:
            self._mirrors.pop(id(original), None)
            self._mirrors.update({id(original): first} if first else {})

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
        self.unmirrored.add_constant(constant)

    def watch(self, constant: Any, place: Place) -> Place:
        """`place`, marked as changing once a captured constant there is seen to change."""
        if place.role is Role.CAPTURED:
            if not same(constant, self.constants.setdefault(place.label, constant)):
                self.changing.add(place.label)
            if place.label in self.changing:
                return place._replace(role=Role.CHANGING)
        return place

    def require_if_named(self, names: Iterable[str], condition: str) -> None:
        """A guard that is needed only if the code uses one of these names."""
        self._if_named.append((frozenset(names), condition))

    def forbid_change(self, mirror: Any, name: str, label: str) -> None:
        """Refuse a change to an attribute of a mirror that the script would not repeat."""
        self._forbidden.append((mirror, name, _items(getattr(mirror, name)), label))

    def finish_guards(self) -> None:
        """Add those that depend on all the code that was traced."""
        names = self.names | {"getattr"} if self.has_handler else self.names
        for wanted, condition in self._if_named:
            if not wanted.isdisjoint(names):
                self.script.require(condition)
        self.unmirrored.finish(not ASKING.isdisjoint(names))
        for mirror, name, before, label in self._forbidden:
            now = _items(getattr(mirror, name))
            if len(now) != len(before) or not all(map(is_, now, before)):
                refuse(f"changes `{label}`", "Do that outside the compiled function.")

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
        if fresh := counters.intersection(self.pinned) - self.changing:
            reason = f"the call advances `{min(fresh)}`, which becomes a run-time value"
            self.trace.retrace(reason, changing=frozenset(self.changing | fresh))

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


def _items(held: Any) -> list[Any]:
    return [*held, *held.values()] if type(held) is dict else [held]
