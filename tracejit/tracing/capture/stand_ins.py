"""The identity of differentiated arguments, for `is` and `id`.

Under a derivative such an argument is replaced by a stand-in, so that its derivative stays apart
from that of any other name for the same array. `is` and `id` ask here what it stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir import Source
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.core.refusal import user_source
from tracejit.tracing.core.state import TracePart, current_trace


class StandIns(TracePart):
    """
    derivatives  How many have been begun.
    comparisons  How often `is` has found that a stand-in is its original.
    ids          How often `id` has given an original's. `source` is the line of the last of either.
    """

    def __init__(self) -> None:
        super().__init__(current_trace())
        self.derivatives = self.comparisons = self.ids = 0
        self.source: Source | None = None
        # By the id of a stand-in: itself, to keep the id its own, its original, and if it is apart.
        self._known: dict[int, tuple[Any, Any, bool]] = {}
        self._views: dict[int, tuple[ArrayTracer, ArrayTracer]] = {}

    @classmethod
    def current(cls) -> StandIns:
        return current_trace().parts.get(cls) or cls()

    def noting(self, function: Callable[..., Any], args: Sequence[Any], is_apart: bool) -> Any:
        """`function`, for stand-ins of `args`. Those that are apart are their own to `is`."""

        def call(*inner: Any) -> Any:
            for original, copy in zip(trees.walk(tuple(args)), trees.walk(inner), strict=True):
                if copy is not original:
                    self._known[id(copy)] = copy, original, is_apart
            return function(*inner)

        return call

    def behind(self, item: Any, for_id: bool = False) -> Any:
        while (known := self._known.get(id(item))) and (for_id or not known[2]):
            item = known[1]
        return item

    def outer_array(self, item: Any) -> Any:
        """For a stand-in array, or a view of one, the same of the original while they agree."""
        root = item
        while type(root) is ArrayTracer and root.parent is not None:
            root = root.parent
        if type(root) is not ArrayTracer or id(root) not in self._known:
            return item
        original = self._known[id(root)][1]
        value = self.trace.contents.aliases.get(root.value, root.value)
        if type(original) is not ArrayTracer or value is not original.value:
            return item
        if id(item) not in self._views:
            self._views[id(item)] = item, same_view(item, original)
        return self._views[id(item)][1]


def same_view(view: ArrayTracer, root: ArrayTracer) -> ArrayTracer:
    """What `view` is of its own root, of another."""
    if view.parent is None or view.step is None:
        return root
    return same_view(view.parent, root).derive(view.step, view.layout, view.writable)


def are_same(a: Any, b: Any) -> bool:
    """`a is b`, as the plain function would find."""
    if a is b:
        return True
    stand_ins = StandIns.current()
    if stand_ins.behind(a) is not stand_ins.behind(b):
        return False
    stand_ins.comparisons += 1
    stand_ins.source = user_source()
    return True


def identified(item: Any) -> Any:
    """The object whose `id` the plain function would get."""
    stand_ins = StandIns.current()
    if (found := stand_ins.behind(item, for_id=True)) is not item:
        stand_ins.ids += 1
        stand_ins.source = user_source()
    return found
