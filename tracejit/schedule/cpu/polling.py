"""Decides how often a loop or a region looks for Ctrl-C: by the work of its passes or tiles."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tracejit.ops.checks import Check
from tracejit.schedule.loop_ir.program import (
    Branch,
    Call,
    Nest,
    Region,
    Repeat,
    Stage,
    Step,
    all_steps,
)
from tracejit.schedule.rounding import power_below
from tracejit.schedule.target import Target


def polling_period(loop: Repeat, target: Target) -> int:
    """The passes between two looks, or zero if the loop ends soon enough without any.

    It is a power of two, so that nested loops can share one count of their progress.
    """
    each = _work(loop.body)
    if loop.bound and loop.bound * each <= target.unpolled_work:
        return 0
    calls = (step for step in all_steps(loop.body) if isinstance(step, Call))
    is_known = all(isinstance(call.node.operation, Check) for call in calls)
    most = target.most_passes_per_poll if is_known else target.most_calls_per_poll
    return power_below(min(max(1, target.polled_work // each), most))


def add_polls(region: Region, target: Target) -> None:
    """Between its tiles, and inside any nest that is long by itself."""
    region.nests = [_polling(nest, target) for nest in region.nests]
    each = sum(_nest_work(nest, 0) for nest in region.nests)
    tiles = math.prod(int(tile.count) for tile in region.tiles)
    if region.tiles and tiles * each > target.unpolled_region:
        period = min(target.polled_work // (16 * each + 1), target.most_tiles_per_poll)
        region.poll_every = power_below(max(1, period))


def _polling(nest: Nest, target: Target) -> Nest:
    """It looks in the innermost loop whose steps are long enough to hide the cost of that."""
    if _nest_work(nest, 0) <= target.unpolled_region:
        return nest
    depths = range(len(nest.loops) - 1)
    long = [k for k in depths if 1024 * _nest_work(nest, k + 1) >= target.polled_work]
    return replace(nest, polled=max(long, default=0))


def _nest_work(nest: Nest, depth: int) -> int:
    """Of the loops from this position inwards."""
    steps = math.prod(int(loop.lengths[0]) for loop in nest.loops[depth:])
    return steps * sum(stage.cost for stage in nest.stages)


def _work(steps: Sequence[Step]) -> int:
    """Roughly the scalar operations of steps that are not planned yet. A loop with no bound counts
    as one pass, since it looks for itself."""
    total = 1
    for step in steps:
        if isinstance(step, Stage):
            total += step.size * step.cost
        elif isinstance(step, Call):  # as for a factorisation of a square matrix
            total += int(sum(buffer.size for buffer in (*step.reads, *step.writes)) ** 1.5)
        elif isinstance(step, Repeat):
            total += _work(step.body) * (step.bound or 1)
        elif isinstance(step, Branch):
            total += max(map(_work, step.bodies))
    return total
