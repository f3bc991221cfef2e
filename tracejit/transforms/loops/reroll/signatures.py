"""Splits each node into a signature, which all iterations share, and parameters, which may vary.

Parameters are the constants and the offsets of slices, also those inside subgraphs.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tracejit.ir import ArrayType, Graph, Node, Operation
from tracejit.ops.control import COUNT, Scan
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Slice, Update
from tracejit.ops.primitive import Array
from tracejit.ops.shapes import Constant


@dataclass(frozen=True, eq=False)
class Rolled(Operation):
    """A scan with a table for each parameter of its body. `lowering` turns it into a plain one.

    A table has an axis for this loop and for each `Rolled` between it and the parameter. That axis
    has length 1 where the parameter does not vary. The first table is this loop's own length, which
    may vary in a loop further out unless something is stacked. So it takes no count.
    """

    loop: Scan
    tables: Sequence[Array]

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.loop.subgraphs

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.loop.infer(COUNT, *operands)


def parameters(operation: Operation) -> Sequence[Any]:
    """In the order in which `lowering` meets them."""
    if isinstance(operation, Slice | Update):
        return [operation.starts]
    if isinstance(operation, Constant):
        return [operation.array]
    if isinstance(operation, Rolled):
        return operation.tables
    nodes = (node for graph in operation.subgraphs for node in graph.nodes)
    return [parameter for node in nodes for parameter in parameters(node.operation)]


class Signatures:
    """Numbers nodes so that those that differ only in operands and parameters are equal."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._graphs: dict[Graph, int] = {}

    def of_node(self, node: Node) -> int:
        types = tuple([x.type for x in node.inputs])
        return self._number((node.source, node.derived, self._of_operation(node.operation), types))

    def _of_operation(self, operation: Operation) -> object:
        kind = type(operation)
        if isinstance(operation, Map):
            return operation.name  # most steps are these, and a string is quickest to hash
        if isinstance(operation, Slice):
            return kind, operation.steps, operation.shape
        if isinstance(operation, Update):
            return kind, operation.steps, operation.combine
        if isinstance(operation, Constant):
            return kind, operation.array.shape, operation.array.dtype
        if isinstance(operation, Rolled):
            # Where the length matters, it shows in the operands' types or here.
            loop = operation.loop
            stacks = len(loop.body.outputs) > loop.carries
            return kind, self._of_operation(loop if stacks else replace(loop, length=0))
        if not operation.subgraphs:
            return operation
        settings = vars(operation).values()
        return kind, *(self._of_graph(x) if isinstance(x, Graph) else x for x in settings)

    def _of_graph(self, graph: Graph) -> int:
        if graph not in self._graphs:
            defined = [*graph.inputs, *(x for node in graph.nodes for x in node.outputs)]
            place = {x: k for k, x in enumerate(defined)}
            read = [*(x for node in graph.nodes for x in node.inputs), *graph.outputs]
            types = tuple(x.type for x in graph.inputs)
            nodes = tuple(map(self.of_node, graph.nodes))
            self._graphs[graph] = self._number((types, nodes, tuple(place[x] for x in read)))
        return self._graphs[graph]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
