"""Keeps writes apart from the captured structured arrays that are read by value.

A field of such an array is an input, and may be written to. Its rows, and whatever a library makes
of it, come from its contents before the call: they would neither show a write nor pass one on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Source, Value
from tracejit.ops.primitive import DTYPE_CODES
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.core.state import Trace, TracePart


class _Copy(NamedTuple):
    original: Any
    array: Any
    contents: bytes
    source: Source | None


class Records(TracePart):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._inputs = Inputs.of(trace).by_cell
        self._copies: list[_Copy] = []
        self._views: list[tuple[ArrayTracer, Value, Source | None]] = []

    def has_writes(self) -> bool:
        return any(cell.value is not x.value for cell, x in self._inputs.items())

    def is_written(self, original: Any) -> bool:
        written = [x.original for cell, x in self._inputs.items() if cell.value is not x.value]
        memory = np.asarray(original)
        return any(isinstance(x, np.ndarray) and np.shares_memory(x, memory) for x in written)

    def lend(self, original: Any) -> Any:
        """A copy of an array or a row, for a library to read."""
        copy = np.asarray(original).copy()
        self._copies.append(_Copy(original, copy, copy.tobytes(), user_source()))
        return copy[()] if isinstance(original, np.void) else copy

    def note_result(self, array: Any, tracer: ArrayTracer) -> None:
        """`tracer` stands for `array`, which a library returned."""
        for copy in self._copies:
            if np.may_share_memory(array, copy.array):
                self._views.append((tracer, tracer.cell.value, copy.source))

    def verify(self) -> None:
        """At the end of the trace, since a view of a copy may be read or written at any time."""
        sources = [source for x, value, source in self._views if x.cell.value is not value]
        sources += [
            copy.source
            for copy in self._copies
            if copy.array.tobytes() != copy.contents or self.is_written(copy.original)
        ]
        if sources:
            refuse(
                "uses an array of records, dates or text by value, and the call writes into it",
                "Pick a numeric field first, as in `table['x'][i]`, or do the write outside.",
                sources[0],
            )


def is_numeric_field(table: Any, key: Any) -> bool:
    """Whether `table[key]` is a view of a structured array that a graph can hold."""
    if not isinstance(table, np.ndarray) or type(key) is not str:
        return False
    return key in (table.dtype.names or ()) and table.dtype[key].base.char in DTYPE_CODES


def field_in_place(row: Any, key: Any) -> Any:
    """`row[key]` as an array in the row's memory, which makes it an input like any other."""
    return np.asarray(row)[row.dtype.names[key] if isinstance(key, int) else key]
