"""Sliding windows over any number of axes, and the convolution and pooling made of them.

IR values go in and come out. Windows are a gather whose indices are affine in iota, which the
scheduler turns into plain loads, so they never exist as an array. A read outside gives zero.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.ir import ArrayType, Shape, Value
from tracejit.ops.elementwise import Term
from tracejit.ops.reductions import identity


class Sweep(NamedTuple):
    """How a window moves along one axis, which has `before` and `after` places of padding."""

    axis: int
    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    def count(self, shape: Shape) -> int:
        """How many windows there are in an array of this shape."""
        span = self.dilation * (self.size - 1) + 1
        length = self.before + shape[self.axis] + self.after
        if span > length:
            raise ValueError(
                f"a window that spans {span} does not fit axis {self.axis} of shape {shape}, "
                f"which has length {length} with its padding"
            )
        return (length - span) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def is_tiling(self) -> bool:
        return self.stride == self.size and self.dilation == 1 and not self.is_padded


def windows(x: Value, sweeps: Sequence[Sweep]) -> Value:
    """`x` with a window at each place of the swept axes, and the window's own axes last.

    The sweeps are in the order of their axes.
    """
    if all(sweep.is_tiling for sweep in sweeps):
        return _tiles(x, sweeps)
    gathered = ops.gather(x, [sweep.axis for sweep in sweeps], _indices(x.shape, sweeps))
    return ops.transpose(gathered, _window_order(x.ndim, sweeps))


def add_windows(parts: Value, shape: Shape, sweeps: Sequence[Sweep]) -> Value:
    """The transpose of `windows`: each element is added to the place that it would come from."""
    parts = ops.untranspose(parts, _window_order(len(shape), sweeps))
    base, axes = ops.zeros(ArrayType(shape, parts.dtype)), [sweep.axis for sweep in sweeps]
    return ops.scatter(base, axes, _indices(shape, sweeps), parts, "add")


def convolve(x: Value, w: Value, sweeps: Sequence[Sweep], groups: int = 1) -> Value:
    """Cross-correlation with `w`, which is (out, in / groups, *window) and has `x`'s dtype.

    The batch axis of `x` is its first, and its channels are on the other axis that is not swept.
    """
    (channel,) = set(range(1, x.ndim)) - {sweep.axis for sweep in sweeps}
    parts, outputs = windows(x, sweeps), w.shape[0]
    labels = list(range(parts.ndim))
    output, group = parts.ndim, parts.ndim + 1
    weight_labels = [output, channel, *labels[x.ndim :]]
    result_labels = [output if k == channel else k for k in range(x.ndim)]
    shape = [outputs if k == channel else parts.shape[k] for k in range(x.ndim)]
    if groups > 1:
        split = (*parts.shape[:channel], groups, w.shape[1], *parts.shape[channel + 1 :])
        parts = ops.reshape(parts, split)
        w = ops.reshape(w, (groups, outputs // groups, *w.shape[1:]))
        labels.insert(channel, group)
        weight_labels.insert(0, group)
        result_labels.insert(channel, group)
    return ops.reshape(ops.contract(parts, labels, w, weight_labels, result_labels), shape)


def convolve_transposed(x: Value, w: Value, sweeps: Sequence[Sweep], groups: int = 1) -> Value:
    """The transpose of `convolve` in its `x`. The sweeps' padding is cut off the result."""
    (channel,) = set(range(1, x.ndim)) - {sweep.axis for sweep in sweeps}
    inputs, outputs, *window = w.shape
    shape = [groups * outputs if k == channel else n for k, n in enumerate(x.shape)]
    parts_shape = (*shape, *window)
    for sweep in sweeps:
        reach = (x.shape[sweep.axis] - 1) * sweep.stride + sweep.dilation * (sweep.size - 1) + 1
        shape[sweep.axis] = reach - sweep.before - sweep.after
        if shape[sweep.axis] < 1 or not x.shape[sweep.axis]:
            raise ValueError(f"nothing is left of axis {sweep.axis} of shape {x.shape}")
    *labels, output, group = range(len(parts_shape) + 2)
    before, after, within = labels[:channel], labels[channel + 1 : x.ndim], labels[x.ndim :]
    split = groups, inputs // groups
    parts = ops.contract(
        ops.reshape(x, (*x.shape[:channel], *split, *x.shape[channel + 1 :])),
        [*before, group, channel, *after],
        ops.reshape(w, (*split, outputs, *window)),
        [group, channel, output, *within],
        [*before, group, output, *after, *within],
    )
    return add_windows(ops.reshape(parts, parts_shape), tuple(shape), sweeps)


