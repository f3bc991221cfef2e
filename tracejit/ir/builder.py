"""Recording operations into graphs.

`emit` appends to the innermost open `Builder` of the calling thread. Builders nest: a value of an
outer builder may be used in an inner one, and becomes an explicit input when that is finished.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from itertools import chain

from tracejit.ir.graph import ArrayType, Graph, Node, Operation, Source, Value, live_nodes, renamed

_current: ContextVar[Builder | None] = ContextVar("tracejit_builder", default=None)


class Builder:
    """A graph under construction, open inside a `with` block.

    `source` and `derived` are stamped on each new node, and start as the enclosing builder's.
    """

    def __init__(self) -> None:
        outer = _current.get()
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.source: Source | None = outer.source if outer else None
        self.derived: bool = outer.derived if outer else False
        self._tokens: list[Token[Builder | None]] = []

    def __enter__(self) -> Builder:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._tokens.pop())

    def add_input(self, type: ArrayType) -> Value:
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def append(
        self, operation: Operation, inputs: tuple[Value, ...], source: Source | None, derived: bool
    ) -> tuple[Value, ...]:
        node = Node(operation, inputs, source, derived)
        self.nodes.append(node)
        return node.outputs

    @contextmanager
    def on_behalf_of(self, node: Node, derived: bool = False) -> Iterator[None]:
        """Stamp what is emitted in the block with the origin of `node`."""
        before = self.source, self.derived
        self.source, self.derived = node.source or self.source, derived or node.derived
        try:
            yield
        finally:
            self.source, self.derived = before

    def finish(self, outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The pruned graph, and the outer values that it takes after its declared inputs."""
        nodes, missing = live_nodes(self.nodes, outputs)
        missing.difference_update(self.inputs)
        read = chain(chain.from_iterable(node.inputs for node in nodes), outputs)
        captured = list(dict.fromkeys(filter(missing.__contains__, read))) if missing else []
        graph = Graph((*self.inputs, *captured), nodes, tuple(outputs))
        # Rules look at the node behind a value, so a captured result is replaced by a plain input.
        plain = {value: Value(value.type) for value in captured if value.node}
        return _substituted(graph, plain) if plain else graph, captured


def _substituted(graph: Graph, inputs: dict[Value, Value]) -> Graph:
    """The graph with some of its inputs replaced. It shares the nodes that do not read them."""
    new, nodes = dict(inputs), []
    for node in graph.nodes:
        nodes.append(node.reading(renamed(node.inputs, new)))
        new.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    return Graph(renamed(graph.inputs, new), tuple(nodes), renamed(graph.outputs, new))


def current_builder() -> Builder:
    builder = _current.get()
    if builder is None:
        raise RuntimeError("no graph is being built in this thread")
    return builder


def emit(operation: Operation, *inputs: Value) -> tuple[Value, ...]:
    builder = current_builder()
    return builder.append(operation, inputs, builder.source, builder.derived)


def replay(node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """Emit `node` again on other inputs, keeping its origin."""
    builder = current_builder()
    source = node.source or builder.source
    return builder.append(node.operation, tuple(inputs), source, node.derived)


def inline(
    graph: Graph,
    inputs: Sequence[Value],
    emit_node: Callable[[Node, list[Value]], Sequence[Value]] = replay,
) -> list[Value]:
    """Emit all of `graph` on `inputs`, and return its outputs."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = emit_node(node, [values[value] for value in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return [values[value] for value in graph.outputs]


def build_graph(body: Callable[..., Sequence[Value]], types: Sequence[ArrayType]) -> Graph:
    """The graph of `body`, which takes one value for each type and uses no outer value."""
    with Builder() as builder:
        outputs = body(*[builder.add_input(type) for type in types])
    graph, captured = builder.finish(outputs)
    if captured:
        raise ValueError(f"the graph reads {len(captured)} values that are not its inputs")
    return graph
