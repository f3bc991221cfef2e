"""Rewrites a graph into the primitives that lowering knows: real, with few scalar functions."""

from collections.abc import Sequence

from tracejit.ir import Graph, Operation, Value, rewrite, run_passes
from tracejit.ops.complex_parts import split_complex
from tracejit.ops.elementwise import Map, Term
from tracejit.ops.shapes import broadcast, broadcast_shapes
from tracejit.ops.surrogates import Surrogate


def expand(graph: Graph) -> Graph:
    return run_passes(graph, [split_complex, _expand_functions])


def _expand_functions(graph: Graph) -> Graph:
    return rewrite(graph, _expanded)


def _expanded(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if isinstance(operation, Surrogate):
        return inputs[:1]
    expansion = operation.function.expansion if isinstance(operation, Map) else None
    if not expansion or inputs[-1].dtype.kind == "c":
        return None
    shape = broadcast_shapes(*[value.shape for value in inputs])
    return [broadcast(expansion(*map(Term, inputs)).value, shape)]
