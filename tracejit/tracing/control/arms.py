"""Traces a stretch of code that may not run, and undoes all it did. Compares what paths leave."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from tracejit import ops
from tracejit.ir import Source, Value, current_builder
from tracejit.tracing.array import ArrayTracer, Cell, recorded_writes
from tracejit.tracing.array.masks import dense_of
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.barriers import declare
from tracejit.tracing.control.journal import Journal, current_journal
from tracejit.tracing.control.kinds import converted
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.objects import INERT, attribute_dict
from tracejit.tracing.control.passes import Passes
from tracejit.tracing.control.stores import Slot
from tracejit.tracing.core.ranges import counting
from tracejit.tracing.core.scopes import open_subgraph

_DEPTH = 16  # of arms within arms, which a recursion on a traced test would never leave


class Arm:
    """Open until `close` or `abandon`. `lambdas` mention the variables of its code.

    changes  The old and the new item of each slot that it changed.
    writes   The old and the new value of each array's cell that it wrote to.
    passes   Set if it stands for the passes of a loop.
    outside  The builder around it.
    """

    def __init__(
        self, merger: Merger, site: Source, lambdas: Sequence[Any], passes: Passes | None = None
    ) -> None:
        trace = merger.trace
        self.site, self.passes, self.outside = site, passes, current_builder()
        self._merger, self._forbid = merger, functools.partial(merger.give_up, site)
        merger.note_merged(site, is_for=bool(passes and passes.counts))
        if trace.speculative > _DEPTH:
            self._forbid("it is nested too deeply, or is recursive")
        if not trace.merging:
            merger.aliases.outside = current_builder()
        journal = Journal(self._forbid, trace.hints.has_unlogged_code)
        for variables in lambdas:
            declare(journal, variables)
        journal.expose(lambdas if journal.is_thorough else ())
        self._journal, self._suspended = journal, merger.suspended
        self._stack = ExitStack()
        self.builder = self._stack.enter_context(open_subgraph(bound=False))
        self._written = self._stack.enter_context(recorded_writes())
        self._stack.callback(current_journal.reset, current_journal.set(journal))
        self._stack.callback(setattr, trace, "merging", trace.merging)
        trace.merging += 1
        merger.arms.append(self)
        self._stack.callback(merger.arms.pop)
        self.changes: dict[Slot, tuple[Any, Any]] = {}
        self.writes: dict[Cell, tuple[Value, Value]] = {}
        self._values: dict[int, Value] = {}

    def add_index(self, count: Value) -> Value:
        """An input that stands for each of `range(count)`."""
        index = self.builder.add_input(count.type)
        self._stack.enter_context(counting(index, count))
        return index

    def close(self, result: Any) -> None:
        """Undo the changes and the writes, after noting what they made of each array."""
        try:
            self.changes = self.changes_so_far()
            for item in [result, *(new for _, new in self.changes.values())]:
                for leaf in map(dense_of, leaves(item)) if self._written else ():
                    if isinstance(leaf, ArrayTracer) and leaf.cell in self._written:
                        self._values[id(leaf)] = leaf.value
        finally:
            self.abandon()
        for (store, key), (old, _) in self.changes.items():
            store.set(key, old)
        del self._journal

    def abandon(self) -> None:
        self._stack.close()
        for cell, old in self._written.items():
            self.writes[cell], cell.value = (old, cell.value), old

    def before(self, cell: Cell) -> Value:
        """What a cell held when the arm was opened."""
        return self._written.get(cell, cell.value)

    def end_of(self, slot: Slot) -> Any:
        """What a slot held when the arm was closed."""
        return self.changes[slot][1] if slot in self.changes else slot[0].get(slot[1])

    def value_of(self, leaf: Any, dtype: Any) -> Value:
        """What a tracer or a number held when the arm was closed."""
        with self.builder:
            if id(leaf) in self._values:
                return ops.convert(self._values[id(leaf)], dtype)
            if isinstance(leaf, ArrayTracer) and leaf.cell in self.writes:
                self._forbid("it picks an array that it also writes to")
            return converted(leaf, dtype)

    def changes_so_far(self) -> dict[Slot, tuple[Any, Any]]:
        changes = self._journal.changes()
        if changes is None:
            self._forbid("it deletes a key, or changes a set, a class or a library's object")
        assert changes is not None
        if self._merger.suspended != self._suspended:
            self._forbid("it leaves a generator unfinished")
        moved = (leaf for pair in changes.values() for leaf in leaves(pair))
        if (
            any(type(x) not in INERT and x is not ABSENT for x in moved)
            and self._merger.may_finalise
        ):
            self._forbid("it may let go of a generator, or of an object with __del__")
        return changes


def leaves(item: Any) -> list[Any]:
    return [leaf for part in item for leaf in leaves(part)] if _is_tuple(item) else [item]


def differences(a: Any, b: Any) -> list[tuple[Any, Any]]:
    """The pairs of parts that differ, looking into tuples of one type and length."""
    if _is_unchanged(a, b):
        return []
    if are_like_tuples(a, b):
        return [pair for x, y in zip(a, b, strict=True) if x is not y for pair in differences(x, y)]
    return [(a, b)]


def substitute(site: Source, a: Any, b: Any, take: Callable[[], Any]) -> Any:
    """`a` with `take()` in place of each of its `differences` from `b`."""
    if _is_unchanged(a, b):
        return a
    if are_like_tuples(a, b):
        parts = [x if x is y else substitute(site, x, y, take) for x, y in zip(a, b, strict=True)]
        return Merger.current().note_made(site, tuple.__new__(type(a), parts))
    return Merger.current().note_made(site, take())


def _is_unchanged(a: Any, b: Any) -> bool:
    return a is b or (type(a) is not tuple and is_constant(a) and same(b, a))


def _is_tuple(item: Any) -> bool:
    return issubclass(type(item), tuple)


def are_like_tuples(a: Any, b: Any) -> bool:
    if not (_is_tuple(a) and type(a) is type(b) and len(a) == len(b)):
        return False
    return not (attribute_dict(a) or attribute_dict(b))
