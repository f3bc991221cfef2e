"""What one trace knows of the branches that it merged, and how it gives up on one.

Some things cannot be judged at the branch itself. A variable whose arms disagree is deleted, which
is right unless it is read later. A merged value is a new object, which is right unless code asks
which object it is (`identity`) or writes through it (`aliases`). Then the trace starts again, with
a guard for that branch.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from tracejit.ir import Source
from tracejit.tracing.array import Tracer
from tracejit.tracing.array.unions import UnionTracer
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.control.aliases import Aliases
from tracejit.tracing.control.objects import Objects
from tracejit.tracing.control.stores import CellStore, ListStore, Slot
from tracejit.tracing.core import ranges
from tracejit.tracing.core.scopes import values_of
from tracejit.tracing.core.state import Trace, TracePart

SHORT = 16  # passes, up to which a loop may be unrolled by choice


class Merger(TracePart):
    """With `prefers_guards` it merges only where no guard could stand, as in a scan's body.

    suspended      How many generators are waiting in a `try` or a `with` block.
    has_finaliser  Whether the code defines a class with `__del__`.
    arms           The open arms of branches and loops, outermost first.
    make_list      Makes the stand-in for a list: see `lists`.
    findings       What each loop carried when it was last traced.
    pass_sizes     The operations in one pass of each `for`. None if it holds a loop.
    has_outdated   Whether a loop has taken over an array: see `loops/swaps.py`.
    """

    def __init__(self, trace: Trace, make_list: Callable[..., Any]) -> None:
        super().__init__(trace)
        self.make_list = make_list
        hints = trace.hints
        # An error may be due to merging, and in a merged arm it would reach no handler.
        self.prefers_guards = hints.eager or hints.suspects_merging or None in hints.unmerged
        self.sites: set[Source] = set()
        self.loops: set[Source] = set()
        self.arms: list[Any] = []
        self._repeated: set[Source] = set()
        self._tests: list[tuple[Source, Callable[[], bool]]] = []
        self._births: dict[int, Source] = {}
        self._loop_of: dict[Source, Source] = {}
        self.findings: dict[Source, Any] = {}
        self.pass_sizes: dict[Source, int | None] = {}
        self.suspended, self.has_finaliser, self.has_outdated = 0, False, False
        self.aliases = Aliases(trace, self.peel_or_give_up)
        self._dropped: dict[str, Source] = {}
        self._made: dict[int, tuple[Source, Callable[[], Any] | None]] = {}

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

    def note_merged(self, site: Source, is_for: bool = False) -> None:
        self.sites.add(site)
        loops = [arm.site for arm in self.arms if arm.passes and arm.passes.counts]
        if loops or is_for:
            self._loop_of[site] = site if is_for else loops[-1]

    @property
    def is_in_long_loop(self) -> bool:
        return math.prod(arm.passes.most() for arm in self.arms if arm.passes) > SHORT

    def is_repeated(self, site: Source) -> bool:
        """Whether it has been reached in a long loop, whose first pass it may be in now."""
        if self.is_in_long_loop:
            self._repeated.add(site)
        return site in self._repeated

    def fix_counts(self) -> None:
        """Guard the numbers that the counts of the open loops come from, for a size needs them."""
        trace, outside = self.trace, self.arms[0].outside
        counts = [x for arm in self.arms if arm.passes for x in arm.passes.counts]
        pending = [x for x in counts if not trace.is_fixed(x)]
        if not pending or trace.speculative > len(self.arms):
            return
        inner, seen = {x for arm in self.arms for x in values_of(arm.builder)}, set()
        while pending:
            if (value := pending.pop()) in seen or value.shape or value.dtype.kind not in "iu":
                continue
            seen.add(value)
            if value not in inner and value not in trace.out_of_scope:
                with outside:
                    trace.concrete(value)
            elif value.node:
                pending += value.node.inputs

    def stand_in(self, site: Source, items: list[Any], is_new: bool = True) -> Any:
        """For a list that nothing else refers to, unless it must stay real."""
        hints = self.trace.hints
        is_doubted = hints.suspects_merging or None in hints.unmerged
        return (
            self.make_list(site, items, is_new) if self.allows(site) and not is_doubted else items
        )

    def note_list(self, site: Source, items: list[Any]) -> Any:
        """The same, if a loop is known to need it. An entry that outlives its list does no harm."""
        self._births[id(items)] = site
        return self.stand_in(site, items) if site in self.trace.hints.lists else items

    def note_indexing(self, items: list[Any], index: Tracer) -> None:
        """A short loop is better unrolled."""
        if self.arms and type(index) is not UnionTracer and index.dtype.kind in "iu":
            reach = None if index.ndim else ranges.bounds(index.value)
            if reach and reach.high - reach.low >= SHORT and self.is_in_long_loop:
                self._ask_for_stand_in(items)

    def require_at_end(self, site: Source, test: Callable[[], bool]) -> None:
        """The list of `site` stays real unless `test` holds when the function has returned."""
        self._tests.append((site, test))

    def finish(self) -> None:
        for site, test in self._tests:
            if not test():
                self.keep_real(site, "it makes a list of lists, and one of those is changed")

    def keep_real(self, site: Source, reason: str) -> NoReturn:
        unmerged = {**self.trace.hints.unmerged, site: reason}
        self.trace.retrace(f"the list of {site} cannot be an array", unmerged=unmerged)

    def _ask_for_stand_in(self, items: Any) -> None:
        site, known = self._births.get(id(items)), self.trace.hints.lists
        if site and site not in known and self.allows(site):
            self.trace.retrace(f"a loop needs the list of {site} as an array", lists=known | {site})

    def give_up(self, site: Source, reason: str) -> NoReturn:
        self.give_up_all([site], reason)

    def give_up_all(self, sites: Iterable[Source], reason: str) -> NoReturn:
        """No guard can stand in a `for` that is traced once, so such a loop is unrolled first."""
        sites = sorted(sites)
        around = {self._loop_of[x]: x for x in sites if x in self._loop_of}
        reasons = {
            loop: reason if x == loop else f"of line {x.line}, where {reason}"
            for loop, x in around.items()
        } or dict.fromkeys(sites, reason)
        unmerged = dict(self.trace.hints.unmerged) | reasons
        self.trace.retrace(f"{min(reasons)} cannot be merged", unmerged=unmerged)

    def peel_or_give_up(self, sites: Iterable[Source], reason: str) -> NoReturn:
        """A loop gets a second chance, with a first pass that is traced by itself."""
        self._peel(sites)
        self.give_up_all(sites, reason)

    def _peel(self, sites: Iterable[Source]) -> None:
        peeled = self.trace.hints.peeled
        if loops := self.loops.intersection(sites) - peeled:
            self.trace.retrace(
                f"the first pass of {min(loops)} is unlike the rest", peeled=peeled | loops
            )

    def drop(self, site: Source, slot: Slot) -> None:
        """Note that the paths disagree on a slot. Only a local variable can be left unbound."""
        store = slot[0]
        if type(store) is ListStore and (site in self.loops or self.is_in_long_loop):
            self._ask_for_stand_in(store.target)
            if reason := self.trace.hints.unmerged.get(self._births.get(id(store.target), site)):
                self.give_up(site, reason)
        if type(store) is not CellStore or store.name is None:
            reason = "its paths leave a list, a dict or an object with different lengths or types"
            self.peel_or_give_up([site], reason)
        if Objects.current().copy_of(store.target):
            self.give_up(site, f"its paths give `{store.name}` different types or shapes")
        self.note_dropped(site, slot)

    def note_dropped(self, site: Source, slot: Slot) -> None:
        self._dropped[str(slot[0].name)] = site

    def blame(
        self, error: BaseException, site: Source | None = None, may_peel: bool = False
    ) -> None:
        """Start again if `error` may be due to merging: at `site`, or by a deleted variable."""
        if isinstance(error, NameError):
            for name, dropper in self._dropped.items():
                if repr(name) in str(error):
                    shown = "the result" if name == "__result__" else f"`{name}`"
                    reason = f"its paths give {shown} different types or shapes"
                    self.peel_or_give_up([dropper], reason)
        elif self.is_suspect and "is ambiguous" in str(error):  # `in` tries identity before `==`
            self.trace.retrace("a merged array may have been looked up", suspects_merging=True)
        if site is not None:
            text = str(error).partition("\n")[0]
            reason = f"tracing all of its paths raised {type(error).__name__}: {text}"
            if isinstance(error, IndexError | NameError):  # as in `if k > 0: use(previous)`
                self._peel({arm.site for arm in self.arms if arm.passes} | {site})
            (self.peel_or_give_up if may_peel else self.give_up_all)([site], reason)

    def note_made(self, site: Source, item: Any) -> Any:
        """`item` stands for one of two objects. A tuple's entry may outlive it, at no harm."""
        if isinstance(item, Tracer | tuple):
            self._made[id(item)] = site, weakref.ref(item) if isinstance(item, Tracer) else None
        else:
            self._made[id(item)] = site, lambda: item
        return item

    def is_made(self, item: Any) -> bool:
        _, reference = self._made.get(id(item), (None, lambda: None))
        return reference() is item if reference else isinstance(item, tuple)

    def forget_made(self, item: Any) -> None:
        del self._made[id(item)]

    def observe_identity(self, item: Any) -> None:
        if id(item) in self._made and self.is_made(item):
            site = self._made[id(item)][0]
            self.give_up(site, "it picks one of two objects, and later code asks which")
