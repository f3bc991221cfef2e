"""A list of input arrays of unequal lengths, as one table that a loop can index.

    for x in groups:        ->        for k in range(len(groups)):
                                          x = table[starts[k]:][:lengths[k]]

The script joins the arrays on each call, so `x` is a copy where Python has the array itself. If
anything could show that, such as a write to either or a view that outlives its pass, the call is
traced again with no tables.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracejit.ops.primitive import INDEX
from tracejit.ops.shapes import Constant
from tracejit.tracing.array import ArrayTracer, Cell
from tracejit.tracing.array.masks import view_of
from tracejit.tracing.array.views import Selection, Span
from tracejit.tracing.capture.inputs import Input, Inputs
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.core.state import Trace, TracePart, current_trace
from tracejit.tracing.effects.results import Results

FEWEST_GROUPS = 32
# A tape has room for the longest group in every pass. This is the most that padding may add.
_PADDING_RATIO, _FREE_PADDING = 32, 1 << 22


class Table(NamedTuple):
    """`rows` holds all the groups, one after another."""

    rows: ArrayTracer
    starts: Constant
    lengths: Constant

    def item(self, k: Any) -> ArrayTracer:
        """The group at a traced position."""
        start, count = (ArrayTracer(numbers())[k].value for numbers in (self.starts, self.lengths))
        longest, rest = int(self.lengths.array.max()), self.rows.shape[1:]
        spans = Span(start, 1, longest), *[Span(0, 1, n) for n in rest]
        window = self.rows.select(Selection(spans, tuple(range(len(spans))), ((0, count),)))
        return view_of(window, {0: count})


class Groups(TracePart):
    """The tables of one trace, by the cells of their arrays."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._tables: dict[tuple[Cell, ...], tuple[Table, Input]] = {}
        self._numbers: dict[tuple[int, ...], Constant] = {}

    @classmethod
    def table_of(cls, items: Sequence[Any]) -> Table | None:
        trace = current_trace()
        hints = trace.hints
        if len(items) < FEWEST_GROUPS or {*map(type, items)} != {ArrayTracer}:
            return None
        if hints.keeps_groups_apart or hints.is_export or hints.compares_identity:
            return None
        return (trace.parts.get(cls) or cls(trace))._table(items)

    @classmethod
    def finish(cls, trace: Trace) -> None:
        if not (self := trace.parts.get(cls)):
            return
        inputs, aliases = Inputs.of(trace).by_cell, Merger.of(trace).aliases
        for cells, (table, joined) in self._tables.items():
            own = table.rows.cell
            is_written = own.value is not joined.value
            is_written |= any(cell.value is not inputs[cell].value for cell in cells)
            escapes = aliases.knows(own) or Results.of(trace).exports(own)
            if is_written or escapes or trace.hints.compares_identity:
                self._keep_apart(own)

    def _table(self, items: Sequence[ArrayTracer]) -> Table | None:
        inputs, first = Inputs.of(self.trace), items[0]
        given = [inputs.by_cell.get(x.cell) for x in items]
        for x, item in zip(items, given, strict=True):
            if not (item and _is_untouched(x, item) and x.ndim and _kind(x) == _kind(first)):
                return None
        if (cells := tuple([x.cell for x in items])) in self._tables:
            return self._tables[cells][0]
        lengths, row = [x.shape[0] for x in items], int(np.prod(first.shape[1:]))
        room = max(_PADDING_RATIO * sum(lengths) * row, _FREE_PADDING)
        if len({*lengths}) == 1 or not 0 < len(items) * max(lengths) * row <= room:
            return None
        joined = inputs.joined([item for item in given if item], max(lengths))
        if not joined:
            return None
        rows = ArrayTracer(joined.value, None, first.writable)
        rows.cell.is_input, rows.cell.on_alias_shown = True, self._keep_apart
        starts = np.cumsum([0, *lengths[:-1]]).tolist()
        table = Table(rows, self._constant(starts), self._constant(lengths))
        self._tables[cells] = table, joined
        return table

    def _constant(self, numbers: Sequence[int]) -> Constant:
        """One for equal numbers, so that the lengths in `zip(xs, ys)` are seen to agree."""
        return self._numbers.setdefault(tuple(numbers), Constant(np.array(numbers, INDEX)))

    def _keep_apart(self, _: Cell) -> NoReturn:
        reason = "a loop over arrays of unequal lengths needs the arrays themselves"
        self.trace.retrace(reason, keeps_groups_apart=True)


def _is_untouched(x: ArrayTracer, item: Input) -> bool:
    is_whole = x.parent is None and x.cell.value is item.value and not x.cell.is_byte_swapped
    return is_whole and type(item.original) is np.ndarray and item.original.flags.c_contiguous


def _kind(x: ArrayTracer) -> tuple[Any, ...]:
    return x.dtype, x.shape[1:], x.writable
