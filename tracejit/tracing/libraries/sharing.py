"""Keeps a tracer and a real array in step, where a library's object holds the array.

    m = sparse.csr_array(np.eye(3))     # a real object
    data = m.data                       # a tracer, linked to the real m.data
    data *= 2                           # changes the tracer alone
    m.setdiag(5)                        # `push` writes the twos into m.data, the library runs,
                                        # and `pull` writes its fives into the tracer

Contents that depend on an argument cannot be pushed, so the library may not read them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tracejit import ops
from tracejit.ir import Source, Value
from tracejit.ops.primitive import INDEX
from tracejit.tracing.array import ArrayTracer, as_array, to_value
from tracejit.tracing.array.cells import Cell
from tracejit.tracing.array.layout import is_contiguous, layout_of
from tracejit.tracing.capture.overlaps import placement
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.core.state import Dependence, Trace, TracePart
from tracejit.tracing.libraries.holdings import memory_of, overlap


@dataclass(eq=False)
class Link:
    """When they last agreed, the tracer's cell held `value` and the array held `contents`.

    `is_late` marks a link made in a branch or a loop body to an array that is older than that.
    """

    array: Any
    tracer: ArrayTracer
    value: Value
    contents: bytes
    is_late: bool = False

    @staticmethod
    def between(array: Any, tracer: ArrayTracer, is_late: bool = False) -> Link:
        return Link(array, tracer, tracer.cell.value, array.tobytes(), is_late)

    @property
    def is_ahead(self) -> bool:
        return self.tracer.cell.value is not self.value


class _Pair(NamedTuple):
    """Tracers that overlap, though neither is a view of the other."""

    links: tuple[Link, Link]
    source: Source | None


class SharedArrays(TracePart):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._links: dict[int, list[Link]] = {}  # by the id of the owner of the memory
        self._pairs: list[_Pair] = []
        self._written: set[Link] = set()
        self._unlinked: list[tuple[Callable[[], bool], Callable[[], str], Source | None]] = []
        self._buffers: list[tuple[Callable[[], bool], Callable[[], None]]] = []

    def __bool__(self) -> bool:
        return bool(self._links)

    def add(self, link: Link) -> None:
        self._links.setdefault(id(memory_of(link.array)), []).append(link)

    def tracer_for(self, array: Any, is_old: bool) -> ArrayTracer:
        """`is_old` says that the array was there before the innermost speculation began."""
        overlapping = self.links_to([array])
        for link in overlapping:
            if (view := self._view(link, array)) is not None:
                return view
        tracer = as_array(array)
        tracer.writable = bool(array.flags.writeable)
        self.add(link := Link.between(array, tracer, is_old))
        self._pairs += [_Pair((other, link), user_source()) for other in overlapping]
        return self._handed_out(link)

    def links_to(self, arrays: Iterable[Any]) -> list[Link]:
        found = (
            link
            for array in arrays
            for link in self._links.get(id(memory_of(array)), ())
            if overlap(link.array, array)
        )
        return list(dict.fromkeys(found))

    def tracers_of(self, arrays: Iterable[Any]) -> list[tuple[Any, ArrayTracer]]:
        """Each of these arrays that a tracer stands for as a whole, and that tracer."""
        return [
            (array, link.tracer)
            for array in arrays
            for link in self.links_to([array])[:1]
            if placement(link.array, 0) == placement(array, 0)
            and array.flags.c_contiguous
            and is_contiguous(link.tracer.shape, link.tracer.layout)
        ]

    def parts_of(self, array: Any) -> list[tuple[ArrayTracer, tuple[Any, ...]]]:
        """The tracers that stand for parts of a dense array, each with its place for `part_of`."""
        start, parts = array.ctypes.data, []
        for link in self.links_to([array]) if array.flags.c_contiguous else ():
            low, high = byte_bounds(part := link.array)
            is_whole = link.tracer.parent is None and link.tracer.dtype == part.dtype
            if is_whole and start <= low and high <= start + array.nbytes:
                place = part.shape, part.dtype, part.ctypes.data - start, part.strides
                parts.append((link.tracer, place))
        return parts

    def release(self, arrays: Iterable[Any], held: Iterable[Any]) -> None:
        """Drop the links to `arrays`, but for memory that is `held` by a library's object."""
        for key in {id(memory_of(x)) for x in arrays} - {id(memory_of(x)) for x in held}:
            self._links.pop(key, None)

    def push(self, links: Iterable[Link]) -> list[Link]:
        """Bring the arrays up to date. Gives the links whose contents depend on an argument."""
        behind = []
        for link in (link for link in links if link.is_ahead):
            self._written.add(link)
            if self.trace.dependence(link.tracer.value) is Dependence.ARGUMENT:
                behind.append(link)
                continue
            if link.array.flags.writeable:
                link.array[...] = link.tracer.concrete()
            elif link.array.tobytes() != link.tracer.concrete().tobytes():
                behind.append(link)
                continue
            link.value, link.contents = link.tracer.cell.value, link.array.tobytes()
        return behind

    def pull(self, links: Iterable[Link]) -> bool:
        """Bring the tracers up to date. Gives whether any had to be."""
        changed = [link for link in links if link.array.tobytes() != link.contents]
        for link in changed:
            if link.array.shape != link.tracer.shape:
                refuse("resizes an array that a library's object holds", "Make a new object.")
            link.tracer.write(to_value(link.array, link.tracer.dtype))
            link.value, link.contents = link.tracer.cell.value, link.array.tobytes()
        return bool(changed)

    def forbid_change(self, has_changed: Callable[[], bool], name: Callable[[], str]) -> None:
        """For a copy that is handed out with no link, so that a change to it would be lost."""
        self._unlinked.append((has_changed, name, user_source()))

    def watch_buffer(self, array: Any, name: Callable[[], str]) -> None:
        """For an array in real memory that traced code holds too, such as a bytearray's.

        No link can follow that. Only a tracer whose memory nothing else holds may be written to.
        """
        held, unshared, source = [memory_of(array)], [object()], user_source()
        if type(held[0]) is bytes:
            return
        before = bytes(held[0])

        def refuse_write() -> NoReturn:
            refuse(
                f"uses {name()} to share the memory of a buffer, and writes into one of the two",
                "Copy the array, or make it of `bytes(buffer)`.",
                source,
            )

        def on_write(cell: Cell) -> None:
            if sys.getrefcount(held[0]) > sys.getrefcount(unshared[0]):
                refuse_write()

        for link in self.links_to([array]):
            link.tracer.cell.on_write = on_write
        self._buffers.append((lambda: bytes(held[0]) != before, refuse_write))

    def verify(self) -> None:
        """At the end of the trace, since these writes may come at any time."""
        for has_changed, name, source in self._unlinked:
            if has_changed():
                refuse(
                    f"uses {name()} on a library's object, or a part of one, that it changes later",
                    "Change a copy of it, or do that outside the compiled function.",
                    source,
                )
        for has_changed, refuse_write in self._buffers:
            if has_changed():
                refuse_write()
        for links, source in self._pairs:
            if any(link.is_ahead or link in self._written for link in links):
                refuse(
                    "reads part of a library's object in two overlapping ways, and writes into one",
                    "Take the larger part first, and the smaller one from that.",
                    source,
                )

    def _view(self, link: Link, array: Any) -> ArrayTracer | None:
        if placement(link.array, 0) == placement(array, 0):
            return self._handed_out(link)
        if array.dtype != link.array.dtype:
            return None
        known, wanted = _addresses(link.array).ravel(), _addresses(array)
        order = np.argsort(known)
        positions = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
        if not np.array_equal(known[positions], wanted):
            return None
        step = _Picked(np.asarray(positions, INDEX))
        return self._handed_out(link).derive(step, layout_of(array), array.flags.writeable)

    def _handed_out(self, link: Link) -> ArrayTracer:
        tracer = link.tracer
        if link.is_late and link.value not in self.trace.out_of_scope:
            return tracer.derive(_Unwritable(), tracer.layout)
        return tracer


@dataclass(frozen=True, eq=False)
class _Picked:
    """The step to the elements at these positions of the flattened parent."""

    positions: Any

    def read(self, parent: Value) -> Value:
        return ops.gather(ops.reshape(parent, (parent.size,)), [0], [ops.constant(self.positions)])

    def write(self, parent: Value, new: Value) -> Value:
        flat = ops.reshape(parent, (parent.size,))
        return ops.reshape(
            ops.scatter(flat, [0], [ops.constant(self.positions)], new), parent.shape
        )


class _Unwritable:
    """A speculation undoes its writes to older cells only, and would miss one to a late link."""

    def read(self, parent: Value) -> Value:
        return parent

    def write(self, parent: Value, new: Value) -> Value:
        refuse(
            "changes a library's object in code that may run any number of times",
            "Take the array out of the object beforehand, and write into that.",
        )


def part_of(whole: Any, place: tuple[Any, ...]) -> Any:
    shape, dtype, offset, strides = place
    return np.ndarray(shape, dtype, whole, offset, strides)


def _addresses(array: Any) -> Any:
    steps = zip(np.indices(array.shape, sparse=True), array.strides, strict=True)
    return sum((index * stride for index, stride in steps), np.array(array.ctypes.data))
