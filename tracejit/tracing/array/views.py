"""The steps that lead from an array to a view of it.

A step reads the view's value from its parent's, and gives the parent's value after a write to the
view. Basic indexing and transposition compose into one `Selection`, so a write through any number
of them touches only its own elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.elementwise import Map
from tracejit.ops.indexing import Gather, Slice, Update
from tracejit.ops.prefixes import prefix
from tracejit.ops.primitive import operands, producer
from tracejit.tracing.array.lengths import same_value, without_padding

Position = int | Value


class ViewLink(Protocol):
    def read(self, parent: Value) -> Value: ...

    def write(self, parent: Value, new: Value) -> Value: ...


class Span(NamedTuple):
    """`length` elements of one axis, all inside it. The start may be known only at run time."""

    start: Position
    step: int
    length: int

    def within(self, outer: Span) -> Span:
        """The same elements, counted along the axis that `outer` was taken from."""
        start = _offset(outer.start, outer.step, self.start)
        return Span(start, self.step * outer.step if self.length > 1 else 1, self.length)


class Selection(NamedTuple):
    """A span of each of the parent's axes, and which of them each axis of the view is.

    None is a new axis of length one. A parent's axis that the view lacks has a span of length one.
    `counts` pairs a parent's axis with how much of its span counts, if that is known only at run
    time. The rest reads as zeros and takes no writes.
    """

    spans: tuple[Span, ...]
    axes: tuple[int | None, ...]
    counts: tuple[tuple[int, Value], ...] = ()

    @property
    def shape(self) -> Shape:
        return tuple([1 if axis is None else self.spans[axis].length for axis in self.axes])

    def within(self, outer: Selection) -> Selection:
        spans = list(outer.spans)
        for span, axis in zip(self.spans, outer.axes, strict=True):
            if axis is not None:
                spans[axis] = span.within(spans[axis])
        axes = [None if axis is None else outer.axes[axis] for axis in self.axes]
        counts = {axis: n for axis, n in outer.counts if spans[axis] == outer.spans[axis]}
        counts.update({own: n for k, n in self.counts if (own := outer.axes[k]) is not None})
        kept = tuple(sorted((axis, n) for axis, n in counts.items() if axis in axes))
        return Selection(tuple(spans), tuple(axes), kept)

    def strides(self, parent: Sequence[float]) -> tuple[float, ...]:
        return tuple([0 if k is None else parent[k] * self.spans[k].step for k in self.axes])

    def read(self, parent: Value) -> Value:
        starts, steps, lengths = zip(*self.spans, strict=True) if self.spans else ((), (), ())
        if Value in map(type, starts) or self.counts:
            axes, indices, held = self._indices(parent.shape)
            part = self._padded(ops.gather(parent, axes, indices), held)
        else:
            whole = lengths == parent.shape and steps.count(1) == len(steps)
            part = parent if whole else Slice(starts, steps, lengths)(parent)
            held = list(range(len(starts)))
        return ops.reshape(ops.transpose(part, self._order(held)), self.shape)

    def write(self, parent: Value, new: Value) -> Value:
        starts, steps, lengths = zip(*self.spans, strict=True) if self.spans else ((), (), ())
        if Value in map(type, starts) or self.counts:
            axes, indices, held = self._indices(parent.shape)
            new = self._padded(self._restore(new, held), held)
            if self.counts and (change := self._change(parent, axes, indices, held, new)):
                return ops.scatter(parent, axes, indices, change, "add", unique=True)
            return ops.scatter(parent, axes, indices, new, unique=True)
        part = self._restore(new, range(len(starts)))
        whole = lengths == parent.shape and steps.count(1) == len(steps)
        return part if whole else Update(starts, steps)(parent, part)

    def _change(
        self, parent: Value, axes: list[int], indices: list[Value], held: list[int], new: Value
    ) -> Value | None:
        """What `new` adds to the places that it is written to, if it comes of `+=` or `-=`.

        Adding in place needs no copy of them, forward or backward.
        """
        lengths = {held.index(axis): n for axis, n in self.counts}
        total = without_padding(new, lengths)
        function = producer(total, Map)
        if not (function and function.name in ("add", "subtract") and new.dtype.kind == "f"):
            return None
        old, term = without_padding(operands(total)[0], lengths), operands(total)[1]
        if producer(old, Gather) != Gather(tuple(axes)) or operands(old)[0] is not parent:
            return None
        if old.shape != new.shape or not all(map(same_value, operands(old)[1:], indices)):
            return None
        term = term if function.name == "add" else ops.apply("negative", term)
        return prefix(ops.broadcast(term, new.shape), lengths)

    def _indices(self, shape: Shape) -> tuple[list[int], list[Value], list[int]]:
        """The axes to gather along, an index for each, and the parent's axes in what that gives."""
        counts = dict(self.counts)
        axes = [k for k, n in enumerate(shape) if self.spans[k] != (0, 1, n) or k in counts]
        long = [k for k in axes if self.spans[k].length > 1 or k in counts]
        indices = []
        for axis in axes:
            start, step, length = self.spans[axis]
            if axis in long:
                start = _offset(start, step, ops.iota(length, len(long) - 1 - long.index(axis)))
            if axis in counts:
                assert isinstance(start, Value)
                start = prefix(start, {0: counts[axis]}, -1)
            indices.append(start if isinstance(start, Value) else ops.constant(start, "int64"))
        return axes, indices, long + [k for k in range(len(shape)) if k not in axes]

    def _padded(self, part: Value, held: list[int]) -> Value:
        return prefix(part, {held.index(axis): n for axis, n in self.counts})

    def _order(self, held: Sequence[int]) -> list[int]:
        """The transposition that puts the axes `held` in the order of the view."""
        kept = [held.index(axis) for axis in self.axes if axis in held]
        if kept == sorted(kept):
            return list(range(len(held)))
        moved = iter(kept)
        return [next(moved) if k in kept else k for k in range(len(held))]

    def _restore(self, new: Value, held: Sequence[int]) -> Value:
        order = self._order(held)
        new = ops.reshape(new, [self.spans[held[k]].length for k in order])
        return ops.untranspose(new, order)


