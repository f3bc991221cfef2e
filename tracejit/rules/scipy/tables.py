"""Weighted sums of a table's entries near each point, which is how every spline is evaluated."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.rules.numpy.sorting import element

_UNROLLED = 16  # terms, beyond which they get axes of their own, to keep the graph small


class Taps(NamedTuple):
    """Along one axis: a few indices for each point, which are in range, and their weights."""

    places: Sequence[Any]
    weights: Sequence[Any]


def against(x: Any, rank: int) -> Any:
    """`x` with new last axes, to broadcast against the rows of a table of `rank` dimensions."""
    return x[(..., *[None] * (rank - 1))]


def placed(values: Any, point_rank: int, axis: int) -> Any:
    """`values`, whose first axes are the points', with those moved to `axis`."""
    return np.moveaxis(values, range(point_rank), range(axis, axis + point_rank))


def weighted_sum(table: Any, axes: Sequence[Taps]) -> Any:
    """Over the first axes of `table`, whose place the points' axes take."""
    lengths, rest = table.shape[: len(axes)], table.shape[len(axes) :]
    rows = table.reshape(math.prod(lengths), *rest)
    is_unrolled = math.prod(len(taps.places) for taps in axes) <= _UNROLLED

    def total(axis: int, outer: Any) -> Any:
        if axis == len(axes):
            return element(rows, outer)
        start = outer * lengths[axis]
        if is_unrolled:
            terms = [
                against(weight, rows.ndim) * total(axis + 1, start + place)
                for place, weight in zip(*axes[axis], strict=True)
            ]
            return sum(terms[1:], terms[0])
        places, weights = (np.stack(x)[(slice(None), *[None] * axis)] for x in axes[axis])
        return (against(weights, rows.ndim) * total(axis + 1, start + places)).sum(0)

    return total(0, 0)
