"""What is known of a loop while one pass of it is traced for all: how many there are, and what each
adds to lists and takes from generators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracejit.ir import Value
from tracejit.tracing.core import ranges
from tracejit.tracing.core.state import current_trace

LIST_IS_FULL = "a list has outgrown its room"


@dataclass
class Passes:
    """
    counts    Of the loops that it amounts to, outermost first. A `while` has none.
    first     How many passes were traced by themselves, before this one.
    is_whole  Whether nothing ends it early.
    position  Of this pass, among all.
    appended  By id, each list that it may append to, and how many items at most.
    guessed   By id, the lists for which that is not known.
    draws     What it draws, in order: see `loops/draws.py`.
    """

    counts: Sequence[Value] = ()
    first: int = 0
    is_whole: bool = False
    position: Any = None
    appended: dict[int, tuple[Any, float]] = field(default_factory=dict)
    guessed: dict[int, Any] = field(default_factory=dict)
    draws: list[Any] = field(default_factory=list)

    def most(self) -> float:
        if not self.counts:
            return math.inf
        return max(math.prod(ranges.bounds(count).high for count in self.counts) - self.first, 0)

    def exactly(self) -> int | None:
        return int(self.most()) if self.is_whole and all(map(_is_known, self.counts)) else None

    def appends_to(self, items: Any) -> float:
        return self.appended.get(id(items), (items, 0))[1]

    def note_appends(self, items: Any, count: float) -> None:
        self.appended[id(items)] = items, self.appends_to(items) + count


def _is_known(count: Value) -> bool:
    """Inside the body, a count of at most one seems to be one, since a pass is running."""
    low, high = ranges.bounds(count)
    return low == high and (high != 1 or current_trace().is_fixed(count))
