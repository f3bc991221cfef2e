"""The settings that libraries read behind the function's back: contexts, options and the locale.

A trace that may have read one is guarded by what it was when the call began. What the function
itself then does to it follows from that.
"""

from __future__ import annotations

import datetime
import decimal
import locale
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tracejit.ops.traps import active_filters
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.state import TracePart

_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def calendar() -> Any:
    return time.tzname, time.timezone, locale.setlocale(locale.LC_TIME)


def error_filters() -> Any:
    """All the filters of warnings, if any makes a warning an error."""
    filters = active_filters()
    return list(filters) if any(entry[0] == "error" for entry in filters) else None


class Settings(TracePart):
    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture = capture
        reads = [np.get_printoptions, calendar, error_filters]
        reads += [sys.modules["scipy.fft"].get_workers] if "scipy.fft" in sys.modules else []
        self._at_start = {read: read() for read in reads}
        self._contexts: dict[int, _Context] = {}
        self._has_current = False

    def require(self, read: Callable[[], Any]) -> None:
        """Guard a setting. One that is not known here must be one that the function cannot set."""
        script = self._capture.script
        expected = self._at_start.setdefault(read, read())
        script.require(f"{script.call(read)} == {script.constant(expected)}")

    def enter_decimal(self) -> None:
        """From here on the trace has a private copy of the current `decimal` context."""
        if not self._has_current:
            self._has_current, code = True, self._capture.script.call(decimal.getcontext)
            current = decimal.getcontext()
            decimal.setcontext(self.decimal_context(current, Place(code, "decimal", Role.CAPTURED)))
            self._contexts[id(current)].read = decimal.getcontext

    def decimal_context(self, original: decimal.Context, place: Place) -> decimal.Context:
        """The mirror of a context, which may be the current one."""
        self.enter_decimal()
        if known := self._contexts.get(id(original)):
            self._capture.script.require(f"{place.code} is {known.place.code}")
            return known.private
        self._contexts[id(original)] = context = _Context(self._capture, original, place)
        return context.private

    def finish(self) -> None:
        """A captured `Decimal` or date reads its settings with no call that could be seen."""
        kinds = set(map(type, _flattened(self._capture.script.constants.values())))
        if self.trace.has_printed_array:
            self.require(np.get_printoptions)
        if decimal.Decimal in kinds:
            self.enter_decimal()
        if not kinds.isdisjoint({datetime.date, datetime.datetime, datetime.time}):
            self.require(calendar)


class _Context:
    """A copy of a `decimal` context. Its flags are left out: they only record what has happened."""

    def __init__(self, capture: Capture, original: decimal.Context, place: Place) -> None:
        self.place, self.private, self._loaded = place, original.copy(), _state(original)
        self._script = script = capture.script
        script.require(f"{script.call(_state, place.code)} == {script.constant(self._loaded)}")
        self.read: Callable[[], decimal.Context] = lambda: self.private  # which may be replaced
        capture.remember(original, place, self.private)
        capture.copies.append(self)

    def changes(self) -> list[Any]:
        state = _state(self.read())
        return [] if state == self._loaded else [repr(state).encode()]

    def conditions(self, export: Any) -> Iterable[str]:
        return ()

    def statements(self, export: Any) -> Iterable[str]:
        state = self._script.constant(_state(self.read()))
        yield self._script.call(_set_state, self.place.code, state)


def _state(context: decimal.Context) -> list[Any]:
    return [*(getattr(context, name) for name in _FIELDS), context.traps.copy()]


def _set_state(context: decimal.Context, state: list[Any]) -> None:
    for name, item in zip((*_FIELDS, "traps"), state, strict=True):
        setattr(context, name, item)


def _flattened(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if type(item) in (tuple, list, frozenset):
            yield from _flattened(item)
        else:
            yield item
