"""Keeps a Variable's data, which its user may write to, apart from its history, which is fixed.

`.data` is a copy of the node's value. The next operation looks at that copy, and starts from a new
leaf if it has been written to. So an update in place never reaches what was recorded before it.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracejit.api.deferred import Deferred
from tracejit.ir import Shape
from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.variable.history import Node, Reference, compute, is_recording, leaf, value_of
from tracejit.variable.steps import Kind, kind_of

_SHARED_FROM_BYTES = 4096

_lately_read: deque[weakref.ref[Holder]] = deque(maxlen=64)
_snapshots: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


def _holders(owner: Any) -> int:
    return sys.getrefcount(owner._data)


_ONLY_ITS_OWNER = _holders(SimpleNamespace(_data=object()))


class Holder(Deferred):
    """`_data` is the array that was handed out since the last operation, if one was."""

    __slots__ = ("__weakref__", "_data", "_reference", "name")
    _data: Array | None
    _reference: Reference
    name: str | None

    @property
    def data(self) -> Array:
        """The contents, computed now if need be. Writes to it show in later operations only."""
        data = self._data
        if data is None:
            node, index = self._reference
            data = self._data = (node.values or compute(node))[index].copy()
        _lately_read.append(weakref.ref(self))
        return data

    @data.setter
    def data(self, data: Any) -> None:
        if data is not self._data or data is None:
            self._restart(float_array(data))

    @property
    def shape(self) -> Shape:
        return self._kind.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._kind.dtype

    @property
    def _kind(self) -> Kind:
        data, (node, index) = self._data, self._reference
        return node.kinds[index] if data is None else kind_of(data)

    def _peek(self) -> Array:
        """The contents, which the caller must not write to."""
        data = self._data
        return value_of(self._reference) if data is None else data

    def _operand(self) -> Reference:
        """The contents as they are now, for an operation to read."""
        if self._data is not None:
            self._catch_up()
        if self._reference[0].pending and is_recording.get():
            self._cut()
        return self._reference

    def _catch_up(self) -> None:
        # A view holds its base, so with no other holder nothing can write to the array any more.
        is_private = _holders(self) == _ONLY_ITS_OWNER
        data, is_leaf = self._data, self._reference[0].step is None
        if data is None:
            return  # another thread has caught up
        if (is_private and is_leaf) or not _same_bits(data, value_of(self._reference)):
            self._become_leaf(data if is_private else data.copy())
        if is_private:
            self._data = None  # last, or another thread would read the old leaf

    def _become_leaf(self, array: Array) -> None:
        node = leaf(array)
        node.owners.append(weakref.ref(self))
        node.name = self.name
        self._reference = node, 0

    def _restart(self, array: Array) -> None:
        """Drop the history, and hold an array that nothing else does."""
        self._become_leaf(array)
        self._data = None

    def _cut(self) -> None:
        """Drop the history, and keep the contents."""
        self._become_leaf(value_of(self._reference))


def is_array(item: Any) -> bool:
    """Whether this is a plain array, of a dtype that a graph can hold."""
    kind = type(item)
    return (kind is np.ndarray or is_device_type(kind)) and item.dtype.char in DTYPE_CODES


def is_data(array: Any) -> bool:
    """Whether this is, or is a view of, a `.data` that was just read, as in `w.data -= step`."""
    held = (getattr(owner(), "_data", None) for owner in reversed(list(_lately_read)))
    return any(data is array or data is array.base for data in held if data is not None)


def float_array(data: Any) -> Array:
    """A private copy for a Variable to hold, in which integers and booleans are float64."""
    if isinstance(data, Holder):
        data = data._peek()
    if isinstance(data, np.ndarray) and type(data) not in (np.ndarray, np.memmap):
        raise TypeError(f"a Variable cannot hold a {type(data).__name__}: pass a plain array")
    array = data if is_device_type(type(data)) else np.asarray(data)
    if type(data) is int or array.dtype.kind in "biu":
        return array.astype(np.float64, order="C")
    if array.dtype.char not in DTYPE_CODES:
        raise TypeError(
            "a Variable holds float32, float64, complex64 or complex128 numbers, "
            f"and this {type(data).__name__} has dtype {array.dtype.name}"
        )
    return dense_copy(array)


def snapshot(array: Array) -> Reference:
    """A leaf with a plain array as it is now. A large one that is used again is kept only once."""
    if array.nbytes < _SHARED_FROM_BYTES or not array.flags.c_contiguous:
        return leaf(dense_copy(array)), 0
    node = _snapshots.get(id(array))
    if node is None or not _same_bits(array, value_of((node, 0))):
        node = _snapshots[id(array)] = leaf(dense_copy(array))
    return node, 0


def dense_copy(array: Array) -> Array:
    dtype = array.dtype
    return array.astype(dtype if dtype.isnative else dtype.newbyteorder("="), order="C")


def _same_bits(first: Array, second: Array) -> bool:
    if kind_of(first) is not kind_of(second):
        return False
    words = f"u{min(first.itemsize, 8)}"
    return bool((first.ravel().view(words) == second.ravel().view(words)).all())
