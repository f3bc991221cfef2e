"""`print`, `display`, `logging` and `warnings.warn`. The script repeats them after the graph ran.

By then the blocks that they stood in have ended. So what such a block set is applied here: where
output goes, how arrays are printed, and which warnings count.
"""

from __future__ import annotations

import builtins
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tracejit.ops.traps import active_filters
from tracejit.tracing.array import rule
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import TracePart, current_trace
from tracejit.tracing.core.user_code import user_frame
from tracejit.tracing.effects.results import Results, Text
from tracejit.tracing.libraries.proxies import PROXIES

OUTPUTS = frozenset({"critical", "debug", "display", "error", "info", "print", "warn", "warning"})
TAKES_TEXT = "\0takes text: "  # a constant of rewritten code, before a parameter's name

_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


class Caller(NamedTuple):
    """What a warning reports, and what its filters look at."""

    file: str
    line: int
    function: str
    module: str


@dataclass(eq=False)
class FilterBlock:
    """A `warnings.catch_warnings` block, with its list if it records."""

    log: list[Any] | None
    is_in_body: bool


class Messages(TracePart):
    """`blocks` are those that the code is in."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.trace)
        self._capture = capture
        self._print_options: dict[str, Any] = dict(np.get_printoptions())
        self.callers_filters = list(active_filters())
        self.blocks: list[FilterBlock] = []

    def print(self, *args: Any, file: Any = None, **kwargs: Any) -> None:
        capture = self._capture
        if file is None and sys.stdout is None:
            return
        if file is None and (type(sys.stdout) in PROXIES or type(sys.stdout) in capture.classes):
            file = sys.stdout  # the traced code has redirected it
        if file is not None and type(file) not in PROXIES:
            return print(*args, file=file, **kwargs)
        now = np.get_printoptions().items()
        options = {name: x for name, x in now if x != self._print_options[name]}
        function = functools.partial(_print_with, options) if options else print
        Results.of(capture.trace).defer(
            capture.script.constant(function), args, {"file": file, **kwargs}
        )

    def warn(self, message: Any, category: Any = None, *args: Any, **kwargs: Any) -> None:
        """It is given at once if it is an error, or if the function keeps a list of warnings."""
        script, caller = self._capture.script, users_caller()
        kind = type(message) if isinstance(message, Warning) else category or UserWarning
        text = message.template if type(message) is Text else str(message)
        action_of = functools.partial(_action, text, kind, caller)
        action, is_kept = action_of(active_filters()), any(x.log is not None for x in self.blocks)
        callers_action = script.call(action_of, script.call(active_filters))
        is_error = action_of(self.callers_filters) == "error"
        script.require(f"({callers_action} == 'error') is {is_error}")
        if action == "error" or (is_kept and action != "ignore"):
            if self.trace.speculative:
                refuse(
                    "gives a warning that is an error, in code that may run any number of times",
                    "Return a flag from that code, and warn afterwards.",
                )
            given = str(message) if type(message) is Text else message
            calling_from(caller, {"__name__": caller.module})(warnings.warn, given, category)
        elif not self.blocks or action != "ignore":
            self.log(script.constant(warnings.warn), (message, category, *args), kwargs)

    def log(self, callee: str, args: Any, kwargs: dict[str, Any]) -> None:
        """The call is made from a frame with the user's file, line and module, which it reports."""
        capture, frame = self._capture, user_frame()
        origin = capture.origins.get(id(frame.f_globals)) if frame else None
        if origin:
            caller = capture.script.constant(calling_from(users_caller(), origin.original))
            callee = capture.script.call(functools.partial, caller, callee)
        Results.of(capture.trace).defer(callee, args, kwargs)


@rule(warnings.catch_warnings)
def _catch_warnings(**options: Any) -> Any:
    return _filter_block(warnings.catch_warnings(**options))


@contextmanager
def _filter_block(real: Any) -> Iterator[Any]:
    blocks = Messages.current().blocks
    with real as log:
        blocks.append(FilterBlock(log, bool(current_trace().speculative)))
        try:
            yield log
        finally:
            blocks.pop()


def is_display(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether this is IPython's `display`, in a call that returns no handle."""
    display = getattr(sys.modules.get("IPython.display"), "display", None)
    return function is display and not kwargs.get("display_id")


def users_caller() -> Caller:
    frame = user_frame()
    if frame is None:
        return Caller("<unknown>", 1, "<unknown>", "<unknown>")
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    return Caller(code.co_filename, frame.f_lineno, code.co_name, module)


def calling_from(caller: Caller, namespace: dict[str, Any]) -> Callable[..., Any]:
    """`operator.call`, as a function at the caller's line and with these globals."""
    code = _CALL.replace(
        co_filename=caller.file, co_name=caller.function, co_firstlineno=caller.line
    )
    namespace.setdefault("__builtins__", builtins)  # compiled code that warns imports through them
    return FunctionType(code, namespace)


def _action(text: str, kind: type, caller: Caller, filters: list[Any]) -> str:
    """What these filters do with a warning. The `warnings` module cannot be asked without it."""
    for action, message, category, module, line in filters:
        is_about = issubclass(kind, category) and line in (0, caller.line)
        if is_about and _matches(message, text) and _matches(module, caller.module):
            return action
    return "default"


def _matches(pattern: Any, text: str) -> bool:
    return pattern == text if isinstance(pattern, str) else not pattern or bool(pattern.match(text))


def _print_with(options: dict[str, Any], /, *args: Any, **kwargs: Any) -> None:
    with np.printoptions(**options):
        print(*args, **kwargs)
