"""Graphs that the user holds: named inputs and outputs around the IR that every transform uses.

Reading order: `program` (what a graph is made of), `graph`, `tracing`, then `backward`.
"""

from tracejit.graph.graph import Graph, from_ir
from tracejit.graph.plotting import plot_graph
from tracejit.graph.tracing import trace

__all__ = ["Graph", "from_ir", "plot_graph", "trace"]
