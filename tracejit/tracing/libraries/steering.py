"""Refuses a real call whose course depended on a differentiated value.

A solver that calls the user's function may get tracers back, through a closure or an attribute.
Arithmetic on them is traced, and turning them into floats is refused. But a solver that only
compares them, as a bisection does, leaves nothing but guards: its answer is a constant that is
right for this call, with a derivative of zero that is wrong.
"""

from collections.abc import Iterable

from tracejit.ir import Node, Value
from tracejit.ops.checks import Check
from tracejit.ops.elementwise import Map
from tracejit.tracing.core.state import GuardMiss, Trace


def is_steered_by_derivative(trace: Trace, nodes: Iterable[Node]) -> bool:
    """Whether a guard among `nodes` tests something that was computed from such a value."""
    pending = [x for node in nodes if _is_guard(node) for x in node.inputs]
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if _is_differentiated(trace, value):
            return True
        if value not in seen:
            seen.add(value)
            pending += _operands(trace, value)
    return False


def _is_differentiated(trace: Trace, value: Value) -> bool:
    """The inputs of an open subgraph stand for outer values where its derivative may be wanted."""
    is_input = value in trace.contents.aliases and value not in trace.out_of_scope
    return is_input and value.dtype.kind in "fc"


def _is_guard(node: Node) -> bool:
    return isinstance(node.operation, Check) and node.operation.error is GuardMiss


def _operands(trace: Trace, value: Value) -> Iterable[Value]:
    if value.node is None:
        return [trace.contents.aliases[value]] if value in trace.contents.aliases else []
    operation = value.node.operation
    is_stopped = isinstance(operation, Map) and operation.name == "stop_gradient"
    return () if is_stopped else value.node.inputs
