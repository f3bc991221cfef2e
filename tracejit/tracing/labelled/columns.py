"""One array of a labelled object: as data, as traced values, or as both while the two agree."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.ir import Value
from tracejit.ops.primitive import DTYPE_CODES
from tracejit.tracing.array import ArrayTracer, as_array
from tracejit.tracing.array.cells import clock
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.core.state import Trace, TracePart, current_trace
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.data import Datum

_shape = operator.attrgetter("shape")


class Unfit(Exception):
    """A rule does not apply. The text, if any, says to what: "with `method=`"."""


def holds(condition: Any) -> bool:
    """What a traced bool is, under a guard."""
    return bool(as_array(condition).concrete())


def usually(condition: Any) -> bool:
    """`holds`, for one that is nearly always true, and so may be assumed in a loop's body."""
    return current_trace().expect(as_array(condition).value)


class Ledger(TracePart):
    """
    origins     The datum that a traced value is known to equal.
    selections  For an index and a traced mask, the mask and the labels that it keeps, as data.
    captured    The user's objects.
    columns     Those that objects hold.
    unsplit     The objects that have not been taken apart into columns.
    views       Tracers that stand for another object's memory, and their first values.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.origins: dict[Value, Datum] = {}
        self.selections: dict[tuple[Datum, Value], tuple[Datum, Datum]] = {}
        self.captured: list[Datum] = []
        self.columns: dict[Column, None] = {}
        self.unsplit: dict[int, Datum] = {}
        self.views: list[tuple[ArrayTracer, Value, Any]] = []

    @classmethod
    def current(cls) -> Ledger:
        trace = current_trace()
        return trace.parts.get(cls) or cls(trace)

    def forbid_writes(self, tracer: ArrayTracer) -> ArrayTracer:
        self.views.append((tracer, tracer.cell.value, user_source()))
        return tracer

    def verify(self) -> None:
        """Refuse the writes that would have shown in another object, or outside the call."""
        inputs = Inputs.of(self.trace).by_cell.items()
        memory = [x.original for cell, x in inputs if cell.value is not x.value]
        sources = [source for x, value, source in self.views if x.cell.value is not value]
        written = [column for column in self.columns if column.is_written()]
        for column in written:
            readers = [x for x in self.columns if x is not column and column.outdates(x)]
            others = [x for reader in readers for x in reader.memory()]
            others += [x for whole in self.unsplit.values() for x in kinds.memory_of(whole.real)]
            sources += [column.source] * _overlap(column.memory(), others)
            memory += column.memory()
        for datum in self.captured if memory else ():
            if _overlap(memory, kinds.memory_of(datum.real)):
                refuse_write(datum.label, next((x.source for x in written), None))
        if sources:
            refuse(
                "writes into memory that two labelled or masked objects may share",
                "Write into a copy, which the `copy` method gives.",
                sources[0] or self.trace.builder.source,
            )


def refuse_write(label: str, source: Any = None) -> Any:
    refuse(
        f"changes `{label}`, which comes from outside the compiled function",
        "Change a copy of it, which its `copy` method gives, and return what you need.",
        source,
    )


def _overlap(first: Any, second: Any) -> bool:
    return any(np.shares_memory(a, b) for a in first for b in second)


def _type_of(array: Any) -> tuple[Any, bool]:
    numbers = kinds.numbers_in(array)
    is_numeric = type(numbers) is np.ndarray and numbers.dtype.char in DTYPE_CODES
    return numbers.dtype if is_numeric else None, kinds.is_nullable(array)


class Column:
    """`missing` is the mask of a nullable or a masked array. Other arrays have NaN for that.

    Its tracer is its memory, so a write into what `values` gave changes it. `probes` are real
    arrays that stood for it in a library's call: they show which columns NumPy would have shared.
    One that is a `view` of another, at some flat positions, passes its writes on to that one.
    `fresh` is when it last had its memory's contents, and `used` when it was last read.
    """

    def __init__(
        self,
        values: Any = None,
        missing: Any = None,
        data: Datum | None = None,
        is_held: bool = True,
    ) -> None:
        self._values = None if values is None else as_array(values)
        self._missing = None if missing is None else as_array(missing)
        self._data = self._loads = data
        self._first = self._state()
        self._read: Callable[[], ArrayTracer] | None = None
        self._is_replaced = False
        self.probes: list[Datum] = []
        self.source = None
        self.used: float = 0
        self.fresh = clock()
        self.view: tuple[Column, Callable[[], Any]] | None = None
        self._writes: list[int] = []
        self._known: list[Value] | None = None
        self.copy_of: Column | None = None
        if is_held:
            Ledger.current().columns[self] = None

    def retire(self) -> None:
        """No object holds it any more, so a write can show through it nowhere."""
        Ledger.current().columns.pop(self, None)

    @staticmethod
    def within(matrix: Column, position: int) -> Column:
        """A view, which is taken again at each use, since that may be in another subgraph."""
        column = Column(is_held=False)
        column._read = lambda: matrix.values()[:, position]
        column._state, column.lend = matrix._state, matrix.lend  # type: ignore[method-assign]
        column._first = matrix._state()
        column.probes = matrix.probes
        return column

    def _state(self) -> list[Value]:
        return [x.cell.value for x in (self._values, self._missing) if x is not None]

    def is_intact(self) -> bool:
        self.used = max(self.used, clock())
        return not self.is_written()

    def is_written(self) -> bool:
        return self._is_replaced or not all(map(operator.is_, self._state(), self._first))

    def lend(self) -> None:
        """The traced code gets its tracer, and may use that at any time."""
        self.used = math.inf

    def outdates(self, other: Column) -> bool:
        """Whether `other` may have been read after a write into this one that it did not see."""
        if not all(map(operator.is_, self._state(), self._known or self._first)):
            return other.used > self.fresh  # its tracer was written to, at no known time
        later = self._writes[bisect.bisect(self._writes, other.fresh) :]
        return bool(later) and other.used > later[0]

    def _is_current(self) -> bool:
        """Whether a view has seen every write into the columns that it is a view of."""
        base = self
        while base.view:
            base = base.view[0]
            if base.outdates(self):
                return False
        return True

    def memory(self) -> list[Any]:
        held = [*self.probes, *filter(None, [self._data])] if self._read is None else []
        return [x for datum in held for x in kinds.memory_of(datum.real)]

    @property
    def data(self) -> Datum | None:
        return self._data if self.is_intact() or self._is_replaced else None

    def equals(self, data: Datum) -> None:
        """Note another way to compute it, for work that has no rule."""
        if self._data is None and self._read is None:
            self._data = data

    @property
    def type(self) -> tuple[Any, bool]:
        """The dtype of its numbers, or None if it has none, and whether it has a mask."""
        if self._values is None and self._loads is not None:
            return self._loads.view(_type_of).pinned()
        return self.values().dtype, self._missing is not None

    @property
    def shape(self) -> tuple[int, ...]:
        if self._values is None and self._loads is not None:
            return self._loads.view(_shape).pinned()
        return self.values().shape

    @property
    def real_shape(self) -> tuple[int, ...]:
        """`shape`, where that follows from what is guarded already."""
        return self._loads.real.shape if self._loads else self.shape

    def values(self) -> Any:
        """What lies under a mask is arbitrary."""
        self.used = max(self.used, clock())
        if self._read:
            return self._read()
        if self._values is None:
            assert self._loads is not None
            dtype, is_nullable = _type_of(self._loads.real)
            if dtype is None or is_nullable:  # else the step checks the type of its input
                self._loads.view(_type_of).pinned()
            if dtype is None:
                raise Unfit(f"beside a column of dtype {self._loads.real.dtype}")
            numbers = self._loads.view(kinds.numbers_in) if is_nullable else self._loads
            self._values = numbers.tracer()
            self._missing = self._loads.view(kinds.mask_of).tracer() if is_nullable else None
            self._first = self._state()
        return self._values

    @property
    def missing(self) -> Any:
        self.values()
        return self._missing

    def absent(self) -> Any:
        """Where it has no value, or None if its dtype cannot say that."""
        values = self.values()
        if self._missing is not None:
            return self._missing
        return np.isnan(values) if values.dtype.kind in "fc" else None

    def filled(self, filler: Any = np.nan) -> Any:
        values = self.values()
        return values if self._missing is None else np.where(self._missing, filler, values)

    def copy(self) -> Column:
        data = self.data and Datum.of(operator.methodcaller("copy"), self.data)
        if self._values is None and self._loads is not None:
            column = Column(data=data)
            column._loads = self._loads
            return column
        return Column(self.values().copy(), _copied(self._missing), data)

    def overwrite(self, other: Column) -> None:
        """In place. The two have one type and one shape."""
        self.source = user_source()  # type: ignore[assignment]
        other.retire()
        if self.type[0] is None:
            self.probes += filter(None, [self._data])
            self._data, self._loads, self._is_replaced = other.data, other.data, True
            self._writes.append(clock())
            return
        is_known = all(map(operator.is_, self._state(), self._known or self._first))
        self.values()[...] = other.values()
        if self._missing is not None:
            self._missing[...] = other.missing
        if self.view and is_known and self._is_current() and not current_trace().speculative:
            base, positions = self.view
            flat = base.values().flatten()
            flat[positions()] = other.values()
            base.overwrite(Column(flat.reshape(base.shape)))
            self.probes += filter(None, [self._data])
            self._data, self._first, self.fresh = None, self._state(), clock()
        elif is_known:
            self._writes.append(clock())
            self._known = self._state()


class Cells(Column):
    """An array of objects, some of which are traced, as a row of text and numbers is."""

    def __init__(self, items: Any) -> None:
        super().__init__(is_held=False)
        self.items = items

    type = property(lambda self: (None, False))
    shape = property(lambda self: (len(self.items),))

    def values(self) -> Any:
        raise Unfit("on a row that mixes numbers with other things")

    def copy(self) -> Column:
        return self


def _copied(mask: Any) -> Any:
    return None if mask is None else mask.copy()
