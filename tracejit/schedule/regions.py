"""Groups stages into regions: runs of stages that can be done one tile of an axis at a time.

There is one rule. Where a stage and the region touch the same buffer, and either writes it, both
must touch only the current tile of it. A reduction over the tiled axis is unfinished until the
region ends, so nothing in the region may read it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tracejit.schedule.expressions import Expression, Indices
from tracejit.schedule.nests import product_sides
from tracejit.schedule.program import Buffer, Stage, Step
from tracejit.schedule.target import Target

Placement = tuple[int, ...] | None  # a buffer's axis for each tiled axis, if it has them all


@dataclass
class Group:
    """Stages in running order, with `tiled` set, and where each buffer meets the tiles."""

    stages: list[Stage]
    placements: dict[Buffer, Placement] = field(default_factory=dict)


def dependencies(steps: Sequence[Step]) -> dict[Step, list[Step]]:
    """For each step, the earlier ones that it must follow. Calls and control flow keep order."""
    writer: dict[Buffer | None, Step] = {}
    readers: dict[Buffer | None, list[Step]] = defaultdict(list)
    earlier = {}
    for step in steps:
        reads = list(dict.fromkeys(step.reads))
        writes = [*dict.fromkeys(step.writes), *([] if isinstance(step, Stage) else [None])]
        found = [writer[buffer] for buffer in (*reads, *writes) if buffer in writer]
        found += [reader for buffer in writes for reader in readers.pop(buffer, ())]
        earlier[step] = list(dict.fromkeys(found))
        for buffer in reads:
            readers[buffer].append(step)
        writer.update(dict.fromkeys(writes, step))
    return earlier


def partition(steps: Sequence[Step], target: Target, notes: list[str]) -> list[Step | Group]:
    """The steps in a new valid order, with each large stage inside a group."""
    earlier = dependencies(steps)
    done: list[Step | Group] = []
    pending: list[list[Step] | Group] = [list(steps)]
    while pending:
        run = pending.pop()
        if isinstance(run, Group):
            done.append(run)
            continue
        seed = next(
            (s for s in run if isinstance(s, Stage) and s.size >= target.tiled_elements), None
        )
        if seed is None:
            done.extend(run)
            continue
        position = run.index(seed)
        start, stop = max(0, position - target.region_reach), position + target.region_reach
        done.extend(run[:start])
        trials = (
            _grow(run[start:stop], seed, axes, earlier, target) for axes in _choices(seed, target)
        )
        best = max((trial for trial in trials if trial.members), key=_Trial.merit)
        notes.extend(best.notes())
        stages = (step for step in run[start:stop] if isinstance(step, Stage))
        inside = [replace(s, tiled=best.members[s]) for s in stages if s in best.members]
        outside = [s for s in run[start:stop] if s not in best.members]
        pending.append([s for s in outside if s not in best.before] + run[stop:])
        pending.append(Group(inside, best.placements))
        pending.append([s for s in outside if s in best.before])
    return done


def _choices(stage: Stage, target: Target) -> Iterator[Indices]:
    """The axes that a region might tile: each one, several leading ones, or at worst none."""
    variables = stage.variables
    leading = [variables[:count] for count in range(1, min(len(variables), 3) + 1)]
    for axes in (*leading, *((variable,) for variable in variables[1:])):
        if axes[-1].extent > target.short_axis or axes == variables[:1]:
            yield axes
    yield ()


def accesses(stage: Stage) -> list[tuple[Buffer, Indices]]:
    return [(stage.buffer, stage.indices), *((e.data, e.operands[:-1]) for e in stage.loads)]


def footprints(stages: Iterable[Stage]) -> dict[Buffer, int]:
    """The bytes of each buffer that the stages touch: in a loop, perhaps one row of many."""
    sizes: dict[Buffer, int] = {}
    for stage in stages:
        for buffer, indices in accesses(stage):
            moving = (v for v in stage.variables if any(v in i.variables for i in indices))
            size = buffer.dtype.itemsize * min(buffer.size, math.prod(v.extent for v in moving))
            sizes[buffer] = max(size, sizes.get(buffer, 0))
    return sizes


def cuts_rows(buffer: Buffer, axes: tuple[int, ...]) -> bool:
    """Whether a tile along these axes of a buffer is several short runs of memory, not one."""
    axis = buffer.contiguous_axis
    return axis in axes[:-1] or (axis == axes[-1] and len(buffer.shape) > len(axes))


def _placement(indices: Indices, tiled: Indices) -> Placement:
    return tuple(map(indices.index, tiled)) if all(v in indices for v in tiled) else None


class _Trial:
    """A region being grown along one choice of axes."""

    def __init__(self, extents: tuple[int, ...], target: Target) -> None:
        self.extents, self.target = extents, target
        self.members: dict[Stage, Indices] = {}
        self.before: set[Step] = set()
        self.placements: dict[Buffer, Placement] = {}
        self.refusals: dict[Stage, str] = {}
        self._written: set[Buffer] = set()
        self._read: set[Buffer] = set()
        self._accumulated: dict[Buffer, str] = {}

    def try_to_add(self, stage: Stage, tiled: Indices | None = None) -> bool:
        tiled = self._matching_axes(stage) if tiled is None else tiled
        reason = "it does not run along the tiled axis"
        if tiled is not None and not (reason := self._obstacle(stage, tiled)):
            self.members[stage] = tiled
            self.refusals.pop(stage, None)
            for buffer, indices in accesses(stage):
                placement = _placement(indices, tiled)
                if self.placements.setdefault(buffer, placement) != placement:
                    self.placements[buffer] = None
            if stage.combine and self.placements[stage.buffer] is None:
                self._accumulated[stage.buffer] = stage.combine
            self._written.add(stage.buffer)
            self._read.update(stage.reads)
            return True
        if not self._accumulated.keys().isdisjoint(stage.reads):
            reason = "it reads a reduction over the tiled axis"
        if not self._written.isdisjoint(stage.reads):
            self.refusals[stage] = reason
        return False

    def _matching_axes(self, stage: Stage) -> Indices | None:
        """The stage's variables that index a buffer of the region along its tiled axes."""
        shared = [(b, i) for b, i in accesses(stage) if self.placements.get(b)]
        for buffer, indices in sorted(shared, key=lambda access: access[0] not in self._written):
            tiled = tuple(indices[axis] for axis in self.placements[buffer] or ())
            own = len(set(tiled) & set(stage.variables)) == len(tiled)
            if own and tuple(v.extent for v in tiled) == self.extents:
                return tiled
        reads = set(stage.reads)
        for member, tiled in self.members.items():  # stencils read their tile's neighbours too
            if member.variables == stage.variables and not reads.isdisjoint(member.reads):
                return tiled if any(b.size >= stage.size for b in reads) else None
        return None

    def _obstacle(self, stage: Stage, tiled: Indices) -> str:
        """Why the stage cannot join, or nothing."""
        accumulates = stage.combine and _placement(stage.indices, tiled) is None
        if stage.running in tiled or (stage.ordered and _placement(stage.indices, tiled) is None):
            return "it must run in order along the tiled axis"
        if accumulates and not self._affordable(stage):
            return "its result is too large for each thread to sum a copy"
        for k, (buffer, indices) in enumerate(accesses(stage)):
            alike = buffer not in self._written or self._accumulated.get(buffer) == stage.combine
            if k == 0 and accumulates and alike and buffer not in self._read:
                continue
            if buffer in self._written or (k == 0 and buffer in self._read):
                placement = _placement(indices, tiled)
                if placement is None or placement != self.placements[buffer]:
                    return "it reaches beyond the current tile"
        return ""

    def _affordable(self, stage: Stage) -> bool:
        if self.target.has_atomics and not stage.reduced:
            return True
        size, copies = stage.buffer.nbytes, 2 * self.target.threads
        spared = sum(buffer.nbytes for buffer in set(stage.reads) & self._written)
        small = size <= self.target.near_cache_bytes and stage.buffer.size <= stage.size
        # A product's terms are cheap, so it needs many more of them to pay for the copies.
        busy = stage.buffer.size * copies * (512 if stage.product else 1) <= stage.size
        cached = size <= self.target.tile_bytes and (busy or size * copies <= spared)
        return small or cached or 4 * size * copies <= spared

    def merit(self) -> float:
        """Roughly the memory traffic that it saves, discounted if its tiles are awkward."""
        target, stages = self.target, self.members.items()
        if not self.extents:
            return 0
        tiled = {buffer: axes for buffer, axes in self.placements.items() if axes}
        sizes = footprints(self.members)
        touched = [{b for b, _ in accesses(stage) if b in tiled} for stage, _ in stages]
        traffic = [sum(sizes[buffer] for buffer in buffers) for buffers in touched]
        total = max(1, sum(sizes[buffer] for buffer in tiled))
        merit = 1 + sum(traffic) - 0.9 * total
        tiles = math.prod(self.extents)
        slab = max(1, max(traffic) / tiles)
        if slab > target.far_cache_bytes:
            merit /= 1.5 + math.log2(slab / target.far_cache_bytes) / 8
        merit *= target.occupancy(tiles)
        products = [(s, axes, sides) for s, axes in stages if (sides := product_sides(s, target))]
        if any(v in (*sides, *s.reduced) for s, axes, sides in products for v in axes[:-1]):
            return merit / 16  # one row at a time, a product reuses nothing
        rows = min(self.extents[-1] / target.threads, max(1, target.tile_bytes / slab))
        whole = (b for stage, _, _ in products for b in stage.reads if b not in tiled)
        if rows < 16 and any(sizes[buffer] > 4 * target.far_cache_bytes for buffer in whole):
            merit /= 16  # each thin tile would bring that operand in from memory again
        # Short runs of memory waste cache lines and defeat the prefetcher.
        wasted = 0.0
        for buffer, axes in tiled.items():
            if cuts_rows(buffer, axes):
                run = buffer.dtype.itemsize * (rows if buffer.contiguous_axis == axes[-1] else 1)
                wasted += sizes[buffer] * min(16, 4 * target.shortest_run / run)
        return merit * 0.99 ** len(self.extents) / (1 + wasted / total)

    def notes(self) -> Iterator[str]:
        for stage, reason in self.refusals.items():
            if stage.size >= self.target.tiled_elements:
                where = stage.source or "a stage"
                yield f"{where} is outside the loop over {self.extents}: {reason}"


