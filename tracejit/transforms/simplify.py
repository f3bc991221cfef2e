"""Common subexpression elimination, constant folding and algebraic identities.

The user's arithmetic keeps its bits, NaN, infinities and the sign of zero included. Derivative
code, and sums, may also be reassociated.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from operator import itemgetter
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Operation, Value, current_builder, rewrite
from tracejit.ops.checks import Check
from tracejit.ops.elementwise import Convert, Map, Term
from tracejit.ops.indexing import Concatenate, Scatter, Slice, Update
from tracejit.ops.library import Library
from tracejit.ops.primitive import Primitive, operands, producer
from tracejit.ops.reductions import Reduce
from tracejit.ops.shapes import (
    Broadcast,
    Constant,
    Reshape,
    Transpose,
    broadcast_shapes,
    uniform_value,
)
from tracejit.transforms.autodiff.zeros.marks import IsStill, Mark

_FOLDED_SIZE = 256  # a larger result is computed when needed, not loaded
_JOINED_SIZE = 64  # a smaller array is as quick to update piece by piece
_JOINED_PARTS = 8  # nested concatenations become one only up to this many parts
# One identity can set off the next, all the way back along a chain, and each takes Python frames.
_DEEPEST_CASCADE = 32


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same input and output types."""
    depth = 0

    def rule(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        nonlocal depth
        depth += 1
        result = _simplified(operation, inputs) if depth <= _DEEPEST_CASCADE else None
        depth -= 1
        return result

    return rewrite(graph, rule)


def _simplified(operation: Operation, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if isinstance(operation, Check):
        return [] if uniform_value(inputs[0]) else None
    result = _folded(operation, inputs) or _identity(operation, *inputs)
    return [result] if result else None


def _folded(operation: Operation, inputs: tuple[Value, ...]) -> Value | None:
    if not inputs or not all(producer(x, Constant) for x in inputs):
        return None
    if not isinstance(operation, Primitive) or isinstance(operation, Broadcast | Library):
        return None
    types = operation.infer(*[x.type for x in inputs])
    if operation.subgraphs or operation.has_effect or len(types) != 1:
        return None
    if types[0].size > _FOLDED_SIZE:
        return None
    with np.errstate(all="ignore"):
        arrays = [known.array for x in inputs if (known := producer(x, Constant))]
        return ops.constant(operation.evaluate(*arrays)[0], types[0].dtype)


@singledispatch
def _identity(operation: Operation, *inputs: Value) -> Value | None:
    return None


def _unbroadcast(x: Value) -> Value:
    return operands(x)[0] if producer(x, Broadcast) else x


def _padded(x: Value, rank: int) -> Value:
    return ops.reshape(x, (1,) * (rank - x.ndim) + x.shape)


@_identity.register
def _mark(operation: Mark, *inputs: Value) -> Value:
    return ops.broadcast(inputs[-1], broadcast_shapes(*[x.shape for x in inputs]))


@_identity.register
def _is_still(operation: IsStill, x: Value) -> Value:
    return ops.full(x.shape, False, bool)


@_identity.register
def _broadcast(operation: Broadcast, x: Value) -> Value | None:
    return ops.broadcast(operands(x)[0], operation.shape) if producer(x, Broadcast) else None


@_identity.register
def _reshape(operation: Reshape, x: Value) -> Value | None:
    shape = operation.shape
    if producer(x, Reshape):
        return ops.reshape(operands(x)[0], shape)
    if not producer(x, Broadcast):
        return None
    small = operands(x)[0]
    if small.size == 1:
        return ops.broadcast(ops.reshape(small, ()), shape)
    if [n for n in shape if n != 1] != [n for n in x.shape if n != 1]:
        return None
    padded = (1,) * (x.ndim - small.ndim) + small.shape
    lengths = (m for m, n in zip(padded, x.shape, strict=True) if n != 1)
    return ops.broadcast(ops.reshape(small, [1 if n == 1 else next(lengths) for n in shape]), shape)


@_identity.register
def _transpose(operation: Transpose, x: Value) -> Value | None:
    if inner := producer(x, Transpose):
        return ops.transpose(operands(x)[0], [inner.axes[axis] for axis in operation.axes])
    if not producer(x, Broadcast):
        return None
    small = ops.transpose(_padded(operands(x)[0], x.ndim), operation.axes)
    return ops.broadcast(small, [x.shape[axis] for axis in operation.axes])


@_identity.register
def _slice(operation: Slice, x: Value) -> Value | None:
    if operation.shape == x.shape and set(operation.steps) <= {1}:
        return x
    if producer(x, Broadcast) and operands(x)[0].size == 1:
        return ops.broadcast(ops.reshape(operands(x)[0], ()), operation.shape)
    return None


@_identity.register
def _update(operation: Update, base: Value, new: Value) -> Value | None:
    """Joins additions to neighbouring slices, as the derivative of a roll or a split has them."""
    if set(operation.steps) - {1}:
        return None
    if new.shape == base.shape:
        return ops.apply(operation.combine, base, new) if operation.combine else new
    earlier = producer(base, Update)
    alike = earlier and earlier.combine == operation.combine and earlier.steps == operation.steps
    if not (earlier and alike and operation.combine and current_builder().derived):
        return None
    first, other = operands(base)
    (low, a), (high, b) = sorted(
        [(earlier.starts, other), (operation.starts, new)], key=itemgetter(0)
    )
    axes = [k for k in range(new.ndim) if (low[k], a.shape[k]) != (high[k], b.shape[k])]
    if len(axes) != 1 or low[axes[0]] + a.shape[axes[0]] != high[axes[0]]:
        return None
    if 4 * (a.size + b.size) < base.size or base.size < _JOINED_SIZE:
        return None
    return replace(operation, starts=low)(first, ops.concatenate([a, b], axes[0]))


@_identity.register
def _concatenate(operation: Concatenate, *parts: Value) -> Value | None:
    nested = [operands(x) if producer(x, Concatenate) == operation else (x,) for x in parts]
    flat = [x for group in nested for x in group]
    return operation(*flat) if len(parts) < len(flat) <= _JOINED_PARTS else None


@_identity.register
def _convert(operation: Convert, x: Value) -> Value | None:
    return ops.broadcast(operation(operands(x)[0]), x.shape) if producer(x, Broadcast) else None


@_identity.register
def _reduce(operation: Reduce, x: Value) -> Value | None:
    """Takes out of a sum whatever is the same for all its terms."""
    axes = operation.axes
    if operation.combine != "add" or x.dtype.kind != "f" or not x.size:
        return None
    shape = operation.infer(x.type)[0].shape

    def fixed(y: Value) -> list[int]:
        return [k for k in axes if k < x.ndim - y.ndim or y.shape[k - x.ndim] == 1]

    def without_axes(y: Value) -> Value:
        y = _padded(y, x.ndim)
        return ops.reshape(y, [n for k, n in enumerate(y.shape) if k not in axes])

    if producer(x, Broadcast):
        small = operands(x)[0]
        count = math.prod(x.shape[k] for k in fixed(small))
        total = ops.apply("multiply", operation(_padded(small, x.ndim)), count)
        return ops.broadcast(total, shape)
    if not current_builder().derived:
        return None
    if len(fixed(x)) == len(axes):
        return ops.reshape(x, shape)
    if scatter := producer(x, Scatter):
        return _sum_of_scatter(scatter, axes, *operands(x))
    name = _function(x)
    if name == "negative":
        return ops.apply(name, operation(*operands(x)))
    if name == "multiply" and any(len(fixed(y)) == len(axes) for y in operands(x)):
        factors = [
            without_axes(y) if len(fixed(y)) == len(axes) else operation(_padded(y, x.ndim))
            for y in operands(x)
        ]
        return ops.apply(name, *factors)
    return None


def _sum_of_scatter(
    scatter: Scatter, axes: tuple[int, ...], base: Value, new: Value, *indices: Value
) -> Value | None:
    """Along an indexed axis, a sum need not know where each term went, only that it landed."""
    if not scatter.combine or uniform_value(base) != 0 or not set(axes) < set(scatter.axes):
        return None
    kept = {}
    for axis, index in zip(scatter.axes, indices, strict=True):
        if axis in axes:
            term = Term(index)
            inside = ((term >= 0) & (term < base.shape[axis])).value
            inside = ops.reshape(inside, inside.shape + (1,) * (base.ndim - len(indices)))
            new = ops.apply("where", inside, new, 0)
        else:
            kept[axis - sum(k < axis for k in axes)] = index
    shape = broadcast_shapes(*[index.shape for index in indices])
    spread = [ops.broadcast(index, shape) for index in kept.values()]
    return ops.scatter(ops.reduce("add", base, axes), list(kept), spread, new, "add")


def _function(x: Value) -> str | None:
    found = producer(x, Map)
    return found.name if found else None


@_identity.register
def _map(operation: Map, *inputs: Value) -> Value | None:
    """Computes on the smallest shape possible, so that broadcasts move toward the outputs."""
    shape, name = broadcast_shapes(*[x.shape for x in inputs]), operation.name
    if any(producer(x, Broadcast) for x in inputs):
        return ops.broadcast(operation(*map(_unbroadcast, inputs)), shape)
    result = None
    if name == "where":
        condition, x, y = inputs
        if (known := uniform_value(condition)) is not None or x is y:
            result = x if known else y
    elif inputs[-1].dtype.kind == "f":
        result = _exact(name, *inputs)
        if not result and current_builder().derived and len(inputs) == 2:
            result = _reassociated(name, *inputs)
    return result and ops.broadcast(result, shape)


def _exact(name: str, x: Value, y: Value | None = None, *_: Value) -> Value | None:
    """Identities that change no bit."""
    if y is None:
        return operands(x)[0] if name == _function(x) == "negative" else None
    left, right = uniform_value(x), uniform_value(y)
    if name == "multiply" and 1 in (left, right):
        return y if left == 1 else x
    if name == "multiply" and -1 in (left, right):
        return ops.apply("negative", y if left == -1 else x)
    if name == "divide" and right is not None and _is_power_of_two(right):
        return ops.apply("multiply", x, 1 / right)
    if name in ("add", "subtract") and _function(y) == "negative":
        return ops.apply("subtract" if name == "add" else "add", x, *operands(y))
    if name == "add" and _function(x) == "negative":
        return ops.apply("subtract", y, *operands(x))
    return None


def _is_power_of_two(number: Any) -> bool:
    mantissa, exponent = math.frexp(number)
    return abs(mantissa) == 0.5 and abs(exponent) < 100


def _reassociated(name: str, x: Value, y: Value) -> Value | None:
    """Identities for derivative code: they may change rounding and the sign of a zero."""
    left, right = uniform_value(x), uniform_value(y)
    if name in ("add", "subtract") and right == 0:
        return x
    if name in ("add", "subtract") and left == 0:
        return y if name == "add" else ops.apply("negative", y)
    if name == "divide":
        return _masked_after(name, x, y)
    if name != "multiply":
        return None
    if 0 in (left, right):
        return x if left == 0 else y
    if result := _masked_after(name, x, y) or _masked_after(name, y, x):
        return result
    if _function(x) == "negative":
        return ops.apply("negative", ops.apply(name, *operands(x), y))
    if _function(y) == "negative":
        return ops.apply("negative", ops.apply(name, x, *operands(y)))
    number, other = (left, y) if right is None else (right, x)
    if number is None:
        return None
    inner = operands(other)
    if _function(other) == "add" and inner[0] is inner[1]:
        return _times(inner[0], 2 * float(number))
    for factor, rest in (inner, inner[::-1]) if _function(other) == "multiply" else ():
        if uniform_value(factor) is not None:
            return _times(rest, float(uniform_value(factor)) * float(number))
    return None


def _masked_after(name: str, x: Value, y: Value) -> Value | None:
    """`where(c, t, 0) * y` as `where(c, t * y, 0)`, so that a dropped NaN needs no second run."""
    if _function(x) != "where":
        return None
    condition, *choices = operands(x)
    is_zero = [uniform_value(choice) == 0 for choice in choices]
    if not any(is_zero):
        return None
    pairs = zip(choices, is_zero, strict=True)
    return ops.apply(
        "where", condition, *[t if zero else ops.apply(name, t, y) for t, zero in pairs]
    )


def _times(x: Value, number: float) -> Value | None:
    """`x` times a product of constants, unless that product has left the dtype's safe range."""
    return ops.apply("multiply", x, number) if 1e-30 < abs(number) < 1e30 else None
