"""Everything in Python that a branch may change, as values that can be read and put back.

Those are its variables, which go by their names, and the contents of the lists, dicts, objects and
cells that it can reach, which go by numbers. A container's value is a tuple, so that it merges
element by element.
"""

from collections.abc import Sequence
from types import CellType
from typing import Any, Protocol

from tracejit.ir import Source
from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.tables import ABSENT, Table
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.snapshot import Snapshot
from tracejit.tracing.core.user_code import is_user_module

Name = str | int

_DEPTH = 16  # of arms within arms, which a recursion on a traced test would never leave


class Slot(Protocol):
    def get(self) -> Any: ...

    def set(self, item: Any) -> None: ...


class Variables:
    """`lambdas` mention the variables. Any change that cannot be put back ends the merge."""

    def __init__(self, merger: Merger, site: Source, lambdas: Sequence[Any]) -> None:
        self._merger, self._site = merger, site
        merger.sites.add(site)
        if merger.trace.speculative > _DEPTH:
            merger.give_up(site, "it is nested too deeply, or is recursive")
        cells = {
            name: cell
            for f in lambdas
            for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True)
        }
        self._slots: dict[Name, Slot] = {name: _Cell(cell) for name, cell in cells.items()}
        self._stores = merger.trace.hints.stores.get(site, frozenset())
        entries = [
            _Entry(table, key)
            for table in (self._tables() if self._stores else ())
            for label, key in self._stores
            if label == table.place.label
        ]
        self._snapshot = Snapshot([*cells.values(), *(entry.get() for entry in entries)])
        if self._snapshot.has_iterator:
            merger.give_up(site, "it may advance an iterator")
        named = {id(cell) for cell in cells.values()}
        found = [_slot_of(item) for item in self._snapshot.objects() if id(item) not in named]
        self._slots.update(enumerate([*entries, *filter(None, found)]))
        self._earlier = {id(table): dict(table.stored()) for table in self._tables()}
        self.before = self.read()

    def read(self) -> dict[Name, Any]:
        return {name: slot.get() for name, slot in self._slots.items()}

    def write(self, values: dict[Name, Any]) -> None:
        for name, item in values.items():
            self._slots[name].set(item)

    def drop(self, name: Name) -> None:
        """Note that the paths disagree on `name`. Only a variable can then be left unbound."""
        if isinstance(name, int):
            reason = "its paths leave a list, a dict or an object with different lengths or types"
            self._merger.give_up(self._site, reason)
        self._merger.dropped[name] = self._site

    def restore(self) -> None:
        self.write(self.before)
        if not self._snapshot.has_changed():
            return
        # What is captured is read lazily, so the entries to follow must be known beforehand.
        stores = {
            (table.place.label, key)
            for table in self._tables()
            for key, item in table.stored()
            if type(key) in (str, int)
            and self._earlier.get(id(table), {}).get(key, ABSENT) is not item
        }
        if not stores <= self._stores:
            trace = self._merger.trace
            known = {**trace.hints.stores, self._site: self._stores | stores}
            trace.retrace(f"{self._site} stores to something captured", stores=known)
        self._merger.give_up(
            self._site, "it changes a set, a class, a captured list or a library's object"
        )

    def _tables(self) -> list[Table]:
        return [copy for copy in Capture.of(self._merger.trace).copies if type(copy) is Table]


class _Cell:
    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def get(self) -> Any:
        return cell_contents(self._cell)

    def set(self, item: Any) -> None:
        if item is not ABSENT:
            self._cell.cell_contents = item
        elif self.get() is not ABSENT:
            del self._cell.cell_contents


class _List:
    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def get(self) -> Any:
        return tuple(self._items)

    def set(self, item: Any) -> None:
        self._items[:] = item


class _Dict:
    """Its value starts with a list of its keys, and equal keys give the very same list."""

    def __init__(self, items: dict[Any, Any]) -> None:
        self._items = items
        self._keys: dict[tuple[int, ...], list[Any]] = {}

    def get(self) -> Any:
        keys = list(self._items)
        return self._keys.setdefault(tuple(map(id, keys)), keys), *self._items.values()

    def set(self, item: Any) -> None:
        if item[0] is not self.get()[0]:  # else a loop over the dict may be in progress
            self._items.clear()
        self._items.update(zip(item[0], item[1:], strict=True))


class _Entry:
    """One global, or one entry of a captured object or dict."""

    def __init__(self, table: Table, key: Any) -> None:
        self._private, self._key = table.private, key
        table.load(key)

    def get(self) -> Any:
        return dict.get(self._private, self._key, ABSENT)

    def set(self, item: Any) -> None:
        if item is ABSENT:
            self._private.pop(self._key, None)
        else:
            self._private[self._key] = item


def _slot_of(item: Any) -> Slot | None:
    kind = type(item)
    if kind is CellType:
        return _Cell(item)
    if kind is list:
        return _List(item)
    if kind is dict:
        return _Dict(item)
    is_plain = is_user_module(kind.__module__) or kind.__name__ == "SimpleNamespace"
    attributes = getattr(item, "__dict__", None) if is_plain else None
    return _Dict(attributes) if type(attributes) is dict else None
