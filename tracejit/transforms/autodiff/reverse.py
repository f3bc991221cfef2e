"""Reverse mode: emits a graph's nodes, then their transposed derivatives in the opposite order.

Both halves are ordinary IR in the open builder, so the result can be differentiated again.
"""

from collections.abc import Callable, Container
from functools import singledispatch

from tracejit.ir import Graph, Node, Value, current_builder, replay, verifier
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values, accumulate, is_differentiable
from tracejit.transforms.dependence import passes_derivative

# Takes the outputs' cotangents and the inputs' totals so far, and gives the inputs' new totals.
# A loop or branch adds into the totals that it is given, so that it costs only what it touches.
Pullback = Callable[[Tangents, Tangents], Tangents]
Rule = Callable[[Primitive, Node, Values, Flags], tuple[Values, Pullback]]


@singledispatch
def vjp_rule(
    primitive: Primitive, node: Node, inputs: Values, wanted: Flags
) -> tuple[Values, Pullback]:
    """Emit one node, and return its outputs and its pullback. Control flow registers its own."""
    outputs = replay(node, inputs)

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        return accumulate_each(totals, primitive.vjp(inputs, outputs, cotangents, wanted))

    return outputs, pullback


def accumulate_each(totals: Tangents, terms: Tangents) -> list[Value | None]:
    return [accumulate(total, term) for total, term in zip(totals, terms, strict=True)]


class Tape:
    """The forward half of `graph`, emitted on `inputs`, ready to be run backward.

    The nodes in `always` get their `rule` and its pullback even if no derivative reaches them.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Values,
        wanted: Flags,
        rule: Rule = vjp_rule,
        always: Container[Node | None] = (),
    ) -> None:
        builder = current_builder()
        self.values = values = dict(zip(graph.inputs, inputs, strict=True))
        active = {value for value, want in zip(graph.inputs, wanted, strict=True) if want}
        self._graph, self._active, self._always = graph, active, always
        self._steps: list[tuple[Node, Pullback]] = []
        for node in graph.nodes:
            operands = [values[value] for value in node.inputs]
            flags = [value in active for value in node.inputs]
            results: Values
            is_active = any(flags) and any(map(passes_derivative, node.outputs))
            if is_active or node in always:
                assert isinstance(node.operation, Primitive)
                with builder.on_behalf_of(node):
                    results, pullback = rule(node.operation, node, operands, flags)
                if verifier.enabled:
                    verifier.verify_rule("vjp rule", node, results, [x.type for x in node.outputs])
                self._steps.append((node, pullback))
                active.update(filter(is_differentiable, node.outputs if is_active else ()))
            else:
                results = replay(node, operands)
            values.update(zip(node.outputs, results, strict=True))
        self.outputs = [values[value] for value in graph.outputs]

    def backward(self, cotangents: Tangents, initial: Tangents = ()) -> list[Value | None]:
        """Each input's cotangent, given the outputs'. They are added onto `initial`, if given."""
        builder, graph = current_builder(), self._graph
        totals = dict(zip(graph.inputs, initial, strict=False))
        for value, cotangent in zip(graph.outputs, cotangents, strict=True):
            if value in self._active:
                totals[value] = accumulate(totals.get(value), cotangent)
        for node, pullback in reversed(self._steps):
            incoming = [totals.pop(value, None) for value in node.outputs]
            if any(incoming) or node in self._always:
                so_far = [totals.pop(value, None) for value in node.inputs]
                with builder.on_behalf_of(node, derived=True):
                    sums = pullback(incoming, so_far)
                    if verifier.enabled:
                        verifier.verify_rule("pullback", node, sums, [x.type for x in node.inputs])
                    for value, total in zip(node.inputs, sums, strict=True):
                        totals[value] = accumulate(totals.get(value), total)
        return [totals.get(value) for value in graph.inputs]
