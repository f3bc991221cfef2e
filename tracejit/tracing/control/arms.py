"""Traces a stretch of code that may not run, and undoes its writes. Compares what paths leave."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array import ArrayTracer, Cell, recorded_writes, to_value
from tracejit.tracing.control.merger import is_unchanged
from tracejit.tracing.core.scopes import open_subgraph
from tracejit.tracing.core.state import current_trace


class Arm:
    """Open until `close`. `writes` then holds the old and the new value of each written cell."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.builder = self._stack.enter_context(open_subgraph(bound=False))
        self._journal = self._stack.enter_context(recorded_writes())
        self.writes: dict[Cell, tuple[Value, Value]] = {}
        self._values: dict[int, Value] = {}
        self._trace = current_trace()
        self._trace.merging += 1

    def close(self, objects: Sequence[Any] = ()) -> None:
        """Undo the writes, after noting what they made of the arrays in `objects`."""
        for item in objects if self._journal else ():
            for leaf in leaves(item):
                if isinstance(leaf, ArrayTracer) and leaf.cell in self._journal:
                    self._values[id(leaf)] = leaf.value
        self._stack.close()
        self._trace.merging -= 1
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
        return [pair for x, y in zip(a, b, strict=True) if x is not y for pair in differences(x, y)]
    return [(a, b)]


def substitute(a: Any, b: Any, take: Callable[[], Any]) -> Any:
    """`a` with `take()` in place of each of its `differences` from `b`."""
    if is_unchanged(a, b):
        return a
    if _are_alike(a, b):
        return tuple.__new__(
            type(a), [x if x is y else substitute(x, y, take) for x, y in zip(a, b, strict=True)]
        )
    return take()


def _is_tuple(item: Any) -> bool:
    return issubclass(type(item), tuple)


def _are_alike(a: Any, b: Any) -> bool:
    return _is_tuple(a) and type(a) is type(b) and len(a) == len(b)
