"""Widens the accumulators of long sequential sums in derivative code to twice the precision.

A back end adds up an axis pairwise, but it cannot do that for a sum by index, a running sum, or a
total that a loop carries. In single precision, a million such terms would lose most digits. So a
total that many terms may reach is converted before the first of them, and back after the last.
A few rows that are added to a large table are summed among themselves, and the table stays narrow.

The graph that goes in is simplified and has no calls, and so is the one that comes out. The user's
own additions keep NumPy's rounding.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Node, Value, build_graph, current_builder, emit, inline
from tracejit.ir.rewriter import map_subgraphs
from tracejit.ops.control import Cond, Scan, While
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Scatter, Update
from tracejit.ops.primitive import INDEX, WIDER, Values
from tracejit.ops.reductions import Cumulative
from tracejit.ops.shapes import broadcast_shapes
from tracejit.transforms.collisions import Collisions
from tracejit.transforms.dependence import carry_count, carry_offsets
from tracejit.transforms.simplify import simplify
from tracejit.transforms.subgraphs import is_unbounded

_FEW_TERMS = 256  # these lose about as much as one block of a pairwise sum
_SPARSE = 8  # a total this many times larger than its terms costs more to widen than to add to


class _Sum(NamedTuple):
    """Additions to a total, which end in `result`. Nothing else reads the total on the way."""

    result: Value
    terms: float  # the most that can reach one element

    @property
    def is_long(self) -> bool:
        return self.terms > _FEW_TERMS


class _Step(NamedTuple):
    """A node adds to its operand at `position` and gives `result`. `whole` goes on from there."""

    position: int
    result: Value
    whole: _Sum


def widen_long_sums(graph: Graph) -> Graph:
    sums = _Sums(graph)
    return simplify(_widened(graph, sums, (), ())) if sums.any_long or sums.grouped else graph


class _Sums:
    """The steps that each node of a graph, or of its subgraphs, takes in a sum."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.steps: dict[Node, list[_Step]] = {}
        self._onward: dict[Value, _Sum] = {}  # for a value that only the next step reads
        self.grouped: set[Node] = set()  # scatters whose terms are summed before they are added
        self._visit(graph)
        self.any_long = any(x.whole.is_long for steps in self.steps.values() for x in steps)

    @cached_property
    def _collisions(self) -> Collisions:
        return Collisions(self._graph)

    def _visit(self, graph: Graph) -> None:
        readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
        # An arm that leaves a total alone adds no terms to it.
        self._onward.update({x: _Sum(x, 0) for x in graph.outputs if readers[x] == 1})
        for node in reversed(graph.nodes):
            for body in node.operation.subgraphs:
                self._visit(body)
            if not any(x.dtype in WIDER for x in node.outputs):
                continue
            for position, own in self._additions(node, graph is self._graph):
                rest = self._onward.get(own.result, _Sum(own.result, 0))
                whole = _Sum(rest.result, own.terms + rest.terms)
                self.steps.setdefault(node, []).append(_Step(position, own.result, whole))
                if readers[node.inputs[position]] == 1:
                    self._onward[node.inputs[position]] = whole

    def _additions(self, node: Node, runs_once: bool) -> Iterator[tuple[int, _Sum]]:
        """The position of each operand that is a total, and what this node alone adds to it."""
        result = node.outputs[0]
        match node.operation:
            case Scan() | While() as loop:
                yield from self._in_loop(loop, node)
            case Cond() as branch:
                yield from self._in_branch(branch, node)
            case Map("add" | "subtract") if node.derived:
                yield from ((k, _Sum(result, 1)) for k in (0, 1))
            case Update(combine="add") if node.derived:
                yield 0, _Sum(result, 1)
            case Scatter(combine="add", unique=unique) if node.derived:
                terms = 1 if unique else self._collisions.most(node)
                if terms > _FEW_TERMS and runs_once and _adds_few_rows(node):
                    self.grouped.add(node)
                yield 0, _Sum(result, 1 if node in self.grouped else terms)
            case Cumulative("add", axis) if node.derived:
                yield 0, _Sum(result, result.shape[axis])

    def _in_loop(self, loop: Scan | While, node: Node) -> Iterator[tuple[int, _Sum]]:
        first, skipped = carry_offsets(loop)
        steps = loop.length if isinstance(loop, Scan) and not is_unbounded(loop) else math.inf
        for k, carry in enumerate(loop.body.inputs[first:][: carry_count(loop)]):
            each = self._onward.get(carry)
            if each and each.terms and each.result is loop.body.outputs[skipped + k]:
                yield 1 + k, _Sum(node.outputs[k], steps * each.terms)

    def _in_branch(self, branch: Cond, node: Node) -> Iterator[tuple[int, _Sum]]:
        ends = zip(branch.if_true.outputs, branch.if_false.outputs, strict=True)
        results = dict(zip(ends, node.outputs, strict=True))
        starts = zip(branch.if_true.inputs, branch.if_false.inputs, strict=True)
        for position, (first, second) in enumerate(starts, 1):
            a, b = self._onward.get(first), self._onward.get(second)
            if a and b and (result := results.get((a.result, b.result))):
                yield position, _Sum(result, max(a.terms, b.terms))