def sum_pool(x: Value, sweeps: Sequence[Sweep]) -> Value:
    return ops.reduce("add", windows(x, sweeps), range(x.ndim, x.ndim + len(sweeps)))


def max_pool(x: Value, sweeps: Sequence[Sweep]) -> Value:
    """The first maximum or NaN of each window, which alone gets the gradient. Never the padding."""
    parts = windows(x, sweeps)
    axes, sizes = range(x.ndim, parts.ndim), parts.shape[x.ndim :]
    inside = _inside(x.shape, sweeps)
    if inside:
        parts = ops.apply("where", inside, parts, identity("maximum", x.dtype))
    if x.dtype.kind != "f":
        return ops.reduce("maximum", parts, axes)
    kept, total = (*parts.shape[: x.ndim], *[1] * len(sizes)), math.prod(sizes)
    values = Term(ops.apply("stop_gradient", parts))
    largest = Term(ops.reshape(ops.reduce("maximum", values.value, axes), kept))
    is_largest = values.equals(largest) | values.differs(values)
    if inside:
        is_largest &= Term(inside)
    # As wide as the data, so that both fill a vector register with the same number of lanes.
    place = ops.convert(ops.reshape(ops.iota(total), sizes), f"i{x.dtype.itemsize}")
    first = ops.reduce("minimum", ops.apply("where", is_largest.value, place, total), axes)
    is_first = ops.apply("equal", place, ops.reshape(first, kept))
    return ops.reduce("add", ops.apply("where", is_first, parts, 0), axes)


def _tiles(x: Value, sweeps: Sequence[Sweep]) -> Value:
    """Windows that do not overlap are a reshape, whose transpose needs no scatter."""
    shape = x.shape
    for sweep in reversed(sweeps):
        axis, count = sweep.axis, sweep.count(shape)
        x = ops.slice_axis(x, axis, 0, count * sweep.size)
        x = ops.reshape(x, (*x.shape[:axis], count, sweep.size, *x.shape[axis + 1 :]))
    within = [sweep.axis + k + 1 for k, sweep in enumerate(sweeps)]
    return ops.transpose(x, [k for k in range(x.ndim) if k not in within] + within)


def _indices(shape: Shape, sweeps: Sequence[Sweep]) -> list[Value]:
    """An index for each swept axis. Together they have the axes (*places, *window)."""
    indices = []
    for k, sweep in enumerate(sweeps):
        later = len(sweeps) - k - 1
        start = Term(ops.iota(sweep.count(shape), len(sweeps) + later)) * sweep.stride
        offset = Term(ops.iota(sweep.size, later)) * sweep.dilation
        indices.append((start + offset - sweep.before).value)
    return indices


def _window_order(rank: int, sweeps: Sequence[Sweep]) -> list[int]:
    """The transpose from a gather's (*places, *window, *others) to the order of `windows`."""
    swept, count = [sweep.axis for sweep in sweeps], len(sweeps)
    others = iter(range(2 * count, rank + count))
    places = [swept.index(axis) if axis in swept else next(others) for axis in range(rank)]
    return places + list(range(count, 2 * count))


def _inside(shape: Shape, sweeps: Sequence[Sweep]) -> Value | None:
    """Where `windows` holds elements and not padding, or None if that is everywhere."""
    if not any(sweep.is_padded for sweep in sweeps):
        return None
    swept = {sweep.axis for sweep in sweeps}
    image = [n if axis in swept else 1 for axis, n in enumerate(shape)]
    return windows(ops.full(image, True, bool), sweeps)
