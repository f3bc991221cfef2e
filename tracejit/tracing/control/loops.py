"""A Python `while` on a traced test, as a `While` over what its body changes.

What that is shows only by running the body. So it is traced again, with more carried each time,
until a pass changes nothing that is not carried, and each carry keeps its type.
"""

from collections.abc import Iterator
from typing import Any

from tracejit.ir import Source, Value, emit
from tracejit.ops.control import While
from tracejit.ops.primitive import BOOL
from tracejit.tracing.array import ArrayTracer, Cell, Tracer, to_value
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.arms import Arm, differences, leaves, substitute
from tracejit.tracing.control.merger import Merger, kind_of
from tracejit.tracing.control.variables import Name, Variables
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.scopes import close

_PASSES = 12


class WhileMerge:
    """Rewritten code runs `while loop.proceed(test): ...`.

    `_carried` holds, for each variable that the body changes, an example of it in a later pass. The
    parts that differ from its first value are the carries, and give their types.
    """

    def __init__(self, site: tuple[str, int, int], variables: Any) -> None:
        self._merger, self._site, self._lambda = Merger.current(), Source(*site), variables
        self._arm: Arm | None = None
        self._has_run = False

    def __enter__(self) -> "WhileMerge":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._arm and error:
            self._arm.close()
            if isinstance(error, Exception | SystemExit):
                self._merger.blame(error, self._site)
        vars(self).clear()  # what it keeps alive counts as reachable

    def proceed(self, test: Any) -> bool:
        merger = self._merger
        if self._arm:
            return self._end_pass(self._arm, test)
        is_peeled = self._site in merger.trace.hints.peeled and not self._has_run
        self._has_run = True
        if not isinstance(test, Tracer) or is_peeled:
            return bool(test)
        if not merger.can_merge(self._site):
            if merger.trace.speculative:  # on a path that is not taken, it might never end
                refuse(
                    "has a loop on a traced test that cannot be compiled as one, because"
                    f" {merger.trace.hints.unmerged[self._site]}",
                    "Write it with tracejit.while_loop.",
                )
            return bool(test)
        merger.loops.add(self._site)
        self._go, self._passes = test.value, 0
        self._variables = Variables(merger, self._site, [self._lambda])
        self._carried: dict[Name, Any] = {}
        self._dropped: set[Name] = set()
        self._cells: dict[Cell, Value] = {}
        return self._begin_pass()

    def _pairs(self, ends: dict[Name, Any]) -> list[tuple[Any, Any]]:
        before = self._variables.before
        return [pair for name in ends for pair in differences(before[name], ends[name])]

    def _assign(self, tracers: list[Any]) -> dict[Name, Any]:
        before, take = self._variables.before, iter(tracers).__next__
        values = {
            name: substitute(before[name], later, take) for name, later in self._carried.items()
        }
        self._variables.write({**values, **dict.fromkeys(self._dropped, ABSENT)})
        return values

    def _begin_pass(self) -> bool:
        self._passes += 1
        if self._passes > _PASSES:
            self._merger.give_up(self._site, "the types of its variables do not settle")
        arm = self._arm = Arm()
        kinds = [kind_of(later) for _, later in self._pairs(self._carried)]
        self._inputs = [kind.wrap(arm.builder.add_input(kind.type)) for kind in kinds]
        self._starts = {**self._variables.before, **self._assign(self._inputs)}
        for cell, value in self._cells.items():
            cell.store(arm.builder.add_input(value.type))
        return True

    def _end_pass(self, arm: Arm, test: Any) -> bool:
        variables = self._variables
        ends = variables.read()
        changed = [
            name for name in ends if name in self._carried or ends[name] is not self._starts[name]
        ]
        arm.close([test, *(ends[name] for name in changed)])
        self._arm = None
        variables.restore()
        if any(
            x.value is not value for x, value in zip(self._inputs, arm.builder.inputs, strict=False)
        ):
            self._merger.give_up(self._site, "it writes into an array and also rebinds its name")
        grown = [self._widen(name, ends[name]) for name in changed if name not in self._dropped]
        if any(grown) or arm.writes.keys() - self._cells.keys():
            self._cells.update({cell: old for cell, (old, _) in arm.writes.items()})
            return self._begin_pass()
        self._emit(arm, test, ends)
        return False

    def _widen(self, name: Name, end: Any) -> bool:
        """Make the carries of a variable hold `end` as well. Gives whether that changed them."""
        start, merger = self._starts[name], self._merger
        found = differences(start, end)
        kinds = [merger.common_type(self._site, *pair) for pair in found]
        if None in kinds:
            self._variables.drop(name)
            self._dropped.add(name)
            self._carried.pop(name, None)
            return True
        carried = {id(x) for x in self._inputs}
        if all(
            id(x) in carried and kind_of(x) == kind
            for (x, _), kind in zip(found, kinds, strict=True)
        ):
            return False
        examples = [kind.wrap(Value(kind.type)) for kind in kinds if kind]
        self._carried[name] = substitute(start, end, iter(examples).__next__)
        return True

    def _emit(self, arm: Arm, test: Any, ends: dict[Name, Any]) -> None:
        merger, site = self._merger, self._site
        firsts = [first for first, _ in self._pairs(self._carried)]
        positions = {id(x) for x in self._inputs}
        lasts = [
            end
            for name in self._carried
            for start, end in zip(leaves(self._starts[name]), leaves(ends[name]), strict=True)
            if id(start) in positions
        ]
        if any(isinstance(x, ArrayTracer) and x.cell in self._cells for x in (*firsts, *lasts)):
            merger.give_up(site, "it writes into an array that has two names")
        dtypes = [x.dtype for x in self._inputs]
        outputs = [arm.value_of(test, BOOL), *map(arm.value_of, lasts, dtypes)]
        body, invariants = close(
            arm.builder, outputs + [arm.writes[cell][1] for cell in self._cells]
        )
        merger.trace.locate()
        carries = [*map(to_value, firsts, dtypes), *self._cells.values()]
        values = emit(While(body), self._go, *carries, *invariants)
        for cell, value in zip(self._cells, values[len(firsts) :], strict=True):
            cell.store(value)
        results = [kind_of(x).wrap(value) for value, x in zip(values, self._inputs, strict=False)]
        merger.watch(site, results, self._origins(firsts, lasts))
        self._assign(results)

    def _origins(self, firsts: list[Any], lasts: list[Any]) -> Iterator[list[Any]]:
        """What the carries may end as. One that is handed on, as in a swap, has many pasts."""
        places = {x.cell: k for k, x in enumerate(self._inputs) if isinstance(x, ArrayTracer)}
        yield from (firsts, lasts)
        ends = lasts
        for _ in places:
            handed = [places.get(x.cell) if isinstance(x, ArrayTracer) else None for x in ends]
            if all(k is None for k in handed):
                return
            yield [x if k is None else firsts[k] for x, k in zip(ends, handed, strict=True)]
            ends = [x if k is None else lasts[k] for x, k in zip(ends, handed, strict=True)]
            yield ends
