"""Where in the user's code an operation that may raise was emitted, and the words for it.

Compiled code has no Python frames. So such an operation keeps the ones that it was traced in, and
its error carries them to the caller, where they become the traceback.
"""

import linecache
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from tracejit.ir import Source, current_builder

Error = TypeVar("Error", bound=BaseException)

_ATTRIBUTE = "_tracejit_site"


class Frame(NamedTuple):
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Site:
    """Sites that act alike are equal, so that they keep no check from being shared or re-rolled.

    frames    The user's frames, outermost first.
    called    The library function that the last of them called.
    handlers  Those of the frames that are in a loop body or the like, and there in a `try` or
              `with` block.
    """

    frames: tuple[Frame, ...] = field(default=(), compare=False)
    called: str | None = field(default=None, compare=False)
    handlers: tuple[Frame, ...] = ()

    @property
    def source(self) -> Source | None:
        return Source(*self.frames[-1][:2]) if self.frames else None

    def mark(self, error: Error) -> Error:
        """Note on `error` that it was raised here, for `take_site`."""
        vars(error)[_ATTRIBUTE] = self
        return error


def site_at(source: Source | None) -> Site:
    """A site of which only the line is known."""
    return Site((Frame(source.file, source.line, "<traced>"),) if source else ())


# A trace sets this to look at the Python stack.
site_finder: ContextVar[Callable[[Source | None], Site]] = ContextVar(
    "tracejit_site_finder", default=site_at
)


def current_site() -> Site:
    return site_finder.get()(current_builder().source)


def take_site(error: BaseException) -> Site | None:
    """The site that `error` was marked with. The mark is removed."""
    return vars(error).pop(_ATTRIBUTE, None)


def is_librarys(source: Source | None) -> bool:
    """Whether this line is in NumPy's or SciPy's own Python."""
    files = [getattr(sys.modules.get(name), "__file__", None) for name in ("numpy", "scipy")]
    folders = tuple(os.path.dirname(file) + os.sep for file in files if file)
    return source is not None and source.file.startswith(folders)


def at_line(cause: str, remedy: str, source: Source | None, called: str | None = None) -> str:
    """The text of an error or a warning about one line of the user's, and what that line called."""
    text = linecache.getline(source.file, source.line).strip() if source else ""
    quoted = f"\n    {text}" if text else ""
    within = f" (in the call to {called})" if called and called not in cause else ""
    return f"{source or 'The function'} {cause.rstrip('.')}{within}.{quoted}\n{remedy}"
