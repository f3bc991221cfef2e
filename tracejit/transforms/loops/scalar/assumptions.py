"""What is left of a graph once one of its tests is known to be true, or to be false.

A choice becomes one of its operands, a conditional check or write does nothing, and a zero
cotangent cancels the derivative code that it reaches. The user's arithmetic keeps its bits.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tracejit.ir import Graph, Node, Value, inline, replay
from tracejit.ops import broadcast, full
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Gather, Update
from tracejit.ops.primitive import Values
from tracejit.ops.reductions import Reduce
from tracejit.ops.shapes import uniform_value
from tracejit.transforms.storage import VIEWS, WRITES

# Another value of the graph, or the number that fills an array. Either may need broadcasting.
Equal = Value | np.generic


class Assumption:
    """`test` is `taken`. The `pinned` nodes are left as they are, and run in any case.

    changed  The nodes that become simpler.
    running  The nodes that are still needed.
    """

    def __init__(self, graph: Graph, test: Value, taken: bool, pinned: Collection[Node]) -> None:
        self._equal: dict[Value, Equal] = {test: np.bool_(taken)}
        self._arms: dict[Node, Graph] = {}
        self.changed: set[Node] = set()
        for node in graph.nodes:
            if node not in pinned and not self._equal.keys().isdisjoint(node.inputs):
                self._fold(node)
        self.running: set[Node] = set()
        needed = {test, *map(self._resolved, graph.outputs)}
        for node in reversed(graph.nodes):
            if node in self.changed and node not in self._arms:
                continue
            if node in pinned or node.operation.has_effect or not needed.isdisjoint(node.outputs):
                self.running.add(node)
                needed.update(map(self._resolved, self._read_by(node)))

    def emit(self, nodes: Sequence[Node], results: Values) -> Values:
        """Emit some of the graph's nodes for their `results`."""
        new: dict[Value, Value] = {}

        def read(x: Value) -> Value:
            found = self._resolved(x)
            if (number := self._number(x)) is not None or not isinstance(found, Value):
                return full(x.shape, number, x.dtype)
            return broadcast(new.get(found, found), x.shape)

        for node in nodes:
            if node in self._arms:
                outputs = inline(self._arms[node], list(map(read, node.inputs[1:])))
                new.update(zip(node.outputs, outputs, strict=True))
            elif node not in self.changed:
                new.update(zip(node.outputs, replay(node, [*map(read, node.inputs)]), strict=True))
        return list(map(read, results))

    def _resolved(self, x: Value) -> Equal:
        return self._equal.get(x, x)

    def _number(self, x: Value) -> Any:
        found = self._resolved(x)
        return uniform_value(found) if isinstance(found, Value) else found

    def _read_by(self, node: Node) -> Values:
        if (arm := self._arms.get(node)) is None:
            return node.inputs
        used = {x for inner in arm.nodes for x in inner.inputs}.union(arm.outputs)
        return [x for x, own in zip(node.inputs[1:], arm.inputs, strict=True) if own in used]

    def _fold(self, node: Node) -> None:
        operation, first = node.operation, self._number(node.inputs[0])
        if isinstance(operation, Cond) and first is not None:
            self._take(node, operation.if_true if first else operation.if_false)
        elif isinstance(operation, Check):
            self.changed.update([node] if first else ())
        elif len(node.outputs) == 1 and (found := self._result(node)) is not None:
            self._equal[node.outputs[0]] = found
            self.changed.add(node)

    def _take(self, node: Node, arm: Graph) -> None:
        self._arms[node] = arm
        self.changed.add(node)
        given = dict(zip(arm.inputs, node.inputs[1:], strict=True))
        for output, result in zip(node.outputs, arm.outputs, strict=True):
            found = self._resolved(given[result]) if result in given else uniform_value(result)
            if found is not None:
                self._equal[output] = found

    def _result(self, node: Node) -> Equal | None:
        operation, first = node.operation, self._number(node.inputs[0])
        if isinstance(operation, Map):
            return self._of_function(operation.name, node)
        if isinstance(operation, WRITES):
            return self._resolved(node.inputs[0]) if self._changes_nothing(node) else None
        if isinstance(operation, VIEWS):
            return first
        is_linear = isinstance(operation, Convert | Gather) or _is_sum(node)
        return node.outputs[0].dtype.type(0) if is_linear and node.derived and first == 0 else None

    def _of_function(self, name: str, node: Node) -> Equal | None:
        inputs, dtype = node.inputs, node.outputs[0].dtype
        numbers = list(map(self._number, inputs))
        if name == "where":
            return None if numbers[0] is None else self._resolved(inputs[1 if numbers[0] else 2])
        if inputs[0].dtype.kind == "b":
            if name in ("invert", "logical_not") and numbers[0] is not None:
                return np.bool_(not numbers[0])
            for k in (0, 1) if name in ("bitwise_and", "bitwise_or") else ():
                if numbers[k] is not None:
                    is_neutral = numbers[k] == (name == "bitwise_and")
                    return self._resolved(inputs[1 - k if is_neutral else k])
            return None
        if dtype.kind != "f":
            return None
        for k in (1, 0) if name == "add" else (1,) if name == "subtract" else ():
            if _adds_nothing(node, numbers[k], negated=name == "subtract"):
                return self._resolved(inputs[1 - k])
        if not node.derived or 0 not in numbers:
            return None
        cancels = name in ("multiply", "scale_both", "negative")
        return dtype.type(0) if cancels or (name == "divide" and numbers[0] == 0) else None

    def _changes_nothing(self, write: Node) -> bool:
        """Whether it adds zero, or stores what it has read from the same place."""
        operation, (base, new, *indices) = write.operation, write.inputs
        assert isinstance(operation, WRITES)
        if operation.combine:
            return _adds_nothing(write, self._number(new))
        found = self._resolved(new)
        if not (isinstance(found, Value) and found.node and found.type == new.type):
            return False
        shape = new.shape
        read = operation.region(shape) if isinstance(operation, Update) else Gather(operation.axes)
        return found.node.operation == read and all(
            self._resolved(x) is self._resolved(y)
            for x, y in zip(found.node.inputs, (base, *indices), strict=True)
        )


def _is_sum(node: Node) -> bool:
    return isinstance(node.operation, Reduce) and node.operation.combine == "add"


def _adds_nothing(node: Node, term: Any, negated: bool = False) -> bool:
    """Adding 0.0 would change -0.0, which only derivative code may overlook."""
    if term is None or term != 0 or term.dtype.kind == "c":
        return False
    return bool(node.derived or term.dtype.kind != "f" or np.signbit(term) != negated)
