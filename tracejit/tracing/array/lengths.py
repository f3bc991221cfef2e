"""Lengths that are known only at run time: what can be proved of them, and how they are matched.

An array with such a length is held at a static bound, with padding: see `ops.prefixes`. Where two
lengths must agree and that cannot be proved, a check compares them, and a length of one broadcasts.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.prefixes import Lengths, Prefix, prefix
from tracejit.ops.primitive import INDEX, operands, producer
from tracejit.tracing.core import ranges
from tracejit.tracing.core.refusal import attempt
from tracejit.tracing.core.state import Dependence, current_trace

Length = int | Value
# The coefficient of each product of unknowns, which are numbered.
Polynomial = Counter[tuple[int, ...]]

_COMPARED_NODES = 64  # of two values, before they are taken to differ
_LARGEST_BOUND = 2**24
_DEPTH = 6  # of the arithmetic that is followed back from a number


class Padded(NamedTuple):
    """The shape of `value` is only a bound on the axes that have `lengths`."""

    value: Value
    lengths: Lengths

    def length(self, axis: int) -> Length:
        return self.lengths.get(axis, self.value.shape[axis])


class Mismatch(NamedTuple):
    """What to raise if lengths differ. `message` has a place for each of the `shapes`."""

    error: type[Exception]
    message: str
    shapes: Sequence[tuple[Shape, Lengths]]

    def unless(self, holds: Value) -> None:
        texts, details = [], []
        for shape, lengths in self.shapes:
            items = ["{}" if axis in lengths else str(n) for axis, n in enumerate(shape)]
            texts.append(f"({','.join(items)}{',' * (len(items) == 1)})")
            details += [lengths[axis] for axis in sorted(lengths)]
        ops.check(holds, self.error, self.message.format(*texts), *details)


def mismatch(cause: str, parts: Sequence[Padded], error: type[Exception] = ValueError) -> Mismatch:
    shapes = [(part.value.shape, part.lengths) for part in parts]
    return Mismatch(error, cause + " {}" * len(parts), shapes)


def varies(value: Value) -> bool:
    """Whether it differs between the passes of a loop, or the rows of a vmap, so has no guard."""
    trace = current_trace()
    return bool(trace.speculative) and attempt(lambda: trace.peek(value) is None, lambda _: True)


def as_value(n: Length) -> Value:
    return n if isinstance(n, Value) else ops.constant(n, INDEX)


def is_at_most(low: Length, high: Length) -> bool:
    """Whether that is known."""
    if isinstance(low, Value) and isinstance(high, Value):
        return ranges.is_at_most(low, high)
    return highest(low) <= (high if isinstance(high, int) else ranges.bounds(high).low)


def highest(n: Length) -> int:
    return n if isinstance(n, int) else ranges.bounds(n).high


def bound_of(n: Value) -> int | None:
    """For the length of a new array, if it varies: how much room is enough, if that is known."""
    bound = highest(n) if varies(n) else 0
    return bound if 0 < bound <= _LARGEST_BOUND else None


def are_equal(first: Length, second: Length) -> bool:
    """Whether that is known."""
    if isinstance(first, Value) and isinstance(second, Value) and same_value(first, second):
        return True
    return is_at_most(first, second) and is_at_most(second, first)


def same_value(left: Value, right: Value) -> bool:
    """Whether two values are plainly computed alike, as the masks of `x[t > 0] * y[t > 0]` are."""
    pending, seen = [(left, right)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if not (a.node and b.node) or a.node.operation != b.node.operation:
            return False
        if len(a.node.outputs) > 1 or len(a.node.inputs) != len(b.node.inputs):
            return False
        if a.node.operation.has_effect or len(seen) > _COMPARED_NODES:
            return False
        pending.extend(zip(a.node.inputs, b.node.inputs, strict=True))
    return True


def distance(start: Value, stop: Value) -> int:
    """`stop - start`. Refuses unless all that changes from pass to pass cancels."""
    unknowns: list[Value] = []
    difference = _expand(stop, unknowns, _DEPTH)
    difference.subtract(_expand(start, unknowns, _DEPTH))
    terms = [(factors, coefficient) for factors, coefficient in difference.items() if coefficient]
    trace, needed = current_trace(), {k: unknowns[k] for factors, _ in terms for k in factors}
    for x in needed.values():
        trace.peek(x)  # so that nothing is guarded in vain
    known = {k: int(trace.concrete(x)) for k, x in needed.items()}
    return sum(
        coefficient * math.prod(map(known.__getitem__, factors)) for factors, coefficient in terms
    )


def _expand(value: Value, unknowns: list[Value], depth: int) -> Polynomial:
    trace = current_trace()
    if trace.dependence(value) is Dependence.CONSTANT:
        return Counter({(): int(trace.peek(value))})
    if depth and producer(value, Convert) and operands(value)[0].dtype.kind == "i":
        return _expand(operands(value)[0], unknowns, depth - 1)
    function = producer(value, Map)
    if depth and function and function.name in ("add", "subtract", "multiply"):
        left, right = (_expand(x, unknowns, depth - 1) for x in operands(value))
        if function.name != "multiply":
            (left.update if function.name == "add" else left.subtract)(right)
            return left
        product: Polynomial = Counter()
        for factors, coefficient in left.items():
            product.update({tuple(sorted(factors + f)): coefficient * c for f, c in right.items()})
        return product
    unknowns.append(value)
    return Counter({(next(k for k, x in enumerate(unknowns) if same_value(x, value)),): 1})


def matched(
    parts: Sequence[Padded],
    labels: Sequence[Sequence[int]],
    failure: Mismatch,
    exact: Collection[int] = (),
) -> tuple[list[Value], dict[int, Value]]:
    """The values, with one bound for the axes of each label, and zeros for padding.

    Also gives the run-time length of each label that has one. The `exact` labels do not broadcast.
    """
    values, common = [part.value for part in parts], {}
    for label in dict.fromkeys(
        own[k] for x, own in zip(parts, labels, strict=True) for k in x.lengths
    ):
        stretches = label not in exact
        axes = {k: list(own).index(label) for k, own in enumerate(labels) if label in own}
        axes = {k: axis for k, axis in axes.items() if not stretches or parts[k].length(axis) != 1}
        lengths = {k: parts[k].length(axis) for k, axis in axes.items()}
        bounds = [values[k].shape[axis] for k, axis in axes.items()]
        total, bound = _joint_length(list(lengths.values()), bounds, stretches)
        for k, axis in axes.items():
            if isinstance(lengths[k], Value):
                values[k] = _conformed(
                    values[k], axis, lengths[k], total, bound, stretches, failure
                )
        if isinstance(total, Value):
            common[label] = total
    for k, own in enumerate(labels):
        values[k] = prefix(
            values[k], {a: common[own[a]] for a in parts[k].lengths if own[a] in common}
        )
    return values, common


def broadcast_together(parts: Sequence[Padded], failure: Mismatch) -> tuple[list[Value], Lengths]:
    """`matched` by NumPy's broadcasting. The lengths are those of the result."""
    rank = max(part.value.ndim for part in parts)
    return matched(parts, [range(rank - part.value.ndim, rank) for part in parts], failure)


