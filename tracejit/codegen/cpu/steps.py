"""Prints a whole program as an LLVM module with one entry point:

    i64 step(ptr arguments, ptr links, ptr arena, ptr workspace)

It returns nonzero if a Python exception is pending. `arguments` holds the address of each input and
result. `links` holds two words for each entry of `Assembly.links`: a constant's address, a
routine's and its settings', or the value of a parameter. No address is in the code, so that it
can be cached.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from tracejit.codegen.cpu.assembly import CodeSection, Module
from tracejit.codegen.cpu.function import Function, entry_of
from tracejit.codegen.cpu.outlined import emit_region, repeated_regions
from tracejit.ir.lengths import Parameter
from tracejit.ops.checks import Check
from tracejit.ops.primitive import INDEX
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Branch, Buffer, Call, Program, Region, Repeat, Step

_INLINED_LINES = 6000  # beyond this, maths functions are called rather than copied
_BETWEEN_POLLS = 1 << 20  # a multiple of every loop's period


@dataclass(frozen=True)
class Assembly:
    text: str
    links: list[Buffer | Call | Parameter]


def emit_program(program: Program, features: frozenset[str]) -> Assembly:
    step = _Step(Module(features), repeated_regions(program.steps))
    step.run(step.body, program.steps)
    step.body.add("ret i64 0")
    step.body.label("failed")
    step.body.add("ret i64 1")
    step.module.limit_inlining(_INLINED_LINES)
    parameters = "ptr noalias %arguments, ptr noalias %links, ptr %arena, ptr %workspace"
    step.define("step", f"i64 @step({parameters}) nounwind")
    return Assembly(str(step.module), step.links)


class _Step(Function):
    leaving = "ret i64 1"

    def __init__(self, module: Module, repeated: Set[Region]) -> None:
        super().__init__(module)
        self._repeated, self._stop_flag = repeated, ""
        self.links: list[Buffer | Call | Parameter] = []
        self._traded: dict[Buffer, str] = {}
        self._progress = self.slot("i64")
        self.entry.add(f"store i64 0, ptr {self._progress}")

    def base(self, home: str) -> str:
        return "%arena"

    def stop_flag(self) -> str:
        if not self._stop_flag:
            self._stop_flag = self.slot("i64", 8)
            self.entry.add(f"store i64 0, ptr {self._stop_flag}")
        return self._stop_flag

    def locate(self, buffer: Buffer) -> str:
        if buffer.home == "stack":
            return self.slot(f"[{max(buffer.nbytes, 1)} x i8]", 8 if buffer.nbytes < 64 else 64)
        if buffer.home == "temporary":
            return super().locate(buffer)
        if buffer.home == "argument":
            word = entry_of(self.entry, "%arguments", buffer.place)
        else:
            word = entry_of(self.entry, "%links", self._link(buffer))
        return self.entry.assign(f"load ptr, ptr {word}")

    def counter(self, variable: Expression | Parameter) -> str:
        if isinstance(variable, Parameter) and variable not in self.counters:
            word = entry_of(self.entry, "%links", self._link(variable))
            self.counters[variable] = self.entry.assign(f"load i64, ptr {word}")
        return self.counters[variable]

    def pointer(self, buffer: Buffer, block: CodeSection) -> str:
        if not buffer.ring:
            return super().pointer(buffer, block)
        if buffer not in self._traded:
            self._traded[buffer] = self.slot("ptr")
            self.entry.add(f"store ptr {self.locate(buffer)}, ptr {self._traded[buffer]}")
        return block.assign(f"load ptr, ptr {self._traded[buffer]}")

    def run(self, block: CodeSection, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Region):
                emit_region(self, block, step, step in self._repeated)
            elif isinstance(step, Call):
                self._call(block, step)
            elif isinstance(step, Repeat):
                self._repeat(block, step)
            else:
                assert isinstance(step, Branch)
                with self.when(block, self._holds(block, step.flag)) as otherwise:
                    self.run(block, step.if_true)
                    self.run(otherwise, step.if_false)

    def _link(self, target: Buffer | Call | Parameter) -> int:
        self.links.append(target)
        return 2 * len(self.links) - 2

    def _holds(self, block: CodeSection, flag: Buffer) -> str:
        byte = block.assign(f"load i8, ptr {self.pointer(flag, block)}")
        return block.assign(f"icmp ne i8 {byte}, 0")

    def _stop_on(self, block: CodeSection, status: str) -> None:
        fine, label = block.assign(f"icmp eq i64 {status}, 0"), self.module.fresh("fine")
        block.add(f"br i1 {fine}, label %{label}, label %failed")
        block.label(label)

    def _call(self, block: CodeSection, call: Call) -> None:
        if not isinstance(call.node.operation, Check):
            self._invoke(block, call, [self.pointer(b, block) for b in (*call.reads, *call.writes)])
            return
        with self.when(block, self._holds(block, call.reads[0]), likely=True) as failing:
            # The routine gets copies, so that the originals can stay in registers.
            copies = [self.scratch(f"detail{k}", b.size) for k, b in enumerate(call.reads)]
            for buffer, copy in zip(call.reads, copies, strict=True):
                bits, source = f"i{8 * buffer.nbytes}", self.pointer(buffer, failing)
                word = failing.assign(f"load {bits}, ptr {source}, align 1")
                failing.add(f"store {bits} {word}, ptr {copy}, align 1")
            self._invoke(failing, call, copies)
            failing.add("ret i64 2")  # the routine has raised nothing
            failing.label(self.module.fresh("never"))

    def _invoke(self, block: CodeSection, call: Call, pointers: Sequence[str]) -> None:
        link, arrays = self._link(call), self.table(block, [f"ptr {p}" for p in pointers])
        routine, settings = (
            block.assign(f"load ptr, ptr {entry_of(block, '%links', link + k)}") for k in (0, 1)
        )
        status = block.assign(f"call i64 {routine}(ptr {arrays}, ptr {settings}, ptr %workspace)")
        self._stop_on(block, status)

    def _repeat(self, block: CodeSection, repeat: Repeat) -> None:
        if repeat.counter:
            self._count(block, repeat, repeat.counter)
            return
        assert repeat.flag
        test, body, done = (self.module.fresh(name) for name in ("test", "pass", "done"))
        block.add(f"br label %{test}")
        block.label(test)
        block.add(f"br i1 {self._holds(block, repeat.flag)}, label %{body}, label %{done}")
        block.label(body)
        self._pass(block, repeat)
        if repeat.poll_every:
            self._poll(block, "1", repeat.poll_every)
        block.add(f"br label %{test}")
        block.label(done)
        self._forget_integers(block, repeat)

    def _forget_integers(self, block: CodeSection, repeat: Repeat) -> None:
        """Hide how a loop made them. LLVM takes exponential time over a chain of such loops."""
        for buffer in dict.fromkeys(repeat.writes):
            if buffer.home == "stack" and buffer.dtype == INDEX and not buffer.shape:
                pointer = self.pointer(buffer, block)
                value = block.assign(f"load i64, ptr {pointer}")
                value = block.assign(f'call i64 asm "", "=r,0"(i64 {value}) nounwind memory(none)')
                block.add(f"store i64 {value}, ptr {pointer}")

    def _count(self, block: CodeSection, repeat: Repeat, counter: Expression) -> None:
        """A loop that looks for Ctrl-C runs in strips, and looks only between them."""
        length = self.length(counter.extent)
        if repeat.count:
            length = block.assign(f"load i64, ptr {self.pointer(repeat.count, block)}")
        last = block.assign(f"sub i64 {length}, 1") if repeat.reverse else None

        def passes(start: int | str, stop: int | str) -> None:
            with self.loop(block, start, stop) as k:
                self.counters[counter] = block.assign(f"sub i64 {last}, {k}") if last else k
                self._pass(block, repeat)

        if not (period := repeat.poll_every):
            passes(0, length)
            return
        with self.loop(block, 0, length, period) as start:
            left = block.assign(f"sub i64 {length}, {start}")
            strip = block.call("llvm.smin.i64", "i64", f"i64 {left}", f"i64 {period}")
            passes(start, block.assign(f"add i64 {start}, {strip}"))
            self._poll(block, strip, period)

    def _pass(self, block: CodeSection, repeat: Repeat) -> None:
        self.run(block, repeat.body)
        before = {buffer: self.pointer(buffer, block) for buffer, _ in repeat.trades}
        for buffer, other in repeat.trades:
            block.add(f"store ptr {before[other]}, ptr {self._traded[buffer]}")

    def _poll(self, block: CodeSection, passes: str, period: int) -> None:
        """Count passes towards the next look. All loops share the count, so short ones add up."""
        share = block.assign(f"mul i64 {passes}, {_BETWEEN_POLLS // period}")
        progress = block.assign(
            f"add i64 {block.assign(f'load i64, ptr {self._progress}')}, {share}"
        )
        block.add(f"store i64 {progress}, ptr {self._progress}")
        is_due = block.assign(f"icmp uge i64 {progress}, {_BETWEEN_POLLS}")
        with self.when(block, is_due, likely=False):
            block.add(f"store i64 0, ptr {self._progress}")
            self._stop_on(block, block.call("tracejit_poll", "i64"))
