"""Groups stages into regions: runs of stages that can be done one tile of an axis at a time.

The first large stage is a seed. A trial region grows from it along each of its axes, by the rule in
`fusion`, and the one that saves the most `traffic` is kept. The other steps go before or after it,
and are grouped in their turn. No step is moved past one that it depends on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tracejit.schedule.fuse.fusion import Placement, Refusal, Trial
from tracejit.schedule.fuse.traffic import merit
from tracejit.schedule.loop_ir.expressions import Indices
from tracejit.schedule.loop_ir.program import Buffer, Stage, Step
from tracejit.schedule.target import Target

Dependencies = Mapping[Step, list[Step]]


@dataclass
class Group:
    """Stages in running order, with `tiled` set, and where each buffer meets the tiles."""

    stages: list[Stage]
    placements: dict[Buffer, Placement] = field(default_factory=dict)


def partition(steps: Sequence[Step], target: Target, notes: list[str]) -> list[Step | Group]:
    """The steps in a new valid order, each large stage in a group. `notes` gets the refusals."""
    earlier = _dependencies(steps)
    done: list[Step | Group] = []
    pending: list[list[Step] | Group] = [list(steps)]  # the last is next
    while pending:
        run = pending.pop()
        if isinstance(run, Group):
            done.append(run)
            continue
        large = (s for s in run if isinstance(s, Stage) and s.size >= target.tiled_elements)
        if (seed := next((s for s in large if not s.limits), None)) is None:
            done.extend(run)
            continue
        position = run.index(seed)
        start, stop = max(0, position - target.region_reach), position + target.region_reach
        nearby = run[start:stop]
        trials = (_grow(nearby, seed, axes, earlier, target) for axes in _choices(seed, target))
        best = max((trial for trial in trials if trial.members), key=merit)
        notes.extend(_notes(best))
        stages = (step for step in nearby if isinstance(step, Stage))
        inside = [replace(s, tiled=best.members[s]) for s in stages if s in best.members]
        outside = [step for step in nearby if step not in best.members]
        done.extend(run[:start])
        pending.append([step for step in outside if step not in best.before] + run[stop:])
        pending.append(Group(inside, best.placements))
        pending.append([step for step in outside if step in best.before])
    return done


def _dependencies(steps: Sequence[Step]) -> Dependencies:
    """For each step, the earlier ones that it must follow.

    Calls and control flow keep their order, as if they all wrote the buffer None. A stage
    that relies on a proof keeps its place among them, since a check may be what makes it true.
    """
    writer: dict[Buffer | None, Step] = {}
    readers: dict[Buffer | None, list[Step]] = defaultdict(list)
    earlier = {}
    for step in steps:
        reads: list[Buffer | None] = list(dict.fromkeys(step.reads))
        if isinstance(step, Stage) and any(e.kind == "bounded" for e in step.expressions):
            reads.append(None)
        writes = [*dict.fromkeys(step.writes), *([] if isinstance(step, Stage) else [None])]
        found = [writer[buffer] for buffer in (*reads, *writes) if buffer in writer]
        found += [reader for buffer in writes for reader in readers.pop(buffer, ())]
        earlier[step] = list(dict.fromkeys(found))
        for buffer in reads:
            readers[buffer].append(step)
        writer.update(dict.fromkeys(writes, step))
    return earlier


def _choices(stage: Stage, target: Target) -> Iterator[Indices]:
    """The axes that a region might tile: each one, several leading ones, or at worst none."""
    variables = stage.variables
    leading = [variables[:count] for count in range(1, min(len(variables), 3) + 1)]
    for axes in (*leading, *((variable,) for variable in variables[1:])):
        if axes[-1].extent > target.short_axis or axes == variables[:1]:
            yield axes
    yield ()


def _grow(
    steps: Sequence[Step], seed: Stage, tiled: Indices, earlier: Dependencies, target: Target
) -> Trial:
    """The region along the seed's `tiled` variables. It is empty if they cannot be tiled."""
    trial, count = Trial(tuple(variable.extent for variable in tiled), target), 0
    trial.try_to_add(seed, tiled)
    while count < len(trial.members):
        count = len(trial.members)
        _add_readers_and_siblings(trial, steps, earlier)
        _add_producers(trial, steps, earlier)
    return trial


def _add_readers_and_siblings(trial: Trial, steps: Sequence[Step], earlier: Dependencies) -> None:
    """A reader that cannot join runs after the region, and so does all that depends on it."""
    after: set[Step] = set()
    held_up: set[Step] = set()  # the part of `after` that is no stage, or that follows one such
    members, patience = trial.members.keys(), trial.target.refused_siblings
    for step in steps:
        if step in members or step in trial.before:
            continue
        if not after.isdisjoint(earlier[step]):
            after.add(step)
            if not held_up.isdisjoint(earlier[step]):
                held_up.add(step)
                if isinstance(step, Stage) and step not in trial.refusals:
                    trial.refuse(step, Refusal.WAITS)
        elif not members.isdisjoint(earlier[step]):
            if not isinstance(step, Stage):
                held_up.add(step)
            if not isinstance(step, Stage) or not trial.try_to_add(step):
                after.add(step)
        elif patience and isinstance(step, Stage) and step.size >= trial.target.tiled_elements:
            touches = step.buffer in trial.placements or trial.placements.keys() & step.reads
            if touches and not trial.try_to_add(step):
                patience -= 1


def _add_producers(trial: Trial, steps: Sequence[Step], earlier: Dependencies) -> None:
    """A producer that cannot join runs before the region, and so does all that it depends on."""
    wanted: set[Step] = set()
    wanted_before: set[Step] = set()
    for step in reversed(steps):
        if step in trial.members:
            wanted.update(earlier[step])
        elif step in wanted:
            is_free = step not in wanted_before and step not in trial.before
            if not (is_free and isinstance(step, Stage) and trial.try_to_add(step)):
                trial.before.add(step)
                wanted_before.update(earlier[step])
            wanted.update(earlier[step])


def _notes(trial: Trial) -> Iterator[str]:
    extents = " x ".join(map(str, trial.extents))
    for stage, refusal in trial.refusals.items():
        if extents and stage.size >= trial.target.tiled_elements:
            where = stage.source or "a stage"
            yield f"{where} is outside the loop over {extents}: {refusal.value}"
