"""The variants of one compiled function, and what happens to a call that the last one misses.

The other variants are tried, newest first. If none fits, the call is traced, and then compiled or
interpreted as its `RecompilePolicy` decides. Compiling may come down to binding general code.
One thread at a time traces and compiles a function. No step runs under that lock, so long first
calls run side by side.
"""

import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tracejit import rules  # noqa: F401 (registers the composites)
from tracejit.dispatch.collector import collector_paused
from tracejit.dispatch.families import Families
from tracejit.dispatch.long_loops import compiling_long_loops
from tracejit.dispatch.lowering import Lowered, Partition, Steps, lower
from tracejit.dispatch.progress import showing_progress
from tracejit.dispatch.recompiling import RecompilePolicy
from tracejit.dispatch.stacked import stacking_for
from tracejit.dispatch.variants import Answers, Miss, SharedVariant, Variant, conclude, until_done
from tracejit.errors import PerformanceWarning
from tracejit.runtime import forks, nans  # noqa: F401 (forks registers its hooks)
from tracejit.runtime.executable import Layout, layout_of, readable
from tracejit.tracing.core.contents import is_int_too_large
from tracejit.tracing.core.state import GuardMiss, active_trace
from tracejit.tracing.core.tracebacks import show_users_frames
from tracejit.tracing.recording import Call, Recording, record
from tracejit.transforms.autodiff.control import TapeFull, long_logs
from tracejit.transforms.autodiff.repeated_values import NarrowGap

MAX_VARIANTS = 128

_caches: weakref.WeakSet["Cache"] = weakref.WeakSet()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class _Traced(NamedTuple):
    """A call that is ready to run. Its graph is lowered, and `steps` is None if not compiled."""

    recording: Recording
    lowered: Lowered
    inputs: list[Any]
    layouts: list[Layout]
    steps: Steps | None


