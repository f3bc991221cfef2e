"""Prints each kernel of a program, and says what its launch must pass.

A check that fails writes its number and details into the `status` buffer, and ends the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from tracejit.codegen.cuda.declarations import Buffers, Declarations, Parameter
from tracejit.codegen.cuda.nest import NestWriter
from tracejit.codegen.cuda.scalars import Scalars
from tracejit.codegen.cuda.text import Text, index_type
from tracejit.codegen.cuda.values import Values
from tracejit.ir.lengths import varies
from tracejit.ops.checks import Check
from tracejit.schedule.gpu.kernels import Kernel, block_nests, kernels_of
from tracejit.schedule.gpu.target import WARP
from tracejit.schedule.loop_ir.program import (
    Branch,
    Buffer,
    Call,
    Nest,
    Program,
    Region,
    Repeat,
    Step,
    Tile,
    all_steps,
)

DETAIL_WORDS = 2  # of the status for each detail of a check: room for a complex number


@dataclass(frozen=True)
class Module:
    """`status` starts as zeros. A failure puts its place in `checks`, from 1, first in it."""

    source: str
    signatures: dict[Kernel, tuple[str, list[Parameter]]]
    checks: list[Call]
    status: Buffer


def emit_module(program: Program, numbers: Set[int]) -> Module:
    """`numbers` are the positions of the inputs that are passed by value."""
    kernels, scalars = list(kernels_of(program.steps)), Scalars()
    checks = [s for kernel in kernels for s in all_steps(kernel.steps) if isinstance(s, Call)]
    words = max((1 + DETAIL_WORDS * (len(check.reads) - 1) for check in checks), default=0)
    status = Buffer((words,), np.dtype(np.int64), strides=(1,))
    unit = _Unit(scalars, Buffers(numbers, status), {c: k for k, c in enumerate(checks, 1)})
    writers = [_KernelWriter(f"kernel_{k}", kernel, unit) for k, kernel in enumerate(kernels)]
    bodies = [writer.write() for writer in writers]
    prelude = files(__package__).joinpath("prelude.cuh").read_text().strip()
    source = "\n\n".join([prelude, *scalars.definitions.values(), *bodies]) + "\n"
    signatures = {w.kernel: (w.name, list(w.declared.parameters)) for w in writers}
    return Module(source, signatures, checks, status)


class _Unit(NamedTuple):
    """What the kernels of a module share."""

    scalars: Scalars
    buffers: Buffers
    check_numbers: dict[Call, int]


class _KernelWriter:
    def __init__(self, name: str, kernel: Kernel, unit: _Unit) -> None:
        self.name, self.kernel, self.unit, self.text = name, kernel, unit, Text()
        self.declared = Declarations(kernel, unit.buffers, self.text)
        self._name = self.declared.name

    def write(self) -> str:
        kernel, text, status = self.kernel, self.text, self.unit.buffers.status
        if status.size and any(map(_needs_valid_data, all_steps(kernel.steps))):
            text.add(f"if ({self._name(status)}[0]) return;")
        self._run(kernel.steps)
        self._send_home()
        opening = list(self.declared.lines)
        nests = (nest for region in kernel.regions for nest in block_nests(region.all_nests))
        if any(nest.sharing_bits(stage) >= WARP for nest in nests for stage in nest.stages):
            opening.append(f"__shared__ u64 exchange[{kernel.threads}];")
        if kernel.threads > 1:
            opening.append("const int thread = threadIdx.x;")
        bounds = f"__launch_bounds__({kernel.threads}, {kernel.resident})"
        heading = f'extern "C" __global__ void {bounds} {self.name}('
        parameters = ",".join(f"\n    {each}" for each in self.declared.parameters.values())
        body = [f"  {line}" for line in (*opening, *text.lines)]
        size = f"// Grid: {kernel.blocks}. Block: {kernel.threads}."
        return "\n".join([size, f"{heading}{parameters}) {{", *body, "}"])

    def _barrier(self) -> None:
        if self.kernel.threads > 1:
            self.text.add("__syncthreads();")

    def _holds(self, flag: Buffer) -> str:
        return f"agree<{self.kernel.threads}>({self._name(flag)})"

    def _run(self, steps: Sequence[Step]) -> None:
        """Each of the steps ends with its stores unseen, and all but a region start by waiting."""
        for k, step in enumerate(steps):
            if isinstance(step, Region) and step.tiles:
                self._tiled(step)
            elif isinstance(step, Region):
                if k and not isinstance(steps[k - 1], Call):
                    self._barrier()
                self._nests(self._writers(step.nests))
            elif isinstance(step, Call):
                self._check(step)
            elif isinstance(step, Repeat):
                self._repeat(step)
            else:
                assert isinstance(step, Branch)
                with self.text.block(f"if ({self._holds(step.flag)})"):
                    self._run(step.if_true)
                with self.text.block("else"):
                    self._run(step.if_false)

    def _writers(self, nests: Sequence[Nest]) -> list[NestWriter]:
        values = Values(self.text, self.unit.scalars, self._name, self.declared.length, {})
        return [NestWriter(nest, values, self.kernel.threads) for nest in block_nests(nests)]

    def _nests(self, writers: Sequence[NestWriter]) -> None:
        for writer in writers:
            if writer.nest.waits:
                self._barrier()
            writer.write()

    def _tiled(self, region: Region) -> None:
        text, blocks, writers = self.text, self.kernel.blocks, self._writers(region.nests)
        count = math.prod(tile.count for tile in region.tiles)
        assert region.part
        self.declared.names[region.part] = "int(blockIdx.x)"
        self._nests(self._writers(region.opening))
        for writer in writers:
            writer.open_lasting()
        stop = self._count_of(region.tiles)
        header = f"for ({index_type(count)} tile = blockIdx.x; tile < {stop}; tile += {blocks})"
        with text.block(header):
            for line in self._tile_starts(region, count):
                text.add(line)
            self._nests(writers)
            if period := region.settle_every:
                with text.block(f"if (tile / {blocks} % {period} == {period - 1})"):
                    self._nests(self._writers(region.settling))
        for writer in writers:
            writer.close_lasting()
        self._nests(self._writers(region.settling))

    def _count_of(self, tiles: Sequence[Tile]) -> str:
        fixed = math.prod(tile.count for tile in tiles if not tile.end)
        ends = [(self.declared.length(tile.extent), tile.size) for tile in tiles if tile.end]
        factors = [f"(({n} + {size - 1}) / {size})" for n, size in ends]
        return f"({' * '.join([str(fixed), *factors])})" if factors else str(fixed)

    def _tile_starts(self, region: Region, count: int) -> Iterator[str]:
        for k, tile in enumerate(region.tiles):
            name = self.declared.names[tile.start] = f"start{k}"
            type, inner = index_type(tile.extent), self._count_of(region.tiles[k + 1 :])
            number = f"tile / {inner}" if inner != "1" else "tile"
            number = f"{number} % {self._count_of([tile])}" if k else number
            number = number if type == index_type(count) else f"{type}({number})"
            yield f"const {type} {name} = {number} * {tile.size};"

    def _check(self, check: Call) -> None:
        assert isinstance(check.node.operation, Check)
        text, status = self.text, self._name(self.unit.buffers.status)
        with text.block(f"if (!{self._holds(check.reads[0])})"):
            with text.when(["thread == 0"] * (self.kernel.threads > 1)):
                text.add(f"{status}[0] = {self.unit.check_numbers[check]};")
                for k, detail in enumerate(check.reads[1:]):
                    for part in range(detail.size):
                        word = f"{status}[{1 + DETAIL_WORDS * k + part}]"
                        text.add(f"{word} = as_word({self._name(detail)}[{part}]);")
            text.add("return;")

    def _repeat(self, repeat: Repeat) -> None:
        text = self.text
        if repeat.counter:
            self._barrier()
            name = self.declared.names[repeat.counter] = text.fresh("pass")
            length: int | str = repeat.counter.extent
            if varies([repeat.counter.extent]):
                length = self.declared.length(repeat.counter.extent)
            type = index_type(repeat.counter.extent)
            if repeat.count:
                count = f"{self._name(repeat.count)}[0]"
                length = text.define(type, f"{count} < 0 ? 0 : {count}", "count")
                self._barrier()
            if repeat.reverse:
                last = f"{length} - 1" if isinstance(length, str) else length - 1
                bounds = f"{name} = {last}; {name} >= 0; --{name}"
            else:
                bounds = f"{name} = 0; {name} < {length}; ++{name}"
            if self.kernel.threads > 1:  # a lone thread needs the next passes' loads in flight
                text.add("#pragma unroll 1")
            header = f"for ({type} {bounds})"
        else:
            assert repeat.flag
            header = f"while ({self._holds(repeat.flag)})"
        with text.block(header):
            self._run(repeat.body)
            before = {b: text.define("auto", self._name(b), "was") for b, _ in repeat.trades}
            for buffer, other in repeat.trades:
                text.add(f"{self._name(buffer)} = {before[other]};")
            if repeat.counter:
                self._barrier()

    def _send_home(self) -> None:
        """Move the contents of traded buffers to where the rest of the program expects them."""
        rings: dict[int, list[Buffer]] = {}
        for buffer in self.declared.traded:
            rings.setdefault(id(buffer.ring), []).append(buffer)
        text, threads = self.text, self.kernel.threads
        for ring in rings.values():
            self._barrier()
            names, size = list(map(self._name, ring)), ring[0].size
            first = "thread" if threads > 1 else "0"
            with text.block(f"for ({index_type(size)} k = {first}; k < {size}; k += {threads})"):
                held = [text.define("auto", f"{name}[k]") for name in names]
                for name, x in zip(names, held, strict=True):
                    text.add(f"{name}_home[k] = {x};")


def _needs_valid_data(step: Step) -> bool:
    """After a failed check, a second would hide the first, and a loop might never end."""
    return isinstance(step, Call) or (isinstance(step, Repeat) and step.control is not None)
