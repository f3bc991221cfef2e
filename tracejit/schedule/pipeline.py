"""The scheduler's passes, in order: expand, lower, group, recompute, plan, and assign memory."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import Graph
from tracejit.schedule import expressions as ex
from tracejit.schedule import lower_control  # noqa: F401 (registers its rules)
from tracejit.schedule.expand import expand
from tracejit.schedule.gpu.launches import plan_launches
from tracejit.schedule.gpu.rewrites import rewrite_for_gpu
from tracejit.schedule.gpu.target import GpuTarget
from tracejit.schedule.hoist import hoist
from tracejit.schedule.lower import lower_graph
from tracejit.schedule.memory import assign_memory
from tracejit.schedule.outline import Outline, count_uses, private_buffers
from tracejit.schedule.program import (
    Branch,
    Buffer,
    Program,
    Repeat,
    Stage,
    Step,
    dense_strides,
)
from tracejit.schedule.recipes import in_reals, squeezed, whole_of
from tracejit.schedule.recompute import worth_recomputing
from tracejit.schedule.regions import Group, partition
from tracejit.schedule.scope import Choices, Scope
from tracejit.schedule.target import Target
from tracejit.schedule.tiling import plan


def schedule(graph: Graph, strides: Sequence[tuple[int, ...]], target: Target) -> Program:
    """The program for inputs with these strides. Its arguments are the inputs, then the results."""
    graph = expand(graph)
    if isinstance(target, GpuTarget):
        graph = rewrite_for_gpu(graph, target)
    with ex.sharing():
        choices, notes = Choices(target), list[str]()
        steps = _lower(graph, strides, choices)
        outline = _outline(steps, target, notes)
        if values := worth_recomputing(_stage_lists(outline), choices.optional, target):
            steps, notes = _lower(graph, strides, Choices(target, frozenset(values))), []
            outline = _outline(steps, target, notes)
        if isinstance(target, GpuTarget):
            planned = plan_launches(outline, count_uses(steps), target)
        else:
            planned = hoist(_plan(outline, count_uses(steps), target))
        return Program(planned, assign_memory(planned, target), list(dict.fromkeys(notes)))


def _lower(graph: Graph, strides: Sequence[tuple[int, ...]], choices: Choices) -> list[Step]:
    inputs = []
    for k, (value, steps) in enumerate(zip(graph.inputs, strides, strict=True)):
        shape, dtype = in_reals(value.type)
        if value.dtype.kind == "c":
            steps = (*(2 * step for step in steps), 1)
        steps = tuple(step for step, n in zip(steps, shape, strict=True) if n != 1)
        inputs.append(whole_of(Buffer(squeezed(shape), dtype, "argument", steps, k), shape))
    scope = Scope(choices, graph, inputs)
    for k, recipe in enumerate(lower_graph(scope), len(inputs)):
        buffer = recipe.dense_backing()
        free = buffer in scope.owned and buffer.home == "temporary" and not buffer.ring
        if not (buffer and free and buffer.nbytes > choices.target.stack_bytes):
            buffer = scope.copy(recipe)
        buffer.home, buffer.place, buffer.strides = "argument", k, dense_strides(buffer.shape)
    return scope.steps


def _outline(steps: Sequence[Step], target: Target, notes: list[str]) -> Outline:
    """Large stages in their groups, and each run of small ones as a group with no tiles."""
    outline: Outline = []
    ordered = partition(steps, target, notes)
    for small, run in itertools.groupby(ordered, key=lambda step: isinstance(step, Stage)):
        for step in [Group([s for s in run if isinstance(s, Stage)])] if small else run:
            bodies = step.bodies if isinstance(step, Repeat | Branch) else ()
            outline.append((step, tuple(_outline(body, target, notes) for body in bodies)))
    return outline


def _stage_lists(outline: Outline) -> list[list[Stage]]:
    own = [step.stages for step, _ in outline if isinstance(step, Group)]
    return own + [s for _, bodies in outline for body in bodies for s in _stage_lists(body)]


def _plan(outline: Outline, uses: Counter[Buffer], target: Target) -> list[Step]:
    planned: list[Step] = []
    for step, bodies in outline:
        inner = [_plan(body, uses, target) for body in bodies]
        if isinstance(step, Group):
            private = private_buffers(step.stages, uses)
            for buffer in count_uses(step.stages).keys() - private:
                buffer.fix_layout()
            planned += plan(step, private, target)
        elif isinstance(step, Repeat):
            planned.append(replace(step, body=inner[0]))
        elif isinstance(step, Branch):
            planned.append(Branch(step.flag, *inner))
        else:
            planned.append(step)
    return planned
