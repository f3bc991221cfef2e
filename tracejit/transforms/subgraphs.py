"""What the transforms share: picking by flags, and walking and rebuilding graphs."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

from tracejit.ir import Graph, Node, Operation, Value, build_graph, current_builder, emit, replay
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.control import While
from tracejit.ops.primitive import Flags, Values

Item = TypeVar("Item")


def select(items: Iterable[Item], flags: Flags) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Flags) -> list[Item | None]:
    """The inverse of `select`, with None where there is no flag."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def both(first: Flags, second: Flags) -> list[bool]:
    return [a and b for a, b in zip(first, second, strict=True)]


def only(items: Iterable[Item | None], flags: Flags) -> list[Item | None]:
    return [item if flag else None for item, flag in zip(items, flags, strict=True)]


def has_subgraphs(graph: Graph) -> bool:
    return any(node.operation.subgraphs for node in graph.nodes)


def contains(graph: Graph, kind: type[Operation]) -> bool:
    return any(_is_or_holds(node.operation, kind) for node in graph.nodes)


def may_not_end(operation: Operation) -> bool:
    """Whether it holds a while loop, which must not run on values that were never meant for it."""
    return _is_or_holds(operation, While)


def _is_or_holds(operation: Operation, kind: type[Operation]) -> bool:
    return isinstance(operation, kind) or any(contains(x, kind) for x in operation.subgraphs)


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
