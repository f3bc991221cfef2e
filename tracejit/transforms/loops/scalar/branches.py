"""Turns a choice into a branch, in a scalar loop's body, where that skips costly work.

    term = exp(-sqrt(d))                        if d < limit:
    check(d >= 0 or not d < limit)                  check(d >= 0)
    total = where(d < limit, total + term, total)   total = total + exp(-sqrt(d))

The branch takes the nodes that its test makes simpler, and those that only one outcome needs.
Effects keep their order, and so does each read of an array with the write that follows it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from tracejit.ir import Builder, Graph, Node, Operation, Value, emit
from tracejit.ir.graph import renamed
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.checks import Check
from tracejit.ops.control import Cond, Scan, While, cond
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Map
from tracejit.ops.indexing import Gather
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import uniform_value
from tracejit.transforms.loops.scalar.assumptions import Assumption
from tracejit.transforms.storage import VIEWS, WRITES
from tracejit.transforms.subgraphs import overwritten, replace_nodes

_SMALL = 64  # elements; a body that computes larger arrays is left to fuse
_WORTH_A_BRANCH = 16  # in the unit of `ScalarFunction.cost`: about one wrong prediction
_MOST_REPEATED = 32  # nodes that both arms get, since they lie between the branch's own
_MOST_VISITS = 20_000  # of nodes, over all the tests of one body


def branch_around_arithmetic(graph: Graph) -> Graph:
    """Before differentiation, so that a tape gets nothing from an arm that did not run. Reads and
    writes of larger arrays stay outside, where the tape can follow them one by one."""
    return _in_loops(graph, moves_accesses=False)


def branch_around_work(graph: Graph) -> Graph:
    return _in_loops(graph, moves_accesses=True)


def _in_loops(graph: Graph, moves_accesses: bool, is_repeated: bool = False) -> Graph:
    def rule(operation: Operation, inputs: Values) -> Values | None:
        repeats = is_repeated or isinstance(operation, Scan | While)
        new = map_subgraphs(operation, lambda inner: _in_loops(inner, moves_accesses, repeats))
        return None if new is operation else emit(new, *inputs)

    if is_repeated:
        graph = with_branches(graph, moves_accesses)
    return replace_nodes(graph, lambda inner: inner, rule)


def with_branches(graph: Graph, moves_accesses: bool = True) -> Graph:
    """One body. The test that skips the most goes first, and takes those nested in it along."""
    if not all(map(_is_small, graph.nodes)):
        return graph
    has_branch = any(isinstance(node.operation, Cond) for node in graph.nodes)
    if not has_branch and sum(map(_cost, graph.nodes)) < _WORTH_A_BRANCH:
        return graph
    found = (_test_of(node) for node in graph.nodes)
    tests = list(dict.fromkeys(filter(None, found)))[: max(4, _MOST_VISITS // len(graph.nodes))]
    plans = [_Plan(graph, test, moves_accesses) for test in tests]
    plans = sorted((plan for plan in plans if plan.pays), key=lambda plan: -plan.gain)
    tests = [plan.test for plan in plans]
    while tests:
        test, *tests = tests
        if test.node and test.node not in graph.nodes:
            continue
        plan = _Plan(graph, test, moves_accesses)
        if plan.pays and (nodes := plan.nodes()):
            graph, new = plan.applied(*nodes)
            tests = list(renamed(tests, new))
    return graph


def _test_of(node: Node) -> Value | None:
    if not (isinstance(node.operation, Cond) or node.operation == Map("where")):
        return None
    test = node.inputs[0]
    while producer(test, Map) == Map("invert"):
        (test,) = operands(test)
    return None if test.shape or uniform_value(test) is not None else test


class _Plan:
    """A branch on `test`. `gain` is the most work that one of its outcomes skips."""

    def __init__(self, graph: Graph, test: Value, moves_accesses: bool) -> None:
        self._graph, self.test = graph, test
        pinned = {node for node in graph.nodes if not _may_move(node, moves_accesses)}
        self._yes, self._no = (Assumption(graph, test, taken, pinned) for taken in (True, False))
        first, second = self._yes.running, self._no.running
        self.gain = max(sum(map(_cost, first - second)), sum(map(_cost, second - first)))
        changed = self._yes.changed | self._no.changed
        self._own = changed | (set(graph.nodes) - (first & second))
        branches = sum(isinstance(node.operation, Cond) for node in changed)
        self.pays = branches > 1 or self.gain >= (1 if branches else _WORTH_A_BRANCH)

    def nodes(self) -> tuple[list[Node], list[Node], list[Node]] | None:
        """Those before the branch, in it and after it, unless it would repeat too many."""
        nodes = self._graph.nodes
        earlier = _predecessors(nodes)
        behind, ahead = set(self._own), set(self._own)
        for node in nodes:
            if not behind.isdisjoint(earlier[node]):
                behind.add(node)
        for node in reversed(nodes):
            if node in ahead:
                ahead.update(earlier[node])
        repeated = (behind & ahead) - self._own
        if len(repeated) > _MOST_REPEATED or self.test.node in behind:
            return None
        if any(node.operation.subgraphs for node in repeated):
            return None
        end = 1 + max(k for k, node in enumerate(nodes) if node in self._own)
        before = [node for node in nodes[:end] if node not in behind]
        inside = [node for node in nodes if node in behind and node in ahead]
        placed = {*before, *inside}
        return before, inside, [node for node in nodes if node not in placed]

    def applied(
        self, before: Sequence[Node], inside: Sequence[Node], after: Sequence[Node]
    ) -> tuple[Graph, dict[Value, Value]]:
        """The new graph, and the values that it has in place of the old ones."""
        graph = self._graph
        read = {x for node in after for x in node.inputs}.union(graph.outputs)
        results = [x for node in inside for x in node.outputs if x in read]
        with Builder() as builder:
            builder.inputs, builder.nodes = list(graph.inputs), list(before)
            builder.source, builder.derived = inside[-1].source, all(x.derived for x in inside)
            chosen = cond(
                self.test,
                lambda: self._yes.emit(inside, results),
                lambda: self._no.emit(inside, results),
            )
            new = dict(zip(results, chosen, strict=True))
            for node in after:
                builder.nodes.append(node.reading(renamed(node.inputs, new)))
                new.update(zip(node.outputs, builder.nodes[-1].outputs, strict=True))
        return builder.finish(renamed(graph.outputs, new))[0], new


def _predecessors(nodes: Sequence[Node]) -> dict[Node, Collection[Node]]:
    """What each node must follow: its operands, earlier effects, reads of what it overwrites."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    found: dict[Node, Collection[Node]] = {}
    effect: list[Node] = []
    for node in nodes:
        earlier = [x.node for x in node.inputs if x.node]
        earlier += [reader for x in overwritten(node) if x.size > 1 for reader in readers[x]]
        if node.operation.has_effect:
            earlier, effect = earlier + effect, [node]
        found[node] = earlier
        for x in node.inputs:
            readers[x].append(node)
    return found


