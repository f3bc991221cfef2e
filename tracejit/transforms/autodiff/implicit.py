"""The derivatives of a `Root`: where `F(x, p) = 0`, `dx = -solve(dF/dx, dF/dp @ dp)`.

The rules evaluate `F` at the root's own result, so their derivatives are right in turn.
"""

from collections.abc import Callable

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Node, Value, build_graph, current_builder, emit, inline, replay
from tracejit.ops.calls import CustomJvp
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import Root, Solve
from tracejit.ops.primitive import Flags, Tangents, Values, is_differentiable
from tracejit.ops.scalars.arithmetic import where
from tracejit.transforms.autodiff.forward import instantiate, jvp, jvp_rule
from tracejit.transforms.autodiff.reverse import Pullback, Tape, accumulate_each, vjp_rule
from tracejit.transforms.batching import batch_node, one_by_one
from tracejit.transforms.flags import only
from tracejit.transforms.subgraphs import without_effects


@jvp_rule.register
def _root_jvp(
    root: Root, node: Node, inputs: Values, tangents: Tangents
) -> tuple[Values, Tangents]:
    (x,) = replay(node, inputs)
    point, residual = [x, *inputs[2:]], without_effects(root.residual)
    (change,) = instantiate(*jvp(residual, point, [None, *tangents[2:]]))
    with current_builder().on_behalf_of(node, derived=True):
        solve, holds = _linearised(root, residual, point, inputs[1])
        moved = -Term(solve(change, False))
        return [x], [(moved + _doubt(holds, tangents[2:]).astype(x.dtype)).value]


@vjp_rule.register
def _root_vjp(root: Root, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    (x,) = replay(node, inputs)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        assert cotangents[0]
        point, residual = [x, *inputs[2:]], without_effects(root.residual)
        solve, holds = _linearised(root, residual, point, inputs[1])
        adjoint = solve(where(holds, -Term(cotangents[0]), 0).value, True)
        terms = Tape(residual, point, [False, *wanted[2:]]).backward([adjoint])
        doubt = _doubt(holds, cotangents)
        doubts = [ops.broadcast(doubt.astype(y.dtype).value, y.shape) for y in inputs]
        sums = accumulate_each(only(doubts[2:], wanted[2:]), terms[1:])
        return accumulate_each(totals, [None, None, *sums])

    return [x], pullback


@batch_node.register
def _batch_root(root: Root, node: Node, inputs: Values, batched: Flags) -> tuple[Values, Flags]:
    return one_by_one(node, inputs, batched)


def _linearised(root: Root, residual: Graph, point: Values, reach: Value) -> tuple[Solve, Term]:
    """The solver, and whether the point is a solution."""
    solve, holds = root.inverter(residual, point), Term(reach) >= 0
    if root.is_tested:
        holds &= is_within(solve(inline(residual, point)[0], False), reach)
    return solve, holds


def _doubt(holds: Term, seeds: Tangents) -> Term:
    """Zero at a solution. Elsewhere NaN, even if the residual is flat, unless no seed moves."""
    factor = where(holds, Term(ops.constant(0.0)), np.nan)
    parts = [(factor * Term(x).astype(float)).value for x in seeds if x]
    totals = [Term(ops.reduce("add", x, range(x.ndim))) for x in parts]
    return sum(totals, Term(ops.constant(0.0)))


def is_within(x: Value, limit: Value) -> Term:
    near = abs(Term(x)).astype(limit.dtype) <= Term(limit)
    return Term(ops.reduce("bitwise_and", near.value, range(x.ndim)))


def at_stationary_point(
    name: str, graph: Graph, point: Values, holds: Callable[..., Term] | None = None
) -> Value:
    """The one result of `graph`, which is known to have no slope in its first input.

    So a first derivative needs none of that input. It is NaN unless `holds(*point)`.
    """
    count, types = len(point), [x.type for x in point]

    def rule(*inputs: Value) -> Values:
        tangents = only(inputs[count:], list(map(is_differentiable, point)))
        results, changes = jvp(without_effects(graph), inputs[:count], [None, *tangents[1:]])
        change = Term(instantiate(results, changes)[0])
        if holds:
            change = change * where(holds(*inputs[:count]), change.like(1), np.nan)
        return [results[0], change.value]

    return emit(CustomJvp(graph, name, count, build_graph(rule, types * 2)), *point)[0]
