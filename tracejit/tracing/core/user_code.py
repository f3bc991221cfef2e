"""Tells the user's code from libraries', and finds the user's line on the stack.

User code is any Python code outside the standard library, NumPy, SciPy, CuPy, pandas, xarray and
tracejit, so a package that the user installed counts as theirs.
"""

import os
import sys
from types import FrameType

from tracejit.ir import Source

LIBRARIES = frozenset({"numpy", "scipy", "cupy", "cupyx", "pandas", "xarray", "tracejit"})

_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def is_user_module(name: object) -> bool:
    """Whether the module of this name holds user code. Code with no module is the user's."""
    if not isinstance(name, str):
        return True
    package = name.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package not in LIBRARIES
    # A user's own `code.py` or `signal.py` may shadow the standard module.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is not None and file.endswith(".py") and not file.startswith(_STANDARD_FOLDER)


def is_installed(source: Source) -> bool:
    """Whether this line is a package's, and so not the user's to change."""
    return "-packages" + os.sep in source.file or source.file.startswith(_STANDARD_FOLDER)


class PrivateGlobals(dict[str, object]):
    """The globals of a function's private clone. They mark the frames of traced user code."""


def user_frame() -> FrameType | None:
    """The innermost frame of user code, preferring code that is being traced."""
    start = sys._getframe(1)
    frame: FrameType | None = start
    while frame and not isinstance(frame.f_globals, PrivateGlobals):
        frame = frame.f_back
    if frame:
        return frame
    frame = start
    while frame and not is_user_module(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame
