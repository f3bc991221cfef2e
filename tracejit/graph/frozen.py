"""Refuses the derivative of a param from which Python computed some of a graph's constants.

`linalg.ldl(w)` has no rule, so it runs while tracing, and the graph holds its result with a check
that `w` is unchanged. The chain rule would miss that path from `w`.
"""

from dataclasses import dataclass

from tracejit.ir import Graph, Value, build_graph, inline
from tracejit.ops.primitive import Tangents, Values, is_differentiable
from tracejit.ops.surrogates import Surrogate
from tracejit.tracing.core.refusal import refuse


@dataclass(frozen=True)
class Frozen(Surrogate):
    """Takes `(result, result, param)`. It has the derivative of `result`, and none in `param`."""

    name: str

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if tangents[1]:
            refuse(
                f"differentiates a graph with respect to `{self.name}`, whose contents went to"
                " Python or to a library function with no rule while it was traced",
                f"Name `{self.name}` in no_grad, or give that function a rule with"
                " tracejit.custom_vjp.",
            )
        return tangents[0]


def without_derivative(graph: Graph, position: int, name: str) -> Graph:
    """The same graph, with no derivative for its input at `position`."""

    def body(*inputs: Value) -> list[Value]:
        outputs, frozen = inline(graph, inputs), Frozen(name)
        return [frozen(x, x, inputs[position]) if is_differentiable(x) else x for x in outputs]

    return build_graph(body, [value.type for value in graph.inputs])
