"""Loops that are traced pass by pass. A long one is reported, and a hopeless one refused early."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from tracejit.ir import Source, current_builder
from tracejit.tracing.control.loops.iterables import Indexed, known
from tracejit.tracing.core import limits
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace, TracePart

_LONG = 2000  # passes
_STRETCHES = 3  # between looks, all of which must be too costly, since one pass may be unusual
_STRETCH = 8192  # operations
_MARGIN = 4  # later passes may be cheaper: those of a triangular nest of three loops, threefold


class _Record(TracePart):
    """For each `for` that could not be traced once, its passes and the reason."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.passes: Counter[Source] = Counter()
        self.reasons: dict[Source, str] = {}


class Unrolled:
    """One run of a `for` over `items`. `_rates` has the operations a pass, in each stretch."""

    def __init__(self, trace: Trace, site: Source, items: Any, reason: str | None) -> None:
        self._site, self._reason = site, reason
        self._record = trace.parts.get(_Record) or _Record(trace)
        self._nodes = current_builder().nodes
        self._count = _length(items)
        self._since, self._size = 0, len(self._nodes)
        self._seen, self._rates = self._size, list[float]()

    def before_pass(self, position: int, may_break: bool) -> None:
        size = len(self._nodes)
        if self._reason and size > self._seen:
            self._record.passes[self._site] += 1
            self._record.reasons[self._site] = self._reason
        self._seen = size
        if size - self._size < _STRETCH or may_break or self._count is None:
            return
        self._rates.append((size - self._size) / (position - self._since))
        self._since, self._size = position, size
        left = self._count - position
        expected = left * min(self._rates[-_STRETCHES:])
        if len(self._rates) >= _STRETCHES and expected > _MARGIN * limits.MAX_TRACED:
            because = f" It is unrolled because {self._reason}." if self._reason else ""
            refuse(
                f"has a loop with {left:,} passes to go, which would add some {expected:.0e} "
                f"operations to the trace, where the limit is {limits.MAX_TRACED:,}",
                f"{because} {limits.LONG_LOOP}".strip(),
                self._site,
            )


def longest_unrolled(trace: Trace) -> tuple[Source, str] | None:
    """The loop to warn of, and why it is unrolled."""
    record = trace.parts.get(_Record) or _Record(trace)
    for site, passes in record.passes.most_common(1):
        if passes >= _LONG:
            return site, record.reasons[site]
    for source, visits in trace.visits.most_common(1):
        if visits >= 4 * _LONG and trace.hints.in_loop:
            usual = "it has no source, is in a generator, or leaves a `try` or a `with` early"
            return source, (*trace.hints.unmerged.values(), usual)[0]
    return None


def _length(items: Any) -> int | None:
    if type(items) is Indexed:
        counts = list(map(known, items.counts))
        return math.prod(counts) if all(type(n) is int for n in counts) else None
    if type(items) is range:
        return max(0, -((items.start - items.stop) // items.step))
    return len(items) if type(items) in (list, tuple) else None
