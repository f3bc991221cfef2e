"""Prints a loop nest: full steps, then a masked step for what remains, with sums in registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from tracejit.codegen.cpu import memory
from tracejit.codegen.cpu.assembly import CodeSection, Register, literal, literals
from tracejit.codegen.cpu.function import Function
from tracejit.codegen.cpu.lanes import shuffle, splat
from tracejit.codegen.cpu.scalars import emit_function
from tracejit.codegen.cpu.values import Copy, Level, Values
from tracejit.ir.lengths import Length
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.schedule.fuse.nests import loads_of
from tracejit.schedule.loop_ir.expressions import Expression, is_true, linear, slope
from tracejit.schedule.loop_ir.program import Buffer, Loop, Nest, Stage


def emit_nest(function: Function, block: CodeSection, nest: Nest) -> None:
    _NestWriter(function, block, nest).write()


def _interleaved(nest: Nest, vector: Expression | None, loaded: set[Buffer]) -> list[list[Stage]]:
    """Runs of plain stores that fill the gaps of each other's strides, as complex parts do."""
    by_buffer, runs = defaultdict(list), []
    for stage in nest.stages if vector else ():
        by_buffer[stage.buffer].append(stage)
    for buffer, stages in by_buffer.items():
        assert vector
        forms, stride = [linear(x.indices[0]) for x in stages], slope(stages[0].indices[0], vector)
        at = {offset: stage for (_, offset), stage in zip(forms, stages, strict=True)}
        if buffer in loaded or buffer.dtype == BOOL or len(at) < len(stages) or (stride or 0) < 2:
            continue
        if any(x.combine or x.ordered or not is_true(x.mask) for x in stages):
            continue
        while stride and all(terms == forms[0][0] for terms, _ in forms) and len(at) >= stride:
            first = min(at)
            run = [at.pop(offset) for offset in range(first, first + stride) if offset in at]
            runs += [run] if len(run) == stride else []
    return runs


@dataclass
class _Sum:
    """A reduction in progress. A compensated one has a `total` and an `error` too."""

    start: Register
    partial: str
    total: str = ""
    error: str = ""


