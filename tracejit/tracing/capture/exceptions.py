"""The user's exception classes. One that has attributes or methods gets a parallel class.

`except` knows nothing of parallels, so an exception changes class where it crosses into the trace,
and changes back when the trace ends.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tracejit.tracing.capture.classes import can_mirror
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.state import active_trace
from tracejit.tracing.core.user_code import is_user_module


@contextmanager
def mirrored_errors() -> Iterator[None]:
    """Around real code, whose errors the traced code may catch."""
    try:
        yield
    except Exception as error:
        kind = type(error)
        if active_trace() and is_user_module(kind.__module__) and can_mirror(kind):
            capture = Capture.current()
            if kind not in capture.classes:
                error.__class__ = capture.mirror(kind, capture.script.fixed(kind))
                capture.exceptions.append(error)
        raise


def release_exceptions(capture: Capture) -> None:
    for error in capture.exceptions:
        if parallel := capture.classes.get(type(error)):
            object.__setattr__(error, "__class__", parallel.original)
