"""Whole derivatives, as the front ends ask for them: either mode, between its two marks."""

from tracejit.ir import Graph, Value, run_passes
from tracejit.ops.primitive import Flags, Tangents, Values
from tracejit.transforms.autodiff.control import final_rule
from tracejit.transforms.autodiff.forward import jvp, present
from tracejit.transforms.autodiff.repeated_values import jvp_by_reverse, needs_reverse, record
from tracejit.transforms.autodiff.reverse import vjp_rule
from tracejit.transforms.autodiff.zeros import mark_coincidences, mark_exposed, settled, varying


class Gradients:
    """Emits `graph` on `inputs`. Each `backward` then gives the cotangents of the wanted inputs."""

    def __init__(
        self,
        graph: Graph,
        inputs: Values,
        wanted: Flags,
        is_final: bool = False,
        defer: bool = False,
    ) -> None:
        graph = _for_exact_points(graph)
        rule = final_rule(graph) if is_final else vjp_rule
        self._tape = record(graph, varying(inputs, wanted), wanted, rule, defer)
        self.outputs = self._tape.outputs

    def backward(self, cotangents: Tangents) -> list[Value | None]:
        return list(map(settled, self._tape.backward(cotangents)))


def directional_derivatives(
    graph: Graph, inputs: Values, tangents: Tangents, count: int, defer: bool
) -> tuple[Values, Tangents]:
    """The outputs, and the tangents of the first `count`."""
    graph, inputs = _for_exact_points(graph), varying(inputs, present(tangents))
    if needs_reverse(graph):
        outputs, changes = jvp_by_reverse(graph, inputs, tangents, count, defer)
    else:
        outputs, changes = jvp(graph, inputs, tangents)
    return outputs, list(map(settled, changes[:count]))


def _for_exact_points(graph: Graph) -> Graph:
    return run_passes(graph, [mark_coincidences, mark_exposed])
