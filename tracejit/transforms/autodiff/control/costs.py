"""Guesses that weigh taping a value against computing it again.

Work is in the unit of `ScalarFunction.cost`. One such unit takes about as long as one byte of tape
on its way to memory and back, so a taped float64 costs as much as a division.
"""

import math

from tracejit.ir import Graph, Node
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan, Trips, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather
from tracejit.ops.library import Library
from tracejit.transforms.storage import VIEWS, WRITES

CACHED_TAPE = 2**19  # bytes
LONG_TAPE = 2**23  # bytes; a shorter tape stays in some cache
_VECTOR_BYTES = 48  # between the widths of today's processors, since no target is known yet
_LEAST_WORK = 6  # of a pass, which waits for the one before
_UNKNOWN_PASSES = 8  # too low a guess wastes a constant factor, and too high a one a whole array


def sure_passes(loop: Scan | While) -> int:
    """A low guess at the passes of one run, over which a copy of an array is spread."""
    if isinstance(loop, While) or loop.trips is Trips.UNBOUNDED:
        return _UNKNOWN_PASSES
    return max(1, loop.length if loop.is_exact else min(loop.length, _UNKNOWN_PASSES))


def likely_passes(loop: Scan | While) -> float:
    bounded = isinstance(loop, Scan) and loop.trips is Trips.BOUNDED
    return max(sure_passes(loop), loop.length / 2 if isinstance(loop, Scan) and bounded else 0)


def work_of(node: Node) -> float:
    operation = node.operation
    inner = [sum(map(work_of, graph.nodes)) for graph in operation.subgraphs]
    if isinstance(operation, Scan | While):
        return likely_passes(operation) * max(_LEAST_WORK, inner[0])
    if isinstance(operation, Library) or inner:
        return max(inner) if isinstance(operation, Cond) else math.inf
    if isinstance(operation, VIEWS):
        return 0
    touched = node.outputs if isinstance(operation, Gather) else (*node.inputs, *node.outputs)
    widest = node.inputs[1] if isinstance(operation, WRITES) else max(touched, key=lambda x: x.size)
    elements = widest.size
    if isinstance(operation, Contract):
        lengths = node.inputs[0].shape + node.inputs[1].shape
        elements = math.prod(
            dict(zip(operation.left + operation.right, lengths, strict=True)).values()
        )
    each = operation.function.cost if isinstance(operation, Map) else 1
    if each == 1 and elements == 1 and widest.dtype.kind != "f":
        return 0.25  # indices and tests, which mostly fold away
    return each * max(1, elements * max(4, widest.dtype.itemsize) / _VECTOR_BYTES)


def pays_to_run_again(body: Graph, taped: float, carried: int, passes: float) -> bool:
    """Whether a loop gains by storing its carries now and then, in place of its tape.

    One pass tapes `taped` bytes, and the carries take `carried`.
    """
    if not taped or taped * passes <= LONG_TAPE or max(taped, carried) > CACHED_TAPE:
        return False
    stored = 2 * carried * taped / CACHED_TAPE  # each state is copied twice
    return taped - stored > 1.5 * sum(map(work_of, body.nodes))
