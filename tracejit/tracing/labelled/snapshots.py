"""What a script uses to repeat a library's work only when the data behind it have changed.

A `Snapshot` turns an object that the user may change into a private copy, which stays the same
object for as long as the contents do. A `Memo` then needs to compare only identities.
"""

import copy
import ctypes
import sys
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.kinds import Kind

_compare_memory = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).memcmp
_compare_memory.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_SHORT = 4096  # elements, which are quicker to copy than to compare by way of ctypes


class Changeable(Exception):
    """The object may change in a way that no comparison would show."""


def state_of(item: Any) -> Any:
    """All that `item` holds, as nested tuples of constants and of its own arrays."""
    cls = type(item)
    if cls is np.ndarray or is_constant(item):
        return item
    if cls in (tuple, list):
        return cls, *map(state_of, item)
    if cls is dict:
        return cls, *map(state_of, item.items())
    return cls, *map(state_of, _parts(item))


def _parts(item: Any) -> tuple[Any, ...]:
    kind, name = kinds.kind_of(item), type(item).__name__
    if kinds.is_nullable(item):
        return *kinds.memory_of(item), kinds.header_of(item)
    if name == "RangeIndex":
        return item.start, item.stop, item.step, item.name
    if name == "MultiIndex":
        return *item.levels, *item.codes, *item.names
    if kind is not Kind.OTHER:
        labels = kinds.coordinates_of(item), kinds.header_of(item), getattr(item, "attrs", None)
        return *labels, *kinds.arrays_of(item)
    if kinds.package(type(item)) in kinds.PACKAGES:
        if name.endswith("Coordinates"):
            return tuple((key, x.dims, x.values, x.attrs) for key, x in item.variables.items())
        if name == "Categorical":
            return item._ndarray, item.categories, item.ordered
        if name == "IntervalArray":
            return item.left, item.right, item.closed
        if hasattr(item, "_ndarray"):
            return item._ndarray, item.dtype, getattr(item, "freq", None)
        if hasattr(item, "_pa_array"):
            return (_Immutable(item._pa_array),)
    raise Changeable


class _Immutable(str):
    """Arrow's arrays never change. This equals another only while both hold the same one."""

    __module__ = "typing"  # so that it passes for a constant
    held: Any

    def __new__(cls, held: Any) -> Any:
        made = super().__new__(cls, id(held))
        made.held = held
        return made


def frozen(state: Any) -> Any:
    """A copy of a state. It keeps the elements of arrays alive, so their addresses stay theirs."""
    if type(state) is tuple:
        return tuple(map(frozen, state))
    if type(state) is not np.ndarray:
        return state
    if state.dtype == object and not holds_constants(state):
        raise Changeable
    return state.copy("K")


def holds_constants(array: Any) -> bool:
    return set(map(type, array.flat)) <= {str, float} or all(map(is_constant, array.flat))


def is_unchanged(state: Any, kept: Any) -> bool:
    if state is kept:
        return True
    if type(state) is not type(kept):
        return False
    if type(kept) is tuple:
        return len(state) == len(kept) and all(map(is_unchanged, state, kept))
    if type(kept) is not np.ndarray:
        return not isinstance(kept, type) and same(state, kept)
    if state.shape != kept.shape or state.dtype != kept.dtype:
        return False
    if kept.dtype.kind != "T" and _has_same_bytes(state, kept):
        return True
    return kept.dtype.hasobject and same(state.tolist(), kept.tolist())


def are_alike(first: Any, second: Any) -> bool:
    if kinds.kind_of(first) is Kind.INDEX:
        return bool(first.equals(second))
    return is_unchanged(state_of(first), frozen(state_of(second)))


def _has_same_bytes(array: Any, kept: Any) -> bool:
    if kept.size > _SHORT and array.strides == kept.strides:
        return not _compare_memory(array.ctypes.data, kept.ctypes.data, kept.nbytes)
    if kept.size > _SHORT and kept.itemsize == 8 and not kept.dtype.hasobject:
        return np.array_equal(array.view(np.int64), kept.view(np.int64))
    return bool(array.tobytes() == kept.tobytes())


def private_copy(item: Any) -> Any:
    if type(item).__name__.endswith("Coordinates"):
        return item.to_dataset().copy(deep=True).coords
    if kinds.kind_of(item) in kinds.TABLES:  # a deep copy may still share the index
        duplicate = item.copy()
        duplicate.index = item.index.copy(deep=True)
        return duplicate
    if kinds.kind_of(item) is Kind.INDEX:
        return item.copy(deep=True)
    return item.copy() if hasattr(item, "dtype") and hasattr(item, "copy") else copy.deepcopy(item)


class Snapshot:
    """What cannot be compared comes back in a new `Fresh`, which no memo has seen."""

    def __init__(self) -> None:
        self._last: tuple[Any, Any] = object(), None

    def __call__(self, item: Any) -> Any:
        kept, duplicate = self._last
        try:
            if not is_unchanged(state := state_of(item), kept):
                _, duplicate = self._last = frozen(state), private_copy(item)
        except Changeable:
            return Fresh(item)
        return duplicate


class Fresh:
    def __init__(self, item: Any) -> None:
        self.item = item


class Memo:
    """`function`, which keeps its last result. Nothing may change that result or the arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._last: tuple[tuple[Any, ...], Any] | None = None

    def __call__(self, *args: Any) -> Any:
        last = self._last
        if last is None or not all(map(is_, args, last[0])):
            given = [x.item if type(x) is Fresh else x for x in args]
            if Fresh in map(type, args):  # the result may be the user's, and the same as last time
                return copy.copy(self._function(*given))
            last = self._last = args, self._function(*given)
        return last[1]


class Pin:
    """A test of whether something is as `item` is now."""

    def __init__(self, item: Any) -> None:
        self._kept = frozen(state_of(item))
        self._last: tuple[Any, ...] = (object(),)

    def __call__(self, item: Any) -> bool:
        """The names of a frame's columns are tested on each call, so they have a short cut."""
        last = self._last
        if item is last[0] and item.name is last[1] and last[2].tobytes() == last[3]:
            return True
        if not is_unchanged(state_of(item), self._kept):
            return False
        if type(item).__name__ == "Index" and item.size < _SHORT:
            array = next(iter(kinds.memory_of(item)), np.empty(0))
            self._last = item, item.name, array, array.tobytes(), array.copy()
        return True
