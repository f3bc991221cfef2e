"""What one trace knows of the branches that it merged, and how it gives up on one.

Some things cannot be judged at the branch itself. A variable whose arms disagree is deleted, which
is right unless it is read later. A merged value is a new object, which is right unless code asks
which object it is (`identity`) or writes through it (`aliases`). Then the trace starts again, with
a guard for that branch.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

from tracejit.ir import Source
from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.control.aliases import Aliases
from tracejit.tracing.control.objects import Objects
from tracejit.tracing.control.stores import CellStore, Slot
from tracejit.tracing.core.state import Trace, TracePart


class Merger(TracePart):
    """With `prefers_guards` it merges only where no guard could stand, as in a scan's body.

    suspended      How many generators are waiting in a `try` or a `with` block.
    has_finaliser  Whether the code defines a class with `__del__`.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        hints = trace.hints
        # An error may be due to merging, and in a merged arm it would reach no handler.
        self.prefers_guards = hints.eager or hints.suspects_merging or None in hints.unmerged
        self.sites: set[Source] = set()
        self.loops: set[Source] = set()
        self.suspended, self.has_finaliser = 0, False
        self.aliases = Aliases(trace, self.give_up_all)
        self._dropped: dict[str, Source] = {}
        self._made: dict[int, tuple[Source, weakref.ref[Any] | None]] = {}

    @property
    def is_suspect(self) -> bool:
        """Whether an error might go away with less merging."""
        return bool(self.sites) and not self.prefers_guards

    @property
    def may_finalise(self) -> bool:
        """Whether code may run just because an object loses its last reference."""
        classes = Capture.of(self.trace).classes.values()
        has_del = self.has_finaliser or any("__del__" in vars(x.original) for x in classes)
        return has_del or self.suspended > 0

    def can_merge(self, site: Source) -> bool:
        return self.allows(site) and (not self.prefers_guards or self.trace.speculative > 0)

    def allows(self, site: Source) -> bool:
        """Whether a value that stands for one of two may be made there."""
        hints = self.trace.hints
        if hints.compares_identity and hints.has_unlogged_code:
            return False  # an `is` that has not been rewritten could tell
        return site not in hints.unmerged

    def give_up(self, site: Source, reason: str) -> NoReturn:
        self.give_up_all([site], reason)

    def give_up_all(self, sites: Iterable[Source], reason: str) -> NoReturn:
        reasons = dict.fromkeys(sorted(sites), reason)
        unmerged = dict(self.trace.hints.unmerged) | reasons
        self.trace.retrace(f"{min(reasons)} cannot be merged", unmerged=unmerged)

    def drop(self, site: Source, slot: Slot) -> None:
        """Note that the paths disagree on a slot. Only a local variable can be left unbound."""
        store = slot[0]
        if type(store) is not CellStore or store.name is None:
            reason = "its paths leave a list, a dict or an object with different lengths or types"
            self.give_up(site, reason)
        if Objects.current().copy_of(store.target):
            self.give_up(site, f"its paths give `{store.name}` different types or shapes")
        self._dropped[store.name] = site

    def blame(self, error: BaseException, site: Source | None = None) -> None:
        """Start again if `error` may be due to merging: at `site`, or by a deleted variable."""
        if isinstance(error, NameError):
            for name, dropper in self._dropped.items():
                if repr(name) in str(error):
                    if dropper in self.loops and dropper not in self.trace.hints.peeled:
                        reason = f"the first pass of {dropper} defines `{name}`"
                        self.trace.retrace(reason, peeled=self.trace.hints.peeled | {dropper})
                    shown = "the result" if name == "__result__" else f"`{name}`"
                    self.give_up(dropper, f"its paths give {shown} different types or shapes")
        elif self.is_suspect and "is ambiguous" in str(error):  # `in` tries identity before `==`
            self.trace.retrace("a merged array may have been looked up", suspects_merging=True)
        if site is not None:
            text = str(error).partition("\n")[0]
            self.give_up(site, f"tracing all of its paths raised {type(error).__name__}: {text}")

    def note_made(self, site: Source, item: Any) -> Any:
        """`item` stands for one of two objects. A tuple's entry may outlive it, at no harm."""
        self._made[id(item)] = site, weakref.ref(item) if isinstance(item, Tracer) else None
        return item

    def observe_identity(self, item: Any) -> None:
        if id(item) in self._made:
            site, reference = self._made[id(item)]
            if reference() is item if reference else isinstance(item, tuple):
                self.give_up(site, "it picks one of two objects, and later code asks which")
