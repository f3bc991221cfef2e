"""Finding out whether any decomposition of a graph meets a narrow gap, in any pass of any loop."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Node, Value, build_graph, current_builder, emit, inline, replay
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.calls import Checkpoint, Custom, CustomForward
from tracejit.ops.control import Cond, Scan, While, split, while_loop
from tracejit.ops.elementwise import Map, Term, call
from tracejit.ops.linalg.eigen import Spectral
from tracejit.ops.linalg.gaps import Gap, largest
from tracejit.ops.linalg.matrices import anywhere, as_row, depth, down_columns
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.primitive import Values, is_differentiable, producer
from tracejit.transforms.subgraphs import dependents

_NARROW = 1e-6  # of the largest value: a second derivative loses the square of this gap


class Survey(NamedTuple):
    """Of the code that decompositions feed: its shortest floats, and whether it reads values."""

    precision: float = float(np.finfo(np.float64).eps)
    reads_values: bool = True

    @property
    def width(self) -> float:
        """The relative gap below which rounding matters."""
        return max(self.precision**0.5, _NARROW)

    def crowded(self, decomposition: Spectral, values: Term) -> Term:
        """Which values have a narrow gap."""
        values = call("stop_gradient", values)
        reach, n = self.width * largest(values), values.value.shape[-1]
        narrow = (abs(Gap.DIFFERENCE.between(values)) <= reach) & depth(n, n).differs(0)
        if isinstance(decomposition, SVD):
            narrow = narrow | (as_row(values) <= reach)
        return down_columns("bitwise_or", narrow)


def survey(graph: Graph) -> Survey:
    dtypes, reads_values = {np.dtype(np.float64)}, False
    for part in _graphs(graph):
        read = _read_in(part)
        sources: list[Value] = []
        for node in part.nodes:
            if isinstance(node.operation, Spectral):
                reads_values |= node.operation.values_among(node.outputs) in read
            if _gives_vectors(node, read):
                sources += node.outputs
        dtypes.update(x.dtype for x in dependents(sources, part.nodes) if is_differentiable(x))
    return Survey(max(float(np.finfo(dtype).eps) for dtype in dtypes), reads_values)


def reads_vectors(graph: Graph) -> bool:
    """Whether it uses the vectors of a decomposition."""
    nodes = [x for x in graph.nodes if isinstance(x.operation, Spectral) or x.operation.subgraphs]
    read = _read_in(graph) if nodes else set()
    return any(_gives_vectors(node, read) for node in nodes)


def _gives_vectors(node: Node, read: set[Value]) -> bool:
    if isinstance(node.operation, Spectral):
        used = not read.isdisjoint(node.operation.vectors_among(node.outputs))
        source = producer(node.inputs[0], Map)
        fixed = source is not None and source.name == "stop_gradient"
        return used and not fixed and node.inputs[0].size > 0
    return any(map(reads_vectors, node.operation.subgraphs))


def _read_in(graph: Graph) -> set[Value]:
    return {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in node.operation.subgraphs:
            yield from _graphs(inner)


def watched(graph: Graph, found: Survey) -> Graph:
    """The graph with one more output, which tells whether it used the vectors of crowded values."""
    read, flags = _read_in(graph), []

    def emit_node(node: Node, inputs: Values) -> Values:
        if not _gives_vectors(node, read):
            return replay(node, inputs)
        with current_builder().on_behalf_of(node):
            *results, flag = _watched_node(node, inputs, found)
        flags.append(flag)
        return results

    def body(*inputs: Value) -> Values:
        outputs = inline(graph, inputs, emit_node)
        return [*outputs, reduce(_either, flags, ops.constant(False))]

    return build_graph(body, [x.type for x in graph.inputs])


def _either(first: Value, second: Value) -> Value:
    return ops.apply("bitwise_or", first, second)


def _watched_node(node: Node, inputs: Values, found: Survey) -> Values:
    operation = node.operation
    if isinstance(operation, Spectral):
        results = replay(node, inputs)
        return [*results, anywhere(found.crowded(operation, Term(operation.values_among(results))))]
    if isinstance(operation, Cond | Checkpoint | CustomForward):
        return emit(map_subgraphs(operation, lambda inner: watched(inner, found)), *inputs)
    if isinstance(operation, Scan):
        return _watched_scan(operation, inputs, found)
    if isinstance(operation, While):
        body = watched(operation.body, found)
        carries, invariants = split(inputs[1:], len(node.outputs))

        def step(state: Values) -> tuple[Value, Values]:
            go, *following, flag = inline(body, [*state[:-1], *invariants])
            return go, [*following, _either(state[-1], flag)]

        return while_loop(inputs[0], step, [*carries, ops.constant(False)])
    # No derivative enters a call that has a rule. Anything else may hide a narrow gap.
    return [*replay(node, inputs), ops.constant(not isinstance(operation, Custom))]


def _watched_scan(loop: Scan, inputs: Values, found: Survey) -> Values:
    body, (carries, sequences, invariants) = watched(loop.body, found), loop.parts(inputs)

    def step(index: Value, state: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        *results, flag = inline(body, [index, *state[:-1], *rows, *invariants])
        following, given = split(results, loop.carries)
        return [*following, _either(state[-1], flag)], given

    state, stacked = loop.emit_like(inputs[0], step, [*carries, ops.constant(False)], sequences)
    return [*state[:-1], *stacked, state[-1]]
