"""Rematerialisation for tapes: which values of a loop body to store, and which to recompute.

This is a minimum cut: each value is an edge as wide as its bytes, and every path from what cannot
be recomputed to what is needed must cross a stored value.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Slice, Update
from tracejit.ops.prefixes import Prefix, is_padded
from tracejit.ops.reductions import Cumulative
from tracejit.ops.shapes import Broadcast, Constant, Empty, Iota, Reshape, Transpose
from tracejit.transforms.minimum_cut import SINK, SOURCE, UNLIMITED, sink_side

COSTLY = 8  # the cost of a division; scalar functions from here on are worth storing
TINY = 16  # elements; an array this small lives in registers
VIEWS = (Broadcast, Constant, Empty, Iota, Reshape, Slice, Transpose)
WRITES = (Scatter, Update)


def size_in_bytes(values: Collection[Value]) -> int:
    return sum(x.size * x.dtype.itemsize for x in values)


def is_cheap(node: Node) -> bool:
    """Whether computing its result again takes about as long as loading it."""
    operation = node.operation
    if isinstance(operation, Map | Cumulative) and any(map(is_padded, node.inputs)):
        return True  # a tape would need room for its bound
    if isinstance(operation, Map):
        return operation.function.cost < COSTLY
    if isinstance(operation, WRITES):
        # Doing a write again copies the array, so it must be small, or mostly overwritten.
        return node.inputs[0].size <= TINY + 4 * node.inputs[1].size
    return isinstance(operation, (*VIEWS, Concatenate, Convert, Gather, Prefix))


def cheapest_cut(
    needed: Sequence[Value],
    free: Collection[Value],
    may_recompute: Callable[[Node], bool],
    discounts: Mapping[Value, float] | None = None,
    price_again: Callable[[Node], float | None] = lambda node: None,
) -> list[Value]:
    """The values to store. Of equal choices, the latest.

    `free` values are at hand anyway, and those in `discounts` cost that many bytes. A node that
    may not be recomputed for free may be at its `price_again`, in bytes, if it has one.
    """
    discounts = discounts or {}
    prices: dict[Value, float] = {}
    sources: dict[Value, Sequence[Value] | None] = {}
    tolls: dict[Value, float] = {}
    pending = list(needed)
    while pending:
        x = pending.pop()
        if x not in prices and x not in free:
            prices[x] = discounts.get(x, size_in_bytes([x]))
            sources[x] = x.node.inputs if x.node and may_recompute(x.node) else None
            if x.node and sources[x] is None and (toll := price_again(x.node)) is not None:
                sources[x], tolls[x] = x.node.inputs, toll
            pending.extend(sources[x] or ())
    if not prices:
        return []

    # After the source and the sink, value k enters at 2k + 2 and leaves at 2k + 3.
    entry = {x: 2 * k + 2 for k, x in enumerate(prices)}
    unit = max(1 / 16, 2 ** math.ceil(math.log2(1 + 2 * sum(prices.values()))) / UNLIMITED)
    edges = {(entry[x] + 1, SINK): UNLIMITED for x in needed if x in entry}
    for x, vertex in entry.items():
        edges[vertex, vertex + 1] = max(1, int(prices[x] / unit))
        before = sources[x]
        starts = [SOURCE] if before is None else [entry[y] + 1 for y in before if y in entry]
        edges.update({(start, vertex): UNLIMITED for start in starts})
    for x, toll in tolls.items():
        edges[SOURCE, entry[x]] = max(1, int(min(toll, prices[x]) / unit))
    drains = sink_side(edges, 2 * len(entry) + 2)
    return [x for x, vertex in entry.items() if vertex + 1 in drains and vertex not in drains]
