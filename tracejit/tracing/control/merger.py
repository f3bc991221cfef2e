"""What one trace knows of the branches that it merged, and how it gives up on one.

Two things cannot be judged at the branch itself. A variable whose arms disagree is deleted, which
is right unless it is read later. An array that is one of two others gets memory of its own, which
is right unless one of them is written later. Either mistake makes the trace start again.
"""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Source, Value
from tracejit.ops.elementwise import Convert
from tracejit.ops.primitive import operands, producer
from tracejit.tracing.array import ArrayTracer, Cell, Flavour, Tracer, flavour_of, result_type, wrap
from tracejit.tracing.array.layout import Strides, common_layout, is_contiguous
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.core.state import Trace, TracePart

_NUMBERS = (Tracer, int, float, complex, np.number, np.bool_)
_WIDE = frozenset(map(np.dtype, (bool, np.int64, np.float64, np.complex128)))


class Kind(NamedTuple):
    """All that code can tell of a tracer but its contents."""

    type: ArrayType
    flavour: Flavour
    layout: Strides = None
    writable: bool = True

    def wrap(self, value: Value) -> Any:
        if self.flavour is Flavour.ARRAY:
            return ArrayTracer(value, self.layout, self.writable)
        return wrap(value, self.flavour)


class _Watch(NamedTuple):
    """Cells that must keep these values for as long as `source` is alive."""

    site: Source
    cells: list[tuple[Cell, Value]]
    source: Any

    def is_broken(self) -> bool:
        return any(cell.value is not value for cell, value in self.cells)


