"""Dead code elimination across loops and branches: their carries, results and operands."""

from dataclasses import replace

from tracejit.ir import Graph, Node, Operation, Value
from tracejit.ir.graph import renamed
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.calls import Checkpoint
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.primitive import Flags
from tracejit.transforms.dependence import needed
from tracejit.transforms.flags import select


def drop_unused(graph: Graph) -> Graph:
    return _restrict(graph, [True] * len(graph.inputs), [True] * len(graph.outputs))


def _restrict(graph: Graph, takes: Flags, gives: Flags) -> Graph:
    """The graph from the flagged inputs to the flagged outputs, which need no other input."""
    live, plan = set(select(graph.outputs, gives)), []
    for node in reversed(graph.nodes):
        results = [x in live for x in node.outputs]
        if any(results) or node.operation.has_effect:
            operands = needed(node, results)
            live.update(select(node.inputs, operands))
            plan.append((node, operands, results))

    nodes: list[Node] = []
    new: dict[Value, Value] = {}
    for node, operands, results in reversed(plan):
        kept = renamed(select(node.inputs, operands), new)
        operation, given = _narrow(node.operation, operands, results)
        if operation == node.operation:
            nodes.append(node.reading(kept))
        else:
            nodes.append(Node(operation, kept, node.source, node.derived))
        new.update(zip(select(node.outputs, given), nodes[-1].outputs, strict=True))
    if all(takes) and all(gives) and tuple(nodes) == graph.nodes:
        return graph
    inputs, outputs = select(graph.inputs, takes), select(graph.outputs, gives)
    return Graph(tuple(inputs), tuple(nodes), renamed(outputs, new))


def _narrow(operation: Operation, operands: Flags, results: Flags) -> tuple[Operation, Flags]:
    """The operation on the flagged operands, and which of its results it still gives."""
    match operation:
        case Scan(body, _, carries):
            carried, scanned, _ = operation.parts(operands)
            results = [*carried, *results[carries:]]
            body = _restrict(body, operands, results)
            narrow = replace(operation, body=body, carries=sum(carried), sequences=sum(scanned))
            return narrow, results
        case While(body):
            results = operands[1 : 1 + len(results)]
            return While(_restrict(body, operands[1:], [True, *results])), results
        case Checkpoint(body):
            return replace(operation, body=_restrict(body, operands, results)), results
        case Cond():
            arms = [_restrict(arm, operands[1:], results) for arm in operation.subgraphs]
            return Cond(*arms), results
    return map_subgraphs(operation, drop_unused), [True] * len(results)
