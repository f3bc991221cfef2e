"""One trace in progress: its graph, the contents of its inputs, and the guards on its path.

When Python needs what a traced value holds, `concrete` computes it and adds a guard: a check in
the graph that raises `GuardMiss` on any later call where the value differs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Builder, Source, Value, current_builder
from tracejit.ops.primitive import Array
from tracejit.tracing.contents import Contents, Dependence
from tracejit.tracing.refusal import refusals, refuse
from tracejit.tracing.user_code import PrivateGlobals

__all__ = ["Dependence", "GuardMiss", "Trace", "active_trace", "current_trace"]

Result = TypeVar("Result")

_current: ContextVar[Trace | None] = ContextVar("tracejit_trace", default=None)


class GuardMiss(Exception):
    """A call left the path that was traced. Its text is the number of the guard."""


class Trace:
    def __init__(self) -> None:
        self.builder = Builder()
        self.contents = Contents()
        self.guards: list[Source | None] = []
        self.refusals: list[TraceError] = []
        self._guarded: dict[Value, Builder] = {}
        self._sources: dict[tuple[int, int], tuple[Source, object]] = {}

    def run(self, body: Callable[[], Result]) -> Result:
        """Call `body` with this trace current. A context of its own survives any interrupt."""

        def enter() -> Result:
            _current.set(self)
            refusals.set(self.refusals)
            with self.builder:
                return body()

        return copy_context().run(enter)

    def add_input(self, contents: Any, dependence: Dependence = Dependence.ARGUMENT) -> Value:
        array = np.asarray(contents)
        value = self.builder.add_input(ArrayType(array.shape, array.dtype))
        self.contents.add_input(value, array, dependence)
        return value

    def locate(self) -> None:
        """Stamp the user's line on the nodes that are emitted next."""
        frame = sys._getframe(1)
        while not isinstance(frame.f_globals, PrivateGlobals):
            if frame.f_back is None:
                return
            frame = frame.f_back
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in self._sources:  # the entry keeps the code alive, and so its id unique
            self._sources[key] = Source(code.co_filename, frame.f_lineno, frame.f_lasti), code
        current_builder().source = self._sources[key][0]

    def dependence(self, value: Value) -> Dependence:
        return self.contents.dependence(value)

    def peek(self, value: Value) -> Array:
        """What `value` holds in this call, with no guard. Do not write to the array."""
        return self.contents.of(value)

    def concrete(self, value: Value) -> Array:
        """What `value` holds, as a new array. A guard keeps the graph from running on any other."""
        contents, builder = np.array(self.peek(value)), current_builder()
        if self.dependence(value) and self._guarded.get(value) not in (builder, self.builder):
            self.locate()
            self._guarded[value] = builder
            ops.check(_holds(value, contents.copy()), GuardMiss, str(len(self.guards)))
            self.guards.append(builder.source)
        return contents


def active_trace() -> Trace | None:
    return _current.get()


def current_trace() -> Trace:
    trace = _current.get()
    if trace is None:
        refuse(
            "uses a traced value outside the call, or the thread, that it was traced in",
            "Return the value from the compiled function instead.",
        )
    return trace


def _holds(value: Value, contents: Array) -> Value:
    """Where `value` has these contents. NaN equals itself here, and the two zeros differ."""
    if value.dtype.kind == "b" and not value.shape:
        return value if contents else ops.apply("invert", value)
    same = ops.apply("equal", value, ops.constant(contents))
    if value.dtype.kind == "f" and (contents == 0).any():
        with np.errstate(all="ignore"):
            inverse = ops.constant(1 / contents)
        signed = ops.apply("equal", ops.apply("divide", 1, value), inverse)
        same = ops.apply("bitwise_and", same, signed)
    if (missing := contents != contents).any():
        same = ops.apply("where", ops.constant(missing), ops.apply("not_equal", value, value), same)
    return same
