"""Chooses what a forward pass hands to its backward pass: a minimum cut between the two.

The backward pass needs some values that do not depend on its seeds. Each is either handed over,
at the cost of its bytes, or computed again from others. Products, library calls and loops are
computed again only where nothing after them can be handed over.
"""

from collections.abc import Collection, Container, Iterable

from tracejit.ir import Node, Value
from tracejit.ops.contraction import Contract
from tracejit.ops.library import Library
from tracejit.transforms.minimum_cut import SINK, SOURCE, UNLIMITED, sink_side
from tracejit.transforms.storage import size_in_bytes

# Capacities are 32-bit. Bytes are scaled so that each tier outweighs the whole of the one before.
_ALL_BYTES = 2**19
_REPEAT = 2**20
_OVERHEAD = 256  # bytes that an array costs by being one more to pass


def needed_nodes(roots: Iterable[Value], known: Container[Value]) -> dict[Node, None]:
    """The nodes that compute `roots`, given the `known` values."""
    nodes: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value.node and value not in known and value.node not in nodes:
            nodes[value.node] = None
            pending += value.node.inputs
    return nodes


def choose_residuals(
    roots: Collection[Value],
    forward: Collection[Node],
    seeds: Iterable[Value],
    free: Container[Value],
    allowed: Container[Value] | None,
) -> list[Value]:
    """Values from which, with `seeds`, the `roots` follow. `free` ones are returned anyway."""
    nodes, late = needed_nodes(roots, ()), set(seeds)
    used = dict.fromkeys([*(x for node in nodes for x in node.inputs), *roots])
    late.update(_descendants(late, nodes))
    early = [value for value in used if value not in late]
    # A value is two vertices, made and received: the edge between them is cut to hand it over.
    made = {value: 2 + 2 * k for k, value in enumerate(early)}
    costs = {x: 0 if x in free else size_in_bytes([x]) + _OVERHEAD for x in early}
    scale = min(1, _ALL_BYTES / max(sum(costs.values()), 1))
    edges = {}
    for value, vertex in made.items():
        is_allowed = allowed is None or value in allowed
        edges[vertex, vertex + 1] = 1 + round(costs[value] * scale) if is_allowed else UNLIMITED
        node = value.node
        if node is None:
            edges[SOURCE, vertex] = UNLIMITED
            continue
        edges.update({(made[x] + 1, vertex): UNLIMITED for x in node.inputs})
        if node in forward and _is_costly(node):
            edges[SOURCE, vertex] = _REPEAT
    users = [node for node in nodes if not late.isdisjoint(node.outputs)]
    for value in (*roots, *(x for node in users for x in node.inputs)):
        if value in made:
            edges[made[value] + 1, SINK] = UNLIMITED
    after = sink_side(edges, 2 + 2 * len(early))
    return [x for x in reversed(early) if made[x] + 1 in after and made[x] not in after]


def _is_costly(node: Node) -> bool:
    operation = node.operation
    return isinstance(operation, Contract | Library) or bool(operation.subgraphs)


def _descendants(values: Iterable[Value], nodes: Iterable[Node]) -> set[Value]:
    readers: dict[Value, list[Node]] = {}
    for node in nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    found: set[Value] = set()
    pending = list(values)
    while pending:
        for node in readers.pop(pending.pop(), ()):
            found.update(node.outputs)
            pending += node.outputs
    return found
