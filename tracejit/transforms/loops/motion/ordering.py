"""Schedules a loop body's reads of an array before the write to it, so the write is in place.

A back end writes in place only where nothing later reads the old array. Otherwise nodes keep their
order, and effects always do.
"""

import heapq
from collections import defaultdict
from itertools import pairwise

from tracejit.ir import Graph, Node, Value
from tracejit.ops.control import Scan, While
from tracejit.ops.primitive import Values
from tracejit.transforms.dependence import carry_count
from tracejit.transforms.storage import WRITES
from tracejit.transforms.subgraphs import replace_nodes


def read_before_writing(graph: Graph) -> Graph:
    def reorder(body: Graph) -> Graph:
        if any(x.size > 1 for node in body.nodes for x in _overwritten(node)):
            body = Graph(body.inputs, _ordered(body), body.outputs)
        return read_before_writing(body)

    return replace_nodes(graph, reorder)


def _overwritten(node: Node) -> Values:
    if isinstance(node.operation, Scan | While):
        return node.inputs[1:][: carry_count(node.operation)]
    return node.inputs[:1] if isinstance(node.operation, WRITES) else ()


def _ordered(graph: Graph) -> tuple[Node, ...]:
    nodes = graph.nodes
    position = {node: k for k, node in enumerate(nodes)}
    readers: dict[Value, set[int]] = defaultdict(set)
    for k, node in enumerate(nodes):
        for x in node.inputs:
            readers[x].add(k)
    must_follow = [{position[x.node] for x in node.inputs if x.node} for node in nodes]
    for first, second in pairwise(k for k, node in enumerate(nodes) if node.operation.has_effect):
        must_follow[second].add(first)
    should_follow = [
        {reader for x in _overwritten(node) if x.size > 1 for reader in readers[x]} - {k}
        for k, node in enumerate(nodes)
    ]
    followers = defaultdict(list)
    for k in range(len(nodes)):
        for earlier in must_follow[k] | should_follow[k]:
            followers[earlier].append(k)

    # A node that still waits for readers goes only when no other can: they may depend on it.
    ready = [(bool(should_follow[k]), k) for k in range(len(nodes)) if not must_follow[k]]
    heapq.heapify(ready)
    done: dict[int, Node] = {}
    while ready:
        _, k = heapq.heappop(ready)
        if k not in done:
            done[k] = nodes[k]
            for follower in followers[k]:
                must_follow[follower].discard(k)
                should_follow[follower].discard(k)
                if not must_follow[follower]:
                    heapq.heappush(ready, (bool(should_follow[follower]), follower))
    return tuple(done.values())
