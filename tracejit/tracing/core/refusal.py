"""Errors and warnings that give the user's line, the cause and a remedy.

A refusal is also noted on the trace, so that the user's own `except` cannot swallow it.
"""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn, TypeVar

from tracejit.errors import PerformanceWarning, TraceError
from tracejit.ir import Source
from tracejit.ops.sites import at_line
from tracejit.tracing.core.stacks import called_at
from tracejit.tracing.core.user_code import is_installed, is_users_own, user_frame

_IN_A_PACKAGE = (
    "To leave the package as it is, call it from a function that has a tracejit.custom_vjp rule:"
    " what cannot be traced there is called back."
)

Result = TypeVar("Result")
refusals: ContextVar[list[TraceError] | None] = ContextVar("tracejit_refusals", default=None)


def refuse(cause: str, remedy: str, source: Source | None = None) -> NoReturn:
    """`cause` continues "model.py:41 ...", with no full stop. `remedy` is whole sentences."""
    raise_refusal(TraceError(refusal_text(cause, remedy, source)))


def refusal_text(cause: str, remedy: str, source: Source | None = None) -> str:
    """If the line is inside a package, the text starts with the user's line that led there."""
    source, frame = source or user_source(), user_frame()
    text = at_line(cause, remedy, source, called_at(source))
    while frame and not is_users_own(frame):
        frame = frame.f_back
    if not (frame and source and is_installed(source.file)):
        return text
    own = Source(frame.f_code.co_filename, frame.f_lineno)
    return at_line("calls into a package", f"There, {text}\n{_IN_A_PACKAGE}", own)


def raise_refusal(error: TraceError) -> NoReturn:
    noted = refusals.get()
    if noted is not None:
        noted.append(error)
    raise error


def attempt(first: Callable[[], Result], otherwise: Callable[[TraceError], Result]) -> Result:
    """`first()`, or if that is refused, `otherwise(refusal)`. The refusal is then forgiven.

    It counts even if the user's code caught it, or a library turned it into another error.
    """
    noted: list[TraceError] = []
    token = refusals.set(noted)
    try:
        result = first()
        if not noted:
            return result
    except TraceError as error:
        noted.append(error)
    except Exception:
        if not noted:
            raise
    finally:
        refusals.reset(token)
    return otherwise(noted[0])


def warn_of_slowness(cause: str, remedy: str, source: Source | None) -> None:
    """A `PerformanceWarning`, worded as a refusal is, that Python attributes to the user's line."""
    file, line, _ = source or Source("<unknown>", 0)
    warnings.warn_explicit(at_line(cause, remedy, source), PerformanceWarning, file, line)


def user_source() -> Source | None:
    frame = user_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti) if frame else None
