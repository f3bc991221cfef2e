"""Code that gets a function of its own: a region's part, for threads to call, or a run of nests.

LLVM's time grows faster than a function does, so a long region is printed as several functions.
Regions that differ only in their buffers, as a network's layers do, share one function.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import reduce

from tracejit.codegen.cpu.assembly import CodeSection
from tracejit.codegen.cpu.function import Function, entry_of
from tracejit.codegen.cpu.nest import emit_nest
from tracejit.ir.lengths import Parameter
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import (
    LONG_REGION,
    Buffer,
    Nest,
    Region,
    Step,
    Tile,
    all_steps,
)


def repeated_regions(steps: Sequence[Step]) -> set[Region]:
    """The tiled regions that look like another. Only their text will show if they are equal."""

    def outline(nest: Nest) -> Hashable:
        loops = [(x.variable.extent, x.lanes, x.copies) for x in nest.loops]
        return *loops, *[(stage.buffer.shape, stage.cost) for stage in nest.stages]

    alike = defaultdict(list)
    for step in all_steps(steps):
        if isinstance(step, Region) and step.tiles:
            alike[tuple(map(outline, step.nests))].append(step)
    return {region for regions in alike.values() if len(regions) > 1 for region in regions}


def emit_region(function: Function, block: CodeSection, region: Region, is_repeated: bool) -> None:
    if not region.tiles:
        _emit_nests(function, block, region.nests)
        return
    part = _Outlined(function, region, is_repeated)
    _walk_tiles(part, part.body, region)
    _call_parts(function, block, region, part)
    if part.may_stop:
        function.leave_if_interrupted(block)


def _call_parts(function: Function, block: CodeSection, region: Region, part: _Outlined) -> None:
    frame = part.close(block)
    if region.parts == 1:
        block.call(part.name, "void", frame, "i64 0")
        return
    with ExitStack() as scope:
        if region.threaded_work:
            pays = block.assign(
                f"icmp sge i64 {function.length(region.work)}, {region.threaded_work}"
            )
            alone = scope.enter_context(function.when(block, pays))
            with function.loop(alone, 0, region.parts) as number:
                alone.call(part.name, "void", frame, f"i64 {number}")
        flag = function.stop_flag() if part.may_stop else "null"
        operands = f"ptr @{part.name}", frame, f"i64 {region.parts}", f"ptr {flag}"
        block.call("tracejit_share_out", "void", *operands)


def _emit_nests(function: Function, block: CodeSection, nests: Sequence[Nest]) -> None:
    if sum(len(nest.stages) for nest in nests) <= LONG_REGION:
        for nest in nests:
            emit_nest(function, block, nest)
        return
    pending = list(reversed(nests))
    while pending:
        chunk, stages = _Outlined(function), 0
        while pending and stages < LONG_REGION // 4:
            stages += len(pending[-1].stages)
            emit_nest(chunk, chunk.body, pending.pop())
        frame = chunk.close(block)
        block.call(chunk.name, "void", frame, "i64 0")
        if chunk.may_stop:
            function.leave_if_interrupted(block)


class _Outlined(Function):
    """`void name(ptr frame, i64 part)`. The frame holds what it needs from its caller.

    If it `is_repeated`, that includes the address of each temporary, and not only the arena's.
    """

    def __init__(
        self, caller: Function, region: Region | None = None, is_repeated: bool = False
    ) -> None:
        super().__init__(caller.module)
        self.is_repeated: bool = is_repeated or getattr(caller, "is_repeated", False)
        self._earlier_calls = self.module.calls.copy() if is_repeated else None
        self.name, self._caller = self.module.fresh("region"), caller
        self._words: list[Callable[[CodeSection], str]] = []
        self._bases: dict[str, str] = {}
        if region and region.part:
            self.counters[region.part] = "%part"
        if region and region.workspace:
            row = self.entry.assign(f"mul i64 %part, {region.workspace.shape[1]}")
            start = self.pointer(region.workspace, self.entry)
            self._bases["tile"] = self.entry.assign(f"getelementptr i8, ptr {start}, i64 {row}")

    def base(self, home: str) -> str:
        if home not in self._bases:
            self._bases[home] = self._capture("ptr", lambda _: self._caller.base(home))
        return self._bases[home]

    @property
    def may_stop(self) -> bool:
        return "stop" in self._bases

    def stop_flag(self) -> str:
        if not self.may_stop:
            self._bases["stop"] = self._capture("ptr", lambda _: self._caller.stop_flag())
        return self._bases["stop"]

    def locate(self, buffer: Buffer) -> str:
        is_placed = buffer.home == "tile" or (buffer.home == "temporary" and not self.is_repeated)
        if is_placed and not buffer.ring:
            return super().locate(buffer)
        return self._capture("ptr", lambda block: self._caller.pointer(buffer, block))

    def counter(self, variable: Expression | Parameter) -> str:
        if variable not in self.counters:
            self.counters[variable] = self._capture("i64", lambda _: self._caller.counter(variable))
        return self.counters[variable]

    def close(self, block: CodeSection) -> str:
        """Define the function, and fill its frame in the caller's `block`."""
        self.body.add("ret void")
        header = f"internal void @{self.name}(ptr noalias %frame, i64 %part) noinline nounwind"
        self.define(self.name, header)
        if self.is_repeated and (twin := self.module.merge_with_twin(self.name)):
            self.name = twin
            if self._earlier_calls is not None:  # its calls are not inlined a second time
                self.module.calls = self._earlier_calls
        return f"ptr {self._caller.table(block, [word(block) for word in self._words])}"

    def _capture(self, type: str, find: Callable[[CodeSection], str]) -> str:
        word = entry_of(self.entry, "%frame", len(self._words))
        self._words.append(lambda block: f"{type} {find(block)}")
        return self.entry.assign(f"load {type}, ptr {word}")


