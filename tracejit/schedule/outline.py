"""A program after grouping and before planning, and which of its buffers a group has to itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tracejit.schedule.program import Branch, Buffer, Repeat, Step, all_steps
from tracejit.schedule.regions import Group

Outline = list[tuple[Step | Group, tuple["Outline", ...]]]  # each step with its grouped bodies


def count_uses(steps: Sequence[Step]) -> Counter[Buffer]:
    uses: Counter[Buffer] = Counter()
    for step in all_steps(steps):
        if not isinstance(step, Repeat | Branch):
            uses.update([*step.reads, *step.writes])
        elif step.flag:
            uses[step.flag] += 1
    return uses


def private_buffers(steps: Sequence[Step], uses: Counter[Buffer]) -> set[Buffer]:
    """The temporaries that nothing else touches, given the `uses` in the whole program."""
    own = count_uses(steps)
    return {b for b in own if own[b] == uses[b] and b.home == "temporary" and not b.ring}
