"""If-conversion: turns the branches of a loop's body into straight-line code that vectorises.

Both arms run. A write or a check of the arm that is not taken does nothing, and a conditional
addition to a carry adds a zero, which changes no bit:

    total = where(test, total + x, total)       total = total + where(test, x, -0.0)
"""

from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar, cast

from tracejit.ir import Graph, Node, Operation, Value, build_graph, current_builder, inline, replay
from tracejit.ops import apply
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Concatenate, Gather, Scatter, Update
from tracejit.ops.primitive import Values
from tracejit.ops.reductions import Reduce
from tracejit.transforms.dependence import carry_count, carry_offsets
from tracejit.transforms.storage import VIEWS, WRITES

AnyLoop = TypeVar("AnyLoop", bound=Scan | While)
_ADDITIONS = (Map("add"), Map("subtract"))


def is_harmless(operation: Operation) -> bool:
    """Whether it may run on any values: its derivative keeps a zero cotangent zero."""
    if isinstance(operation, Reduce):
        return operation.combine != "multiply"
    return isinstance(operation, (*VIEWS, *WRITES, Concatenate, Convert, Gather, Map))


def without_branches(loop: AnyLoop) -> AnyLoop:
    """The loop with every branch converted that can be, or `loop` itself if there is none."""
    if not _has_work(loop):
        return loop

    def body(*inputs: Value) -> Values:
        return inline(loop.body, inputs, _Converter(_carries(loop, inputs)).emit)

    return replace(loop, body=build_graph(body, [x.type for x in loop.body.inputs]))


def _carries(loop: Scan | While, inputs: Values) -> Values:
    return inputs[carry_offsets(loop)[0] :][: carry_count(loop)]


def _has_work(loop: Scan | While) -> bool:
    totals = set(_carries(loop, loop.body.inputs))
    for node in loop.body.nodes:
        operation = node.operation
        if operation in _ADDITIONS and node.inputs[0] in totals:
            totals.update(node.outputs)
        if operation == Map("where") and totals.issuperset(node.inputs[1:]):
            return True
        if _is_convertible(operation) or (
            isinstance(operation, Scan | While) and _has_work(operation)
        ):
            return True
    return False


def _is_convertible(operation: Operation) -> bool:
    inner = (node.operation for arm in operation.subgraphs for node in arm.nodes)
    return isinstance(operation, Cond) and all(
        is_harmless(x) or isinstance(x, Check) or _is_convertible(x) for x in inner
    )


class _Converter:
    """`totals` holds the carries, and what additions have made of them."""

    def __init__(self, carries: Values) -> None:
        self._totals = set(carries)

    def emit(self, node: Node, inputs: Values) -> Values:
        operation = node.operation
        with current_builder().on_behalf_of(node):
            if isinstance(operation, Scan | While):
                inner = without_branches(operation)
                return current_builder().append(inner, tuple(inputs), node.source, node.derived)
            if isinstance(operation, Cond) and _is_convertible(operation):
                return self._branch(operation, *inputs)
            if operation == Map("where"):
                return [self._choose(*inputs)]
        results = replay(node, inputs)
        if operation in _ADDITIONS and inputs[0] in self._totals:
            self._totals.update(results)
        return results

    def _branch(self, branch: Cond, test: Value, *given: Value) -> Values:
        arms = [_straight(arm) for arm in branch.subgraphs]
        chains = [[_writes_to(arm, x) for x in arm.outputs] for arm in arms]
        both = zip(*chains, strict=True)
        bases = [a[0] if a[0] == b[0] and (a[1] or b[1]) else None for a, b in both]
        in_place = {k: x for k, x in enumerate(bases) if x is not None and bases.count(x) == 1}
        writes = {node for chain in chains for k in in_place for node in chain[k][1]}
        first = self._arm(arms[0], given, test, writes)
        # Where the second arm is taken, the first one's writes have changed nothing.
        written = {position: first[k] for k, position in in_place.items()}
        inputs = [written.get(position, x) for position, x in enumerate(given)]
        second = self._arm(arms[1], inputs, apply("invert", test), writes)
        pairs = enumerate(zip(first, second, strict=True))
        return [y if k in in_place else self._choose(test, x, y) for k, (x, y) in pairs]

    def _arm(self, arm: Graph, given: Values, taken: Value, writes: Collection[Node]) -> Values:
        def emit(node: Node, inputs: list[Value]) -> Values:
            with current_builder().on_behalf_of(node):
                if isinstance(node.operation, Check):
                    inputs[0] = apply("bitwise_or", inputs[0], apply("invert", taken))
                elif node in writes:
                    inputs[1] = apply("where", taken, inputs[1], _unchanged(node, inputs))
            return self.emit(node, inputs)

        return inline(arm, given, emit)

    def _choose(self, test: Value, x: Value, y: Value) -> Value:
        if x is y and not test.shape:
            return x
        first, second = self._history(x), self._history(y)
        base = next((value for value in first if value in second), None)
        if (
            base is None
            or test.shape
            or x.dtype.kind not in "fiu"
            or not base.shape == x.shape == y.shape
        ):
            return apply("where", test, x, y)
        total = base
        for history, taken in ((first, test), (second, apply("invert", test))):
            for value in reversed(history[: history.index(base)]):
                node = cast(Node, value.node)
                zero = -0.0 if node.operation == Map("add") else 0.0
                (total,) = replay(node, [total, apply("where", taken, node.inputs[1], zero)])
                self._totals.add(total)
        return total

    def _history(self, x: Value) -> list[Value]:
        """A total, what it was before its last addition, and so on. Empty for any other value."""
        history = [x] if x in self._totals else []
        while history and (node := history[-1].node):
            history.append(node.inputs[0])
        return history


def _straight(arm: Graph) -> Graph:
    if not any(node.operation.subgraphs for node in arm.nodes):
        return arm
    types = [x.type for x in arm.inputs]
    return build_graph(lambda *inputs: inline(arm, inputs, _Converter(()).emit), types)


def _writes_to(arm: Graph, result: Value) -> tuple[int | None, list[Node]]:
    """The position of the input that indexed writes alone turn into `result`, and those writes."""
    writes = []
    while result.node and isinstance(result.node.operation, WRITES):
        writes.append(result.node)
        result = result.node.inputs[0]
    return None if result.node else arm.inputs.index(result), writes


def _unchanged(write: Node, inputs: Values) -> Value | float:
    """What a write could be given, and leave its base as it is."""
    operation, (base, new, *indices) = cast(Scatter | Update, write.operation), inputs
    if operation.combine:
        return -0.0
    if isinstance(operation, Update):
        return operation.region(new.shape)(base)
    return Gather(operation.axes)(base, *indices)
