"""Turns gathers and scatters into slices and updates, where their indices are known and regular.

    u[i - 1, j]  for all i and j        u[:-2, 1:-1]
    u[(i + 1) % n]  for all i           concatenate([u[1:], u[:1]])

The derivative of a slice is a shifted load that fuses with its neighbours, where that of a gather
is one more pass over memory.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracejit.ir import Graph, Node, Value, build_graph, current_builder, inline, replay
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops import concatenate, interpret, reshape, slice_axis, transpose
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.indexing import Gather, Scatter, Slice, Update
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Broadcast, Constant, Iota, Reshape, broadcast_shapes, uniform_value
from tracejit.transforms.subgraphs import leading_to

_MOST_RUNS = 3
_LONGEST_EVALUATED = 2**20  # an index that is not linear is computed, to find its runs
_DEEPEST_FORMULA = 8


class _Run(NamedTuple):
    start: int
    step: int
    length: int


def gathers_as_slices(graph: Graph) -> Graph:
    def body(*inputs: Value) -> Values:
        return inline(graph, inputs, _Slicer().emit)

    return build_graph(body, [x.type for x in graph.inputs])


class _Slicer:
    """`known` holds the values that follow from constants, and whether an iota is among those."""

    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}
        self._nodes: list[Node] = []
        self._runs: dict[Value, list[_Run] | None] = {}

    def emit(self, node: Node, inputs: Values) -> Values:
        operation, known = node.operation, self._known
        if operation.subgraphs:
            inner = map_subgraphs(operation, gathers_as_slices)
            return current_builder().append(inner, tuple(inputs), node.source, node.derived)
        if isinstance(operation, Gather | Scatter):
            indices = inputs[-len(operation.axes) :]
            if all(x in known for x in indices) and any(map(known.get, indices)):
                with current_builder().on_behalf_of(node):
                    if result := self._sliced(operation, inputs, indices):
                        return [result]
        results = replay(node, inputs)
        is_formula = isinstance(operation, Broadcast | Constant | Convert | Iota | Map | Reshape)
        if is_formula and all(x in known for x in inputs):
            known[results[0]] = isinstance(operation, Iota) or any(map(known.get, inputs))
            self._nodes.append(current_builder().nodes[-1])
        return results

    def _sliced(self, operation: Gather | Scatter, inputs: Values, indices: Values) -> Value | None:
        array, shape = inputs[0], broadcast_shapes(*[x.shape for x in indices])
        runs = [[_Run(0, 1, n)] for n in array.shape]
        others = [axis for axis in range(array.ndim) if axis not in operation.axes]
        position = {axis: len(shape) + k for k, axis in enumerate(others)}  # in a gather's result
        for axis, index in zip(operation.axes, indices, strict=True):
            along = [len(shape) + k for k in range(-index.ndim, 0) if index.shape[k] != 1]
            found = self._runs_of(index) if index.size and len(along) < 2 else None
            if not found or not all(_is_inside(run, array.shape[axis]) for run in found):
                return None
            runs[axis] = found
            position.update(dict.fromkeys([axis] if along else [], *along))
        if len(set(position.values())) < len(position):
            return None
        order = sorted(range(array.ndim), key=lambda axis: position.get(axis, -1))
        starts, steps, lengths = zip(*[found[0] for found in runs], strict=True)
        if isinstance(operation, Scatter):
            if any(len(found) > 1 for found in runs):
                return None
            new = reshape(inputs[1], [lengths[axis] for axis in order])
            new = transpose(new, [order.index(axis) for axis in range(array.ndim)])
            return Update(starts, steps, operation.combine)(array, new)
        whole = [
            x[0] if len(x) == 1 else _Run(0, 1, n) for x, n in zip(runs, array.shape, strict=True)
        ]
        result = Slice(*zip(*whole, strict=True))(array)
        for axis, found in enumerate(runs):
            if len(found) > 1:
                parts = [slice_axis(result, axis, x.start, x.length, x.step) for x in found]
                result = concatenate(parts, axis)
        (gathered,) = operation.infer(*[x.type for x in inputs])
        return reshape(transpose(result, order), gathered.shape)

    def _runs_of(self, index: Value) -> list[_Run] | None:
        if index not in self._runs:
            line = _linear(index, _DEEPEST_FORMULA)
            if line and (line[1] or index.size == 1):
                self._runs[index] = [_Run(line[0], line[1] or 1, index.size)]
            elif index.size <= _LONGEST_EVALUATED:
                formula = Graph((), tuple(leading_to([index], (), self._nodes)), (index,))
                self._runs[index] = _split(interpret(formula, [])[0].ravel())
            else:
                self._runs[index] = None
        return self._runs[index]


def _is_inside(run: _Run, size: int) -> bool:
    return 0 <= run.start < size and 0 <= run.start + run.step * (run.length - 1) < size


def _linear(index: Value, depth: int) -> tuple[int, int] | None:
    """The first element of an index with at most one long axis, and its step, if that is fixed."""
    if (number := uniform_value(index)) is not None:
        return int(number), 0
    if producer(index, Iota):
        return 0, int(index.size > 1)
    function = producer(index, Map)
    if not depth or not (function or producer(index, Reshape)):
        return None
    match function and function.name, [_linear(x, depth - 1) for x in operands(index)]:
        case None, [line]:
            return line
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "subtract", [(a, b), (c, d)]:
            return a - c, b - d
        case "multiply", [(a, b), (c, d)] if not b * d:
            return a * c, a * d + b * c
    return None


def _split(indices: np.ndarray) -> list[_Run] | None:
    """The indices as a few runs. All but single elements take the step that holds in the middle."""
    steps = np.diff(indices)
    step = int(steps[len(steps) // 2]) if len(steps) else 1
    breaks = np.flatnonzero(steps != step) + 1
    if not step or len(breaks) >= _MOST_RUNS:
        return None
    edges = [0, *map(int, breaks), len(indices)]
    return [_Run(int(indices[start]), step, end - start) for start, end in pairwise(edges)]
