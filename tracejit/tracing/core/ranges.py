"""The ranges of integers in the trace in progress: from its open loops, and from its guards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from tracejit.ir import Value
from tracejit.ranges import Interval, Ranges
from tracejit.ranges.forms import between
from tracejit.tracing.core.state import PathBuilder, Trace, TracePart, current_trace


def bounds(value: Value) -> Interval:
    """The least and the greatest that an integer can be here. At worst, its dtype's limits."""
    return _TraceRanges.updated().ranges.bounds(value)


def is_at_most(x: Value, y: Value) -> bool:
    """Whether one integer is known not to exceed another here."""
    ranges = _TraceRanges.updated().ranges
    return ranges.holds(ranges.number(y) - ranges.number(x))


@contextmanager
def counting(index: Value, count: Value) -> Iterator[None]:
    """While a loop's body is traced: its new `index` runs from 0 to `count - 1`."""
    part = _TraceRanges.updated()
    ranges, guards = part.ranges, part.guards
    passes = ranges.number(count)
    try:
        with ranges.scope():
            ranges.bind(index, ranges.index_below(passes))
            yield
    finally:
        part.guards = guards


class _TraceRanges(TracePart):
    """`guards` says how many of the trace's guards `ranges` has been told of."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.ranges, self.guards = Ranges(), 0

    @classmethod
    def updated(cls) -> _TraceRanges:
        trace = current_trace()
        part: _TraceRanges = trace.parts.get(cls) or cls(trace)
        if part.guards < len(trace.guarded):
            for value, builder in islice(trace.guarded.items(), part.guards, None):
                if (
                    isinstance(builder, PathBuilder)
                    and value.dtype.kind in "iu"
                    and not value.shape
                ):
                    held = int(trace.peek(value))
                    part.ranges.assume(between(part.ranges.number(value), Interval(held, held)))
            part.guards = len(trace.guarded)
        return part