def stretched_to(new: Padded, shape: Shape, lengths: Lengths) -> Value:
    """`new`, with the bounds of the array that it is assigned to wherever either has a length."""
    message = "could not broadcast input array from shape {} into shape {}"
    failure = Mismatch(ValueError, message, [(new.value.shape, new.lengths), (shape, lengths)])
    value, extra = new.value, new.value.ndim - len(shape)
    for axis in range(value.ndim):
        own, bound = new.length(axis), shape[axis - extra] if axis >= extra else 1
        total = lengths.get(axis - extra, bound)
        if own != 1 and Value in (type(own), type(total)):
            value = _conformed(value, axis, own, total, bound, True, failure)
    return value


def spread(x: Value, shape: Shape, lengths: Lengths) -> Value:
    """An operand of elementwise work on padded arrays, whose derivative no padding adds to."""
    own = (1,) * (len(shape) - x.ndim) + x.shape
    new = {axis: n for axis, n in lengths.items() if own[axis] != shape[axis]}
    if not new or x.dtype.kind not in "fc" or current_trace().dependence(x) is Dependence.CONSTANT:
        return x
    return prefix(ops.broadcast(x, [shape[k] if k in new else n for k, n in enumerate(own)]), new)


def without_padding(x: Value, lengths: Lengths) -> Value:
    """What `x` is within these lengths, before any padding was set."""
    while (padding := producer(x, Prefix)) and all(
        axis in lengths and are_equal(lengths[axis], n)
        for axis, n in zip(padding.axes, operands(x)[1:], strict=True)
    ):
        x = operands(x)[0]
    return x


def without_axes(
    lengths: Lengths, axes: Collection[int], keepdims: Any = False
) -> dict[int, Value]:
    """What a reduction along `axes` leaves of them."""
    kept = {axis: n for axis, n in lengths.items() if axis not in axes}
    return kept if keepdims else {axis - sum(k < axis for k in axes): n for axis, n in kept.items()}


def _joint_length(
    lengths: Sequence[Length], bounds: Sequence[int], stretches: bool
) -> tuple[Length, int]:
    if fixed := [n for n in lengths if isinstance(n, int)]:
        return fixed[0], fixed[0]
    total = as_value(lengths[0])
    others = [n for n in lengths[1:] if stretches and not are_equal(n, total)]
    for n in others:
        total = ops.apply("where", ops.apply("equal", total, 1), n, total)
    return total, max(bounds) if others else min(bounds)


def _conformed(
    x: Value, axis: int, own: Length, total: Length, bound: int, stretches: bool, failure: Mismatch
) -> Value:
    """`x`, whose length along `axis` is `own`, checked against `total` and held at `bound`."""
    whole = resized(x, axis, bound)
    if are_equal(own, total):
        return whole
    agrees = ops.apply("equal", as_value(own), total)
    if not stretches or is_at_most(2, own) or is_at_most(own, 0):
        failure.unless(agrees)
        return whole
    is_single = ops.apply("equal", own, 1)
    failure.unless(ops.apply("bitwise_or", agrees, is_single))
    first = spread(resized(x, axis, 1), whole.shape, {axis: as_value(total)})
    return ops.apply("where", is_single, first, whole)


def resized(x: Value, axis: int, bound: int) -> Value:
    """`x` with more or less padding."""
    if bound <= x.shape[axis]:
        return ops.slice_axis(x, axis, 0, bound)
    more = [bound - n if k == axis else n for k, n in enumerate(x.shape)]
    return ops.concatenate([x, ops.full(more, 0, x.dtype)], axis)
