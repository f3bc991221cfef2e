"""The derivative that a solution gains where its rate jumps, at a time that the parameters move.

If the rate goes from `before` to `after` as a gap `g` passes zero, the state's derivative gains
`(after - before) * dg / (dg/dt)`. Error control has made the step across a jump very short, so its
two ends stand for the two sides. The derivative is NaN where the gap is not known, or where the
solution slides along its zero. So is any second derivative across a jump that moves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Builder, Graph, Node, Value, inline
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Convert, Term, call
from tracejit.ops.primitive import Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import Surrogate, differentiated_as
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.kinks.survey import all_nodes, name_of
from tracejit.transforms.autodiff.kinks.switches import Switches
from tracejit.transforms.autodiff.zeros import settled
from tracejit.transforms.subgraphs import dependents

_TESTS = ("less", "less_equal", "greater", "greater_equal")
_SIGNS = ("sign", "signbit", "heaviside")
_QUOTIENTS = ("floor_divide", "remainder", "fmod")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_SMOOTH = 4  # times what its slopes explain: anything that moves further in a step has jumped


@dataclass(frozen=True)
class FirstOrder(Surrogate):
    """Takes `(zero, term, spoiler)`. Its slope is `term`'s, and the slope of that `spoiler`'s."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        one = differentiated_as(ops.full(result.shape, 1, result.dtype), arguments[1])
        return tangents[0] and (Term(tangents[0]) * Term(one)).value


class Jumps(NamedTuple):
    """`graph` takes what the rate does. It gives the rate, the gaps, the side of zero or the stair
    that each is on, and the sum of all that a switch inside a loop or a branch may depend on."""

    graph: Graph

    @classmethod
    def of(cls, rate: Graph) -> "Jumps | None":
        moving, switches, seen = dependents(rate.inputs[:2], rate.nodes), Switches({}), set()
        nodes = [node for node in rate.nodes if not moving.isdisjoint(node.inputs)]
        hiding = [x for x in nodes if any(map(_is_switch, _inner_nodes(x)))]
        with Builder() as builder:
            builder.inputs, builder.nodes = list(rate.inputs), list(rate.nodes)
            gaps, stairs = [], []
            for node in filter(_is_switch, nodes):
                gap, stair = _gap_of(node)
                switch = switches.of(gap.value)
                if (
                    switch
                    and (key := (switch.key, name_of(node) in (*_TESTS, *_SIGNS))) not in seen
                ):
                    seen.add(key)
                    gaps.append(ops.reshape(gap.astype(float).value, (gap.value.size,)))
                    stairs.append(ops.reshape(stair.astype(float).value, (gap.value.size,)))
            if not (gaps or hiding):
                return None
            operands = (Term(x) for node in hiding for x in node.inputs if x.dtype.kind == "f")
            hidden = sum((_total(x.astype(float)) for x in operands), Term(ops.constant(0.0)))
            none = ops.constant([0.0])
            joined = [ops.concatenate([*parts, none], 0) for parts in (gaps, stairs)]
        return cls(builder.finish([rate.outputs[0], *joined, hidden.value])[0])

    def across(self, start: Values, end: Values, outer: Values) -> Value:
        """The state at the end of a step. `start` and `end` are each a time and a state."""
        (before, gaps, stairs, hidden), (bend, speed) = self._at(start, outer)
        (after, later, next_stairs, _), (next_bend, next_speed) = self._at(end, outer)
        h = _fixed(abs(Term(end[0]) - Term(start[0])))

        def leaps(old: Term, new: Term, slope: Term, next_slope: Term) -> Term:
            explained = _SMOOTH * h * call("maximum", abs(slope), abs(next_slope))
            return abs(new - old) > explained + 1e-12 * abs(old)

        has_jumped = _total(leaps(before, after, bend, next_bend).astype(float)) > 0
        passed = stairs.differs(next_stairs) & ~leaps(gaps, later, speed, next_speed)

        def corrected() -> Values:
            count, dtype = _total(passed.astype(float)), before.dtype
            slides = _total((passed & (speed * next_speed <= 0)).astype(float)) > 0
            doubt = where((count > 1) | slides, np.nan, count.like(1))
            lead = _total(where(passed, gaps, 0) / where(passed, speed, 1)) * doubt
            lead += where(count.equals(0), hidden, 0) * where(count.equals(0), np.nan, count)
            term = _fixed(after - before) * lead.astype(dtype)
            spoiler = np.nan * (lead.astype(dtype) + _total(after + before + Term(start[1])))
            zero = ops.zeros(term.value.type)
            change = FirstOrder()(zero, term.value, ops.broadcast(spoiler.value, zero.shape))
            return [ops.apply("add", end[1], change)]

        return cond(has_jumped.value, corrected, lambda: [end[1]])[0]

    def _at(self, point: Values, outer: Values) -> tuple[list[Term], list[Term]]:
        """The graph's results, and how fast the first two change along the solution."""
        results = inline(self.graph, [*point, *outer])
        fixed = [ops.apply("stop_gradient", x) for x in (*point, *outer)]
        along = [ops.constant(1.0), ops.apply("stop_gradient", results[0]), *[None] * len(outer)]
        slopes = instantiate(*jvp(self.graph, fixed, along))[:2]
        return list(map(Term, results)), [_fixed(Term(settled(x))) for x in slopes]


def _is_switch(node: Node) -> bool:
    if not node.inputs or node.inputs[0].dtype.kind != "f" or node.derived:
        return False
    is_cut = isinstance(node.operation, Convert) and node.outputs[0].dtype.kind in "iu"
    return is_cut or name_of(node) in (*_TESTS, *_SIGNS, *_QUOTIENTS, *_ROUNDINGS, "copysign")


def _inner_nodes(node: Node) -> Iterator[Node]:
    for graph in node.operation.subgraphs:
        yield from all_nodes(graph)


def _gap_of(node: Node) -> tuple[Term, Term]:
    """What moves smoothly, and a number that changes where the node's result jumps."""
    name, inputs = name_of(node), list(map(Term, node.inputs))
    if name in _TESTS:
        return inputs[0] - inputs[1], Term(node.outputs[0])
    if name in (*_SIGNS, "copysign"):
        gap = inputs[name == "copysign"]
        return gap, gap > 0
    if name in _QUOTIENTS:
        return inputs[0] / inputs[1], call("floor", inputs[0] / inputs[1])
    return inputs[0], Term(node.outputs[0])


def _fixed(x: Term) -> Term:
    return call("stop_gradient", x)


def _total(x: Term) -> Term:
    return Term(ops.reduce("add", x.value, range(x.value.ndim)))
