"""Uses range analysis to take out what a C programmer would not have written.

    for j in range(i + 1, 100):         for k in range(99 - i), at most 99 times:
        check(-100 <= j < 100)              x[i + 1 + k]
        x[j + 100 if j < 0 else j]      n = n + 99 - i
        n += 1

Checks that cannot fail go, and so do choices and branches that are decided. An integer with one
possible value becomes a constant, and a counter a function of its loop's index. A run-time count
gets a static bound. A new value equals the old one wherever control reaches it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import Builder, Graph, Node, Value, emit, inline
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond, Scan, Trips
from tracejit.ops.elementwise import Map, apply, convert
from tracejit.ops.primitive import Values, producer
from tracejit.ops.shapes import Constant, broadcast, constant
from tracejit.ranges.forms import Form, Interval, limits
from tracejit.ranges.walking import RangeRewriter

# A larger bound comes from a dtype's limits, and is of no use for sizing a tape.
_LARGEST_BOUND = 2**30


def use_ranges(graph: Graph) -> Graph:
    return _Simplifier()(graph)


class _Simplifier(RangeRewriter):
    def operand(self, old: Value, new: Value) -> Value:
        if old.shape or old.dtype.kind not in "biu" or producer(new, Constant):
            return new
        if old.dtype.kind == "b":
            known = self.ranges.decide(self.ranges.claim(old))
            return new if known is None else constant(known)
        low, high = self.ranges.exact(self.ranges.form(old), old.dtype).rough()
        is_fixed = low == high and Interval(low, high).within(limits(old.dtype))
        return constant(low, old.dtype) if is_fixed else new

    def replacement(self, node: Node, operands: Values) -> Values | None:
        operation = node.operation
        if isinstance(operation, Check):
            return [] if _truth(operands[0]) else None
        if isinstance(operation, Cond) and (taken := _truth(operands[0])) is not None:
            return inline(self.arm(node, taken), operands[1:])
        if isinstance(operation, Scan):
            return self._loop(operation, node, operands)
        if isinstance(operation, Map) and (result := self._function(operation, node, operands)):
            return [broadcast(result, node.outputs[0].shape)]
        return None

    def _function(self, function: Map, node: Node, operands: Values) -> Value | None:
        name, ranges = function.name, self.ranges
        if name == "where":
            known = _truth(operands[0])
            if known is None and operands[0].shape and operands[1].dtype.kind in "iu":
                known = ranges.decide(ranges.claim(node.inputs[0]))
            return None if known is None else operands[2 - known]
        if operands[0].dtype.kind == "b" and name in ("bitwise_and", "bitwise_or"):
            for one, other in (operands, operands[::-1]):
                if _truth(one) is (name == "bitwise_and"):
                    return other
        if operands[0].dtype.kind not in "iu" or not node.outputs[0].size:
            return None
        if name in ("maximum", "minimum"):
            x, y = map(ranges.number, node.inputs)
            for k, lead in enumerate((x - y, y - x)):
                if ranges.holds(lead):
                    return operands[k if name == "maximum" else 1 - k]
        if name == "remainder":
            x, y = map(ranges.number, node.inputs)
            return self._remainder(x, y, *operands)
        if name == "floor_divide":
            x, y = map(ranges.number, node.inputs)
            if y.terms and ranges.holds(x) and ranges.holds(y - 1):
                return apply("truncate_divide", *operands)
        return None

    def _remainder(self, x: Form, y: Form, top: Value, bottom: Value) -> Value | None:
        """A neighbour on a ring, such as `(i + 1) % n`, needs no division."""
        holds = self.ranges.holds
        if not holds(y - 1):
            return None
        is_natural, is_below = holds(x), holds(y - 1 - x)
        if is_natural and is_below:
            return top
        if top.shape:  # the scheduler follows these by itself, and loads whole vectors by them
            return None
        if is_natural and holds(y * 2 - 1 - x):
            return apply("where", apply("less", top, bottom), top, apply("subtract", top, bottom))
        if is_below and holds(x + y):
            return apply("where", apply("less", top, 0), apply("add", top, bottom), top)
        return None

    def _loop(self, loop: Scan, node: Node, operands: Values) -> Values:
        ranges = self.ranges
        motions = ranges.motions(loop, node.inputs)
        with ranges.in_loop(loop, node.inputs, motions):
            body = self.rewritten(loop.body)
        loop = self._bounded(replace(loop, body=body), node.inputs[0])
        steps = {k: step.low for k, (step, _, _) in motions.items() if step and step[0] == step[1]}
        steps = {k: step for k, step in steps.items() if body.inputs[1 + k] is not body.outputs[k]}
        if loop.is_exact:
            operands = [constant(loop.length, operands[0].dtype), *operands[1:]]
        return _without_counters(loop, operands, steps) if steps else emit(loop, *operands)

    def _bounded(self, loop: Scan, count: Value) -> Scan:
        """Sequences and stacked results fix a loop's length, so only one with none gets another."""
        if loop.is_exact:
            return loop
        low, high = (max(end, 0) for end in self.ranges.bounds(count))
        if loop.trips is Trips.BOUNDED:
            low, high = min(low, loop.length), min(high, loop.length)
        if loop.sequences or len(loop.body.outputs) > loop.carries:
            return replace(loop, trips=Trips.EXACT) if low == high == loop.length else loop
        if low == high or high <= _LARGEST_BOUND:
            return replace(loop, length=high, trips=Trips.EXACT if low == high else Trips.BOUNDED)
        return loop


def _truth(value: Value) -> bool | None:
    known = producer(value, Constant)
    return bool(known.array) if known and not value.shape else None


def _without_counters(loop: Scan, operands: Values, steps: dict[int, int]) -> Values:
    """Emit the loop with the carries that go by fixed `steps` left as they start."""
    count = apply("maximum", operands[0], 0)
    if loop.trips is Trips.BOUNDED:
        count = apply("minimum", count, loop.length)

    def advanced(carries: Sequence[Value], passes: Value) -> list[Value]:
        return [_advanced(x, passes, steps[k]) if k in steps else x for k, x in enumerate(carries)]

    with Builder() as builder:
        index, *inputs = [builder.add_input(x.type) for x in loop.body.inputs]
        passes = builder.add_input(count.type)
        done = apply("subtract", apply("subtract", passes, 1), index) if loop.reverse else index
        outputs = inline(loop.body, [index, *advanced(inputs, done)])
    body = builder.finish([inputs[k] if k in steps else x for k, x in enumerate(outputs)])[0]
    results = emit(replace(loop, body=body), *operands, count)
    return advanced([operands[1 + k] if k in steps else x for k, x in enumerate(results)], count)


def _advanced(start: Value, passes: Value, step: int) -> Value:
    if not step:
        return start
    wrapped = convert(constant(step % 2**64, "u8"), start.dtype)
    moved = convert(passes, start.dtype)
    return apply("add", start, moved if step == 1 else apply("multiply", moved, wrapped))