def _grow(
    steps: Sequence[Step],
    seed: Stage,
    tiled: Sequence[Expression],
    earlier: dict[Step, list[Step]],
    target: Target,
) -> _Trial:
    """Add readers and siblings going forward, then the producers that they need going back."""
    trial = _Trial(tuple(variable.extent for variable in tiled), target)
    if not trial.try_to_add(seed, tuple(tiled)):
        return trial
    count = 0
    while count < len(trial.members):
        count, after = len(trial.members), set[Step]()
        for step in steps:
            if step in trial.members or step in trial.before:
                continue
            follows = any(other in trial.members for other in earlier[step])
            if not after.isdisjoint(earlier[step]):
                after.add(step)
            elif isinstance(step, Stage) and (follows or step.size >= target.tiled_elements):
                if not trial.try_to_add(step) and follows:
                    after.add(step)
            elif follows:
                after.add(step)
        wanted, outside = set[Step](), set[Step]()
        for step in reversed(steps):
            if step in wanted and step not in trial.members:
                pinned = step in outside or step in trial.before
                if pinned or not isinstance(step, Stage) or not trial.try_to_add(step):
                    trial.before.add(step)
                    outside.update(earlier[step])
            if step in wanted or step in trial.members:
                wanted.update(earlier[step])
    return trial
