"""Prints a loop nest for the threads of one block.

Every thread makes the same number of steps, so that all of them reach each shuffle and barrier.
The conditions that leave a thread idle are put off until nothing inside needs it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from tracejit.codegen.cuda.text import index_type, literal, type_name
from tracejit.codegen.cuda.values import Values
from tracejit.ir.lengths import varies
from tracejit.schedule.fuse.nests import loads_of
from tracejit.schedule.gpu.kernels import ACROSS_TILES, BlockNest, ThreadLoop
from tracejit.schedule.gpu.target import WARP
from tracejit.schedule.loop_ir.expressions import is_true
from tracejit.schedule.loop_ir.program import Stage

Conditions = Sequence[str]


class NestWriter:
    """`outer` is the scope around the nest, in a block of `threads`.

    active    The conditions for a thread to have any work in the nest.
    together  How many loops deep idle threads must follow the others, to take part in joins.
    """

    def __init__(self, nest: BlockNest, outer: Values, threads: int) -> None:
        self.nest, self.outer, self.text, self.threads = nest, outer, outer.text, threads
        self.handlings = dict(zip(nest.stages, nest.handlings, strict=True))
        self.registers: dict[Stage, str] = {}
        self.active = [f"thread < {nest.threads}"] * (nest.threads < threads)
        self.scans = nest.stages[0].running is not None
        joined = [h.held_from or 0 for s, h in self.handlings.items() if nest.sharing_bits(s)]
        self.together = len(nest.loops) + 1 if self.scans else max(joined, default=0)

    def write(self) -> None:
        has_own_scope = self.active and not self.together and not self._held(0)
        with nullcontext() if has_own_scope else self.text.block():
            self._level(self.outer.inner(), 0, self.active)

    def open_lasting(self) -> None:
        """Declare the reductions that are held across tiles."""
        for stage in self._held(ACROSS_TILES):
            self._open(stage, ACROSS_TILES)

    def close_lasting(self) -> None:
        for stage in self._held(ACROSS_TILES):
            if self.threads > 1:
                self.text.add("__syncthreads();")
            self._close(self.outer, stage, ACROSS_TILES, self.active)

    def _held(self, depth: int) -> list[Stage]:
        return [stage for stage, handling in self.handlings.items() if handling.held_from == depth]

    def _level(self, values: Values, depth: int, conditions: Conditions) -> None:
        """Everything inside the first `depth` loops."""
        for stage in self._held(depth):
            self._open(stage, depth)
        now, later = (conditions, []) if depth >= self.together else ([], conditions)
        with self.text.when(now):
            inner = values.inner()
            if depth < len(self.nest.loops):
                with self._loop(inner, self.nest.loops[depth]) as inside:
                    self._level(inner, depth + 1, [*later, *inside])
            elif self.scans:
                self._scan(inner, later)
            else:
                self._body(inner)
        for stage in () if self.scans else self._held(depth):
            self._close(values, stage, depth, conditions)

    @contextmanager
    def _loop(self, values: Values, loop: ThreadLoop) -> Iterator[Conditions]:
        """Name the loop's variable, and give any condition that it must meet to be in range."""
        k, type = self.nest.loops.index(loop), index_type(loop.variable.extent)
        position = self._position(loop, f"step{k}" if type == "int" else f"i64(step{k})")
        if loop.copies > 1:
            position = f"{loop.copies} * " + (position if position.isalnum() else f"({position})")
        extent, is_open = values.length(loop.variable.extent), varies([loop.variable.extent])
        if loop.reverse:
            last = f"{extent} - 1" if is_open else loop.variable.extent - 1
            position = f"{last} - ({position})"
        if loop.tile:
            position = f"{values.of(loop.tile.start)} + {position}".removesuffix(" + 0")
        name = values.known[loop.variable] = f"first{k}" if loop.copies > 1 else f"at{k}"
        ragged = is_open or len(loop.lengths) > 1 or loop.lengths[0] % (loop.lanes * loop.copies)
        test = f"{name} >= 0" if loop.reverse else f"{name} < {extent}"
        with ExitStack() as scope:
            if loop.steps > 1:
                scope.enter_context(self.text.loop(f"step{k}", loop.steps, loop.unrolled))
            self.text.add(f"const {type} {name} = {position};")
            yield [test] if ragged else []

    def _position(self, loop: ThreadLoop, step: str) -> str:
        """Which of the loop's values, or of its packs of adjacent ones, this thread is at."""
        lane = f"thread / {loop.spacing}" if loop.spacing > 1 else "thread"
        if loop.spacing * loop.lanes < self.threads:
            lane += f" % {loop.lanes}"
        if loop.lanes == 1:
            return step if loop.steps > 1 else "0"
        return f"{step} * {loop.lanes} + {lane}" if loop.steps > 1 else lane

    @contextmanager
    def _copies(self, values: Values, vector: ThreadLoop) -> Iterator[Conditions]:
        """The loop over a thread's adjacent values, like `_loop`."""
        name, extent = f"at{self.nest.loops.index(vector)}", values.length(vector.variable.extent)
        position = f"{values.known.pop(vector.variable)} + k"
        values.promised = {vector.variable: (name, position)}
        with self.text.loop("k", vector.copies, vector.copies):
            yield [f"{position} < {extent}"] if _splits_a_pack(vector) else []

    def _body(self, values: Values) -> None:
        vector, text = self.nest.vector, self.text
        if not vector:
            self._stages(values, {})
            return
        inner, count = values.inner(), ""
        if _splits_a_pack(vector):
            count = f", {values.length(vector.variable.extent)} - {values.known[vector.variable]}"
        for fetch in loads_of(self.nest.stages):
            if (fetch.data, fetch.operands[0]) in self.nest.packed:
                start = values.place(fetch.data, fetch.operands[0])
                pack = text.define("auto", f"load_pack<{vector.copies}>(&{start}{count})", "in")
                inner.known[fetch] = f"{pack}.at[k]"
        packs = {}
        for stage in self.nest.stages:
            if not stage.combine and (stage.buffer, stage.indices[0]) in self.nest.packed:
                start = values.place(stage.buffer, stage.indices[0])
                pack = text.fresh("out")
                packs[stage] = pack, start
                text.add(f"Pack<{type_name(stage.buffer.dtype)}, {vector.copies}> {pack};")
        with self._copies(inner, vector) as inside, text.when(inside):
            self._stages(inner, {stage: f"{pack}.at[k]" for stage, (pack, _) in packs.items()})
        for pack, start in packs.values():
            text.add(f"store_pack(&{start}, {pack}{count});")

    def _stages(self, values: Values, packed: dict[Stage, str]) -> None:
        """Stores to what the nest also loads come last."""
        loaded, late = {fetch.data for fetch in loads_of(self.nest.stages)}, []
        for stage in self.nest.stages:
            if stage in self.registers:
                self._accumulate(values, stage)
            elif stage in packed:
                self.text.add(f"{packed[stage]} = {values.of(stage.value)};")
            elif stage.buffer in loaded:
                late.append(self._store(values, stage, values.of(stage.value)))
            else:
                self.text.add(self._store(values, stage, values.of(stage.value)))
        for statement in late:
            self.text.add(statement)

    def _store(self, values: Values, stage: Stage, x: str) -> str:
        """The statement, which loads nothing but the element that it may combine with."""
        place, dtype = values.place(stage.buffer, stage.indices[0]), stage.buffer.dtype
        guard = "" if is_true(stage.mask) else f"if ({values.of(stage.mask)}) "
        if self.handlings[stage].atomic:
            return f"{guard}atomic({_combiner(stage)}(), &{place}, {type_name(dtype)}({x}));"
        if stage.combine and not stage.fresh:
            x = values.scalars.call(stage.combine, dtype, [place, x])
        return f"{guard}{place} = {x};"

    def _open(self, stage: Stage, depth: int) -> None:
        name = self.registers[stage] = self.text.fresh("total")
        type, count = type_name(stage.buffer.dtype), self.nest.registers(stage, depth)
        if self.handlings[stage].compensated:
            self.text.add(f"Compensated<{type}> {name}{f'[{count}]' * (count > 1)} = {{}};")
        elif count == 1:
            self.text.add(f"{type} {name} = {_identity(stage)};")
        else:
            self.text.add(f"{type} {name}[{count}];")
            self.text.add(f"fill({name}, {_identity(stage)});")

    def _register(self, stage: Stage) -> str:
        """The one for the current steps of the loops that it is not combined along."""
        nest, depth = self.nest, self.handlings[stage].held_from or 0
        terms, size = [], 1
        if nest.vector and nest.vector.variable not in stage.reduced:
            terms, size = ["k"], nest.vector.copies
        for loop in reversed(nest.kept_loops(stage, depth)):
            if loop.steps > 1:
                terms.insert(0, f"{size} * " * (size > 1) + f"step{nest.loops.index(loop)}")
                size *= loop.steps
        return self.registers[stage] + (f"[{' + '.join(terms)}]" if terms else "")

    def _accumulate(self, values: Values, stage: Stage) -> None:
        register, value, dtype = self._register(stage), stage.value, stage.buffer.dtype
        if self.handlings[stage].compensated:
            self.text.add(f"{register}.add({values.of(value)});")
            return
        if stage.is_fused:
            name, operands = "fma", [*map(values.of, value.operands), register]
        else:
            name, operands = stage.combine or "", [register, values.of(value)]
        self.text.add(f"{register} = {values.scalars.call(name, dtype, operands)};")

    def _close(self, values: Values, stage: Stage, depth: int, conditions: Conditions) -> None:
        """Join the threads' registers, and have one thread store each result."""
        nest, values, conditions = self.nest, values.inner(), list(conditions)
        loops, bits = nest.kept_loops(stage, depth), nest.sharing_bits(stage)
        with ExitStack() as scopes:
            if loops and loops[0].steps == 1:
                scopes.enter_context(self.text.block())
            for loop in loops:
                conditions += scopes.enter_context(self._loop(values, loop))
            if nest.vector and nest.vector.variable not in stage.reduced:
                conditions += scopes.enter_context(self._copies(values, nest.vector))
            x = self._register(stage) + ".total()" * self.handlings[stage].compensated
            if bits:
                arguments = x + ", exchange" * (bits >= WARP)
                x = f"join<{_combiner(stage)}, {bits:#x}>({arguments})"
                x = self.text.define(type_name(stage.buffer.dtype), x)
                conditions.append(f"(thread & {bits:#x}) == 0")
            with self.text.when(conditions):
                self.text.add(self._store(values, stage, x))

    def _scan(self, values: Values, conditions: Conditions) -> None:
        (stage,), term = self.nest.stages, self.text.fresh("term")
        self.text.add(f"{type_name(stage.buffer.dtype)} {term} = {_identity(stage)};")
        with self.text.when(conditions):
            self.text.add(f"{term} = {values.inner().of(stage.value)};")
        lanes = self.nest.sharing_bits(stage) + 1
        carry = self._register(stage)
        self.text.add(f"{term} = scan<{_combiner(stage)}, {lanes}>({term}, {carry});")
        with self.text.when(conditions):
            self.text.add(self._store(values.inner(), stage, term))


def _splits_a_pack(loop: ThreadLoop) -> bool:
    return varies([loop.variable.extent]) or any(length % loop.copies for length in loop.lengths)


def _combiner(stage: Stage) -> str:
    """Its class in the prelude."""
    adds_flags = stage.combine == "add" and stage.buffer.dtype.kind == "b"
    return "BitwiseOr" if adds_flags else (stage.combine or "").title().replace("_", "")


def _identity(stage: Stage) -> str:
    return literal(stage.identity, stage.buffer.dtype)
