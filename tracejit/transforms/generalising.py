"""Finds one general graph for finished graphs that differ only in lengths and constants.

    graph(x: float64[100])        graph(x: float64[130])        graph(x: float64[n + 1])
      d = slice[1: 99](x)           d = slice[1: 129](x)          d = slice[1: n](x)
      s = sum(d) / 99.0             s = sum(d) / 129.0            s = sum(d) / given[0]

`dissect` cuts a graph into a *skeleton* and the numbers that fill it. A `Pattern` is fitted to the
numbers of several graphs with one skeleton. Nothing is extrapolated: a graph is served only if
binding the pattern gives back each of its numbers, and so that very graph, type for type.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tracejit.ir import ArrayType, Graph, Node, Operation, Shape, Value
from tracejit.ir.lengths import Length, Parameter, product, total, varies
from tracejit.ops.checks import Check
from tracejit.ops.control import COUNT, Cond, Scan, While
from tracejit.ops.general import Binding, Given, GivenCheck, Size, TrustedReshape
from tracejit.ops.indexing import Concatenate, Slice, Update
from tracejit.ops.prefixes import Prefix
from tracejit.ops.shapes import Broadcast, Constant, Empty, Iota, Reshape

SHORTEST = 5  # a shorter axis broadcasts or is unrolled, so its length is part of the skeleton
_FAR = 2**40  # no index or stride is larger


class Dissection(NamedTuple):
    """
    skeleton  The operations, their wiring and their types, without any of the rest.
    lengths   Of every axis of every value, but for the short ones.
    integers  The lengths of inputs that nothing reads, strides,
              the starts of slices, the passes of loops, and integer scalars.
    items     Other constants, as bytes, and the messages of checks.
    """

    skeleton: tuple[Any, ...]
    lengths: list[int]
    integers: list[int]
    items: list[Any]

    def condensed(self) -> Dissection:
        """To be kept: with no skeleton, and with digests for its large constants."""
        return self._replace(skeleton=(), items=list(map(_digest, self.items)))


def _digest(item: Any) -> Any:
    is_large = type(item) is bytes and len(item) > 1024
    return (hashlib.sha256(item).digest(),) if is_large else item


def dissect(graph: Graph, strides: Sequence[int] = ()) -> Dissection:
    """`strides` are those of the inputs that the skeleton is to leave open."""
    skeleton: list[Any] = []
    lengths, integers, items = list[int](), list(strides), list[Any]()

    unread = _unread(graph)

    def visit(graph: Graph) -> None:
        numbers: dict[Value, int] = {}

        def define(values: Sequence[Value]) -> None:
            for value in values:
                numbers[value] = len(numbers)
                skeleton.extend((value.dtype, value.ndim))
                if value in unread:
                    integers.extend(value.shape)
                else:
                    skeleton.extend([min(n, SHORTEST) for n in value.shape])
                    lengths.extend([n for n in value.shape if n >= SHORTEST])

        skeleton.extend((len(graph.inputs), len(graph.nodes)))
        define(graph.inputs)
        for node in graph.nodes:
            operands = tuple([numbers[value] for value in node.inputs])
            skeleton.extend((kind_of(node.operation), node.derived, operands))
            define(node.outputs)
        skeleton.append(tuple([numbers[value] for value in graph.outputs]))

    def kind_of(operation: Operation) -> Any:
        kind = type(operation)
        if kind in (Broadcast, Reshape, Iota, Empty):
            return kind  # the type of the result says the rest
        if isinstance(operation, Constant):
            if is_integer := _is_integer(operation):
                integers.append(int(operation.array))
            else:
                items.append(operation.array.tobytes())
            return kind, is_integer
        if isinstance(operation, Slice | Update):
            integers.extend(operation.starts)
            return kind, operation.steps, getattr(operation, "combine", None)
        if isinstance(operation, Check):
            items.append(operation.message)
            return kind, operation.error, *vars(operation.site).values()
        if isinstance(operation, Scan | While | Cond):
            for body in operation.subgraphs:
                visit(body)
            if not isinstance(operation, Scan):
                return kind
            loop = operation
            lengths.extend([loop.length] * (loop.length >= SHORTEST))
            short = min(loop.length, SHORTEST)
            return kind, short, loop.carries, loop.sequences, loop.reverse, loop.trips
        if isinstance(operation, Prefix):  # -0.0 equals 0.0, and NaN nothing
            return kind, operation.axes, repr(operation.fill), operation.is_loose
        return operation

    visit(graph)
    return Dissection(tuple(skeleton), lengths, integers, items)


def _unread(graph: Graph) -> set[Value]:
    """Such inputs are only checked, so their lengths need no bound."""
    return set(graph.inputs).difference(graph.outputs, *[node.inputs for node in graph.nodes])


def _is_integer(constant: Constant) -> bool:
    array = constant.array
    return (array.shape, array.dtype) == COUNT and abs(int(array)) < _FAR


class _Formula(NamedTuple):
    """`factor` times a parameter, plus `offset`. A fixed number has the factor 0."""

    parameter: int
    factor: int
    offset: int


class Pattern:
    """Which numbers differ among some dissections with one skeleton, and how they go together.

    The first `counted` parameters are lengths. Each parameter is one of the numbers, at `places`.
    """

    def __init__(self, samples: Sequence[Dissection]) -> None:
        rows = [[*sample.lengths, *sample.integers] for sample in samples]
        columns, split = list(zip(*rows, strict=True)), len(samples[0].lengths)
        lengths = set(columns[:split])
        formulas: dict[tuple[int, ...], _Formula] = {}
        parameters: list[tuple[int, ...]] = []
        for group in (lengths, set(columns[split:]) - lengths):
            self.counted = len(parameters)
            for column in sorted(group, key=lambda column: (min(column), column)):
                formula = _fit(column, parameters, lengths)
                formulas[column] = formula or _Formula(len(parameters), 1, 0)
                parameters += [] if formula else [column]
        self._places = list(map(columns.index, parameters))
        self._formulas = [formulas[column] for column in columns]
        items = zip(*[sample.condensed().items for sample in samples], strict=True)
        self._items = [None if len(set(column)) > 1 else column[0] for column in items]

    def bind(self, sample: Dissection) -> Binding | None:
        """None unless the general graph, so bound, is the sample's graph."""
        numbers = [*sample.lengths, *sample.integers]
        values = [numbers[place] for place in self._places]
        if numbers != [values[k] * factor + offset for k, factor, offset in self._formulas]:
            return None
        pairs = list(zip(self._items, sample.items, strict=True))
        if any(fixed is not None and fixed != _digest(item) for fixed, item in pairs):
            return None
        return Binding(tuple(values), tuple([item for fixed, item in pairs if fixed is None]))

    def general(
        self, graph: Graph, sample: Dissection, bounds: Sequence[int], strides: int
    ) -> tuple[Graph, list[int]]:
        """The graph of this sample for any lengths up to `bounds`, and its first integers.

        Raises ValueError or TypeError if an operation's type rule cannot do without a length.
        """
        numbers = [*sample.lengths, *sample.integers]
        parameters = [
            Parameter(k, SHORTEST, bounds[k], bounds[k])
            if k < self.counted
            else Parameter(k, -_FAR, _FAR, numbers[place])
            for k, place in enumerate(self._places)
        ]
        made = {
            formula: total(product(Length.of(parameters[formula[0]]), formula[1]), formula[2])
            for formula in set(self._formulas)
        }
        general = [made[formula] for formula in self._formulas]
        split = len(sample.lengths)
        integers = iter(general[split:])
        first = [next(integers) for _ in range(strides)]
        rebuilder = _Rebuilder(iter(general[:split]), integers, iter(self._items), _unread(graph))
        return rebuilder.graph(graph), first


