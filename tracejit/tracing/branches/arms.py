"""Traces a stretch of code that may not run, then undoes what it did to variables and arrays."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import CellType
from typing import Any

from tracejit import ops
from tracejit.ir import Source, Value
from tracejit.tracing.array import ArrayTracer, Cell, recorded_writes, to_value
from tracejit.tracing.branches.merger import Merger, is_unchanged
from tracejit.tracing.capture.functions import cell_contents
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.snapshot import Snapshot
from tracejit.tracing.subgraphs import open_subgraph

_DEPTH = 16  # of arms within arms, which a recursion on a traced test would never leave


class Variables:
    """The variables that some lambdas mention. It can tell whether anything else has changed."""

    def __init__(self, merger: Merger, site: Source, lambdas: Sequence[Any]) -> None:
        self._merger, self._site = merger, site
        self.cells: dict[str, CellType] = {
            name: cell
            for function in lambdas
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
        }
        self.before = self.read()
        self._snapshot = Snapshot(self.before.values())
        merger.sites.add(site)
        if self._snapshot.has_iterator:
            merger.give_up(site, "it may advance an iterator")
        if merger.trace.speculative > _DEPTH:
            merger.give_up(site, "it is nested too deeply, or is recursive")

    def read(self) -> dict[str, Any]:
        return {name: cell_contents(cell) for name, cell in self.cells.items()}

    def write(self, values: dict[str, Any]) -> None:
        for name, item in values.items():
            if item is not ABSENT:
                self.cells[name].cell_contents = item
            elif cell_contents(self.cells[name]) is not ABSENT:
                del self.cells[name].cell_contents

    def restore(self) -> None:
        self.write(self.before)
        if self._snapshot.has_changed():
            self._merger.give_up(self._site, "it changes a list, a dict, an attribute or a global")


class Arm:
    """Open until `close`. `writes` then holds the old and the new value of each written cell."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.builder = self._stack.enter_context(open_subgraph(bound=False))
        self._journal = self._stack.enter_context(recorded_writes())
        self.writes: dict[Cell, tuple[Value, Value]] = {}
        self._values: dict[int, Value] = {}

    def close(self, objects: Sequence[Any] = ()) -> None:
        """Undo the writes, after noting what they made of the arrays in `objects`."""
        for item in objects:
            for leaf in leaves(item):
                if isinstance(leaf, ArrayTracer) and leaf.cell in self._journal:
                    self._values[id(leaf)] = leaf.value
        self._stack.close()
        for cell, old in self._journal.items():
            self.writes[cell], cell.value = (old, cell.value), old

    def value_of(self, leaf: Any, dtype: Any) -> Value:
        """What a tracer or a number held when the arm was closed."""
        with self.builder:
            if id(leaf) in self._values:
                return ops.convert(self._values[id(leaf)], dtype)
            return to_value(leaf, dtype)


def leaves(item: Any) -> list[Any]:
    return [leaf for part in item for leaf in leaves(part)] if _is_tuple(item) else [item]


def differences(a: Any, b: Any) -> list[tuple[Any, Any]]:
    """The pairs of parts that differ, looking into tuples of one type and length."""
    if is_unchanged(a, b):
        return []
    if _are_alike(a, b):
        return [pair for x, y in zip(a, b, strict=True) for pair in differences(x, y)]
    return [(a, b)]


def substitute(a: Any, b: Any, take: Callable[[], Any]) -> Any:
    """`a` with `take()` in place of each of its `differences` from `b`."""
    if is_unchanged(a, b):
        return a
    if _are_alike(a, b):
        return tuple.__new__(type(a), [substitute(x, y, take) for x, y in zip(a, b, strict=True)])
    return take()


def _is_tuple(item: Any) -> bool:
    return issubclass(type(item), tuple)


def _are_alike(a: Any, b: Any) -> bool:
    return _is_tuple(a) and type(a) is type(b) and len(a) == len(b)
