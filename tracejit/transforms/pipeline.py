"""The passes that a traced graph goes through, before differentiation and after it."""

from tracejit.ir import Graph
from tracejit.transforms.calls import inline_calls
from tracejit.transforms.long_sums import widen_long_sums
from tracejit.transforms.loops.motion import (
    drop_unused,
    move_work,
    read_before_writing,
    share_shifted_stacks,
)
from tracejit.transforms.loops.reroll import reroll
from tracejit.transforms.simplify import simplify
from tracejit.transforms.subgraphs import has_subgraphs


def prepare(graph: Graph) -> tuple[Graph, list[str]]:
    """A graph as traced, made ready to differentiate, and notes on loops that stay unrolled."""
    graph, notes = reroll(graph)
    return move_work(graph) if has_subgraphs(graph) else graph, notes


def finish(graph: Graph) -> Graph:
    """The graph as a back end takes it: with no calls, and not to be differentiated again."""
    if not has_subgraphs(graph):
        return widen_long_sums(simplify(graph))
    for step in (
        inline_calls,
        drop_unused,
        simplify,
        move_work,
        simplify,
        widen_long_sums,
        share_shifted_stacks,
        drop_unused,
        read_before_writing,
    ):
        graph = step(graph)
    return graph