def _fit(
    column: tuple[int, ...], parameters: Sequence[tuple[int, ...]], lengths: set[tuple[int, ...]]
) -> _Formula | None:
    """A number is fixed, a parameter plus a constant, or a multiple of a length that is one."""
    if len(set(column)) == 1:
        return _Formula(0, 0, column[0])
    for k, values in enumerate(parameters):
        factor = (max(column) - min(column)) // (max(values) - min(values))
        offsets = {n - factor * value for n, value in zip(column, values, strict=True)}
        if len(offsets) == 1 and factor:
            is_multiple = not any(n % factor for n in column)
            if factor == 1 or (is_multiple and tuple([n // factor for n in column]) in lengths):
                return _Formula(k, factor, offsets.pop())
    return None


class _Rebuilder:
    """Takes the numbers in the order in which `dissect` listed them."""

    def __init__(
        self,
        lengths: Iterator[int],
        integers: Iterator[int],
        items: Iterator[Any],
        unread: set[Value],
    ) -> None:
        self._unread = unread
        self._lengths, self._integers, self._items, self._slots = lengths, integers, items, 0

    def graph(self, graph: Graph) -> Graph:
        new = {value: Value(self._type(value)) for value in graph.inputs}
        nodes: list[Node] = []
        for node in graph.nodes:
            inputs = tuple([new[value] for value in node.inputs])
            operation = self._with_bodies(node.operation)
            types = [self._type(value) for value in node.outputs]
            operation = self._operation(operation, inputs, types)
            nodes.append(Node(operation, inputs, node.source, node.derived))
            if isinstance(operation, Concatenate) and nodes[-1].outputs[0].type != types[0]:
                # Its length is a sum of parameters, and is known elsewhere as one of its own.
                rank = len(types[0].shape)
                whole = Slice((0,) * rank, (1,) * rank, types[0].shape)
                nodes.append(Node(whole, nodes[-1].outputs, node.source, node.derived))
            if [value.type for value in nodes[-1].outputs] != types:
                raise TypeError(f"{operation} needs fixed lengths")
            new.update(zip(node.outputs, nodes[-1].outputs, strict=True))
        inputs, outputs = (tuple([new[x] for x in side]) for side in (graph.inputs, graph.outputs))
        return Graph(inputs, tuple(nodes), outputs)

    def _shape(self, shape: Shape) -> Shape:
        return tuple([n if n < SHORTEST else next(self._lengths) for n in shape])

    def _type(self, value: Value) -> ArrayType:
        if value in self._unread:
            return ArrayType(tuple([next(self._integers) for _ in value.shape]), value.dtype)
        return ArrayType(self._shape(value.shape), value.dtype)

    def _with_bodies(self, operation: Operation) -> Operation:
        if isinstance(operation, Scan):
            body = self.graph(operation.body)
            return replace(operation, body=body, length=self._shape((operation.length,))[0])
        if isinstance(operation, While):
            return replace(operation, body=self.graph(operation.body))
        if isinstance(operation, Cond):
            return Cond(*map(self.graph, operation.subgraphs))
        return operation

    def _operation(
        self, operation: Operation, inputs: Sequence[Value], types: Sequence[ArrayType]
    ) -> Operation:
        match operation:
            case Constant() if _is_integer(operation):
                number = next(self._integers)
                return Size(number) if varies([number]) else operation
            case Constant():
                if next(self._items) is None:
                    return Given(self._slot(), types[0])
                if varies(types[0].shape):
                    raise TypeError("equal bytes have different shapes")
            case Check(error) if next(self._items) is None:
                return GivenCheck(error, "", self._slot(), site=operation.site)
            case Slice(starts, steps):
                return Slice(tuple([next(self._integers) for _ in starts]), steps, types[0].shape)
            case Update(starts):
                return replace(operation, starts=tuple([next(self._integers) for _ in starts]))
            case Reshape():
                is_shown = product(*inputs[0].shape) == product(*types[0].shape)
                return (Reshape if is_shown else TrustedReshape)(types[0].shape)
            case Broadcast():
                return Broadcast(types[0].shape)
            case Iota():
                return Iota(types[0].shape[0])
            case Empty():
                return Empty(types[0])
        return operation

    def _slot(self) -> int:
        self._slots += 1
        return self._slots - 1
