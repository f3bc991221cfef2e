"""Floating-point errors that the user has asked to hear of, by `np.errstate` or a warnings filter.

Compiled code keeps no floating-point flags, so NumPy itself is asked: a `Trap` makes one of the
user's calls again, on its real operands and under the user's settings. That is slow, and so
`transforms.traps` compiles in its place a test that ordinary numbers pass.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Operation, emit
from tracejit.ops.checks import Raising
from tracejit.ops.primitive import Array, Flags, Values
from tracejit.ops.shapes import broadcast
from tracejit.ops.sites import at_line


@dataclass(frozen=True)
class Settings:
    """
    modes    NumPy's, for the kinds of error that do more than show a warning.
    filters  Those of `warnings`, if the traced function has set its own.
    records  Whether the traced function keeps a list of warnings.
    handler  What `np.seterrcall` holds, and `log` is that list. Only an eager trace has them.
    """

    modes: tuple[tuple[str, str], ...] = ()
    filters: tuple[Any, ...] | None = None
    records: bool = False
    handler: Any = field(default=None, compare=False)
    log: list[Any] | None = field(default=None, compare=False)

    @property
    def warns(self) -> bool:
        """Whether warnings count: as errors, or for the function's list."""
        return any(mode == "warn" for _, mode in self.modes)

    @property
    def is_observed(self) -> bool:
        return self.records or any(mode in ("call", "log") for _, mode in self.modes)


class Watch(NamedTuple):
    """One step of a call. It takes the step's result, `operands` more values, and maybe a mask."""

    step: Operation | None
    operands: int
    is_masked: bool = False


@dataclass
class Delivery:
    """Lets traps reach handlers, each once, however often a transform emits it again."""

    done: set[object] = field(default_factory=set)
    running: set[object] = field(default_factory=set)
    has_happened: bool = False

    def finish(self) -> bool:
        """End the run of one node, and tell whether it delivered anything."""
        self.done |= self.running
        self.running, happened, self.has_happened = set(), self.has_happened, False
        return happened


# False while only values are wanted. By default, what a handler should get is refused.
delivery: ContextVar[Delivery | bool] = ContextVar("tracejit_delivery", default=True)


@dataclass(frozen=True)
class Trap(Raising):
    """Takes the `operands` of `call`, and then the values of each of `watches`.

    All of them have `batches` leading axes that the call does not see.
    """

    call: Callable[..., Any]
    operands: int
    watches: tuple[Watch, ...]
    settings: Settings
    batches: int = 0
    identity: Hashable = field(default_factory=object, compare=False)

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return []

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        state = delivery.get()
        if state is False or (isinstance(state, Delivery) and self.identity in state.done):
            return []
        for row in np.ndindex(operands[0].shape[: self.batches]):
            events = _Events()
            error = events.collect(self, [np.array(x[row]) for x in operands[: self.operands]])
            if events.calls or events.warnings:
                error = self._deliver(events, state) or error
            if error:
                raise self.site.mark(error)
        if isinstance(state, Delivery):
            state.running.add(self.identity)
        return []

    def batch(self, inputs: Values, batched: Flags) -> Values:
        pairs = list(zip(inputs, batched, strict=True))
        size = next(x.shape[0] for x, has in pairs if has)
        wide = [x if has else broadcast(x, (size, *x.shape)) for x, has in pairs]
        return emit(replace(self, batches=self.batches + 1), *wide)

    def _deliver(self, events: _Events, state: Delivery | bool) -> Exception | None:
        """A compiled function that gets this refusal makes its call again, in an eager trace."""
        handler, log = self.settings.handler, self.settings.log
        is_lost = (events.calls and handler is None) or (events.warnings and log is None)
        if is_lost or not isinstance(state, Delivery):
            cause = "has a floating-point error for a handler that compiled code cannot reach"
            remedy = "Set the handler outside vmap, the loop or the cond, or test with np.isfinite."
            return TraceError(at_line(cause, remedy, self.site.source, self.site.called))
        state.has_happened = True
        if log is not None:
            log += events.warnings
        try:
            for args in events.calls:
                (handler.write if len(args) == 1 else handler)(*args)
        except Exception as error:
            return error
        return None

    def __str__(self) -> str:
        return f"trap[{', '.join(kind for kind, _ in self.settings.modes)}]"


class _Events:
    """What one call has to say. It stands in for the handler of NumPy's modes "call" and "log"."""

    def __init__(self) -> None:
        self.calls: list[tuple[Any, ...]] = []
        self.warnings: list[Any] = []

    def __call__(self, *args: Any) -> None:
        self.calls.append(args)

    write = __call__

    def collect(self, trap: Trap, operands: Sequence[Array]) -> Exception | None:
        settings = trap.settings
        modes: dict[str, Any] = dict(settings.modes)
        with ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore", call=self, **modes))
            if settings.filters is not None:
                log = stack.enter_context(warnings.catch_warnings(record=True))
                self.warnings = log if settings.records else []
                active_filters()[:] = settings.filters
            try:
                trap.call(*operands)
            except (FloatingPointError, RuntimeWarning) as error:
                return error.with_traceback(None)
            except Exception:
                return None  # any other error has a check of its own
        return None


# From Python 3.14 on, a context may have filters of its own.
active_filters: Callable[[], Any] = getattr(warnings, "_get_filters", lambda: warnings.filters)
