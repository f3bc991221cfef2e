"""Reading and assigning the elements of a traced sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.ops.sparse import Pattern
from tracejit.rules.scipy.sparse.dense import dense_like
from tracejit.rules.scipy.sparse.entries import Entries, as_two_axes
from tracejit.rules.scipy.sparse.matrices import (
    WITH_DATA,
    SparseTracer,
    dense_value,
    extends_tracer,
    is_sparse,
    lifted,
    made_like,
    moved,
)
from tracejit.tracing.array import Tracer, as_array, static, to_value

_FEW = 10_000  # places, which are looked up one by one


@extends_tracer
class Selection(SparseTracer):
    def diagonal(self, k: Any = 0) -> Any:
        return moved(lambda numbering: self.numbered(numbering).diagonal(static(k)))

    def reshape(self, *shape: Any, order: str = "C") -> SparseTracer:
        return moved(lambda n: self.numbered(n).reshape(*static(shape), order=order))

    def getrow(self, i: Any) -> SparseTracer:
        return moved(lambda numbering: self.numbered(numbering).getrow(static(i)))

    def getcol(self, j: Any) -> SparseTracer:
        return moved(lambda numbering: self.numbered(numbering).getcol(static(j)))

    def __getitem__(self, key: Any) -> Any:
        key = _static_key(key)
        is_element = type(key) is tuple and all(isinstance(x, int | np.integer) for x in key)
        if self.format == "coo" or (self._storage.is_settled and not is_element):
            return moved(lambda numbering: self.numbered(numbering)[key])
        like = self.example[key]
        if np.prod(like.shape) > _FEW or self._has_duplicates():
            return moved(lambda numbering: self.numbered(numbering)[key])
        keys = self._places(key).ravel()
        if not is_sparse(like):
            return dense_like(self._storage.read(keys), like)
        stored = np.flatnonzero(self._storage.holds(keys))
        pattern = Pattern.of_keys(as_two_axes(like.shape), stored)
        return made_like(Entries(pattern, self._storage.read(keys[stored])), like)

    def _places(self, key: Any) -> Array:
        """The flat places that a key selects, in the shape that NumPy would give them."""
        grids = np.broadcast_arrays(*np.indices(self.shape, sparse=True))
        return np.ravel_multi_index([grid[key] for grid in grids], self.shape)

    def __setitem__(self, key: Any, item: Any) -> None:
        if not hasattr(self._kind, "__setitem__"):
            raise TypeError(f"'{self._kind.__name__}' object does not support item assignment")
        keys = np.asarray(self._places(_static_key(key)))
        if is_sparse(item) and keys.size > _FEW:
            self._replace_block(keys, lifted(item))
            return
        new = lifted(item).entries.dense() if is_sparse(item) else dense_value(item)
        new = ops.convert(new, self.dtype)
        new = ops.reshape(new, keys.shape) if new.size == keys.size else new
        self._write(keys.ravel(), ops.reshape(ops.broadcast(new, keys.shape), (keys.size,)))

    def _replace_block(self, keys: Array, block: SparseTracer) -> None:
        if keys.size != np.prod(block.shape):
            raise ValueError("shape mismatch in assignment")
        keys, old, new = keys.ravel(), self.entries.canonical(), block.entries.canonical()
        cleared = np.intersect1d(old.pattern.keys, keys)
        self._write(cleared, ops.full(cleared.shape, 0, self.dtype))
        self._write(keys[new.pattern.keys], ops.convert(new.values, self.dtype))

    def _write(self, keys: Array, values: Value) -> None:
        self._storage.require_own(for_writing=True)
        if self._has_duplicates():
            self.sum_duplicates()
        if not (self.format in WITH_DATA and self._storage.overwrite(keys, values)):
            self._change(self._storage)
            self._storage.insert(keys, values)

    def setdiag(self, values: Any, k: Any = 0) -> None:
        new, k, (height, width) = to_value(values, self.dtype), static(k), self.shape
        if not -height < k < width:
            raise ValueError("k exceeds array dimensions")
        count = min(height + min(k, 0), width - max(k, 0), *new.shape)
        rows = np.arange(count) - min(k, 0)
        new = ops.slice_axis(new, 0, 0, count) if new.shape else ops.broadcast(new, (count,))
        self._write(rows * width + rows + k, new)


def _static_key(key: Any) -> Any:
    if type(key) is slice:
        return slice(*static((key.start, key.stop, key.step)))
    if isinstance(key, tuple):
        return tuple(map(_static_key, key))
    return (
        static(key)
        if isinstance(key, Tracer) or not hasattr(key, "__len__")
        else static(as_array(key))
    )
