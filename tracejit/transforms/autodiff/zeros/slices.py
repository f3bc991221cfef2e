"""Reruns that need work from before their own graph: in a trace, and in a detached pullback."""

from collections.abc import Callable, Sequence

from tracejit import ops
from tracejit.ir import Builder, Graph, Node, Value, inline, replay
from tracejit.ops.primitive import Array, Values, is_differentiable, operands, producer
from tracejit.transforms.autodiff.zeros.marks import IsStill, Settled, Varying, starts_motion
from tracejit.transforms.subgraphs import contains, without_effects


def needs_rerun(node: Node, arrays: Sequence[Array]) -> bool:
    """Whether plain evaluation of one node, on these operands, may go wrong."""
    if isinstance(node.operation, Settled):
        return bool((arrays[0] != arrays[0]).any())
    return any(contains(graph, Settled) for graph in node.operation.subgraphs)


def slice_behind(
    targets: Values, sources: Callable[[Value], Values] = operands
) -> tuple[Graph, list[Value]]:
    """The graph that leads to `targets` from where derivatives start, and its operands.

    A value with no node may stand for another, which `sources` then gives.
    """
    ordered: dict[Value, None] = {}
    pending = list(targets)
    while pending:
        top = pending[-1]
        if missing := [x for x in sources(top) if x not in ordered and not producer(top, Varying)]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    copies: dict[Value, Value] = {}
    with Builder() as builder:
        for value in ordered:
            node, inputs = value.node, [copies.get(x, x) for x in sources(value)]
            reads_copy = inputs != list(sources(value))
            if node and value not in copies and (reads_copy or starts_motion(node)):
                copies.update(zip(node.outputs, replay(node, inputs), strict=True))
            elif reads_copy and not node:
                copies[value] = inputs[0]
    return builder.finish([copies.get(x, x) for x in targets])


def with_history(pullback: Graph, residuals: Values) -> tuple[Graph, list[Value]]:
    """A pullback that takes `residuals` last, made to run alone, and the residuals that it needs.

    Residuals do not say which of their zeros are structural, so a rerun computes them again. If
    that would call foreign code, none of their zeros is.
    """
    history, origins = slice_behind(residuals)
    history = without_effects(history)
    extra = [] if history.has_effect else [x for x in origins if x not in residuals]
    count = len(pullback.inputs) - len(residuals)
    with Builder() as builder:
        inputs = [builder.add_input(x.type) for x in (*pullback.inputs, *extra)]
        given = dict(zip([*residuals, *extra], inputs[count:], strict=True))
        again = None if history.has_effect else inline(history, [given[x] for x in origins])
        is_rerun = IsStill()(ops.constant(0.0))
        for k, result in enumerate(history.outputs):
            if result.node and is_differentiable(result):
                kept = inputs[count + k]
                inputs[count + k] = (
                    ops.apply("where", is_rerun, again[k], kept) if again else Varying()(kept)
                )
        outputs = inline(pullback, inputs[: len(pullback.inputs)])
    return builder.finish(outputs)[0], [*residuals, *extra]
