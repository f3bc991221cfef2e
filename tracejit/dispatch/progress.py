"""One line that says what is compiling, once that has taken a while and if someone is watching."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

PATIENCE = 3.0  # seconds
_INTERVAL = 1.0
_LONGEST_NAME = 40
_NOTEBOOKS = "ipykernel", "marimo", "pyodide_kernel"


class Progress:
    """`stage` is what the line says is being done."""

    shown = threading.Lock()  # held by the call that has the line, among threads and nested calls

    def __init__(self, function: Any, stage: str) -> None:
        self.stage, self._function = stage, function
        self.done = threading.Event()

    def show(self, stream: TextIO) -> None:
        start, width = time.monotonic(), 0
        if self.done.wait(PATIENCE):
            return
        with suppress(OSError, ValueError):  # the stream may be closed meanwhile
            while not width or not self.done.wait(_INTERVAL):
                seconds = time.monotonic() - start
                line = f"tracejit: {self.stage}{_name(self._function)} ({seconds:.0f} s)"
                width = max(width, len(line))
                print(f"\r{line:{width}}", end="", file=stream, flush=True)
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)


@contextmanager
def showing_progress(function: Any, stage: str) -> Iterator[Progress]:
    progress, stream, lock = Progress(function, stage), sys.stderr, Progress.shown
    if not _is_watched(stream) or not lock.acquire(blocking=False):
        yield progress
        return
    thread = threading.Thread(target=progress.show, args=(stream,), name="tracejit progress")
    try:
        thread.daemon = True
        with suppress(RuntimeError):  # Python is exiting, or the process may have no more threads
            thread.start()
        yield progress
    finally:
        progress.done.set()
        lock.release()
        if thread.is_alive():
            thread.join(PATIENCE + 1)  # so that the line is gone before anything else is printed


def _is_watched(stream: Any) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return type(stream).__module__.partition(".")[0] in _NOTEBOOKS or bool(stream.isatty())
    return False


def _name(function: Any) -> str:
    """In ASCII, with nothing that a terminal would act on."""
    if function is None:
        return ""
    name = getattr(function, "__name__", None)
    return " " + ascii(name if type(name) is str else type(function).__name__)[1:-1][:_LONGEST_NAME]


def _after_fork() -> None:
    Progress.shown = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
