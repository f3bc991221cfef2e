"""Turns the masks of padded arrays into loop bounds, so that work costs its real length.

    for v in range(1000):                               for v in range(n):
        t[v] = exp(where(v < n, x[v], 0))                   t[v] = exp(x[v])
    for v in range(1000):                               for v in range(n):
        s += where(v < n, t[v], 0)                          s += t[v]

A stage stops at a length if it does nothing beyond it, as the sum does, or if nothing reads what it
would write there, as with `t`. So steps are visited from the last to the first. A stage that must
fill its padding leaves that to a stage of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tracejit.ops.elementwise import SCALAR_FUNCTIONS
from tracejit.ops.primitive import BOOL
from tracejit.schedule.fuse.outline import count_uses, with_bodies
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Branch, Buffer, Repeat, Stage, Step, all_steps
from tracejit.schedule.target import Target

# For each buffer that later steps read, the (axis, length) pairs that they never read beyond.
Needs = dict[Buffer, set[tuple[int, Expression]]]

_ARITHMETIC = ("add", "subtract", "multiply", "negative", "scale_both")


def limit_loops(steps: list[Step], target: Target) -> list[Step]:
    stages = (step for step in all_steps(steps) if isinstance(step, Stage))
    if not any(e.kind == "length" for stage in stages for e in stage.expressions):
        return steps
    return _limited(steps, count_uses(steps), target)[0]


def _limited(
    steps: Sequence[Step], uses: Counter[Buffer], target: Target
) -> tuple[list[Step], Needs]:
    local, needs, done = _local_buffers(steps, uses), Needs(), list[Step]()
    for step in reversed(steps):
        _forget(needs, step)
        if isinstance(step, Stage):
            wanted = needs.get(step.buffer, ()) if step.buffer in local else ()
            padding = _Padding(step, wanted, target)
            done += reversed(padding.stages())
            _narrow(needs, padding.needs())
        elif isinstance(step, Repeat | Branch):
            bodies = [_limited(body, uses, target) for body in step.bodies]
            for _, inner in bodies:
                _forget(inner, step)
                _narrow(needs, inner.items())
            _narrow(needs, [(step.control, set())] if step.control else ())
            done.append(with_bodies(step, [body for body, _ in bodies]))
        else:
            _narrow(needs, ((buffer, set()) for buffer in step.reads))
            done.append(step)
    return done[::-1], needs


def _local_buffers(steps: Sequence[Step], uses: Counter[Buffer]) -> set[Buffer]:
    """The temporaries that only these steps touch, and that carry nothing from an earlier pass."""
    own, first = count_uses(steps), dict[Buffer, Step | None]()
    for step in steps:
        for buffer in step.reads:
            first.setdefault(buffer, None)
        for buffer in step.writes:
            first.setdefault(buffer, step)
    return {
        buffer
        for buffer, step in first.items()
        if own[buffer] == uses[buffer] and buffer.home == "temporary" and not buffer.ring
        if isinstance(step, Stage) and _writes_all(step)
    }


def _writes_all(stage: Stage) -> bool:
    extents = tuple(index.extent for index in dict.fromkeys(stage.indices))
    is_new = stage.fresh or not stage.combine
    return is_new and extents == stage.buffer.shape and ex.is_true(stage.mask)


def _forget(needs: Needs, step: Step) -> None:
    """Drop the lengths that have another value before the step."""
    lengths = {n for pairs in needs.values() for _, n in pairs}
    changed = {*step.writes, step.counter if isinstance(step, Repeat) else None} if lengths else ()
    for n in lengths:
        if any((e.data if e.kind == "load" else e) in changed for e in ex.walk([n])):
            for pairs in needs.values():
                pairs -= {pair for pair in pairs if pair[1] is n}


def _narrow(needs: Needs, more: Iterable[tuple[Buffer, set[tuple[int, Expression]]]]) -> None:
    for buffer, pairs in more:
        needs[buffer] = needs.get(buffer, pairs) & pairs


class _Padding:
    """What a stage does where each of its `tests`, such as `v + 1 < n`, fails.

    It is `idle` there if those iterations can be skipped, and else may write one `fill`.
    """

    def __init__(
        self, stage: Stage, wanted: Collection[tuple[int, Expression]], target: Target
    ) -> None:
        self.stage, self.target = stage, target
        self.tests = [
            e
            for e in stage.expressions
            if ex.is_length_test(e) and e.operands[1].variables.isdisjoint(stage.variables)
        ]
        # A length is computed only where it was already, since a check may be what makes that safe.
        unread = [
            ex.apply("less", stage.indices[axis], n)
            for axis, n in sorted(wanted, key=lambda pair: (pair[0], pair[1].serial))
            if n in stage.expressions
        ]
        tests = [t for t in dict.fromkeys([*self.tests, *unread]) if self._variable_of(t)]
        self.idle = [t for t in tests if self._is_idle(t, t in unread)]
        cut = set(map(self._variable_of, self.idle))
        fills = {t: self._fill(t) for t in tests if self._variable_of(t) not in cut}
        self.fill = next(filter(None, fills.values()), None)
        self.filled = [t for t, fill in fills.items() if fill and fill is self.fill]

    def stages(self) -> list[Stage]:
        stage = self.stage
        inner = self._within(stage, [*self.idle, *self.filled])
        if not self.fill:
            return [inner]
        if stage.buffer not in stage.reads:
            return [self._within(replace(stage, value=self.fill), self.idle), inner]
        outside = ex.apply("invert", ex.both(*self.filled))
        padding = replace(stage, value=self.fill, mask=ex.both(stage.mask, outside))
        return [inner, self._within(padding, self.idle)]

    def needs(self) -> Iterable[tuple[Buffer, set[tuple[int, Expression]]]]:
        """For each load, the lengths that it is not used beyond."""
        for load in self.stage.loads:
            places = list(enumerate(load.operands[:-1]))
            pairs = {
                (axis, test.operands[1])
                for test in (*self.idle, *self.tests)
                for axis, index in places
                if index is test.operands[0]
                and (test in self.idle or (load.data, axis, index) not in self._still_read[test])
            }
            yield load.data, pairs

    @cached_property
    def _still_read(self) -> dict[Expression, set[tuple[Buffer, int, Expression]]]:
        return {
            test: {
                (load.data, axis, index)
                for load in _given(self.stage, [test], False).loads
                for axis, index in enumerate(load.operands[:-1])
            }
            for test in self.tests
        }

    def _variable_of(self, test: Expression) -> Expression | None:
        """The one long loop that the test holds in the first part of."""
        moving = test.variables.intersection(self.stage.variables)
        if len(moving) != 1:
            return None
        (v,) = moving
        return (
            v if ex.slope(test.operands[0], v) == 1 and v.extent > self.target.short_axis else None
        )

    def _is_idle(self, test: Expression, is_unread: bool) -> bool:
        stage = self.stage
        if is_unread and not (stage.reverse and stage.running is self._variable_of(test)):
            return True
        outside = _given(stage, [test], False)
        if outside.mask.kind == "constant" and not outside.mask.data:
            return True
        if not stage.combine:
            return outside.value is ex.load(stage.buffer, outside.indices)
        value = _folded(outside.value)
        if value.kind != "constant" or value.data != stage.identity:
            return False
        return is_unread if stage.running else not stage.fresh or self._is_summed(test)

    def _is_summed(self, test: Expression) -> bool:
        return self._variable_of(test) in self.stage.reduced

    def _fill(self, test: Expression) -> Expression | None:
        stage = self.stage
        if stage.combine or not _writes_all(stage):
            return None
        value = _given(stage, [test], False).value
        return value if value.kind == "constant" else None

    def _within(self, stage: Stage, tests: Sequence[Expression]) -> Stage:
        """The stage for just the iterations where all the tests hold."""
        stops: dict[Expression, Expression] = {}
        for test in tests:
            v, (index, n) = self._variable_of(test), test.operands
            assert v
            stop = ex.affine([(n, 1), (index, -1), (v, 1)])
            stops[v] = ex.apply("minimum", stops.get(v, ex.size(v.extent)), stop)
        limits = tuple((v, stops[v]) for v in stage.variables if v in stops)
        return replace(_given(stage, tests, True), limits=limits) if tests else stage


def _given(stage: Stage, tests: Collection[Expression], holds: bool) -> Stage:
    answer = ex.constant(holds, BOOL)
    return stage.with_roots(ex.transform(stage.roots, lambda e: answer if e in tests else None))


def _folded(value: Expression) -> Expression:
    """With arithmetic on constants done, as in a product of two paddings."""

    def fold(e: Expression) -> Expression | None:
        if e.kind not in _ARITHMETIC or any(x.kind != "constant" for x in e.operands):
            return None
        with np.errstate(all="ignore"):
            number = SCALAR_FUNCTIONS[e.kind].evaluate(*[x.data for x in e.operands])
        return ex.constant(number, e.dtype)

    return ex.transform([value], fold)[0]
