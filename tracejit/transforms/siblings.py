"""Does the same work on many small inputs at once, so that its code is compiled only once.

    w0 * w0, w1 * w1, ..., w599 * w599    becomes    stack * stack

Inputs of one kind are *siblings*, and so are nodes that apply one operation to siblings or to one
shared value. No sibling depends on another, so their batching rule computes them together. The
caller stacks the inputs, and takes the results apart again.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Builder, Graph, Node, Value, dense_strides, replay
from tracejit.ops.calls import Callback
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Concatenate, Slice
from tracejit.ops.primitive import INDEX, Flags, Primitive, producer
from tracejit.ops.reductions import Cumulative
from tracejit.ops.shapes import Constant
from tracejit.transforms.batching import batch_node, widen
from tracejit.transforms.simplify import simplify

FEWEST_INPUTS = 128  # fewer compile quickly enough, and are quicker to pass one by one
_LARGEST = 1024  # elements; copying a larger array into a stack would show in a warm call
_FEWEST_SIBLINGS = 4
_LONG = 16  # terms of a sum, or parts of a concatenation, that are gathered in one go
_FOLDS = "add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or"

# Set while a graph is made for a caller that goes on to `stack_siblings`.
will_stack: ContextVar[bool] = ContextVar("tracejit_will_stack", default=False)


class Stacked(NamedTuple):
    """
    singles  The positions of the inputs that `graph` takes first, as they are.
    stacks   For each of its other inputs, the positions of those that are its rows.
    results  For each original output, an output of `graph` and the row of it, if it is one.
    """

    graph: Graph
    singles: list[int]
    stacks: list[list[int]]
    results: list[tuple[int, int | None]]


def stack_siblings(graph: Graph, kinds: Sequence[Hashable | None]) -> Stacked | None:
    """For a finished graph, if it gains. Only inputs of equal `kinds` may share a stack."""
    stacks = _stacks(graph, kinds)
    if not stacks:
        return None
    lone = {
        x for group in _groups(graph, stacks, set()) if len(group) == 1 for x in group[0].outputs
    }
    groups = _groups(graph, stacks, lone)
    if 4 * sum(len(x) for x in groups if len(x) >= _FEWEST_SIBLINGS) < len(graph.nodes):
        return None
    singles = sorted(set(range(len(kinds))).difference(*stacks))
    with Builder() as builder:
        stacker = _Stacker(graph, builder)
        for position in singles:
            x = graph.inputs[position]
            stacker.values[x] = builder.add_input(x.type)
        for positions in stacks:
            rows = [graph.inputs[position] for position in positions]
            stack = builder.add_input(ArrayType((len(rows), *rows[0].shape), rows[0].dtype))
            stacker.rows.update({x: (stack, k) for k, x in enumerate(rows)})
        for group in groups:
            with builder.on_behalf_of(group[0]):
                stacker.emit(group)
        outputs, results = stacker.results(graph.outputs)
    return Stacked(simplify(builder.finish(outputs)[0]), singles, stacks, results)


def is_mostly_siblings(graph: Graph, arrays: Flags) -> bool:
    """Whether stacking will deal with nearly all of it. `arrays` flags the call's own NumPy arrays.

    Rolling up its chance runs of like terms would then only hide that they are siblings.
    """
    kinds = [x.type if is_array else None for x, is_array in zip(graph.inputs, arrays, strict=True)]
    stacks = _stacks(graph, kinds) if will_stack.get() else []
    groups = _groups(graph, stacks, set()) if stacks else []
    rows = {
        x for group in groups if len(group) >= _FEWEST_SIBLINGS for y in group for x in y.outputs
    }
    nodes = [node for group in groups for node in group]
    left = [x for x in nodes if rows.isdisjoint(x.outputs) and not _adds_a_row(x, rows)]
    return 10 * len(left) < len(nodes)


def _stacks(graph: Graph, kinds: Sequence[Hashable | None]) -> list[list[int]]:
    by_kind = defaultdict(list)
    for position, (x, kind) in enumerate(zip(graph.inputs, kinds, strict=True)):
        if kind is not None and _is_small(x):
            by_kind[kind].append(position)
    stacks = [found for found in by_kind.values() if len(found) >= _FEWEST_SIBLINGS]
    return stacks if sum(map(len, stacks)) >= FEWEST_INPUTS else []


def _adds_a_row(node: Node, rows: Container[Value]) -> bool:
    """Whether it is `total + row`, or the like."""
    if type(node.operation) is not Map or node.operation.name not in _FOLDS:
        return False
    total, term = node.inputs
    return term in rows and total.type == term.type


def _is_small(x: Value) -> bool:
    return 0 < x.size <= _LARGEST


def _groups(graph: Graph, stacks: Sequence[Sequence[int]], lone: set[Value]) -> list[list[Node]]:
    """The siblings, in the order of the first of each. So a group comes after all that it reads.

    Slices of one value that is `lone`, or large, are siblings wherever they start.
    """
    labels: dict[Value, Hashable] = {
        graph.inputs[position]: k for k, stack in enumerate(stacks) for position in stack
    }
    groups: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        operation, outputs = node.operation, node.outputs
        is_pure = not (operation.has_effect or operation.subgraphs or type(operation) is Callback)
        key: Hashable = node
        if is_pure and all(map(_is_small, outputs)):
            if type(operation) is Constant:
                labels[outputs[0]] = outputs[0].type
                continue
            if type(operation) is Slice and (
                node.inputs[0] in lone or not _is_small(node.inputs[0])
            ):
                key = Slice, node.inputs[0], outputs[0].shape
            else:
                key = operation, node.derived, *[labels.get(x, x) for x in node.inputs]
        group = groups.setdefault(key, [])
        group.append(node)
        labels.update(zip(outputs, group[0].outputs, strict=True))
    return list(groups.values())


class _Stacker:
    """`values` has the new value of an old one, and `rows` its place in a stack."""

    def __init__(self, graph: Graph, builder: Builder) -> None:
        self.values: dict[Value, Value] = {}
        self.rows: dict[Value, tuple[Value, int]] = {}
        self._builder = builder
        self._reads = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
        # Running totals that have not been emitted: the first link, and then each term.
        self._chains: dict[Value, tuple[Node, list[Value]]] = {}

    def emit(self, group: Sequence[Node]) -> None:
        if len(group) < _FEWEST_SIBLINGS:
            for node in group:
                self._emit_alone(node)
            return
        first = group[0]
        if type(first.operation) is Slice and len({node.inputs for node in group}) == 1:
            results: Sequence[Value] = [self._parts(group)]
        else:
            columns = list(zip(*[node.inputs for node in group], strict=True))
            differ = [len(set(column)) > 1 for column in columns]
            if not any(differ):
                for node in group:
                    self._emit_alone(node)
                return
            pairs = zip(columns, differ, strict=True)
            inputs = [self._stack(column) if own else self.one(column[0]) for column, own in pairs]
            assert isinstance(first.operation, Primitive)
            results = widen(*batch_node(first.operation, first, inputs, differ), len(group))
        for k, node in enumerate(group):
            self.rows.update(
                {x: (stack, k) for x, stack in zip(node.outputs, results, strict=True)}
            )

    def one(self, x: Value) -> Value:
        if x not in self.values:
            if x in self.rows:
                stack, k = self.rows[x]
                self.values[x] = ops.reshape(ops.slice_axis(stack, 0, k, 1), x.shape)
            elif x in self._chains:
                self.values[x] = self._total(*self._chains.pop(x))
            else:
                assert x.node
                (self.values[x],) = replay(x.node, [])
        return self.values[x]

    def results(self, old: Sequence[Value]) -> tuple[list[Value], list[tuple[int, int | None]]]:
        outputs: list[Value] = []
        stacks: dict[Value, int] = {}
        results: list[tuple[int, int | None]] = []
        for x in old:
            if x in self.rows:
                stack, row = self.rows[x]
                if stack not in stacks:
                    stacks[stack] = len(outputs)
                    outputs.append(stack)
                results.append((stacks[stack], row))
            else:
                results.append((len(outputs), None))
                outputs.append(self.one(x))
        return outputs, results

    def _emit_alone(self, node: Node) -> None:
        operation, inputs = node.operation, node.inputs
        if self._extends_chain(node):
            return
        are_rows = len(inputs) >= _LONG and all(x in self.rows for x in inputs)
        if operation == Concatenate(0) and are_rows:
            results = [ops.reshape(self._joined(inputs), node.outputs[0].shape)]
        else:
            results = list(replay(node, list(map(self.one, inputs))))
        self.values.update(zip(node.outputs, results, strict=True))

    def _extends_chain(self, node: Node) -> bool:
        """Put off `total + row`, so that a long run of them can be one running sum."""
        if not _adds_a_row(node, self.rows):
            return False
        operation, (total, term), result = node.operation, node.inputs, node.outputs[0]
        chain = self._chains.get(total)
        if chain and chain[0].operation == operation and self._reads[total] == 1:
            self._chains[result] = self._chains.pop(total)
            chain[1].append(term)
        else:
            self.one(total)
            self._chains[result] = node, [term]
        return True

    def _total(self, first: Node, terms: Sequence[Value]) -> Value:
        operation, total = first.operation, self.one(first.inputs[0])
        assert isinstance(operation, Map)
        with self._builder.on_behalf_of(first):
            if len(terms) < _LONG:
                for term in terms:
                    total = operation(total, self.one(term))
                return total
            shape = total.shape
            rows = ops.reshape(self._joined(terms), (len(terms), *shape))
            rows = ops.concatenate([ops.reshape(total, (1, *shape)), rows], 0)
            if total.dtype.kind not in "fc" or operation.name not in ("add", "multiply"):
                return ops.reduce(operation.name, rows, [0])
            running = Cumulative(operation.name, 0)(rows)  # in the user's order
            return ops.reshape(ops.slice_axis(running, 0, len(terms), 1), shape)

    def _stack(self, column: Sequence[Value]) -> Value:
        """Siblings are all rows of one stack, all constants, or few."""
        if constants := [x.array for value in column if (x := producer(value, Constant))]:
            return ops.constant(np.stack(constants), column[0].dtype)
        if column[0] in self.rows:
            stack, places = self.rows[column[0]][0], [self.rows[x][1] for x in column]
        else:
            distinct = {x: k for k, x in enumerate(dict.fromkeys(column))}
            stack = ops.concatenate([ops.reshape(self.one(x), (1, *x.shape)) for x in distinct], 0)
            places = [distinct[x] for x in column]
        if places == list(range(places[0], places[0] + len(places))):
            return ops.slice_axis(stack, 0, places[0], len(places))
        return ops.gather(stack, [0], [ops.constant(np.array(places), INDEX)])

    def _joined(self, rows: Sequence[Value]) -> Value:
        """The elements of rows of any stacks, one row after the other."""
        starts, size = {}, 0
        for stack in dict.fromkeys(self.rows[x][0] for x in rows):
            starts[stack], size = size, size + stack.size
        pool = ops.concatenate([ops.reshape(stack, (stack.size,)) for stack in starts], 0)
        firsts = [starts[self.rows[x][0]] + self.rows[x][1] * x.size for x in rows]
        places = [np.arange(k, k + x.size) for k, x in zip(firsts, rows, strict=True)]
        return ops.gather(pool, [0], [ops.constant(np.concatenate(places), INDEX)])

    def _parts(self, slices: Sequence[Node]) -> Value:
        whole, shape = self.one(slices[0].inputs[0]), slices[0].outputs[0].shape
        strides, grid = np.array(dense_strides(whole.shape)), np.indices(shape)
        places = []
        for node in slices:
            assert isinstance(node.operation, Slice)
            moves = np.tensordot(strides * node.operation.steps, grid, 1)
            places.append(strides @ node.operation.starts + moves)
        flat = ops.reshape(whole, (math.prod(whole.shape),))
        return ops.gather(flat, [0], [ops.constant(np.stack(places), INDEX)])