def _cut(function: Function, tile: Tile, parts: int) -> tuple[int | str, int | str]:
    """The size and the number of the tiles along one axis."""
    if not tile.end:
        return tile.size, tile.count
    block, extent = function.entry, function.length(tile.extent)

    def pieces(count: int | str, size: int | str) -> str:
        last = block.assign(f"udiv i64 {block.assign(f'sub i64 {count}, 1')}, {size}")
        return block.assign(f"add i64 {last}, 1")

    def round_up(count: int | str, multiple: int) -> str:
        return block.assign(f"mul i64 {pieces(count, multiple)}, {multiple}")

    size: int | str = tile.size
    if tile.few:
        count = pieces(extent, size)
        even = round_up(pieces(extent, round_up(count, parts)), tile.granule)
        are_few = block.assign(f"icmp slt i64 {count}, {tile.few}")
        size = block.assign(f"select i1 {are_few}, i64 {even}, i64 {size}")
        size = block.call("llvm.smin.i64", "i64", f"i64 {size}", f"i64 {tile.size}")
    return size, pieces(extent, size)


def _walk_tiles(function: Function, block: CodeSection, region: Region) -> None:
    cuts = {tile: _cut(function, tile, region.parts) for tile in region.tiles}
    counts = [count for _, count in cuts.values()]
    row = counts.pop() if region.keeps_rows else 1
    count = reduce(lambda a, b: block.assign(f"mul i64 {a}, {b}"), counts or [1])

    def start_of(part: str) -> str:
        rows = block.assign(f"udiv i64 {block.assign(f'mul i64 {part}, {count}')}, {region.parts}")
        return block.assign(f"mul i64 {rows}, {row}")

    first, stop = start_of("%part"), start_of(block.assign("add i64 %part, 1"))
    _emit_nests(function, block, region.opening)
    with function.loop(block, first, stop) as number:
        rest = number
        for tile in reversed(region.tiles):
            size, along = cuts[tile]
            index = block.assign(f"urem i64 {rest}, {along}")
            rest = block.assign(f"udiv i64 {rest}, {along}")
            index = number if len(region.tiles) == 1 else index
            start = function.counters[tile.start] = block.assign(f"mul nsw i64 {index}, {size}")
            if tile.end:
                ends = block.assign(f"add nsw i64 {start}, {size}"), function.length(tile.extent)
                operands = [f"i64 {end}" for end in ends]
                function.counters[tile.end] = block.call("llvm.smin.i64", "i64", *operands)
        if region.poll_every:
            phase = block.assign(f"and i64 {number}, {region.poll_every - 1}")
            with function.when(block, block.assign(f"icmp eq i64 {phase}, 0")):
                function.leave_if_interrupted(block)
        _emit_nests(function, block, region.nests)
        if region.settling:
            # Counting back from the part's last tile settles after that one too.
            remaining = block.assign(f"sub i64 {stop}, {number}")
            phase = block.assign(f"urem i64 {remaining}, {region.settle_every}")
            due = block.assign(f"icmp eq i64 {phase}, {1 % region.settle_every}")
            with function.when(block, due, likely=False):
                _emit_nests(function, block, region.settling)
