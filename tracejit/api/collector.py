"""Keeps Python's garbage collector from running while a function is traced and compiled.

A long trace makes millions of objects that all stay alive, and the search for garbage among them
would take more time than the tracing.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: set[int] = set()  # the thread that is to turn the collector on again


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _pausing.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.discard(threading.get_ident())
        # An allocation starts the collection that is overdue, of whichever generation Python
        # chooses. With only our own, a program that just compiles would never collect the older.
        set()  # noqa: B018
        gc.collect(0)  # after a short trace none is due, and its cycles hold the call's arguments


def _after_fork() -> None:
    if _pausing - {threading.get_ident()}:  # that thread is not in the child
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_after_fork)
