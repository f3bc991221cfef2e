"""A long list of numbers, or of equal rows of them, as one input: the array that NumPy makes."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tracejit.ops.primitive import Array

LONG = 256  # items
_NUMBERS = frozenset({bool, int, float, np.int64, np.float32, np.float64})
_DEEPEST = 4


class Form(NamedTuple):
    """`kinds` are the types of the numbers, and `has_lists` says that some rows can change."""

    kinds: frozenset[type]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    has_lists: bool


def as_table(items: list[Any]) -> tuple[Array, Form] | None:
    """None unless the array holds each number exactly."""
    level, has_lists = items, False
    for _ in range(_DEEPEST):
        kinds = frozenset(map(type, level))
        if not kinds or not kinds <= {list, tuple}:
            break
        if len(set(map(len, level))) > 1:
            return None
        level, has_lists = list(chain.from_iterable(level)), has_lists or list in kinds
    if not kinds or not kinds <= _NUMBERS:
        return None
    table = np.array(items)
    if table.dtype.kind not in "bif":
        return None
    if table.dtype.kind == "f" and kinds & {int, np.int64} and np.any(np.abs(table) >= 2**53):
        return None
    return table, Form(kinds, table.shape, table.dtype, has_lists)


def table_of(items: list[Any], form: Form) -> Array:
    """For the script. Raises unless the list is like the one that was traced."""
    found = as_table(items)
    if not found or found[1] != form:
        raise LookupError
    return found[0]
