"""Lists, dicts and objects that each pass of a loop makes anew.

    state = {name: x + dt * rate[name] for name, x in state.items()}

The loop gets a *private* copy of the first one. A pass ends by moving the items of the new one into
that copy, so they are carried like those of a container that is changed in place. That is right if
a pass runs, if none changes the one that it starts with, and if none keeps another name for it.
"""

from __future__ import annotations

import functools
import itertools
from types import SimpleNamespace
from typing import Any

from tracejit.ir import Source
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.capture.classes import is_python
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.control.arms import Arm, are_like_tuples
from tracejit.tracing.control.journal import Journal, current_journal, write
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.objects import Objects, attribute_dict, is_same_state
from tracejit.tracing.control.stores import DictStore, ListStore, Slot, Store
from tracejit.tracing.core.user_code import is_user_module

_DEPTH = 8  # of containers within containers


class Rebuilt:
    """`starts` has what each such slot holds as a pass begins."""

    def __init__(self, merger: Merger, site: Source) -> None:
        self._merger, self._site = merger, site
        self._give_up = functools.partial(
            merger.give_up, site, "it makes a container anew, and also changes or keeps the old one"
        )
        self.starts: dict[Slot, Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}  # by the original's id
        self._private: set[int] = set()
        self._held: list[Any] = []

    def begin(self) -> None:
        self._held = self._contents()

    def end(self, arm: Arm, ignored: set[Slot]) -> dict[Slot, tuple[Any, Any]]:
        """Before `arm` is closed. Gives the old and new item of any further such slot."""
        journal, changes = current_journal.get(), arm.changes_so_far()
        assert journal
        if self.starts:
            if not is_same_state(self._contents(), self._held):
                self._give_up()
            taken: dict[int, int] = {}
            ends = {slot: slot[0].get(slot[1]) for slot in self.starts}
            write({x: self._move(self.starts[x], new, journal, taken) for x, new in ends.items()})
        return {
            slot: pair
            for slot, pair in changes.items()
            if slot not in ignored and slot not in self.starts and self._has_new(*pair, journal)
        }

    def add(self, slot: Slot, old: Any, new: Any) -> Any:
        """After the arm is closed."""
        self.starts[slot] = self._copy(old, new, _DEPTH)
        return self.starts[slot]

    def finish(self) -> None:
        for _, private in self._copies.values():
            self._merger.forget_made(private)

    def _contents(self) -> list[Any]:
        """Of the originals and their copies."""
        found: list[Any] = []
        for item in itertools.chain(*self._copies.values()):
            if store := _store_of(item):
                found += [store.size(), *itertools.chain(*store.items().items())]
            else:
                found.append(item.edits)
        return found

    def _is_stand_in(self, item: Any) -> bool:
        return type(item) is self._merger.make_list

    def _are_alike(self, old: Any, new: Any) -> bool:
        if self._is_stand_in(old) or self._is_stand_in(new):
            lists = [x for x in (old, new) if self._is_stand_in(x) or type(x) is list]
            lengths = [len(x) if type(x) is list else x.length() for x in lists]
            return list(map(type, lengths)) == [int, int] and lengths[0] == lengths[1]
        first, second = _store_of(old), _store_of(new)
        if first is None or second is None or type(old) is not type(new):
            return False
        keys = [[(type(key), key) for key in store.items()] for store in (first, second)]
        return all(is_constant(key) for _, key in (*keys[0], *keys[1])) and keys[0] == keys[1]

    def _has_new(self, old: Any, new: Any, journal: Journal) -> bool:
        if are_like_tuples(old, new):
            return any(self._has_new(*pair, journal) for pair in zip(old, new, strict=True))
        return journal.is_fresh(new) and self._are_alike(old, new)

    def _copy(self, old: Any, new: Any, depth: int) -> Any:
        if id(old) in self._copies:
            return self._copies[id(old)][1]
        if old is new or not depth:
            return old
        if are_like_tuples(old, new):
            parts = [self._copy(*pair, depth - 1) for pair in zip(old, new, strict=True)]
            return self._merger.note_made(self._site, tuple.__new__(type(old), parts))
        if not self._are_alike(old, new):
            return old
        if self._is_stand_in(old) or self._is_stand_in(new):
            private = old[:]
            private = (
                self._merger.make_list(self._site, private) if type(private) is list else private
            )
        else:
            private = _blank(old)
            stores: list[Any] = list(map(_store_of, (private, old, new)))
            for key, item in stores[1].items().items():
                stores[0].set(key, self._copy(item, stores[2].get(key), depth - 1))
            if journal := current_journal.get():
                journal.add_fresh(private)
                journal.add_fresh(stores[0].target)
        self._copies[id(old)] = old, self._merger.note_made(self._site, private)
        self._private.add(id(private))
        return private

    def _move(self, start: Any, new: Any, journal: Journal, taken: dict[int, int]) -> Any:
        """`new`, with the private containers of `start` in place of its own.

        `taken` pairs the two kinds by id. Each must have one partner.
        """
        if start is not new and are_like_tuples(start, new):
            pairs = zip(start, new, strict=True)
            return tuple.__new__(type(new), [self._move(*x, journal, taken) for x in pairs])
        if id(start) not in self._private:
            return new
        if taken.get(id(start)) == id(new):
            return start
        is_single = id(start) not in taken and id(new) not in taken
        is_single = is_single and not self._merger.is_made(new)  # a long list may hold it too
        if not (is_single and journal.is_fresh(new) and self._are_alike(start, new)):
            self._give_up()
        taken.update({id(start): id(new), id(new): id(start)})
        if self._is_stand_in(start):
            start.overwrite(new)
            return start
        own, given = _store_of(start), _store_of(new)
        if own is None or given is None:
            self._give_up()
        items = own.items().items()
        write({(own, key): self._move(x, given.get(key), journal, taken) for key, x in items})
        return start


def _store_of(item: Any) -> Store | None:
    """If that is all that it holds."""
    kind = type(item)
    if kind in (list, dict):
        return ListStore(item) if kind is list else DictStore(item)
    if issubclass(kind, Compound) and kind._is_record:
        return DictStore(vars(item))
    objects = Objects.current()
    classes = [objects.original(base) for base in kind.__mro__[:-1]]
    is_own = classes and all(is_python(x) and is_user_module(x.__module__) for x in classes)
    if kind is SimpleNamespace or (is_own and objects.is_passive(kind)):
        is_simple = not {"__slots__", "__del__"} & objects.members(kind).keys()
        if is_simple and type(held := attribute_dict(item)) is dict:
            return DictStore(held)
    return None


def _blank(item: Any) -> Any:
    kind = type(item)
    return kind() if kind in (list, dict, SimpleNamespace) else object.__new__(kind)
