"""Loop-invariant loads: a row of a carried array that a nest never writes is read before it.

    for i in range(k + 1, n):                   pivots = a[k].copy()
        for j in range(k + 1, n):               for i in range(k + 1, n):
            a[i, j] -= a[i, k] * a[k, j]            for j in range(k + 1, n):
                                                        a[i, j] -= a[i, k] * pivots[j]

The tape then holds the row once, and not once for each `i`. A column becomes contiguous.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

from tracejit.ir import Graph, Node, Value, current_builder, inline, replay
from tracejit.ops.control import Scan, Trips, split
from tracejit.ops.indexing import Gather
from tracejit.ops.primitive import Values, producer
from tracejit.ops.shapes import Constant
from tracejit.ranges.walking import RangeRewriter
from tracejit.transforms.loops.parallel.accesses import Path
from tracejit.transforms.loops.parallel.independence import never_written, used_as_memory

_SPARE = 4  # how many times as long as the inner loop a row may be


class _Row(NamedTuple):
    """Of a carry, at these indices, which are inputs of the loop's body or constants."""

    array: Value
    axes: tuple[int, ...]
    indices: tuple[Value, ...]


def hoist_rows(graph: Graph) -> Graph:
    return _Hoister()(graph)


class _Hoister(RangeRewriter):
    """The outermost loop that leaves a row alone gets it. Loops inside that one are left."""

    def replacement(self, node: Node, operands: Values) -> Values | None:
        loop = node.operation
        if not isinstance(loop, Scan):
            return None
        if not any(isinstance(x.operation, Scan) for x in loop.body.nodes):
            return replay(node, operands)
        arrays = used_as_memory(loop)
        rows = {
            access.path: row
            for array, accesses in arrays.items()
            for access in accesses
            if not access.writes and (row := _fixed_row(loop, array, access.path))
        }
        reads = {path: (row.axes, arrays[row.array]) for path, row in rows.items()}
        rows = {path: rows[path] for path in never_written(loop, node.inputs, self.ranges, reads)}
        if not rows:
            return None
        outer = dict(zip(loop.body.inputs, operands, strict=True))
        loaded = {
            row: Gather(row.axes)(
                outer[row.array],
                *(outer.get(x) or replay(cast(Node, x.node), [])[0] for x in row.indices),
            )
            for row in dict.fromkeys(rows.values())
        }
        return _reading(node, operands, {path: (row, loaded[row]) for path, row in rows.items()})


def _fixed_row(loop: Scan, array: Value, path: Path) -> _Row | None:
    """The part of `array` that a read in an inner loop stays in, if a copy costs little."""
    *inner, read = path
    axes = cast(Gather, read.operation).axes
    if not inner or any(index.shape for index in read.inputs[1:]):
        return None
    found = zip(axes, (_invariant(loop, inner, x) for x in read.inputs[1:]), strict=True)
    fixed = {axis: x for axis, x in found if x}
    size = math.prod(n for axis, n in enumerate(array.shape) if axis not in fixed)
    scans = [cast(Scan, node.operation) for node in inner]
    passes = math.prod(max(array.shape) if x.trips is Trips.UNBOUNDED else x.length for x in scans)
    if not fixed or size > _SPARE * passes * read.outputs[0].size:
        return None
    return _Row(array, tuple(fixed), tuple(fixed.values()))


def _invariant(loop: Scan, inner: list[Node], x: Value) -> Value | None:
    """The invariant of `loop`, or the constant, that a value in its `inner` loops is."""
    for node in [*reversed(inner), None]:
        scan = cast(Scan, node.operation) if node else loop
        if producer(x, Constant):
            return x
        if x not in scan.parts(scan.body.inputs)[2]:
            return None
        x = node.inputs[scan.body.inputs.index(x)] if node else x
    return x


def _reading(node: Node, operands: Values, rows: Mapping[Path, tuple[_Row, Value]]) -> Values:
    """Emit a loop, with the reads at these paths taken from their rows."""
    loop = cast(Scan, node.operation)
    carries, sequences, invariants = loop.parts(operands)

    def emit_node(inner: Node, inputs: list[Value]) -> Values:
        below = {path[1:]: found for path, found in rows.items() if path[0] is inner}
        if not below:
            return replay(inner, inputs)
        with current_builder().on_behalf_of(inner):
            if () not in below:
                return _reading(inner, inputs, below)
            row, loaded = below[()]
            others = [axis for axis in range(row.array.ndim) if axis not in row.axes]
            pairs = zip(cast(Gather, inner.operation).axes, inputs[1:], strict=True)
            left = {others.index(axis): x for axis, x in pairs if axis in others}
            return [Gather(tuple(left))(loaded, *left.values()) if left else loaded]

    def step(k: Value, state: Values, current: Values) -> tuple[Values, Values]:
        outputs = inline(loop.body, [k, *state, *current, *invariants], emit_node)
        following, stacked = split(outputs, loop.carries)
        return following, stacked

    last, stacked = loop.emit_like(operands[0], step, carries, sequences)
    return [*last, *stacked]
