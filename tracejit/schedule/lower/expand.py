"""Rewrites a graph into the primitives that lowering knows: real, with few scalar functions."""

from collections.abc import Sequence

from tracejit.ir import Graph, Operation, Value, rewrite, run_passes
from tracejit.ops.complex_parts import split_complex
from tracejit.ops.elementwise import Map, Term, apply
from tracejit.ops.prefixes import Prefix
from tracejit.ops.shapes import broadcast, broadcast_shapes
from tracejit.ops.surrogates import Surrogate
from tracejit.schedule.lower.power_tables import as_table


def expand(graph: Graph) -> Graph:
    return run_passes(graph, [split_complex, _expand_functions])


def _expand_functions(graph: Graph) -> Graph:
    return rewrite(graph, _expanded)


def _expanded(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if isinstance(operation, Surrogate):
        return inputs[:1]
    if isinstance(operation, Prefix) and inputs[0].dtype.kind == "c":
        fills = {"real": operation.fill.real, "imag": operation.fill.imag}
        parts = [
            Prefix(operation.axes, x)(apply(k, inputs[0]), *inputs[1:]) for k, x in fills.items()
        ]
        return [apply("complex", *parts)]
    if table := as_table(operation, inputs):
        return table
    expansion = operation.function.expansion if isinstance(operation, Map) else None
    if not expansion or inputs[-1].dtype.kind == "c":
        return None
    shape = broadcast_shapes(*[value.shape for value in inputs])
    return [broadcast(expansion(*map(Term, inputs)).value, shape)]
