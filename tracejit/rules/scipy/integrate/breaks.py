"""The places where an integrand jumps, if the parameters move them.

Each is a root of its switch's gap. As it moves, the integral gains the height of the jump. That is
NaN if there are too many, or for a jump whose switch lies inside a loop, with no known gap.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value, build_graph, inline
from tracejit.ops.control import cond, scan
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import root
from tracejit.ops.primitive import INDEX, Flags, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.integrate.adaptive import MOST_BREAKS, Accuracy, switching_places
from tracejit.rules.scipy.integrate.switches import Gaps
from tracejit.rules.scipy.solving import REAL, Closure, hosted
from tracejit.transforms.autodiff.jacobians.systems import Dense, inverter_of
from tracejit.transforms.dependence import reached


class Breaks(NamedTuple):
    """`places` takes `inputs`, which start with the integrand's outer values. Spare rows are 0."""

    places: Graph
    inputs: Values
    gains: Value


def breaks_of(
    integrand: Closure, limits: Values, moves: Flags, accuracy: Accuracy
) -> Breaks | None:
    is_derivative = any(node.derived for node in integrand.graph.nodes)  # so a kink is a jump
    gaps, outer = Gaps.of(integrand.graph, 1, is_derivative), integrand.outer
    if not gaps:
        return None
    graph, (_, is_moved, _, is_hidden) = gaps.graph, reached(gaps.graph, [False, *moves])
    if not (is_moved or is_hidden):
        return None

    def run(given: Sequence[Any]) -> list[Any]:
        function, sizes, stairs, a, b = given
        found, has_others = switching_places(function, sizes, stairs, a, b, accuracy)
        is_known = len(found) <= MOST_BREAKS and not (is_hidden and has_others)
        rows: list[Any] = [(*sides, changed.argmax(), changed.sum()) for *sides, changed in found]
        rows = [*rows[:MOST_BREAKS], *[(0, 0, -1, 0)] * (MOST_BREAKS - len(rows))]
        *columns, counts = map(np.array, zip(*rows, strict=True))
        return [*columns, np.where(is_known & (counts < 2), 1.0, np.nan)]

    def result(k: int) -> Closure:
        return Closure.of(lambda x: inline(graph, [x, *outer])[k], REAL)

    types = [ArrayType((MOST_BREAKS,), np.dtype(x)) for x in (float, float, INDEX, float)]
    left, right, which, doubts = hosted(
        "an integral", run, [integrand, result(1), result(2), *limits], types
    )

    def places(*inputs: Value) -> Values:
        *outer, left, which = inputs

        def place(x: Value, k: Value) -> Values:
            gap = Closure.of(lambda x: ops.gather(inline(graph, [x, *outer])[1], [0], [k]), REAL)
            return [root("a jump", x, ops.constant(0.0), *gap, inverter_of(Dense()))]

        found = _where_used(place, which, [left, which], REAL)
        hidden = Term(inline(graph, [ops.constant(1.0), *outer])[3])
        spare = where(Term(which) < 0, hidden, 0)  # these rows gain zero, or NaN
        return [differentiated_as(found, (Term(found) + spare).value)]

    def gain(place: Value, *sides: Value) -> Values:
        before, after = (Term(integrand(differentiated_as(x, place))) for x in sides)
        return [(before - after).value]

    inputs = [*outer, left, which]
    moving = build_graph(places, [x.type for x in inputs])
    gains = _where_used(gain, which, [*inline(moving, inputs), left, right], integrand.result)
    factors = where(Term(limits[0]) <= Term(limits[1]), Term(doubts), -Term(doubts))
    factors = Term(ops.reshape(factors.value, (MOST_BREAKS, *[1] * (gains.ndim - 1))))
    signed = where(factors.equals(factors), Term(gains) * factors.astype(gains.dtype), np.nan)
    return Breaks(moving, inputs, signed.value)


def _where_used(function: Any, which: Value, rows: Values, result: ArrayType) -> Value:
    def step(_: Values, row: Values) -> tuple[Values, Values]:
        is_used = (Term(row[0]) >= 0).value
        return [], cond(is_used, lambda: function(*row[1:]), lambda: [ops.zeros(result)])

    return scan(step, [], [which, *rows], MOST_BREAKS)[1][0]
