"""A program for a GPU in words, for `explain`."""

from collections.abc import Iterator, Sequence

from tracejit.ir.printer import describe
from tracejit.schedule.gpu.blocks import shared_bytes
from tracejit.schedule.gpu.kernels import Kernel, kernels_of
from tracejit.schedule.listing import how_often, list_kernels
from tracejit.schedule.loop_ir.program import Branch, Call, Program, Repeat, Step


def list_launches(program: Program) -> list[str]:
    """One entry for each kernel and library call, in running order.

    A kernel's memory is the size of the arrays that it reads, plus that of those that it writes.
    """
    numbers = {kernel: k for k, kernel in enumerate(kernels_of(program.steps))}
    return list(_launches(program.steps, numbers, ""))


def _launches(steps: Sequence[Step], numbers: dict[Kernel, int], context: str) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Kernel):
            shared = sum(map(shared_bytes, step.shared))
            memory = sum(b.size * b.dtype.itemsize for b in (*step.reads, *step.writes))
            size = f"{step.blocks} x {step.threads} threads, {shared:,} B shared"
            regions = "\n".join(list_kernels(Program(step.steps, 0, [])))
            lines = [
                f"{context}kernel_{numbers[step]}: {size}, {memory:,} B of memory",
                *regions.splitlines(),
            ]
            yield "\n  ".join(lines)
        elif isinstance(step, Call):
            yield f"{context}call {describe(step.node.operation)}"
        elif isinstance(step, Repeat):
            yield from _launches(step.body, numbers, f"{context}{how_often(step)}, from the host: ")
        elif isinstance(step, Branch):
            yield from _launches(step.if_true, numbers, f"{context}if so, from the host: ")
            yield from _launches(step.if_false, numbers, f"{context}if not, from the host: ")
