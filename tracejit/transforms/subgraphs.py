"""What the transforms share about graphs within graphs: dependence through them, and rewriting.

`reached` follows dependence forward and `needed` follows it backward. Both look inside loops and
branches, so that one carry does not taint the others.
"""

import dataclasses
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar, cast

from tracejit.ir import Graph, Node, Operation, Value, build_graph, current_builder, emit, replay
from tracejit.ops.calls import Checkpoint
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Flags, Values, is_differentiable, producer

Item = TypeVar("Item")
Filter = Callable[[Value], bool]


def any_value(value: Value) -> bool:
    return True


def passes_derivative(value: Value) -> bool:
    """False for integers, and for what `stop_gradient`, `floor` and their like give."""
    function = producer(value, Map)
    flat = function and not (function.function.partials or function.function.adjoints)
    return is_differentiable(value) and not flat


def select(items: Iterable[Item], flags: Flags) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Flags) -> list[Item | None]:
    """The inverse of `select`, with None where there is no flag."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def carry_count(loop: Scan | While) -> int:
    return loop.carries if isinstance(loop, Scan) else len(loop.body.outputs) - 1


def reached(graph: Graph, flags: Flags, through: Filter = any_value) -> list[bool]:
    """Which outputs depend on the flagged inputs, by way of values that pass `through`."""
    marked = set(select(graph.inputs, flags))
    for node in graph.nodes:
        if not marked.isdisjoint(node.inputs):
            operands = [x in marked for x in node.inputs]
            found = _reached_results(node, operands, through)
            marked.update(filter(through, select(node.outputs, found)))
    return [x in marked for x in graph.outputs]


def reached_in_loop(
    loop: Scan | While, flags: Flags, through: Filter = any_value
) -> tuple[list[bool], list[bool]]:
    """Which inputs and which outputs of the body are reached in some step."""
    count, skipped, flags = carry_count(loop), isinstance(loop, While), list(flags)
    while True:
        outputs = reached(loop.body, flags, through)
        carried = either(flags[:count], outputs[skipped : skipped + count])
        if carried == flags[:count]:
            return flags, [*outputs[:skipped], *carried, *outputs[skipped + count :]]
        flags[:count] = carried


def _reached_results(node: Node, flags: Flags, through: Filter) -> Flags:
    match node.operation:
        case Scan() as loop:
            return reached_in_loop(loop, flags, through)[1]
        case While() as loop if not flags[0]:
            go, *carried = reached_in_loop(loop, flags[1:], through)[1]
            return [go or flag for flag in carried]
        case Cond() as branch if not flags[0]:
            return either(*[reached(arm, flags[1:], through) for arm in branch.subgraphs])
        case Checkpoint() as call:
            return reached(call.body, flags, through)
    return [True] * len(node.outputs)


def needed(graph: Graph, flags: Flags, through: Filter = any_value) -> list[bool]:
    """Which inputs the flagged outputs or the effects depend on, by way of values that pass."""
    marked = set(select(graph.outputs, flags))
    for node in reversed(graph.nodes):
        results = [x in marked for x in node.outputs]
        if any(results) or node.operation.has_effect:
            found = needed_operands(node, results, through)
            marked.update(filter(through, select(node.inputs, found)))
    return [x in marked for x in graph.inputs]


def needed_in_loop(loop: Scan | While, flags: Flags, through: Filter = any_value) -> list[bool]:
    """Which inputs of the body are needed in some step, given which results of the loop are."""
    count, flags = carry_count(loop), list(flags)
    go = [through(loop.body.outputs[0])] if isinstance(loop, While) else []
    while True:
        inputs = needed(loop.body, [*go, *flags], through)
        carried = either(flags[:count], inputs[:count])
        if carried == flags[:count]:
            return [*carried, *inputs[count:]]
        flags[:count] = carried


def needed_operands(node: Node, flags: Flags, through: Filter = any_value) -> Flags:
    match node.operation:
        case Scan() as loop:
            return needed_in_loop(loop, flags, through)
        case While() as loop:
            return [True, *needed_in_loop(loop, flags, through)]
        case Cond() as branch:
            return [True, *either(*[needed(arm, flags, through) for arm in branch.subgraphs])]
    return [True] * len(node.inputs)


def contains(graph: Graph, kind: type[Operation]) -> bool:
    return any(_is_or_holds(node.operation, kind) for node in graph.nodes)


def may_not_end(operation: Operation) -> bool:
    """Whether it holds a while loop, which must not run on values that were never meant for it."""
    return _is_or_holds(operation, While)


def _is_or_holds(operation: Operation, kind: type[Operation]) -> bool:
    return isinstance(operation, kind) or any(contains(x, kind) for x in operation.subgraphs)


def map_subgraphs(operation: Operation, change: Callable[[Graph], Graph]) -> Operation:
    if not operation.subgraphs:
        return operation
    graphs = {name: change(x) for name, x in vars(operation).items() if isinstance(x, Graph)}
    return cast(Operation, dataclasses.replace(cast(Any, operation), **graphs))


def emit_changed(node: Node, inputs: Values, change: Callable[[Graph], Graph]) -> Values:
    """Emit `node` again, with `change` applied to each of its subgraphs."""
    if not node.operation.subgraphs:
        return replay(node, inputs)
    with current_builder().on_behalf_of(node):
        return emit(map_subgraphs(node.operation, change), *inputs)


def replace_nodes(graph: Graph, rule: Callable[[Node, list[Value]], Sequence[Value]]) -> Graph:
    """The graph in which `rule(node, operands)` has emitted the replacement of each node."""

    def body(*inputs: Value) -> Values:
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = rule(node, [values[x] for x in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [values[x] for x in graph.outputs]

    return build_graph(body, [x.type for x in graph.inputs])


def without_effects(graph: Graph) -> Graph:
    """The graph as it is run a second time: its checks have passed and its output was printed."""
    if not graph.has_effect:
        return graph
    return replace_nodes(
        graph,
        lambda node, inputs: emit_changed(node, inputs, without_effects) if node.outputs else [],
    )


def leading_to(
    targets: Values, known: Container[Value], nodes: Sequence[Node], effects: bool = False
) -> list[Node]:
    """Those of `nodes` between the `known` values and `targets`, and the effects if asked."""
    missing, path = {x for x in targets if x not in known}, []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs) or (effects and node.operation.has_effect):
            missing.update(x for x in node.inputs if x not in known)
            path.append(node)
    return path[::-1]


def compute(
    targets: Values, known: dict[Value, Value], nodes: Sequence[Node], effects: bool = False
) -> list[Value]:
    """Emit the nodes `leading_to` the targets, and add their results to `known`."""
    for node in leading_to(targets, known, nodes, effects):
        results = replay(node, [known[x] for x in node.inputs])
        for old, new in zip(node.outputs, results, strict=True):
            known.setdefault(old, new)
    return [known[x] for x in targets]


def dependents(roots: Iterable[Value], nodes: Sequence[Node]) -> set[Value]:
    """`roots`, and the results of all nodes that read them, directly or not."""
    found = set(roots)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found
