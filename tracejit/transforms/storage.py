"""Rematerialisation for tapes: which values of a loop body to store, and which to recompute.

This is a minimum cut: each value is an edge as wide as its bytes, and every path from what cannot
be recomputed to what is needed must cross a stored value.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Slice, Update
from tracejit.ops.prefixes import Prefix, is_padded
from tracejit.ops.reductions import Cumulative
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, Transpose
from tracejit.transforms.minimum_cut import SINK, SOURCE, UNLIMITED, sink_side

COSTLY = 8  # the cost of a division; scalar functions from here on are worth storing
TINY = 16  # elements; an array this small lives in registers
VIEWS = (Broadcast, Constant, Iota, Reshape, Slice, Transpose)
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
    bundles: Mapping[Hashable, tuple[int, Sequence[Value]]] | None = None,
) -> list[Hashable]:
    """The values to store, and the keys of the bundles to buy. Of equal choices, the latest.

    `free` values are at hand anyway. A bundle has a price in bytes, and provides its values.
    """
    bundles = bundles or {}
    provider = {x: key for key, (_, values) in bundles.items() for x in values}
    prices: dict[Hashable, int] = {}
    sources: dict[Hashable, Sequence[Hashable] | None] = {}
    pending: list[Hashable] = list(needed)
    while pending:
        item = pending.pop()
        if item in prices or item in free:
            continue
        if not isinstance(item, Value):
            prices[item], sources[item] = bundles[item][0], None
            continue
        prices[item] = size_in_bytes([item])
        if item in provider:
            sources[item] = [provider[item]]
        else:
            sources[item] = item.node.inputs if item.node and may_recompute(item.node) else None
        pending.extend(sources[item] or ())
    if not prices:
        return []

    # After the source and the sink, item k enters at 2k + 2 and leaves at 2k + 3.
    entry = {item: 2 * k + 2 for k, item in enumerate(prices)}
    unit = 1 + 2 * sum(prices.values()) // UNLIMITED
    edges = {(entry[x] + 1, SINK): UNLIMITED for x in needed if x in entry}
    for item, vertex in entry.items():
        edges[vertex, vertex + 1] = max(1, prices[item] // unit)
        before = sources[item]
        starts = [SOURCE] if before is None else [entry[x] + 1 for x in before if x in entry]
        edges.update({(start, vertex): UNLIMITED for start in starts})
    drains = sink_side(edges, 2 * len(entry) + 2)
    return [item for item, vertex in entry.items() if vertex + 1 in drains and vertex not in drains]
