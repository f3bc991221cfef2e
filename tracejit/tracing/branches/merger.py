"""What one trace knows of the branches that it merged, and how it gives up on one.

Two things cannot be judged at the branch itself. A variable whose arms disagree is deleted, which
is right unless it is read later. An array that is one of two others gets memory of its own, which
is right unless one of them is written later. Either mistake makes the trace start again.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracejit.ir import ArrayType, Source, Value
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, Tracer, result_type
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.state import Trace
from tracejit.tracing.subgraphs import flavour_of
from tracejit.tracing.trees import Abstract

_NUMBERS = (Tracer, int, float, complex, np.number, np.bool_)
_NARROW = (np.dtype(np.float32), np.dtype(np.complex64))


class _Watch(NamedTuple):
    """Cells that must keep these values for as long as `source` is alive."""

    site: Source
    cells: list[tuple[Cell, Value]]
    source: Any

    def is_broken(self) -> bool:
        return any(cell.value is not value for cell, value in self.cells)


class Merger:
    """A cautious one merges only where no guard could stand: in the body of a scan or the like."""

    def __init__(self, trace: Trace, is_cautious: bool) -> None:
        self.trace, self.is_cautious = trace, is_cautious
        self.sites: set[Source] = set()
        self.loops: set[Source] = set()
        self.dropped: dict[str, Source] = {}
        self._widened: list[Source] = []
        self._watches: dict[int, _Watch] = {}

    @property
    def is_suspect(self) -> bool:
        """Whether an error might go away with less merging."""
        return bool(self.sites) and not self.is_cautious

    def can_merge(self, site: Source) -> bool:
        is_allowed = not self.is_cautious or self.trace.speculative > 0
        return is_allowed and site not in self.trace.hints.unmerged

    def give_up(self, site: Source | None, reason: str) -> NoReturn:
        self.trace.hints.unmerged[site] = reason
        self.trace.restart()

    def blame(self, error: BaseException, site: Source | None = None) -> None:
        """Start again if `error` may be due to merging: at `site`, or by a deleted variable."""
        if isinstance(error, NameError):
            for name, dropper in self.dropped.items():
                if repr(name) in str(error):
                    if dropper in self.loops and dropper not in self.trace.hints.peeled:
                        self.trace.hints.peeled.add(dropper)
                        self.trace.restart()
                    shown = "the result" if name == "__result__" else f"`{name}`"
                    self.give_up(dropper, f"its paths give {shown} different types or shapes")
        if site is not None:
            text = str(error).partition("\n")[0]
            self.give_up(site, f"tracing all of its paths raised {type(error).__name__}: {text}")

    def verify(self) -> None:
        """Judge, at the end of the trace, what could not be judged at each branch."""
        for watch in list(self._watches.values()):
            if watch.is_broken():
                self.give_up(watch.site, "it picks one of two arrays, and one is written to later")
        if self._widened:
            nodes = self.trace.builder.nodes
            values = [
                *self.trace.sealed,
                *self.trace.builder.inputs,
                *(x for n in nodes for x in n.outputs),
            ]
            if any(value.dtype in _NARROW for value in values):
                reason = "it mixes a Python number and a float64, which meet float32 differently"
                self.trace.hints.unmerged.update(dict.fromkeys(self._widened, reason))
                self.trace.restart()

    def common_type(self, site: Source, a: Any, b: Any) -> Abstract | None:
        """The type that holds either of two arrays or numbers, if one does."""
        if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS)):
            return None
        kinds = [abstract(a), abstract(b)]
        if self.trace.hints.compares_truth and bool in (a.__class__, b.__class__):
            return None
        if kinds[0] == kinds[1]:
            return kinds[0]
        flavours = [kind.flavour for kind in kinds]
        is_bool = [kind.type.dtype.kind == "b" for kind in kinds]
        if Flavour.ARRAY in flavours or Flavour.PYTHON not in flavours or is_bool[0] != is_bool[1]:
            return None
        # A sum that starts as 0 and becomes a float64 on one path only. In a loop, that is common
        # enough to be worth the one liberty: the number is a float64 on the other path as well.
        if not (self.trace.hints.in_loop or is_bool[0]):
            return None
        dtype, strong = result_type(a, b), Flavour.SCALAR in flavours
        for x, kind in zip((a, b), kinds, strict=True):
            is_exact = not isinstance(x, Tracer) and _fits(x, dtype)
            if (
                kind.type.dtype != dtype
                and not is_exact
                and dtype.name not in ("float64", "complex128")
            ):
                return None
        if strong and dtype.kind in "fc" and dtype not in _NARROW:
            self._widened.append(site)
        return Abstract(ArrayType((), dtype), Flavour.SCALAR if strong else Flavour.PYTHON)

    def watch(self, site: Source, merged: Sequence[Any], sources: Iterable[Sequence[Any]]) -> None:
        """Each of `sources` holds, for one path, the object that each of `merged` would be."""
        for objects in sources:
            pairs = [
                (m, x) for m, x in zip(merged, objects, strict=True) if isinstance(x, ArrayTracer)
            ]
            cells = [x.cell for _, x in pairs]
            # A source that is itself merged may stand for an older array, which outlives it.
            watched = {watch.cells[0][0] for watch in list(self._watches.values())} if pairs else ()
            for array, source in pairs:
                while source.parent is not None:
                    source = source.parent
                lasting = cells.count(source.cell) > 1 or source.cell in watched
                self._add_watch(site, [array.cell, source.cell], None if lasting else source)

    def _add_watch(self, site: Source, cells: list[Cell], source: ArrayTracer | None) -> None:
        watches, key = self._watches, object()

        def release(_: Any) -> None:
            if not watches[id(key)].is_broken():
                del watches[id(key)]

        reference = weakref.ref(source, release) if source is not None else None
        watches[id(key)] = _Watch(site, [(cell, cell.value) for cell in cells], (key, reference))


def abstract(x: Any) -> Abstract:
    if isinstance(x, Tracer):
        return Abstract(ArrayType(x.shape, x.dtype), x.flavour)
    return Abstract(ArrayType((), np.dtype(type(x))), flavour_of(x))


def is_unchanged(a: Any, b: Any) -> bool:
    return a is b or (type(a) is not tuple and is_constant(a) and same(b, a))


def _fits(number: Any, dtype: np.dtype[Any]) -> bool:
    try:
        with np.errstate(over="ignore"):
            return bool(dtype.type(number).item() == number)
    except OverflowError:
        return False
