"""The variants of one compiled function, and what happens when a call fits none of them.

A call that fits none is traced. It is then compiled, unless the function keeps taking new paths on
like arguments: those calls are interpreted, with one warning, until a path comes up again.
"""

import os
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.api.variants import Miss, Variant, conclude
from tracejit.errors import PerformanceWarning, TraceError
from tracejit.ir import Graph, Source
from tracejit.runtime.backends import find_backend
from tracejit.runtime.executable import Layout, layout_of, readable
from tracejit.tracing.hints import Hints
from tracejit.tracing.recording import Call, Recording, record
from tracejit.tracing.refusal import at_line, user_source, users_part
from tracejit.tracing.state import GuardMiss, active_trace
from tracejit.transforms.pipeline import finish, prepare

MAX_VARIANTS = 128
MAX_PATHS = 8  # compiled for one set of shapes before new paths are interpreted
REPEATS = 3  # of a path that was interpreted, before it is compiled after all
MANY_SHAPES = 32  # compilations before the warning
_PATHS_BEFORE_MERGING = 2

_caches: weakref.WeakSet["Cache"] = weakref.WeakSet()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class Cache:
    """`describe` makes the `Call` for some arguments. `enter` installs the function to try first."""

    def __init__(
        self, describe: Callable[..., Call], enter: Callable[[Any], None], backend: str | None
    ) -> None:
        self._describe, self._enter, self.backend = describe, enter, backend or "cpu"
        self._lock = threading.RLock()
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self.hints = Hints()
        self._variants: list[Variant] = []
        self._misses = self._retired_hits = 0
        self._has_warned = False
        self.discard_code()

    def discard_code(self) -> None:
        self._retired_hits = self.info().hits
        self._variants = []
        self._paths: Counter[int] = Counter()
        self._repeats: Counter[int] = Counter()
        self._enter(self._cold)

    def info(self) -> CacheInfo:
        variants = self._variants
        hits = self._retired_hits + sum(variant.hits for variant in variants)
        return CacheInfo(hits, self._misses, MAX_VARIANTS, len(variants))

    def _cold(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._missed(args, kwargs, None, None)

    def _missed(
        self, args: Any, kwargs: Any, failure: Exception | None, tried: Variant | None
    ) -> Any:
        if active_trace():
            return self._describe(args, kwargs).inline()
        known = self._variants
        try:
            outcome = self._search(known, args, kwargs, failure, tried)
            if type(outcome) is not Miss:
                return outcome
            with self._lock:
                if self._variants is not known and not outcome.failure:
                    fresh = [variant for variant in self._variants if variant not in known]
                    outcome = self._search(fresh, args, kwargs, None, None)
                    if type(outcome) is not Miss:
                        return outcome
                return self._trace(self._describe(args, kwargs), eager=outcome.failure is not None)
        except TraceError as error:
            raise error.with_traceback(users_part(error.__traceback__)) from error.__cause__

    def _search(
        self,
        variants: list[Variant],
        args: Any,
        kwargs: Any,
        failure: Exception | None,
        tried: Variant | None,
    ) -> Any:
        """A result, or a `Miss` that holds the error of a check, if the user's code may catch it."""
        last = tried
        for variant in variants:
            if _is_error(failure):
                break
            if variant is not tried:
                outcome = variant.attempt(*args, **kwargs)
                if type(outcome) is not Miss:
                    self._enter(variant.entry)
                    return outcome
                failure, last = outcome.failure, variant
        if failure is None or not _is_error(failure):
            return Miss(None)
        if last and last.needs_eager:
            return Miss(failure)
        raise failure

    def _trace(self, call: Call, eager: bool) -> Any:
        self._misses += 1
        recording = record(call, self.hints, eager)
        inputs = [readable(item.original) for item in recording.inputs]
        layouts = [layout_of(item) for item in inputs]
        graph = lower(recording)
        if not (eager or recording.error) and self._is_worth_compiling(recording, layouts):
            run = find_backend(self.backend).load(graph, layouts)
            self._add(recording, run)
            try:
                results = run(*inputs)
            except GuardMiss:
                pass  # compiled maths fell on the other side of a test than NumPy's did
            except Exception:
                if not recording.needs_eager:
                    raise
                recording.rewind()
                return self._trace(call, eager=True)
            else:
                assert results is not None
                return conclude(recording, results)
        results = find_backend("numpy").load(recording.graph if eager else graph, layouts)(*inputs)
        assert results is not None
        result = conclude(recording, results)
        if recording.error:
            raise recording.error
        return result

    def _add(self, recording: Recording, run: Any) -> None:
        def missed(args: Any, kwargs: Any, failure: Exception | None) -> Any:
            return self._missed(args, kwargs, failure, variant)

        variant = Variant(recording, run, missed)
        variants = [variant, *self._variants]
        self._retired_hits += sum(old.hits for old in variants[MAX_VARIANTS:])
        self._variants = variants[:MAX_VARIANTS]
        self._enter(variant.entry)

    def _is_worth_compiling(self, recording: Recording, layouts: list[Layout]) -> bool:
        shapes = hash(tuple(layouts))
        path = hash((shapes, recording.path, repr(recording.pinned)))
        if len(self._repeats) > MAX_VARIANTS * MAX_PATHS:
            self._paths.clear()
            self._repeats.clear()
        self._repeats[path] += 1
        self._paths[shapes] += 1
        if recording.guards and self._paths[shapes] >= _PATHS_BEFORE_MERGING:
            self.hints.merge = True
        previous, self._pinned = getattr(self, "_pinned", {}), recording.pinned
        if self._paths[shapes] > MAX_PATHS:
            self._warn(*_why_paths_change(recording, previous))
            return self._repeats[path] == REPEATS
        if self._misses > MANY_SHAPES:
            self._warn(
                "calls a function that is compiled again for each new shape of its arrays",
                "Pad the arrays to a few fixed shapes, and mask the padding with np.where.",
                user_source(),
            )
        return True

    def _warn(self, cause: str, remedy: str, source: Source | None) -> None:
        if not self._has_warned:
            self._has_warned = True
            file, line, _ = source or Source("<unknown>", 0)
            warnings.warn_explicit(at_line(cause, remedy, source), PerformanceWarning, file, line)


def lower(recording: Recording) -> Graph:
    """The graph as a back end takes it."""
    graph, notes = prepare(recording.graph)
    recording.notes += notes
    return finish(graph)


def discard_all_code() -> None:
    for cache in list(_caches):
        cache.discard_code()


def _is_error(failure: Exception | None) -> bool:
    return failure is not None and not isinstance(failure, GuardMiss)


def _why_paths_change(
    recording: Recording, previous: dict[str, Any]
) -> tuple[str, str, Source | None]:
    changed = [k for k, v in recording.pinned.items() if repr(previous.get(k, v)) != repr(v)]
    slow = "so new calls are traced again and interpreted"
    if changed or not recording.guards:
        what = f"`{changed[0]}`" if changed else "something that it reads"
        return (
            f"calls a function for which {what} keeps changing, {slow}",
            "Pass what changes as an array or a number that is not static.",
            user_source(),
        )
    return (
        f"needs a traced value in Python, and it keeps changing, {slow}",
        "Use np.where, tracejit.cond or tracejit.while_loop in place of the Python test.",
        recording.guards[0],
    )


def _after_fork() -> None:
    for cache in _caches:
        cache._lock = threading.RLock()  # the thread that held the old one is not in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
