"""Many small inputs as the rows of one: a long list of numbers, or the draws of a long loop.

A step with thousands of inputs is slow to compile and to call, and a loop that reads the rows of
one array in order can be rolled up again.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.ops.primitive import Array

SINGLES = 24  # inputs of one kind that stay apart
LARGEST_ROW = 1 << 12  # elements

_ELEMENTS, _ROWS = 1 << 21, 1 << 14


def capacity(shape: tuple[int, ...]) -> int:
    """The rows of a pack. How many are needed is not known in advance; the rest are never read."""
    return min(_ROWS, _ELEMENTS // max(math.prod(shape), 1))


def pack(rows: Sequence[Any], kind: type, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Raises unless each row is of the kind that was traced."""
    if {*map(type, rows)} != {kind}:
        raise LookupError
    if kind is np.ndarray and {(row.shape, row.dtype) for row in rows} != {(shape[1:], dtype)}:
        raise LookupError
    packed = np.empty(shape, dtype)
    packed[: len(rows)] = rows
    return packed


def join(groups: Sequence[Array], padding: int) -> Array:
    """Arrays that differ only in their first axis, end to end, and rows of zeros after them."""
    return np.concatenate([*groups, np.zeros((padding, *groups[0].shape[1:]), groups[0].dtype)])
