"""A graph and the bodies of its loops and branches, seen as one flow of data."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from tracejit.ir import Graph, Node, Value, emit
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.calls import Checkpoint
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Flags, Values
from tracejit.transforms.dependence import carry_count, carry_offsets
from tracejit.transforms.flags import select
from tracejit.transforms.subgraphs import rebuild

# Emits a replacement, given a node, its new operands and the replacements of earlier values.
Change = Callable[[Node, Values, dict[Value, Value]], Values]


class Survey:
    """
    nodes    Those of every scope, in order.
    aliases  For an input of a body, the operand that it is, or is a row of.
    active   What depends on the wanted inputs, other than through `stop_gradient`.
    held     What depends on them only through it.
    """

    def __init__(self, graph: Graph, wanted: Flags) -> None:
        self.nodes, self.outputs = list(all_nodes(graph)), graph.outputs
        self.aliases: dict[Value, Value] = {}
        self._bindings = Counter(graph.inputs)
        self.users: dict[Value, list[Node]] = defaultdict(list)
        self._onward: dict[Value, list[Value]] = defaultdict(list)
        self._back: dict[Value, list[Value]] = defaultdict(list)
        for node in self.nodes:
            if bodies(node):
                self._link_bodies(node)
            else:
                for x in node.inputs:
                    self.users[x].append(node)
        # Graphs may share an input, which then stands for no one operand.
        self.aliases = {x: y for x, y in self.aliases.items() if self._bindings[x] == 1}
        self.active = self.forward(select(graph.inputs, wanted), _may_pass_derivative)
        self.held = self.forward(self.active, lambda node: True) - self.active

    def forward(self, roots: Iterable[Value], passes: Callable[[Node], bool]) -> set[Value]:
        def following(x: Value) -> list[Value]:
            results = (y for node in self.users.get(x, ()) if passes(node) for y in node.outputs)
            return [*results, *self._onward.get(x, ())]

        return _closure(roots, following)

    def backward(self, roots: Iterable[Value], sources: Callable[[Node], Values]) -> set[Value]:
        def preceding(x: Value) -> list[Value]:
            own = sources(x.node) if x.node and not bodies(x.node) else ()
            return [*own, *self._back.get(x, ())]

        return _closure(roots, preceding)

    def _link_bodies(self, node: Node) -> None:
        operation = node.operation
        for body in operation.subgraphs:
            given = list(zip(node.inputs[::-1], body.inputs[::-1], strict=False))[::-1]
            passed_on = {inner for outer, inner in given if inner is outer}
            self._bindings.update(x for x in body.inputs if x not in passed_on)
            links = [*given, *zip(body.outputs[::-1], node.outputs[::-1], strict=False)]
            if isinstance(operation, Scan | While):
                count, (first, skipped) = carry_count(operation), carry_offsets(operation)
                links += zip(body.outputs[skipped:], body.inputs[first:][:count], strict=False)
                given = given[first + count :]
            self.aliases.update((inner, outer) for outer, inner in given if inner is not outer)
            for source, target in links:
                self._onward[source].append(target)
                self._back[target].append(source)


def _may_pass_derivative(node: Node) -> bool:
    return name_of(node) != "stop_gradient"


def name_of(node: Node | None) -> str | None:
    return node.operation.name if node and isinstance(node.operation, Map) else None


def bodies(node: Node) -> tuple[Graph, ...]:
    """The subgraphs that are differentiated as they stand, unlike one with a custom rule."""
    graphs = node.operation.subgraphs
    return graphs if graphs and isinstance(node.operation, Checkpoint | Cond | Scan | While) else ()


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in bodies(node):
            yield from all_nodes(body)
        yield node


def with_changes(graph: Graph, changes: Mapping[Node, Change]) -> Graph:
    """The graph with these nodes replaced, in whatever scope they are."""
    inner = {body: with_changes(body, changes) for node in graph.nodes for body in bodies(node)}

    def change(node: Node, inputs: Values, new: dict[Value, Value]) -> Values:
        changed = node
        if bodies(node):
            operation = map_subgraphs(node.operation, inner.__getitem__)
            changed = Node(operation, node.inputs, node.source, node.derived)
        if node in changes:
            return changes[node](changed, inputs, new)
        return emit(changed.operation, *inputs)

    chosen = {x for x in graph.nodes if x in changes or any(inner[y] is not y for y in bodies(x))}
    return rebuild(graph, chosen, change)


def _closure(roots: Iterable[Value], neighbours: Callable[[Value], list[Value]]) -> set[Value]:
    found = set(roots)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
