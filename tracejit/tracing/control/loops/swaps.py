"""Arrays whose names a loop rebinds, and which memory those names have after it.

    for _ in range(steps):
        v[1:-1] = stencil(u)
        u, v = v, u

In the body each carried array has memory of its own. If it is only read, nothing can tell. If it
is written, the loop must *own* it: no other name may reach it, in any pass. So the array that it
starts as holds `Outdated` contents, and a trace that uses those starts again. Arrays that only
trade places get their true contents back, if the number of passes is known.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from tracejit.ir import ArrayType, Graph, Source, Value
from tracejit.ops.primitive import Array, Primitive
from tracejit.tracing.array import ArrayTracer, Cell
from tracejit.tracing.control.aliases import Aliases
from tracejit.tracing.control.arms import Arm
from tracejit.tracing.control.merger import Merger
from tracejit.transforms.loops.motion import drop_unused

_SHARED = "it writes into an array that it also rebinds, and that has another name"


class Rebinding(NamedTuple):
    """One carried array: before the loop, at the start of a pass and at its end."""

    first: ArrayTracer
    start: ArrayTracer
    last: ArrayTracer


@dataclass(frozen=True)
class Outdated(Primitive):
    type: ArrayType
    give_up: Callable[[], NoReturn] = field(repr=False)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [self.type]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        self.give_up()


def without_outdated(graph: Graph, merger: Merger) -> Graph:
    """The finished graph, which must need no such contents."""
    if not merger.has_outdated:
        return graph
    pending = [graph := drop_unused(graph)]
    while pending:
        for node in pending.pop().nodes:
            if isinstance(node.operation, Outdated):
                node.operation.give_up()
            pending += node.operation.subgraphs
    return graph


class Swaps:
    """`owned` has the cells of the first arrays that the loop owns."""

    def __init__(self, merger: Merger, site: Source) -> None:
        self._merger, self._site = merger, site
        self._give_up = functools.partial(merger.peel_or_give_up, [site], _SHARED)
        self.owned: set[Cell] = set()
        self._marks: dict[Cell, Value] = {}

    def owns(self, first: Any) -> bool:
        return isinstance(first, ArrayTracer) and first.cell in self.owned

    def claim(self, first: ArrayTracer) -> None:
        self.owned.add(first.cell)

    def begin(self, firsts: Sequence[Any]) -> None:
        self._marks = {x.cell: self._outdated(x.cell) for x in firsts if self.owns(x)}
        for cell, mark in self._marks.items():
            cell.store(mark)

    def other_writes(self, arm: Arm) -> dict[Cell, tuple[Value, Value]]:
        if any(arm.writes[cell][1] is not mark for cell, mark in self._marks.items()):
            self._give_up()
        return {cell: pair for cell, pair in arm.writes.items() if cell not in self._marks}

    def widen(self, arrays: Sequence[Rebinding], began: int) -> bool:
        """Own what is written, and all that trades memory with it. Gives whether that is more."""
        aliases = self._merger.aliases
        memory = [{x.start.cell, *aliases.candidates(x.last)} for x in arrays]
        owned = {k for k, x in enumerate(arrays) if x.start.value.node or self.owns(x.first)}
        while (
            more := {k for k, x in enumerate(memory) if any(x & memory[j] for j in owned)} - owned
        ):
            owned |= more
        cells = {arrays[k].first.cell for k in owned}
        for k in owned:
            first, start, last = arrays[k]
            others = [x for j, x in enumerate(arrays) if j != k]
            is_whole = first.parent is last.parent is None and not aliases.may_be_view(last)
            is_private = all(_is_new(cell, began) for cell in memory[k])
            has_twin = any(map(aliases.is_listed, memory[k])) or any(
                x.first.cell is first.cell or aliases.may_be_one(x.last.cell, last.cell)
                for x in others
            )
            if has_twin or not (is_whole and is_private and first.writable and start.writable):
                self._give_up()
        is_more = not cells <= self.owned
        self.owned |= cells
        return is_more

    def finish(
        self,
        arrays: Sequence[Rebinding],
        results: Sequence[ArrayTracer],
        passes: Any,
        has_run: bool,
        began: int,
    ) -> list[ArrayTracer]:
        """The array for each name. `passes` is an int, a tracer of one, or None."""
        aliases, found = self._merger.aliases, list(results)
        position = {id(x.start): k for k, x in enumerate(arrays)}
        source = {k: position.get(id(x.last)) for k, x in enumerate(arrays)}
        may_guard = passes is not None and self._site in self._merger.trace.hints.peeled
        is_exact = type(passes) is int or may_guard
        values, are_apart = [x.value for x in results], _are_apart(arrays, began, aliases)
        is_fresh = [has_run and _is_made_in_pass(arrays, k, began, aliases) for k in source]
        for k, (first, start, last) in enumerate(arrays):
            ring = _ring(source, k)
            if self.owns(first) and ring and is_exact:
                found[k] = arrays[ring[int(passes % len(ring))]].first
                found[k].write(values[k])
            elif self.owns(first):
                first.write(self._outdated(first.cell))
                found[k] = ArrayTracer(values[k], results[k].layout)
            else:
                aliases.join(self._site, start, (first, last))
                if is_fresh[k]:
                    found[k] = ArrayTracer(values[k], last.layout, last.writable)
                else:
                    aliases.join(self._site, results[k], [start])
        if are_apart:
            aliases.note_distinct([x.cell for x in found])
        return found

    def _outdated(self, cell: Cell) -> Value:
        self._merger.has_outdated = True
        return Outdated(cell.value.type, self._give_up)()


def _is_new(cell: Cell, began: int) -> bool:
    return cell.born > began and not cell.is_input


def _ring(source: dict[int, int | None], start: int) -> list[int]:
    """The names whose first arrays `start` has after 0, 1, ... passes, if they come round again."""
    ring, following = [start], source[start]
    while following is not None and following not in ring:
        ring.append(following)
        following = source[following]
    return ring if following == start else []


def _is_made_in_pass(arrays: Sequence[Rebinding], own: int, began: int, aliases: Aliases) -> bool:
    """Whether each pass makes it anew, and no other name can have it at the end of the last."""
    last = arrays[own].last
    cells = aliases.candidates(last)
    if last.parent is not None or aliases.may_be_view(last) or aliases.is_listed(last.cell):
        return False
    others = [x.last for k, x in enumerate(arrays) if k != own]
    taken = {x.start.cell for x in arrays}.union(*map(aliases.candidates, others))
    return all(_is_new(cell, began) for cell in cells) and cells.isdisjoint(taken)


def _are_apart(arrays: Sequence[Rebinding], began: int, aliases: Aliases) -> bool:
    """Whether names that start with distinct arrays have distinct ones after every pass."""
    return all(
        _is_new(cell, began) for x in arrays for cell in aliases.candidates(x.last)
    ) and not any(
        aliases.may_be_one(x.first.cell, y.first.cell)
        or not aliases.candidates(x.last).isdisjoint(aliases.candidates(y.last))
        for k, x in enumerate(arrays)
        for y in arrays[:k]
    )
