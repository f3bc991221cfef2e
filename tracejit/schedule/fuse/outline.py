"""A program after grouping and before planning, and which of its buffers a group has to itself."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracejit.schedule.fuse.regions import Group, partition
from tracejit.schedule.loop_ir.program import Branch, Buffer, Repeat, Stage, Step, all_steps
from tracejit.schedule.target import Target

Outline = list[tuple[Step | Group, tuple["Outline", ...]]]  # each step with its grouped bodies


def make_outline(steps: Sequence[Step], target: Target, notes: list[str]) -> Outline:
    """Large stages in their groups, and each run of small ones as a group with no tiles."""
    outline: Outline = []
    ordered = partition(steps, target, notes)
    for small, run in itertools.groupby(ordered, key=lambda step: isinstance(step, Stage)):
        for step in [Group([s for s in run if isinstance(s, Stage)])] if small else run:
            bodies = step.bodies if isinstance(step, Repeat | Branch) else ()
            outline.append((step, tuple(make_outline(body, target, notes) for body in bodies)))
    return outline


def flattened(outline: Outline) -> Iterator[Step | Group]:
    """The steps and groups in order, each followed by those nested in it."""
    for step, bodies in outline:
        yield step
        for body in bodies:
            yield from flattened(body)


def stage_lists(outline: Outline) -> list[list[Stage]]:
    return [step.stages for step in flattened(outline) if isinstance(step, Group)]


def with_bodies(step: Step, bodies: Sequence[list[Step]]) -> Step:
    """A loop or a branch with its planned bodies. Any other step has none."""
    if isinstance(step, Repeat):
        return replace(step, body=bodies[0])
    return Branch(step.flag, *bodies) if isinstance(step, Branch) else step


def count_uses(steps: Sequence[Step]) -> Counter[Buffer]:
    uses: Counter[Buffer] = Counter()
    for step in all_steps(steps):
        if not isinstance(step, Repeat | Branch):
            uses.update([*step.reads, *step.writes])
        elif step.control:
            uses[step.control] += 1
    return uses


def private_buffers(steps: Sequence[Step], uses: Counter[Buffer]) -> set[Buffer]:
    """The temporaries that nothing else touches, given the `uses` in the whole program."""
    own = count_uses(steps)
    return {b for b in own if own[b] == uses[b] and b.home == "temporary" and not b.ring}
