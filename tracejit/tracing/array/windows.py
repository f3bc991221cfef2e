"""Slices whose ends are run-time values, such as `x[t : t + 3]` and `x[:i]`.

Where the length is the same throughout a call, a guard keeps it. In a loop that is traced once, or
under vmap, it may not be. The slice then has a static bound and a run-time length, with the ends
clamped as Python clamps them, unless they are known to lie inside the array.
"""

import operator
from typing import Any

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.elementwise import Map
from tracejit.ops.primitive import INDEX, operands, producer
from tracejit.ops.shapes import uniform_value
from tracejit.tracing.array.coercion import to_value
from tracejit.tracing.array.lengths import Length, as_value, distance, highest, is_at_most, varies
from tracejit.tracing.array.tracer import Tracer
from tracejit.tracing.array.views import Span
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import Dependence, current_trace

End = Length | None

_CUT_SHORT = "a slice in a compiled loop or under vmap must keep its length, but {}:{} is cut short"


def span_of(item: slice, size: int, length: Value | None = None) -> tuple[Span, Value | None]:
    """The part of an axis that a slice names, and how much of that is not padding, unless all is.

    The axis has `size` places, of which only `length` count, if that is given.
    """
    if is_whole(item):
        return Span(0, 1, size), None
    start, stop = _end(item.start), _end(item.stop)
    if not (length or any(varies(end) for end in (start, stop) if isinstance(end, Value))):
        return fixed_span(item, size), None
    step = range(1)[:: item.step].step
    first, count = _clamped(start, stop, step, length or size, size)
    bound, usual = _bound(start, stop, step, size), _usual_length(start, stop, step)
    if usual is not None and not length and item.step is None and _must_keep_length():
        usual = min(max(usual, 0), size)
        holds = ops.apply("equal", as_value(count), usual)
        ops.check(holds, TraceError, _CUT_SHORT, *[as_value(end or 0) for end in (start, stop)])
        return _span(first, 1, usual), None
    bound = min(bound, highest(count), usual if usual and usual > 0 else bound)
    if is_at_most(bound, count) or bound <= 0:
        return _span(first, step, max(bound, 0)), None
    return _span(first, step, bound), as_value(count)


def fixed_span(item: slice, size: int) -> Span:
    """`span_of`, with the length asked for. A window may still move."""
    start = _end(item.start)
    if not isinstance(start, Value) or item.stop is None or item.step is not None:
        chosen = range(size)[item]
        return _span(chosen.start, chosen.step, len(chosen))
    first, count = _clamped(start, _end(item.stop), 1, size, size)
    return _span(first, 1, int(current_trace().concrete(as_value(count))))


def is_whole(item: slice) -> bool:
    return item.start is None and item.stop is None and item.step is None


def from_start(index: Value, length: Length) -> Value:
    """`index`, where a negative one counts back from `length`."""
    negative = ops.apply("less", index, to_value(0, INDEX))
    return ops.apply("where", negative, ops.apply("add", index, length), index)


def _end(end: Any) -> End:
    if end is None or type(end) is int:
        return end
    is_integer = isinstance(end, Tracer) and end.dtype.kind in "iu" and not end.ndim
    if is_integer and current_trace().dependence(value := end.value) is not Dependence.CONSTANT:
        if value.dtype.kind == "u" and value.dtype.itemsize == INDEX.itemsize:
            value = ops.apply("minimum", value, 2**63 - 1)
        return ops.convert(value, INDEX)
    if not hasattr(type(end), "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return operator.index(end)


def _span(first: Length, step: int, count: int) -> Span:
    return Span(first if count else 0, step if count > 1 else 1, count)


def _must_keep_length() -> bool:
    """Whether a body is open that cannot be unrolled if it turns out to need the shape."""
    trace = current_trace()
    return trace.speculative > trace.merging


def _clamped(start: End, stop: End, step: int, length: Length, size: int) -> tuple[Length, Length]:
    """The first place and the number of places, as `slice.indices` has them.

    `size` bounds `length`. The first place is right only if there are any.
    """
    least, most = (0, length) if step > 0 else (-1, _plus(length, -1))
    lower, upper = (start, stop) if step > 0 else (stop, start)
    low = least if lower is None else _maximum(_counted(lower, length, size), least)
    high = most if upper is None else _minimum(_counted(upper, length, size), most)
    if isinstance(lower, Value):  # so that no difference overflows
        low = _minimum(low, size)
    if isinstance(upper, Value):
        high = _maximum(high, least)
    gap = _plus(high, -low) if isinstance(low, int) else ops.apply("subtract", high, low)
    count = _maximum(gap, 0)
    if abs(step) > 1:
        stride = min(abs(step), size + 1)
        count = _plus(count, stride - 1)
        count = (
            count // stride if isinstance(count, int) else ops.apply("floor_divide", count, stride)
        )
    return low if step > 0 else high, count


def _counted(end: Length, length: Length, size: int) -> Length:
    if isinstance(end, int):
        return min(end, size) if end >= 0 else _plus(length, max(end, -size - 1))
    if is_at_most(0, end):
        return end
    return ops.apply("add", end, length) if is_at_most(end, -1) else from_start(end, length)


def _plus(x: Length, shift: int) -> Length:
    """Constants are joined, so that the lengths of `v[2:]` and `v[1:-1]` are computed alike."""
    if isinstance(x, int):
        return x + shift
    known = uniform_value(operands(x)[1]) if producer(x, Map) == Map("add") else None
    if known is not None and abs(known) < 2**62:
        x, shift = operands(x)[0], shift + int(known)
    return ops.apply("add", x, shift) if shift else x


def _maximum(x: Length, y: Length) -> Length:
    return x if is_at_most(y, x) else y if is_at_most(x, y) else ops.apply("maximum", x, y)


def _minimum(x: Length, y: Length) -> Length:
    return x if is_at_most(x, y) else y if is_at_most(y, x) else ops.apply("minimum", x, y)


def _bound(start: End, stop: End, step: int, size: int) -> int:
    """The most places that a slice with its fixed ends can name, on an axis of at most `size`."""
    low, high = (end if isinstance(end, int) else None for end in (start, stop))
    if step < 0:  # the same places, walked forward
        low, high = (None if end in (None, -1) else (end or 0) + 1 for end in (high, low))
    if low is not None and low < 0:  # it is longest on an axis of just that length
        size, low = min(size, -low), None
    return len(range(size)[low : high : abs(step)])


def _usual_length(start: End, stop: End, step: int) -> int | None:
    """The length where no end is clamped, if that is the same in every pass."""
    if not (isinstance(start, Value) and isinstance(stop, Value)):
        return None
    return attempt(lambda: -(-distance(start, stop) // step), lambda _: None)
