"""`print`, `logging` and `warnings.warn`. The script repeats them after the graph has run.

By then the blocks that they stood in have ended. So what such a block set is applied here: where
output goes, how arrays are printed, and which warnings count.
"""

from __future__ import annotations

import functools
import sys
import warnings
from types import FunctionType
from typing import Any

import numpy as np

from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.user_code import user_frame
from tracejit.tracing.effects.results import Results, Text
from tracejit.tracing.libraries.proxies import PROXIES

_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


class Messages:
    """`filter_blocks` counts the `warnings.catch_warnings` blocks that the code is in."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._print_options: dict[str, Any] = dict(np.get_printoptions())
        self.filter_blocks = 0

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
        if self.filter_blocks:
            with warnings.catch_warnings(record=True) as shown:  # raises, if it is to be an error
                warnings.warn(message.template if type(message) is Text else message, category, 1)
            if not shown:
                return
        self.log(self._capture.script.constant(warnings.warn), (message, category, *args), kwargs)

    def log(self, callee: str, args: Any, kwargs: dict[str, Any]) -> None:
        """The call is made from a frame with the user's file, line and module, which it reports."""
        capture, frame = self._capture, user_frame()
        origin = capture.origins.get(id(frame.f_globals)) if frame else None
        if frame and origin:
            code = _CALL.replace(
                co_filename=frame.f_code.co_filename,
                co_name=frame.f_code.co_name,
                co_firstlineno=frame.f_lineno,
            )
            caller = capture.script.constant(FunctionType(code, origin.original))
            callee = capture.script.call(functools.partial, caller, callee)
        Results.of(capture.trace).defer(callee, args, kwargs)


def _print_with(options: dict[str, Any], /, *args: Any, **kwargs: Any) -> None:
    with np.printoptions(**options):
        print(*args, **kwargs)
