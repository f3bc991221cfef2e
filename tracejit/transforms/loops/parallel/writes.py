"""Puts a loop's writes in the form that shows the fewest dependences, and has the least derivative.

    y[k] = y[k] + t                             scatter_add(y, k, t)
    y[k] = where(c, y[k] - t, y[k])             scatter_add(y, k, where(c, -t, -0.0))
    y[k] = where(c, a, y[k])                    y[k] = where(c, a, b)
    y[k] = where(not c, b, y[k])

The last is an `if` and its `else`, as the tracer records them. No number changes by a bit.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import cast

from tracejit.ir import Graph, Node, Operation, Value, current_builder, emit, replay, rewrite
from tracejit.ir.builder import build_graph
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops import apply, broadcast, full
from tracejit.ops.checks import Check
from tracejit.ops.control import Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Scatter
from tracejit.ops.primitive import Values, operands, producer
from tracejit.transforms.subgraphs import replace_nodes

_MOST_TESTS = 10  # in one chain of branches, whose outcomes are all tried
_DEEPEST = 8  # of nested tests and choices
_MOST_DEPENDENTS = 200  # of what an arm reads from the array that it writes

# Emits the result of a write, given the new value for each old one.
Edit = Callable[[Mapping[Value, Value]], Value]
_Tree = Value | tuple[Value, "_Tree", "_Tree"]


def combine_writes(graph: Graph) -> Graph:
    def rule(loop: Operation, inputs: Values) -> Values | None:
        if isinstance(loop, Scan | While) and any(map(_is_assignment, loop.body.nodes)):
            return emit(map_subgraphs(loop, _combined), *inputs)
        return None

    return replace_nodes(graph, combine_writes, rule)


def _combined(body: Graph) -> Graph:
    body = rewrite(body, lambda *_: None)  # so that equal indices are one value
    for _ in range(_DEEPEST):
        edits = _joined_arms(body)
        if not edits:
            break
        body = _edited(body, edits)
    writes = filter(_is_assignment, body.nodes)
    return _edited(body, {node: edit for node in writes if (edit := _simpler(node))})


def _edited(body: Graph, edits: Mapping[Node, Edit]) -> Graph:
    def emit_all(*inputs: Value) -> Values:
        new = dict(zip(body.inputs, inputs, strict=True))
        for node in body.nodes:
            if node in edits:
                with current_builder().on_behalf_of(node):
                    new[node.outputs[0]] = edits[node](new)
            else:
                results = replay(node, [new[x] for x in node.inputs])
                new.update(zip(node.outputs, results, strict=True))
        return [new[x] for x in body.outputs]

    if not edits:
        return body
    return rewrite(build_graph(emit_all, [x.type for x in body.inputs]), lambda *_: None).pruned()


def _is_assignment(node: Node) -> bool:
    """Whether it is the user's write to one element, or one row."""
    operation = node.operation
    if type(operation) is not Scatter or operation.combine or node.derived:
        return False
    return not any(index.shape for index in node.inputs[2:])


def _is_old(x: Value, write: Node) -> bool:
    """Whether `x` is what the write replaces."""
    is_read = producer(x, Gather) == Gather(cast(Scatter, write.operation).axes)
    return is_read and tuple(operands(x)) == (write.inputs[0], *write.inputs[2:])


def _function(x: Value) -> str | None:
    function = producer(x, Map)
    return function.name if function else None


class _Cases:
    """Truth tables, as the bits of an int, over the first tests that are not `&`, `|` or `~`."""

    ALL = (1 << 2**_MOST_TESTS) - 1

    def __init__(self) -> None:
        self._tables: dict[Value, int] = {}
        self._free = list(range(_MOST_TESTS))

    def split(self, test: Value, depth: int = _DEEPEST) -> tuple[int, int]:
        """The cases in which it may be true, and those in which it may be false."""
        name = _function(test)
        if depth and name == "invert":
            may_hold, may_fail = self.split(operands(test)[0], depth - 1)
            return may_fail, may_hold
        if depth and name in ("bitwise_and", "bitwise_or"):
            (a, not_a), (b, not_b) = (self.split(x, depth - 1) for x in operands(test))
            return (a & b, not_a | not_b) if name == "bitwise_and" else (a | b, not_a & not_b)
        if test not in self._tables:
            if not self._free:
                return self.ALL, self.ALL
            self._tables[test] = self.ALL // (2**2 ** self._free.pop() + 1)
        return self._tables[test], self.ALL & ~self._tables[test]