class Merger(TracePart):
    """With `prefers_guards` it merges only where no guard could stand, as in a scan's body."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        hints = trace.hints
        # An error may be due to merging, and in a merged arm it would reach no handler.
        self.prefers_guards = hints.eager or hints.suspects_merging or None in hints.unmerged
        self.sites: set[Source] = set()
        self.loops: set[Source] = set()
        self.dropped: dict[str, Source] = {}
        self._widened: set[tuple[Source, np.dtype[Any]]] = set()
        self._maybe_python: set[Value] = set()
        self._watches: dict[int, _Watch] = {}

    @property
    def is_suspect(self) -> bool:
        """Whether an error might go away with less merging."""
        return bool(self.sites) and not self.prefers_guards

    def can_merge(self, site: Source) -> bool:
        is_allowed = not self.prefers_guards or self.trace.speculative > 0
        return is_allowed and site not in self.trace.hints.unmerged

    def give_up(self, site: Source | None, reason: str) -> NoReturn:
        unmerged = {**self.trace.hints.unmerged, site: reason}
        self.trace.retrace(f"{site} cannot be merged", unmerged=unmerged)

    def blame(self, error: BaseException, site: Source | None = None) -> None:
        """Start again if `error` may be due to merging: at `site`, or by a deleted variable."""
        if isinstance(error, NameError):
            for name, dropper in self.dropped.items():
                if repr(name) in str(error):
                    if dropper in self.loops and dropper not in self.trace.hints.peeled:
                        reason = f"the first pass of {dropper} defines `{name}`"
                        self.trace.retrace(reason, peeled=self.trace.hints.peeled | {dropper})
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
        if not self._widened:
            return
        made = [
            *self.trace.out_of_scope,
            *(x for node in self.trace.builder.nodes for x in node.outputs),
        ]
        # A Python number would have taken a narrow operand's dtype, where now that one is widened.
        widenings = {
            x.dtype for x in made if producer(x, Convert) and operands(x)[0].dtype not in _WIDE
        }
        is_inexact = any(dtype.kind in "fc" for dtype in widenings)
        reason = "it mixes a Python number and a wider type, which meet narrow dtypes differently"
        sites = [site for site, dtype in self._widened if is_inexact or dtype in widenings]
        if sites:
            self.give_up(sites[0], reason)

    def common_type(self, site: Source, a: Any, b: Any) -> Kind | None:
        """The type that holds either of two arrays or numbers, if one does."""
        if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS)):
            return None
        if self.trace.hints.compares_truth and bool in (a.__class__, b.__class__):
            return None
        first, second = kind_of(a), kind_of(b)
        if first == second:
            return first
        flavours = first.flavour, second.flavour
        if first.type == second.type and flavours == (Flavour.ARRAY, Flavour.ARRAY):
            reason = "its arrays lie differently in memory, and later code depends on that"
            observe = functools.partial(self.give_up, site, reason)
            layout = common_layout(first.type.shape, first.layout, second.layout, observe)
            # Flags show only in a later write, which `watch` rules out.
            return first._replace(layout=layout, writable=True)
        is_bool = [kind.type.dtype.kind == "b" for kind in (first, second)]
        if Flavour.ARRAY in flavours or Flavour.PYTHON not in flavours or is_bool[0] != is_bool[1]:
            return None
        # A sum that starts as 0 and becomes a float64 on one path only. In a loop, that is common
        # enough to be worth the one liberty: the number is a float64 on the other path as well.
        dtype = result_type(a, b)
        if not is_bool[0]:
            is_exact = all(isinstance(x, Tracer) or _fits(x, dtype) for x in (a, b))
            if not (self.trace.hints.in_loop and dtype in _WIDE and is_exact):
                return None
            self._widened.add((site, dtype))
        flavour = Flavour.SCALAR if Flavour.SCALAR in flavours else Flavour.PYTHON
        return Kind(ArrayType((), dtype), flavour)

    def guard_divisor(self, divisor: Any) -> None:
        """A division by zero raises for Python's numbers, and not for one that was widened."""
        if self._widened and not self.prefers_guards and isinstance(divisor, Tracer):
            flavour = divisor.flavour
            is_widened = flavour is Flavour.SCALAR and divisor.value in self._maybe_python
            if is_widened or flavour is Flavour.PYTHON:
                self.trace.locate()
                self.trace.assume(ops.apply("not_equal", divisor.value, 0))

    def watch(self, site: Source, merged: Sequence[Any], sources: Iterable[Sequence[Any]]) -> None:
        """Each of `sources` holds, for one path, the object that each of `merged` would be."""
        for objects in sources:
            self._maybe_python.update(
                m.value
                for m, x in zip(merged, objects, strict=True)
                if m.flavour is Flavour.SCALAR and self._may_be_python(x)
            )
            pairs = [
                (m, x) for m, x in zip(merged, objects, strict=True) if isinstance(x, ArrayTracer)
            ]
            cells = [x.cell for _, x in pairs]
            # A source that is itself merged may stand for an older array, which outlives it.
            watched = {watch.cells[0][0] for watch in list(self._watches.values())} if pairs else ()
            for array, source in pairs:
                lasting = kind_of(array) != kind_of(source)
                while source.parent is not None:
                    source = source.parent
                lasting |= cells.count(source.cell) > 1 or source.cell in watched
                self._add_watch(site, [array.cell, source.cell], None if lasting else source)

    def _may_be_python(self, x: Any) -> bool:
        flavour = flavour_of(x)
        if flavour is Flavour.SCALAR and isinstance(x, Tracer):
            return x.value in self._maybe_python
        return flavour is Flavour.PYTHON

    def _add_watch(self, site: Source, cells: list[Cell], source: ArrayTracer | None) -> None:
        watches, key = self._watches, object()

        def release(_: Any) -> None:
            if not watches[id(key)].is_broken():
                del watches[id(key)]

        reference = weakref.ref(source, release) if source is not None else None
        watches[id(key)] = _Watch(site, [(cell, cell.value) for cell in cells], (key, reference))


def kind_of(x: Any) -> Kind:
    if isinstance(x, ArrayTracer):
        layout = None if is_contiguous(x.shape, x.layout) else x.layout
        return Kind(ArrayType(x.shape, x.dtype), Flavour.ARRAY, layout, x.writable)
    return Kind(
        ArrayType((), x.dtype if isinstance(x, Tracer) else np.dtype(type(x))), flavour_of(x)
    )


def is_unchanged(a: Any, b: Any) -> bool:
    return a is b or (type(a) is not tuple and is_constant(a) and same(b, a))


def _fits(number: Any, dtype: np.dtype[Any]) -> bool:
    try:
        with np.errstate(over="ignore"):
            return bool(dtype.type(number).item() == number)
    except OverflowError:
        return False
