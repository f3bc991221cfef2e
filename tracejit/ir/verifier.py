"""Checks that a graph is closed, in SSA form and well typed. A failure is a fault in a pass.

The test suite sets `enabled`. Then `run_passes` verifies the result of each pass, and derivative
and batching rules are held to their types. Otherwise nothing is checked.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence

from tracejit.ir.graph import ArrayType, Graph, Node, Value

Pass = Callable[[Graph], Graph]

enabled = False
_verified: weakref.WeakSet[Graph] = weakref.WeakSet()  # graphs never change, and passes share them


class InvalidGraphError(AssertionError):
    pass


def run_passes(graph: Graph, passes: Iterable[Pass]) -> Graph:
    """The graph after each pass in turn. None may change the types of its inputs and outputs."""
    if enabled:
        verify(graph)
    for run in passes:
        before, graph = graph, run(graph)
        if enabled:
            try:
                verify(graph)
                _require_types(graph.inputs, [x.type for x in before.inputs], "an input")
                _require_types(graph.outputs, [x.type for x in before.outputs], "an output")
            except (InvalidGraphError, TypeError, ValueError) as error:
                name = getattr(run, "func", run).__name__
                raise InvalidGraphError(f"after the pass {name}: {error}") from error
    return graph


def verify_rule(
    rule: str, node: Node, results: Sequence[Value | None], types: Sequence[ArrayType]
) -> None:
    """Check what a derivative or batching rule gave for `node`. None is a zero of any type."""
    _require_types(results, types, f"a result of the {rule} of {type(node.operation).__name__}")


def _require_types(values: Sequence[Value | None], types: Sequence[ArrayType], what: str) -> None:
    for value, expected in zip(values, types, strict=True):
        if value is not None and value.type != expected:
            raise InvalidGraphError(f"{what} is {value.type}, and should be {expected}")


def verify(graph: Graph) -> None:
    if graph in _verified:
        return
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
    _verified.add(graph)
