"""Rewrites a graph so that, in its derivative code, structural zeros beat infinity and NaN.

Each float gets a *motion*, an array that says which elements move: see `motion`. Motions travel
through loops and branches as tangents do, so forward mode carries them.
"""

from collections.abc import Sequence

from tracejit import ops
from tracejit.ir import Graph, Node, Value, build_graph, current_builder
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Map, Term, call
from tracejit.ops.primitive import Primitive, Tangents, Values, is_differentiable
from tracejit.ops.scalars.arithmetic import where
from tracejit.transforms.autodiff.forward import carrying, jvp, jvp_rule
from tracejit.transforms.autodiff.zeros.marks import (
    IsStill,
    Mark,
    Settled,
    Vanishing,
    Varying,
    starts_motion,
)
from tracejit.transforms.autodiff.zeros.motion import Operand, as_motion, motions_of
from tracejit.transforms.subgraphs import contains

_PRODUCTS = Map("multiply"), Map("divide")


def with_structural_zeros(graph: Graph) -> Graph:
    """The graph must hold no calls. The result has no marks."""
    if not contains(graph, Settled):
        return graph

    def body(*inputs: Value) -> Values:
        with carrying(_with_motions):
            return jvp(graph, inputs, [None] * len(inputs))[0]

    return build_graph(body, [x.type for x in graph.inputs])


def _with_motions(node: Node, inputs: Values, motions: Tangents) -> tuple[Values, Tangents]:
    operation, builder = node.operation, current_builder()
    if operation.subgraphs:
        assert isinstance(operation, Primitive)
        if starts_motion(node):  # then any carry may come to move
            pairs = zip(inputs, motions, strict=True)
            motions = [m or ops.zeros(x.type) if is_differentiable(x) else None for x, m in pairs]
        with builder.on_behalf_of(node):
            return jvp_rule(operation, node, inputs, motions)
    if isinstance(operation, IsStill):
        is_still = Operand(inputs[0], motions[0]).level.equals(0)
        return [ops.broadcast(is_still.value, inputs[0].shape)], [None]
    if isinstance(operation, Vanishing):
        pair = inputs[1], motions[1]
        value, motion = (x and ops.apply("where", inputs[0], 0, x) for x in pair)
        return [value or inputs[1]], [motion]
    if isinstance(operation, Mark):
        outputs = inputs
    else:  # no longer derivative code, so that no product is rearranged
        is_derived = node.derived and operation not in _PRODUCTS
        outputs = builder.append(operation, tuple(inputs), node.source, is_derived)
    if not any(map(is_differentiable, outputs)):
        return outputs, [None] * len(outputs)
    with builder.on_behalf_of(node):
        builder.derived = False
        if isinstance(operation, Varying):
            return outputs, [as_motion(~call("isinf", Term(inputs[0])), inputs[0])]
        factors = list(map(Operand, inputs, motions))
        if node.derived:
            outputs = [_with_zeros(operation, factors, x) for x in outputs]
        return outputs, motions_of(operation, factors, outputs)


def _with_zeros(operation: object, factors: Sequence[Operand], plain: Value) -> Value:
    if isinstance(operation, Contract):
        return _contracted(operation, factors[0], factors[1], plain)
    if operation not in _PRODUCTS:
        return plain
    x, y = factors
    vanishes = y.term.equals(0) if operation == Map("multiply") else call("isinf", y.term)
    cancelled = (x.term.equals(0) & x.outweighs(y)) | (vanishes & y.outweighs(x))
    return where(cancelled, 0, Term(plain)).value


def _contracted(contract: Contract, a: Operand, b: Operand, plain: Value) -> Value:
    """The sum of the finite terms, wherever all the others have a structural zero for a factor."""
    finite = [call("isfinite", x.term) for x in (a, b)]
    clean = contract(*[where(ok, x.term, 0).value for ok, x in zip(finite, (a, b), strict=True)])
    wild = [(~ok).astype(plain.dtype).value for ok in finite]
    spoilt = Term(contract(wild[0], b.counts())) + Term(contract(a.counts(), wild[1]))
    return where(spoilt.equals(0), Term(clean), Term(plain)).value
