"""Turns each `Rolled` into a scan whose body works out its parameters from the loop counters.

A parameter that does not vary is a constant again, an integer that is affine in the counters is
computed, and any other is looked up. A slice at a varying offset is a gather or a scatter. An inner
loop of varying length has a run-time count, and the longest as its bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracejit.ir import (
    Graph,
    Node,
    Operation,
    Shape,
    Value,
    build_graph,
    current_builder,
    emit,
    inline,
    replay,
)
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops import apply, constant, gather, iota, reshape, scatter, transpose
from tracejit.ops.control import Scan, counted_loop, split
from tracejit.ops.indexing import Slice, Update
from tracejit.ops.primitive import INDEX, Array, Values
from tracejit.ops.shapes import Constant
from tracejit.transforms.loops.reroll.signatures import Rolled
from tracejit.transforms.subgraphs import replace_nodes


class _Counter(NamedTuple):
    value: Value
    length: int


def lower(graph: Graph) -> Graph:
    def rule(operation: Operation, inputs: Values) -> Values | None:
        if not isinstance(operation, Rolled):
            return None
        return _emit_loop(operation.loop, inputs, iter(operation.tables), [])

    return replace_nodes(graph, lower, rule)


def without_repeats(table: Array, axes: int) -> Array:
    """The table, with length 1 on each of its first `axes` along which no bit changes."""
    for axis in range(axes):
        if table.shape[axis] > 1:
            first = table.take([0], axis)
            if table.tobytes() == np.broadcast_to(first, table.shape).tobytes():
                table = first
    return table


def _emit_graph(
    graph: Graph, inputs: Values, tables: Iterator[Array], counters: Sequence[_Counter]
) -> Values:
    def emit_node(node: Node, operands: Values) -> Values:
        with current_builder().on_behalf_of(node):
            return _emit_node(node, operands, tables, counters)

    return inline(graph, inputs, emit_node)


def _emit_node(
    node: Node, inputs: Values, tables: Iterator[Array], counters: Sequence[_Counter]
) -> Values:
    operation = node.operation
    if isinstance(operation, Constant):
        return [_look_up(next(tables), counters)]
    if isinstance(operation, Slice | Update):
        return [_at_offsets(operation, inputs, next(tables), counters)]
    if isinstance(operation, Rolled):
        return _emit_loop(operation.loop, inputs, tables, counters)
    if not operation.subgraphs:
        return replay(node, inputs)

    def with_counters(graph: Graph) -> Graph:
        def body(*operands: Value) -> Values:
            own, outer = split(operands, len(graph.inputs))
            inner = [c._replace(value=x) for c, x in zip(counters, outer, strict=True)]
            return _emit_graph(graph, own, tables, inner)

        return build_graph(body, [x.type for x in (*graph.inputs, *extra)])

    extra = [counter.value for counter in counters]
    return emit(map_subgraphs(operation, with_counters), *inputs, *extra)


def _emit_loop(
    loop: Scan, inputs: Values, tables: Iterator[Array], counters: Sequence[_Counter]
) -> Values:
    carries, sequences, invariants = split(inputs, loop.carries, loop.sequences)
    lengths = next(tables)
    length, longest = _look_up(lengths, counters), int(lengths.max())

    def run(k: Value, state: Values, rows: Values) -> tuple[Values, Values]:
        operands = [k, *state, *rows, *invariants]
        outputs = _emit_graph(loop.body, operands, tables, [*counters, _Counter(k, longest)])
        return outputs[: loop.carries], outputs[loop.carries :]

    stop = length if lengths.min() < longest else longest
    last, stacked = counted_loop(0, stop, run, carries, sequences, longest)
    return [*last, *stacked]


def _look_up(table: Array, counters: Sequence[_Counter]) -> Value:
    """The entry for the current iterations, of a table with a leading axis for each counter."""
    table = without_repeats(table, len(counters))
    varying = [axis for axis in range(len(counters)) if table.shape[axis] > 1]
    table = table.squeeze(tuple(axis for axis in range(len(counters)) if axis not in varying))
    counters = [counters[axis] for axis in varying]
    indices = [counter.value for counter in counters]
    if not counters:
        return constant(table)
    if table.dtype == INDEX and table.ndim == len(counters):
        slopes = [np.diff(table, axis=axis) for axis in range(table.ndim)]
        if all((slope == slope.flat[0]).all() for slope in slopes):
            return _affine(table.flat[0], [slope.flat[0] for slope in slopes], indices)
    # A run of an inner loop in which nothing varies may be longer than any in which something does.
    widths = [(0, max(0, c.length - n)) for c, n in zip(counters, table.shape, strict=False)]
    table = np.pad(table, widths + [(0, 0)] * (table.ndim - len(widths)), "edge")
    return gather(constant(table), range(len(indices)), indices)


def _affine(offset: int, slopes: list[int], terms: Values) -> Value:
    parts = [x if k == 1 else apply("multiply", x, k) for k, x in zip(slopes, terms, strict=True)]
    total = parts[0]
    for part in parts[1:]:
        total = apply("add", total, part)
    return apply("add", total, offset) if offset else total


def _at_offsets(
    operation: Slice | Update, inputs: Values, table: Array, counters: Sequence[_Counter]
) -> Value:
    base = inputs[0]
    shape: Shape = operation.shape if isinstance(operation, Slice) else inputs[1].shape
    if table.size == base.ndim or 0 in shape:
        return replace(operation, starts=tuple(table.ravel()[: base.ndim].tolist()))(*inputs)
    # Every axis that is not whole gets an index, so that the cotangent is as small as the slice.
    whole = [k for k, n in enumerate(base.shape) if shape[k] == n and not table[..., k].any()]
    axes = [k for k in range(base.ndim) if k not in whole]
    ranges = [k for k in axes if shape[k] > 1]
    indices = []
    for axis in axes:
        index = _look_up(table[..., axis], counters)
        if axis in ranges:
            along = iota(shape[axis], len(ranges) - 1 - ranges.index(axis))
            index = _affine(0, [1, operation.steps[axis]], [index, along])
        indices.append(index)
    order = [*ranges, *whole]
    inverse = [order.index(k) for k in sorted(order)]
    if isinstance(operation, Slice):
        return reshape(transpose(gather(base, axes, indices), inverse), shape)
    new = reshape(inputs[1], [shape[k] for k in sorted(order)])
    new = transpose(new, [sorted(order).index(k) for k in order])
    return scatter(base, axes, indices, new, operation.combine, unique=True)
