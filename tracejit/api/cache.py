"""The variants of one compiled function, and what happens to a call that the last one misses.

The other variants are tried, newest first. If none fits, the call is traced, and then compiled or
interpreted as `churn` decides.
"""

import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracejit.api.churn import Churn
from tracejit.api.variants import Miss, Variant, conclude
from tracejit.errors import TraceError
from tracejit.ir import Graph
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, layout_of, readable
from tracejit.tracing.limits import require_compilable
from tracejit.tracing.recording import Call, Recording, record
from tracejit.tracing.refusal import users_part
from tracejit.tracing.state import GuardMiss, active_trace
from tracejit.transforms.pipeline import finish, prepare

MAX_VARIANTS = 128

_DEEP_RECURSION = (
    "Tracing takes several Python frames for each call and each level of a nested argument. "
    "Write the recursion as a loop, flatten the argument, or call sys.setrecursionlimit."
)

_caches: weakref.WeakSet["Cache"] = weakref.WeakSet()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class Cache:
    """`describe` makes the `Call` for some arguments. `enter` installs the code to try first."""

    def __init__(
        self, describe: Callable[..., Call], enter: Callable[[Any], None], backend: str | None
    ) -> None:
        self._describe, self._enter, self.backend = describe, enter, backend
        self._lock = threading.RLock()
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self.churn = Churn()
        self._variants: list[Variant] = []
        self._misses = self._retired_hits = 0
        self._enter(self._cold)

    def discard_code(self) -> None:
        with self._lock:
            self._retired_hits, self._variants = self.info().hits, []
            self.churn.forget_paths()
            self._enter(self._cold)

    def info(self) -> CacheInfo:
        variants = self._variants
        hits = self._retired_hits + sum(variant.hits for variant in variants)
        return CacheInfo(hits, self._misses, MAX_VARIANTS, len(variants))

    def _cold(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._missed(args, kwargs, Miss(None, None))

    def _missed(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        known = self._variants
        outcome = self._search(known, args, kwargs, miss)
        if type(outcome) is not Miss:
            return outcome
        if active_trace():
            return self._describe(args, kwargs).inline()
        with self._lock:
            # Another thread may have compiled this signature in the meantime.
            fresh = [variant for variant in self._variants if variant not in known]
            outcome = self._search(fresh, args, kwargs, outcome)
            if type(outcome) is not Miss:
                return outcome
            if outcome.failure and outcome.is_final:
                raise outcome.failure
            try:
                with collector_paused():
                    return self._trace(self._describe(args, kwargs), eager=outcome.is_error)
            except TraceError as error:
                raise error.with_traceback(users_part(error.__traceback__)) from error.__cause__
            except RecursionError as error:
                error.add_note(_DEEP_RECURSION)
                raise

    def _search(self, variants: list[Variant], args: Any, kwargs: Any, miss: Miss) -> Any:
        """A result, or a `Miss`: one with the error of a check, if any variant had one."""
        tried = miss.variant
        for variant in variants:
            if miss.failure and miss.is_final:
                break
            if variant is not tried:
                outcome = variant.attempt(*args, **kwargs)
                if type(outcome) is not Miss:
                    self._enter(variant.entry)
                    return outcome
                miss = outcome if outcome.failure and outcome.is_error else miss
        return miss

    def _trace(self, call: Call, eager: bool) -> Any:
        self._misses += 1
        recording = record(call, self.churn.hints, eager)
        inputs = [readable(item.original) for item in recording.inputs]
        layouts = [layout_of(item) for item in inputs]
        graph, results = lower(recording), None
        try:
            if self.churn.should_compile(recording, layouts):
                run = backends.load(self.backend, graph, layouts, recording.on_device)
                self._add(recording, run)
                results = _run_first(run, inputs)
            if results is None:
                results = backends.load("numpy", graph, layouts, recording.on_device)(*inputs)
        except Exception as error:
            recording.rewind()
            # Here a guard can miss only where the function raises in a merged loop.
            needs_eager = recording.needs_eager or isinstance(error, GuardMiss)
            if recording.is_eager or not needs_eager or isinstance(error, Warning):
                raise
        if results is None:
            return self._trace(call, eager=True)
        result = conclude(recording, results)
        if recording.error:
            raise recording.error
        return result

    def _add(self, recording: Recording, run: Executable) -> None:
        variants = [Variant(recording, run, self._missed), *self._variants]
        self._retired_hits += sum(old.hits for old in variants[MAX_VARIANTS:])
        self._variants = variants[:MAX_VARIANTS]
        self._enter(variants[0].entry)


def lower(recording: Recording) -> Graph:
    """The graph as a back end takes it."""
    graph, notes = prepare(recording.graph)
    recording.notes += notes
    graph = finish(graph)
    require_compilable(graph)
    return graph


@contextmanager
def collector_paused() -> Iterator[None]:
    """A long trace makes millions of objects that all stay alive, and the search for garbage
    among them would take more time than the tracing."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
            gc.collect(0)  # the trace's cycles would keep the call's arguments alive


def discard_all_code() -> None:
    for cache in list(_caches):
        cache.discard_code()


def _run_first(run: Executable, inputs: list[Any]) -> Any:
    try:
        return run(*inputs)
    except GuardMiss:
        return None  # compiled maths fell on the other side of a test from NumPy's


def _after_fork() -> None:
    for cache in _caches:
        cache._lock = threading.RLock()  # the thread that held the old one is not in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
