"""Real calls that turn out to draw random numbers. The script makes them again on each call.

No list says which functions draw: `scipy.stats.monte_carlo_test` does so through its argument, and
`scipy.sparse.linalg.expm_multiply` only for some matrices. So a call is watched. It has drawn if a
generator within its reach has moved, or if it asked the operating system for entropy.
"""

from __future__ import annotations

import copy
import io
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, cast

from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.effects import draws
from tracejit.tracing.effects.draw_log import restore, state_of
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.holdings import Holdings, is_traced, parts
from tracejit.tracing.libraries.proxies import PROXIES, BoundMethod, Foreign
from tracejit.tracing.libraries.real_calls import ConcreteCall, plain

_METHOD = "marks a captured object and the name of its method"


class DrawWatch:
    """`generators` are those that the call can reach beside the global ones, `given` its arguments.

    Another thread may move a generator too. So where there is one, a move counts only if the call
    has run some code that speaks of random numbers. `has_warned` comes of the same watch, and
    so does what the library prints, which is handed to `write` in place of `sys.stdout`.
    """

    def __init__(self, generators: list[Any], given: list[Any]) -> None:
        holders = (getattr(x, "bit_generator", x) for x in (*policy.GLOBAL_GENERATORS, *generators))
        self._saved = [(holder, state_of(holder)) for holder in holders]
        self._took_entropy = self.has_warned = False
        self._is_suspect = bool(generators) or threading.active_count() == 1
        self._is_suspect |= any(policy.is_random(x) for x in given if callable(x))

    def run(self, call: Callable[[], Any], write: Callable[[str], None]) -> Any:
        previous, outermost = sys.getprofile(), sys._getframe()
        stdouts: list[tuple[FrameType, Any]] = []

        def observe(frame: FrameType, event: str, callee: Any) -> None:
            if callee is os.urandom and event == "c_call":
                self._took_entropy |= _is_librarys(frame, outermost)
            elif callee is print and event == "c_call":
                if str(frame.f_globals.get("__name__")).startswith("scipy."):
                    stdouts.append((frame, sys.stdout))
                    sys.stdout = io.StringIO()
            elif callee is print and stdouts and stdouts[-1][0] is frame:
                printed, sys.stdout = cast(io.StringIO, sys.stdout), stdouts.pop()[1]
                if text := printed.getvalue():
                    write(text)
            elif callee is warnings.warn:
                self.has_warned = True
            elif not self._is_suspect and event == "call":
                self._is_suspect = "rand" in " ".join(frame.f_code.co_names)

        sys.setprofile(observe)
        try:
            return call()
        finally:
            if stdouts:  # the call was interrupted
                sys.stdout = stdouts[0][1]
            if previous is None or callable(previous):
                sys.setprofile(previous)
            else:  # cProfile, before Python 3.12
                previous.enable()

    def take_back(self) -> bool:
        """Undo the call's draws. Gives whether there were any."""
        saved = self._saved if self._is_suspect else []
        moved = [(x, old) for x, old in saved if pickle.dumps(old) != pickle.dumps(state_of(x))]
        for holder, state in moved:
            restore(holder, state)
        return bool(moved) or self._took_entropy


def repeat_call(
    capture: Capture, call: ConcreteCall, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """`function` and its arguments are as traced code holds them, and `call` has just run them."""
    given = [function, *args, *kwargs.values()]
    if any(map(is_traced, parts(call.real(given)))):
        call.refuse("draws random numbers, and calls a function of yours")
    if call.has_written or call.copier.has_written_arrays():
        call.refuse("draws random numbers, and shares an array that the call writes into")
    fixed = [(x, capture.script.fixed(x)) for x in policy.GLOBAL_GENERATORS]
    generators = [Foreign.of(capture, *pair) for pair in (*fixed, *call.copier.generators)]
    own: list[Any] = []

    def lasting(item: Any) -> Any:
        """What the script cannot name is copied, since the trace may change it later."""
        item = plain(item)
        if isinstance(item, Tracer) or (type(item) in PROXIES and item._place):
            return item
        if type(item) in (list, tuple):
            return type(item)(map(lasting, item))
        if type(item) is BoundMethod and item.owner._place:
            return _METHOD, item.owner, item.__name__
        real = call.real(item)
        for generator, place in call.copier.generators:
            if any(part is generator for part in parts([real])):
                capture.script.require_identity(place, generator)
        kept = [x for x in parts([real]) if policy.is_random(x)]
        kept += [real.__self__] if policy.is_named(getattr(real, "__self__", None)) else []
        own.append(real if policy.is_named(real) else copy.deepcopy(real, {id(x): x for x in kept}))
        return own[-1]

    callee, *rest = [lasting(item) for item in (function, *args)]
    named = {name: lasting(item) for name, item in kwargs.items()}
    before = Holdings(own, with_contents=True)
    result = draws.call(capture, _drawn, None, (*generators, [callee, *rest]), named)
    if before.have_changed(may_fill=True):
        call.refuse("draws random numbers, and changes a library's object")
    return result


def _drawn(*given: Any, **named: Any) -> Any:
    """The generators come first, only so that their states are saved."""
    function, *args = map(_resolved, given[-1])
    return function(*args, **{name: _resolved(item) for name, item in named.items()})


def _resolved(item: Any) -> Any:
    if type(item) is tuple and item and item[0] is _METHOD:
        return getattr(*item[1:])
    return list(map(_resolved, item)) if type(item) is list else item


def _is_librarys(frame: FrameType | None, outermost: FrameType) -> bool:
    """Whether the call itself is running, and not an import or a draw that the script repeats."""
    while frame and frame is not outermost:
        name = str(frame.f_globals.get("__name__"))
        if name.startswith(("importlib", "_frozen_importlib", draws.__name__)):
            return False
        frame = frame.f_back
    return True
