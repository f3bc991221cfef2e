"""A Python `if` on a traced test: each arm is traced and undone, and their changes are merged."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.ir import Source, Value
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, Flavour, Tracer, unions
from tracejit.tracing.array.cells import clock
from tracejit.tracing.array.views import Selection
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.arms import Arm, differences, substitute
from tracejit.tracing.control.barriers import declare
from tracejit.tracing.control.journal import current_journal, write
from tracejit.tracing.control.kinds import common_kind, loop_kind
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.selection import select
from tracejit.tracing.control.stores import DictStore, Slot, Store

Site = tuple[str, int, int]


class _Join(NamedTuple):
    """How two objects become one: what each arm gives, and the object for what is selected."""

    outputs: Callable[[], Sequence[Sequence[Value]]]
    build: Callable[[Sequence[Value]], Any]


class Branch:
    """Rewritten code runs `if branch.first(): ...` and then `if branch.second(): ...`."""

    def __init__(self, site: Site, test: Any, *lambdas: Any) -> None:
        self._arms: list[Arm] = []
        self.value: Any = ABSENT
        self._site, self._lambdas = Source(*site), lambdas
        self._is_merged = isinstance(test, Tracer) and Merger.current().can_merge(self._site)
        self._test: Any = test.value if self._is_merged else bool(test)
        if self._is_merged:
            self._merger, self._values = Merger.current(), list[Any]()
            if len(lambdas) == 1 and (outer := current_journal.get()):  # it is a statement
                declare(outer, lambdas[0], sys._getframe(1).f_code.co_cellvars)

    def __enter__(self) -> "Branch":
        return self

    def first(self) -> bool:
        if not self._is_merged:
            return self._test
        self._arms.append(Arm(self._merger, self._site, self._lambdas))
        return True

    def second(self) -> bool:
        if not self._is_merged:
            return not self._test
        self._end_arm()
        return self.first()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not self._arms:
            return
        if error is None:
            self._end_arm()
            self._merge()
        else:
            self._arms[-1].abandon()
            if isinstance(error, Exception | SystemExit):
                self._merger.blame(error, self._site)
        del self._arms, self._values  # an array that they keep alive would count as an alias

    def _end_arm(self) -> None:
        self._values.append(self.value)
        self._arms[-1].close(self.value)

    def _merge(self) -> None:
        merger, site, arms = self._merger, self._site, self._arms
        self._number = clock()
        slots = list({**arms[0].changes, **arms[1].changes})
        if _new_keys(arms[0]) != _new_keys(arms[1]):
            merger.give_up(site, "its paths leave a dict or an object with different keys")
        ends: dict[Slot | None, list[Any]] = {s: [arm.end_of(s) for arm in arms] for s in slots}
        ends[None] = self._values
        joins: list[_Join] = []
        dropped = set()
        for slot, (first, second) in ends.items():
            found = [self._join(*pair) for pair in differences(first, second)]
            if None not in found:
                joins += filter(None, found)
            elif slot is None:
                merger.give_up(site, "its paths give values of different types or shapes")
            else:
                merger.drop(site, slot)
                dropped.add(slot)
        take = iter(self._select(joins)).__next__
        results = {
            slot: ABSENT if slot in dropped else substitute(site, first, second, take)
            for slot, (first, second) in ends.items()
        }
        self.value = results[None]
        write({slot: results[slot] for slot in slots})

    def _select(self, joins: Sequence[_Join]) -> list[Any]:
        """Emit the arms, store what they wrote, and give the object of each join."""
        arms = self._arms
        self._merger.trace.locate()
        given = [join.outputs() for join in joins]
        cells = list({**arms[0].writes, **arms[1].writes})
        outputs = [
            [value for pair in given for value in pair[k]]
            + [arm.writes[cell][1] if cell in arm.writes else cell.value for cell in cells]
            for k, arm in enumerate(arms)
        ]
        count = len(outputs[0]) - len(cells)
        bases: list[Value | None] = [*[None] * count, *(cell.value for cell in cells)]
        values = select(self._test, [arm.builder for arm in arms], outputs, bases)
        for cell, value in zip(cells, values[count:], strict=True):
            cell.store(value)
        take = iter(values).__next__
        return [
            join.build([take() for _ in pair[0]]) for join, pair in zip(joins, given, strict=True)
        ]

    def _join(self, a: Any, b: Any) -> _Join | None:
        if _are_parallel_views(a, b):
            return _join_views(a, b)
        site, arms, aliases = self._site, self._arms, self._merger.aliases
        find = loop_kind if self._merger.is_repeated(site) else common_kind
        kind = find(a, b, functools.partial(self._merger.give_up, site))
        if kind is None:
            return None
        is_array = kind.flavour is Flavour.ARRAY
        tag_of = aliases.tag_of if is_array else unions.tag_of

        def outputs() -> list[list[Value]]:
            found = []
            for arm, x in zip(arms, (a, b), strict=True):
                found.append([arm.value_of(x, kind.type.dtype)])
                if is_array or kind.tags:
                    with (
                        arm.builder if is_array and aliases.is_view_of_merged(x) else nullcontext()
                    ):
                        found[-1].append(tag_of(x))
            return found

        def build(values: Sequence[Value]) -> Any:
            merged = kind.wrap(values)
            if is_array:
                aliases.set_tag(merged, values[1])
                aliases.note_choice(merged, self._number, a, b)
                aliases.join(site, merged, (a, b))
            return merged

        return _Join(outputs, build)


def _new_keys(arm: Arm) -> dict[Store, list[Any]]:
    found: dict[Store, list[Any]] = defaultdict(list)
    for (store, key), (old, _) in arm.changes.items():
        if old is ABSENT and isinstance(store, DictStore):
            found[store].append((type(key), key))
    return found


def _are_parallel_views(a: Any, b: Any) -> bool:
    """Whether they differ only in where they start, as two rows of one matrix do."""
    if not all(type(x) is ArrayTracer and type(x.step) is Selection for x in (a, b)):
        return False
    patterns = [(x.step.axes, [span[1:] for span in x.step.spans], x.writable) for x in (a, b)]
    return a.parent is b.parent and patterns[0] == patterns[1]


def _join_views(a: Any, b: Any) -> _Join:
    """A view whose start is known at run time, so that a write through it lands."""
    pairs = enumerate(zip(a.step.spans, b.step.spans, strict=True))
    axes = [k for k, (first, second) in pairs if first.start != second.start]

    def start(view: Any, axis: int) -> Value:
        found = view.step.spans[axis].start
        return found if isinstance(found, Value) else ops.constant(found, INDEX)

    def build(starts: Sequence[Value]) -> ArrayTracer:
        spans = list(a.step.spans)
        for axis, value in zip(axes, starts, strict=True):
            spans[axis] = spans[axis]._replace(start=value)
        return a.parent.derive(Selection(tuple(spans), a.step.axes), a.layout, a.writable)

    return _Join(lambda: [[start(view, axis) for axis in axes] for view in (a, b)], build)
