"""The draws of one call, kept so that an attempt that misses costs the call no random numbers.

The next attempt is handed the same draws, for as long as it asks for the same ones. So a generator
is seldom rewound, and never over what another thread has drawn from it. Drawing afresh would not
do: a miss may depend on the numbers, and the ones that were kept would then be biased.
"""

from __future__ import annotations

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import numpy as np

from tracejit.tracing.capture.constants import is_constant, same

STATEFUL = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

Draw = tuple[Any, tuple[Any, ...], dict[str, Any], Any]  # function, args, kwargs, result


class _Thread(threading.local):
    pending: DrawLog | None = None
    is_replaying = False


_thread = _Thread()


class DrawLog:
    """
    made    The draws of this attempt.
    spare   Those of an earlier attempt that this one has not asked for.
    states  By id, each generator with its state before the call's first draw.
    """

    __slots__ = ("made", "spare", "states")

    def __init__(self) -> None:
        self.made: list[Draw] = []
        self.spare: list[Draw] = []
        self.states: dict[int, tuple[Any, Any]] = {}

    def keep(self, generator: Any) -> None:
        holder = getattr(generator, "bit_generator", generator)
        if id(holder) not in self.states:
            self.states[id(holder)] = holder, state_of(holder)

    def draw(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.spare and (found := self._take(function, args, kwargs)):
            self.made.append(found)
            return found[3]
        result = function(*args, **kwargs)
        self.made.append((function, args, kwargs, result))
        return result

    def settle(self) -> None:
        """Give the spare draws back to their generators, unless another thread has drawn since."""
        if not self.spare:
            return
        expected = self._undisturbed_states() if threading.active_count() > 1 else None
        holders = [holder for holder, _ in self.states.values()]
        with ExitStack() as stack:
            if expected is not None:
                for holder in holders:
                    if isinstance(holder, np.random.BitGenerator):
                        stack.enter_context(holder.lock)
                if expected != _states(holders):
                    return
            for holder, state in reversed(self.states.values()):
                restore(holder, state)
        self.spare = []
        for function, args, kwargs, _ in self.made:
            function(*args, **kwargs)

    def _take(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Draw | None:
        def fits(draw: Draw) -> bool:
            is_same = draw[0] == function and list(draw[2]) == list(kwargs)
            given = (*args, *kwargs.values())
            is_same = is_same and _are_alike((*draw[1], *draw[2].values()), given)
            return is_same and not _holds_generator(draw[3])

        if not fits(self.spare[0]):
            self.settle()
        return next((self.spare.pop(k) for k, x in enumerate(self.spare) if fits(x)), None)

    def _undisturbed_states(self) -> list[Any]:
        """The states that this call's draws alone lead to, found on copies of the generators."""
        memo: dict[int, Any] = {}
        holders = [copy.deepcopy(holder, memo) for holder, _ in self.states.values()]
        for holder, (_, state) in reversed(list(zip(holders, self.states.values(), strict=True))):
            restore(holder, state)
        for function, args, kwargs, _ in (*self.made, *self.spare):
            if type(function) is MethodType:
                function = copy.deepcopy(function, memo)
            elif isinstance(owner := getattr(function, "__self__", None), STATEFUL):
                function = getattr(copy.deepcopy(owner, memo), function.__name__)
            else:
                continue
            function(*copy.deepcopy(args, memo), **copy.deepcopy(kwargs, memo))
        return _states(holders)


def open_log() -> DrawLog:
    """The log for an attempt: the one that the attempt before left, if there is one."""
    log = _thread.pending
    if log is None:
        return DrawLog()
    _thread.pending = None
    return log


def rewind(log: DrawLog | None) -> None:
    """Take back the draws of an attempt that is not to be finished."""
    if log is None:
        return
    log.made, log.spare = [], [*log.made, *log.spare]
    if not _thread.is_replaying:
        log.settle()
    elif _thread.pending is not log:
        _settle_pending()
        _thread.pending = log


@contextmanager
def replaying() -> Iterator[None]:
    """A block in which attempts at one call follow each other."""
    before, _thread.is_replaying = _thread.is_replaying, True
    try:
        yield
    finally:
        _thread.is_replaying = before
        _settle_pending()


def state_of(holder: Any) -> Any:
    if isinstance(holder, random.Random):
        return holder.getstate()
    if isinstance(holder, np.random.RandomState):
        return holder.get_state(legacy=False)
    return holder.state


def restore(holder: Any, state: Any) -> None:
    if isinstance(holder, random.Random):
        holder.setstate(state)
    elif isinstance(holder, np.random.RandomState):
        holder.set_state(state)
    elif isinstance(holder, np.random.SeedSequence):
        np.random.SeedSequence.__init__(holder, **state)  # its count cannot be set
    else:
        holder.state = state


def _states(holders: list[Any]) -> list[Any]:
    """In a form that can be compared: a state may hold arrays."""

    def flat(state: Any) -> Any:
        if isinstance(state, dict):
            return [flat(part) for part in state.values()]
        return state.tobytes() if isinstance(state, np.ndarray) else state

    return [flat(state_of(holder)) for holder in holders]


def _settle_pending() -> None:
    log, _thread.pending = _thread.pending, None
    if log is not None:
        log.settle()


def _are_alike(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    return is_constant(a) and same(b, a)


def _holds_generator(result: Any) -> bool:
    """The attempt that got such a result may have advanced it, so it is never handed on."""
    first = result[0] if type(result) is list and result else result
    return isinstance(first, (*STATEFUL, np.random.SeedSequence))
