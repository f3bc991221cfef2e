"""How many operations a graph with loops runs, roughly: too many to unroll or to interpret?"""

from collections.abc import Iterable

from tracejit.ir import Graph, Node, Operation
from tracejit.ops.control import Scan, While

LONG = 20_000  # operations
_UNKNOWN = 64  # passes of a loop whose count only the data tell


def work(graph: Graph) -> int:
    return sum(work_of(node.operation) for node in graph.nodes)


def work_of(operation: Operation) -> int:
    inner = sum(map(work, operation.subgraphs))
    if isinstance(operation, Scan) and operation.is_exact:
        return 1 + operation.length * inner
    return 1 + (_UNKNOWN if isinstance(operation, Scan | While) else 1) * inner


def has_loop(nodes: Iterable[Node]) -> bool:
    return any(
        isinstance(node.operation, Scan | While)
        or any(has_loop(graph.nodes) for graph in node.operation.subgraphs)
        for node in nodes
    )
