"""Prints a loop nest, one element at a step. Vectors and unrolling are left to Numba.

An expression gets a name if it is used twice, is long, or does not change in the loop that uses it.
Any other is written where it is used.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from tracejit.codegen.numba.buffers import Buffers, is_single
from tracejit.codegen.numba.scalars import Scalars, choice, conversion
from tracejit.codegen.numba.text import Code, Level, Text, literal
from tracejit.ops.primitive import INDEX
from tracejit.schedule.loop_ir.expressions import Expression, is_true, linear, walk
from tracejit.schedule.loop_ir.program import Buffer, Loop, Nest, Stage

_LONGEST_INLINED = 48  # characters
_PLAIN_ADDITIONS = 128  # a longer sum is compensated
_DEEPEST = 12  # levels of indentation: Python allows only 20 nested loops
_INDICES = "ijklmn"
_TRANSPARENT = "bounded", "length"


class NestWriter:
    """`counters` names the variables of the loops around the nest."""

    def __init__(
        self,
        text: Text,
        buffers: Buffers,
        scalars: Scalars,
        counters: Mapping[Expression, Code],
        nest: Nest,
    ) -> None:
        self.text, self.buffers, self.scalars, self.nest = text, buffers, scalars, nest
        self.known = dict(counters)
        self.sums: dict[Stage, list[str]] = {}
        self.groups = self._grouped_loops()
        self.depths = {
            loop.variable: depth for depth, group in enumerate(self.groups, 1) for loop in group
        }
        self.named: set[Expression] = set()
        self.expressions: dict[int, list[Expression]] = defaultdict(list)
        self._choose_names()

    def _grouped_loops(self) -> list[list[Loop]]:
        """Each gets one `for`. They are single loops, unless the nest would be too deep."""
        nest, groups = self.nest, list[list[Loop]]()
        is_deep = self.text.depth + len(nest.loops) > _DEEPEST
        starts = {0, *map(nest.held_from, nest.stages)}
        for k, loop in enumerate(nest.loops):
            if is_deep and k not in starts and _is_plain(loop) and _is_plain(nest.loops[k - 1]):
                groups[-1].append(loop)
            else:
                groups.append([loop])
        return groups

    def _depth(self, expression: Expression) -> int:
        return max((self.depths.get(v, 0) for v in expression.variables), default=0)

    def _choose_names(self) -> None:
        nest, innermost = self.nest, len(self.groups)
        uses = [(root, innermost) for stage in nest.stages for root in _roots(stage)]
        uses += [(g[0].stop, depth) for depth, g in enumerate(self.groups) if g[0].stop]
        expressions = walk([root for root, _ in uses])
        uses += [(operand, self._depth(e)) for e in expressions for operand in e.operands]
        seen = set()
        for e, depth in uses:
            is_index = e.kind == "affine" and bool(e.bounds)
            if (e in seen or depth > self._depth(e)) and e.operands and not is_index:
                self.named.add(e)
            seen.add(e)
        # Every load sees memory as it was before the nest.
        written = {stage.buffer for stage in nest.stages}
        for e in expressions:
            self.expressions[self._depth(e)].append(e)
            may_go_stale = len(nest.stages) > 1 or self._depth(e) < innermost
            if e.kind == "load" and e.data in written and may_go_stale:
                self.named.add(e)
            elif e.kind == "load" and e.data in self.buffers.variables and e.data not in written:
                self.named.discard(e)

    def write(self, depth: int = 0) -> None:
        """Everything inside the loops that are open."""
        nest, is_innermost = self.nest, depth == len(self.groups)
        if not depth:
            self.text.quote(nest.stages[0].source)
        if is_innermost:
            self._body(self.expressions[depth])
            return
        self._compute(self.expressions[depth])
        outside = sum(map(len, self.groups[:depth]))
        held = [stage for stage in nest.stages if nest.held_from(stage) == outside]
        for stage in held:
            self._open_sum(stage, nest.loops[outside:])
        with self.text.block(self._header(self.groups[depth], outside)):
            self.write(depth + 1)
        for stage in held:
            total = self.sums.pop(stage)
            if not stage.running:
                result = total[0] if len(total) == 1 else f"corrected({', '.join(total)})"
                self._store(stage, Code(result))

    def _header(self, loops: Sequence[Loop], outside: int) -> str:
        names = [_INDICES[k] if k < 6 else f"i{k}" for k in range(outside, outside + len(loops))]
        self.known.update({o.variable: Code(name) for o, name in zip(loops, names, strict=True)})
        if len(loops) > 1:
            extents = tuple(loop.variable.extent for loop in loops)
            return f"for {', '.join(names)} in np.ndindex{extents}"
        loop, start = loops[0], None
        extent = loop.variable.extent
        stop = self.known[loop.stop] if loop.stop else Code(str(extent))
        if loop.tile:
            start = self.known[loop.tile.start].text
            end = f"{start} + {loop.tile.size}"
            is_whole = not loop.stop and extent % loop.tile.size == 0
            stop = Code(end if is_whole else f"min({end}, {stop.text})", Level.SUM)
        if loop.reverse:
            last = f"{stop.at(Level.SUM)} - 1" if loop.stop or start else extent - 1
            return f"for {names[0]} in range({last}, {f'{start} - 1' if start else -1}, -1)"
        return f"for {names[0]} in range({f'{start}, ' if start else ''}{stop.text})"

    def _body(self, expressions: Sequence[Expression]) -> None:
        """Each stage's values under the user's line, and the stores once nothing loads."""
        stages, pending = self.nest.stages, set(expressions)
        loaded, late = {buffer for stage in stages for buffer in stage.reads}, []
        for stage in stages:
            self.text.quote(stage.source)
            self._compute([e for e in stage.expressions if e in pending])
            pending.difference_update(stage.expressions)
            if stage.buffer in loaded:
                late.append(stage)
            else:
                self._finish(stage)
        for stage in late:
            self._finish(stage)

    def _finish(self, stage: Stage) -> None:
        value = self.known[stage.value]
        if stage not in self.sums:
            self._store(stage, value)
            return
        total = ", ".join(self.sums[stage])
        if len(self.sums[stage]) > 1:
            self.text.add(f"{total} = two_sum({total}, {value.text})")
        else:
            self._assign(Code(total), stage.combine, stage, value)
        if stage.running:
            self._store(stage, Code(total))

    def _open_sum(self, stage: Stage, loops: Sequence[Loop]) -> None:
        is_long = math.prod(loop.lengths[0] for loop in loops) > _PLAIN_ADDITIONS
        stems = ["total", "error"] if is_long and stage.is_float_sum else ["total"]
        self.sums[stage] = list(map(self.text.fresh, stems))
        start = literal(stage.identity, stage.buffer.dtype)
        self.text.add(" = ".join([*self.sums[stage], start.text]))

    def _store(self, stage: Stage, value: Code) -> None:
        with ExitStack() as stack:
            if not is_true(stage.mask):
                stack.enter_context(self.text.block(f"if {self.known[stage.mask].text}"))
            place = self._element(stage.buffer, stage.indices)
            self._assign(place, None if stage.fresh else stage.combine, stage, value)

    def _assign(self, place: Code, combine: str | None, stage: Stage, value: Code) -> None:
        dtype = stage.buffer.dtype
        if combine in ("add", "multiply") and dtype.kind == "f":
            self.text.add(f"{place.text} {'+' if combine == 'add' else '*'}= {value.text}")
            return
        value = self.scalars.call(combine, dtype, [place, value]) if combine else value
        self.text.add(f"{place.text} = {value.text}")

    def _compute(self, expressions: Sequence[Expression]) -> None:
        for expression in expressions:
            if expression.kind != "variable":
                code = self._code(expression)
                is_named = expression in self.named or len(code.text) > _LONGEST_INLINED
                is_alias = expression.kind != "load" and code.text.isidentifier()
                if is_named and not is_alias:
                    self.text.add(f"{(name := self.text.fresh('v'))} = {code.text}")
                    code = Code(name)
                self.known[expression] = code

    def _code(self, e: Expression) -> Code:
        operands = [self.known[operand] for operand in e.operands]
        if e.kind == "constant":
            return literal(e.data, e.dtype)
        if e.kind == "affine":
            return self._index(e)
        if e.kind == "load":
            element = self._element(e.data, e.operands[:-1])
            is_safe = is_true(e.operands[-1])
            return element if is_safe else choice(operands[-1], element, literal(0, e.dtype))
        if e.kind in _TRANSPARENT:
            return operands[0]
        if e.kind == "convert":
            return conversion(operands[0], e.operands[0].dtype, e.dtype)
        if e.kind in ("quotient", "residue"):
            symbol = "//" if e.kind == "quotient" else "%"
            return Code(f"{operands[0].at(Level.PRODUCT)} {symbol} {e.data}", Level.PRODUCT)
        return self.scalars.call(e.kind, e.operands[-1].dtype, operands)

    def _index(self, index: Expression) -> Code:
        """A sum. It wraps, as NumPy's does, unless its bounds show that it cannot overflow."""
        factors, offset = linear(index)
        terms = [(self.known[term], factor) for term, factor in factors.items()]
        if not index.bounds:
            parts = [
                x.text if factor == 1 else f"wrapping_multiply({factor}, {x.text})"
                for x, factor in terms
            ]
            total, *rest = parts + [literal(offset, INDEX).text] * bool(offset)
            for part in rest:
                total = f"wrapping_add({total}, {part})"
            return Code(total)
        text = ""
        for x, factor in sorted(terms, key=lambda term: term[1] < 0):
            size = f"{abs(factor)} * " * (abs(factor) != 1) + x.at(Level.SIGN)
            text += f" {'-' if factor < 0 else '+'} {size}"
        text += f" {'-' if offset < 0 else '+'} {abs(offset)}" * bool(offset)
        return Code(text[3:] if text[1] == "+" else f"-{text[3:]}", Level.SUM)

    def _element(self, buffer: Buffer, indices: Sequence[Expression]) -> Code:
        if is_single(buffer):
            return self.buffers.element(buffer)
        texts = [self.known[index].text for index in indices]
        for axis, tile in buffer.window.items():
            texts[axis] = (
                f"{self.known[indices[axis]].at(Level.SUM)} - {self.known[tile.start].text}"
            )
        return self.buffers.element(buffer, texts)


def _roots(stage: Stage) -> list[Expression]:
    """A loop's stop is listed by itself, and so only once."""
    return [*stage.indices, stage.mask, stage.value]


def _is_plain(loop: Loop) -> bool:
    return not (loop.tile or loop.stop or loop.reverse)
