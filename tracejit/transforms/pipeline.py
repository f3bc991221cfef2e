"""The passes that a traced graph goes through, before differentiation and after it."""

from tracejit.ir import Graph
from tracejit.transforms.calls import inline_calls
from tracejit.transforms.simplify import simplify


def prepare(graph: Graph) -> tuple[Graph, list[str]]:
    """A graph as traced, made ready to differentiate, and notes on loops that stay unrolled."""
    return graph, []


def finish(graph: Graph) -> Graph:
    """The graph as a back end takes it."""
    return simplify(inline_calls(graph))
