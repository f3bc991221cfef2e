"""A scheduled program in words, for `explain`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from tracejit.ir.printer import describe
from tracejit.ops.checks import Check
from tracejit.schedule.fuse.nests import expressions_of
from tracejit.schedule.loop_ir.program import (
    Branch,
    Call,
    Loop,
    Nest,
    Program,
    Region,
    Repeat,
    Step,
)

_UNLISTED = {"constant", "variable", "affine", "fetch", "leader", "length"}


def list_kernels(program: Program) -> list[str]:
    """One entry for each region and library call, in running order."""
    return list(_kernels(program.steps, ""))


def _kernels(steps: Sequence[Step], context: str) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Region):
            yield "\n".join([context + _heading(step), *(f"  {_nest(n)}" for n in step.nests)])
        elif isinstance(step, Call) and not isinstance(step.node.operation, Check):
            yield f"{context}call {describe(step.node.operation)}"
        elif isinstance(step, Repeat):
            yield from _kernels(step.body, f"{context}{how_often(step)}: ")
        elif isinstance(step, Branch):
            yield from _kernels(step.if_true, f"{context}if so: ")
            yield from _kernels(step.if_false, f"{context}if not: ")


def how_often(loop: Repeat) -> str:
    if not loop.bound:
        return "a varying number of times" if loop.count else "while it must"
    return f"{'up to ' if loop.count else ''}{loop.bound} times"


def _heading(region: Region) -> str:
    sources = {stage.source[:2] for stage in region.stages if stage.source}
    lines = ", ".join(f"{os.path.basename(file)}:{line}" for file, line in sorted(sources)[:6])
    origin = f" ({lines}{', ...' * (len(sources) > 6)})" if sources else ""
    if not region.tiles:
        return f"untiled{origin}"
    extents, size = " x ".join(str(tile.extent) for tile in region.tiles), region.tiles[-1].size
    threads = f"{region.parts} threads" if region.parts > 1 else "1 thread"
    return f"{extents} in tiles of {size}, {threads}{origin}"


def _nest(nest: Nest) -> str:
    kinds = Counter(e.kind for e in expressions_of(nest.stages) if e.kind not in _UNLISTED)
    work = [f"{count} {kind}" if count > 1 else kind for kind, count in kinds.most_common()]
    results = Counter(f"{s.combine}-reduce" if s.combine else "store" for s in nest.stages)
    loops = " x ".join(map(_loop, nest.loops)) or "once"
    outcome = ", ".join(f"{count} {kind}" for kind, count in results.items())
    return f"{loops}: {', '.join(work) or 'copy'} -> {outcome}"


def _loop(loop: Loop) -> str:
    length = f"{'up to ' if loop.stop else ''}{loop.lengths[0]}"
    if loop.lanes == 1:
        return length + (f" (by {loop.copies})" if loop.copies > 1 else "")
    return f"{length} (by {f'{loop.copies} x ' * (loop.copies > 1)}{loop.lanes} lanes)"
