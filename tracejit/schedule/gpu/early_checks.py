"""Moves the checks of indices ahead of a graph's work, so that the host need not wait for that.

Fused with the gather that they guard, they would be known only when it had ended. Apart, the
indices are read twice, and the device is still busy with the call when the host returns from it.
"""

from tracejit.ir import Graph, Node
from tracejit.ir.graph import live_nodes
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.indexing import Scatter
from tracejit.ops.library import Library
from tracejit.ops.reductions import Cumulative
from tracejit.schedule.gpu.target import GpuTarget


def split_off_checks(graph: Graph, target: GpuTarget) -> list[Graph]:
    """Graphs of the same inputs, to run in turn. The last gives the results.

    It is split only if all its checks can go, since the host would wait for any other anyway.
    """
    checks = [node for node in graph.nodes if node.operation.has_effect]
    sizes = (value.size for node in graph.nodes for value in node.outputs)
    if not checks or max(sizes, default=0) < target.early_check_elements:
        return [graph]
    early, _ = live_nodes(graph.nodes, ())
    if not all(map(_is_cheap, early)):
        return [graph]
    late, _ = live_nodes([node for node in graph.nodes if node not in checks], graph.outputs)
    return [Graph(graph.inputs, early, ()), Graph(graph.inputs, late, graph.outputs)]


def _is_cheap(node: Node) -> bool:
    operation = node.operation
    if operation.has_effect:
        return isinstance(operation, Check)
    is_heavy = isinstance(operation, Library | Contract | Scatter | Cumulative)
    on_integers = all(value.dtype.kind in "biu" for value in (*node.inputs, *node.outputs))
    return on_integers and not is_heavy and not operation.subgraphs