def _adds_few_rows(node: Node) -> bool:
    """Whether a scatter adds long rows to a small part of its total, as an embedding's does."""
    assert isinstance(node.operation, Scatter)
    total, new = node.inputs[:2]
    places = math.prod(total.shape[axis] for axis in node.operation.axes)
    return _SPARSE * max(new.size, places) <= total.size


def _grouped(scatter: Scatter, total: Value, new: Value, *indices: Value) -> Value:
    """The new rows, but of those that share a place the last holds their sum and the rest zero."""
    shape, axes = broadcast_shapes(*[index.shape for index in indices]), range(len(indices))
    numbers = ops.apply("add", ops.reshape(ops.iota(math.prod(shape)), shape), 1)
    places = ops.zeros(ArrayType(tuple(total.shape[axis] for axis in scatter.axes), INDEX))
    # An index outside the total reads 0, and so gets the row -1, which is dropped in turn.
    last = ops.gather(ops.scatter(places, axes, indices, numbers), axes, indices)
    wide = ops.convert(new, WIDER[total.dtype])
    rows = ops.zeros(ArrayType((numbers.size, *new.shape[len(shape) :]), wide.dtype))
    rows = ops.scatter(rows, [0], [ops.apply("subtract", last, 1)], wide, "add")
    return ops.reshape(rows, new.shape)


def _widened(graph: Graph, sums: _Sums, takes: Collection[int], gives: Collection[int]) -> Graph:
    """The graph with its long sums wide, and also the inputs and outputs at these positions."""

    def emit_node(node: Node, operands: Values) -> Values:
        with current_builder().on_behalf_of(node):
            return _emit_node(node, operands, sums)

    def body(*inputs: Value) -> Values:
        return _converted(inline(graph, inputs, emit_node), _types(graph.outputs, gives))

    return build_graph(body, _types(graph.inputs, takes))


def _emit_node(node: Node, operands: Values, sums: _Sums) -> Values:
    """Some operands may be wide already. A sum that has become wide stays so to its end."""
    steps = [
        step
        for step in sums.steps.get(node, ())
        if step.result.dtype in WIDER
        if step.whole.is_long or operands[step.position].dtype != step.result.dtype
    ]
    operation, wide = node.operation, {step.position for step in steps}
    if node in sums.grouped and not steps:
        assert isinstance(operation, Scatter)
        operands = [operands[0], _grouped(operation, *operands), *operands[2:]]
    if operation.subgraphs:
        results = {step.result for step in steps}
        has_test, gives_test = isinstance(operation, While | Cond), isinstance(operation, While)
        takes = {k - has_test for k in wide}
        gives = {k for k, x in enumerate(node.outputs, gives_test) if x in results}
        operation = map_subgraphs(operation, lambda body: _widened(body, sums, takes, gives))
    elif steps:
        wide = {0, 1}  # the total and the terms. Any further operand is an index
    return emit(operation, *_converted(operands, _types(node.inputs, wide)))


def _converted(values: Values, types: list[ArrayType]) -> list[Value]:
    return [ops.convert(x, type.dtype) for x, type in zip(values, types, strict=True)]


def _types(values: Values, wide: Collection[int]) -> list[ArrayType]:
    """Their types, with twice the precision at the `wide` positions."""
    return [
        ArrayType(x.shape, WIDER[x.dtype]) if k in wide else x.type for k, x in enumerate(values)
    ]
