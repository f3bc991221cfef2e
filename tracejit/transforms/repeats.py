"""Merges equal subexpressions of a large graph before it is differentiated.

`simplify` merges them afterwards, but by then each copy has a backward pass of its own, on another
cotangent. A recursion that repeats its work, such as expansion by minors, shrinks many times over.
"""

from typing import Any

from tracejit.ir import Graph, Value
from tracejit.ir.graph import renamed
from tracejit.ops.shapes import Constant

_FEWEST_NODES = 1000


def merge_repeats(graph: Graph, most_kept: float) -> Graph:
    """The graph itself, unless no more than this share of its operations would be left."""
    if len(graph.nodes) < _FEWEST_NODES:
        return graph
    first: dict[Any, tuple[Value, ...]] = {}
    same: dict[Value, Value] = {}
    kept, count, merged = [], 0, 0
    for node in graph.nodes:
        operation, outputs = node.operation, node.outputs
        if not (operation.subgraphs or operation.has_effect):
            key = operation, renamed(node.inputs, same), node.derived
            outputs = first.setdefault(key, outputs)
        count += type(operation) is not Constant
        if outputs is not node.outputs:
            same.update(zip(node.outputs, outputs, strict=True))
            merged += type(operation) is not Constant
        else:
            kept.append(node)
    if count - merged > most_kept * count:
        return graph
    new: dict[Value, Value] = {}
    nodes = []
    for node in kept:
        nodes.append(node.reading(renamed(renamed(node.inputs, same), new)))
        new.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    return Graph(graph.inputs, tuple(nodes), renamed(renamed(graph.outputs, same), new))
