"""Prints each kernel of a program, and says what its launch must pass.

A kernel takes the address of each buffer that it touches in device memory, the numbers among the
inputs by value, and the counter of each loop that the host drives. A check that fails writes its
number and details into the `status` buffer, and ends the kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from tracejit.codegen.cuda.nest import NestWriter
from tracejit.codegen.cuda.scalars import Scalars
from tracejit.codegen.cuda.text import Text, index_type, type_name
from tracejit.codegen.cuda.values import Values
from tracejit.ops.checks import Check
from tracejit.schedule.expressions import Expression
from tracejit.schedule.gpu.kernels import Kernel, block_nests, kernels_of
from tracejit.schedule.gpu.target import WARP
from tracejit.schedule.program import (
    Branch,
    Buffer,
    Call,
    Nest,
    Program,
    Region,
    Repeat,
    Step,
    all_steps,
)

DETAIL_WORDS = 2  # of the status for each detail of a check: room for a complex number


class Number(NamedTuple):
    """A real part of the input at `position`, which is passed by value."""

    position: int
    part: int


Parameter = Buffer | Expression | Number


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
    unit = _Unit(scalars, numbers, {check: k for k, check in enumerate(checks, 1)}, status, {})
    writers = [_KernelWriter(f"kernel_{k}", kernel, unit) for k, kernel in enumerate(kernels)]
    bodies = [writer.write() for writer in writers]
    prelude = files(__package__).joinpath("prelude.cuh").read_text().strip()
    source = "\n\n".join([prelude, *scalars.definitions.values(), *bodies]) + "\n"
    signatures = {w.kernel: (w.name, list(w.parameters)) for w in writers}
    return Module(source, signatures, checks, status)


class _Unit(NamedTuple):
    """What the kernels of a module share. A buffer has the same name in all of them."""

    scalars: Scalars
    numbers: Set[int]
    check_numbers: dict[Call, int]
    status: Buffer
    names: dict[Buffer, str]

    def name(self, buffer: Buffer) -> str:
        if buffer is self.status:
            return "status"
        if buffer.home == "argument":
            return f"argument{buffer.place}"
        prefix = {"temporary": "buffer", "constant": "table"}.get(buffer.home, "local")
        return self.names.setdefault(buffer, f"{prefix}{len(self.names)}")


class _KernelWriter:
    def __init__(self, name: str, kernel: Kernel, unit: _Unit) -> None:
        self.name, self.kernel, self.unit, self.text = name, kernel, unit, Text()
        self.parameters: dict[Parameter, str] = {}
        self._names: dict[Buffer | Expression, str] = {}
        self._declarations: list[str] = []
        steps = list(all_steps(kernel.steps))
        self._written = {*kernel.writes, unit.status}
        loops = [step for step in steps if isinstance(step, Repeat)]
        self._traded = list(dict.fromkeys(buffer for loop in loops for buffer, _ in loop.trades))
        calls = [step for step in steps if isinstance(step, Call)]
        self._may_fail = bool(calls) or any(loop.flag for loop in loops)
        stores = Counter(stage.buffer for region in kernel.regions for stage in region.stages)
        self._only_stored = {b for b in stores if stores[b] == 1} - {*kernel.reads}
        self._only_stored -= {
            s.buffer for r in kernel.regions for s in r.stages if not s.fresh and s.combine
        }

    def write(self) -> str:
        kernel, text = self.kernel, self.text
        if self.unit.status.size and self._may_fail:
            # The first failure is the one to report, and a loop on what follows it may never end.
            text.add(f"if ({self._name(self.unit.status)}[0]) return;")
        self._run(kernel.steps)
        self._send_home()
        nests = [
            n for r in kernel.regions for n in block_nests([*r.nests, *r.opening, *r.settling])
        ]
        if any(n.sharing_bits(stage) >= WARP for n in nests for stage in n.stages):
            self._declarations.append(f"__shared__ u64 exchange[{kernel.threads}];")
        if kernel.threads > 1:
            self._declarations.append("const int thread = threadIdx.x;")
        heading = f'extern "C" __global__ void __launch_bounds__({kernel.threads}, 1) {self.name}('
        parameters = ",".join(f"\n    {parameter}" for parameter in self.parameters.values())
        body = [f"  {line}" for line in (*self._declarations, *text.lines)]
        size = f"// Grid: {kernel.blocks}. Block: {kernel.threads}."
        return "\n".join([size, f"{heading}{parameters}) {{", *body, "}"])

    def _name(self, what: Buffer | Expression) -> str:
        """Of a buffer or a counter, which is declared when it is first used."""
        if what not in self._names:
            if isinstance(what, Buffer):
                self._names[what] = self.unit.name(what)
                self._declare(what, self._names[what])
            else:
                self._names[what] = name = self.text.fresh("pass")
                self.parameters[what] = f"i64 {name}"
        return self._names[what]

    def _declare(self, buffer: Buffer, name: str) -> None:
        type, count = type_name(buffer.dtype), buffer.nbytes // buffer.dtype.itemsize
        if buffer in self.kernel.local or buffer in self.kernel.shared:
            where = "__shared__ " * (buffer in self.kernel.shared)
            self._declarations.append(f"{where}__align__(16) {type} {name}[{count}];")
        elif buffer.home == "tile":
            workspace = self.kernel.regions[0].workspace
            assert workspace
            start = f"{self._name(workspace)} + i64(blockIdx.x) * {workspace.shape[1]}"
            cast = f"reinterpret_cast<{type}*>({start} + {buffer.place})"
            self._declarations.append(f"{type}* const {name} = {cast};")
        elif buffer.home == "argument" and buffer.place in self.unit.numbers:
            parts = {Number(buffer.place, k): f"{name}_{k}" for k in range(buffer.size)}
            self.parameters |= {number: f"{type} {part}" for number, part in parts.items()}
            listed = ", ".join(parts.values())
            self._declarations.append(f"__align__(16) const {type} {name}[] = {{{listed}}};")
        elif buffer in self._traded:
            self.parameters[buffer] = f"{type}* {name}_home /* {count} */"
            self._declarations.append(f"{type}* {name} = {name}_home;")
        elif buffer in self._written:
            # A compiler may move accesses through a restricted pointer across a barrier.
            alone = self.kernel.threads == 1 or (
                buffer in self._only_stored and self.kernel.blocks > 1
            )
            self.parameters[buffer] = f"{type}*{' __restrict__' * alone} {name} /* {count} */"
        else:
            extent = f" /* {count} */" * (buffer.home != "argument")
            self.parameters[buffer] = f"const {type}* __restrict__ {name}{extent}"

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
        values = Values(self.text, self.unit.scalars, self._name, {})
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
        self._names[region.part] = "int(blockIdx.x)"
        self._nests(self._writers(region.opening))
        for writer in writers:
            writer.open_lasting()
        with text.block(
            f"for ({index_type(count)} tile = blockIdx.x; tile < {count}; tile += {blocks})"
        ):
            for line in self._tile_starts(region, count):
                text.add(line)
            self._nests(writers)
            if period := region.settle_every:
                with text.block(f"if (tile / {blocks} % {period} == {period - 1})"):
                    self._nests(self._writers(region.settling))
        for writer in writers:
            writer.close_lasting()
        self._nests(self._writers(region.settling))

    def _tile_starts(self, region: Region, count: int) -> Iterator[str]:
        for k, tile in enumerate(region.tiles):
            name = self._names[tile.start] = f"start{k}"
            type, inner = index_type(tile.extent), math.prod(t.count for t in region.tiles[k + 1 :])
            number = "tile" + f" / {inner}" * (inner > 1) + f" % {tile.count}" * (k > 0)
            number = number if type == index_type(count) else f"{type}({number})"
            yield f"const {type} {name} = {number} * {tile.size};"

    def _check(self, check: Call) -> None:
        assert isinstance(check.node.operation, Check)
        text, status = self.text, self._name(self.unit.status)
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
            name = self._names[repeat.counter] = text.fresh("pass")
            length = repeat.counter.extent
            rest = (
                f"{length - 1}; {name} >= 0; --" if repeat.reverse else f"0; {name} < {length}; ++"
            )
            if self.kernel.threads > 1:  # a lone thread needs the next passes' loads in flight
                text.add("#pragma unroll 1")
            header = f"for ({index_type(length)} {name} = {rest}{name})"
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
        for buffer in self._traded:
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
