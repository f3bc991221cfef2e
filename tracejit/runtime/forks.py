"""Makes `fork` wait until no other thread holds a lock that the child will need.

Only the forking thread goes on in the child, so such a lock would stay taken for ever. LLVM and
Numba have theirs, and so has each module while it is imported, as many are during a first call.
This module is light and loaded from the start, since a fork may come at any time.
"""

import os
import sys
import threading
import time
from types import FrameType

compiling = threading.RLock()  # held around all use of LLVM and Numba

_PATIENCE = 10.0  # seconds, in case an import is itself waiting for the thread that forks


def _before_fork() -> None:
    compiling.acquire()
    deadline = time.monotonic() + _PATIENCE
    while _another_thread_is_importing() and time.monotonic() < deadline:
        time.sleep(0.01)


def _another_thread_is_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_imports_for_tracejit, frames.values()))


def _imports_for_tracejit(frame: FrameType | None) -> bool:
    is_importing = False
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_importing and package == "tracejit":
            return True
        is_importing |= package == "importlib"
        frame = frame.f_back
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=compiling.release,
        after_in_child=compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )
