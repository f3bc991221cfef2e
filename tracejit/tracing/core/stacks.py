"""What the user's code is in the middle of: its frames, its handlers and its call to a library."""

import dis
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tracejit.ir import Source
from tracejit.ops.sites import Frame, Site, site_at
from tracejit.tracing.core.user_code import PrivateGlobals

_HANDLER = dis.opmap["PUSH_EXC_INFO"]
_LOOPS = frozenset(code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name)

# The function whose rule is running, and the user's line that called it.
library_call: ContextVar[tuple[Any, Source | None] | None] = ContextVar(
    "tracejit_library_call", default=None
)
# How many frames were running when the outermost subgraph that may run many times was opened.
body_depth: ContextVar[int | None] = ContextVar("tracejit_body_depth", default=None)


def traced_frames() -> Iterator[FrameType]:
    """Those of the user's cloned functions, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if isinstance(frame.f_globals, PrivateGlobals):
            yield frame
        frame = frame.f_back


def traced_depth() -> int:
    return sum(1 for _ in traced_frames())


def is_in_loop() -> bool:
    """Whether any of those functions has a loop."""
    return any(not _LOOPS.isdisjoint(frame.f_code.co_code[::2]) for frame in traced_frames())


def site_on_stack(source: Source | None) -> Site:
    """A derivative is emitted for a `source` whose frame has returned. That then comes last."""
    running = [*traced_frames()][::-1]
    frames = tuple([Frame(x.f_code.co_filename, x.f_lineno, x.f_code.co_name) for x in running])
    depth = body_depth.get()
    inner = range(len(frames) if depth is None else depth, len(frames))
    handlers = tuple([frames[k] for k in inner if _has_handler(running[k])])
    if source and (not frames or frames[-1][:2] != source[:2]):
        frames += site_at(source).frames
    return _shared(frames, called_at(source), handlers)


def called_at(source: Source | None) -> str | None:
    """The name of the library function that this line is calling, if it is calling one."""
    function, caller = library_call.get() or (None, None)
    is_here = source and caller and source[:2] == caller[:2]
    return public_name(function) if is_here and not isinstance(function, str) else None


def public_name(function: Any) -> str:
    """What the user would write, such as `scipy.linalg.sqrtm` or `numpy.add.reduce`."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{public_name(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if isinstance(function, np.ufunc):
        if function.__name__.endswith(" (vectorized)"):
            return f"numpy.frompyfunc({function.__name__.removesuffix(' (vectorized)')}, ...)"
        is_numpys = getattr(np, function.__name__, None) is function
        return f"{'numpy' if is_numpys else 'scipy.special'}.{function.__name__}"
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    parts = [part for part in module.split(".") if part and not part.startswith("_")]
    parts.append(name or type(function).__name__)
    if name and owner is not None and type(owner).__name__.endswith("_gen"):  # of scipy.stats
        parts[-1] = f"{type(owner).__name__.removesuffix('_gen')}.{function.__name__}"
    return ".".join(parts)


@functools.lru_cache(maxsize=1024)
def _shared(frames: tuple[Frame, ...], called: str | None, handlers: tuple[Frame, ...]) -> Site:
    """One object for all passes of a loop."""
    return Site(frames, called, handlers)


def _has_handler(frame: FrameType) -> bool:
    return any(frame.f_lasti in span for span in _protected(frame.f_code))


@functools.lru_cache(maxsize=256)
def _protected(code: CodeType) -> list[range]:
    """The offsets of the instructions whose errors go to a handler of this code."""
    if _HANDLER not in code.co_code[::2]:
        return []
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [range(entry.start, entry.end) for entry in entries]
