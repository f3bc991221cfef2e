"""The log of what speculative code does to Python objects, so that it can be undone or forbidden.

Rewritten code logs a slot just before it writes to it (`barriers`), which costs one entry for each
write. Code that logs nothing, such as a builtin, may change all that it is given. So that is
`expose`d first: each list, dict and cell that it reaches is logged whole, and any other object
must afterwards be as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from operator import is_
from types import CellType
from typing import Any

from tracejit.tracing.capture.containers import CapturedList
from tracejit.tracing.capture.functions import Variable
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT, Collection, Copy, Table
from tracejit.tracing.control.objects import INERT, Objects, is_same_state
from tracejit.tracing.control.stores import (
    CellStore,
    DictStore,
    ListStore,
    Slot,
    Store,
    TableStore,
)

current_journal: ContextVar[Journal | None] = ContextVar("tracejit_journal", default=None)


class _Log:
    """The old items of one store. If it `is_whole`, any other key is new."""

    def __init__(self, store: Store) -> None:
        self.store, self.size, self.is_whole = store, store.size(), False
        self.old: dict[Any, Any] = {}

    def add(self, key: Any) -> None:
        if not self.is_whole and key not in self.old:
            self._add_new_keys()
            self.old.setdefault(key, self.store.get(key))

    def add_all(self) -> None:
        if not self.is_whole:
            self._add_new_keys()
            self.old, self.is_whole = self.store.items() | self.old, True

    def changes(self) -> dict[Any, tuple[Any, Any]]:
        """The old and the new item at each key that has changed. New keys are in their order."""
        store = self.store
        if not self.is_whole:
            self._add_new_keys()
        keys = {**store.written(), **self.old} if self.is_whole else self.old
        found = {}
        for key in sorted(keys) if type(store) is ListStore else keys:
            new = store.get(key)
            old = self.old[key] if key in self.old else store.initial(key)
            if old is not new:
                found[key] = old, new
        return found

    def has_moved_keys(self) -> bool:
        """Whether a dict's old keys have left their order, which no merge could put back."""
        store = self.store
        if not self.is_whole or not isinstance(store, DictStore):
            return False
        if isinstance(store, TableStore):  # reading it whole puts it in the original's order
            return store.table._is_rearranged()
        kept = [key for key, item in self.old.items() if item is not ABSENT]
        return not all(map(is_, kept, store.items()))

    def _add_new_keys(self) -> None:
        for key in self.store.keys_after(self.size):
            self.old.setdefault(key, ABSENT)
        self.size = max(self.size, self.store.size())


class Journal:
    """`forbid(reason)` is called for what cannot be undone, and for what cannot be seen.

    With `is_thorough` no code is taken to log its own writes, so `expose` also follows functions.
    """

    def __init__(self, forbid: Callable[[str], None], is_thorough: bool) -> None:
        self.forbid, self.is_thorough, self.objects = forbid, is_thorough, Objects.current()
        self._copies = Capture.current().copies
        self._older = len(self._copies)
        self._logs: dict[int, _Log] = {}
        self._states: dict[int, tuple[Any, Callable[[Any], list[Any]], list[Any]]] = {}
        self._fresh: dict[int, Any] = {}
        if is_thorough:
            self.expose([part for copy in self._copies for part in self._parts_of_copy(copy)])

    def add_fresh(self, item: Any) -> None:
        """Note that `item` was made after the journal was opened, so no change to it counts."""
        self._fresh[id(item)] = item

    def is_fresh(self, item: Any) -> bool:
        return id(item) in self._fresh

    def is_logged(self, item: Any) -> bool:
        return id(item) in self._logs

    def log(self, target: Any, keys: Iterable[Any] = (), name: str | None = None) -> None:
        """Before a write to these keys of a list, dict or cell, or one that only adds keys."""
        if not self.is_fresh(target):
            log = self._log_of(target)
            log.store.name = name or log.store.name
            for key in keys:
                log.add(key)

    def log_whole(self, target: Any) -> None:
        if not self.is_fresh(target):
            self._log_of(target).add_all()

    def expose(self, roots: Iterable[Any]) -> None:
        """Before code that logs nothing is given `roots`."""
        pending, seen = list(roots), {}
        while pending:
            item = pending.pop()
            if type(item) in INERT or id(item) in seen:
                continue
            seen[id(item)] = item
            view = self.objects.view(item, self.is_thorough)
            pending += view.parts
            if view.is_store:
                self.log_whole(item)
            if not self.is_fresh(item):
                if view.doubt:
                    self.forbid(view.doubt)
                if view.state:
                    self._keep_state(item, view.state)

    def changes(self) -> dict[Slot, tuple[Any, Any]] | None:
        """The old and new item of each slot that has changed. None if more than slots have."""
        for copy in self._copies[self._older :]:  # these were read while the journal was open
            if isinstance(copy, Table):
                log = self._logs[id(copy.private)] = _Log(TableStore(copy))
                log.is_whole, log.old = True, dict(copy.loaded)
            elif not self.is_logged(getattr(copy, "private", None)) and copy.changes():
                return None
        if not all(is_same_state(state(x), before) for x, state, before in self._states.values()):
            return None
        found = {}
        for log in self._logs.values():
            if not self.is_fresh(log.store.target):
                changes = log.changes()
                has_lost = any(new is ABSENT for _, new in changes.values())
                if log.has_moved_keys() or (has_lost and isinstance(log.store, DictStore)):
                    return None
                found.update({(log.store, key): pair for key, pair in changes.items()})
        return found

    def _keep_state(self, item: Any, state: Callable[[Any], list[Any]]) -> None:
        if id(item) not in self._states:
            self._states[id(item)] = item, state, state(item)

    def _parts_of_copy(self, copy: Copy) -> list[Any]:
        if isinstance(copy, Table):
            self.log_whole(copy.private)
            return list(dict.values(copy.private))
        if isinstance(copy, Variable | Collection):
            return [copy.private]
        if type(copy) is CapturedList:
            return [copy]
        self._keep_state(copy, type(copy).changes)
        return copy.changes()

    def _log_of(self, target: Any) -> _Log:
        if id(target) not in self._logs:
            store: Store
            if type(target) is CellType:
                store = CellStore(target)
            elif isinstance(target, list):
                store = ListStore(target)
            else:
                table = self.objects.copy_of(target)
                is_lazy = isinstance(table, Table) and not table.complete
                store = TableStore(table) if is_lazy else DictStore(target)
            self._logs[id(target)] = _Log(store)
        return self._logs[id(target)]


def write(items: dict[Slot, Any]) -> None:
    """Set slots, as writes of the code that the current journal logs."""
    if journal := current_journal.get():
        for store, key in items:
            journal.log(store.target, [key], store.name)
    for (store, key), item in items.items():
        store.set(key, item)
