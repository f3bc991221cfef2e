"""One trace in progress: its graph, the contents of its inputs, and the guards on its path.

When Python needs what a traced value holds, `concrete` computes it and adds a guard: a check in
the graph that raises `GuardMiss` on any later call where the value differs.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import replace
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Builder, Node, Operation, Source, Value, current_builder
from tracejit.ops.checks import Check, escaped
from tracejit.ops.devices import is_device_type
from tracejit.ops.primitive import Array
from tracejit.tracing.core.contents import Contents, Dependence
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.limits import require_traceable
from tracejit.tracing.core.refusal import refusals, refuse
from tracejit.tracing.core.stacks import is_in_loop, library_call
from tracejit.tracing.core.user_code import PrivateGlobals

Result = TypeVar("Result")

_LOOPING = 2  # guards on one line, beyond which it is taken to be in a loop
_REPEATED = 48  # looks at one operation, after which the loop around it is traced once
_SEARCHED = 32  # nodes, for the guards that fix a value

_current: ContextVar[Trace | None] = ContextVar("tracejit_trace", default=None)


class GuardMiss(Exception):
    """A call left the path that was traced. Its text is the file and line of the guard.

    If the guard was on one integer, a second line of text has the value that the call had.
    """

    @property
    def has_value(self) -> bool:
        return "\n" in str(self)


class Retrace(BaseException):
    """The trace has learnt something that it needed from the start. Nothing has happened yet."""


class PathBuilder(Builder):
    """Holds code that is sure to run in this call, so its checks can be tried while tracing."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def append(
        self, operation: Operation, inputs: tuple[Value, ...], source: Source | None, derived: bool
    ) -> tuple[Value, ...]:
        outputs = super().append(operation, inputs, source, derived)
        if operation.has_effect:
            self._trace.add_effect(self.nodes)
        return outputs


