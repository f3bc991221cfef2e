"""Reads a few elements of a written input from the writes themselves, so that it is never copied.

    gather(scatter(x, i, v), j)    becomes    where(i == j, v, gather(x, j))

A step may not write to its inputs, so the first write to one costs a copy of it. The copy is dead
code if every read of the written array is small, as is the one that the script stores back.
"""

from collections import defaultdict
from collections.abc import Sequence

from tracejit import ops
from tracejit.ir import Graph, Node, Value, build_graph, current_builder, inline, replay
from tracejit.ops.elementwise import Term
from tracejit.ops.indexing import Gather, Scatter, Slice, Update

_LARGE = 4096  # elements of an input that is worth it
_MOST_WRITES = 16
_SAVING = 8  # the reads together must cost this many times less than the copy


def forward_writes(graph: Graph) -> Graph:
    writes = _chains(graph)
    if not writes:
        return graph

    def body(*inputs: Value) -> list[Value]:
        operands: dict[Node, list[Value]] = {}

        def emit(node: Node, given: list[Value]) -> Sequence[Value]:
            operands[node] = given
            chain = writes.get(node.inputs[0]) if _is_read(node) else None
            if not chain:
                return replay(node, given)
            with current_builder().on_behalf_of(node):
                (value,) = replay(node, [operands[chain[0]][0], *given[1:]])
                indices = _indices(node, given)
            for write in chain:
                with current_builder().on_behalf_of(write):
                    value = _after(write, operands[write], indices, value)
            return [value]

        return inline(graph, inputs, emit)

    return build_graph(body, [x.type for x in graph.inputs])


def _chains(graph: Graph) -> dict[Value, list[Node]]:
    """The writes that lead from an input to each array that need not be made."""
    writes: dict[Value, list[Node]] = {x: [] for x in graph.inputs if x.size >= _LARGE}
    cost: dict[Value, float] = defaultdict(float)  # by input

    def charge(value: Value, elements: int) -> None:
        if chain := writes.get(value):
            cost[chain[0].inputs[0]] += elements * len(chain)

    for node in graph.nodes if writes else ():
        for position, value in enumerate(node.inputs):
            if value not in writes:
                continue
            if not position and _is_write(node) and len(writes[value]) < _MOST_WRITES:
                writes[node.outputs[0]] = [*writes[value], node]
            else:
                is_part = not position and _is_read(node)
                charge(value, node.outputs[0].size if is_part else value.size)
    for value in graph.outputs:
        charge(value, value.size)
    return {x: c for x, c in writes.items() if c and _SAVING * cost[c[0].inputs[0]] <= x.size}


def _is_read(node: Node) -> bool:
    return type(node.operation) in (Slice, Gather)


def _is_write(node: Node) -> bool:
    is_one_block = not any(index.shape for index in node.inputs[2:])
    return type(node.operation) in (Update, Scatter) and is_one_block and node.inputs[1].size > 0


def _indices(read: Node, operands: Sequence[Value]) -> list[Term]:
    """For each axis of the array, the index that each element of the result comes from."""
    operation, shape = read.operation, read.outputs[0].shape

    def along(axis: int) -> Term:
        return Term(
            ops.reshape(ops.iota(shape[axis]), (shape[axis],) + (1,) * len(shape[axis + 1 :]))
        )

    if isinstance(operation, Slice):
        spans = enumerate(zip(operation.starts, operation.steps, strict=True))
        return [along(axis) * step + start for axis, (start, step) in spans]
    assert isinstance(operation, Gather)
    rank, given = operands[0].ndim, dict(zip(operation.axes, operands[1:], strict=True))
    whole = iter(range(len(shape) - rank + len(given), len(shape)))
    return [
        Term(ops.reshape(given[k], given[k].shape + (1,) * (rank - len(given))))
        if k in given
        else along(next(whole))
        for k in range(rank)
    ]


def _after(write: Node, operands: Sequence[Value], indices: Sequence[Term], old: Value) -> Value:
    """The elements at `indices` after the write, given those before it."""
    operation, (base, part, *places) = write.operation, operands
    assert isinstance(operation, Update | Scatter)
    hit, inner = Term(ops.constant(True, bool)), []
    for axis, index in enumerate(indices):
        hit = hit & (index >= 0) & (index < base.shape[axis])
        if isinstance(operation, Update):
            distance, step = (index - operation.starts[axis]).value, operation.steps[axis]
            local = Term(ops.apply("floor_divide", distance, step))
            hit = hit & (local * step).equals(Term(distance)) & (local >= 0)
            hit = hit & (local < part.shape[axis])
            inner.append(local.value)
        elif axis in operation.axes:
            hit = hit & index.equals(Term(places[operation.axes.index(axis)]))
        else:
            inner.append(index.value)
    new = ops.gather(part, range(part.ndim), inner) if inner else part
    new = ops.apply(operation.combine, old, new) if operation.combine else new
    return ops.apply("where", hit.value, new, old)
