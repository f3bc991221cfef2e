"""The memory of a traced array: a cell that holds its current value, shared by all of its views.

IR values never change, so a write stores a new value in the cell. Writes can be recorded, which
lets the arm of a branch be traced and then undone.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracejit.ir import Value

clock = itertools.count().__next__  # orders the making of cells
_journals: ContextVar[tuple[tuple[int, dict["Cell", Value]], ...]] = ContextVar(
    "tracejit_journals", default=()
)


class Cell:
    """`is_byte_swapped` marks an argument that NumPy would copy even to convert to its dtype.

    One that `is_input` was there all along, however late the code first reads it.
    `on_write` is called before a write, and `on_alias_shown` before that or anything else that
    would tell whether two arrays are one.
    """

    __slots__ = ("born", "is_byte_swapped", "is_input", "on_alias_shown", "on_write", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        self.born = clock()
        self.is_byte_swapped = self.is_input = False
        self.on_write: Callable[[Cell], None] | None = None
        self.on_alias_shown: Callable[[Cell], None] | None = None

    def store(self, value: Value) -> None:
        for opened, journal in _journals.get():
            if self.born < opened or self.is_input:
                journal.setdefault(self, self.value)
        self.value = value


def is_new(cell: Cell) -> bool:
    """Whether it was made since the innermost recording of writes began."""
    journals = _journals.get()
    return bool(journals) and cell.born > journals[-1][0] and not cell.is_input


@contextmanager
def recorded_writes() -> Iterator[dict[Cell, Value]]:
    """Collect each older cell that the block writes to, with the value that it had before."""
    journal: dict[Cell, Value] = {}
    token = _journals.set((*_journals.get(), (clock(), journal)))
    try:
        yield journal
    finally:
        _journals.reset(token)
