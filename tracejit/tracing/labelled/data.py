"""Objects that the script can compute before the graph runs, and so need no tracing.

A `Datum` is one of the user's objects, or a pure function of other data. It is lazy twice over:
the function runs while tracing only if `real` is read, and the script repeats it only if `code` is
asked for. So labels that nothing looks at cost a warm call nothing, and may change freely.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.array.layout import layout_of
from tracejit.tracing.array.tracer import ArrayTracer
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import outside_trace
from tracejit.tracing.labelled.snapshots import Changeable, Memo, Pin, Snapshot

_UNKNOWN: Any = object()


class Opening(NamedTuple):
    """How to get from an object to its `loc`, or to `groupby(*args, **kwargs)[selection]`."""

    name: str
    args: Any
    kwargs: Any
    selection: Any

    def open(self, owner: Any) -> Any:
        opened = getattr(owner, self.name)
        opened = opened if self.args is None else opened(*self.args, **self.kwargs)
        return opened if self.selection is None else opened[self.selection]


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """`item` with `function` applied to all in it that is not a plain container."""
    cls = type(item)
    if cls in (tuple, list):
        return cls([mapped(function, part) for part in item])
    if cls is Opening:
        return Opening(*mapped(function, tuple(item)))
    if cls is dict:
        return {key: mapped(function, part) for key, part in item.items()}
    if cls is slice:
        return slice(*mapped(function, (item.start, item.stop, item.step)))
    return function(item)


def leaves(item: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, item)
    return found


class _Hole(int):
    """In the arguments of a `_Step`, the place of the datum with this number."""


class _Step:
    """A call with holes for its data. The script keeps it, so it holds nothing of the trace."""

    def __init__(self, function: Any, arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self, *data: Any) -> Any:
        args, kwargs = mapped(lambda x: data[x] if type(x) is _Hole else x, self._arguments)
        return self._function(*args, **kwargs)


class Datum:
    """One that `is_live` is the user's or shows their memory, so it may change in place.

    One that `is_fixed` is the same on every call.
    """

    def __init__(self, real: Any = _UNKNOWN, place: Place | None = None) -> None:
        self._real, self._code = real, place and place.code
        self.is_live, self.is_fixed = place is not None, place is None
        self.label, self.role = (place.label, place.role) if place else ("", Role.CAPTURED)
        self._step: Any = None
        self._sources: list[Datum] = []
        self._views: dict[Any, Datum] = {}
        self._stable: str | None = None
        self._input: ArrayTracer | None = None
        self._is_pinned = self.is_deferred = False
        self._make: Callable[[], Datum] | None = None

    @staticmethod
    def of(function: Any, /, *args: Any, **kwargs: Any) -> Datum:
        """The arguments may hold data, at any depth."""
        datum, holes = Datum(), itertools.count()
        sources = datum._sources = [x for x in leaves((args, kwargs)) if type(x) is Datum]
        arguments = mapped(lambda x: _Hole(next(holes)) if type(x) is Datum else x, (args, kwargs))
        datum._step = _Step(function, arguments)
        datum.is_fixed = all(x.is_fixed for x in sources)
        datum.label = next((x.label for x in sources if x.label), "")
        if any(x.role is Role.ARGUMENT for x in sources):
            datum.role = Role.ARGUMENT
        return datum

    @staticmethod
    def deferred(make: Callable[[], Datum]) -> Datum:
        """What `make()` gives, which adds a guard, and so is called only if there is need."""
        datum = Datum()
        datum.is_fixed, datum.is_deferred, datum._make = False, True, make
        return datum

    def view(self, function: Any, *args: Any) -> Datum:
        """`function(self, *args)`, which is cheap, and so is not worth a snapshot."""
        if (function, args) not in self._views:
            datum = self._views[function, args] = Datum.of(function, self, *args)
            if self.is_live:
                datum.is_live, datum._step = True, (function, args)
        return self._views[function, args]

    def joint(self, function: Any, other: Datum) -> Datum:
        """`function(self, other)`, which is computed once however often it is asked for."""
        if (function, other) not in self._views:
            self._views[function, other] = Datum.of(function, self, other)
        return self._views[function, other]

    @property
    def real(self) -> Any:
        """What it is in this call. To act on that needs a guard."""
        for datum in self._behind(lambda x: x._real is _UNKNOWN):
            datum._compute()
        return self._real

    def _compute(self) -> None:
        given = [x._real for x in self._sources]
        try:
            if self.is_live:
                self._real = self._step[0](*given, *self._step[1])
            else:
                self._real = outside_trace(self._step, *given)
        except Exception as error:  # the code may catch it, and the trace then holds for such calls
            if not (self.is_fixed or self.is_live):
                script = Capture.current().script
                test = functools.partial(_raises, type(error), self._step)
                script.require(script.call(Memo(test), *[x.stable() for x in self._sources]))
            raise

    def code(self) -> str:
        """Its name in the script."""
        script, _ = Capture.current().script, self.real
        for datum in self._behind(lambda x: x._code is None and not x.is_fixed):
            if datum.is_live:
                function, args = datum._step
                call = script.call(function, datum._sources[0].code(), *map(script.constant, args))
            else:
                call = script.call(Memo(datum._step), *[x.stable() for x in datum._sources])
            datum._code = script.read(call, datum._real)
        return self._code or script.constant(self._real)

    def stable(self) -> str:
        """The name of an equal object that never changes."""
        if self.is_live and self._stable is None:
            script = Capture.current().script
            self._stable = script.read(script.call(Snapshot(), self.code()), None)
        return self._stable or self.code()

    def pinned(self) -> Any:
        """`real`, under a guard on all that it holds."""
        real, script = self.real, Capture.current().script
        if self.is_fixed or self._is_pinned:
            return real
        self._is_pinned = True
        if is_constant(real) or isinstance(real, type):
            found, expected = self.code(), script.constant(real)
            script.require(f"({found} is {expected} or {script.call(same, found, expected)})")
            return real
        try:
            test = Pin(real)
        except Changeable:
            refuse(
                f"needs the contents of `{self.label}`, which holds objects that may change",
                "Keep numbers, text and dates in it, or pick out the columns that hold those.",
            )
        script.require(script.call(test if self.is_live else Memo(test), self.code()))
        return real

    def place(self, role: Role | None = None) -> Place:
        return Place(self.code(), self.label, role or self.role)

    def tracer(self) -> ArrayTracer:
        """Of an array of numbers. Each is a new one, and no write to it reaches the array."""
        if self._input is None:
            # The script works on snapshots, which may be laid out otherwise than the originals.
            read = self if self.is_live else Datum.of(_contiguous, self)
            self._input = Inputs.current().array(read.real, read.place())
        tracer = ArrayTracer(self._input.value, layout_of(self.real))
        tracer.cell.is_input = True
        return tracer

    def _behind(self, is_wanted: Callable[[Datum], bool]) -> list[Datum]:
        """Those that are wanted, sources first. A loop may have made the chain very long."""
        found: dict[Datum, None] = {}
        pending = [self] if is_wanted(self) else []
        while pending:
            top = pending[-1]
            if top._make:
                top._sources, top._make = [top._make()], None
                top._step = _Step(_same, ((_Hole(0),), {}))
            if missing := [x for x in top._sources if x not in found and is_wanted(x)]:
                pending += missing
            else:
                found[pending.pop()] = None
        return list(found)


def _contiguous(array: Any) -> Any:
    """Anything but an array is left for the step to turn down."""
    return np.array(array, order="C") if type(array) is np.ndarray else array


def _same(item: Any) -> Any:
    return item


def _raises(kind: type, step: _Step, *data: Any) -> bool:
    try:
        step(*data)
    except Exception as error:
        return type(error) is kind
    return False
