"""The scheduler's passes for a GPU, in order."""

from collections.abc import Sequence
from functools import partial

from tracejit.ir import Graph, run_passes
from tracejit.schedule.gpu.early_checks import split_off_checks
from tracejit.schedule.gpu.launches import plan_launches
from tracejit.schedule.gpu.rewrites import rewrite_for_gpu
from tracejit.schedule.gpu.target import GpuTarget
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Program, Step
from tracejit.schedule.lower.expand import expand
from tracejit.schedule.memory import assign_memory
from tracejit.schedule.pipeline import lower_and_group


def schedule_for_gpu(
    graph: Graph, strides: Sequence[tuple[int, ...]], target: GpuTarget
) -> Program:
    """The program for inputs with these strides. Its arguments are the inputs, then the results."""
    graph = run_passes(graph, [expand, partial(rewrite_for_gpu, target=target)])
    with ex.sharing():
        steps: list[Step] = []
        notes: list[str] = []
        for part in split_off_checks(graph, target):
            outline, uses, remarks = lower_and_group(part, strides, target)
            steps += plan_launches(outline, uses, target)
            notes += remarks
        return Program(steps, assign_memory(steps, target), notes)