class _NestWriter:
    def __init__(self, function: Function, block: CodeSection, nest: Nest) -> None:
        self.function, self.nest, self.block = function, nest, block
        self.values = Values(function, nest.loops, block.nested() if nest.loops else block)
        self.loaded = {load.data for load in loads_of(nest.stages)}
        self.sums: dict[Stage, dict[Copy, _Sum]] = {}
        self.runs = _interleaved(nest, self.values.vector, self.loaded)
        self.cursors = {prefetch: function.slot("ptr") for prefetch in nest.prefetches}
        for prefetch, cursor in self.cursors.items():
            first = self.values.address(prefetch.buffer, prefetch.first, ())
            block.add(f"store ptr {first}, ptr {cursor}")
        if nest.settle_every:
            self.steps = function.slot("i64")
            block.add(f"store i64 0, ptr {self.steps}")

    def write(self) -> None:
        """Everything inside the loops that are open."""
        depth = len(self.values.levels) - 1
        if depth == len(self.nest.loops):
            self._body()
            return
        held = [stage for stage in self.nest.stages if self.nest.held_from(stage) == depth]
        for stage in held:
            self._open_sums(stage, depth)
        loop = self.nest.loops[depth]
        if loop.stop:
            self._limited_loop(depth)
        elif type(loop.variable.extent) is Length and loop.lengths != [1]:
            self._varying_loop(depth)
        else:
            self._loop(depth)
        for stage in held:
            self._close_sums(stage, depth)

    def _loop(self, depth: int) -> None:
        """The last tile may be shorter than the others, and then has a remainder of its own."""
        loop, block, function = self.nest.loops[depth], self.block, self.function
        step, lengths, extent = loop.lanes * loop.copies, loop.lengths, loop.variable.extent
        start = function.counter(loop.tile.start) if loop.tile else "0"
        whole: int | str = lengths[0] - lengths[0] % step
        if len(lengths) > 1:
            last = block.assign(f"icmp sgt i64 {start}, {extent - lengths[0]}")
            whole = block.assign(
                f"select i1 {last}, i64 {lengths[1] - lengths[1] % step}, i64 {whole}"
            )
        if lengths[0] >= step:
            with function.loop(block, 0, whole, step) as counter:
                if loop.reverse:
                    counter = block.assign(f"sub i64 {extent - 1}, {counter}")
                self._full_step(self._sum(start, counter), step, depth)
        remainders = [length % step for length in lengths]
        for k, remainder in enumerate(remainders):
            if remainder and len(set(remainders)) > 1:
                with function.when(block, last if k else block.assign(f"xor i1 {last}, true")):
                    self._step(self._sum(start, whole), remainder)
            elif remainder and not k:
                self._step(self._sum(start, whole), remainder)

    def _limited_loop(self, depth: int) -> None:
        """Full steps with no masks, then one vector at a time under a mask, up to the stop."""
        loop, block, function = self.nest.loops[depth], self.block, self.function
        assert loop.stop and loop.regular
        step, whole, copy = loop.lanes * loop.copies, "0", (0,) * depth
        stop = self.values.of(loop.stop, copy)
        if 1 < step <= loop.variable.extent:
            count = emit_function(block, "maximum", [stop, literal(0, INDEX)])
            whole = block.assign(f"sub {count}, {block.assign(f'urem {count}, {step}')}")
            whole = block.assign(f"select {self.values.of(loop.regular, copy)}, i64 {whole}, i64 0")
            with function.loop(block, 0, whole, step) as counter:
                self._step(counter, step, loop.decided)
        self._single_steps(loop, whole, stop.name)

    def _varying_loop(self, depth: int) -> None:
        """Along a `Length`, or a tile of one: full steps, and then what remains."""
        loop, block, function = self.nest.loops[depth], self.block, self.function
        step, start, stop = loop.lanes * loop.copies, "0", function.length(loop.variable.extent)
        if loop.tile and loop.tile.end:
            start, stop = function.counter(loop.tile.start), function.counter(loop.tile.end)
        whole = start
        if 1 < step <= loop.lengths[0]:
            left = block.assign(f"urem i64 {block.assign(f'sub i64 {stop}, {start}')}, {step}")
            whole = block.assign(f"sub i64 {stop}, {left}")
            with function.loop(block, start, whole, step) as counter:
                self._full_step(counter, step, depth)
        self._single_steps(loop, whole, str(stop))

    def _single_steps(self, loop: Loop, start: str, stop: str) -> None:
        """One value at a time, or one vector under a mask."""
        block = self.block
        with self.function.loop(block, start, stop, loop.lanes) as counter:
            if loop.reverse:
                counter = block.assign(f"sub i64 {block.assign(f'sub i64 {stop}, 1')}, {counter}")
            tail = None
            if loop.lanes > 1:
                left = splat(block, block.compute(f"sub i64 {stop}, {counter}", INDEX), loop.lanes)
                tail = emit_function(block, "less", [literals(range(loop.lanes), INDEX), left])
            self._step(counter, loop.lanes, tail=tail)

    def _sum(self, start: str, count: int | str) -> str:
        return str(count) if start == "0" else self.block.assign(f"add nsw i64 {start}, {count}")

    def _full_step(self, first: str, count: int, depth: int) -> None:
        loop, block = self.nest.loops[depth], self.block
        if not loop.interior:
            self._step(first, count)
            return
        low, high = (self.values.of(end, ()).name for end in loop.interior)
        distance = block.assign(f"sub i64 {first}, {low}")
        room = block.assign(f"sub i64 {block.assign(f'sub i64 {high}, {low}')}, {count - 1}")
        room = block.call("llvm.smax.i64", "i64", f"i64 {room}", "i64 0")
        inside = block.assign(f"icmp ult i64 {distance}, {room}")
        with self.function.when(block, inside, likely=True) as at_an_edge:
            self._step(first, count, loop.decided)
            self.block = at_an_edge
            self._step(first, count)
            self.block = block

    def _step(
        self,
        first: str,
        count: int,
        decided: Mapping[Expression, bool] = {},
        tail: Register | None = None,
    ) -> None:
        levels = self.values.levels
        if self.nest.polled == len(levels) - 1:
            self.function.leave_if_interrupted(self.block)
        innermost = len(levels) == len(self.nest.loops)
        block = self.block if innermost else self.block.nested()
        levels.append(Level(block, first, count, decided, tail))
        self.write()
        levels.pop()

    def _body(self) -> None:
        """Stores to what the nest also loads come last."""
        values, late = self.values, []
        for prefetch, cursor in self.cursors.items():
            memory.prefetch(self.block, cursor, prefetch.pace, prefetch.for_writing)
        for copy in values.copies():
            is_full = values.live(copy) == values.lanes and not values.tail
            runs = self.runs if is_full else []
            for run in runs:
                vectors = [values.wide(stage.value, copy, values.lanes) for stage in run]
                memory.store_interleaved(self.block, self._access(run[0], copy), vectors)
            for stage in self.nest.stages:
                if any(stage in run for run in runs):
                    continue
                if stage in self.sums:
                    self._accumulate(stage, copy)
                    continue
                x = values.wide(stage.value, copy, values.lanes)
                if values.vector in stage.reduced:
                    x = self._masked(x, self._identity(stage), copy)
                if stage.buffer in self.loaded:
                    self._access(stage, copy)  # its address must be loaded before any store too
                    late.append((stage, copy, x))
                else:
                    self._store(stage, copy, x)
        for stage, copy, x in late:
            self._store(stage, copy, x)
        if self.nest.settle_every:
            self._settle()

    def _access(self, stage: Stage, copy: Copy) -> memory.Access:
        vector = self.values.vector is not None and self.values.vector not in stage.reduced
        place = stage.buffer, stage.indices[0], stage.mask
        return self.values.access(*place, copy, vector, self.block)

    def _store(self, stage: Stage, copy: Copy, x: Register) -> None:
        if stage.combine and self.values.vector in stage.reduced:
            x = self._combine_lanes(stage.combine, x)
        access, combine = self._access(stage, copy), None if stage.fresh else stage.combine
        if stage.buffer.is_tape:
            memory.prefetch_ahead(self.block, access, for_writing=True)
        memory.store(self.function, self.block, access, x, combine)

    def _combine_lanes(self, combine: str, x: Register) -> Register:
        while x.lanes > 1:
            half = x.lanes // 2
            halves = [shuffle(self.block, x, x, range(start, start + half)) for start in (0, half)]
            x = emit_function(self.block, combine, halves)
        return x

    def _identity(self, stage: Stage) -> Register:
        return literal(stage.identity, stage.buffer.dtype, self.values.lanes)

    def _masked(self, x: Register, otherwise: Register, copy: Copy) -> Register:
        live, tail = self.values.live(copy), self.values.tail
        if live == x.lanes and not tail:
            return x
        tail = tail or literals([k < live for k in range(x.lanes)], BOOL)
        return emit_function(self.block, "where", [tail, x, otherwise])

    def _read(self, slot: str, like: Register) -> Register:
        return self.block.compute(f"load {like.type}, ptr {slot}", like.dtype, like.lanes)

    def _open_sums(self, stage: Stage, depth: int) -> None:
        start, inner = self._identity(stage), self.nest.loops[depth:]
        compensated = self.nest.settle_every and stage.is_float_sum
        tails: list[Copy] = [()]
        for loop in inner:
            tails = [(*tail, k) for tail in tails for k in range(loop.copies)]
        self.sums[stage] = {}
        for copy in (outer + tail for outer in self.values.copies() for tail in tails):
            slots = [self.function.slot(start.type) for _ in range(3 if compensated else 1)]
            for slot in slots:
                self.block.add(f"store {start}, ptr {slot}")
            self.sums[stage][copy] = _Sum(start, *slots)

    def _accumulate(self, stage: Stage, copy: Copy) -> None:
        assert stage.combine
        values, running = self.values, self.sums[stage][copy]
        terms = stage.value.operands if stage.is_fused else [stage.value]
        operands = [values.wide(term, copy, values.lanes) for term in terms]
        before = self._read(running.partial, running.start)
        if stage.is_fused:
            after = emit_function(self.block, "fma", [*operands, before])
        else:
            after = emit_function(self.block, stage.combine, [before, *operands])
        if values.vector in stage.reduced:
            after = self._masked(after, before, copy)
        self.block.add(f"store {after}, ptr {running.partial}")
        if stage.running:
            self._store(stage, copy, after)

    def _settle(self) -> None:
        """Every so often, move each partial sum into its total by Knuth's two-sum."""
        block = self.block
        steps = block.assign(f"add i64 {block.assign(f'load i64, ptr {self.steps}')}, 1")
        block.add(f"store i64 {steps}, ptr {self.steps}")
        due = block.assign(f"icmp eq i64 {steps}, {self.nest.settle_every}")

        def apply(name: str, *operands: Register) -> Register:
            return emit_function(block, name, operands)

        with self.function.when(block, due, likely=False):
            block.add(f"store i64 0, ptr {self.steps}")
            for s in (s for sums in self.sums.values() for s in sums.values() if s.total):
                term, total, error = (self._read(x, s.start) for x in (s.partial, s.total, s.error))
                new = apply("add", total, term)
                taken = apply("subtract", new, total)
                from_total = apply("subtract", total, apply("subtract", new, taken))
                lost = apply("add", from_total, apply("subtract", term, taken))
                error = apply("where", apply("equal", lost, lost), apply("add", error, lost), error)
                for slot, x in ((s.partial, s.start), (s.total, new), (s.error, error)):
                    block.add(f"store {x}, ptr {slot}")

    def _close_sums(self, stage: Stage, depth: int) -> None:
        sums, combine = self.sums.pop(stage), stage.combine or ""
        for outer in () if stage.running else self.values.copies():
            own = [s for copy, s in sums.items() if copy[:depth] == outer]
            terms = [
                self._read(x, s.start) for s in own for x in (s.error, s.partial, s.total) if x
            ]
            x = reduce(lambda a, b: emit_function(self.block, combine, [a, b]), terms)
            self._store(stage, outer, x)