class Trace:
    """
    parts        What the layers above keep for this trace: see `TracePart`.
    out_of_scope The values of finished subgraphs.
    differentiated
                 The inputs of the subgraphs that derivatives are taken of.
    formatted    The strings made from floats that depend on the arguments.
    failed_check A loop or the like that raised, for which no guard can stand.
    speculative  How many open subgraphs may run any number of times: loop bodies and branch arms.
    merging      How many of those are merged Python branches or loops, which can become guards.
    has_printed_array
                 Whether a traced array was made a string, which NumPy's print options shape.
    guarded      The values that Python has asked for, each with the builder of its guard.
    answers      For each line that has guards, a digest of what they hold.
    visits       How often each of the user's operations has been reached.
    overrule     Changes what `concrete` answers, in a trace that will never run.
    """

    def __init__(self, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        self.builder = PathBuilder(self)
        self.contents = Contents()
        self.parts: dict[type, Any] = {}
        self._counts: Counter[Source | None] = Counter()
        self.answers: dict[Source | None, int] = {}
        self.overrule: Callable[[Array], Array] | None = None
        self.refusals: list[TraceError] = []
        self.notes: list[str] = []
        self.formatted: set[str] = set()
        self.out_of_scope: set[Value] = set()
        self.differentiated: set[Value] = set()
        self.speculative = self.merging = 0
        self.has_printed_array = False
        self.is_abandoned = False
        self.failed_check: Node | None = None
        self._untried: list[Node] = []
        self.guarded: dict[Value, Builder] = {}
        self._sources: dict[tuple[int, int], tuple[Source, object]] = {}
        self.visits: Counter[Source] = Counter()

    def run(self, body: Callable[[], Result]) -> Result:
        """Call `body` with this trace current. A context of its own survives any interrupt."""

        def enter() -> Result:
            _current.set(self)
            refusals.set(self.refusals)
            with self.builder:
                return body()

        return copy_context().run(enter)

    def learn(self, **changes: Any) -> None:
        """Change the hints that later traces start with."""
        self.hints = replace(self.hints, **changes)

    def retrace(self, reason: str, **changes: Any) -> NoReturn:
        """Start again with hints that were needed from the start. `reason` follows "because"."""
        if not self.is_abandoned:  # the user's `finally`, or a bare `except`, may have run on
            self.learn(reasons=(*self.hints.reasons, reason), **changes)
            self.is_abandoned = True
        raise Retrace

    def add_input(self, contents: Any, dependence: Dependence = Dependence.ARGUMENT) -> Value:
        array = contents if is_device_type(type(contents)) else np.asarray(contents)
        value = self.builder.add_input(ArrayType(array.shape, array.dtype))
        self.contents.add_input(value, array, dependence)
        return value

    def add_effect(self, nodes: list[Node]) -> None:
        """Note that the last of `nodes` may raise. If it does, it is taken out."""
        if not self.hints.eager:
            self._untried.append(nodes[-1])
            return
        try:
            self.contents.run(nodes[-1])
        except Exception:
            node = nodes.pop()
            if isinstance(node.operation, Check):
                for value in node.inputs:  # the graph now holds for the calls that fail alike
                    self.concrete(value)
            else:
                self.failed_check = node
            raise

    def try_checks(self) -> None:
        """Start again, eagerly, if NumPy would have raised before this point."""
        while self._untried:
            try:
                self.contents.run(self._untried.pop())
            except Exception:
                self.retrace("a call raised an error that depends on the data", eager=True)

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
        builder = current_builder()
        source = builder.source = self._sources[key][0]
        require_traceable(builder)
        if library_call.get() is None:
            self.visits[source] += 1
            if self.visits[source] == _REPEATED and is_in_loop():
                self.trace_loops_once(f"{source} is in a long loop")

    def trace_loops_once(self, reason: str) -> None:
        if not self.hints.in_loop:
            self.retrace(reason, merge=True, in_loop=True)

    def dependence(self, value: Value) -> Dependence:
        return self.contents.dependence(value)

    def is_fixed(self, value: Value) -> bool:
        """Whether constants and guards decide it, as they do `n - 1` after `np.zeros(n)`."""
        pending = [value]
        for _ in range(_SEARCHED):
            if not pending:
                return True
            top = pending.pop()
            is_guarded = type(self.guarded.get(top)) is PathBuilder
            if not (is_guarded or self.dependence(top) is Dependence.CONSTANT):
                if not (operands := self.contents.operands(top)):
                    return False
                pending += operands
        return False

    def peek(self, value: Value) -> Array:
        """What `value` holds in this call, with no guard. Do not write to the array."""
        return self.contents.of(value)

    def concrete(self, value: Value) -> Array:
        """What `value` holds, as a new array. A guard keeps the graph from running on any other."""
        dependence = self.dependence(value)
        if dependence is not Dependence.CONSTANT:
            self.try_checks()
            # Compiled maths may differ from NumPy's in the last bit; its inputs do not.
            computed = dependence is Dependence.CAPTURED and value.dtype.kind in "fc"
            for guarded in self.contents.inputs_behind(value) if computed else [value]:
                self._guard(guarded)
            if self.overrule:
                return self.overrule(np.array(self.peek(value)))
        return np.array(self.peek(value))

    def _guard(self, value: Value) -> None:
        builder = current_builder()
        if self.guarded.get(value) not in (builder, self.builder):
            self.locate()
            self._counts[builder.source] += 1
            is_branch = value.dtype.kind == "b" and not value.shape
            is_looping = self.speculative or self._counts[builder.source] > _LOOPING
            if is_branch and is_looping:
                self.trace_loops_once(
                    f"{builder.source} branches in a loop, so branches are merged"
                )
            contents = self.peek(value)
            self.guarded[value] = builder
            earlier = self.answers.get(builder.source)
            self.answers[builder.source] = hash((earlier, contents.tobytes()))
            is_count = value.dtype.kind in "iu" and not value.shape and not self.speculative
            self.assume(
                _holds(value, contents), value if is_count and not self.hints.is_export else None
            )

    def expect(self, condition: Value) -> bool:
        """`concrete`, for a bool that nearly always holds. In a loop's body it is assumed to.

        A call in which it does not is traced again, eagerly, with that pass by itself.
        """
        is_doubted = self.hints.eager or self.hints.suspects_merging or None in self.hints.unmerged
        if not self.speculative or (is_doubted and self.speculative > self.merging):
            return bool(self.concrete(condition))
        if self.dependence(condition) is Dependence.CONSTANT:
            return bool(self.peek(condition))
        self.assume(condition)
        return True

    def presume(self, condition: Value) -> bool:
        """`expect`, but outside loops too it is assumed, since finding out may take a long loop."""
        if self.hints.eager or self.dependence(condition) is Dependence.CONSTANT:
            return self.expect(condition)
        self.assume(condition)
        return True

    def assume(self, condition: Value, found: Value | None = None) -> None:
        """Add a guard. Those of one line are equal, so that a loop of them can be rolled up."""
        line = escaped(str(current_builder().source))
        if found:
            ops.check(condition, GuardMiss, line + "\n{}", found)
        else:
            ops.check(condition, GuardMiss, line)


class TracePart:
    """What a layer above keeps for one trace, found by its class: `Results.current()`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        trace.parts.update(dict.fromkeys(type(self).__mro__[:-2], self))

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return trace.parts[cls]

    @classmethod
    def current(cls) -> Self:
        return cls.of(current_trace())


def active_trace() -> Trace | None:
    return _current.get()


def outside_trace(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call real code, such as an import, whose compiled functions must be real ones too."""
    return Context().run(function, *args, **kwargs)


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
        signs = ops.constant(np.copysign(1, contents), value.dtype)
        same = ops.apply(
            "bitwise_and", same, ops.apply("equal", ops.apply("copysign", 1, value), signs)
        )
    if (missing := contents != contents).any():
        same = ops.apply("where", ops.constant(missing), ops.apply("not_equal", value, value), same)
    return same
