"""Keeps Python's garbage collector from running while a function is traced and compiled.

A long trace makes millions of objects that all stay alive, and the search for garbage among them
would take more time than the tracing.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_PER_MIDDLE, _MIDDLE_PER_FULL = 10, 100  # collections; a full one is slow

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
        _collect()


def _collect() -> None:
    """A trace leaves cycles, which hold the call's arguments. Collecting them resets the count that
    starts Python's own collections, so the older generations must get their turn here too."""
    _, young, middle = gc.get_count()
    gc.collect(2 if middle >= _MIDDLE_PER_FULL else 1 if young >= _YOUNG_PER_MIDDLE else 0)


def _after_fork() -> None:
    if _pausing - {threading.get_ident()}:  # that thread is not in the child
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
