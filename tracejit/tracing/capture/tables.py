"""Private copies of what the user's code can change, and the statements that repeat its changes.

Code changes a copy directly, with no hook, so changes are found by comparing it with what was read.
"""

from __future__ import annotations

import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from operator import is_
from typing import TYPE_CHECKING, Any, Protocol

from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.script import Place
from tracejit.tracing.core.state import outside_trace

if TYPE_CHECKING:
    from tracejit.tracing.capture.interface import Capture

Export = Callable[[Any], str]
ABSENT = object()

_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15 on


class Copy(Protocol):
    place: Place

    def changes(self) -> list[Any]:
        """The objects that the code has put in, or nothing if it has changed nothing."""

    def statements(self, export: Export) -> Iterable[str]:
        """What makes the same changes to the original."""

    def conditions(self, export: Export) -> Iterable[str]:
        """What holds if those would overwrite nothing that has changed since it was read."""


def storage(container: Any) -> Any:
    """The built-in class whose methods reach the contents, past any that a subclass overrides."""
    kinds = (OrderedDict, dict, list, set, deque, tuple)
    return next(kind for kind in type(container).__mro__ if kind in kinds)


def contents(container: Any) -> Any:
    """What a container holds, as a plain dict or list."""
    kind = storage(container)
    if isinstance(container, dict):
        return dict(kind.items(container))
    return list(kind.__iter__(container))


class Table:
    """A copy of a dict that is read, and guarded, one key at a time.

    In the script, `source` names the dict to read, and `store` and `delete` change the original.
    `present` is that dict as it is at any later time. The values at `counters` are only added to.
    """

    def __init__(
        self, capture: Capture, original: Any, place: Place, private: dict[Any, Any]
    ) -> None:
        self.capture, self.original, self.place, self.private = capture, original, place, private
        self.source = self.present = place.code
        self.counters: set[Any] = set()
        self._codes: dict[Any, str] = {}
        self.store, self.delete = f"{place.code}[{{}}] = {{}}", f"del {place.code}[{{}}]"
        self.loaded: dict[Any, Any] = contents(private)
        self.complete = False
        self._storage = storage(private)
        self._absent: set[Any] = set()
        capture.copies.append(self)

    def load(self, key: Any) -> bool:
        """Whether the copy has `key`, after reading it if need be."""
        if dict.__contains__(self.private, key):
            return True
        if self.complete or key in self._absent or key in self.loaded:
            return False
        if key in self.original:
            self.private[key] = self.loaded[key] = self._read(key)
            return True
        self._absent.add(key)
        self.capture.script.require(f"{self.capture.script.constant(key)} not in {self.source}")
        return False

    def load_all(self) -> None:
        """Read every key, in the original's order."""
        if self.complete:
            return
        self.complete, script, keys = True, self.capture.script, list(self.original)
        listed, mirrored = f"[*{self.source}]", keys
        if all(type(key) is str for key in keys):
            script.require(f"{listed} == {script.constant(keys)}")
        elif all(map(is_constant, keys)):
            script.require(script.call(same, listed, script.constant(keys)))
            self.capture.unmirrored.add_constant(keys)
        else:
            place = Place(script.read(listed, keys), self.place.named("keys"), self.place.role)
            mirrored = self.capture.mirror_keys(keys, place)
        loaded = {
            copy: self.loaded[copy] if copy in self.loaded else self._read(key, copy)
            for key, copy in zip(keys, mirrored, strict=True)
        }
        current = {**loaded, **contents(self.private)}
        for key in self._deleted():
            del current[key]
        self.loaded = loaded
        refill(self.private, current)

    def changes(self) -> list[Any]:
        changed = [x for pair in self.stored() for x in pair]
        if self._is_rearranged():
            return [*changed, None, *contents(self.private)]
        return [*changed, *self._deleted()]

    def statements(self, export: Export) -> Iterable[str]:
        deleted, stored = self._deleted(), self.stored()
        if self._is_rearranged():
            self.counters = set()  # each key is deleted first
            deleted, stored = list(self.loaded), list(contents(self.private).items())
        yield from (self.delete.format(export(key)) for key in deleted)
        for key, item in stored:
            new = export(item)
            if key in self.counters:
                yield f"change = {new} - {self._codes[key]}"
                new = f"{self.present}[{export(key)}] + change"
            yield self.store.format(export(key), new)

    def conditions(self, export: Export) -> Iterable[str]:
        keys = [*self._deleted(), *(key for key, _ in self.stored())]
        for key in list(self.loaded) if self._is_rearranged() else keys:
            if key not in self.counters:
                yield from self.still_has(key, export)

    def still_has(self, key: Any, export: Export) -> Iterable[str]:
        """The condition that the original has at `key` what was read, if anything was."""
        if key in self._codes:
            absent = self.capture.script.constant(ABSENT)
            yield f"{self.present}.get({export(key)}, {absent}) is {self._codes[key]}"
        elif key not in self.loaded and (self.complete or key in self._absent):
            yield f"{export(key)} not in {self.present}"

    def stored(self) -> list[tuple[Any, Any]]:
        pairs = self._storage.items(self.private)
        return [(key, item) for key, item in pairs if self.loaded.get(key, ABSENT) is not item]

    def label_of(self, key: Any) -> str:
        return self.place.named(key if is_constant(key) else key.__class__.__name__)

    def _read(self, key: Any, copy: Any = ABSENT) -> Any:
        script, item = self.capture.script, self.original[key]
        if type(item) is _LAZY_IMPORT:  # as Python does at the first use
            item = self.original[key] = outside_trace(item.resolve)
        origin = self.capture.origins.get(id(copy))
        name = origin.code if origin else script.constant(key)
        code = script.read(f"{self.source}[{name}]", item)
        self._codes[key if copy is ABSENT else copy] = code
        return self.capture.mirror(item, Place(code, self.label_of(key), self.place.role))

    def _deleted(self) -> list[Any]:
        kept = dict.keys(self.private)
        return [] if self.loaded.keys() <= kept else [key for key in self.loaded if key not in kept]

    def _is_rearranged(self) -> bool:
        """Whether the keys that remain are out of order, which only a complete copy can show."""
        if not self.complete:
            return False
        kept = filter(dict.keys(self.private).__contains__, self.loaded)
        return not all(map(is_, self._storage.__iter__(self.private), kept))


