"""What a traced sparse matrix stores, and how assignments change that.

Assembly by assignment makes one small write after another. Those that add entries wait in a dict
until the whole matrix is needed, so that each costs only what it touches.
"""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import INDEX, Array
from tracejit.ops.sparse import Pattern, taken
from tracejit.rules.scipy.sparse.entries import Entries
from tracejit.tracing.array import ArrayTracer, Cell
from tracejit.tracing.core.refusal import refuse


class Storage:
    """`data` is the user's own array wherever SciPy would share it.

    is_exact  Whether SciPy stores just these entries, even if some are zero.
    has_unknown_order
              Whether SciPy has sorted its own in place, and this one is not.
    """

    def __init__(self, pattern: Pattern, data: ArrayTracer, is_exact: bool) -> None:
        self._pattern, self._data, self.is_exact = pattern, data, is_exact
        self._waiting: dict[int, tuple[Value, int]] = {}
        self._order: Array | None = None
        self._shared: list[tuple[Cell, Value]] = []
        self.has_unknown_order = False

    def share_with(self, other: ArrayTracer) -> None:
        """SciPy's would share memory with `other`. After a write to that, it is refused."""
        self._shared.append((other.cell, other.cell.value))

    def require_own(self, for_writing: bool = False) -> None:
        if any(for_writing or cell.value is not value for cell, value in self._shared):
            refuse(
                "writes to a traced sparse matrix or to an array, where the two share memory",
                "Make a copy of one of them first.",
            )

    @property
    def is_settled(self) -> bool:
        return not self._waiting

    @property
    def held(self) -> list[Any]:
        return [self._data, *(ArrayTracer(x) for x, _ in self._waiting.values())]

    @property
    def pattern(self) -> Pattern:
        return self._pattern

    @property
    def data(self) -> ArrayTracer:
        return self._data

    def entries(self) -> Entries:
        self.require_own()
        if not self._waiting:
            return Entries(self._pattern, self._data.value)
        keys = np.union1d(self._pattern.keys, list(self._waiting))
        return Entries(Pattern.of_keys(self._pattern.shape, keys), self.read(keys))

    def find(self, keys: Array) -> Array:
        """The positions of these places in `data`, or -1. There must be no duplicates."""
        own = self._pattern.keys
        if not len(own):
            return np.full(len(keys), -1)
        if self._order is None:
            self._order = np.argsort(own, kind="stable")
        places = self._order[np.searchsorted(own, keys, sorter=self._order) % len(own)]
        return np.where(own[places] == keys, places, -1)

    def holds(self, keys: Array) -> Array:
        return (self.find(keys) >= 0) | np.array([x in self._waiting for x in keys.tolist()], bool)

    def read(self, keys: Array) -> Value:
        self.require_own()
        places, starts, size = np.arange(len(keys)), dict[Value, int](), len(keys)
        for k, key in enumerate(keys.tolist()):
            if key in self._waiting:
                source, position = self._waiting[key]
                if source not in starts:
                    starts[source], size = size, size + source.size
                places[k] = starts[source] + position
        stored = taken(self._data.value, self.find(keys))
        return taken(ops.concatenate([stored, *starts], 0), places)

    def overwrite(self, keys: Array, values: Value) -> bool:
        """In place, if all of these places are stored."""
        positions = self.find(keys)
        if self._waiting or (positions < 0).any():
            return False
        self._data[ArrayTracer(ops.constant(positions, INDEX))] = ArrayTracer(values)
        return True

    def insert(self, keys: Array, values: Value) -> None:
        self._waiting.update((key, (values, k)) for k, key in enumerate(keys.tolist()))
        self.is_exact = False