def _may_move(node: Node, moves_accesses: bool) -> bool:
    if node.operation.subgraphs and not isinstance(node.operation, Cond):
        return False
    return moves_accesses or all(x.size <= _SMALL for x in (*node.inputs, *node.outputs))


def _is_small(node: Node) -> bool:
    return bool(node.operation.subgraphs) or _elements(node) <= _SMALL


def _elements(node: Node) -> int:
    """How many it computes or moves."""
    if isinstance(node.operation, VIEWS):
        return 0
    if isinstance(node.operation, WRITES):
        return node.inputs[1].size
    touched = node.outputs if isinstance(node.operation, Gather) else (*node.inputs, *node.outputs)
    return max((x.size for x in touched), default=0)


def _cost(node: Node) -> int:
    operation, each = node.operation, 1
    if operation.subgraphs:
        return 0  # it is skipped already, or stays where it is
    if operation == Map("power"):
        exponent = uniform_value(node.inputs[1])
        is_short = exponent is not None and exponent in range(-4, 9)
        each = 3 if is_short else SCALAR_FUNCTIONS["real_power"].cost
    elif isinstance(operation, Map):
        each = operation.function.cost
    elif isinstance(operation, (Check, *WRITES)):
        each = 3
    return each * math.ceil(_elements(node) / 2)
