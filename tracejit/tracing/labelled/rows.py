"""`itertuples` and `iterrows`. A long loop over either is traced once, unless it reads text."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tracejit.tracing.array import to_number
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.array.tracer import PYTHON_TYPES
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.alignment import labels, shape_of
from tracejit.tracing.labelled.columns import Cells, Column
from tracejit.tracing.labelled.conversions import python_numbers
from tracejit.tracing.labelled.data import Datum
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.operations import mirrored, rule
from tracejit.tracing.labelled.stand_in import StandIn, series

Reader = Callable[[Any], Any]  # from the position of a row, which may be a loop's counter


def cells(column: Column) -> list[Any]:
    if column.data and (column.type[0] is None or column.type[1]):
        return mirrored(Datum.of(_listed, column.data))
    return python_numbers(column)


def _listed(array: Any) -> list[Any]:
    return list(kinds.pandas().Series(array))


def _reader(column: Column) -> Reader:
    dtype, has_mask = column.type
    if dtype is None or has_mask:
        listed = functools.cache(functools.partial(cells, column.copy()))
        return lambda position: listed()[position]
    values, cls = column.values(), PYTHON_TYPES.get(dtype.kind, int)
    return lambda position: to_number(values[position], cls)


def _label_reader(frame: StandIn) -> Reader:
    """A label is as likely to be a key as a number, so only a counter's is traced."""
    index = labels(frame, 0)
    listed = functools.cache(lambda: index.view(list).pinned())
    numbers = Column(data=index.view(kinds.array_of, 0), is_held=False)

    def read(position: Any) -> Any:
        is_traced = type(position) is not int and numbers.type[0] is not None
        return _reader(numbers)(position) if is_traced else listed()[position]

    return read


class Rows(Labelled):
    """An iterator. After a loop that was traced once, it cannot tell how far it has come."""

    def __init__(self, count: int, read: Reader) -> None:
        self._count, self._read = count, read
        self._next: int | None = 0

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> Any:
        if self._next is None:
            self.recipe()
        if self._next == self._count:
            raise StopIteration
        self._next += 1
        return self._read(self._next - 1)

    def indexed(self) -> tuple[int, Reader, Callable[[], Any]] | None:
        def read(position: Any) -> Any:
            self._next = None
            return self._read(position)

        def again() -> Rows:
            self._next = 0
            return self

        return (self._count, read, again) if self._next == 0 else None

    def recipe(self) -> NoReturn:
        refuse("keeps an iterator over the rows of a DataFrame", "Make a list of the rows.")


class _Row(Sequence[Any]):
    """Reads only the cells that are asked for."""

    def __init__(self, readers: Sequence[Reader], position: Any, cls: Any = tuple) -> None:
        self._readers, self._position, self._class = readers, position, cls

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return tuple(read(self._position) for read in self._readers[key])
        return self._readers[key](self._position)

    def __getattr__(self, name: str) -> Any:
        fields = getattr(self._class, "_fields", ())
        if name in fields:
            return self[fields.index(name)]
        return getattr(tuple.__new__(self._class, self), name)

    def _refuse(self, *_: Any) -> NoReturn:
        refuse("uses a whole row in a loop that is traced once", "Use its fields.")

    __eq__ = __hash__ = __repr__ = __format__ = _refuse
    __class__ = property(lambda self: self._class)


@rule(Kind.FRAME, "itertuples", first=True)
def _tuples(this: StandIn, index: bool = True, name: Any = "Pandas") -> Any:
    fields, readers = list(labels(this, 1).pinned()), list(map(_reader, this._parts.columns))
    if index:
        fields, readers = ["Index", *fields], [_label_reader(this), *readers]
    cls = tuple if name is None else collections.namedtuple(name, fields, rename=True)

    def read(position: Any) -> Any:
        row = _Row(readers, position, cls)
        return tuple.__new__(cls, row) if type(position) is int else row

    return Rows(shape_of(this)[0], read)


@rule(Kind.FRAME, "iterrows", first=True)
def _series(this: StandIn) -> Any:
    header, label = Datum(labels(this, 1).pinned()), _label_reader(this)
    types = {column.type for column in this._parts.stored}
    is_numeric = all(x is not None and x.kind != "b" and not has_mask for x, has_mask in types)
    matrix = this._dense().values() if is_numeric else None
    readers = [] if is_numeric else list(map(_reader, this._parts.columns))

    def read(position: Any) -> Any:
        row = Cells(_Row(readers, position)) if matrix is None else Column(matrix[position].copy())
        name = Datum.deferred(lambda: Datum(label(int(position))))
        return label(position), series(header, name, row)

    return Rows(shape_of(this)[0], read)
