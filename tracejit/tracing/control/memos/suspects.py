"""Finds the tests that may recognise a point: those that a nudge overturns in both directions.

A guard is such a test. A merged branch hides its test in the graph, so one that looks as if it
could be is given a guard too, and the call that takes its other arm is then traced and examined.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import (
    Builder,
    Graph,
    Node,
    Source,
    Value,
    build_graph,
    current_builder,
    inline,
    replay,
)
from tracejit.ir.graph import live_nodes
from tracejit.ops.calls import Checkpoint
from tracejit.ops.checks import Check, escaped
from tracejit.ops.control import Cond, While
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import Array, is_differentiable, operands
from tracejit.ops.sites import is_librarys
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.control.memos import stored
from tracejit.tracing.control.memos.trials import FAR, NEAR, for_trial, nudge
from tracejit.tracing.control.subgraphs import Subgraph
from tracejit.tracing.core.state import GuardMiss
from tracejit.transforms.autodiff.kinks import short_cut_of
from tracejit.transforms.subgraphs import dependents, may_not_end, without_effects

MOST_GUARDS = 3  # that merged branches are given, since each may double the paths

CAUSE = "recognises a differentiated argument, and goes on with a stored result"
REMEDY = (
    "What was stored earlier has no derivative, so compute it afresh: value_and_grad shares the"
    " work. If it is meant to be a constant, pass it through tracejit.stop_gradient."
)

_EQUALITIES = ("equal", "not_equal")
_DISTANCES = (*_EQUALITIES, "subtract", "divide")
_ORDERS = ("less", "less_equal", "greater", "greater_equal")


class Suspicion(NamedTuple):
    """The sizes of nudge that leave the path, and the line of a test that they overturn."""

    scales: tuple[float, ...]
    source: Source | None


class Tests:
    """Those on the path of a subgraph that depend on its arguments, each with its line."""

    def __init__(self, capture: Capture, subgraph: Subgraph) -> None:
        self._capture, self._count = capture, len(subgraph.arguments)
        self._outer = [*subgraph.arguments, *subgraph.captured]
        self.graph = graph = _flattened(subgraph.graph)
        self.labels = stored.labels(capture, subgraph.captured)
        self.sources = {
            test: node.source
            for node in graph.nodes
            if isinstance(node.operation, Check) and node.operation.error is GuardMiss
            for test in _conditions(node.inputs[0])
            if test in self._varying
        }
        if any(self.labels):
            self._guard_merged(graph.outputs[: len(subgraph.structure.children[0].names())])

    @functools.cached_property
    def _varying(self) -> set[Value]:
        return dependents(self.graph.inputs[: self._count], self.graph.nodes)

    def suspicion(self) -> Suspicion:
        """A far nudge is for tests of equality, and for any test at a point that is stored."""
        nodes, tests = self.graph.nodes, list(self.sources)
        equalities = [n for n in nodes if _name(n) in _EQUALITIES and n.outputs[0] in self._varying]
        keyed = dependents((node.outputs[0] for node in equalities), nodes)
        far = tests if self._is_at_stored_point() else [x for x in tests if x in keyed]
        found = {NEAR: self._overturned(tests, NEAR), FAR: self._overturned(far, FAR)}
        sources = [self.sources[test] for tests in found.values() for test in tests]
        scales = tuple(scale for scale, tests in found.items() if tests)
        return Suspicion(scales, sources[0] if sources else None)

    def short_cut(self) -> Suspicion:
        """For a guard such as `if w[j] == 0`, which holds here and reads nothing stored."""
        ties = [
            node.outputs[0]
            for node in (self.graph.nodes if self.sources else ())
            if (found := short_cut_of(node)) and node.outputs[0] in self._varying
            if is_librarys(node.source) or self._of_stored.isdisjoint({*found[0]} - self._varying)
            if not any(x.node and _name(x.node) == "stop_gradient" for x in found[0])
        ]
        keyed = dependents(ties, self.graph.nodes) if ties else ()
        tests = self._overturned([x for x in self.sources if x in keyed], NEAR)
        return Suspicion((NEAR,), self.sources[tests[0]]) if tests else Suspicion((), None)

    @functools.cached_property
    def _of_stored(self) -> set[Value]:
        pairs = zip(self.graph.inputs[self._count :], self.labels, strict=True)
        return dependents((x for x, label in pairs if label and x.shape), self.graph.nodes)

    def _is_at_stored_point(self) -> bool:
        capture, count = self._capture, self._count
        held = [x for x, label in zip(self._outer[count:], self.labels, strict=True) if label]
        peek, numbers = (
            capture.trace.peek,
            [x for x in capture.pinned.values() if isinstance(x, float)],
        )
        return any(
            any(np.array_equal(peek(x), peek(y)) for y in held if y.type == x.type)
            or (not x.shape and peek(x).item() in numbers)
            for x in self._outer[:count]
        )

    def _overturned(self, tests: list[Value], scale: float) -> list[Value]:
        if not tests:
            return []
        graph, peek = self._slice(tests), self._capture.trace.peek
        point = list(map(peek, self._outer[: self._count]))

        def outcomes(step: float) -> list[Array]:
            """The trace evaluates them, since the data may be in Dask's chunks."""
            with Builder():
                moved = [ops.constant(x + nudge(x, step)) for x in point]
                results = inline(graph, [*moved, *self._outer[self._count :]])
            return list(map(peek, results))

        here, sides = outcomes(0), []
        for step in (scale, -scale):
            there = outcomes(step)
            sides.append([x for x, a, b in zip(tests, here, there, strict=True) if a != b])
            if not sides[-1]:
                return []
        return sorted(sides[0], key=lambda test: test not in sides[1])

    def _guard_merged(self, results: Sequence[Value]) -> None:
        trace, builder = self._capture.trace, current_builder()
        nodes = self.graph.nodes
        choices = [(node, arm) for node in nodes if (arm := self._fresh_arm(node)) is not None]
        if not choices:
            return
        used = set(live_nodes([node for node in nodes if node.outputs], results)[0])
        choices = [choice for choice in choices if choice[0] in used]
        near, equal, kept = self._recognising()
        lines: dict[Source | None, list[tuple[Node, bool]]] = {}
        for node, arm in choices:
            test = node.inputs[0]
            if test.shape:  # each element has a key and a result of its own
                if test in equal and node.inputs[1 + arm] in kept:
                    self._forbid([(node, arm)])
            elif test in near:
                line = node.source if len(lines) < MOST_GUARDS else next(iter(lines))
                lines.setdefault(node.source if node.source in lines else line, []).append(
                    (node, arm)
                )
        for group in lines.values():
            if not trace.speculative:
                with builder.on_behalf_of(group[0][0]):
                    trace.concrete(self._all_fresh(group))
                self.sources.update((node.inputs[0], node.source) for node, _ in group)
            elif all(x.shape for x in self.graph.inputs[: self._count]):  # no guard can stand
                self._forbid(group)

    def _forbid(self, choices: Sequence[tuple[Node, bool]]) -> None:
        with current_builder().on_behalf_of(choices[0][0]):
            ops.check(self._all_fresh(choices), TraceError, escaped(f"It {CAUSE}. {REMEDY}"))

    def _all_fresh(self, choices: Sequence[tuple[Node, bool]]) -> Value:
        """Outside the subgraph, whether each takes the arm that varies."""
        graph = Graph(self.graph.inputs, self.graph.nodes, tuple(x.inputs[0] for x, _ in choices))
        tests = zip(inline(without_effects(graph).pruned(), self._outer), choices, strict=True)
        fresh = [test if arm else ops.apply("invert", test) for test, (_, arm) in tests]
        return functools.reduce(functools.partial(ops.apply, "bitwise_and"), fresh)

    def _fresh_arm(self, node: Node) -> bool | None:
        """For a choice between a float that varies and one that does not, the test of the first."""
        operation = node.operation
        is_choice = _name(node) == "where" or isinstance(operation, Cond | While)
        if not is_choice or node.inputs[0] not in self._varying:
            return None
        varying = self._varying
        if isinstance(operation, While):
            carries = node.inputs[1 : 1 + len(node.outputs)]
            return any(is_differentiable(x) and x not in varying for x in carries) or None
        if isinstance(operation, Cond):
            flags = []
            for arm in operation.subgraphs:
                pairs = zip(arm.inputs, node.inputs[1:], strict=True)
                inner = dependents((x for x, outer in pairs if outer in varying), arm.nodes)
                flags.append([x in inner for x in arm.outputs])
        else:
            flags = [[x in varying] for x in node.inputs[1:]]
        triples = zip(node.outputs, *flags, strict=True)
        return next((a for x, a, b in triples if a != b and is_differentiable(x)), None)

    def _recognising(self) -> tuple[set[Value], set[Value], set[Value]]:
        """What depends on how near a key is to a value that varies, on their equality, and on keys.

        A key is a stored float that the call replaces, or an argument by another name. Anything
        stored counts if an argument is tested for equality with it.
        """
        graph, count = self.graph, self._count
        replaced = [store.label for store in stored.stores(self._capture) if store.values]
        outer = dict(zip(graph.inputs[count:], self._outer[count:], strict=True))
        labelled = {x: label for x, label in zip(outer, self.labels, strict=True) if label}
        keys = [
            x
            for x, label in labelled.items()
            if stored.is_within(label, replaced) or outer[x] in self._outer[:count]
        ]
        of_keys, of_stored = (dependents(x, graph.nodes) - self._varying for x in (keys, labelled))
        found: list[Value] = []
        orders: set[Value] = set()
        equal: list[Value] = []
        for node in graph.nodes:
            name = _name(node)
            if name not in (*_DISTANCES, *_ORDERS) or node.outputs[0] not in self._varying:
                continue
            if not of_keys.isdisjoint(node.inputs):
                (orders.add if name in _ORDERS else found.append)(node.outputs[0])
                equal += node.outputs * (name in _EQUALITIES)
            elif name in _EQUALITIES and not of_stored.isdisjoint(node.inputs):
                found += node.outputs * any(map(self._is_argument, node.inputs))
        between = [
            node.outputs[0]
            for node in graph.nodes
            if node.outputs and node.outputs[0].dtype == bool and len(orders & {*node.inputs}) > 1
        ]
        logic = [node for node in graph.nodes if all(x.dtype == bool for x in node.outputs)]
        return dependents([*found, *between], graph.nodes), dependents(equal, logic), of_keys

    def _is_argument(self, value: Value) -> bool:
        """Whether `value` is all of one, perhaps converted or rounded."""
        size = value.size
        while len(varying := [x for x in operands(value) if x in self._varying]) == 1:
            (value,) = varying
        return value.node is None and value in self._varying and value.size == size

    def _slice(self, tests: Sequence[Value]) -> Graph:
        return for_trial(Graph(self.graph.inputs, self.graph.nodes, tuple(tests)))


def _name(node: Node) -> str | None:
    return node.operation.name if isinstance(node.operation, Map) else None


def _conditions(test: Value) -> list[Value]:
    """A guard in a merged arm also holds wherever the arm is not taken. This adds its own test."""
    node = test.node
    return [test, *_conditions(node.inputs[0])] if node and _name(node) == "bitwise_or" else [test]


def _flattened(graph: Graph) -> Graph:
    """With checkpoints inlined, and both arms of a branch too, unless one might never end."""

    def emit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        operation = node.operation
        if isinstance(operation, Checkpoint):
            return inline(operation.body, inputs, emit)
        if isinstance(operation, Cond) and not may_not_end(operation):
            arms = [inline(x, inputs[1:], emit) for x in (operation.if_true, operation.if_false)]
            return [ops.apply("where", inputs[0], *pair) for pair in zip(*arms, strict=True)]
        return replay(node, inputs)

    if not any(isinstance(node.operation, Checkpoint | Cond) for node in graph.nodes):
        return graph
    return build_graph(lambda *inputs: inline(graph, inputs, emit), [x.type for x in graph.inputs])