class _Arms:
    """What a write stores, as a tree of choices. `leaves` has the cases that reach each arm."""

    def __init__(self, write: Node, cases: _Cases) -> None:
        self._write, self._cases = write, cases
        self.leaves: list[tuple[Value, int]] = []
        self.has_dead_arm = False
        self._tree = self._grown(write.inputs[1], cases.ALL, _DEEPEST)

    @property
    def changing(self) -> int:
        return reduce(or_, (cases for x, cases in self.leaves if not _is_old(x, self._write)), 0)

    def emit(self, new: Mapping[Value, Value], arm: Callable[[Value], Value]) -> Value:
        def chosen(tree: _Tree) -> Value:
            if isinstance(tree, Value):
                return arm(tree)
            return apply("where", new[tree[0]], chosen(tree[1]), chosen(tree[2]))

        return chosen(self._tree)

    def _grown(self, x: Value, cases: int, depth: int) -> _Tree:
        if not (self._is_choice(x) and self._keeps_old(x, depth)):
            self.leaves.append((x, cases))
            return x
        test, *pair = operands(x)
        sides = zip(pair, self._cases.split(test), strict=True)
        live = [self._grown(y, cases & side, depth - 1) for y, side in sides if cases & side]
        self.has_dead_arm |= len(live) == 1
        return live[0] if len(live) == 1 else (test, live[0], live[1])

    def _is_choice(self, x: Value) -> bool:
        return _function(x) == "where" and [y.shape for y in operands(x)] == [(), x.shape, x.shape]

    def _keeps_old(self, x: Value, depth: int) -> bool:
        if self._is_choice(x):
            return depth > 0 and any(self._keeps_old(y, depth - 1) for y in operands(x)[1:])
        return bool(_term(x, self._write))


def _joined_arms(body: Graph) -> dict[Node, Edit]:
    """Edits that make one write of two to the same place, of which at most one takes effect."""
    readers: dict[Value, list[Node | None]] = defaultdict(list, {x: [None] for x in body.outputs})
    for node in body.nodes:
        for x in node.inputs:
            readers[x].append(node)
    edits: dict[Node, Edit] = {}
    for second in filter(_is_assignment, body.nodes):
        first = second.inputs[0].node
        if first and first not in edits and _is_assignment(first):
            edits |= _joined(first, second, readers)
    return edits


def _joined(
    first: Node, second: Node, readers: Mapping[Value, Sequence[Node | None]]
) -> dict[Node, Edit]:
    if first.operation != second.operation or first.inputs[2:] != second.inputs[2:]:
        return {}
    cases = _Cases()
    written, arms = _Arms(first, cases).changing, _Arms(second, cases)
    if written & arms.changing:
        return {}
    # Whatever reads the array between the two must not matter where the first takes effect.
    dependents, seen = list(first.outputs), {second}
    for node in (node for x in dependents for node in readers[x] if node not in seen):
        if not node or len(seen) > _MOST_DEPENDENTS:
            return {}
        is_idle = isinstance(node.operation, Check) and not written & cases.split(node.inputs[0])[1]
        if node.operation.has_effect and not is_idle:
            return {}
        seen.add(node)
        dependents += node.outputs

    def both(new: Mapping[Value, Value]) -> Value:
        array, _, *indices = (new[x] for x in first.inputs)
        value = arms.emit(new, lambda x: new[first.inputs[1] if _is_old(x, second) else x])
        return replay(second, [array, value, *indices])[0]

    return {first: lambda new: new[first.inputs[0]], second: both}


def _simpler(write: Node) -> Edit | None:
    """The write with no arm that is never taken, and as an addition if it can be one."""
    arms = _Arms(write, _Cases())
    terms = {x: term for x, _ in arms.leaves if (term := _term(x, write))}
    adds = all(x in terms for x, _ in arms.leaves) and write.outputs[0].dtype.kind in "fi"

    def edit(new: Mapping[Value, Value]) -> Value:
        array, _, *indices = (new[x] for x in write.inputs)
        value = arms.emit(new, lambda x: terms[x](new) if adds else new[x])
        scatter = replace(cast(Scatter, write.operation), combine="add" if adds else None)
        return scatter(array, value, *indices)

    return edit if adds or arms.has_dead_arm else None


def _term(value: Value, write: Node) -> Edit | None:
    """What emits the number that must be added to the old value to give this one."""
    if _is_old(value, write):
        return lambda _: full(value.shape, -0.0, value.dtype)
    name = _function(value)
    if name not in ("add", "subtract"):
        return None
    old, term = operands(value)
    if name == "add" and _is_old(term, write):
        old, term = term, old
    if not _is_old(old, write):
        return None

    def edit(new: Mapping[Value, Value]) -> Value:
        return broadcast(new[term] if name == "add" else apply("negative", new[term]), value.shape)

    return edit
