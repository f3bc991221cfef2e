"""Replaces, in an expanded graph, the operations that a GPU would run with too few threads."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Operation, Value, rewrite
from tracejit.ir.lengths import varies
from tracejit.ops.contraction import Contract
from tracejit.ops.indexing import Scatter
from tracejit.ops.primitive import INDEX
from tracejit.ops.reductions import Cumulative
from tracejit.ops.shapes import broadcast_shapes
from tracejit.ops.sorting import Argsort
from tracejit.schedule.gpu.target import WARP, GpuTarget
from tracejit.schedule.loop_ir.program import may_regroup, running_identity
from tracejit.schedule.rounding import pieces


def rewrite_for_gpu(graph: Graph, target: GpuTarget) -> Graph:
    return rewrite(graph, partial(_replacement, target))


def _replacement(
    target: GpuTarget, operation: Operation, inputs: tuple[Value, ...]
) -> Sequence[Value] | None:
    result = None
    if isinstance(operation, Contract):
        result = _as_matrices(operation, inputs, target)
    elif isinstance(operation, Scatter):
        result = _last_writes(operation, inputs, target)
    elif isinstance(operation, Cumulative):
        result = _in_chunks(operation, inputs[0], target)
    elif isinstance(operation, Argsort) and inputs[0].dtype.kind in "bf":
        result = operation(_sort_keys(inputs[0]))
    return None if result is None else [result]


def _as_matrices(operation: Contract, inputs: Sequence[Value], target: GpuTarget) -> Value | None:
    """A large product with its axes put in an order that cuBLAS can take without a copy."""
    (a, b), left, right, result = inputs, operation.left, operation.right, operation.result
    batch = tuple(k for k in result if k in left and k in right)
    if next((k for k in result if k not in batch), None) in right:
        a, b, left, right = b, a, right, left
    rows, columns = (tuple(k for k in result if k not in other) for other in (right, left))
    summed = tuple(k for k in left if k not in result)
    # CuPy reads a lone matrix either way round, but copies a transposed stack.
    stacked = any(n > 1 for k, n in zip(left, a.shape, strict=True) if k in batch)
    a_is_transposed = not stacked and left == batch + summed + rows
    b_is_transposed = not stacked and right[-1:] == summed[-1:]
    ordered = Contract(
        batch + (summed + rows if a_is_transposed else rows + summed),
        batch + (columns + summed if b_is_transposed else summed + columns),
        batch + rows + columns,
    )
    sides = (a, left, ordered.left), (b, right, ordered.right)
    orders = [(x, [old.index(k) for k in new]) for x, old, new in sides]
    matrices = ordered.as_matrices(*[tuple(x.shape[k] for k in order) for x, order in orders])
    assert matrices
    if (
        ordered == operation
        or a.dtype.kind != "f"
        or not target.prefers_library(matrices, 0, False)
    ):
        return None
    product = ordered(*[ops.transpose(x, order) for x, order in orders])
    return ops.transpose(product, [ordered.result.index(k) for k in result])


def _last_writes(operation: Scatter, inputs: Sequence[Value], target: GpuTarget) -> Value | None:
    """Number the writes, find the highest number for each place, and drop the other writes."""
    base, new, *indices = inputs
    shape = broadcast_shapes(*[index.shape for index in indices])
    if operation.combine or operation.unique or math.prod(shape) <= target.serial_writes:
        return None
    axes, numbers = tuple(range(len(indices))), ops.reshape(ops.iota(math.prod(shape)), shape)
    places = ops.zeros(ArrayType(tuple(base.shape[axis] for axis in operation.axes), INDEX))
    last = ops.gather(Scatter(axes, "maximum")(places, numbers, *indices), axes, indices)
    first = ops.apply("where", ops.apply("equal", last, numbers), indices[0], -1)
    return Scatter(operation.axes, unique=True)(base, new, first, *indices[1:])


def _in_chunks(operation: Cumulative, x: Value, target: GpuTarget) -> Value | None:
    """Run along each chunk of a long axis, then along the chunks' totals, and combine the two."""
    combine, axis, chunk = operation.combine, operation.axis, target.scan_chunk
    length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if length <= 2 * chunk or not x.size or not may_regroup(combine, x.dtype):
        return None
    if x.size // length >= WARP * target.threads:  # each row has a warp, and they fill the device
        return None
    if varies([length]):
        raise TypeError("chunks need a fixed length")

    def along(y: Value, axis: int) -> Value:
        return ops.cumulative(combine, y, axis, operation.reverse)

    def neutral(*middle: int) -> Value:
        return ops.full((*before, *middle, *after), running_identity(combine, x.dtype), x.dtype)

    count = pieces(length, chunk)
    padding = [neutral(-length % chunk)] if length % chunk else []
    chunks = ops.reshape(ops.concatenate([x, *padding], axis), (*before, count, chunk, *after))
    within = along(chunks, axis + 1)
    totals = along(ops.slice_axis(within, axis + 1, 0 if operation.reverse else chunk - 1, 1), axis)
    parts = [neutral(1, 1), ops.slice_axis(totals, axis, int(operation.reverse), count - 1)]
    earlier = ops.concatenate(parts[::-1] if operation.reverse else parts, axis)
    whole = ops.reshape(ops.apply(combine, earlier, within), (*before, count * chunk, *after))
    return ops.slice_axis(whole, axis, 0, length)


def _sort_keys(x: Value) -> Value:
    """Integers in the order of `x`, which leave the library no say over NaN or signed zeros."""
    if x.dtype.kind == "b":
        return ops.convert(x, np.uint8)
    bits = ops.apply("to_bits", ops.apply("where", ops.apply("equal", x, 0), 0, x))
    highest = int(np.iinfo(bits.dtype).max)
    mirrored = ops.apply("bitwise_xor", bits, highest)
    keys = ops.apply("where", ops.apply("less", bits, 0), mirrored, bits)
    return ops.apply("where", ops.apply("equal", x, x), keys, highest)
