"""Cuts a program into kernels, and prints steps: in a kernel, or in the Python around the kernels.

A kernel is a run of steps with no library call, and becomes one compiled function. A loop or a
branch that holds such a call stays in Python. Numba's time grows faster than a function does, so a
long run is cut too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from tracejit.codegen.numba.buffers import Buffers
from tracejit.codegen.numba.nest import NestWriter
from tracejit.codegen.numba.scalars import Scalars
from tracejit.codegen.numba.text import Code, Text
from tracejit.ops.checks import Check
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import (
    Branch,
    Buffer,
    Call,
    Nest,
    Region,
    Repeat,
    Step,
    all_steps,
)

_MOST_STAGES = 48  # in a kernel, unless one step has more


@dataclass(eq=False)
class Kernel:
    steps: list[Step] = field(default_factory=list)
    stages: int = 0

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(b for step in self.steps for b in (*step.reads, *step.writes)))

    @property
    def has_checks(self) -> bool:
        return any(isinstance(step, Call) for step in all_steps(self.steps))

    @property
    def traded(self) -> list[Buffer]:
        loops = (step for step in all_steps(self.steps) if isinstance(step, Repeat))
        return list(dict.fromkeys(buffer for loop in loops for buffer, _ in loop.trades))


def into_kernels(steps: Sequence[Step]) -> list[Kernel | Step]:
    """Kernels, and between them the steps that call a library."""
    parts: list[Kernel | Step] = []
    for step in _with_nests_apart(steps):
        inner = list(all_steps([step]))
        if any(isinstance(x, Call) and not isinstance(x.node.operation, Check) for x in inner):
            parts.append(step)
            continue
        stages = sum(len(x.stages) for x in inner if isinstance(x, Region))
        kernel = parts[-1] if parts else None
        if not isinstance(kernel, Kernel) or kernel.stages + stages > _MOST_STAGES:
            parts.append(kernel := Kernel())
        kernel.steps.append(step)
        kernel.stages += stages
    return parts


def _with_nests_apart(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Region) and not step.tiles:
            yield from (replace(step, nests=[nest]) for nest in step.nests)
        else:
            yield step


class StepWriter:
    """Prints steps into one function. `checks` gets each check, which is known by its position."""

    def __init__(
        self,
        buffers: Buffers,
        scalars: Scalars,
        checks: list[Call],
        counters: dict[Expression, Code],
        returned: str = "",
    ) -> None:
        self.text, self.buffers, self.scalars, self.checks = Text(), buffers, scalars, checks
        self.counters, self._returned = dict(counters), returned

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.write(step)

    def write(self, step: Step) -> None:
        if isinstance(step, Region):
            self._region(step)
        elif isinstance(step, Call):
            self.call(step)
        elif isinstance(step, Repeat):
            self._repeat(step)
        else:
            assert isinstance(step, Branch)
            with self.text.block(f"if {self.buffers.element(step.flag).text}"):
                self.run(step.if_true)
            if step.if_false:
                with self.text.block("else"):
                    self.run(step.if_false)

    def call(self, check: Call) -> None:
        """A kernel returns the number of a check that fails: Numba leaks arrays when it raises."""
        text, element = self.text, self.buffers.element
        self.checks.append(check)
        text.quote(check.node.source)
        with text.block(f"if not {element(check.reads[0]).text}"):
            details = zip(check.reads[1:], check.node.inputs[1:], strict=True)
            for k, (buffer, value) in enumerate(details):
                if value.dtype.kind == "c":
                    parts = ", ".join(element(buffer, [part]).text for part in "01")
                    text.add(f"floats[{k}] = complex({parts})")
                else:
                    array = "floats" if value.dtype.kind == "f" else "integers"
                    text.add(f"{array}[{k}] = {element(buffer).text}")
            text.add(f"return {len(self.checks)}{self._returned}")

    def _repeat(self, loop: Repeat) -> None:
        if loop.counter:
            name = f"step{len(self.counters) + 1}"
            self.counters[loop.counter] = Code(name)
            count = self.buffers.element(loop.count).text if loop.count else loop.counter.extent
            passes = f"{count} - 1, -1, -1" if loop.reverse else count
            header = f"for {name} in range({passes})"
        else:
            assert loop.flag
            header = f"while {self.buffers.element(loop.flag).text}"
        with self.text.block(header):
            self.run(loop.body)
            if loop.trades:
                sides = (map(self.buffers.name, side) for side in zip(*loop.trades, strict=True))
                self.text.add(" = ".join(map(", ".join, sides)))
        if loop.counter:
            del self.counters[loop.counter]

    def _region(self, region: Region) -> None:
        assert region.parts == 1
        text, counters = self.text, dict(self.counters)
        if region.part:
            counters[region.part] = Code("0")
        self._nests(region.opening, counters)
        if region.settling:
            text.add("tiles = 0")
        with ExitStack() as stack:
            for k, tile in enumerate(region.tiles):
                name = "start" if len(region.tiles) == 1 else f"start{k + 1}"
                counters[tile.start] = Code(name)
                stack.enter_context(
                    text.block(f"for {name} in range(0, {tile.extent}, {tile.size})")
                )
            self._nests(region.nests, counters)
            if region.settling:
                text.add("tiles += 1")
                count = math.prod(tile.count for tile in region.tiles)
                text.add("# Move the partial sums into compensated totals.")
                with text.block(f"if ({count} - tiles) % {region.settle_every} == 0"):
                    self._nests(region.settling, counters)

    def _nests(self, nests: Sequence[Nest], counters: dict[Expression, Code]) -> None:
        for nest in nests:
            NestWriter(self.text, self.buffers, self.scalars, counters, nest).write()
