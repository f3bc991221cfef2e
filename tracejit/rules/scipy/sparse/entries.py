"""The algebra of sparse matrices, on their stored entries.

No entry is dropped for being zero, since its derivative need not be.
"""

from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import INDEX, Array
from tracejit.ops.sparse import Pattern, summed, taken


class Entries(NamedTuple):
    pattern: Pattern
    values: Value

    @classmethod
    def of_dense(cls, x: Value) -> "Entries":
        shape = as_two_axes(x.shape)
        return cls(Pattern.of_keys(shape, np.arange(x.size)), ops.reshape(x, (x.size,)))

    @property
    def transposed(self) -> "Entries":
        return Entries(self.pattern.transposed, self.values)

    def astype(self, dtype: Any) -> "Entries":
        return Entries(self.pattern, ops.convert(self.values, dtype))

    def mapped(self, name: str, *others: Any) -> "Entries":
        return Entries(self.pattern, ops.apply(name, self.values, *others))

    def canonical(self) -> "Entries":
        """In C order, with one entry in each place."""
        keys = self.pattern.keys
        if (np.diff(keys) > 0).all():
            return self
        distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
        if len(distinct) == len(keys):
            values = taken(self.values, first)
        else:
            values = summed(self.values, places, len(distinct))
        return Entries(Pattern.of_keys(self.pattern.shape, distinct), values)

    def in_order(self, pattern: Pattern) -> "Entries | None":
        """At the places of `pattern`, if those are distinct and hold all of these entries."""
        order, own = np.argsort(pattern.keys, kind="stable"), self.pattern.keys
        keys = pattern.keys[order]
        if not len(keys) or (np.diff(keys) == 0).any():
            return None
        places = order[np.searchsorted(keys, own) % len(keys)]
        if not np.array_equal(pattern.keys[places], own):
            return None
        if len(own) == len(keys) and np.bincount(places).max() == 1:
            return Entries(pattern, taken(self.values, np.argsort(places)))
        return Entries(pattern, summed(self.values, places, len(keys)))

    def dense(self) -> Value:
        shape = self.pattern.shape
        return ops.reshape(summed(self.values, self.pattern.keys, shape[0] * shape[1]), shape)

    def beside(self, x: Value) -> Value:
        """The elements of a dense array, broadcast to this shape, at the entries' places."""
        shape, pattern = as_two_axes(x.shape), self.pattern
        rows, columns = (
            index if n > 1 else 0 * index
            for index, n in zip((pattern.rows, pattern.columns), shape, strict=True)
        )
        return taken(ops.reshape(x, (x.size,)), rows.astype(INDEX) * shape[1] + columns)


def as_two_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def identity(n: int, dtype: Any) -> Entries:
    return Entries(Pattern((n, n), np.arange(n), np.arange(n)), ops.full((n,), 1, dtype))


def add(a: Entries, b: Entries) -> Entries:
    pairs = (a.pattern.rows, b.pattern.rows), (a.pattern.columns, b.pattern.columns)
    pattern = Pattern(a.pattern.shape, *map(np.concatenate, pairs))
    return Entries(pattern, ops.concatenate([a.values, b.values], 0))


def multiply(a: Entries, b: Entries) -> Entries:
    a, b = a.canonical(), b.canonical()
    keys, left, right = np.intersect1d(a.pattern.keys, b.pattern.keys, True, True)
    return _products(a, left, b, right, Pattern.of_keys(a.pattern.shape, keys))


def matmul(a: Entries, b: Entries) -> Entries:
    """One entry for each term."""
    order = np.argsort(b.pattern.rows, kind="stable")
    lengths = np.bincount(b.pattern.rows, minlength=b.pattern.shape[0])
    counts, starts = (x[a.pattern.columns] for x in (lengths, np.cumsum(lengths) - lengths))
    left = np.repeat(np.arange(len(counts)), counts)
    right = order[np.arange(len(left)) + (starts + counts - np.cumsum(counts))[left]]
    shape = a.pattern.shape[0], b.pattern.shape[1]
    pattern = Pattern(shape, a.pattern.rows[left], b.pattern.columns[right])
    return _products(a, left, b, right, pattern)


def kron(a: Entries, b: Entries) -> Entries:
    first, second = a.pattern, b.pattern
    left, right = np.divmod(np.arange(len(first) * len(second)), max(len(second), 1))
    height, width = second.shape
    rows = first.rows[left].astype(INDEX) * height + second.rows[right]
    columns = first.columns[left].astype(INDEX) * width + second.columns[right]
    shape = first.shape[0] * height, first.shape[1] * width
    return _products(a, left, b, right, Pattern(shape, rows, columns))


def _products(a: Entries, left: Array, b: Entries, right: Array, pattern: Pattern) -> Entries:
    return Entries(pattern, ops.apply("multiply", taken(a.values, left), taken(b.values, right)))


class Numbering:
    """Traces a function of SciPy's that only moves values, by running it on their numbers."""

    def __init__(self) -> None:
        self._parts: list[Value] = []
        self._sources: list[tuple[Array, Any]] = []

    def dense(self, x: Value) -> Array:
        start = 1 + sum(part.size for part in self._parts)
        self._parts.append(ops.reshape(x, (x.size,)))
        return np.arange(start, start + x.size, dtype=float).reshape(x.shape)

    def note_source(self, numbers: Array, source: Any) -> None:
        """`numbers` are in the memory that stands for that of `source`."""
        self._sources.append((numbers, source))

    def sharing_with(self, result: Array) -> list[Any]:
        return [source for numbers, source in self._sources if np.may_share_memory(numbers, result)]

    def values(self, numbers: Any) -> Value:
        """0 stands for zero."""
        dtype = np.result_type(*[x.dtype for x in self._parts])
        whole = ops.concatenate([ops.convert(x, dtype) for x in self._parts], 0)
        places = np.asarray(numbers).astype(INDEX) - 1
        return ops.reshape(taken(whole, places.ravel()), places.shape)

    def entries(self, matrix: Any) -> Entries:
        found = matrix.tocoo()
        stored = found.data != 0
        pattern = Pattern(as_two_axes(found.shape), found.row[stored], found.col[stored])
        return Entries(pattern, self.values(found.data[stored]))
