"""Follows a carried array through a loop's body, to list every read and write of it.

That succeeds only for an array that is used as memory: gathers read it, and one chain of scatters,
some perhaps in inner loops, leads from its value before a pass to its value after.
"""

from collections import defaultdict
from typing import NamedTuple

from tracejit.ir import Graph, Node, Value
from tracejit.ops.control import Scan
from tracejit.ops.indexing import Gather, Scatter

Path = tuple[Node, ...]  # the inner loops that hold a node, outermost first, and then that node


class Access(NamedTuple):
    """`turn` orders the accesses to one array. All those in a loop that writes it have one turn."""

    path: Path
    turn: int

    @property
    def writes(self) -> bool:
        return isinstance(self.path[-1].operation, Scatter)

    @property
    def commutes(self) -> bool:
        """Whether it is an addition in derivative code, which may change places with another."""
        node = self.path[-1]
        return node.derived and isinstance(node.operation, Scatter) and bool(node.operation.combine)


class Uses:
    """The readers of each value of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._readers: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for position, x in enumerate(node.inputs):
                self._readers[x].append((node, position))

    def of_carry(self, position: int) -> list[Access] | None:
        """For a scan's body, the accesses to the carry at this position."""
        return self._follow(self._graph.inputs[1 + position], position)

    def _follow(self, array: Value, output: int | None) -> list[Access] | None:
        """`array` must come out, after its writes, as that output alone. With none, it is read."""
        found: list[Access] = []
        turn = 0
        while True:
            steps = [_step(node, position) for node, position in self._readers[array]]
            if None in steps:
                return None
            written = []
            for paths, after in filter(None, steps):
                found += [Access(path, turn + (after is not None)) for path in paths]
                written += [after] if after else []
            places = [k for k, x in enumerate(self._graph.outputs) if x is array]
            if not written:
                return found if places == ([] if output is None else [output]) else None
            if places or len(written) > 1 or output is None:
                return None
            array, turn = written[0], turn + 2


def _step(node: Node, position: int) -> tuple[list[Path], Value | None] | None:
    """A node's accesses to its operand at `position`, and that array afterwards if it writes."""
    operation = node.operation
    if isinstance(operation, Gather | Scatter) and position == 0:
        return [(node,)], node.outputs[0] if isinstance(operation, Scatter) else None
    if not isinstance(operation, Scan) or not position:
        return None
    is_carry = position <= operation.carries
    if not is_carry and position <= operation.carries + operation.sequences:
        return None
    body = operation.body
    inner = Uses(body)._follow(body.inputs[position], position - 1 if is_carry else None)
    if inner is None:
        return None
    return [(node, *x.path) for x in inner], node.outputs[position - 1] if is_carry else None
