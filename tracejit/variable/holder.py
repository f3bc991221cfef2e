"""Keeps a Variable's data, which its user may write to, apart from its history, which is fixed.

`.data` is a copy of the node's value. The next operation looks at that copy, and starts from a new
leaf if it has been written to. So an update in place never reaches what was recorded before it.

A view has no data of its own. It follows the count of writes to its base, which is never a view.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracejit.api.deferred import Deferred
from tracejit.ir import Shape
from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.variable import views
from tracejit.variable.computations import Kind, kind_of
from tracejit.variable.history import (
    Node,
    Reference,
    compute,
    is_recording,
    leaf,
    recording,
    value_of,
)
from tracejit.variable.views import Layout, Order

_SHARED_FROM_BYTES = 4096

_lately_read: deque[weakref.ref[Holder]] = deque(maxlen=64)
_snapshots: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


def _holders(owner: Any) -> int:
    return sys.getrefcount(owner._data)


_ONLY_ITS_OWNER = _holders(SimpleNamespace(_data=object()))


@dataclass(eq=False, slots=True, weakref_slot=True)
class Storage:
    """What the views of one base share. The base refers to it weakly."""

    base: Holder
    writes: int = 0


@dataclass(eq=False, slots=True)
class View:
    """
    seen         The count of writes when the view last read its base.
    is_recorded  False if it was made under `no_grad` or detached: its gradients stop at it.
    anchor       Such a view that this one was taken from, which gets the gradients.
    data         The array that was handed out last.
    """

    storage: Storage
    layout: Layout
    seen: int
    is_recorded: bool
    anchor: Holder | None
    data: weakref.ref[Array] | None = None


class Holder(Deferred):
    """
    _data       The array that was handed out since the last operation, if one was.
    _is_result  Whether an operation made it, even if that history has been dropped since.
    _is_scalar  Whether it stands for a NumPy scalar, which nothing changes in place.
    _order      How NumPy would lay it out in memory, if it is not a view.
    """

    __slots__ = (
        "__weakref__",
        "_data",
        "_is_result",
        "_is_scalar",
        "_order",
        "_reference",
        "_storage",
        "_view",
        "name",
    )
    _data: Array | None
    _is_result: bool
    _is_scalar: bool
    _order: Order
    _reference: Reference
    _storage: weakref.ref[Storage] | None
    _view: View | None
    name: str | None

    @property
    def data(self) -> Array:
        """The contents, computed now if need be. Writes to it show in later operations only."""
        if view := self._view:
            array = views.array_view(view.storage.base.data, view.layout, self._kind)
            view.data = weakref.ref(array)
            return array
        data = self._data
        if data is None:
            node, index = self._reference
            data = self._data = views.ordered_copy(
                (node.values or compute(node))[index], self._order
            )
        _lately_read.append(weakref.ref(self))
        return data

    @data.setter
    def data(self, data: Any) -> None:
        own = self._view.data() if self._view and self._view.data else self._data
        if data is not own or data is None:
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

    @property
    def _base(self) -> Holder:
        return self._view.storage.base if self._view else self

    @property
    def _layout(self) -> Layout:
        return self._view.layout if self._view else views.dense_layout(self._kind, self._order)

    @property
    def _copy_order(self) -> Order:
        return views.order_of(self.shape, self._view.layout.strides) if self._view else self._order

    def _peek(self) -> Array:
        """The contents, which the caller must not write to."""
        if self._view:
            self._follow_base(self._view)
        data = self._data
        return value_of(self._reference) if data is None else data

    def _operand(self) -> Reference:
        """The contents as they are now, for an operation to read."""
        if self._data is not None or self._view:
            self._catch_up()
        if self._reference[0].pending and is_recording.get():
            self._cut()
        return self._reference

    def _catch_up(self) -> None:
        """Take in the writes that have happened since the last operation."""
        if self._view:
            self._follow_base(self._view)
            return
        # An array holds its base, so with no other holder nothing can write to the array any more.
        is_private = _holders(self) == _ONLY_ITS_OWNER
        data, is_leaf = self._data, self._reference[0].computation is None
        if data is None:
            return  # another thread has caught up
        if (is_private and is_leaf) or not _same_bits(data, value_of(self._reference)):
            self._become_leaf(data if is_private and not self._order else data.copy())
            self._count_write()
        if is_private:
            self._data = None  # last, or another thread would read the old leaf

    def _count_write(self) -> None:
        if storage := self._storage and self._storage():
            storage.writes += 1

    def _become_view(self, source: Holder, layout: Layout) -> None:
        """This holds what `source` has now at `layout`, which counts from the start of the base."""
        anchor = None
        if outer := source._view:
            storage, anchor = outer.storage, outer.anchor if outer.is_recorded else source
        elif not (storage := source._storage and source._storage()):  # type: ignore[assignment]
            storage = Storage(source)
            source._storage = weakref.ref(storage)
        is_recorded = is_recording.get()
        anchor = anchor if is_recorded else None
        self._view, self._order = View(storage, layout, storage.writes, is_recorded, anchor), None

    def _follow_base(self, view: View) -> None:
        storage = view.storage
        if storage.base._data is not None:
            storage.base._catch_up()
        if view.seen != (writes := storage.writes):
            with recording(view.is_recorded):
                whole, order = self._whole(view), storage.base._order
                self._reference = views.read(whole, order, view.layout, self._kind)
            self._reference[0].owners.append(weakref.ref(self))
            view.seen = writes

    def _whole(self, view: View) -> Reference:
        """An array like the base, from which this view's elements get the right history."""
        base, anchor = view.storage.base, view.anchor
        if anchor is None or anchor._base is not base:
            return base._operand()
        constant = leaf(base._peek().copy()), 0
        return views.write(constant, base._order, anchor._layout, anchor._operand())

    def _become_leaf(self, array: Array) -> None:
        node = leaf(array)
        node.owners.append(weakref.ref(self))
        node.name, node.is_former_result = self.name, self._is_result
        self._reference = node, 0

    def _restart(self, array: Array) -> None:
        """Drop the history, and hold an array that nothing else does. Views keep the old one."""
        if storage := self._storage and self._storage():
            storage.base = self._successor()
        self._become_leaf(array)
        self._data = self._storage = self._view = self._order = None

    def _successor(self) -> Holder:
        """Another holder of the same data, history and views."""
        raise NotImplementedError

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
