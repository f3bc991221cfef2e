"""Tapes whose length is known only at run time, in arrays of a static length.

A log has a *column* for each taped value, and a row for each pass. A long log is far longer than
most calls need, and costs only the pages that they touch. That holds only while it is not batched
or differentiated, so long logs are for the last transform of a graph. Others get short ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracejit.ir import ArrayType, Graph, Value
from tracejit.memory_limit import memory_limit
from tracejit.ops import apply, gather, zeros
from tracejit.ops.control import Scan, While
from tracejit.ops.indexing import Record, Scatter
from tracejit.ops.primitive import Values
from tracejit.ops.shapes import Empty
from tracejit.transforms.storage import size_in_bytes

_ALL_LONG_LOGS = 7 * 2**27  # bytes; the runtime keeps an arena of up to 2**30 for the next call
_SHORT_LOG = 2**15  # bytes, to stay in the nearest cache
_FEWEST_ROWS, _MOST_SHORT_ROWS = 8, 64

_are_long_logs_allowed = ContextVar("tracejit_long_logs", default=False)


class TapeFull(MemoryError):
    """One pass of an outermost loop overflowed a long log. Trace again without `long_logs`."""


@contextmanager
def long_logs(allowed: bool) -> Iterator[None]:
    """Say whether gradients emitted in the block go to a back end with no further transform."""
    token = _are_long_logs_allowed.set(allowed)
    try:
        yield
    finally:
        _are_long_logs_allowed.reset(token)


def largest_tape() -> int:
    """The bytes beyond which a loop with a static length is checkpointed."""
    return memory_limit() // 4


class Budget:
    """Shares out the memory for the long logs of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._left = min(_ALL_LONG_LOGS, largest_tape())
        self.share = self._left // max(2, _run_time_counts(graph) + 1)

    def rows(self, row_bytes: int, most: float) -> int:
        rows = int(min(most, _rows(min(self.share, self._left // 2), row_bytes)))
        self._left = max(0, self._left - rows * row_bytes)
        return rows


def budget_for(graph: Graph) -> Budget | None:
    return Budget(graph) if _are_long_logs_allowed.get() else None


def _run_time_counts(graph: Graph) -> int:
    operations = [node.operation for node in graph.nodes]
    own = sum(isinstance(x, While) or (isinstance(x, Scan) and not x.is_exact) for x in operations)
    return own + sum(_run_time_counts(inner) for x in operations for inner in x.subgraphs)


def _rows(room: int, row_bytes: int) -> int:
    return max(1, room // row_bytes, min(_FEWEST_ROWS, largest_tape() // row_bytes))


class Log:
    """The layout of a log with these values in a row, and `most` rows or fewer."""

    def __init__(self, row: Values, budget: Budget | None, most: float) -> None:
        self.row_bytes, self._is_long = size_in_bytes(row), budget is not None
        size = max(1, self.row_bytes)
        most = max(1, most if budget else min(most, _MOST_SHORT_ROWS))
        self.rows = budget.rows(size, most) if budget else int(min(most, _rows(_SHORT_LOG, size)))
        self.types = [ArrayType((self.rows, *x.shape), x.dtype) for x in row]

    def blank(self) -> list[Value]:
        return [Empty(type)() if self._is_long else zeros(type) for type in self.types]

    def write(self, columns: Values, place: Value, row: Values) -> list[Value]:
        write, place = (Record if self._is_long else Scatter)((0,)), self._inside(place)
        return [write(column, x, place) for column, x in zip(columns, row, strict=True)]

    def read(self, columns: Values, place: Value) -> list[Value]:
        place = self._inside(place)
        return [gather(column, [0], [place]) for column in columns]

    def _inside(self, place: Value) -> Value:
        """A full log keeps overwriting its last row, which costs less than a mask would."""
        return apply("minimum", apply("maximum", place, 0), self.rows - 1)


# A nest carries the logs of its inner loops as one list: the cursor of each, then its columns.


def cursors_of(logs: Values) -> list[Value]:
    return [x for x in logs if not x.shape]


def columns_of(logs: Values) -> list[Value]:
    return [x for x in logs if x.shape]


def lengths_of(logs: Values) -> list[int]:
    return [logs[k + 1].shape[0] for k, x in enumerate(logs) if not x.shape]


def row_bytes_of(logs: Values) -> list[int]:
    sizes: list[int] = []
    for x in logs:
        sizes.append(sizes.pop() + size_in_bytes([x]) // x.shape[0] if x.shape else 0)
    return sizes


def rewound(logs: Values) -> list[Value]:
    return [x if x.shape else zeros(x.type) for x in logs]


def blank_logs(like: Values) -> list[Value]:
    return [Empty(x.type)() if x.shape else zeros(x.type) for x in like]
