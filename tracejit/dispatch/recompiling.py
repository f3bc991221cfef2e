"""Decides whether a new trace is worth compiling, and warns once when a function keeps needing one.

A signature is what the arguments decide: structure, layouts and static values. Within one, each way
of meeting the guards is a path. A few paths are compiled. Later ones are interpreted, unless they
come up again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracejit.ir import Source
from tracejit.runtime.executable import Layout
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.refusal import user_source, warn_of_slowness
from tracejit.tracing.recording import Recording

MAX_PATHS = 8
REPEATS = 3  # of an interpreted path, before it is compiled after all
MANY_SIGNATURES = 24

_PATHS_BEFORE_MERGING = 2
_REMEMBERED = 1024
_SLOW = "so such calls are traced again and interpreted"


class RecompilePolicy:
    """
    _paths    How many traces each signature has had.
    _repeats  How many traces each path has had.
    _compiled The first signatures that got code of their own.
    _handled  How many calls were interpreted because the function caught an error.
    """

    def __init__(self) -> None:
        self.hints = Hints(defers_limits=True)
        self.long_logs = True  # until one overflows
        self._paths: Counter[int] = Counter()
        self._repeats: Counter[int] = Counter()
        self._handled = self._signature = 0
        self._compiled: set[int] = set()
        self._pinned: dict[str, Any] = {}
        self._guards: dict[Source | None, int] = {}
        self._has_warned = False

    def forget_paths(self) -> None:
        self._paths.clear()
        self._repeats.clear()

    def should_compile(self, recording: Recording, layouts: Sequence[Layout]) -> bool:
        self.hints = recording.hints
        if recording.error:
            return False
        if recording.failed_check:
            self._handled += 1
            if self._handled > MAX_PATHS:
                self._warn(
                    f"often raises an error that is then handled, {_SLOW}",
                    "Test for the condition beforehand, in place of catching the error.",
                    recording.failed_check.source,
                )
            return False
        if recording.unrolled:
            source, reason = recording.unrolled
            self._warn(
                f"has a long loop that is slow to compile, and is unrolled because {reason}",
                "Make its passes alike, or write it with tracejit.scan.",
                source,
            )
        if len(self._repeats) > _REMEMBERED:
            self.forget_paths()
        labels = tuple(item.place.label for item in recording.inputs)
        signature = self._signature = hash((tuple(layouts), labels, repr(recording.static)))
        path = hash((signature, tuple(recording.guards.values()), repr(recording.pinned)))
        self._paths[signature] += 1
        self._repeats[path] += 1
        earlier_pinned, earlier_guards = self._pinned, self._guards
        self._pinned, self._guards = recording.pinned, recording.guards
        if recording.guards and self._paths[signature] >= _PATHS_BEFORE_MERGING:
            self.hints = replace(self.hints, merge=True)
        if self._paths[signature] > MAX_PATHS:
            self._warn_of_paths(earlier_pinned, earlier_guards)
            return self._repeats[path] == REPEATS
        return True

    def discount_path(self) -> None:
        """The trace that `should_compile` last saw was only another length of a known path."""
        self._paths[self._signature] -= 1

    def count_compilation(self) -> None:
        """The trace that `should_compile` last saw got code of its own."""
        if len(self._compiled) <= MANY_SIGNATURES:
            self._compiled.add(self._signature)
        if len(self._compiled) > MANY_SIGNATURES:
            self._warn(
                "calls a function that is compiled again for each new shape or static value",
                "Pad its arrays to a few fixed shapes, and mask the padding with np.where.",
                user_source(),
            )

    def _warn_of_paths(self, pinned: dict[str, Any], guards: dict[Source | None, int]) -> None:
        """Name what differs between the newest trace and the one before, which had these."""
        names = [k for k, v in self._pinned.items() if repr(pinned.get(k, v)) != repr(v)]
        lines = [line for line, answers in self._guards.items() if guards.get(line) != answers]
        if names or not self._guards:
            what = f"`{names[0]}`" if names else "something that it reads"
            self._warn(
                f"calls a function for which {what} keeps changing, {_SLOW}",
                "Pass what changes as an array or a number.",
                user_source(),
            )
        else:
            self._warn(
                f"needs a traced value in Python, and it keeps changing, {_SLOW}",
                "Use np.where, tracejit.cond or tracejit.while_loop in place of a Python test,"
                " and keep sizes fixed.",
                next(iter(lines or self._guards)),
            )

    def _warn(self, cause: str, remedy: str, source: Source | None) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_of_slowness(cause, remedy, source)
