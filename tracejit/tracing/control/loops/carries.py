"""The state that one pass of a Python loop hands to the next, found by a fixed point.

What a body changes shows only by running it. So it is traced again, with more carried each time,
until a pass changes nothing that is not carried, and each carry keeps its type. A loop starts from
what it found the last time that it was reached, so a nest is not traced exponentially often.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.ir import ArrayType, Graph, Source, Value
from tracejit.ops import convert
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, Tracer, unions, wrap
from tracejit.tracing.array.cells import clock
from tracejit.tracing.array.lengths import Padded
from tracejit.tracing.array.masks import MaskedTracer, dense_of, lengths_of, padded, view_of
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.arms import Arm, differences, leaves, substitute
from tracejit.tracing.control.journal import write
from tracejit.tracing.control.kinds import Kind, common_kind, converted, kind_of, loop_kind
from tracejit.tracing.control.loops.rebuilt import Rebuilt
from tracejit.tracing.control.loops.resizing import (
    at_bound,
    carry_kind,
    is_resized,
    resized_kind,
    within_bounds,
)
from tracejit.tracing.control.loops.swaps import Rebinding, Swaps
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.passes import Passes
from tracejit.tracing.control.stores import CellStore, ListCell, Slot
from tracejit.tracing.core.scopes import close

_PASSES = 12


class Verdict(enum.Enum):
    SETTLED = enum.auto()
    GROWN = enum.auto()  # more is carried now, so the body must be traced again
    UNLIKE = enum.auto()  # no type holds what a slot has before the pass and after it


class Body(NamedTuple):
    """`graph` takes `(*indices, *carries, *invariants)`, and gives `(go, *carries)`.

    If it `is_scalar`, it takes only numbers and lists of its own making.
    """

    graph: Graph
    starts: list[Value]
    invariants: list[Value]
    is_scalar: bool


class Findings(NamedTuple):
    """What a loop carried. `kinds` has, by variable, its kind before the loop and as a carry."""

    kinds: dict[str, tuple[Kind, Kind]]
    cells: set[Cell]
    written: set[str]
    owned: set[str]


class Carries:
    """The first of `lambdas` mentions the body's variables. No pass reads a `dead` one's
    earlier value, and nor does the code after the loop.

    `_carried` holds, for each slot that the body changes, an example of it in a later pass. The
    parts that differ from what it held `_before` are the carries, and give their types.
    """

    def __init__(self, merger: Merger, site: Source, lambdas: Any, dead: Sequence[str]) -> None:
        self._merger, self._site, self._lambdas = merger, site, lambdas
        variables = lambdas[0]
        self._give_up = functools.partial(merger.give_up, site)
        cells = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
        self._named = {name: _slot(name, cell) for name, cell in cells}
        self._dropped = {self._named[name] for name in dead if name in self._named}
        for slot in self._dropped:
            merger.note_dropped(site, slot)
        self._before: dict[Slot, Any] = {}
        self._carried: dict[Slot, Any] = {}
        self._cells: dict[Cell, Value] = {}
        self._swaps, self._passes = Swaps(merger, site), 0
        self._rebuilt = Rebuilt(merger, site)
        self.arm: Arm | None = None
        if found := merger.findings.get(site):
            self._recall(found)

    def begin(self, loop: Passes) -> list[Value]:
        """Open a pass on carries that stand for any. Gives an index below each count."""
        self._passes += 1
        if self._passes > _PASSES:
            self._give_up("the types of its variables do not settle")
        self._began = clock()
        arm = self.arm = Arm(self._merger, self._site, self._lambdas, loop)
        counters = list(map(arm.add_index, loop.counts))
        self._kinds = [carry_kind(later) for _, later in self._pairs()]
        inputs = [arm.builder.add_input(type) for kind in self._kinds for type in _types(kind)]
        self._inputs = self._wrap(self._kinds, inputs)
        self._starts = {**self._before, **self._assign(self._inputs)}
        self._cell_inputs = [arm.builder.add_input(value.type) for value in self._cells.values()]
        for cell, value in zip(self._cells, self._cell_inputs, strict=True):
            cell.store(value)
        firsts = [first for first, _ in self._pairs()]
        self._firsts = dict(zip(map(id, self._inputs), firsts, strict=True))
        self._swaps.begin(list(map(dense_of, firsts)))
        self._rebuilt.begin()
        return counters

    def end(self, go: Any, may_peel: bool) -> Verdict:
        """Undo the pass. Unless it `may_peel`, a variable that no carry can hold is deleted."""
        assert self.arm
        rebuilt = self._rebuilt.end(self.arm, self._dropped)
        arm, self.arm = self.arm, None
        arm.close(go)
        self._closed, self._go = arm, go
        for slot, (old, _) in arm.changes.items():
            self._starts.setdefault(slot, self._before.setdefault(slot, old))
        slots = [slot for slot in self._before if slot not in self._dropped and slot not in rebuilt]
        self._ends = {slot: arm.end_of(slot) for slot in slots}
        if may_peel and any(map(self._is_unlike, self._ends)):
            return Verdict.UNLIKE
        for slot, (old, later) in rebuilt.items():
            self._before[slot] = self._carried[slot] = self._rebuilt.add(slot, old, later)
        grown = [*rebuilt, *map(self._widen, self._ends)]
        new = self._swaps.other_writes(arm).keys() - self._cells.keys()
        self._cells.update({cell: old for cell, (old, _) in arm.writes.items() if cell in new})
        if any(grown) or new:
            return Verdict.GROWN
        if self._swaps.widen(self._rebindings(), self._began):
            self._cells = {
                cell: x for cell, x in self._cells.items() if cell not in self._swaps.owned
            }
            return Verdict.GROWN
        self._remember()
        return Verdict.SETTLED

    @property
    def needs_a_pass(self) -> bool:
        """Whether its results hold only if the loop runs at all."""
        return bool(self._rebuilt.starts)

    @property
    def has_union(self) -> bool:
        return any(carry_kind(later).tags for _, later in self._pairs())

    def start_counting_again(self) -> None:
        """The passes so far do not count towards the limit on them."""
        self._passes = 0

    def abandon(self) -> None:
        if self.arm:
            self.arm.abandon()

    def body(self) -> Body:
        """After the pass that settled."""
        arm, aliases = self._closed, self._merger.aliases
        pairs = zip(self._cells, self._cell_inputs, strict=True)
        self._written = {cell for cell, value in pairs if arm.writes[cell][1] is not value}
        arrays = [x for each in self._rebindings() for x in (each.first, each.last)]
        if any(aliases.may_share(cell, x) for cell in self._written for x in arrays):
            self._give_up("it writes into an array that has two names")
        if any(map(aliases.is_listed, self._written)):
            self._give_up("it writes into an array that it also keeps in a list")
        self._merger.trace.locate()
        starts, outputs = [], [arm.value_of(self._go, BOOL)]
        for (first, _), last, kind in zip(self._pairs(), self._lasts(), self._kinds, strict=True):
            if kind.cut:
                starts += [*at_bound(padded(first), kind), aliases.tag_of(dense_of(first))]
                end = Padded(arm.value_of(dense_of(last), kind.type.dtype), lengths_of(last))
                with arm.builder:
                    outputs += at_bound(end, kind)
                outputs.append(aliases.next_tag(dense_of(last), self._began, arm.builder))
                continue
            starts.append(converted(first, kind.type.dtype))
            outputs.append(arm.value_of(last, kind.type.dtype))
            if kind.tags:
                starts.append(unions.tag_of(first))
                with arm.builder:
                    outputs.append(unions.tag_of(last))
            elif kind.flavour is Flavour.ARRAY:
                starts.append(aliases.tag_of(first))
                outputs.append(aliases.next_tag(last, self._began, arm.builder))
        outputs += [arm.writes[cell][1] for cell in self._cells]
        graph, invariants = close(arm.builder, outputs)
        written = [x for cell, x in self._cells.items() if type(cell) is not ListCell]
        is_scalar = not any(x.shape for x in (*starts, *written, *invariants))
        return Body(graph, [*starts, *self._cells.values()], invariants, is_scalar)

    def finish(self, values: Sequence[Value], passes: Any, has_run: bool) -> None:
        """Leave the slots as the loop does, given its results and, if known, its `passes`."""
        for cell, value in zip(self._cells, values[len(values) - len(self._cells) :], strict=True):
            if cell in self._written:
                cell.store(value)
        results = self._wrap(self._kinds, values)
        if has_run:
            results = list(map(_as_last, results, self._lasts()))
        arrays = [k for k, kind in enumerate(self._kinds) if kind.flavour is Flavour.ARRAY]
        given = [dense_of(results[k]) for k in arrays]
        passes = None if any(kind.cut for kind in self._kinds) else passes
        found = self._swaps.finish(self._rebindings(), given, passes, has_run, self._began)
        for k, array in zip(arrays, found, strict=True):
            results[k] = view_of(array, lengths_of(results[k]))
        for slot in self._dropped:
            self._merger.note_dropped(self._site, slot)
        self._assign(results)
        self._rebuilt.finish()

    def _pairs(self) -> list[tuple[Any, Any]]:
        """The first value and the example of each carry."""
        items = self._carried.items()
        return [pair for slot, later in items for pair in differences(self._before[slot], later)]

    def _lasts(self) -> list[Any]:
        inputs = set(map(id, self._inputs))
        return [
            end
            for slot in self._carried
            for start, end in zip(leaves(self._starts[slot]), leaves(self._ends[slot]), strict=True)
            if id(start) in inputs
        ]

    def _rebindings(self) -> list[Rebinding]:
        rows = zip(self._pairs(), self._inputs, self._lasts(), strict=True)
        arrays = ((first, x, last) for (first, _), x, last in rows if _is_array(x))
        return [Rebinding(*map(dense_of, each)) for each in arrays]

    def _assign(self, tracers: list[Any]) -> dict[Slot, Any]:
        take = iter(tracers).__next__
        values = {
            slot: substitute(self._site, self._before[slot], later, take)
            for slot, later in self._carried.items()
        }
        write({**values, **dict.fromkeys(self._dropped, ABSENT)})
        return values

    def _wrap(self, kinds: Sequence[Kind], values: Sequence[Value]) -> list[Any]:
        take, tracers = iter(values).__next__, []
        for kind in kinds:
            parts = [take() for _ in _types(kind)]
            tracers.append(kind.wrap(parts))
            if kind.flavour is Flavour.ARRAY:
                self._merger.aliases.set_tag(tracers[-1], parts[-1])
                tracers[-1] = view_of(tracers[-1], within_bounds(parts[1:-1], kind))
        return tracers

    def _is_unlike(self, slot: Slot) -> bool:
        pairs = differences(self._starts[slot], self._ends[slot])
        is_bound = self._ends[slot] is not ABSENT
        return is_bound and not all(self._are_like(*pair) for pair in pairs)

    def _are_like(self, start: Any, end: Any) -> bool:
        """A static shape that changes may settle after a few passes, and is then quicker."""
        if MaskedTracer in (type(start), type(end)):
            return is_resized(start, end)
        return bool(common_kind(start, end, self._give_up))

    def _kind_for(self, start: Any, end: Any) -> Kind | None:
        if not is_resized(start, end):
            is_cut = lengths_of(start) or lengths_of(end)
            return None if is_cut else loop_kind(start, end, self._give_up)
        arm = self._closed
        assert arm.passes
        with arm.builder:
            return resized_kind(self._firsts.get(id(start)), start, end, arm.passes.most())

    def _widen(self, slot: Slot) -> bool:
        """Make the carries of a slot hold its end as well. Gives whether that changed them."""
        start, end = self._starts[slot], self._ends[slot]
        found = differences(start, end)
        kinds = [kind for pair in found if (kind := self._kind_for(*pair))]
        if len(kinds) < len(found):
            self._merger.drop(self._site, slot)
            self._dropped.add(slot)
            self._carried.pop(slot, None)
            return True
        carried = {id(x) for x in self._inputs}
        pairs = [(x, kind) for (x, _), kind in zip(found, kinds, strict=True)]
        if all(id(x) in carried and carry_kind(x) == kind for x, kind in pairs):
            return False
        examples = [
            _example(kind, has_grown=id(x) in carried and kind.bound > carry_kind(x).bound)
            for x, kind in pairs
        ]
        self._carried[slot] = substitute(self._site, start, end, iter(examples).__next__)
        return True

    def _remember(self) -> None:
        found = self._merger.findings[self._site] = Findings({}, set(self._cells), set(), set())
        for name, slot in self._named.items():
            item = slot[0].get(None)
            if lengths_of(self._carried.get(slot)):
                continue
            if isinstance(self._carried.get(slot), Tracer):
                found.kinds[name] = kind_of(item), kind_of(self._carried[slot])
                found.owned.update([name] if self._swaps.owns(item) else [])
            elif _is_array(item) and item.cell in self._cells:
                found.written.add(name)

    def _recall(self, found: Findings) -> None:
        """Carrying too much costs speed at worst."""
        self._cells = {cell: cell.value for cell in found.cells if cell.is_input}
        for name, slot in self._named.items():
            item = slot[0].get(None)
            is_known = name in found.kinds and not lengths_of(item)
            if is_known and (own := common_kind(item, item, self._give_up)):
                earlier, carried = found.kinds[name]
                wider = loop_kind(item, _example(carried, False), self._give_up)
                kind = wider if wider and (own == earlier or own.tags) else own
                self._before[slot], self._carried[slot] = item, _example(kind, False)
                if name in found.owned and _is_array(item):
                    self._swaps.claim(item)
            elif name in found.written and _is_array(item):
                self._cells[item.cell] = item.cell.value
        for cell in self._swaps.owned:
            self._cells.pop(cell, None)


def _slot(name: str, cell: Any) -> Slot:
    store = CellStore(cell)
    store.name = name
    return store, None


def _is_array(item: Any) -> bool:
    return isinstance(item, ArrayTracer)


def _types(kind: Kind) -> list[ArrayType]:
    """Of the contents of a carry, of its run-time lengths, and of its tag if it has one."""
    if kind.flavour is Flavour.ARRAY:
        return [kind.type, *[ArrayType((), INDEX)] * (len(kind.cut) + 1)]
    return [kind.type, ArrayType((), unions.TAG)] if kind.tags else [kind.type]


def _example(kind: Kind, has_grown: bool) -> Any:
    """A bound that grew in one pass may grow in each."""
    return (kind.unbounded() if has_grown else kind).example()


def _as_last(result: Any, last: Any) -> Any:
    """After a pass that is sure to have run, a number has the type that a pass gives it."""
    if not isinstance(last, Tracer):
        return last
    if type(result) is not unions.UnionTracer or type(last) is unions.UnionTracer:
        return result
    return wrap(convert(result.wide, last.dtype), last.flavour)
