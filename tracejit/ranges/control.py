"""Ranges inside loops and branches, and of their results.

A loop is not iterated to a fixed point. One look at its body, with the carries unknown, finds how
far each can move in a pass and where it can land. Its value in any pass follows from those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracejit.ir import Graph, Node, Value
from tracejit.ops.control import Cond, Scan, Trips, While
from tracejit.ranges.forms import Form, Interval, between, limits, negated, now
from tracejit.ranges.integers import Outcome, either, maximum, minimum, narrowed
from tracejit.ranges.values import Elements, ValueRanges, is_tracked

_MOST_PASSES = 2**61  # of a while loop: at a nanosecond each, they take seventy years


class Motion(NamedTuple):
    """What a pass does to an integer carry.

    step     What it adds, modulo the dtype's range, if the next value is made from the last.
    landing  Where the next value lies, and `going_on` where it does if another pass follows.
    """

    step: Interval | None
    landing: Interval
    going_on: Interval


class Ranges(ValueRanges):
    """The analysis. A pass walks a graph in order, calls `assume` for each check that it leaves
    behind, and goes into subgraphs by `in_loop` and `in_arm`."""

    @contextmanager
    def in_graph(self, graph: Graph, inputs: Sequence[Any] = ()) -> Iterator[None]:
        """Inside a closed graph, given what `lookup` says of its inputs, if anything."""
        outer, self._known = self._known, {}
        try:
            with self.scope():
                for value, found in zip(graph.inputs, inputs, strict=False):
                    if isinstance(found, Elements) and not value.shape:  # a row of a sequence
                        found = found.shared + Form.unknown(found.own)
                    if found is not None:
                        self.bind(value, found)
                yield
        finally:
            self._known = outer

    @contextmanager
    def in_arm(self, branch: Cond, operands: Sequence[Value], taken: bool) -> Iterator[None]:
        test, inputs = self.claim(operands[0]), self._found(operands[1:])
        with self.in_graph(branch.if_true if taken else branch.if_false, inputs):
            self.assume(test if taken else negated(test))
            yield

    @contextmanager
    def in_loop(
        self, loop: Scan | While, operands: Sequence[Value], motions: dict[int, Motion]
    ) -> Iterator[None]:
        """In any one pass. `motions` may be empty, and then no carry is known."""
        carries = carries_of(loop, operands)
        found = self._found(operands[1:])
        self.lookup(operands[0])
        with self.scope():
            if isinstance(loop, While):
                self.assume(self.claim(operands[0]))
                index, done = [], Form.unknown(Interval(0, _MOST_PASSES))
            else:
                count = self.count_of(loop, operands[0])
                index = [self.index_below(count)]
                done = count - 1 - index[0] if loop.reverse else index[0]
            found[: len(carries)] = [None] * len(carries)
            for k, motion in motions.items():
                reach = self.bounds(carries[k]).hull(motion.going_on)
                found[k] = self._after(carries[k], motion.step, done, reach)
            with self.in_graph(loop.body, [*index, *found]):
                yield

    def index_below(self, count: Form) -> Form:
        """The index of a loop with this count, in a scope that holds only its body."""
        self.assume(count - 1)
        index = Form.unknown(Interval(0, max(self.interval(count).high - 1, 0)))
        self.assume(count - 1 - index)
        return index

    def motions(self, loop: Scan | While, operands: Sequence[Value]) -> dict[int, Motion]:
        """By their position among the carries, for those that are single integers."""
        body, first = loop.body, int(isinstance(loop, Scan))
        chosen = [k for k, x in enumerate(carries_of(loop, operands)) if _is_integer(x)]
        if not chosen:
            return {}
        following, motions = body.outputs[1 - first :], {}
        with self.in_loop(loop, operands, {}):
            for k in chosen:
                before = self.form(body.inputs[first + k])
                moved = self.form(following[k]) - before
                is_relative = before.terms[0][0] not in dict(moved.terms)
                landing = self.bounds(following[k])
                motions[k] = Motion(self.interval(moved) if is_relative else None, landing, landing)
            if isinstance(loop, While):
                self.assume(self.claim(body.outputs[0]))
                for k in chosen:
                    motions[k] = motions[k]._replace(going_on=self.bounds(following[k]))
        return motions

    def _found(self, values: Sequence[Value]) -> list[Any]:
        return [self.lookup(x) if is_tracked(x) else None for x in values]

    def count_of(self, loop: Scan, count: Value) -> Form:
        """The number of passes, unless it is negative."""
        if loop.is_exact:
            return Form(loop.length)
        given = self.number(count)
        return minimum(self, given, Form(loop.length)) if loop.trips is Trips.BOUNDED else given

    def _after(self, start: Value, step: Interval | None, passes: Form, reach: Interval) -> Form:
        """A carry after some passes, where it is known to lie in `reach`."""
        if step and step.low == step.high:
            return narrowed(self, self.form(start) + passes * step.low, reach, start.dtype)
        if step and (span := step.times(self.interval(passes))).within(limits(start.dtype)):
            moved = Form.unknown(span)
            self.assume(moved - passes * step.low)
            self.assume(passes * step.high - moved)
            if self.holds(between(self.form(start) + moved, limits(start.dtype))):
                return narrowed(self, self.form(start) + moved, reach, start.dtype)
        return Form.unknown(reach)

    def _visit(self, node: Node) -> None:
        operation, results = node.operation, {}
        if isinstance(operation, Scan | While):
            results = self._results_of_loop(operation, node.inputs)
        elif isinstance(operation, Cond):
            results = self._results_of_branch(operation, node.inputs)
        elif not operation.subgraphs:
            super()._visit(node)
            return
        for k, value in enumerate(node.outputs):
            if is_tracked(value):
                self.bind(value, results.get(k))

    def _results_of_loop(self, loop: Scan | While, operands: Sequence[Value]) -> dict[int, Form]:
        if isinstance(loop, While):
            passes = Form.unknown(Interval(0, _MOST_PASSES))
            runs = self.holds(self.claim(operands[0]))
        else:
            passes = maximum(self, self.count_of(loop, operands[0]), Form())
            runs = self.holds(passes - 1)
        results, carries = {}, carries_of(loop, operands)
        for k, (step, landing, _) in self.motions(loop, operands).items():
            reach = landing if runs else landing.hull(self.bounds(carries[k]))
            results[k] = self._after(carries[k], step, passes, reach)
        return results

    def _results_of_branch(self, branch: Cond, operands: Sequence[Value]) -> dict[int, Form]:
        chosen = [k for k, x in enumerate(branch.if_true.outputs) if _is_integer(x)]
        since, arms = now(), []
        for taken, arm in zip((True, False), branch.subgraphs, strict=True):
            with self.in_arm(branch, operands, taken):
                arms.append([self._outcome(arm.outputs[k], since) for k in chosen])
        dtypes = [branch.if_true.outputs[k].dtype for k in chosen]
        found = zip(chosen, zip(*arms, strict=True), dtypes, strict=True)
        return {k: either(self, outcomes, dtype) for k, outcomes, dtype in found}

    def _outcome(self, value: Value, since: int) -> Outcome:
        form = self.form(value)
        outer = form.older_than(since)
        return Outcome(outer + Form.unknown(self.interval(form - outer)), self.bounds(value))


def carries_of(loop: Scan | While, operands: Sequence[Value]) -> Sequence[Value]:
    return operands[
        1 : 1 + (loop.carries if isinstance(loop, Scan) else len(loop.body.outputs) - 1)
    ]


def _is_integer(value: Value) -> bool:
    return not value.shape and value.dtype.kind in "iu"
