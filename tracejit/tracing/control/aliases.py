"""Merged arrays, each of which has memory of its own where Python would hand on one of two.

    best = x if loss < least else best

That is right as long as nothing shows the difference. A write to one array of such a group, while
another is alive, makes the branch a guard. For results, each merged array has a tag that says at
run time which array it is, and the script hands back that very array.
"""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import Builder, Source, Value, current_builder
from tracejit.ops.primitive import INDEX
from tracejit.ops.shapes import Constant
from tracejit.tracing.array import ArrayTracer, Cell
from tracejit.tracing.array.cells import clock
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.core.state import Trace

Named = Mapping[Cell, Sequence[tuple[str, ArrayTracer]]]
# A tag is twice the number of a cell, plus one for a view of it. The passes of a loop make arrays
# with one number, and the bits above these tell them apart.
_NUMBER_BITS = 30
_ODD = 0x9E3779B1


class _Group:
    """Cells that may be one. `alive` has those with a live array: merged ones under True."""

    def __init__(self, cell: Cell) -> None:
        self.cells = [cell]
        self.sites: set[Source] = set()
        self.alive: dict[bool, set[Cell]] = {False: set(), True: set()}
        self.has_view = self.is_unlike = self.is_listed = False


class Aliases:
    """`outside` is the builder around the outermost open arm."""

    def __init__(self, trace: Trace, give_up: Callable[[Iterable[Source], str], NoReturn]) -> None:
        self._trace, self._give_up = trace, give_up
        self._first = clock()
        self.outside: Builder | None = None
        self._groups: dict[Cell, _Group] = {}
        self._tags: dict[Cell, Value] = {}
        self._choices: dict[Cell, tuple[int, Cell, Cell]] = {}
        self._sources: dict[Cell, list[Cell]] = defaultdict(list)
        self._distinct: set[tuple[Cell, Cell]] = set()
        self._roots: dict[Cell, weakref.ref[ArrayTracer]] = {}

    def tag_of(self, array: ArrayTracer) -> Value:
        is_view = int(array.parent is not None)
        if tag := self._tags.get(array.cell):
            return ops.apply("bitwise_or", tag, 1) if is_view else tag
        return self._constant(self._number(array.cell) + is_view)

    def is_view_of_merged(self, array: ArrayTracer) -> bool:
        """Whether its tag takes an operation, on a value that may exist only inside an arm."""
        return array.parent is not None and array.cell in self._tags

    def set_tag(self, merged: ArrayTracer, tag: Value) -> None:
        self._tags[merged.cell] = tag

    def next_tag(self, array: ArrayTracer, since: int, body: Builder) -> Value:
        """The tag that `array` has in the next pass of a loop whose body began at `since`."""
        tag = self._tags.get(array.cell) or self._constant(self._number(array.cell))
        start = self._constant(2 * (since - self._first))
        step = (
            0
            if array.cell.is_input
            else pow(_ODD, self._trace.merging, 2 ** (63 - _NUMBER_BITS)) << _NUMBER_BITS
        )
        with body:
            tag = ops.apply("bitwise_or", tag, int(array.parent is not None))
            is_new = ops.apply("less", start, ops.apply("bitwise_and", tag, 2**_NUMBER_BITS - 1))
            return ops.apply("where", is_new, ops.apply("add", tag, step), tag)

    def note_choice(self, merged: ArrayTracer, branch: int, a: ArrayTracer, b: ArrayTracer) -> None:
        """`merged` is `a` or `b`. Those of one `branch` choose alike. Later ones are higher."""
        self._choices[merged.cell] = branch, a.cell, b.cell

    def join(self, site: Source, merged: ArrayTracer, sources: Iterable[ArrayTracer]) -> None:
        group = self._group(merged)
        group.sites.add(site)
        for source in sources:
            self._sources[merged.cell].append(source.cell)
            small, group = sorted((group, self._group(source)), key=lambda g: len(g.cells))
            if small is not group:
                self._groups.update(dict.fromkeys(small.cells, group))
                group.cells += small.cells
                group.sites |= small.sites
                for is_merged, cells in small.alive.items():
                    group.alive[is_merged] |= cells
            group.is_listed |= small.is_listed
            group.has_view |= small.has_view or source.parent is not None
            group.is_unlike |= small.is_unlike or source.writable != merged.writable

    def hold(
        self, site: Source, holder: ArrayTracer | None, arrays: Iterable[ArrayTracer]
    ) -> ArrayTracer:
        """Note that a list has copies of `arrays`. The `holder` that it keeps stands for them."""
        if holder is None:
            holder = ArrayTracer(self._constant(0))
            self.set_tag(holder, holder.value)
        self.join(site, holder, arrays)
        self._groups[holder.cell].is_listed = True
        return holder

    def take_from(self, site: Source, holder: ArrayTracer, array: ArrayTracer) -> None:
        """`array` is any one of those."""
        self.set_tag(array, self.tag_of(array))
        self.join(site, array, [holder])

    def knows(self, cell: Cell) -> bool:
        """Whether any array in this memory was merged, carried or listed."""
        return cell in self._groups

    def is_listed(self, cell: Cell) -> bool:
        return cell in self._groups and self._groups[cell].is_listed

    def may_share(self, cell: Cell, array: ArrayTracer) -> bool:
        return cell is array.cell or self._groups.get(cell, 0) is self._groups.get(array.cell)

    def candidates(self, array: ArrayTracer) -> set[Cell]:
        """Its own cell, and those of all arrays that it may stand for."""
        found, pending = set(), [array.cell]
        while pending:
            if (cell := pending.pop()) not in found:
                found.add(cell)
                pending += self._sources.get(cell, ())
        return found

    def may_be_view(self, array: ArrayTracer) -> bool:
        return array.cell in self._sources and self._groups[array.cell].has_view

    def may_be_one(self, a: Cell, b: Cell) -> bool:
        are_grouped = self._groups.get(a, 0) is self._groups.get(b)
        return a is b or (are_grouped and self._may_be_one(a, b))

    def note_distinct(self, cells: Sequence[Cell]) -> None:
        self._distinct.update(itertools.permutations(cells, 2))

    def restore(self, named: Named, output: Callable[[Value], str]) -> list[str]:
        """The statements that make the results in `named` share memory as Python's would."""
        inputs, leaving = Inputs.of(self._trace).by_cell, defaultdict(list)
        for cell in named:
            if cell in self._tags and cell in self._groups:
                leaving[self._groups[cell]].append(cell)
        lines = []
        for group, merged in leaving.items():
            plain = [c for c in group.cells if c not in self._tags and (c in inputs or c in named)]
            if len(plain) + len(merged) < 2:
                continue
            arrays = [array for cell in (*plain, *merged) for _, array in named.get(cell, ())]
            if group.has_view or any(array.parent is not None for array in arrays):
                self._assume_distinct(merged, plain, group.sites)
                continue
            codes = [inputs[c].place.code if c in inputs else named[c][0][0] for c in plain]
            known = (f"{self._number(c)}: {code}" for c, code in zip(plain, codes, strict=True))
            lines.append(f"by_tag = {{{', '.join(known)}}}")
            for cell in merged:
                names = " = ".join(name for name, _ in named[cell])
                tag, own = output(self._tags[cell]), named[cell][0][0]
                lines.append(f"{names} = by_tag.setdefault({tag}.item(), {own})")
        return lines

    def _assume_distinct(
        self, merged: Sequence[Cell], plain: Sequence[Cell], sites: set[Source]
    ) -> None:
        """A call that fails this guard is traced again, eagerly, which merges only long loops."""
        tags = [ops.apply("bitwise_and", self._tags[cell], ~1) for cell in merged]
        known = [ops.constant([self._number(cell) for cell in plain], INDEX)]
        column = ops.concatenate([ops.reshape(tag, (1,)) for tag in tags], 0)
        row = ops.concatenate([column, *known], 0) if plain else column
        matches = ops.apply("equal", ops.reshape(column, (len(tags), 1)), row)
        count = ops.reduce("add", ops.convert(matches, INDEX), [0, 1])
        are_distinct = ops.apply("equal", count, len(tags))
        if self._trace.hints.eager and not self._trace.peek(are_distinct):
            self._give_up(sites, "it picks a view, and the result must share its memory")
        self._trace.assume(are_distinct)

    def _number(self, cell: Cell) -> int:
        return 2 * (cell.born - self._first)

    def _constant(self, number: int) -> Value:
        """Made outside the arms, which must be equal in each pass for a loop to be rolled up."""
        builder = self.outside if self._trace.merging and self.outside else current_builder()
        return builder.append(Constant(np.array(number, INDEX)), (), builder.source, False)[0]

    def _group(self, array: ArrayTracer) -> _Group:
        cell = array.cell
        if cell not in self._groups:
            while array.parent is not None:
                array = array.parent
            is_merged = cell in self._tags
            self._groups[cell] = _Group(cell)
            self._groups[cell].alive[is_merged].add(cell)
            self._roots[cell] = weakref.ref(
                array, lambda _: self._groups[cell].alive[is_merged].discard(cell)
            )
            cell.on_alias_shown = self._require_alone
        return self._groups[cell]

    def _may_be_one(self, *cells: Cell) -> bool:
        """Whether any path makes these two one array, as no path does after a swap."""
        pending, seen = [(cells[0], cells[1])], set()
        while pending:
            pair = pending.pop()
            if pair in seen or pair in self._distinct:
                continue
            seen.add(pair)
            choices = [self._choices.get(cell, (-1, cell, cell)) for cell in pair]
            latest = max(choice[0] for choice in choices)
            if pair[0] is pair[1] or (latest < 0 and any(cell in self._tags for cell in pair)):
                return True  # the carry of a loop may be any array of its group
            first, second = (
                choice[1:] if choice[0] == latest else (cell, cell)
                for cell, choice in zip(pair, choices, strict=True)
            )
            pending += zip(first, second, strict=True)
        self._distinct |= seen
        return False

    def _require_alone(self, cell: Cell) -> None:
        group = self._groups[cell]
        others = [*group.alive[True], *(group.alive[False] if cell in self._tags else ())]
        is_shared = any(self._may_be_one(cell, other) for other in others if other is not cell)
        if is_shared or (group.is_unlike and cell in self._tags):
            self._give_up(group.sites, "it picks one of two arrays, and one is written to later")
