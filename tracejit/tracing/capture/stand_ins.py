"""The identity of differentiated arguments, for `is` and `id`.

Under a derivative such an argument is replaced by a stand-in, so that its derivative stays apart
from that of any other name for the same array. `is` and `id` ask here what it stands for.
"""

from __future__ import annotations

from typing import Any

from tracejit.tracing.core.state import TracePart, current_trace


class StandIns(TracePart):
    """
    originals  By the id of a stand-in: that, to keep the id its own, and what it stands for.
    was_seen   Whether the code has been told that a stand-in is its original.
    """

    def __init__(self) -> None:
        super().__init__(current_trace())
        self.originals: dict[int, tuple[Any, Any]] = {}
        self.was_seen = False

    @classmethod
    def current(cls) -> StandIns:
        return current_trace().parts.get(cls) or cls()

    def behind(self, item: Any) -> Any:
        while id(item) in self.originals:
            item = self.originals[id(item)][1]
        return item


def are_same(a: Any, b: Any) -> bool:
    """`a is b`, as the plain function would find."""
    if a is b:
        return True
    stand_ins = StandIns.current()
    found = stand_ins.behind(a) is stand_ins.behind(b)
    stand_ins.was_seen |= found
    return found


def identified(item: Any) -> Any:
    """The object whose `id` the plain function would get."""
    stand_ins = StandIns.current()
    found = stand_ins.behind(item)
    stand_ins.was_seen |= found is not item
    return found
