"""Real arrays that code outside the trace took from tracers, by way of `__array__`.

NumPy would have handed over the array itself, but this is a copy. That is the same only if the
code does not write into it, and has let go of it by the time that the tracer is written to.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tracejit.ops.primitive import Array
from tracejit.tracing.array.cells import Cell
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.core.state import Trace, TracePart


class _Loan:
    def __init__(self, cell: Cell, memory: Array, lent: Array) -> None:
        self.source, self._cell, self._value = user_source(), cell, cell.value
        self._memory: Array | None = memory
        self._contents, self._is_broken = memory.tobytes(), False
        self._lent = weakref.ref(lent, self._end)

    def is_broken(self) -> bool:
        self._end(self._lent)
        return self._is_broken

    def _end(self, _: Any) -> None:
        if self._memory is not None:
            is_stale = self._cell.value is not self._value
            self._is_broken = is_stale or self._memory.tobytes() != self._contents
            self._memory, self._contents = None, b""


class Loans(TracePart):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._loans: list[_Loan] = []

    def lend(self, cell: Cell, memory: Array) -> Array:
        """`memory` is a copy of the contents of an array in `cell`."""
        lent = np.asarray(memory.data)  # its views keep it alive, as its base is no array
        self._loans.append(_Loan(cell, memory, lent))
        return lent

    def verify(self) -> None:
        """At the end of the trace, since these writes may come at any time."""
        for loan in self._loans:
            if loan.is_broken():
                refuse(
                    "shares an array with code that tracejit cannot trace, and one of the two"
                    " writes into it",
                    "Give that code a copy, and use what it returns.",
                    loan.source,
                )
