"""Prints a whole program as an LLVM module with one entry point:

    i64 step(ptr arguments, ptr links, ptr arena, ptr workspace)

It returns nonzero if a Python exception is pending. `arguments` holds the address of each input and
result. `links` holds two words for each entry of `Assembly.links`: a constant's address, or a
routine's and its settings'. No address is in the code, so that the code can be cached.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.codegen.cpu.assembly import Block, Module
from tracejit.codegen.cpu.function import Function, entry_of
from tracejit.codegen.cpu.nest import emit_nest
from tracejit.ops.checks import Check
from tracejit.schedule.expressions import Expression
from tracejit.schedule.program import Branch, Buffer, Call, Nest, Program, Region, Repeat, Step

_PASSES_PER_POLL = 256
_UNPOLLED_LENGTH = 1 << 16  # a shorter scan ends soon enough without looking for Ctrl-C


@dataclass(frozen=True)
class Assembly:
    text: str
    links: list[Buffer | Call]


def emit_program(program: Program, features: frozenset[str]) -> Assembly:
    step = _Step(Module(features))
    step.run(step.body, program.steps)
    step.body.add("ret i64 0")
    step.body.label("failed")
    step.body.add("ret i64 1")
    parameters = "ptr noalias %arguments, ptr noalias %links, ptr %arena, ptr %workspace"
    step.module.define("step", f"i64 @step({parameters}) nounwind", step.body)
    return Assembly(str(step.module), step.links)


class _Step(Function):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.links: list[Buffer | Call] = []
        self._traded: dict[Buffer, str] = {}
        self._passes = self.slot("i64")
        self.entry.add(f"store i64 0, ptr {self._passes}")

    def locate(self, buffer: Buffer) -> str:
        if buffer.home == "stack":
            return self.slot(f"[{max(buffer.nbytes, 1)} x i8]", 8 if buffer.nbytes < 64 else 64)
        if buffer.home == "temporary":
            return self.entry.assign(f"getelementptr i8, ptr %arena, i64 {buffer.place}")
        if buffer.home == "argument":
            word = entry_of(self.entry, "%arguments", buffer.place)
        else:
            word = entry_of(self.entry, "%links", self._link(buffer))
        return self.entry.assign(f"load ptr, ptr {word}")

    def pointer(self, buffer: Buffer, block: Block) -> str:
        if not buffer.ring:
            return super().pointer(buffer, block)
        if buffer not in self._traded:
            self._traded[buffer] = self.slot("ptr")
            self.entry.add(f"store ptr {self.locate(buffer)}, ptr {self._traded[buffer]}")
        return block.assign(f"load ptr, ptr {self._traded[buffer]}")

    def run(self, block: Block, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Region):
                self._region(block, step)
            elif isinstance(step, Call):
                self._call(block, step)
            elif isinstance(step, Repeat):
                self._repeat(block, step)
            else:
                assert isinstance(step, Branch)
                with self.when(block, self._holds(block, step.flag)) as otherwise:
                    self.run(block, step.if_true)
                    self.run(otherwise, step.if_false)

    def _link(self, target: Buffer | Call) -> int:
        self.links.append(target)
        return 2 * len(self.links) - 2

    def _holds(self, block: Block, flag: Buffer) -> str:
        byte = block.assign(f"load i8, ptr {self.pointer(flag, block)}")
        return block.assign(f"icmp ne i8 {byte}, 0")

    def _table(self, block: Block, words: Sequence[str]) -> str:
        table = self.slot(f"[{len(words)} x i64]")
        for k, word in enumerate(words):
            block.add(f"store {word}, ptr {entry_of(block, table, k)}")
        return table

    def _stop_on(self, block: Block, status: str) -> None:
        fine, label = block.assign(f"icmp eq i64 {status}, 0"), self.module.fresh("fine")
        block.add(f"br i1 {fine}, label %{label}, label %failed")
        block.label(label)

    def _region(self, block: Block, region: Region) -> None:
        if not region.tiles:
            for nest in region.nests:
                emit_nest(self, block, nest)
            return
        part = _Part(self.module, region)
        words = [
            f"ptr {self.pointer(x, block)}" if isinstance(x, Buffer) else f"i64 {self.counter(x)}"
            for x in part.captured
        ]
        frame = f"ptr {self._table(block, words)}"
        if region.parts == 1:
            block.call(part.name, "void", frame, "i64 0")
        else:
            block.call(
                "tracejit_parallel", "void", f"ptr @{part.name}", frame, f"i64 {region.parts}"
            )

    def _call(self, block: Block, call: Call) -> None:
        if not isinstance(call.node.operation, Check):
            self._invoke(block, call, [self.pointer(b, block) for b in (*call.reads, *call.writes)])
            return
        with self.when(block, self._holds(block, call.reads[0]), likely=True) as failing:
            # The routine gets copies, so that the originals can stay in registers.
            copies = [self.slot("i64") for _ in call.reads]
            for buffer, copy in zip(call.reads, copies, strict=True):
                bits = f"i{8 * buffer.dtype.itemsize}"
                word = failing.assign(f"load {bits}, ptr {self.pointer(buffer, failing)}")
                failing.add(f"store {bits} {word}, ptr {copy}")
            self._invoke(failing, call, copies)
            failing.add("br label %failed")
            failing.label(self.module.fresh("never"))

    def _invoke(self, block: Block, call: Call, pointers: Sequence[str]) -> None:
        link, arrays = self._link(call), self._table(block, [f"ptr {p}" for p in pointers])
        routine, settings = (
            block.assign(f"load ptr, ptr {entry_of(block, '%links', link + k)}") for k in (0, 1)
        )
        status = block.assign(f"call i64 {routine}(ptr {arrays}, ptr {settings}, ptr %workspace)")
        self._stop_on(block, status)

    def _repeat(self, block: Block, repeat: Repeat) -> None:
        if repeat.counter:
            length = repeat.counter.extent
            with self.loop(block, 0, length) as k:
                position = block.assign(f"sub i64 {length - 1}, {k}") if repeat.reverse else k
                self.counters[repeat.counter] = position
                self._pass(block, repeat, length > _UNPOLLED_LENGTH)
            return
        assert repeat.flag
        test, body, done = (self.module.fresh(name) for name in ("test", "pass", "done"))
        block.add(f"br label %{test}")
        block.label(test)
        block.add(f"br i1 {self._holds(block, repeat.flag)}, label %{body}, label %{done}")
        block.label(body)
        self._pass(block, repeat, True)
        block.add(f"br label %{test}")
        block.label(done)

    def _pass(self, block: Block, repeat: Repeat, polled: bool) -> None:
        self.run(block, repeat.body)
        before = {buffer: self.pointer(buffer, block) for buffer, _ in repeat.trades}
        for buffer, other in repeat.trades:
            block.add(f"store ptr {before[other]}, ptr {self._traded[buffer]}")
        if polled:
            passes = block.assign(f"add i64 {block.assign(f'load i64, ptr {self._passes}')}, 1")
            block.add(f"store i64 {passes}, ptr {self._passes}")
            phase = block.assign(f"urem i64 {passes}, {_PASSES_PER_POLL}")
            with self.when(block, block.assign(f"icmp eq i64 {phase}, 0"), likely=False):
                self._stop_on(block, block.call("tracejit_poll", "i64"))


class _Part(Function):
    """The function that runs one part of a region. `%frame` holds a word for each of `captured`."""

    def __init__(self, module: Module, region: Region) -> None:
        super().__init__(module)
        self.name, self.region = module.fresh("region"), region
        self.captured: list[Buffer | Expression] = []
        assert region.part
        self.counters[region.part] = "%part"
        self._walk_tiles(self.body)
        self.body.add("ret void")
        header = f"internal void @{self.name}(ptr noalias %frame, i64 %part) noinline nounwind"
        module.define(self.name, header, self.body)

    def locate(self, buffer: Buffer) -> str:
        if buffer.home != "tile":
            return self._capture(buffer, "ptr")
        workspace = self.region.workspace
        assert workspace
        row = self.entry.assign(f"mul i64 %part, {workspace.shape[1]}")
        place = self.entry.assign(f"add i64 {row}, {buffer.place}")
        start = self.pointer(workspace, self.entry)
        return self.entry.assign(f"getelementptr i8, ptr {start}, i64 {place}")

    def counter(self, variable: Expression) -> str:
        if variable not in self.counters:
            self.counters[variable] = self._capture(variable, "i64")
        return self.counters[variable]

    def _capture(self, what: Buffer | Expression, type: str) -> str:
        word = entry_of(self.entry, "%frame", len(self.captured))
        self.captured.append(what)
        return self.entry.assign(f"load {type}, ptr {word}")

    def _walk_tiles(self, block: Block) -> None:
        region = self.region
        count = math.prod(tile.count for tile in region.tiles)
        first, stop = (
            block.assign(f"udiv i64 {block.assign(f'mul i64 {part}, {count}')}, {region.parts}")
            for part in ("%part", block.assign("add i64 %part, 1"))
        )
        self._nests(block, region.opening)
        with self.loop(block, first, stop) as number:
            rest = number
            for tile in reversed(region.tiles):
                index = block.assign(f"urem i64 {rest}, {tile.count}")
                rest = block.assign(f"udiv i64 {rest}, {tile.count}")
                index = number if len(region.tiles) == 1 else index
                self.counters[tile.start] = block.assign(f"mul nsw i64 {index}, {tile.size}")
            self._nests(block, region.nests)
            if region.settle_every:
                remaining = block.assign(f"sub i64 {stop}, {number}")
                phase = block.assign(f"urem i64 {remaining}, {region.settle_every}")
                with self.when(block, block.assign(f"icmp eq i64 {phase}, 1"), likely=False):
                    self._nests(block, region.settling)

    def _nests(self, block: Block, nests: Sequence[Nest]) -> None:
        for nest in nests:
            emit_nest(self, block, nest)
