"""The traceback that the user sees: their own frames, also for an error of compiled code."""

from collections.abc import Generator, Sequence
from types import FrameType, FunctionType, TracebackType

from tracejit.errors import TraceError
from tracejit.ops.sites import Frame, take_site
from tracejit.tracing.core.user_code import is_user_module

_COMPILER = ("tracejit.schedule.", "tracejit.codegen.")


def show_users_frames(error: BaseException, depth: int = 0) -> None:
    """Take tracejit's frames out of the traceback, and put in those that a check was traced in.

    The first `depth` of those are left out, since they are running and Python will add them.
    """
    modules = [str(x.tb_frame.f_globals.get("__name__")) for x in _entries(error.__traceback__)]
    if not isinstance(error, TraceError) and any(x.startswith(_COMPILER) for x in modules):
        return  # the compiler runs none of the user's code, so the fault is its own
    site = take_site(error)
    entries = [entry for entry in _entries(error.__traceback__) if _is_shown(entry, bool(site))]
    traceback = _stand_ins(site.frames[depth:]) if site else None
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = traceback


def _entries(traceback: TracebackType | None) -> Generator[TracebackType, None, None]:
    while traceback:
        yield traceback
        traceback = traceback.tb_next


def _is_shown(entry: TracebackType, is_from_check: bool) -> bool:
    if entry.tb_frame.f_code.co_filename.startswith("<tracejit"):
        return False
    module = entry.tb_frame.f_globals.get("__name__")
    return is_user_module(module) if is_from_check else str(module).partition(".")[0] != "tracejit"


def _stand_ins(frames: Sequence[Frame]) -> TracebackType | None:
    traceback = None
    for frame in reversed(frames):
        traceback = TracebackType(traceback, _stand_in(frame), -1, frame.line)
    return traceback


def _stand_in(frame: Frame) -> FrameType:
    """A generator's frame, which unlike a function's keeps no caller alive."""
    code = _suspended.__code__.replace(
        co_filename=frame.file, co_name=frame.function, co_firstlineno=frame.line
    )
    return FunctionType(code, {})().gi_frame


def _suspended() -> Generator[None, None, None]:
    yield
