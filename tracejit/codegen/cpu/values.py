"""Prints a nest's expressions, with common subexpressions shared and loop invariants hoisted.

An expression that depends on the vector variable is a vector, and any other is a scalar. A `Copy`
says which of the iterations that run side by side is meant: a number for each loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tracejit.codegen.cpu import memory
from tracejit.codegen.cpu.assembly import CodeSection, Register, literal, literals
from tracejit.codegen.cpu.function import Function
from tracejit.codegen.cpu.lanes import splat
from tracejit.codegen.cpu.memory import Access
from tracejit.codegen.cpu.scalars import emit_conversion, emit_function
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.schedule.loop_ir.expressions import Expression, is_true, linear, slope
from tracejit.schedule.loop_ir.program import Buffer, Loop
from tracejit.schedule.rounding import pieces, power_below

Copy = tuple[int, ...]


@dataclass
class Level:
    """One step of a loop, from `first`, that covers `count` values. `block` starts its body.

    If some lanes may lie beyond the loop's stop, `tail` says which do not.
    """

    block: CodeSection
    first: str = "0"
    count: int = 1
    decided: Mapping[Expression, bool] = field(default_factory=dict)
    tail: Register | None = None
    known: dict[Any, Any] = field(default_factory=dict)


class Values:
    """`levels` holds what precedes the nest, then a level for each loop that is open."""

    def __init__(self, function: Function, loops: Sequence[Loop], block: CodeSection) -> None:
        self.function, self.loops = function, loops
        self.levels = [Level(block)]
        self.axis = next((k for k, loop in enumerate(loops) if loop.lanes > 1), None)
        self.vector = None if self.axis is None else loops[self.axis].variable
        self.lanes = 1 if self.axis is None else loops[self.axis].lanes
        self._depths: dict[frozenset[Expression], list[int]] = {}

    def copies(self) -> Iterator[Copy]:
        """Each iteration of the open loops' current steps, the vector loop's changing fastest."""
        steps = zip(self.levels[1:], self.loops, strict=False)
        counts = [pieces(level.count, loop.lanes) for level, loop in steps]
        every = product(*map(range, counts))
        return iter(sorted(every, key=lambda c: [n for k, n in enumerate(c) if k != self.axis]))

    def live(self, copy: Copy) -> int:
        """How many lanes of this copy are within the loop."""
        if self.axis is None or self.axis >= len(copy):
            return self.lanes
        return min(self.lanes, self.levels[self.axis + 1].count - copy[self.axis] * self.lanes)

    @property
    def tail(self) -> Register | None:
        is_open = self.axis is not None and self.axis + 1 < len(self.levels)
        return self.levels[(self.axis or 0) + 1].tail if is_open else None

    def of(self, root: Expression, copy: Copy) -> Register:
        pending = [root]
        while pending:
            expression = pending[-1]
            level, key = self._home(expression, copy)
            if key not in level.known:
                missing = [e for e in self._needs(expression) if not self._has(e, copy)]
                if missing:
                    pending.extend(reversed(missing))
                    continue
                level.known[key] = self._compute(expression, copy, level)
            pending.pop()
        return level.known[key]

    def wide(self, expression: Expression, copy: Copy, lanes: int) -> Register:
        x = self.of(expression, copy)
        if x.lanes == lanes:
            return x
        level, _ = self._home(expression, copy)
        if x not in level.known:
            level.known[x] = splat(level.block, x, lanes)
        return level.known[x]

    def access(
        self,
        buffer: Buffer,
        offset: Expression,
        mask: Expression,
        copy: Copy,
        vector: bool,
        block: CodeSection,
    ) -> Access:
        """A scalar access, or if `vector` one for each lane."""
        guard = None if is_true(mask) else self.of(mask, copy)
        if vector and (tail := self.tail):
            own = [splat(block, guard, self.lanes)] if guard else []
            guard = emit_function(block, "bitwise_and", [*own, tail]) if own else tail
        lanes, live = (self.lanes, self.live(copy)) if vector else (1, 1)
        stride = slope(offset, self.vector) if self.vector else 0
        if stride is None:
            start, offsets = self._start(buffer), self.of(offset, copy)
            return Access(start, buffer.dtype, lanes, live, 0, offsets, guard)
        pointer = self.address(buffer, offset, copy)
        return Access(pointer, buffer.dtype, lanes, live, stride, None, guard)

    def _loops_of(self, expression: Expression) -> list[int]:
        """The positions of the loops that it varies in."""
        variables = expression.variables
        if variables not in self._depths:
            numbered = enumerate(self.loops)
            self._depths[variables] = [k for k, loop in numbered if loop.variable in variables]
        return self._depths[variables]

    def _home(self, expression: Expression, copy: Copy) -> tuple[Level, tuple[Any, ...]]:
        """The level that computes an expression, and its key among what that level knows."""
        loops = self._loops_of(expression)
        if not loops:
            return self.levels[0], (expression,)
        return self.levels[loops[-1] + 1], (expression, *[copy[k] for k in loops])

    def _has(self, expression: Expression, copy: Copy) -> bool:
        level, key = self._home(expression, copy)
        return key in level.known

    def _needs(self, expression: Expression) -> Sequence[Expression]:
        if expression in self.levels[-1].decided:
            return ()
        if expression.kind != "fetch":
            return expression.operands
        offset, mask = expression.operands
        if self.vector and slope(offset, self.vector) is None:
            return offset, mask
        return [*(e for e in linear(offset)[0] if e.kind not in ("variable", "leader")), mask]

    def _compute(self, expression: Expression, copy: Copy, level: Level) -> Register:
        kind, block, dtype = expression.kind, level.block, expression.dtype
        lanes = self.lanes if self.vector in expression.variables else 1
        if kind == "constant":
            return literal(expression.data, dtype)
        if kind == "parameter":
            return Register(self.function.counter(expression.data), INDEX)
        if expression in level.decided:
            return literal(level.decided[expression], BOOL, lanes)
        if kind == "variable":
            first, shift = self._position(expression, copy)
            start = splat(block, Register(first, INDEX), lanes)
            return emit_function(
                block, "add", [start, literals(range(shift, shift + lanes), INDEX)]
            )
        if kind == "fetch":
            return self._fetch(expression, copy, level)
        operands = [self.wide(operand, copy, lanes) for operand in expression.operands]
        if kind in ("bounded", "length"):
            return operands[0]
        if kind == "convert":
            return emit_conversion(block, operands[0], dtype)
        if kind == "affine":
            total = literal(expression.data[1], INDEX, lanes)
            for operand, coefficient in zip(operands, expression.data[0], strict=True):
                term = emit_function(
                    block, "multiply", [operand, literal(coefficient, INDEX, lanes)]
                )
                total = emit_function(block, "add", [term, total])
            return total
        if kind in ("quotient", "residue"):
            operands.append(literal(expression.data, INDEX, lanes))
            kind = "floor_divide" if kind == "quotient" else "remainder"
        return emit_function(block, kind, operands)

    def _fetch(self, expression: Expression, copy: Copy, level: Level) -> Register:
        offset, mask = expression.operands
        vector = self.vector in expression.variables
        access = self.access(expression.data, offset, mask, copy, vector, level.block)
        regular = access.live == access.lanes and access.mask is None and access.offsets is None
        for k in self._loops_of(expression) if regular and abs(access.stride) > 1 else ():
            count = self.levels[k + 1].count
            square = k != self.axis and 1 < count <= self.lanes and count == power_below(count)
            if square and copy[k] == 0 and slope(offset, self.loops[k].variable) == 1:
                # The copies of loop k lie side by side in memory, so they are all read at once.
                columns = memory.load_transposed(level.block, access, count)
                for n, column in enumerate(columns):
                    _, key = self._home(expression, (*copy[:k], n, *copy[k + 1 :]))
                    level.known[key] = column
                return columns[0]
        if expression.data.is_tape:
            memory.prefetch_ahead(level.block, access, for_writing=False)
        return memory.load(level.block, access)

    def _position(self, variable: Expression, copy: Copy) -> tuple[str, int]:
        """A variable's value in the first lane, as a register and a constant to add to it."""
        for k in self._loops_of(variable):
            return self.levels[k + 1].first, copy[k] * self.loops[k].lanes
        return self.function.counter(variable), 0

    def _start(self, buffer: Buffer) -> str:
        outermost = self.levels[0]
        if buffer not in outermost.known:
            outermost.known[buffer] = self.function.pointer(buffer, outermost.block)
        return outermost.known[buffer]

    def address(self, buffer: Buffer, offset: Expression, copy: Copy) -> str:
        """Built from the outermost term inward, so that copies and inner loops share most of it."""
        terms, shift = linear(offset)
        pointer, level = self._start(buffer), self.levels[0]
        for term in sorted(terms, key=lambda term: self._loops_of(term)[-1:]):
            if term.kind == "leader":
                name, _ = self._position(term.operands[0], copy)
            elif term.kind == "variable":
                name, ahead = self._position(term, copy)
                shift += ahead * terms[term]
            else:
                name = self.of(term, copy).name
            level, key = self._home(term, copy)[0], (pointer, name, terms[term])
            if not name.startswith("%"):
                shift += int(name) * terms[term]
                continue
            if key not in level.known:
                count = level.block.assign(f"mul i64 {name}, {terms[term]}")
                level.known[key] = memory.advance(level.block, pointer, buffer.dtype, count)
            pointer = level.known[key]
        if (pointer, shift) not in level.known:
            level.known[pointer, shift] = memory.advance(level.block, pointer, buffer.dtype, shift)
        return level.known[pointer, shift]
