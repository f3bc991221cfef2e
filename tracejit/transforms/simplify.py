"""Simplifies a graph without changing what the user's arithmetic gives."""

from tracejit.ir import Graph


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same input and output types."""
    return graph.pruned()
