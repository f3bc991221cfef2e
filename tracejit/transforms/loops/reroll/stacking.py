"""Stacks a long list of values with few nodes, where they are mostly rows of a few arrays."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from tracejit.ir import Shape, Value
from tracejit.ops import concatenate, constant, gather, move_axis, reshape
from tracejit.ops.indexing import Slice
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Constant, Reshape

_MANY = 16


def concatenate_many(parts: Values, axis: int) -> Value:
    joined: list[Value] = []
    for shape, group in groupby(parts, lambda x: x.shape):
        alike = list(group)
        if len(alike) < _MANY:
            joined.extend(alike)
        else:
            merged = (*shape[:axis], len(alike) * shape[axis], *shape[axis + 1 :])
            joined.append(reshape(move_axis(stack(alike, shape), 0, axis), merged))
    return concatenate(joined, axis)


def stack(values: Values, shape: Shape) -> Value:
    """The values, each reshaped to `shape`, along a new first axis."""
    roots = list(map(_without_reshapes, values))
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for k, x in enumerate(roots):
        groups[_family(x)].append(k)
    blocks = [_block([roots[k] for k in places], shape) for places in groups.values()]
    order = [k for places in groups.values() for k in places]
    whole = concatenate(blocks, 0)
    return whole if order == sorted(order) else gather(whole, [0], [constant(np.argsort(order))])


def _without_reshapes(x: Value) -> Value:
    while producer(x, Reshape):
        (x,) = operands(x)
    return x


def _family(x: Value) -> Hashable:
    """Equal for values that one node can stack: constants, or like slices of one array."""
    if part := producer(x, Slice):
        axes = zip(part.starts, part.steps, part.shape, strict=True)
        return operands(x), tuple(None if n == 1 else (start, step, n) for start, step, n in axes)
    return Constant if producer(x, Constant) else x


def _block(members: Values, shape: Shape) -> Value:
    first, stacked = members[0], (len(members), *shape)
    if producer(first, Constant):
        return constant([c.array.reshape(shape) for x in members if (c := producer(x, Constant))])
    parts = [part for x in members if (part := producer(x, Slice))]
    if len({part.starts for part in parts}) > 1:
        return reshape(_rows(operands(first)[0], parts), stacked)
    one = reshape(first, (1, *shape))
    return one if len(members) == 1 else gather(one, [0], [constant([0] * len(members))])


def _rows(base: Value, parts: Sequence[Slice]) -> Value:
    """The slices along a new first axis, without the axes along which they lie apart."""
    starts = np.array([part.starts for part in parts])
    moves = np.diff(starts, axis=0)
    axes = np.flatnonzero(moves.any(axis=0)).tolist()
    evenly = len(axes) == 1 and (moves == moves[0]).all()
    begin, steps, shape = list(parts[0].starts), list(parts[0].steps), list(parts[0].shape)
    for axis in axes:
        span = begin[axis], int(moves[0, axis]), len(parts)
        begin[axis], steps[axis], shape[axis] = span if evenly else (0, 1, base.shape[axis])
    region = Slice(tuple(begin), tuple(steps), tuple(shape))(base)
    if evenly:
        return move_axis(region, axes[0], 0)
    return gather(region, axes, [constant(starts[:, axis]) for axis in axes])
