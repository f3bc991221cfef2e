"""Code motion for loops: invariants, dead carries, and the order of loads and stores.

Each takes a graph and gives an equivalent one, and serves before differentiation and after it.
None changes the order of the user's own additions, or of effects.
"""

from tracejit.transforms.loops.motion.invariants import hoist_invariants
from tracejit.transforms.loops.motion.ordering import read_before_writing
from tracejit.transforms.loops.motion.shifts import share_shifted_stacks
from tracejit.transforms.loops.motion.unused import drop_unused

__all__ = [
    "drop_unused",
    "hoist_invariants",
    "read_before_writing",
    "share_shifted_stacks",
]
