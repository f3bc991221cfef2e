"""The tracer of a sparse matrix or array, in any format.

Each method is first tried on real matrices with no entries. That raises SciPy's own errors, and
gives the result's class, shape and dtype. `arithmetic` and `selection` add their methods to it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from tracejit import ops
from tracejit.ir import Builder, Value, current_builder
from tracejit.ops.primitive import Array
from tracejit.ops.sparse import Pattern
from tracejit.rules.scipy.sparse.dense import MatrixTracer, dense_like
from tracejit.rules.scipy.sparse.entries import Entries, Numbering, as_two_axes
from tracejit.rules.scipy.sparse.storage import Storage
from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call, static, to_value
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of

_SEEDS = itertools.count()
FORMATS = "bsr", "coo", "csc", "csr", "dia", "dok", "lil"
WITH_DATA = "coo", "csc", "csr"
_ELEMENTWISE = """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin
sinh sqrt tan tanh trunc""".split()  # noqa: SIM905


def is_sparse(x: Any) -> bool:
    return isinstance(x, sparse.sparray | sparse.spmatrix)


def lifted(x: Any) -> SparseTracer:
    """A sparse tracer, from one or from the proxy of a real matrix, whose pattern it guards."""
    if type(x) is SparseTracer:
        return x
    kind, shape = x.__class__, static(tuple(x.shape))
    if len(shape) > 2:
        refuse("uses a sparse array of more than two axes", "Reshape it to two.")
    if x.format not in WITH_DATA:
        x = LibraryCalls.current().really_call(original_of(x).tocoo, x, (), {})
    if x.format == "coo":
        pattern = Pattern(as_two_axes(shape), static(x.row), static(x.col))
    else:
        pattern = compressed(x.format, shape, static(x.indices), static(x.indptr))
    data = as_array(x.data)
    data = data if len(data) == len(pattern) else data[: len(pattern)]
    return SparseTracer(kind, shape, Storage(pattern, data, is_exact=True))


def compressed(form: str, shape: tuple[int, ...], indices: Array, starts: Array) -> Pattern:
    places = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices[: starts[-1]]
    return Pattern(as_two_axes(shape), *places[:: 1 if form == "csr" else -1])


def made_like(entries: Entries, like: Any, is_exact: bool = False) -> SparseTracer:
    """A new matrix with the class, the shape and the dtype of a real one.

    If that has the same entries, it gives their order too.
    """
    entries, ordered = entries.astype(like.dtype), None
    if like.format in WITH_DATA and like.nnz:
        places = like.tocoo()
        ordered = entries.in_order(Pattern(entries.pattern.shape, places.row, places.col))
    if ordered:
        entries = ordered
    elif like.format == "csc":
        entries = entries.transposed.canonical().transposed
    elif like.format != "coo" or not is_exact:
        entries = entries.canonical()
    storage = Storage(entries.pattern, ArrayTracer(entries.values), is_exact)
    return SparseTracer(type(like), like.shape, storage)


def example_of(x: Any) -> Any:
    """A real operand of the same kind, which holds ones or nothing."""
    if is_sparse(x):
        return lifted(x).example
    if type(x) is MatrixTracer:
        return np.ones(x.shape, x.dtype).view(np.matrix)
    if isinstance(x, Tracer) and not x.shape:
        return x._from_concrete(np.ones((), x.dtype))
    return x if np.isscalar(x) else np.ones((y := as_array(x)).shape, y.dtype)


def entries_of(x: Any) -> Entries:
    return lifted(x).entries if is_sparse(x) else Entries.of_dense(dense_value(x))


def dense_value(x: Any, dtype: Any = None) -> Value:
    return to_value(x.A if type(x) is MatrixTracer else x, dtype)


def moved(function: Callable[[Numbering], Any]) -> Any:
    """What SciPy gives, in a `function` that only moves the values that it has numbered."""
    numbering = Numbering()
    found = function(numbering)
    if is_sparse(found):
        entries = numbering.entries(found)
        like = found.copy()
        if found.format in WITH_DATA:
            like.data = np.ones(like.data.shape, entries.values.dtype)  # `astype` would sort it
        else:
            like = type(found)(found.shape, dtype=entries.values.dtype)
        result, memory = made_like(entries, like), getattr(found, "data", None)
    else:
        values = numbering.values(found)
        result, memory = dense_like(values, found.astype(values.dtype)), found
    for source in numbering.sharing_with(memory) if type(memory) is np.ndarray else ():
        for first, second in ((result, source), (source, result)):
            if type(first) is SparseTracer:
                other: Any = second._storage.data if is_sparse(second) else second
                first._storage.share_with(other)
    return result


def numbered_array(x: Any, numbering: Numbering) -> Any:
    numbers = numbering.dense(dense_value(x))
    if type(x) is ArrayTracer:
        numbering.note_source(numbers, x)
    return numbers[()]


def real_matrix(kind: type, shape: tuple[int, ...], layout: _Layout, data: Array) -> Any:
    if layout.indexing:
        return kind((data, *map(np.copy, layout.indexing)), shape)
    places = (layout.pattern.rows.copy(), layout.pattern.columns.copy())[-len(shape) :]
    return kind(sparse.coo_array((data, places), shape))


class _Layout:
    """A pattern, and for a compressed format its `indices` and `indptr`."""

    def __init__(self, pattern: Pattern, form: str) -> None:
        self.pattern, self.indexing = pattern, list[Array]()
        dtype = np.int32 if max(len(pattern), *pattern.shape) < 2**31 else np.int64
        if form in ("csr", "csc"):
            own = pattern if form == "csr" else pattern.transposed
            starts = np.searchsorted(own.rows, np.arange(own.shape[0] + 1))
            self.indexing = [own.columns.astype(dtype), starts.astype(dtype)]


class SparseTracer(Compound):
    def __init__(self, kind: type, shape: tuple[int, ...], storage: Storage) -> None:
        self._kind, self.shape, self._storage = kind, tuple(shape), storage
        self._home: Builder | None = current_builder()
        self._example: Any = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind

    format = property(lambda self: self._kind._format)
    dtype = property(lambda self: self._storage.data.dtype)
    ndim = property(lambda self: len(self.shape))

    @property
    def example(self) -> Any:
        if self._example is None or self._example.dtype != self.dtype:
            self._example = self._kind(self.shape, dtype=self.dtype)
        return self._example

    @property
    def entries(self) -> Entries:
        """In the order of `data`."""
        if not self._storage.is_settled:
            settled = made_like(self._storage.entries(), self.example)._storage
            if not self._may_change():
                return settled.entries()
            self._storage = settled
        return self._storage.entries()

    def held(self) -> Sequence[Any]:
        return self._storage.held

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        entries = self.entries
        data = self._storage.data if self._storage.is_settled else ArrayTracer(entries.values)
        layout = _Layout(entries.pattern, self.format)
        return functools.partial(real_matrix, self._kind, self.shape, layout), [data]

    def numbered(self, numbering: Numbering) -> Any:
        entries = self._summed().entries
        matrix = self._real(entries.pattern, numbering.dense(entries.values))
        if self.format in (*WITH_DATA, "dia"):
            numbering.note_source(matrix.data, self)
        return matrix

    def patterned(self) -> Any:
        """A real one with these entries, whose values do not cancel with another's."""
        pattern = self.entries.pattern
        values = np.random.default_rng(next(_SEEDS)).uniform(1, 100, len(pattern))
        return self._real(pattern, values.astype(self.dtype))

    def _real(self, pattern: Pattern, data: Array) -> Any:
        return real_matrix(self._kind, self.shape, _Layout(pattern, self.format), data)

    def note_sorting(self) -> None:
        """A solver has sorted SciPy's in place. That shows only in `data` and its indices."""
        own = self.entries.pattern
        keys = (own.transposed if self.format == "csc" else own).keys
        self._storage.has_unknown_order |= bool((np.diff(keys) <= 0).any())

    def with_values(self, values: Value, like: Any = None) -> SparseTracer:
        """A copy with other values, in the same order."""
        storage = Storage(self.entries.pattern, ArrayTracer(values), self._storage.is_exact)
        other = SparseTracer(self._kind, self.shape, storage)
        return other if like is None or type(like) is self._kind else other.converted(like)

    def sharing_as(self, kind: type) -> SparseTracer:
        """Another object, which has the same `data` if it has any."""
        other = self.copy()
        if self.format in WITH_DATA and self._storage.is_settled:
            other._storage = Storage(
                self.entries.pattern, self._storage.data, self._storage.is_exact
            )
        other._kind = kind
        return other

    def must_live_in(self, home: Builder | None) -> None:
        """It is about to take the place of a real matrix, which was made in this builder."""
        self._home = home
        self._change(self._storage)

    def converted(self, like: Any) -> SparseTracer:
        is_exact = self._storage.is_exact and {self.format, like.format} <= set(WITH_DATA)
        if self.format in ("csr", "csc") and like.format in (self.format, "coo"):
            return self.with_values(ops.convert(self.entries.values, like.dtype)).sharing_as(
                type(like)
            )
        return made_like(self.entries, like, is_exact)

    # What is stored

    def _stored(self, name: str, formats: Sequence[str] = FORMATS) -> Entries:
        if self.format not in formats:
            getattr(self.example, name)
            self._refuse(f"`{name}` of a traced {self.format} matrix", "Convert it with tocsr().")
        entries = self.entries
        if self._storage.has_unknown_order and name != "nnz":
            self._refuse(
                f"`{name}` of a traced sparse matrix that a solver has sorted",
                "Call its sum_duplicates() before the solve.",
            )
        if not self._storage.is_exact:
            is_full = call(np.all, ArrayTracer(entries.values) != 0)
            if not current_trace().expect(is_full.value):
                self._refuse(
                    f"`{name}` of a traced sparse matrix with a computed zero, which SciPy may drop"
                    " along with its derivative",
                    "Keep the values in an array of your own, or use toarray().",
                )
        return entries

    @property
    def data(self) -> ArrayTracer:
        self._stored("data", WITH_DATA)
        return self._storage.data

    @data.setter
    def data(self, new: Any) -> None:
        if new is not self.data:
            self._change(Storage(self.entries.pattern, as_array(new), is_exact=True))

    def _index(self, name: str, formats: Sequence[str]) -> Any:
        pattern = self._stored(name, formats).pattern
        found = getattr(self._real(pattern, np.ones(len(pattern))), name)
        arrays = [ArrayTracer(ops.constant(x), writable=False) for x in np.atleast_2d(found)]
        return tuple(arrays) if name == "coords" else arrays[0]

    indices = property(lambda self: self._index("indices", ["csr", "csc"]))
    indptr = property(lambda self: self._index("indptr", ["csr", "csc"]))
    row = property(lambda self: self._index("row", ["coo"]))
    col = property(lambda self: self._index("col", ["coo"]))
    coords = property(lambda self: self._index("coords", ["coo"]))
    nnz = size = property(lambda self: len(self._stored("nnz").pattern))

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> SparseTracer:
        like = self.example.asformat(format)
        if like.format == self.format:
            return self.copy() if copy else self
        return self.converted(like) if copy else self.as_view(like)

    def as_view(self, like: Any) -> SparseTracer:
        """In another format, with the same `data` where SciPy need not copy that."""
        if (self.format, like.format) not in (("csr", "coo"), ("csc", "coo")):
            return self.converted(like)
        return self.sharing_as(type(like))

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> SparseTracer:
        dtype = self.example.astype(original_of(dtype), casting).dtype
        if dtype == self.dtype:
            return self.copy() if copy else self
        whole = self._summed()
        return whole.with_values(ops.convert(whole.entries.values, dtype))

    def copy(self) -> SparseTracer:
        return self.with_values(self.entries.values)

    def __deepcopy__(self, memo: Any) -> SparseTracer:
        return self.copy()

    def toarray(self, order: Any = None) -> Any:
        array = ArrayTracer(ops.reshape(self.entries.dense(), self.shape))
        order = order or ("F" if self.format == "csc" else "C")
        return call(np.asfortranarray, array) if order == "F" else array

    def todense(self) -> Any:
        is_matrix = isinstance(self, sparse.spmatrix)
        return MatrixTracer(self.toarray()) if is_matrix else self.toarray()

    def transpose(self, axes: Any = None, copy: bool = False) -> SparseTracer:
        like, entries = self.example.transpose(static(axes)), self.entries
        if self.ndim == 1:
            return self.copy() if copy else self
        if self.format not in WITH_DATA or not self._storage.is_settled:
            return made_like(entries.transposed, like)
        data = ArrayTracer(entries.values) if copy else self._storage.data
        storage = Storage(entries.pattern.transposed, data, self._storage.is_exact)
        return SparseTracer(type(like), like.shape, storage)

    T = property(transpose)

    def _has_duplicates(self) -> bool:
        if self.format not in WITH_DATA or not self._storage.is_exact:
            return False
        return len(np.unique(keys := self._storage.pattern.keys)) < len(keys)

    def _summed(self) -> SparseTracer:
        if len(np.unique(keys := self.entries.pattern.keys)) == len(keys):
            return self
        return made_like(self.entries.canonical(), self.example, self._storage.is_exact)

    def _mapped(self, function: Any, *others: Any) -> SparseTracer:
        whole = self._summed()
        return whole.with_values(call(function, ArrayTracer(whole.entries.values), *others).value)

    # Changes in place

    def _may_change(self) -> bool:
        """Nothing could undo a change of its pattern, at the end of a branch or a loop's body."""
        return not current_trace().speculative or self._home is current_builder()

    def _change(self, storage: Storage) -> None:
        if not self._may_change():
            refuse(
                "changes the pattern of a sparse matrix in code that may run any number of times",
                "Collect rows, columns and values, and build the matrix from them.",
            )
        self._storage = storage

    def sum_duplicates(self) -> None:
        entries = self.entries
        ordered = made_like(entries.canonical(), self.example, self._storage.is_exact)
        if not np.array_equal(ordered.entries.pattern.keys, entries.pattern.keys):
            self._change(ordered._storage)

    def sort_indices(self) -> None:
        if self._has_duplicates():
            self._refuse("`sort_indices` of a traced matrix with duplicates", "Sum them first.")
        self.sum_duplicates()

    def eliminate_zeros(self) -> None:
        self.entries  # noqa: B018
        self._storage.is_exact = False

    def _refuse(self, what: str, remedy: str) -> NoReturn:
        refuse(f"uses {what}", remedy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._kind, name):
            raise AttributeError(f"'{self._kind.__name__}' object has no attribute '{name}'")
        if name.removeprefix("to") in FORMATS:
            copies = name == "tocoo" and self.format in ("csr", "csc")
            return lambda copy=copies: self.asformat(name[2:], copy)
        if name in _ELEMENTWISE:
            return functools.partial(self._mapped, getattr(np, name))
        self._refuse(f"`{name}` of a traced sparse matrix", "Compute it from `data`, or toarray().")

    def _is_no_array(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse(
            "a traced sparse matrix as a dense array, or compares it",
            "Use its own methods and operators, or toarray().",
        )

    __array__ = __iter__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _is_no_array
    __eq__ = __ne__ = __str__ = __copy__ = _is_no_array


def extends_tracer(methods: type) -> type:
    for name, member in vars(methods).items():
        if hasattr(member, "__get__") and name not in ("__dict__", "__weakref__"):
            setattr(SparseTracer, name, member)
    return methods
