"""Moves the checks of inner loops behind them, where they are checks of the outer pass.

    for k in range(n):                      for k in range(n):
        check(a, IndexError, i)                 if not failed: failed, detail = 0 if a else 1, i
                                            check(failed != 1, IndexError, detail)

A counted loop runs on after a failure, on values that nobody will see. A `While` stops.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tracejit.ir import Graph, Node, Value, build_graph, current_builder, inline, replay
from tracejit.ops import apply, constant
from tracejit.ops.checks import Check
from tracejit.ops.control import Scan, While, split, while_loop
from tracejit.ops.primitive import INDEX, Values
from tracejit.transforms.dependence import carry_count

Slot = tuple[int, np.dtype[Any]]  # checks share a carry for the details of one position and dtype


def with_checks_deferred(loop: Scan) -> Scan:
    body = _deferred(loop.body)
    return loop if body is loop.body else replace(loop, body=body)


def _deferred(graph: Graph) -> Graph:
    def emit_node(node: Node, inputs: list[Value]) -> Values:
        if not _is_checked_loop(node):
            return replay(node, inputs)
        with current_builder().on_behalf_of(node):
            return _Deferral(node).emit(inputs)

    if not any(map(_is_checked_loop, graph.nodes)):
        return graph
    return build_graph(lambda *x: inline(graph, x, emit_node), [x.type for x in graph.inputs])


def _is_checked_loop(node: Node) -> bool:
    return (
        isinstance(node.operation, Scan | While)
        and _only_checks(node)
        and node.operation.has_effect
    )


def _only_checks(node: Node) -> bool:
    operation = node.operation
    if isinstance(operation, Scan | While):
        return all(map(_only_checks, operation.body.nodes))
    return isinstance(operation, Check) or not operation.has_effect


class _Deferral:
    """The added carries are the number of the failed check, from 1, and then its details."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.operation, Scan | While)
        self._loop, self._body = node.operation, _deferred(node.operation.body)
        self._checks = [x for x in self._body.nodes if isinstance(x.operation, Check)]
        self._slots = list(dict.fromkeys(x for check in self._checks for x in _slots(check)))

    def emit(self, operands: Values) -> Values:
        loop, count = self._loop, carry_count(self._loop)
        starts, rest = split(operands[1:], count)
        starts += [constant(0, INDEX), *(constant(0, dtype) for _, dtype in self._slots)]

        def scanned(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
            outputs, failure = self._pass([k, *state[:count], *rows, *rest[len(rows) :]], state)
            return [*outputs[:count], *failure], outputs[count:]

        def repeated(state: Values) -> tuple[Value, Values]:
            (go, *outputs), failure = self._pass([*state[:count], *rest], state)
            return apply("bitwise_and", go, apply("equal", failure[0], 0)), [*outputs, *failure]

        if isinstance(loop, Scan):
            last, stacked = loop.emit_like(operands[0], scanned, starts, rest[: loop.sequences])
        else:
            last, stacked = while_loop(operands[0], repeated, starts), []
        failed, *details = last[count:]
        for number, check in enumerate(self._checks, 1):
            shown = [details[self._slots.index(slot)] for slot in _slots(check)]
            replay(check, [apply("not_equal", failed, number), *shown])
        return [*last[:count], *stacked]

    def _pass(self, inputs: Values, state: Values) -> tuple[Values, Values]:
        """The body's outputs, and the added carries after it."""
        met: list[tuple[Node, Values]] = []

        def emit_node(node: Node, given: list[Value]) -> Values:
            if not isinstance(node.operation, Check):
                return replay(node, given)
            met.append((node, given))
            return []

        outputs = inline(self._body, inputs, emit_node)
        before = state[carry_count(self._loop) :]
        after = list(before)
        for number, (check, (ok, *details)) in reversed(list(enumerate(met, 1))):
            after[0] = apply("where", ok, after[0], number)
            for slot, detail in zip(_slots(check), details, strict=True):
                k = 1 + self._slots.index(slot)
                after[k] = apply("where", ok, after[k], detail)
        is_first = apply("equal", before[0], 0)
        return outputs, [
            apply("where", is_first, *pair) for pair in zip(after, before, strict=True)
        ]


def _slots(check: Node) -> list[Slot]:
    return [(k, x.dtype) for k, x in enumerate(check.inputs[1:])]
