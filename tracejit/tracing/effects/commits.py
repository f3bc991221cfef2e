"""Keeps threads from losing each other's updates to state that a call both reads and replaces.

A call reads first, runs its step with no lock, and stores last. Before it stores, it checks under a
lock that what it replaces is still what it read. If not, the call is made again, this time holding
the lock throughout. A call that replaces nothing that it read does none of this.

No thread waits for the lock for ever, since its holder may run a callback that waits for that
thread. One that gives up goes on without it, and still checks before it stores.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from tracejit.tracing.capture.script import Script

Result = TypeVar("Result")

PATIENCE = 2.0  # seconds
ATTEMPTS = 6  # after which what interferes is not a compiled call, and the stores are made anyway

_STAMPS = 4093


class Conflict(Exception):
    """Something that the call replaces has changed since it was read. Nothing has been stored."""


class _Turns:
    lock = threading.RLock()
    taken = 0
    patience = PATIENCE


class _Thread(threading.local):
    is_last_attempt = False


_thread = _Thread()
# How often compiled calls have written an array, by a hash of its id.
_writes = [0] * _STAMPS


def count_write(script: Script, code: str, array: Any) -> tuple[str, str]:
    """The condition that no call has written the array since this one read it, and the count."""
    index = id(array) % _STAMPS
    count = f"{script.constant(_writes)}[{script.read(f'id({code}) % {_STAMPS}', index)}]"
    seen = script.read(count, _writes[index])
    return f"{count} == {seen}", f"{count} += 1"


def committed(script: Script, conditions: Sequence[str], effects: Sequence[str]) -> list[str]:
    """The statements that have `effects` if all `conditions` hold, and else raise `Conflict`."""
    if not conditions:
        return list(effects)
    lock = script.constant(_Turns.lock)
    return [
        "try:",
        f"    if not {lock}.acquire(False): {script.call(_wait)}",
        f"    if not ({' and '.join(conditions)}): {script.call(_give_way)}",
        *(f"    {line}" for line in effects),
        "finally:",
        f"    try: {lock}.release()",
        "    except RuntimeError: pass",
    ]


def in_turn(call: Callable[[], Result]) -> Result:
    """Make a call again after a `Conflict`, while other calls wait to store."""
    before = _thread.is_last_attempt, _Turns.patience
    try:
        _wait()
        _Turns.taken += 1
        for _ in range(ATTEMPTS - 1):
            start = time.monotonic()
            with suppress(Conflict):
                return call()
            _Turns.patience = PATIENCE + 2 * (time.monotonic() - start)
        _thread.is_last_attempt = True
        return call()
    finally:
        _thread.is_last_attempt, _Turns.patience = before
        with suppress(RuntimeError):  # it was waited for in vain
            _Turns.lock.release()


def _wait() -> None:
    """Take the lock, unless one turn keeps it for too long."""
    taken = None
    while taken != _Turns.taken:
        taken = _Turns.taken
        if _Turns.lock.acquire(timeout=_Turns.patience):
            return


def _give_way() -> None:
    if not _thread.is_last_attempt:
        raise Conflict


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Turns.lock._at_fork_reinit)  # type: ignore[attr-defined]
