"""Traces the right-hand side of an ODE as SciPy would call it.

It may write to the state that it is given, and to arrays that it only uses as a workspace. It may
raise outside its domain, where a trial step can stray though the solution does not.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Graph, Node, Value, build_graph, inline, replay
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond, cond, share_operands
from tracejit.ops.indexing import Update
from tracejit.ops.primitive import Array, Flags, Values, is_differentiable
from tracejit.rules.scipy.solving import REAL
from tracejit.tracing.array import Cell, Flavour, wrap
from tracejit.tracing.control.subgraphs import trace_subgraph
from tracejit.tracing.core.facts import GuardedFacts
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.trees import Abstract
from tracejit.transforms.autodiff.forward import jvp
from tracejit.transforms.autodiff.jacobians.sparsity import TooDenseError, pattern_of
from tracejit.transforms.dependence import any_value
from tracejit.transforms.flags import only
from tracejit.transforms.subgraphs import compute

_OUTSIDE_DOMAIN = ValueError, ArithmeticError
Function = Callable[[Any, Any], Value]


class Rate(NamedTuple):
    """Each graph takes `(t, y, *outer)`.

    written   Gives the state after the call, if that writes to it.
    leftover  Gives what each of the cells of `workspace` then holds.
    """

    graph: Graph
    written: Graph | None
    events: Graph | None
    leftover: Graph
    workspace: Sequence[Cell]
    outer: Values

    @classmethod
    def traced(cls, rate: Function, events: Function | None, y: Value) -> "Rate":
        point = Abstract(REAL, Flavour.PYTHON), Abstract(y.type, Flavour.ARRAY)
        workspace: dict[Cell, Value] = {}
        found = trace_subgraph(lambda t, y: [wrap(rate(t, y)), y], point, workspace=workspace)
        for k, old in enumerate(workspace.values()):
            if old in found.captured:
                _require_scratch(found.graph, 2 + k, found.captured, old)
        closures = [(found.graph, found.captured)]
        if events:
            tests = trace_subgraph(lambda t, y: wrap(events(t, y)), point)
            closures.append((tests.graph, tests.captured))
        (whole, *tested), outer = share_operands(closures)
        written = None if whole.outputs[1] is whole.inputs[1] else _part(whole, slice(1, 2))
        graph, leftover = _part(whole, slice(1), effects=True), _part(whole, slice(2, None))
        return cls(graph, written, next(iter(tested), None), leftover, list(workspace), outer)

    def leave_workspace(self, t: Value, y: Value) -> None:
        """As the last call would."""
        contents = inline(self.leftover, [t, y, *self.outer])
        for cell, value in zip(self.workspace, contents, strict=True):
            cell.store(value)


def _part(graph: Graph, chosen: slice, effects: bool = False) -> Graph:
    def body(*inputs: Value) -> Values:
        known = dict(zip(graph.inputs, inputs, strict=True))
        return compute(graph.outputs[chosen], known, graph.nodes, effects=effects)

    return build_graph(body, [x.type for x in graph.inputs])


def _require_scratch(graph: Graph, result: int, outer: Values, old: Value) -> None:
    """No result may depend on an element of the array that an earlier call would have written."""
    position = 2 + list(outer).index(old)
    is_written = _written(graph.outputs[result], graph.inputs[position])
    facts = GuardedFacts([None, None, *(None if x is old else x for x in outer)])
    for k, output in enumerate(graph.outputs):
        part = Graph(graph.inputs, graph.nodes, (output,))
        try:
            pattern = pattern_of(part, position, facts, 1 << 22, any_value)
            columns = pattern.columns[is_written[pattern.rows]] if k == result else pattern.columns
            is_scratch = not is_written[columns].any()
        except TooDenseError:
            is_scratch = False
        if not is_scratch:
            refuse(
                "has a right-hand side that reads what its earlier calls wrote to an array",
                "The solver may call it any number of times. Make that state a part of the ODE's.",
            )


def _written(new: Value, old: Value) -> Array:
    """Which elements may differ, flat."""
    found = np.zeros(old.shape, bool)
    while new.node and isinstance(update := new.node.operation, Update):
        new, part = new.node.inputs
        found[update.region(part.shape).key] = True
    return found.ravel() | (new is not old)


def lenient(rate: Graph) -> Graph:
    """With NaN in place of the errors that mean a point outside its domain."""
    if not _may_stray(rate):
        return rate

    def body(*inputs: Value) -> Values:
        slope, is_inside = _with_flag(rate, inputs)
        return [ops.apply("where", is_inside, slope, np.nan)]

    return build_graph(body, [x.type for x in rate.inputs])


def _is_domain_check(node: Node) -> bool:
    error = node.operation.error if isinstance(node.operation, Check) else None
    is_class = isinstance(error, type) and not issubclass(error, TraceError)
    return is_class and isinstance(error, type) and issubclass(error, _OUTSIDE_DOMAIN)


def _may_stray(graph: Graph) -> bool:
    branches = (x.operation for x in graph.nodes if isinstance(x.operation, Cond))
    arms = (arm for branch in branches for arm in branch.subgraphs)
    return any(map(_is_domain_check, graph.nodes)) or any(map(_may_stray, arms))


def _with_flag(graph: Graph, inputs: Values) -> list[Value]:
    """The results, and whether every such check held."""
    flags = [ops.constant(True)]

    def emit(node: Node, operands: list[Value]) -> Values:
        arms = node.operation.subgraphs
        if isinstance(node.operation, Cond) and any(map(_may_stray, arms)):
            *results, flag = cond(
                operands[0], *(partial(_with_flag, x, operands[1:]) for x in arms)
            )
            flags.append(flag)
            return results
        if _is_domain_check(node):
            flags.append(operands[0])
            return []
        return replay(node, operands)

    return [*inline(graph, inputs, emit), reduce(partial(ops.apply, "bitwise_and"), flags)]


def has_derivative(graph: Graph, wanted: Flags) -> bool:
    """A solve may be fine without one, so asking for it must not be an error."""

    def tangents(*inputs: Value) -> Values:
        return jvp(graph, inputs, only(inputs, wanted))[0]

    try:
        types = [x.type for x in graph.inputs]
        return attempt(lambda: bool(build_graph(tangents, types)), lambda _: False)
    except TypeError:
        return False


def may_be_differentiated(x: Value, order: int) -> bool:
    """A derivative that is being traced is in the inputs of a subgraph. Any may be taken later."""
    trace = current_trace()
    if not is_differentiable(x) or trace.dependence(x) is not Dependence.ARGUMENT:
        return False
    whole, seen, pending = set(trace.builder.inputs), {x}, [x]
    while order and pending:
        top = pending.pop()
        if top.node is None and top not in whole and is_differentiable(top):
            return True
        fresh = [y for y in (top.node.inputs if top.node else ()) if y not in seen]
        seen.update(fresh)
        pending += fresh
    return not order
