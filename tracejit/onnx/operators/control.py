"""If, Loop and Scan.

A loop's body is traced once if that can be done. It is unrolled if its shapes change from pass to
pass, if it carries a sequence, or if it needs the contents of something that changes.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit import ir, ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Value
from tracejit.onnx.operators.registry import MISFITS, TensorSequence, operator
from tracejit.ops import control
from tracejit.ops.primitive import INDEX, Values
from tracejit.tracing.array import ArrayTracer, call, to_value
from tracejit.tracing.core.scopes import close, open_subgraph
from tracejit.tracing.core.state import Dependence, current_trace

# A subgraph takes its inputs and, as `number`, the pass, which its random numbers depend on.
Body = Callable[..., list[Any]]


@dataclass(frozen=True)
class _Traced:
    """A subgraph as IR. `results` are its outputs as they were traced."""

    graph: ir.Graph
    captured: list[Value]
    results: list[Value]

    def __call__(self, *operands: Value) -> list[Value]:
        return list(ir.inline(self.graph, [*operands, *self.captured]))

    @property
    def types(self) -> list[ArrayType]:
        return [x.type for x in self.results]


def _traced_once(body: Body, types: Sequence[ArrayType]) -> _Traced | None:
    """None if that fails. An error that is real comes again when the body runs on real contents."""
    refusals = current_trace().refusals
    earlier = len(refusals)
    try:
        with open_subgraph(bound=False) as builder:
            results = body(*(ArrayTracer(builder.add_input(type)) for type in types))
            if _has_sequence(results):
                return None
            outputs = list(map(to_value, results))
    except (TraceError, *MISFITS):
        del refusals[earlier:]
        return None
    return _Traced(*close(builder, outputs), outputs)


def _has_sequence(items: Sequence[Any]) -> bool:
    return any(isinstance(item, TensorSequence) for item in items)


def _is_constant(value: Value) -> bool:
    return current_trace().dependence(value) is Dependence.CONSTANT


@operator("If")
def branch(condition: Any, *, then_branch: Body, else_branch: Body) -> Any:
    """Traces only the arm that is taken, since the two may give different shapes.

    In a loop's body, where the choice may change with each pass, it tries to keep both.
    """
    test = to_value(np.all(condition))
    if current_trace().speculative and not _is_constant(test):
        first, second = (_traced_once(arm, ()) for arm in (then_branch, else_branch))
        if first and second and first.types == second.types:
            return list(map(ArrayTracer, control.cond(test, first, second)))
    return then_branch() if current_trace().concrete(test) else else_branch()


@operator("Loop")
def loop(limit: Any = None, go: Any = None, *starts: Any, body: Body) -> Any:
    """As in ONNX Runtime, the body's condition ends the loop even if the node has none."""
    limit = ArrayTracer(ops.constant(np.iinfo(INDEX).max)) if limit is None else limit.reshape(())
    go = ArrayTracer(ops.constant(True)) if go is None else go.reshape(())

    def step(number: Any, *carries: Any) -> list[Any]:
        again, *results = body(number, ArrayTracer(ops.constant(True)), *carries, number=number)
        return [again.reshape(()), *results]

    if not _has_sequence(starts):
        values = list(map(to_value, starts))
        types = [x.type for x in values]
        traced = _traced_once(step, [ArrayType((), INDEX), *types])
        if traced and traced.types[1 : 1 + len(types)] == types:
            return list(map(ArrayTracer, _rolled(traced, limit.astype(INDEX), go, values)))
    carries, rows = starts, []
    for number in itertools.count():
        if not current_trace().concrete(to_value(go & (number < limit))):
            break
        go, *results = step(ArrayTracer(ops.constant(number, INDEX)), *carries)
        carries = tuple(results[: len(starts)])
        rows.append(results[len(starts) :])
    return [*carries, *_stacked(rows)]


def _rolled(step: _Traced, limit: Any, go: Any, starts: list[Value]) -> list[Value]:
    """Stacked outputs need a static count. A loop that ends by itself runs once to find that."""
    trace, end = current_trace(), 1 + len(starts)
    has_rows = len(step.results) > end

    def conditional_pass(state: list[Value]) -> tuple[Value, Values]:
        again, *carries = step(*state)[:end]
        number = ArrayTracer(state[0]) + 1
        return to_value(ArrayTracer(again) & (number < limit)), [to_value(number), *carries]

    def counted_pass(number: Value, carries: list[Value], _: Values) -> tuple[Values, Values]:
        results = step(number, *carries)
        return results[1:end], results[end:]

    count: Any
    if _is_constant(step.results[0]) and trace.peek(step.results[0]):
        count = to_value(np.where(go, np.maximum(limit, 0), 0))
    else:
        state = [ops.constant(0, INDEX), *starts]
        count, *last = control.while_loop(to_value(go & (limit > 0)), conditional_pass, state)
        if not has_rows:
            return last
    if has_rows or _is_constant(count):
        count = int(trace.concrete(count))
    last, stacked = control.counted_loop(0, count, counted_pass, starts)
    return [*last, *stacked]


@operator("Scan")
def scan(
    *operands: Any,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    if not 0 < num_scan_inputs <= len(operands):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}")
    end = len(operands) - num_scan_inputs
    inputs = _with_settings(operands[end:], scan_input_axes, scan_input_directions)
    sequences = [np.moveaxis(x, axis, 0)[::stride] for x, axis, stride in inputs]
    if len(set(map(len, sequences))) > 1:
        raise ValueError("the scanned inputs differ in length")
    results = _scanned(lambda number, *x: body(*x, number=number), operands[:end], sequences)
    outputs = _with_settings(results[end:], scan_output_axes, scan_output_directions)
    return [*results[:end], *(np.moveaxis(y[::stride], 0, axis) for y, axis, stride in outputs)]


def _with_settings(arrays: Sequence[Any], axes: Sequence[int], directions: Sequence[int]) -> Any:
    zeros = [0] * len(arrays)
    strides = [-1 if is_reversed else 1 for is_reversed in directions or zeros]
    return zip(arrays, axes or zeros, strides, strict=True)


def _scanned(step: Body, starts: Sequence[Any], sequences: list[Any]) -> list[Any]:
    """The last carries and the stacked rows of `step(number, *carries, *rows)`."""
    end, count = len(starts), len(sequences[0])
    sequences = [call(np.arange, count), *sequences]
    types = [to_value(x).type for x in starts]
    number, *row_types = (ArrayType(x.shape[1:], x.dtype) for x in sequences)
    traced = _traced_once(step, [number, *types, *row_types])
    if traced and traced.types[:end] == types:

        def one_pass(carries: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            results = traced(rows[0], *carries, *rows[1:])
            return results[:end], results[end:]

        values = list(map(to_value, [*starts, *sequences]))
        last, stacked = control.scan(one_pass, values[:end], values[end:], count)
        return list(map(ArrayTracer, [*last, *stacked]))
    outputs = []
    for k in range(count):
        results = step(sequences[0][k], *starts, *(x[k] for x in sequences[1:]))
        starts = results[:end]
        outputs.append(results[end:])
    return [*starts, *_stacked(outputs)]


def _stacked(rows: list[list[Any]]) -> list[Any]:
    return [np.stack(column) for column in zip(*rows, strict=True)]
