"""Finds the arrays that a nest writes in place, and decides which to restore by undoing.

    for i in range(n):                          the backward half needs `x` as it was in pass i:
        x[i] = b[i] - sum(a[i, j] * x[j] ...)   n numbers if it tapes its reads, or a copy, and
                                                one if it tapes what the write replaced

A *chain* is the nodes that turn an input of a graph into an output, by writes alone. A link is a
scatter, an update, or a loop or branch with such a chain inside. Between links lie the *versions*.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tracejit.ir import Graph, Node, Value
from tracejit.ops.calls import Call
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.indexing import Gather, Slice
from tracejit.transforms.autodiff.control.costs import likely_passes
from tracejit.transforms.dependence import carry_count, carry_offsets
from tracejit.transforms.storage import WRITES, size_in_bytes

_UNDO_COST = 4  # bytes read that one overwritten byte is worth, since not all reads are needed


class Traffic(NamedTuple):
    """Bytes of one array, in one run of a graph."""

    read: float = 0
    written: float = 0


def pays_to_undo(body: Graph, versions: Sequence[Value], last_price: float) -> bool:
    """`last_price` is a pass's share in the cost of keeping the array that the loop leaves."""
    read, written = _uses(body).traffic(versions)
    return 0 < _UNDO_COST * (written + last_price) <= read and written > 0


def versions_of(graph: Graph, position: int) -> list[Value] | None:
    """Those of the chain that ends in this output, an input first, if there is such a chain."""
    return _uses(graph).versions(graph.outputs[position])


def carried_versions(loop: Scan | While, carry: int) -> list[Value] | None:
    first, skipped = carry_offsets(loop)
    versions = versions_of(loop.body, skipped + carry)
    return versions if versions and versions[0] is loop.body.inputs[first + carry] else None


class _Uses:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._versions: dict[Value, list[Value] | None] = {}

    @cached_property
    def _readers(self) -> dict[Value, list[tuple[Node, int]]]:
        readers = defaultdict(list)
        for node in self._nodes:
            for k, x in enumerate(node.inputs):
                readers[x].append((node, k))
        return readers

    def versions(self, last: Value) -> list[Value] | None:
        if last not in self._versions:
            self._versions[last] = self._find_versions(last)
        return self._versions[last]

    def _find_versions(self, last: Value) -> list[Value] | None:
        found = [last]
        while link := found[-1].node:
            position = _written_operand(link, link.outputs.index(found[-1]))
            if position is None:
                return None
            found.append(link.inputs[position])
            readers = [node for node, _ in self._readers[found[-1]]]
            if readers.index(link) != len(readers) - 1:  # the old array outlives the write
                return None
        # A custom rule may hand back its operand, which then outlives the write unseen.
        readers = [node for x in found for node, _ in self._readers[x]]
        return None if any(isinstance(x.operation, Call) for x in readers) else found[::-1]

    def traffic(self, versions: Sequence[Value]) -> Traffic:
        whole, links = size_in_bytes(versions[:1]), {x.node: x for x in versions[1:]}
        parts = [
            _traffic(node, k, node.outputs.index(links[node]) if node in links else None)
            for x in versions
            for node, k in self._readers[x]
        ]
        return Traffic(min(whole, sum(x.read for x in parts)), sum(x.written for x in parts))


_known_uses: WeakKeyDictionary[Graph, _Uses] = WeakKeyDictionary()


def _uses(graph: Graph) -> _Uses:
    if graph not in _known_uses:
        _known_uses[graph] = _Uses(graph)
    return _known_uses[graph]


def _written_operand(node: Node, result: int) -> int | None:
    """The position of the operand that writes alone turn into this result."""
    operation = node.operation
    if isinstance(operation, WRITES):
        return 0
    if isinstance(operation, Scan | While):
        is_chain = result < carry_count(operation) and carried_versions(operation, result)
        return 1 + result if is_chain else None
    if isinstance(operation, Cond):
        chains = [(arm, versions_of(arm, result)) for arm in operation.subgraphs]
        first, second = (versions and 1 + arm.inputs.index(versions[0]) for arm, versions in chains)
        return first if first and first == second else None
    return None


def _traffic(node: Node, position: int, result: int | None) -> Traffic:
    """What a node does to this operand. If it is a link, `result` is the next version."""
    operation, whole = node.operation, Traffic(size_in_bytes([node.inputs[position]]))
    if result is not None and isinstance(operation, WRITES):
        return Traffic(0, size_in_bytes(node.inputs[1:2]))
    if isinstance(operation, Gather | Slice) and position == 0:
        return Traffic(size_in_bytes(node.outputs))
    if isinstance(operation, Cond) and position:
        arms = [_inside(arm, position - 1, result) for arm in operation.subgraphs]
        return Traffic(max(x.read for x in arms), max(x.written for x in arms))
    if not isinstance(operation, Scan | While):
        return whole
    sequences = operation.sequences if isinstance(operation, Scan) else 0
    if result is None and position <= carry_count(operation) + sequences:
        return whole
    first, skipped = carry_offsets(operation)
    one = _inside(
        operation.body, position - 1 + first, None if result is None else skipped + result
    )
    return Traffic(*(x * likely_passes(operation) for x in one))


def _inside(graph: Graph, operand: int, result: int | None) -> Traffic:
    versions = None if result is None else versions_of(graph, result)
    return _uses(graph).traffic(versions or [graph.inputs[operand]])
