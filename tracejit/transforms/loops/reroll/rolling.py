"""Emits a graph again, with a `Rolled` node in place of the steps of each loop."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tracejit.ir import Builder, Graph, Shape, Value, build_graph, current_builder, emit, replay
from tracejit.ops import reshape, slice_axis, zeros
from tracejit.ops.control import COUNT, Scan, split
from tracejit.ops.indexing import Concatenate
from tracejit.ops.primitive import Array, Values, producer
from tracejit.ops.shapes import Constant
from tracejit.transforms.loops.reroll.links import Link, RepeatedRun, Steps
from tracejit.transforms.loops.reroll.lowering import without_repeats
from tracejit.transforms.loops.reroll.signatures import Rolled, parameters
from tracejit.transforms.loops.reroll.stacking import concatenate_many, stack


def roll(graph: Graph, steps: Steps, loops: Sequence[RepeatedRun]) -> Graph:
    def body(*inputs: Value) -> Values:
        builder, values = current_builder(), _Values(steps, graph.inputs, inputs)
        loop_at, place = {loop.start: loop for loop in loops}, 0
        while place < len(steps.nodes):
            node = steps.nodes[place]
            with builder.on_behalf_of(node):
                if place in loop_at:
                    _Roller(steps, loop_at[place], values).emit()
                    place = loop_at[place].end
                    continue
                operands = [values[x] for x in node.inputs]
                if isinstance(node.operation, Concatenate):
                    values[node.outputs[0]] = concatenate_many(operands, node.operation.axis)
                else:
                    values.update(zip(node.outputs, replay(node, operands), strict=True))
            place += 1
        return [values[x] for x in graph.outputs]

    return build_graph(body, [x.type for x in graph.inputs])


class _Values(dict[Value, Value]):
    """The new value for each old one. Constants and reshapes are emitted when first read."""

    def __init__(self, steps: Steps, old: Values, new: Values) -> None:
        super().__init__(zip(old, new, strict=True))
        self._roots = steps.roots

    def __missing__(self, x: Value) -> Value:
        assert x.node
        self[x] = (
            reshape(self[self._roots[x]], x.shape) if x in self._roots else replay(x.node, [])[0]
        )
        return self[x]


class _Roller:
    """Emits one loop. Its body is a copy of the first iteration."""

    def __init__(self, steps: Steps, loop: RepeatedRun, values: _Values) -> None:
        self.steps, self.loop, self.values = steps, loop, values
        self.first = steps.nodes[loop.start : loop.start + loop.period]
        self.tables: list[Array] = [np.array(loop.length, np.int64)]
        self.results: list[Values] = []
        # Each holds inputs of the body, with the old values that they start from or stand for.
        self.carries: dict[Hashable, tuple[Value, Link, Values]] = {}
        self.rows: dict[Hashable, tuple[Value, Values]] = {}
        self.invariants: list[tuple[Value, Value]] = []

    def emit(self) -> None:
        loop, values = self.loop, self.values
        with Builder() as builder:
            self._copy_first_iteration()
            last, stacked = self._results_read_later()
            following = [self._following(*carry[1:]) for carry in self.carries.values()]
        inputs = [x for x, _, _ in self.carries.values()]
        inputs += [x for x, _ in (*self.rows.values(), *self.invariants)]
        outputs = [*following, *(self.results[step][result] for step, result in stacked)]
        body = Graph(tuple(inputs), tuple(builder.nodes), tuple(outputs))
        operands = [
            *(
                reshape(values[starts[0]], x.shape) if starts else zeros(x.type)
                for x, _, starts in self.carries.values()
            ),
            *(stack([values[x] for x in column], row.shape) for row, column in self.rows.values()),
            *(reshape(values[old], x.shape) for x, old in self.invariants),
        ]
        body = Graph((Value(COUNT), *body.inputs), body.nodes, body.outputs)
        rolled = Rolled(Scan(body, loop.length, len(self.carries), len(self.rows)), self.tables)
        finals, stacks = split(emit(rolled, *operands), len(self.carries))
        final = dict(zip(self.carries, finals, strict=True))
        values.update({old: final[key] for old, key in last.items()})
        for read, whole in zip(stacked.values(), stacks, strict=True):
            values.update({old: reshape(slice_axis(whole, 0, k, 1), old.shape) for k, old in read})

    def _copy_first_iteration(self) -> None:
        loop, links = self.loop, iter(self.loop.links)
        for step, node in enumerate(self.first):
            every = slice(loop.start + step, loop.end, loop.period)
            copies = self.steps.operands[every]
            operands = [
                reshape(self._operand(x, copies, k, next(links)), x.shape)
                for k, x in enumerate(node.inputs)
            ]
            self.results.append(replay(node, operands))
            if parameters(node.operation):
                each = [parameters(copy.operation) for copy in self.steps.nodes[every]]
                self.tables.extend(map(_table, zip(*each, strict=True)))

    def _operand(self, x: Value, copies: Sequence[Values], k: int, link: Link | None) -> Value:
        """The body's value for operand `k` of a step, given its operands in each iteration."""
        if link and not link.distance:
            return self.results[link.step][link.result]
        if link:
            return self._carry(link, [operands[k] for operands in copies[: link.distance]])
        column = [operands[k] for operands in copies]
        constants = [producer(old, Constant) for old in column]
        if all(constants):
            # Even one that is the same throughout may vary in a loop further out.
            arrays = [constant.array.reshape(x.shape) for constant in constants if constant]
            self.tables.append(_table(arrays[:1] if len(set(constants)) == 1 else arrays))
            return Constant(arrays[0])()
        if len(set(column)) == 1:
            self.invariants.append((Value(x.type), column[0]))
            return self.invariants[-1][0]
        return self.rows.setdefault(tuple(column), (Value(x.type), column))[0]

    def _carry(self, link: Link, starts: Values) -> Value:
        """The value `link.distance` iterations back, which is `starts[k]` in early iteration k."""
        key = link, *(producer(x, Constant) or x for x in starts)
        if key not in self.carries:
            if link.distance > 1:
                self._carry(link._replace(distance=link.distance - 1), starts[1:])
            self.carries[key] = Value(self.first[link.step].outputs[link.result].type), link, starts
        return self.carries[key][0]

    def _following(self, link: Link, starts: Values) -> Value:
        if link.distance == 1:
            return self.results[link.step][link.result]
        return self._carry(link._replace(distance=link.distance - 1), starts[1:])

    def _results_read_later(
        self,
    ) -> tuple[dict[Value, Hashable], dict[tuple[int, int], list[tuple[int, Value]]]]:
        """The old values that are last carries, and for each stacked result those in its rows."""
        loop, end, last_read = self.loop, self.loop.end, self.steps.last_read
        carried = {link: key for key, (_, link, _) in self.carries.items()}
        last, stacked = {}, {}
        for step, node in enumerate(self.first):
            copies = self.steps.nodes[loop.start + step : end : loop.period]
            for result in range(len(node.outputs)):
                column = [copy.outputs[result] for copy in copies]
                read = [(k, x) for k, x in enumerate(column) if last_read.get(x, 0) >= end]
                links = [Link(loop.length - k, step, result) for k, _ in read]
                if len(read) == 1 and links[0].distance == 1 and links[0] not in carried:
                    self._carry(links[0], [])
                    carried[links[0]] = (links[0],)
                if all(link in carried for link in links):
                    last.update(
                        {x: carried[link] for (_, x), link in zip(read, links, strict=True)}
                    )
                else:
                    stacked[step, result] = read
        return last, stacked


def _table(column: Sequence[Any]) -> Array:
    """One parameter in all iterations. Inner loops' tables may differ in shape."""
    if isinstance(column[0], tuple):
        return without_repeats(np.array(column, np.int64), 1)
    if all(x is column[0] for x in column):
        return np.asarray(column[0])[None]
    shapes = {x.shape for x in column}
    if len(shapes) > 1:
        column = [_padded(x, tuple(map(max, *shapes))) for x in column]
    return without_repeats(np.array(column), 1)


def _padded(table: Array, shape: Shape) -> Array:
    """An affine table of integers stays affine. Entries beyond a loop's length are never read."""
    widths = [(0, 0 if m == 1 else n - m) for m, n in zip(table.shape, shape, strict=True)]
    if table.dtype == np.int64:
        return np.broadcast_to(np.pad(table, widths, "reflect", reflect_type="odd"), shape)
    return np.broadcast_to(np.pad(table, widths, "edge"), shape)
