"""Values that cannot change, and a strict equality for them: 1, 1.0 and True differ, as do 0.0
and -0.0."""

import enum
from operator import is_
from typing import Any

import numpy as np

from tracejit.tracing.capture.enumerations import has_methods

NUMBERS = (int, float, complex)

_ATOMS = frozenset({*NUMBERS, bool, str, bytes, range, type(None), type(...), type(NotImplemented)})
_FROZEN_MODULES = frozenset({"datetime", "decimal", "fractions", "re", "typing"})


def is_constant(item: Any) -> bool:
    kind = type(item)
    if kind in _ATOMS:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_constant, item))
    if kind is slice:
        return is_constant((item.start, item.stop, item.step))
    if issubclass(kind, enum.Enum):
        return not has_methods(kind)
    if issubclass(kind, np.generic | np.dtype):
        return kind is not np.void
    return str(kind.__module__).partition(".")[0] in _FROZEN_MODULES


def same(found: Any, expected: Any) -> bool:
    """Whether `found` is like `expected`, which is a constant or a list or set of constants."""
    kind = type(expected)
    if type(found) is not kind:
        return False
    if kind in (tuple, list, set, frozenset):
        if len(found) != len(expected):
            return False
        return all(map(is_, found, expected)) or all(map(same, found, expected))
    if kind in (float, complex, slice) or isinstance(expected, np.inexact):
        return repr(found) == repr(expected)
    return bool(found == expected)
