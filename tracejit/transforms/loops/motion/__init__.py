"""Passes over the interfaces of loops and branches, and over what runs inside a loop or outside.

Each takes a graph and gives an equivalent one, and serves before differentiation and after it.
None changes the order of the user's own additions, or of effects.
"""

from tracejit.ir import Graph
from tracejit.transforms.loops.motion.distribution import distribute
from tracejit.transforms.loops.motion.invariants import hoist_invariants
from tracejit.transforms.loops.motion.ordering import read_before_writing
from tracejit.transforms.loops.motion.shifts import share_shifted_stacks
from tracejit.transforms.loops.motion.unused import drop_unused

__all__ = ["drop_unused", "move_work", "read_before_writing", "share_shifted_stacks"]


def move_work(graph: Graph) -> Graph:
    """The graph with as little left in its loops as pays."""
    # Distribution leaves loops that only add up terms, and invariants that it made vary.
    for step in (hoist_invariants, drop_unused, distribute, hoist_invariants, drop_unused):
        graph = step(graph)
    return graph
