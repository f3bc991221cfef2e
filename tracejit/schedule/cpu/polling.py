"""Decides how often a loop looks for Ctrl-C: by the work of its passes, not by their number."""

from collections.abc import Sequence

from tracejit.ops.checks import Check
from tracejit.schedule.loop_ir.program import Branch, Call, Repeat, Stage, Step, all_steps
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
