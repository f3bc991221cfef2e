"""Cuts a program's outline into kernels.

A large group gets a grid of blocks. Runs of small groups and checks share one block, and so does a
whole loop or branch with no large group or library call in it. The host drives the other loops,
and replays those of a fixed length as CUDA graphs, so there a group counts as large much sooner.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tracejit.ops.checks import Check
from tracejit.schedule.fuse.outline import (
    Outline,
    count_uses,
    flattened,
    private_buffers,
    stage_lists,
    with_bodies,
)
from tracejit.schedule.fuse.regions import Group, partition
from tracejit.schedule.gpu import blocks
from tracejit.schedule.gpu.kernels import Kernel
from tracejit.schedule.gpu.target import WARP, GpuTarget
from tracejit.schedule.loop_ir.program import Branch, Buffer, Call, Repeat, Stage, Step
from tracejit.schedule.rounding import power_above


def plan_launches(outline: Outline, uses: Counter[Buffer], target: GpuTarget) -> list[Step]:
    """`uses` counts the accesses to each buffer in the whole program."""
    for buffer in uses:
        buffer.fix_layout()
    return _Launches(uses, target).plan(outline)


class _Launches:
    def __init__(self, uses: Counter[Buffer], target: GpuTarget) -> None:
        self.uses, self.target = uses, target
        self.steps: list[Step | Kernel] = []
        self._waiting: Outline = []  # for the next kernel of one block
        self._threads, self._has_loop = 0, False
        self._buffers: set[Buffer] = set()

    def plan(self, outline: Outline) -> list[Step]:
        for step, bodies in outline:
            if isinstance(step, Group):
                self._group(step)
            elif self._fits_a_block([(step, bodies)]) and not self._is_wide_loop([(step, bodies)]):
                self._wait([(step, bodies)])
            else:
                self._launch_block()
                inner = [_Launches(self.uses, self.target).plan(body) for body in bodies]
                self.steps.append(with_bodies(step, inner))
        self._launch_block()
        return cast(list[Step], self.steps)  # a kernel reads and writes, as the other steps do

    def _group(self, first: Group) -> None:
        target, pending = self.target, [first]
        while pending:
            group = pending.pop()
            if _work(group.stages) <= target.block_cost:
                self._wait([(group, ())])
            elif blocks.has_enough_tiles(group, target):
                self._launch_grid(group, private_buffers(group.stages, self.uses))
            else:
                # Its first stages chose its axes. Without them, the rest may find longer ones.
                count = 1 + len(group.stages) // 16
                for stage in group.stages[:count]:
                    self._alone(stage, may_accumulate=True)
                for rest in reversed(partition(group.stages[count:], target, [])):
                    if isinstance(rest, Stage):
                        rest = Group([replace(rest, tiled=())])
                    assert isinstance(rest, Group)
                    pending.append(rest)

    def _alone(self, stage: Stage, may_accumulate: bool) -> None:
        small = _work([stage]) <= self.target.block_cost or not stage.variables
        group = Group([stage]) if small else blocks.alone(stage, self.target, may_accumulate)
        if small or not group.stages[0].tiled:
            self._wait([(group, ())])
        else:
            self._launch_grid(group, set())

    def _launch_grid(self, group: Group, private: set[Buffer]) -> None:
        if self._must_follow_waiting(group.stages):
            self._launch_block()
        kernel, closings = blocks.plan_for_grid(group, private, self.target)
        last = self.steps[-1] if self.steps else None
        if isinstance(last, Kernel) and self._can_share_a_launch(last, kernel):
            steps, shared = last.steps + kernel.steps, last.shared + kernel.shared
            count, resident = max(last.blocks, kernel.blocks), min(last.resident, kernel.resident)
            self.steps[-1] = Kernel(steps, count, last.threads, shared, resident=resident)
        else:
            self.steps.append(kernel)
        self.uses.subtract(count_uses(group.stages))
        self.uses.update(count_uses([*kernel.steps, *closings]))
        for stage in sorted(closings, key=lambda stage: -_work([stage])):
            self._alone(stage, may_accumulate=False)

    def _must_follow_waiting(self, stages: Sequence[Stage]) -> bool:
        """If not, the small steps may wait on, and share their launch with later ones."""
        written = {buffer for step in _steps_in(self._waiting) for buffer in step.writes}
        reads, writes = {b for s in stages for b in s.reads}, {stage.buffer for stage in stages}
        return bool(written & (reads | writes) or self._buffers & writes)

    def _can_share_a_launch(self, first: Kernel, second: Kernel) -> bool:
        """Whether both are tiled regions with no accumulators, and neither needs the other."""
        regions = first.regions + second.regions
        if not regions or not all(r.tiles and not r.opening and not r.workspace for r in regions):
            return False
        touched = [{*kernel.reads, *kernel.writes} for kernel in (first, second)]
        shared = sum(map(blocks.shared_bytes, first.shared + second.shared))
        return (
            touched[0].isdisjoint(second.writes)
            and touched[1].isdisjoint(first.writes)
            and len(touched[0] | touched[1]) <= self.target.kernel_buffers
            and shared <= self.target.tile_shared_bytes
            and len(regions) == len(first.steps) + len(second.steps)
        )

    def _fits_a_block(self, outline: Outline) -> bool:
        return all(
            _work(step.stages) <= self.target.looped_cost
            if isinstance(step, Group)
            else not isinstance(step, Call) or isinstance(step.node.operation, Check)
            for step in flattened(outline)
        )

    def _is_wide_loop(self, outline: Outline) -> bool:
        """Whether it has work for many processors, and a CUDA graph could launch all its passes."""
        steps, target = list(flattened(outline)), self.target
        if any(isinstance(step, Repeat | Branch) and step.control for step in steps):
            return False
        return any(
            _work(step.stages) > target.block_cost
            and max(map(_results, step.stages)) >= target.looped_elements
            for step in steps
            if isinstance(step, Group)
        )

    def _wait(self, outline: Outline) -> None:
        """A loop keeps to the number of threads that suits it, since each pass pays for them."""
        threads = self._threads_for([stage for stages in stage_lists(outline) for stage in stages])
        has_loop = any(isinstance(step, Repeat) for step in flattened(outline))
        buffers = set(count_uses(_steps_in(outline)))
        slows_waiting_loop = self._has_loop and threads > self._threads
        unsuited = slows_waiting_loop or (has_loop and threads < self._threads)
        if unsuited or len(self._buffers | buffers) > self.target.kernel_buffers:
            self._launch_block()
        self._waiting += outline
        self._threads, self._has_loop = max(threads, self._threads), has_loop or self._has_loop
        self._buffers |= buffers

    def _threads_for(self, stages: Sequence[Stage]) -> int:
        short = self.target.short_axis
        widths = [math.prod(v.extent for v in s.variables if v.extent > short) for s in stages]
        if max(widths, default=1) == 1:
            return 1
        return min(max(power_above(max(widths)), WARP), self.target.lone_block_threads)

    def _launch_block(self) -> None:
        """The kernel of one block for the steps that wait, with its own buffers close at hand."""
        if not self._waiting:
            return
        kernel = Kernel(self._in_block(self._waiting), 1, self._threads)
        own = private_buffers(_steps_in(self._waiting), self.uses)
        written = dict.fromkeys(buffer for step in kernel.steps for buffer in step.writes)
        private = [buffer for buffer in written if buffer in own and buffer.size]
        if kernel.threads == 1:
            kernel.local = [b for b in private if b.size <= self.target.unrolled_copies]
            for buffer in kernel.local:
                buffer.home = "stack"
        rest = (buffer for buffer in private if buffer.home == "temporary")
        kernel.shared = blocks.fit_in_shared(rest, self.target.shared_bytes)
        self.steps.append(kernel)
        self._waiting, self._threads, self._has_loop, self._buffers = [], 0, False, set()

    def _in_block(self, outline: Outline) -> list[Step]:
        """Neighbouring groups become one region, so that their stages can share nests."""
        steps: list[Step] = []
        stages: list[Stage] = []
        for step, bodies in [*outline, (None, ())]:
            if isinstance(step, Group):
                stages += step.stages
                continue
            if stages:
                private = private_buffers(stages, self.uses)
                steps.append(blocks.plan_for_block(stages, private, self._threads, self.target))
                stages = []
            if step:
                steps.append(with_bodies(step, [self._in_block(body) for body in bodies]))
        return steps


def _steps_in(outline: Outline) -> list[Step]:
    """As they were before grouping."""
    return [s for step, _ in outline for s in (step.stages if isinstance(step, Group) else [step])]


def _results(stage: Stage) -> int:
    return math.prod(v.extent for v in stage.variables if v not in stage.reduced)


def _work(stages: Sequence[Stage]) -> int:
    return sum(stage.size * stage.cost for stage in stages)
