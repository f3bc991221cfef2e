"""The places whose changes can be undone and merged: cells, and the items of lists and dicts.

An object's attributes and a module's globals are items of a dict. A slot is a store and a key in
it, and holds ABSENT where a variable is unbound, a key is missing or a list has ended.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from tracejit.tracing.array import Cell
from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.tables import ABSENT, Table, storage


class ListCell(Cell):
    """Holds items of a list, and not an array that the code can see."""


class Store:
    """Equal to any other of the same `target`. A variable's has the variable's `name`."""

    name: str | None = None

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: Any) -> bool:
        return self.target is other.target

    def get(self, key: Any) -> Any:
        raise NotImplementedError

    def set(self, key: Any, item: Any) -> None:
        raise NotImplementedError

    def items(self) -> dict[Any, Any]:
        raise NotImplementedError

    def written(self) -> dict[Any, Any]:
        """At least the items that the code has put in."""
        return self.items()

    def size(self) -> int:
        return 0

    def keys_after(self, size: int) -> Iterable[Any]:
        """The keys that were added since the store had that size."""
        return ()

    def initial(self, key: Any) -> Any:
        """What a key held at first, if it was not there to be logged."""
        return ABSENT


Slot = tuple[Store, Any]


class CellStore(Store):
    """Its one key is None."""

    def get(self, key: Any) -> Any:
        return cell_contents(self.target)

    def set(self, key: Any, item: Any) -> None:
        if item is not ABSENT:
            self.target.cell_contents = item
        elif self.get(key) is not ABSENT:
            del self.target.cell_contents

    def items(self) -> dict[Any, Any]:
        return {None: self.get(None)}


class ListStore(Store):
    """Items past the end must be set in ascending order."""

    def get(self, key: int) -> Any:
        return list.__getitem__(self.target, key) if key < self.size() else ABSENT

    def set(self, key: int, item: Any) -> None:
        if item is ABSENT:
            list.__delitem__(self.target, slice(key, None))
        else:
            list.__setitem__(self.target, slice(key, key + 1), [item])

    def items(self) -> dict[Any, Any]:
        return dict(enumerate(list.__iter__(self.target)))

    def size(self) -> int:
        return list.__len__(self.target)

    def keys_after(self, size: int) -> Iterable[Any]:
        return range(size, self.size())


class DictStore(Store):
    def get(self, key: Any) -> Any:
        return dict.get(self.target, key, ABSENT)

    def set(self, key: Any, item: Any) -> None:
        if item is not ABSENT:
            storage(self.target).__setitem__(self.target, key, item)
        elif dict.__contains__(self.target, key):
            storage(self.target).__delitem__(self.target, key)

    def items(self) -> dict[Any, Any]:
        return dict(storage(self.target).items(self.target))

    def size(self) -> int:
        return dict.__len__(self.target)

    def keys_after(self, size: int) -> Iterable[Any]:
        newest = storage(self.target).__reversed__(self.target)
        return list(itertools.islice(newest, max(self.size() - size, 0)))[::-1]


class TableStore(DictStore):
    """The copy of a captured dict that is read a key at a time. To read a key is no change."""

    def __init__(self, table: Table) -> None:
        self.target, self.table = table.private, table

    def get(self, key: Any) -> Any:
        self.table.load(key)
        return super().get(key)

    def written(self) -> dict[Any, Any]:
        return dict(self.table.stored())

    def keys_after(self, size: int) -> Iterable[Any]:
        return ()

    def initial(self, key: Any) -> Any:
        return self.table.loaded.get(key, ABSENT)