class Cache:
    """`describe` makes the `Call` for some arguments. `enter` installs the code to try first."""

    def __init__(
        self, describe: Callable[..., Call], enter: Callable[[Any], None], backend: str | None
    ) -> None:
        self._describe, self._enter, self.backend = describe, enter, backend
        self._lock = threading.RLock()
        self._on_miss, self._on_first_call = weakly(self._missed), weakly(self._cold)
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self.policy, self._families = RecompilePolicy(), Families(self.backend)
        self._variants: list[Variant] = []
        self._misses = self._retired_hits = 0
        self._enter(self._on_first_call)

    def discard_code(self) -> None:
        with self._lock:
            self._keep([])
            self._families = Families(self.backend)
            self.policy.forget_paths()

    def info(self) -> CacheInfo:
        variants = self._variants
        hits = self._retired_hits + sum(variant.hits for variant in variants)
        return CacheInfo(hits, self._misses, MAX_VARIANTS, sum(x.size for x in variants))

    def allows_long_logs(self, call: Call) -> bool:
        """They count on memory that costs nothing until it is touched, and on no more batching."""
        is_whole = not getattr(call.transform, "partition", None)
        return self.policy.long_logs and is_whole and self.backend != "cuda"

    def _cold(self, /, *args: Any, **kwargs: Any) -> Any:
        return until_done(self._missed, args, kwargs, Miss())

    def _missed(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        try:
            for _ in range(2):  # each of these two is raised at most once
                try:
                    return self._find_or_trace(args, kwargs, miss)
                except TapeFull:
                    self.policy.long_logs = False
                except NarrowGap:
                    with self._lock:
                        self.policy.hints = dataclasses.replace(
                            self.policy.hints, defers_limits=False
                        )
                self.discard_code()
                miss = Miss()
            return self._find_or_trace(args, kwargs, miss)
        except Exception as error:
            if not active_trace():  # the outer call still needs to know where it came from
                show_users_frames(error)
            raise

    def _find_or_trace(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        known = untried = self._variants
        ends: dict[Variant, Answers] = {}
        while True:
            outcome = self._search(untried, args, kwargs, miss, ends)
            if type(outcome) is not Miss:
                return outcome
            if active_trace():
                return self._describe(args, kwargs).inline()
            miss = outcome
            if miss.failure and _is_final(miss):
                raise miss.failure
            with self._lock:
                # Another thread may have compiled this signature in the meantime.
                untried, known = [x for x in self._variants if x not in known], self._variants
                if not untried:
                    call = self._describe(args, kwargs)
                    traced = self._trace(call, miss.is_error, ends)
                    break
        return self._run(call, traced)

    def _search(
        self,
        variants: list[Variant],
        args: Any,
        kwargs: Any,
        miss: Miss,
        ends: dict[Variant, Answers],
    ) -> Any:
        """A result, or a `Miss`: one with the error of a check, if any variant had one.

        `ends` gets the place where each variant's search ended.
        """
        first = miss
        for variant in variants:
            if _is_final(miss):
                break
            outcome, entry = variant.search(args, kwargs, first)
            if type(outcome) is not Miss:
                self._enter(entry)
                return outcome
            ends[variant] = outcome.answers
            miss = outcome if outcome.is_error and outcome is not first else miss
        return miss

    @collector_paused()
    def _trace(self, call: Call, eager: bool, ends: dict[Variant, Answers]) -> _Traced:
        with showing_progress(call.function, "tracing") as progress, stacking_for(self.backend):
            recording = self._record(call, eager)
            progress.stage = "compiling"
            with np.errstate(all="ignore"):  # the caller's settings are not for the compiler's sums
                return self._compile(recording, getattr(call.transform, "partition", None), ends)

    def _record(self, call: Call, eager: bool) -> Recording:
        self._misses += 1
        if nans.is_on():
            call = call._replace(transform=getattr(call.transform, "showing_nans", call.transform))
        call = call._replace(follows_caller=True)
        families = self._families if self.backend in (None, "cpu") else None
        with compiling_long_loops(self.backend, families), long_logs(self.allows_long_logs(call)):
            recording = record(call, self.policy.hints, eager)
        failed = recording.failed_check and recording.failed_check.operation
        if isinstance(recording.error, TapeFull) or getattr(failed, "error", None) is TapeFull:
            recording.rewind()
            raise TapeFull
        return recording

    def _compile(
        self, recording: Recording, partition: Partition | None, ends: dict[Variant, Answers]
    ) -> _Traced:
        steps = None
        try:
            # The graph as traced may be huge, and must be garbage before the pause ends.
            lowered = lower(recording, partition)
            recording = dataclasses.replace(recording, graph=lowered.exact)
            inputs = [readable(item.original) for item in recording.inputs]
            layouts = [layout_of(item) for item in inputs]
            if self.policy.should_compile(recording, layouts):
                steps = lowered.compile(
                    self.backend, layouts, None if partition else self._families
                )
                if not steps.shared:
                    self.policy.count_compilation()
                self._add(recording, steps, ends)
        except BaseException:
            recording.rewind()
            self.policy.forget_paths()  # an attempt that was cut short does not count
            raise
        return _Traced(recording, lowered, inputs, layouts, steps)

    def _run(self, call: Call, traced: _Traced) -> Any:
        recording = traced.recording
        try:
            results = _results(traced, self.backend)
        except Exception as error:
            recording.rewind()
            # Here a guard can miss only where the function raises in a merged loop.
            needs_eager = recording.needs_eager or isinstance(error, GuardMiss)
            needs_eager |= is_int_too_large(error)
            if isinstance(error, GuardMiss):
                self._withdraw(traced.steps)  # or each such call would add the same variant again
            is_ours = isinstance(error, PerformanceWarning | TapeFull | NarrowGap)
            if recording.is_eager or not needs_eager or is_ours:
                raise
            results = None
        if results is None:
            with self._lock:
                traced = self._trace(call, eager=True, ends={})
            return self._run(call, traced)
        result = conclude(recording, results)
        if recording.error:
            raise recording.error
        return result

    def _add(self, recording: Recording, steps: Steps, ends: dict[Variant, Answers]) -> None:
        known = {variant: ends.get(variant, ()) for variant in self._variants}
        variant = SharedVariant.serving(recording, steps, self._on_miss, known)
        if variant in known:
            self.policy.discount_path()
        self._keep([variant, *[x for x in self._variants if x is not variant]][:MAX_VARIANTS])

    def _withdraw(self, steps: Steps | None) -> None:
        with self._lock:
            self._keep([x for x in self._variants if not (steps and x.withdraw(steps))])

    def _keep(self, variants: list[Variant]) -> None:
        self._retired_hits += sum(old.hits for old in self._variants if old not in variants)
        self._variants = variants
        self._enter(variants[0].entry if variants else self._on_first_call)


def _is_final(miss: Miss) -> bool:
    """An eager trace merges no loop, so an int that one carried may be Python's own there."""
    is_ours = isinstance(miss.failure, TapeFull | NarrowGap)
    return is_ours or (miss.is_final and not is_int_too_large(miss.failure))


def weakly(method: Any) -> Callable[..., Any]:
    """A method that does not keep its object alive.

    With no cycle through a compiled function, what it captured is freed as soon as it is dropped.
    """
    return functools.partial(method.__func__, weakref.proxy(method.__self__))


def discard_all_code() -> None:
    for cache in list(_caches):
        cache.discard_code()


def _results(traced: _Traced, backend: str | None) -> Any:
    _, lowered, inputs, layouts, steps = traced
    with suppress(GuardMiss):  # compiled maths fell on the other side of a test from NumPy's
        if steps and (results := steps.complete(*inputs)) is not None:
            return results
    with compiling_long_loops(backend):
        return lowered.interpret(layouts).complete(*inputs)


def _after_fork() -> None:
    for cache in _caches:
        cache._lock = threading.RLock()  # the thread that held the old one is not in the child
        cache._families.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