class Reshaped(NamedTuple):
    shape: Shape

    def read(self, parent: Value) -> Value:
        return ops.reshape(parent, self.shape)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.reshape(new, parent.shape)


class Diagonal(NamedTuple):
    """The elements at which the indices of all `axes` agree, as a new first axis."""

    axes: tuple[int, ...]

    def read(self, parent: Value) -> Value:
        return ops.gather(parent, self.axes, self._indices(parent))

    def write(self, parent: Value, new: Value) -> Value:
        return ops.scatter(parent, self.axes, self._indices(parent), new, unique=True)

    def _indices(self, parent: Value) -> list[Value]:
        return [ops.iota(min(parent.shape[axis] for axis in self.axes))] * len(self.axes)


class ComplexPart(NamedTuple):
    """The "real" or the "imag" part."""

    name: str

    def read(self, parent: Value) -> Value:
        return ops.apply(self.name, parent)

    def write(self, parent: Value, new: Value) -> Value:
        parts = [new if name == self.name else ops.apply(name, parent) for name in ("real", "imag")]
        return ops.apply("complex", *parts)


class ReadOnly(NamedTuple):
    """A view in which an element may appear twice, so that writes have no one meaning."""

    function: Callable[[Value], Value]

    def read(self, parent: Value) -> Value:
        return self.function(parent)

    def write(self, parent: Value, new: Value) -> Value:
        raise ValueError("assignment destination is read-only")


def whole_spans(shape: Shape) -> list[Span]:
    return [Span(0, 1, n) for n in shape]


def _offset(start: Position, step: int, index: Position) -> Position:
    if isinstance(index, Value):
        index = index if step == 1 else ops.apply("multiply", index, step)
        return index if start == 0 else ops.apply("add", start, index)
    if isinstance(start, Value):
        return ops.apply("add", start, step * index) if index else start
    return start + step * index
