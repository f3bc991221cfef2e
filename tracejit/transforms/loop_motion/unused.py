"""Drops the carries, results and operands of loops and branches that nothing needs."""

from dataclasses import replace

from tracejit.ir import Graph, Node, Operation, Value, build_graph, current_builder, emit
from tracejit.ops.calls import Checkpoint
from tracejit.ops.control import Cond, Scan, While, split
from tracejit.ops.primitive import Flags, Values
from tracejit.transforms.dependence import (
    needed,
)
from tracejit.transforms.subgraphs import emit_changed, select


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

    def body(*inputs: Value) -> Values:
        values = dict(zip(select(graph.inputs, takes), inputs, strict=True))
        for node, operands, results in reversed(plan):
            kept = [values[x] for x in select(node.inputs, operands)]
            if isinstance(node.operation, Scan | While | Cond | Checkpoint):
                operation, outputs = _narrow(node, operands, results)
                with current_builder().on_behalf_of(node):
                    values.update(zip(outputs, emit(operation, *kept), strict=True))
            else:
                values.update(zip(node.outputs, emit_changed(node, kept, drop_unused), strict=True))
        return [values[x] for x in select(graph.outputs, gives)]

    return build_graph(body, [x.type for x in select(graph.inputs, takes)])


def _narrow(node: Node, operands: Flags, results: Flags) -> tuple[Operation, list[Value]]:
    """The operation on the flagged operands, and which of the node's outputs it still gives."""
    operation = node.operation
    if isinstance(operation, Scan):
        carried, scanned, _ = split(operands, operation.carries, operation.sequences)
        results = [*carried, *results[operation.carries :]]
        body = _restrict(operation.body, operands, results)
        operation = replace(operation, body=body, carries=sum(carried), sequences=sum(scanned))
    elif isinstance(operation, While):
        results = operands[1 : 1 + len(results)]
        operation = While(_restrict(operation.body, operands[1:], [True, *results]))
    elif isinstance(operation, Checkpoint):
        operation = replace(operation, body=_restrict(operation.body, operands, results))
    else:
        operation = Cond(*[_restrict(arm, operands[1:], results) for arm in operation.subgraphs])
    return operation, select(node.outputs, results)
