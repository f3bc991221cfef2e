"""Marks where a difference is zero for all arguments, as the diagonal of `x[:, None] - x` is.

The two operands are unfolded together through views and scalar functions. What remains are pairs
of arrays, whose elements must be one and the same, or else equal and still. Only a difference that
goes into a length is looked at, since it is the root of that which has an infinite slope.
"""

from collections.abc import Iterator
from functools import reduce
from operator import and_

from tracejit import ops
from tracejit.ir import Graph, Node, Value, replay
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Map, Term
from tracejit.ops.indexing import Gather, Slice
from tracejit.ops.primitive import Values, is_differentiable, operands, producer
from tracejit.ops.shapes import Broadcast, Constant, Reshape, Transpose
from tracejit.transforms.autodiff.zeros.marks import IsStill, Vanishing
from tracejit.transforms.subgraphs import rebuild, replace_nodes

_DEEPEST = 4  # scalar functions between a difference and its square, or what its operands share
_LONGEST = 8  # views in a row
_VIEWS = Broadcast, Gather, Reshape, Slice, Transpose
_EVEN = Map("absolute"), Map("fabs"), Map("hypot"), Map("power"), Map("square")
_SCALING = Map("divide"), Map("multiply")

# A value, and the views and broadcasts that it is seen through, innermost first.
Seen = tuple[Value, tuple[Node | tuple[int, ...], ...]]


def mark_coincidences(graph: Graph) -> Graph:
    graph = replace_nodes(graph, mark_coincidences)
    found = {}
    for node in graph.nodes:
        operation = node.operation
        is_product = operation == Map("multiply") or isinstance(operation, Contract)
        if operation in _EVEN or (is_product and node.inputs[0] is node.inputs[1]):
            for difference in (x for y in node.inputs for x in _differences_in(y, _DEEPEST)):
                left, right = difference.inputs
                pairs = _unfolded((left, ()), (right, ()), _DEEPEST)
                if any(_is_shared(*pair) for pair in pairs) and all(_may_meet(*x) for x in pairs):
                    found[difference] = pairs

    def marked(node: Node, inputs: Values, new: dict[Value, Value]) -> Values:
        (difference,) = replay(node, inputs)
        same = reduce(
            and_, [_agree(*pair, new) for pair in found[node]], Term(difference).equals(0)
        )
        return [Vanishing()(same.value, difference)]

    return rebuild(graph, found, marked)


def _differences_in(value: Value, depth: int) -> Iterator[Node]:
    node = _under_views((value, ()))[0].node
    if node and node.operation == Map("subtract") and is_differentiable(value):
        yield node
    elif node and depth and node.operation in _SCALING:
        for x in node.inputs:
            yield from _differences_in(x, depth - 1)


def _unfolded(left: Seen, right: Seen, depth: int) -> list[tuple[Seen, Seen]]:
    (a, views), (b, others) = left, right = _under_views(left), _under_views(right)
    function = producer(a, Map) or producer(a, Convert)
    if a is b or not (depth and function and b.node and b.node.operation == function):
        return [(left, right)]
    return [
        pair
        for x, y in zip(operands(a), operands(b), strict=True)
        for pair in _unfolded((x, (a.shape, *views)), (y, (b.shape, *others)), depth - 1)
    ]


def _under_views(seen: Seen) -> Seen:
    value, views = seen
    for _ in range(_LONGEST):
        node = value.node
        if not (node and isinstance(node.operation, _VIEWS)):
            break
        value, views = node.inputs[0], (node, *views)
    return value, views


def _is_shared(left: Seen, right: Seen) -> bool:
    return left[0] is right[0] and not producer(left[0], Constant)


def _may_meet(left: Seen, right: Seen) -> bool:
    """False for two different slices of one shape, as in a stencil: those are not worth a test."""
    nodes = [[x for x in views if isinstance(x, Node)] for _, views in (left, right)]
    steps = [[x.operation for x in each] for each in nodes]
    are_slices = all(x and set(map(type, x)) <= {Slice, Reshape} for x in steps)
    is_stencil = are_slices and nodes[0][-1].outputs[0].shape == nodes[1][-1].outputs[0].shape
    return left[0].dtype == right[0].dtype and not (is_stencil and steps[0] != steps[1])


def _agree(left: Seen, right: Seen, new: dict[Value, Value]) -> Term:
    def through(seen: Seen, value: Value) -> Term:
        for view in seen[1]:
            if isinstance(view, Node):
                (value,) = replay(view, [value, *(new.get(x, x) for x in view.inputs[1:])])
            else:
                value = ops.broadcast(value, view)
        return Term(value)

    x, y = (through(seen, new.get(seen[0], seen[0])) for seen in (left, right))
    if not is_differentiable(x.value):
        return x.equals(y)
    agree = x.equals(y) & Term(IsStill()(x.value)) & Term(IsStill()(y.value))
    if left[0] is right[0]:
        places = ops.reshape(ops.iota(left[0].size), left[0].shape)
        agree |= through(left, places).equals(through(right, places))
    return agree
