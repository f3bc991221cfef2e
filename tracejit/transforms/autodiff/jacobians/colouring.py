"""Computes a sparse Jacobian from few directional derivatives.

Columns that share no row get one colour, and one derivative along their sum gives them all.
"""

from collections.abc import Callable

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.control import close, scan
from tracejit.ops.primitive import INDEX, Array
from tracejit.ops.sparse import Pattern
from tracejit.transforms.batching import batch, widen

_MOST_BATCHED = 32  # colours. More take a loop, so that memory does not grow with them

Linear = Callable[[Value], Value]


def fewest_colours(pattern: Pattern) -> int:
    return int(np.bincount(pattern.rows).max(initial=1))


def colour_columns(pattern: Pattern) -> Array:
    n, offsets = pattern.shape[1], pattern.columns - pattern.rows
    width = int(np.ptp(offsets)) + 1 if len(pattern) else 1
    if min(width, n) <= fewest_colours(pattern) + 1:
        return np.arange(n) % width
    matrix = pattern.matrix(np.ones(len(pattern), bool))
    rows, starts = matrix.indices.tolist(), matrix.indptr.tolist()
    used, colours = [0] * pattern.shape[0], []  # each row's colours, as bits
    for j in range(n):
        own, taken = rows[starts[j] : starts[j + 1]], 0
        for i in own:
            taken |= used[i]
        free = ~taken & (taken + 1)
        for i in own:
            used[i] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, INDEX)


def entries(linear: Linear, like: ArrayType, pattern: Pattern, colours: Array) -> Value:
    """The values at `pattern` of the matrix of `linear`, which takes arrays of the type `like`."""
    columns = along_colours(linear, like, colours)
    places = [ops.constant(x, INDEX) for x in (colours[pattern.columns], pattern.rows)]
    return ops.gather(columns, [0, 1], places)


def along_colours(linear: Linear, like: ArrayType, colours: Array) -> Value:
    """A flat row of results for each colour."""
    count, known = int(colours.max(initial=0)) + 1, ops.constant(colours.reshape(like.shape), INDEX)

    def along(colour: Value) -> list[Value]:
        result = linear(ops.convert(ops.apply("equal", known, colour), like.dtype))
        return [ops.reshape(result, (result.size,))]

    if count > _MOST_BATCHED:
        return scan(lambda _, rows: ([], along(rows[0])), [], [ops.iota(count)], count)[1][0]
    graph, outer = close(along, [ArrayType((), INDEX)])
    flags = [True, *[False] * len(outer)]
    return widen(*batch(graph, [ops.iota(count), *outer], flags), count)[0]
