"""Rewrites complex arithmetic as real arithmetic on the two parts, so no loop computes on pairs.

The graph keeps its input and output types. Complex values remain only as inputs and results of
library routines, read by `real` and `imag`, and as outputs and operands of those, made by `complex`
or passed straight through. Subgraphs take and give the parts separately.
"""

from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import (
    ArrayType,
    Builder,
    Graph,
    Node,
    Operation,
    Value,
    current_builder,
    emit,
    replay,
    rewrite,
)
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Cond, Scan, While, scan
from tracejit.ops.elementwise import Convert, Map, Term, apply, convert
from tracejit.ops.indexing import (
    Concatenate,
    Gather,
    Scatter,
    Slice,
    Update,
    concatenate,
    slice_axis,
)
from tracejit.ops.reductions import Cumulative, Reduce
from tracejit.ops.scalars.complex_functions import COMPLEX_FUNCTIONS, Complex
from tracejit.ops.scalars.signs import real_dtype
from tracejit.ops.shapes import (
    Broadcast,
    Constant,
    Empty,
    Reshape,
    Transpose,
    broadcast,
    constant,
    full,
    move_axis,
    reshape,
    transpose,
    uniform_value,
    zeros,
)
from tracejit.ops.surrogates import Surrogate

Parts = tuple[Value, ...]  # a real value alone, or the real and imaginary parts of a complex one

_PARTWISE = Broadcast, Transpose, Reshape, Slice, Update, Concatenate, Gather, Scatter


def split_complex(graph: Graph) -> Graph:
    if not _has_complex(graph):
        return graph
    graph = rewrite(graph, _expanded)
    with Builder() as builder:
        builder.source = None
        splitter = _Splitter()
        for value in graph.inputs:
            splitter.unpack(value, builder.add_input(value.type))
        splitter.run(graph)
        outputs = [splitter.packed(value) for value in graph.outputs]
    return builder.finish(outputs)[0]


