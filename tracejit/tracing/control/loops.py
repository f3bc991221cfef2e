"""A Python `while` on a traced test, as a `While` over what its body changes.

What that is shows only by running the body. So it is traced again, with more carried each time,
until a pass changes nothing that is not carried, and each carry keeps its type.
"""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

from tracejit.ir import ArrayType, Source, Value, emit
from tracejit.ops.control import While
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, Tracer, unions
from tracejit.tracing.array.cells import clock
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.arms import Arm, differences, leaves, substitute
from tracejit.tracing.control.barriers import declare
from tracejit.tracing.control.journal import current_journal, write
from tracejit.tracing.control.kinds import Kind, common_kind, converted, kind_of
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.stores import Slot
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.scopes import close

_PASSES = 12


class WhileMerge:
    """Rewritten code runs `while loop.proceed(test): ...`.

    `_carried` holds, for each slot that the body changes, an example of it in a later pass. The
    parts that differ from what it held `_before` are the carries, and give their types.
    """

    def __init__(self, site: tuple[str, int, int], variables: Any) -> None:
        self._site, self._lambda = Source(*site), variables
        self._own_names = sys._getframe(1).f_code.co_cellvars
        self._arm: Arm | None = None
        self._has_run = False

    def __enter__(self) -> "WhileMerge":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._arm and error:
            self._arm.abandon()
            if isinstance(error, Exception | SystemExit):
                self._merger.blame(error, self._site)
        vars(self).clear()  # an array that it keeps alive would count as an alias

    def proceed(self, test: Any) -> bool:
        if self._arm:
            return self._end_pass(self._arm, test)
        is_first, self._has_run = not self._has_run, True
        if not isinstance(test, Tracer):
            return bool(test)
        merger = self._merger = Merger.current()
        if is_first and self._site in merger.trace.hints.peeled:
            return bool(test)
        if not merger.can_merge(self._site):
            if merger.trace.speculative:  # on a path that is not taken, it might never end
                reason = merger.trace.hints.unmerged.get(self._site, "code with no source has `is`")
                refuse(
                    f"has a loop on a traced test that cannot be compiled as one, because {reason}",
                    "Write it with tracejit.while_loop.",
                )
            return bool(test)
        if outer := current_journal.get():
            declare(outer, self._lambda, self._own_names)
        merger.loops.add(self._site)
        self._go, self._passes = test.value, 0
        self._before: dict[Slot, Any] = {}
        self._carried: dict[Slot, Any] = {}
        self._dropped: set[Slot] = set()
        self._cells: dict[Cell, Value] = {}
        return self._begin_pass()

    def _pairs(self) -> list[tuple[Any, Any]]:
        """The first value and the example of each carry."""
        items = self._carried.items()
        return [pair for slot, later in items for pair in differences(self._before[slot], later)]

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
                self._merger.aliases.set_tag(tracers[-1], parts[1])
        return tracers

    def _begin_pass(self) -> bool:
        self._passes += 1
        if self._passes > _PASSES:
            self._merger.give_up(self._site, "the types of its variables do not settle")
        self._began = clock()
        arm = self._arm = Arm(self._merger, self._site, [self._lambda])
        self._kinds = [kind_of(later) for _, later in self._pairs()]
        inputs = [arm.builder.add_input(type) for kind in self._kinds for type in _types(kind)]
        self._inputs = self._wrap(self._kinds, inputs)
        self._starts = {**self._before, **self._assign(self._inputs)}
        for cell, value in self._cells.items():
            cell.store(arm.builder.add_input(value.type))
        return True

    def _end_pass(self, arm: Arm, test: Any) -> bool:
        self._arm = None
        arm.close(test)
        if any(isinstance(x, ArrayTracer) and x.value.node for x in self._inputs):
            self._merger.give_up(self._site, "it writes into an array and also rebinds its name")
        for slot, (old, _) in arm.changes.items():
            self._starts.setdefault(slot, self._before.setdefault(slot, old))
        ends = {slot: arm.end_of(slot) for slot in self._before if slot not in self._dropped}
        grown = [self._widen(slot, end) for slot, end in ends.items()]
        if any(grown) or arm.writes.keys() - self._cells.keys():
            self._cells.update({cell: old for cell, (old, _) in arm.writes.items()})
            return self._begin_pass()
        self._emit(arm, test, ends)
        return False

    def _widen(self, slot: Slot, end: Any) -> bool:
        """Make the carries of a slot hold `end` as well. Gives whether that changed them."""
        start, give_up = self._starts[slot], functools.partial(self._merger.give_up, self._site)
        found = differences(start, end)
        kinds = [kind for pair in found if (kind := common_kind(*pair, give_up))]
        if len(kinds) < len(found):
            self._merger.drop(self._site, slot)
            self._dropped.add(slot)
            self._carried.pop(slot, None)
            return True
        carried = {id(x) for x in self._inputs}
        pairs = [(x, kind) for (x, _), kind in zip(found, kinds, strict=True)]
        if all(id(x) in carried and kind_of(x) == kind for x, kind in pairs):
            return False
        examples = [
            _example(kind, has_grown=id(x) in carried and kind.bound > kind_of(x).bound)
            for x, kind in pairs
        ]
        self._carried[slot] = substitute(self._site, start, end, iter(examples).__next__)
        return True

    def _emit(self, arm: Arm, test: Any, ends: dict[Slot, Any]) -> None:
        merger, site, kinds = self._merger, self._site, self._kinds
        aliases, firsts = merger.aliases, [first for first, _ in self._pairs()]
        positions = {id(x) for x in self._inputs}
        lasts = [
            end
            for slot in self._carried
            for start, end in zip(leaves(self._starts[slot]), leaves(ends[slot]), strict=True)
            if id(start) in positions
        ]
        arrays = [x for x in (*firsts, *lasts) if isinstance(x, ArrayTracer)]
        if any(aliases.may_share(cell, x) for cell in self._cells for x in arrays):
            merger.give_up(site, "it writes into an array that has two names")
        merger.trace.locate()
        carries, outputs = [], [arm.value_of(test, BOOL)]
        for first, last, kind in zip(firsts, lasts, kinds, strict=True):
            carries.append(converted(first, kind.type.dtype))
            outputs.append(arm.value_of(last, kind.type.dtype))
            if kind.tags:
                carries.append(unions.tag_of(first))
                with arm.builder:
                    outputs.append(unions.tag_of(last))
            elif kind.flavour is Flavour.ARRAY:
                carries.append(aliases.tag_of(first))
                outputs.append(aliases.next_tag(last, self._began, arm.builder))
        outputs += [arm.writes[cell][1] for cell in self._cells]
        body, invariants = close(arm.builder, outputs)
        values = emit(While(body), self._go, *carries, *self._cells.values(), *invariants)
        for cell, value in zip(self._cells, values[len(carries) :], strict=True):
            cell.store(value)
        results = self._wrap(kinds, values)
        for result, *sources in zip(results, firsts, self._inputs, lasts, strict=True):
            if isinstance(result, ArrayTracer):
                aliases.join(site, result, sources)
        self._assign(results)


def _types(kind: Kind) -> list[ArrayType]:
    """Of the contents of a carry, and of its tag if it has one."""
    if kind.flavour is Flavour.ARRAY:
        return [kind.type, ArrayType((), INDEX)]
    return [kind.type, ArrayType((), unions.TAG)] if kind.tags else [kind.type]


def _example(kind: Kind, has_grown: bool) -> Any:
    """A bound that grew in one pass may grow in each."""
    kind = kind._replace(bound=math.inf) if has_grown else kind
    return kind.wrap(list(map(Value, _types(kind))))
