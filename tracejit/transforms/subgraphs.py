"""Walking graphs and their subgraphs: what they hold, what leads where, and rebuilding them."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence

from tracejit.ir import Builder, Graph, Node, Operation, Value, emit, replay
from tracejit.ir.graph import renamed
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.calls import CustomVjp
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan, Trips, While
from tracejit.ops.indexing import Scatter, Update
from tracejit.ops.primitive import Values
from tracejit.transforms.dependence import carry_count

# Emits a replacement for an operation on some operands, or returns None to keep it.
Rule = Callable[[Operation, Values], Values | None]


def has_subgraphs(graph: Graph) -> bool:
    return any(node.operation.subgraphs for node in graph.nodes)


def contains(graph: Graph, kind: type[Operation]) -> bool:
    return any(_is_or_holds(node.operation, lambda x: isinstance(x, kind)) for node in graph.nodes)


def is_unbounded(operation: Operation) -> bool:
    """Whether it is a loop with no static limit to its passes."""
    counted = isinstance(operation, Scan) and operation.trips is Trips.UNBOUNDED
    return counted or isinstance(operation, While)


def may_not_end(operation: Operation) -> bool:
    """Whether it holds an unbounded loop, which must not run on values never meant for it."""
    return _is_or_holds(operation, is_unbounded)


def spreads_nan(operation: Operation) -> bool:
    """Whether its derivative may make NaN of a zero cotangent, unlike an elementwise one's."""
    return _is_or_holds(operation, lambda x: isinstance(x, Contract | CustomVjp))


def _is_or_holds(operation: Operation, test: Callable[[Operation], bool]) -> bool:
    inner = (node for graph in operation.subgraphs for node in graph.nodes)
    return test(operation) or any(_is_or_holds(node.operation, test) for node in inner)


def overwritten(node: Node) -> Values:
    """The operands whose memory a back end reuses for the results, if nothing reads them later."""
    if isinstance(node.operation, Scan | While):
        return node.inputs[1:][: carry_count(node.operation)]
    return node.inputs[:1] if isinstance(node.operation, Scatter | Update) else ()


def replace_nodes(
    graph: Graph, inside: Callable[[Graph], Graph], rule: Rule | None = None
) -> Graph:
    """The graph with `inside` applied to each subgraph, and then `rule` to the node that has it.

    What does not change is not copied, and if nothing does the result is `graph` itself.
    """
    if not has_subgraphs(graph):
        return graph
    new: dict[Value, Value] = {}
    with Builder() as builder:
        builder.inputs = list(graph.inputs)
        for node in graph.nodes:
            operands, results = renamed(node.inputs, new), None
            if node.operation.subgraphs:
                operation = map_subgraphs(node.operation, inside)
                with builder.on_behalf_of(node):
                    results = rule(operation, operands) if rule else None
                    if results is None and operation is not node.operation:
                        results = emit(operation, *operands)
            if results is None:
                builder.nodes.append(node.reading(operands))
                results = builder.nodes[-1].outputs
            new.update(zip(node.outputs, results, strict=True))
    if tuple(builder.nodes) == graph.nodes:
        return graph
    return builder.finish(renamed(graph.outputs, new))[0]


def rebuild(
    graph: Graph,
    chosen: Collection[Node],
    change: Callable[[Node, Values, dict[Value, Value]], Values],
) -> Graph:
    """The graph with what `change` emits in place of each chosen node.

    `change` gets the node, its new operands, and the replacements so far of all other values.
    """
    if not chosen:
        return graph
    new: dict[Value, Value] = {}
    with Builder() as builder:
        builder.inputs = list(graph.inputs)
        for node in graph.nodes:
            results: Values
            if node in chosen:
                with builder.on_behalf_of(node):
                    results = change(node, renamed(node.inputs, new), new)
            else:
                builder.nodes.append(node.reading(renamed(node.inputs, new)))
                results = builder.nodes[-1].outputs
            new.update(zip(node.outputs, results, strict=True))
    return builder.finish(renamed(graph.outputs, new))[0]


def without_effects(graph: Graph) -> Graph:
    """The graph as it is run a second time, when its checks have passed."""
    if not graph.has_effect:
        return graph
    nodes = tuple(node for node in graph.nodes if node.outputs)
    return replace_nodes(Graph(graph.inputs, nodes, graph.outputs), without_effects).pruned()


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
