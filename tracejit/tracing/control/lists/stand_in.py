"""The stand-in for a list that loops change. It has plain items until one does."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import Source, Value, current_builder
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.tracing.array import ArrayTracer, Flavour, NumberTracer, to_value
from tracejit.tracing.array.cells import clock
from tracejit.tracing.array.coercion import require, takes_array
from tracejit.tracing.array.views import Position
from tracejit.tracing.capture.containers import ListStandIn, element
from tracejit.tracing.capture.script import Script
from tracejit.tracing.capture.tables import Export
from tracejit.tracing.control.arms import Arm
from tracejit.tracing.control.journal import current_journal, write
from tracejit.tracing.control.lists import stacking
from tracejit.tracing.control.lists.rows import (
    HOLE,
    Form,
    Rows,
    assembled,
    form_of,
    leaves_of,
    lists_in,
    real_items,
)
from tracejit.tracing.control.loops.folds import Sink, collect, over
from tracejit.tracing.control.loops.iterables import Int, index_of, known, unchecked
from tracejit.tracing.control.merger import SHORT, Merger
from tracejit.tracing.control.objects import is_same_state
from tracejit.tracing.control.passes import LIST_IS_FULL, Passes
from tracejit.tracing.control.stores import CellStore
from tracejit.tracing.core.refusal import user_source
from tracejit.tracing.core.state import GuardMiss

_FIRST_GUESS, _GROWTH, _LAST_GUESS = 256, 16, 2**24  # items, where no bound is known
_LARGEST_BOUND = 2**28  # bytes. A larger bound may be far too high, so the items are counted
_EXACT_EXPORT = 100  # arrays, up to which a result shares memory exactly as Python's would


class TracedList(ListStandIn):
    """Arms that were opened after the list was made change only `_rows` and `_length`.

    _items    All its items while there are no `_rows`. Then those that it had until then.
    _made     The values of the rows' cells while they hold just `_items`.
    _is_kept  Whether `_items` are still its first ones.
    _is_lent  Whether other code may hold `_items`, which must then stay the list.
    _is_matrix
              Whether its items are long lists, and not the arrays that the rows hold.
    _holder   Stands for all the arrays in the rows, so that a write to any of them is noticed.
    edits     Grows with each change that a loop makes to it.
    _most     A bound on the length, outside those arms.
    _guess    The room that is tried where there is no bound.
    """

    def __init__(self, site: Source, items: list[Any], is_new: bool = True) -> None:
        """Unless it `is_new`, the list is older than all that is open."""
        merger = self._merger = Merger.current()
        self._site, self._items, self._born = site, items, clock()
        self._depth, self._speculative = len(merger.arms), merger.trace.speculative
        self._rows: Rows | None = None
        self._length, self._most, self._guess = CellType(0), 0, _FIRST_GUESS
        self._made: list[Value] = []
        self._is_kept = True
        self._is_lent = self._is_matrix = self._has_lists = False
        self._holder: ArrayTracer | None = None
        self.edits = 0
        merger.sites.add(site)
        if not is_new:
            self._born, self._depth, self._speculative = -1, 0, 0
        elif journal := current_journal.get():
            journal.add_fresh(self)
            journal.add_fresh(self._length)

    @property
    def data(self) -> list[Any]:
        if self._arms():
            self._give_up("a loop uses its list in more ways than to read, set, append and pop")
        if self._buffered():
            self._items, self._rows, self._is_kept = list(self), None, True
        self._is_lent, self.edits = True, self.edits + 1
        return self._items

    @data.setter
    def data(self, items: list[Any]) -> None:
        self.data[:] = items

    def held(self) -> list[Any]:
        return self._items

    def has_rows(self) -> bool:
        return self._buffered() is not None

    def settled(self) -> Any:
        """A real list if it can be one, for the only holder of this, which then lets go of it."""
        return self if self._buffered() else vars(self).pop("_items")

    def length(self) -> Int:
        return known(self._length.cell_contents) if self._buffered() else len(self._items)

    def length_test(self) -> Callable[[], bool]:
        """Tells later whether the length is sure to be what it is now."""

        def current() -> Any:
            length: Int = self._length.cell_contents if self._buffered() else len(self._items)
            return length if type(length) is int else length.value

        first = current()
        return lambda: current() == first

    def item(self, position: Int) -> Any:
        """For a position that is known to be inside it."""
        return self[position] if type(position) is int else self._read(position.value)

    def note_passes(self, loop: Passes) -> None:
        """As a loop that appends to it is emitted."""
        added = loop.appends_to(self) * loop.most()
        if outer := [arm.passes for arm in self._arms() if arm.passes]:
            outer[-1].note_appends(self, added)
        elif self._rows:
            self._most = int(min(self._most + added, self._rows.capacity))

    def guess_higher(self) -> None:
        self._guess *= _GROWTH
        if self._guess > _LAST_GUESS:
            self._give_up(f"its list grows beyond {_LAST_GUESS:,} items, with no known bound")

    def __len__(self) -> int:
        return int(self.length())

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self[position]
            position += 1

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            if not self._buffered():
                return self._items[key]
            site = self._caller()
            return collect(site, range(len(self))[key], self._taking(site))
        index = index_of(key)
        if not self._buffered() and (type(index) is int or not self._arms()):
            return element(self._items, index)
        if type(index) is int and self._is_kept and 0 <= index < len(self._items):
            return self._items[index]
        return self._read(self._position(index, "list index"))

    def __setitem__(self, key: Any, item: Any) -> None:
        if type(key) is slice:
            self.data[key] = item
        elif self._arms() or self._buffered():
            self._require_no_matrix()
            rows = self._prepare([item])
            self._is_kept = False
            rows.write(self._position(index_of(key), "list assignment index"), item)
        else:
            self._items[key] = item

    def append(self, item: Any) -> None:
        if not (self._arms() or self._buffered()):
            self._items.append(item)
            return
        if type(item) is TracedList and item.has_rows():
            item = self._as_row(item)
        else:
            self._require_no_matrix()
        rows, length = self._prepare([item], added=1), self._length.cell_contents
        rows.write(to_value(length, INDEX), item)
        self._set_length(unchecked("add", length, 1))

    def pop(self, index: Any = -1) -> Any:
        if not (self._arms() or self._buffered()):
            return self._items.pop(index)
        if type(index) is not int or index != -1:
            return self.data.pop(index)
        self._prepare([])
        _require(self.length() > 0, "pop from empty list")
        item, self._is_kept = self[-1], False
        self._set_length(unchecked("subtract", self._length.cell_contents, 1))
        return item

    def extend(self, items: Iterable[Any]) -> None:
        if type(items) is TracedList and items.has_rows():
            over(self._caller())(Sink(self.append), items[:] if items is self else items)
        else:
            for item in list(items):
                self.append(item)

    def reverse(self) -> None:
        if self._arms() or not self._buffered():
            self.data.reverse()
        else:
            self.overwrite(self[::-1])

    def overwrite(self, items: Any) -> None:
        """With as many other items."""
        site = self._site._replace(offset=-(2**30))
        over(site)(Sink(lambda k: self.__setitem__(k, element(items, k))), range(len(self)))

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def __add__(self, other: Any) -> Any:
        return self._sum(self, other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return self._sum(other, self) if isinstance(other, list) else NotImplemented

    def copy(self) -> Any:
        return self[:]

    def argument_of(self, function: Any) -> Any:
        rows = self._buffered()
        found = rows and takes_array(function) and stacking.stacked(rows, len(self))
        return found if isinstance(found, ArrayTracer) else list(self)

    def expression(self, script: Script, export: Export) -> str:
        rows = self._buffered()
        if not rows:
            return super().expression(script, export)
        self._require_no_matrix()
        is_shared = self._holder is not None or self._has_lists
        if is_shared and self._most <= _EXACT_EXPORT:
            self._give_up("its list of arrays or lists leaves the call")
        flavours = [None if kind.tags else kind.flavour for kind in rows.form.kinds]
        layout = map(script.constant, (rows.form.nesting, flavours))
        buffers = [export(ArrayTracer(cell.value)) for cell in rows.cells]
        items = script.call(real_items, *layout, export(self._length.cell_contents), *buffers)
        first = self._items if self._is_kept else []
        return f"[*{export(tuple(first))}, *{items}[{len(first)}:]]"

    def _arms(self) -> list[Arm]:
        arms = self._merger.arms[self._depth :]
        if self._merger.trace.speculative - self._speculative != len(arms):
            self._give_up("its list is used in a function that may run any number of times")
        return arms

    def _give_up(self, reason: str) -> NoReturn:
        self._merger.keep_real(self._site, reason)

    def _buffered(self) -> Rows | None:
        """Rows that no loop has kept a change to are dropped, since plain items are cheaper."""
        rows = self._rows
        if rows and len(self._merger.arms) <= self._depth:
            length = self._length.cell_contents
            is_same = self._is_as_made(cell.value for cell in rows.cells)
            if is_same and type(length) is int and length == len(self._items):
                self._rows, self._holder, self._is_kept, self._is_matrix = None, None, True, False
        return self._rows

    def _position(self, index: Int, what: str) -> Position:
        length = self.length()
        _require((-length <= index) & (index < length), f"{what} out of range")
        if type(index) is not int:
            wrapped = unchecked("add", index, length).value
            return ops.apply("where", (index < 0).value, wrapped, index.value)
        position = unchecked("add", length, index) if index < 0 else index
        is_inside = type(position) is int and position < (self._rows.capacity if self._rows else 0)
        return position if is_inside else to_value(position, INDEX)

    def _read(self, position: Position) -> Any:
        self._require_no_matrix()
        rows, merger = self._rows or self._prepare([]), self._merger
        if rows.has_holes and not merger.trace.presume(ops.apply("less", HOLE, rows.tag(position))):
            return None
        parts = rows.read(position)
        for part in parts:
            if part.flavour is Flavour.ARRAY:
                assert self._holder is not None
                merger.aliases.take_from(self._site, self._holder, part)
            merger.note_made(self._site, part)
        item = assembled(rows.form.nesting, iter(parts))
        self._freeze(item)
        return item

    def _freeze(self, item: Any) -> None:
        """The rows hold a copy of an inner list, so neither may change."""
        for inner in lists_in(item):
            self._has_lists = True
            self._merger.note_made(self._site, inner)
            self._merger.require_at_end(
                self._site, functools.partial(is_same_state, inner, list(inner))
            )

    def _as_row(self, inner: TracedList) -> Any:
        """A long inner list is held as an array, which only NumPy may then be given."""
        row, edits = inner.argument_of(np.array), inner.edits
        is_first = not (self._rows or self._items)
        if not (isinstance(row, ArrayTracer) and (is_first or self._is_matrix)):
            self._give_up("it makes a list of lists of several kinds")
        self._is_matrix = True
        self._merger.require_at_end(self._site, lambda: inner.edits == edits)
        return row

    def _require_no_matrix(self) -> None:
        if self._is_matrix:
            self._give_up("it makes a list of long lists, which is not just made an array")

    def _set_length(self, length: Int) -> None:
        write({(CellStore(self._length), None): length})
        self.edits += 1

    def _prepare(self, given: list[Any], added: int = 0) -> Rows:
        """Rows that can take what is `given`, with room for all that the open loops may append."""
        arms, rows = self._arms(), self._buffered()
        if self._is_lent:
            self._give_up("its list is handed to other code before a loop changes it")
        if arms and not arms[0].passes:
            self._merger.give_up(arms[0].site, "it uses a list that a long loop changes")
        if rows:
            form = functools.reduce(Form.widened, given, rows.form)
        else:
            form = form_of(self._items, given, self._give_up)
            self._length.cell_contents = self._most = len(self._items)
        needed, is_enough = self._room(arms, form) if added else (self._most, True)
        if not rows or form is not rows.form or needed > rows.capacity:
            rows = self._remake(arms, form, max(needed, 1))
        if not is_enough:
            fits = self._length.cell_contents < rows.capacity
            ops.check(to_value(fits, BOOL), GuardMiss, LIST_IS_FULL)
        self._hold(given)
        self.edits += len(given)
        return rows

    def _room(self, arms: list[Arm], form: Form) -> tuple[int, bool]:
        """How many rows an append needs, and whether those are sure to be enough."""
        loops = [arm.passes for arm in arms if arm.passes]
        if not loops:
            self._most += 1
            is_full = self._rows and self._most > self._rows.capacity
            return self._most + (max(self._most // 8, SHORT) if is_full else 0), True
        self._merger.fix_counts()
        loops[-1].note_appends(self, 1)
        total: float = 0
        for loop in reversed(loops):
            total = (total + loop.appends_to(self)) * max(loop.most(), 1)
        size = sum(math.prod(kind.type.shape) * kind.type.dtype.itemsize for kind in form.kinds)
        is_exact = len(loops) == len(arms) and all(loop.exactly() for loop in loops)
        if is_exact or total * max(size, 1) <= _LARGEST_BOUND:
            return self._most + int(total), True
        if self._speculative:
            self._give_up("its list grows for a number of passes that has no known bound")
        loops[0].guessed[id(self)] = self
        return self._most + self._guess, False

    def _remake(self, arms: list[Arm], form: Form, capacity: int) -> Rows:
        """From what the list held before the outermost of `arms`.

        What that loop's pass has stored so far is lost. But it now writes to new cells, and so it
        is traced again.
        """
        old, before = self._rows, arms[0].before if arms else operator.attrgetter("value")
        is_plain = not old or self._is_as_made(map(before, old.cells))
        with arms[0].outside if arms else current_builder():
            if old:
                rows = old.remade(form, max(capacity, old.capacity), before)
            else:
                rows = Rows.of(self._items, form, capacity, self._born)
        self._rows, self._made = rows, [cell.value for cell in rows.cells] if is_plain else []
        self._hold([] if old else self._items)
        return rows

    def _is_as_made(self, values: Iterable[Value]) -> bool:
        return bool(self._made) and all(map(operator.is_, self._made, values))

    def _hold(self, items: list[Any]) -> None:
        if self._rows and self._rows.form.nesting:
            for item in items:
                self._freeze(item)
        arrays = {id(x): x for item in items for x in leaves_of(item) if isinstance(x, ArrayTracer)}
        if arrays:
            self._holder = self._merger.aliases.hold(self._site, self._holder, arrays.values())

    def _caller(self) -> Source:
        site = user_source() or self._site
        return site._replace(offset=-1 - abs(site.offset))

    def _taking(self, site: Source) -> Callable[[Sink, Any], None]:
        def run(sink: Sink, positions: Any) -> None:
            over(site)(Sink(lambda k: sink.put(self.item(k))), positions)

        return run

    def _sum(self, first: Any, second: Any) -> Any:
        site = self._caller()

        def run(sink: Sink, parts: Any) -> None:
            for part in parts:
                over(site)(sink, part)

        return collect(site, (first, second), run)


def _require(holds: Any, message: str) -> None:
    if isinstance(holds, NumberTracer):
        require(holds, message, IndexError)
    elif not holds:
        raise IndexError(message)
