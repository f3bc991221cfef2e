"""One LLVM function being written: its stack slots, its loops and branches, and its buffers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tracejit.codegen.cpu.assembly import CodeSection, Module
from tracejit.ir.lengths import Length, Parameter
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer


class Function:
    """`entry` runs first and has no labels. Mutable values live in slots, which LLVM promotes."""

    leaving = "ret void"  # the instruction that ends it early

    def __init__(self, module: Module) -> None:
        self.module = module
        self.body = CodeSection(module)
        self._slots = self.body.nested()
        self.entry = self.body.nested()
        self.counters: dict[Expression | Parameter, str] = {}
        self._pointers: dict[Buffer, str] = {}
        self._scratch_words: dict[str, int] = {}

    def define(self, symbol: str, header: str) -> None:
        """Add the finished function to its module."""
        for name, words in self._scratch_words.items():
            self._slots.add(f"%{name} = alloca [{words} x i64]")
        self.module.define(symbol, header, self.body)

    def slot(self, type: str, alignment: int = 0) -> str:
        return self._slots.assign(f"alloca {type}" + (f", align {alignment}" if alignment else ""))

    def scratch(self, name: str, words: int) -> str:
        """Stack memory that all uses of `name` share, so that a long step needs no larger stack."""
        self._scratch_words[name] = max(words, self._scratch_words.get(name, 0))
        return f"%{name}"

    def pointer(self, buffer: Buffer, block: CodeSection) -> str:
        """Where a buffer's memory starts, for use in `block`."""
        if buffer not in self._pointers:
            self._pointers[buffer] = self.locate(buffer)
        return self._pointers[buffer]

    def locate(self, buffer: Buffer) -> str:
        """Compute a buffer's address in `entry`."""
        start = self.base(buffer.home)
        return self.entry.assign(f"getelementptr i8, ptr {start}, i64 {buffer.place}")

    def base(self, home: str) -> str:
        """The address that the places of "temporary" or "tile" buffers count from."""
        raise NotImplementedError

    def stop_flag(self) -> str:
        """The address of the word that tells all threads of a call that Ctrl-C has ended it."""
        raise NotImplementedError

    def leave_if_interrupted(self, block: CodeSection) -> None:
        status = block.call("tracejit_interrupted", "i64", f"ptr {self.stop_flag()}")
        with self.when(block, block.assign(f"icmp ne i64 {status}, 0"), likely=False):
            block.add(self.leaving)
            block.label(self.module.fresh("never"))

    def table(self, block: CodeSection, words: Sequence[str]) -> str:
        """A stack array filled with typed words, which lasts until the next is made."""
        table = self.scratch("table", len(words))
        for k, word in enumerate(words):
            block.add(f"store {word}, ptr {entry_of(block, table, k)}")
        return table

    def counter(self, variable: Expression | Parameter) -> str:
        """The value of a parameter, or of a variable that is not one of the current nest's."""
        return self.counters[variable]

    def length(self, n: int) -> int | str:
        """An int as it is, and a `Length` computed in `entry`."""
        if type(n) is not Length:
            return n
        result: int | str = 0
        for parameters, coefficient in n.terms:
            term: int | str = coefficient
            for parameter in parameters:
                term = self.entry.assign(f"mul i64 {term}, {self.counter(parameter)}")
            result = self.entry.assign(f"add i64 {result}, {term}")
        return result

    @contextmanager
    def loop(
        self, block: CodeSection, start: int | str, stop: int | str, step: int = 1
    ) -> Iterator[str]:
        """Run the block's next lines for a counter from `start` while it is less than `stop`."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield str(start)
            return
        slot, body, done = self.slot("i64"), self.module.fresh("loop"), self.module.fresh("done")
        block.add(f"store i64 {start}, ptr {slot}")
        any_at_all = block.assign(f"icmp slt i64 {start}, {stop}")
        block.add(f"br i1 {any_at_all}, label %{body}, label %{done}")
        block.label(body)
        counter = block.assign(f"load i64, ptr {slot}")
        yield counter
        following = block.assign(f"add nsw i64 {counter}, {step}")
        block.add(f"store i64 {following}, ptr {slot}")
        more = block.assign(f"icmp slt i64 {following}, {stop}")
        block.add(f"br i1 {more}, label %{body}, label %{done}")
        block.label(done)

    @contextmanager
    def when(
        self, block: CodeSection, condition: str, likely: bool | None = None
    ) -> Iterator[CodeSection]:
        """Run the block's next lines only if `condition` holds. Yields a block for otherwise."""
        yes, no, done = (self.module.fresh(name) for name in ("yes", "no", "done"))
        weights = ""
        if likely is not None:
            self.module.definitions["!0"] = '!0 = !{!"branch_weights", i32 1, i32 30}'
            self.module.definitions["!1"] = '!1 = !{!"branch_weights", i32 30, i32 1}'
            weights = f", !prof !{int(likely)}"
        block.add(f"br i1 {condition}, label %{yes}, label %{no}{weights}")
        block.label(no)
        otherwise = block.nested()
        block.add(f"br label %{done}")
        block.label(yes)
        yield otherwise
        block.add(f"br label %{done}")
        block.label(done)


def entry_of(block: CodeSection, table: str, k: int) -> str:
    """The address of word `k` of a table."""
    return block.assign(f"getelementptr i64, ptr {table}, i64 {k}")
