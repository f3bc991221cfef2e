"""Checks that a graph is closed, in SSA form and well typed. A failure is a fault in a pass."""

from tracejit.ir.graph import Graph, Value


class InvalidGraphError(AssertionError):
    pass


def verify(graph: Graph) -> None:
    defined: set[Value] = set()

    def define(values: tuple[Value, ...]) -> None:
        for value in values:
            if value in defined:
                raise InvalidGraphError(f"{value} is defined twice")
            defined.add(value)

    def require(values: tuple[Value, ...], reader: object) -> None:
        for value in values:
            if value not in defined:
                raise InvalidGraphError(f"{reader} reads {value} before it is defined")

    define(graph.inputs)
    for node in graph.nodes:
        name = type(node.operation).__name__
        require(node.inputs, name)
        expected = list(node.operation.infer(*[value.type for value in node.inputs]))
        if expected != [value.type for value in node.outputs]:
            raise InvalidGraphError(f"{name} should give {', '.join(map(str, expected))}")
        for subgraph in node.operation.subgraphs:
            verify(subgraph)
        define(node.outputs)
    require(graph.outputs, "the result")