class Attributes(Table):
    """A copy of those attributes of an object that `is_users`, all read at once."""

    def __init__(
        self,
        capture: Capture,
        owner: Any,
        place: Place,
        mirror: Any,
        is_users: Callable[[str], bool],
    ) -> None:
        for name in [*filter(is_users, vars(mirror))]:
            del vars(mirror)[name]
        held, self._is_users = vars(owner), is_users
        super().__init__(capture, held, place._replace(code=f"{place.code}.__dict__"), vars(mirror))
        for name in filter(is_users, list(held)):
            self.load(name)

    def stored(self) -> list[tuple[Any, Any]]:
        return [(name, item) for name, item in super().stored() if self._is_users(name)]


class Collection:
    """A whole copy of a list, a deque or a set. `read` names the items of the original."""

    def __init__(
        self, capture: Capture, place: Place, private: Any, read: Callable[[], str]
    ) -> None:
        self.place, self.private, self.loaded = place, private, contents(private)
        self._script, self._read = capture.script, read
        capture.copies.append(self)

    def changes(self) -> list[Any]:
        items = contents(self.private)
        unchanged = len(items) == len(self.loaded) and all(map(is_, items, self.loaded))
        return [] if unchanged else [None, *items]

    def statements(self, export: Export) -> Iterable[str]:
        yield self._script.call(refill, self.place.code, export(contents(self.private)))

    def conditions(self, export: Export) -> Iterable[str]:
        yield self._script.call(_still_holds, self.place.code, self._read())


def _still_holds(container: Any, items: list[Any]) -> bool:
    now = [*container] if type(container) in (list, set, deque) else contents(container)
    return len(now) == len(items) and all(map(is_, now, items))


def refill(container: Any, items: Any) -> None:
    """Make `items`, as `contents` gives them, all that the container holds."""
    kind = storage(container)
    kind.clear(container)
    if isinstance(container, dict):
        for key, item in items.items():
            kind.__setitem__(container, key, item)
    else:
        (kind.update if kind is set else kind.extend)(container, items)