def _expanded(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    """A function of complex numbers that has no formula in parts has one in other functions."""
    if not isinstance(operation, Map) or operation.name in COMPLEX_FUNCTIONS:
        return None
    expansion = operation.function.expansion
    return [expansion(*map(Term, inputs)).value] if expansion and _any_complex(inputs) else None


def _has_complex(graph: Graph) -> bool:
    return _any_complex(graph.inputs) or any(map(_needs_splitting, graph.nodes))


def _any_complex(values: Sequence[Value]) -> bool:
    return any(value.dtype.kind == "c" for value in values)


def _needs_splitting(node: Node) -> bool:
    here = _any_complex(node.inputs + node.outputs)
    return here or any(map(_has_complex, node.operation.subgraphs))


def _count_parts(values: Sequence[Value]) -> int:
    return sum(1 + (value.dtype.kind == "c") for value in values)


def _split_subgraph(graph: Graph) -> Graph:
    with Builder() as builder:
        splitter = _Splitter()
        for x in graph.inputs:
            part = ArrayType(x.shape, real_dtype(x.dtype))
            splitter.parts[x] = tuple(builder.add_input(part) for _ in range(_count_parts([x])))
        splitter.run(graph)
    return builder.finish([part for x in graph.outputs for part in splitter.parts[x]])[0]


class _Splitter:
    """Emits one graph into the open builder. Its tables are keyed by that graph's values."""

    def __init__(self) -> None:
        self.parts: dict[Value, Parts] = {}
        self._whole: dict[Value, Value] = {}

    def unpack(self, value: Value, whole: Value) -> None:
        self._whole[value] = whole
        is_complex = whole.dtype.kind == "c"
        self.parts[value] = (apply("real", whole), apply("imag", whole)) if is_complex else (whole,)

    def packed(self, value: Value) -> Value:
        if value not in self._whole:
            parts = self.parts[value]
            self._whole[value] = apply("complex", *parts) if len(parts) == 2 else parts[0]
        return self._whole[value]

    def run(self, graph: Graph) -> None:
        for node in graph.nodes:
            with current_builder().on_behalf_of(node):
                operands = [self.parts[value] for value in node.inputs]
                results = _in_parts(node, operands) if _needs_splitting(node) else None
                if results is None:
                    wholes = replay(node, [self.packed(value) for value in node.inputs])
                    for value, whole in zip(node.outputs, wholes, strict=True):
                        self.unpack(value, whole)
                    continue
                remaining = iter(results)
                for x in node.outputs:
                    count = _count_parts([x])
                    self.parts[x] = tuple(broadcast(next(remaining), x.shape) for _ in range(count))


def _in_parts(node: Node, operands: list[Parts]) -> Sequence[Value] | None:
    """The parts of all results in a row, or None if the operation takes whole complex arrays."""
    operation, flat = node.operation, [part for parts in operands for part in parts]
    match operation:
        case Constant(array):
            return constant(array.real), constant(array.imag)
        case Surrogate():
            return operands[0]
        case Map("complex"):
            return flat
        case Map(name):
            terms = [_complex(parts) if len(parts) == 2 else Term(parts[0]) for parts in operands]
            result = COMPLEX_FUNCTIONS[name](*terms)
            return _values(result) if isinstance(result, Complex) else [result.value]
        case Convert(dtype) if dtype.kind == "b":
            return [apply("bitwise_or", *[convert(part, dtype) for part in flat])]
        case Convert(dtype):
            parts = [convert(part, real_dtype(dtype)) for part in flat]
            return [*parts, zeros(parts[0].type)]
        case Empty(ArrayType(shape, dtype)):
            return [Empty(ArrayType(shape, real_dtype(dtype)))() for _ in range(2)]
        case Contract():
            return _contract(operation, *operands)
        case Reduce("multiply", axes):
            return _product(operands[0], axes, node.outputs[0])
        case Cumulative("multiply"):
            return _running_product(operation, operands[0])
        case Scan(body):
            carries, sequences, _ = map(_count_parts, operation.parts(node.inputs))
            loop = replace(
                operation, body=_split_subgraph(body), carries=carries, sequences=sequences
            )
            return emit(loop, *flat)
        case While(body):
            return emit(replace(operation, body=_split_subgraph(body)), *flat)
        case Cond(if_true, if_false):
            return emit(Cond(_split_subgraph(if_true), _split_subgraph(if_false)), *flat)
    if isinstance(operation, (*_PARTWISE, Reduce, Cumulative)):
        return [operation(*[parts[k] for parts in operands]) for k in (0, -1)]
    return None


def _complex(parts: Sequence[Value]) -> Complex:
    return Complex(*map(Term, parts))


def _values(z: Complex) -> Parts:
    return z.real.value, z.imag.value


def _contract(product: Contract, left: Parts, right: Parts) -> Parts:
    (a, b), (c, d) = left, right
    if uniform_value(b) == 0:
        return product(a, c), product(a, d)
    if uniform_value(d) == 0:
        return product(a, c), product(b, c)
    real = apply("subtract", product(a, c), product(b, d))
    return real, apply("add", product(a, d), product(b, c))


def _product(parts: Parts, axes: Sequence[int], result: Value) -> Sequence[Value]:
    """Multiplies one half by the other until one row is left."""
    first = parts[0]
    if first.size == 0:
        return constant(1, first.dtype), constant(0, first.dtype)
    order = [*axes, *(k for k in range(first.ndim) if k not in axes)]
    count = first.size // result.size
    rows = [reshape(transpose(x, order), (count, *result.shape)) for x in parts]
    while count > 1:
        half, odd = divmod(count, 2)
        low, high = (_complex([slice_axis(x, 0, start, half) for x in rows]) for start in (0, half))
        pairs = zip(_values(low * high), rows, strict=True)
        rows = [concatenate([new, *[slice_axis(x, 0, count - 1, 1)] * odd], 0) for new, x in pairs]
        count = half + odd
    return [reshape(x, result.shape) for x in rows]


def _running_product(operation: Cumulative, parts: Parts) -> Sequence[Value]:
    def step(carries: list[Value], row: list[Value]) -> tuple[Parts, Parts]:
        following = _values(_complex(carries) * _complex(row))
        return following, following

    rows = [move_axis(x, operation.axis, 0) for x in parts]
    length, *shape = rows[0].shape
    one = [full(shape, number, rows[0].dtype) for number in (1, 0)]
    _, stacked = scan(step, one, rows, length, operation.reverse)
    return [move_axis(x, 0, operation.axis) for x in stacked]
