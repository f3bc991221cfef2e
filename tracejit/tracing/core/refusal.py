"""Errors and warnings that give the user's line, the cause and a remedy.

A refusal is also noted on the trace, so that the user's own `except` cannot swallow it.
"""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn, TypeVar

from tracejit.errors import PerformanceWarning, TraceError
from tracejit.ir import Source
from tracejit.ops.sites import at_line, is_librarys
from tracejit.tracing.core.stacks import called_at
from tracejit.tracing.core.user_code import PrivateGlobals, is_installed, is_user_module, user_frame

LEFT_TO_LIBRARY = "_left_to_library"
_IN_A_PACKAGE = (
    "To leave the package as it is, call it from a function that has a tracejit.custom_vjp rule:"
    " what cannot be traced there is called back."
)

Result = TypeVar("Result")
refusals: ContextVar[list[TraceError] | None] = ContextVar("tracejit_refusals", default=None)


def refuse(cause: str, remedy: str, source: Source | None = None) -> NoReturn:
    """`cause` continues "model.py:41 ...", with no full stop. `remedy` is whole sentences."""
    raise_refusal(TraceError(refusal_text(cause, remedy, source)))


def leave_to_library(cause: str, remedy: str) -> NoReturn:
    """`refuse`, for an option with which the library's own Python may safely be traced."""
    error = TraceError(refusal_text(cause, remedy))
    vars(error)[LEFT_TO_LIBRARY] = True
    raise_refusal(error)


def refusal_text(cause: str, remedy: str, source: Source | None = None) -> str:
    """A line of NumPy's or SciPy's gives way to its caller. A package's follows the user's own."""
    source = source or user_source()
    called = called_at(source)
    if is_librarys(source):
        source, called = way_in(is_librarys)
    text = at_line(cause, remedy, source, called)
    if not (source and is_installed(source)):
        return text
    own, entry = way_in(is_installed)
    return at_line(f"calls {entry}", f"There, {text}\n{_IN_A_PACKAGE}", own) if own else text


def way_in(is_inside: Callable[[Source], bool]) -> tuple[Source | None, str]:
    """The innermost line of the user's that is not inside, and the name of what it called."""
    frame, entry = user_frame(), "a package"
    while frame:
        source = Source(frame.f_code.co_filename, frame.f_lineno)
        module = str(frame.f_globals.get("__name__", "tracejit"))
        if is_user_module(module) and not is_inside(source):
            return source, entry
        if isinstance(frame.f_globals, PrivateGlobals):
            public = [part for part in module.split(".") if not part.startswith("_")]
            entry = ".".join([*public, frame.f_code.co_qualname])
        frame = frame.f_back
    return None, entry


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
