"""The scheduler's passes, in order. A GPU shares `lower_and_group`, and has its own planner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tracejit.ir import Graph, run_passes
from tracejit.schedule.cpu.hoist import hoist
from tracejit.schedule.cpu.limits import limit_loops
from tracejit.schedule.cpu.polling import add_polls, polling_period
from tracejit.schedule.cpu.tiling import plan
from tracejit.schedule.fuse.outline import (
    Outline,
    count_uses,
    make_outline,
    private_buffers,
    stage_lists,
    with_bodies,
)
from tracejit.schedule.fuse.overlaps import add_products_in_place
from tracejit.schedule.fuse.recompute import worth_recomputing
from tracejit.schedule.fuse.regions import Group
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Buffer, Program, Repeat, Step
from tracejit.schedule.lower import control  # noqa: F401 (registers its rules)
from tracejit.schedule.lower.bounds import mark_bounds
from tracejit.schedule.lower.expand import expand
from tracejit.schedule.lower.fourier import plan_transforms
from tracejit.schedule.lower.primitives import lower_function
from tracejit.schedule.lower.scope import Choices
from tracejit.schedule.lower.small_matrices import write_out_small_matrices
from tracejit.schedule.memory import assign_memory
from tracejit.schedule.target import Target


def schedule(graph: Graph, strides: Sequence[tuple[int, ...]], target: Target) -> Program:
    """The program for inputs with these strides. Its arguments are the inputs, then the results."""
    with ex.sharing():
        steps, notes = plan_steps(graph, strides, target)
        return Program(steps, assign_memory(steps, target), notes)


def plan_steps(
    graph: Graph, strides: Sequence[tuple[int, ...]], target: Target
) -> tuple[list[Step], list[str]]:
    """The steps, whose buffers have no memory yet, and the notes. Call it under `ex.sharing`."""
    graph = run_passes(graph, [write_out_small_matrices, plan_transforms])
    graph = expand(mark_bounds(graph))
    outline, uses, notes = lower_and_group(graph, strides, target, _refined)
    return hoist(_plan(outline, uses, target)), notes


def _refined(steps: list[Step], target: Target) -> list[Step]:
    return add_products_in_place(limit_loops(steps, target), target)


def lower_and_group(
    graph: Graph,
    strides: Sequence[tuple[int, ...]],
    target: Target,
    refine: Callable[[list[Step], Target], list[Step]] = lambda steps, _: steps,
) -> tuple[Outline, Counter[Buffer], list[str]]:
    """The outline of an expanded graph, the accesses to each buffer, and why fusion stopped.

    Only grouping shows which values are better computed twice, so then both passes run again.
    """
    choices, notes = Choices(target), list[str]()
    steps = refine(lower_function(graph, strides, choices), target)
    outline = make_outline(steps, target, notes)
    if values := worth_recomputing(stage_lists(outline), choices.optional, target):
        choices, notes = Choices(target, frozenset(values)), []
        steps = refine(lower_function(graph, strides, choices), target)
        outline = make_outline(steps, target, notes)
    return outline, count_uses(steps), list(dict.fromkeys(notes))


def _plan(outline: Outline, uses: Counter[Buffer], target: Target) -> list[Step]:
    planned: list[Step] = []
    for step, bodies in outline:
        if isinstance(step, Group):
            private = private_buffers(step.stages, uses)
            for buffer in count_uses(step.stages).keys() - private:
                buffer.fix_layout()
            for region in plan(step, private, target):
                add_polls(region, target)
                planned.append(region)
            continue
        if isinstance(step, Repeat):
            step = replace(step, poll_every=polling_period(step, target))
        planned.append(with_bodies(step, [_plan(body, uses, target) for body in bodies]))
    return planned
