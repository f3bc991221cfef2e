"""Marks where an overflow or an underflow makes the user's own result infinite.

`1 / (1 + exp(1000))` is flat, as it seems. `log(1 + exp(1000))` seems flat only because its value
is wrong, so its slope must not come out as 0.
"""

from dataclasses import dataclass

from tracejit.ir import Graph, Node, Value, replay
from tracejit.ops.elementwise import Map, Term, call
from tracejit.ops.primitive import Values, is_differentiable
from tracejit.ops.shapes import uniform_value
from tracejit.transforms.autodiff.zeros.marks import Mark
from tracejit.transforms.subgraphs import dependents, rebuild, replace_nodes

OVERFLOW = ("cosh", "exp", "exp2", "expm1", "power", "sinh")
UNDERFLOW = ("erfc", "exp", "exp2", "expit", "expit_complement", "ndtr", "power")
_LOGARITHMS = ("arccosh", "arcsinh", "log", "log10", "log1p", "log2")


@dataclass(frozen=True)
class Exposed(Mark):
    """The operand of a logarithm, or else a divisor. Where it is lost, it counts as moving."""

    is_divisor: bool = False

    def is_lost(self, x: Term) -> Term:
        return x.equals(0) if self.is_divisor else x.equals(0) | call("isinf", x)


def mark_exposed(graph: Graph, is_inner: bool = False) -> Graph:
    graph = replace_nodes(graph, lambda inner: mark_exposed(inner, True))
    roots = [x for node in graph.nodes if _may_saturate(node) for x in node.outputs]
    reached = dependents([*roots, *graph.inputs * is_inner], graph.nodes)
    chosen = {
        node
        for node in graph.nodes
        if _name(node) in (*_LOGARITHMS, "divide", "reciprocal") and not node.derived
        if node.inputs[-1] in reached and is_differentiable(node.inputs[-1])
    }

    def marked(node: Node, inputs: Values, _: dict[Value, Value]) -> Values:
        mark = Exposed(is_divisor=_name(node) not in _LOGARITHMS)
        return replay(node, [*inputs[:-1], mark(inputs[-1])])

    return rebuild(graph, chosen, marked)


def _name(node: Node) -> str | None:
    return node.operation.name if isinstance(node.operation, Map) else None


def _may_saturate(node: Node) -> bool:
    if _name(node) == "power":
        return uniform_value(node.inputs[1]) is None
    return _name(node) in (*OVERFLOW, *UNDERFLOW) or bool(node.operation.subgraphs)
