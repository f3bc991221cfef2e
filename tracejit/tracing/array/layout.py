"""The strides that NumPy would give an array, counted in elements. None stands for C order.

They never say where compiled code keeps anything. They decide what NumPy decides by them: whether
a reshape is a view or a copy, and what the orders "A" and "K" mean. A stride is a whole number,
but for a field of a packed record.
"""

import math
from collections.abc import Sequence

from tracejit.ir import Shape, dense_strides
from tracejit.ops.primitive import Array

Strides = tuple[float, ...] | None


def layout_of(array: Array) -> Strides:
    strides = tuple(stride / array.itemsize for stride in array.strides)
    return None if is_contiguous(array.shape, strides) else strides


def explicit(shape: Shape, strides: Strides) -> tuple[float, ...]:
    return dense_strides(shape) if strides is None else strides


def is_contiguous(shape: Shape, strides: Strides, fortran: bool = False) -> bool:
    expected = dense_strides(shape, range(len(shape))[:: -1 if fortran else 1])
    triples = zip(shape, explicit(shape, strides), expected, strict=True)
    return 0 in shape or all(n == 1 or found == wanted for n, found, wanted in triples)


def memory_order(rank: int, arrays: Sequence[tuple[Shape, Strides]]) -> list[int]:
    """The axes of an elementwise result, outermost first. Where operands disagree, C order wins."""
    steps = [
        [0] * (rank - len(shape))
        + [abs(s) if n > 1 else 0 for n, s in zip(shape, explicit(shape, strides), strict=True)]
        for shape, strides in arrays
    ]
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for earlier in reversed(range(place)):
            other = inner_first[earlier]
            votes = [s[other] > s[axis] for s in steps if s[other] and s[axis]]
            if not all(votes):
                break
            if votes:
                place = earlier
        inner_first.insert(place, axis)
    return inner_first[::-1]


def stride_order(strides: Sequence[float]) -> list[int]:
    """The axes of a copy, outermost first. Unlike `memory_order`, it puts a broadcast axis last."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def kept_strides(shape: Shape, arrays: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The strides of a new array that is laid out like `arrays`: NumPy's order "K"."""
    if len(shape) < 2 or all(strides is None for _, strides in arrays):
        return None
    return ordered_strides(shape, memory_order(len(shape), arrays))


def ordered_strides(shape: Shape, order: Sequence[int]) -> Strides:
    """`dense_strides`, or None if `order` comes to C order."""
    long = [axis for axis in order if shape[axis] > 1]
    return None if long == sorted(long) else dense_strides(shape, order)


def reshaped_strides(old: Shape, strides: tuple[float, ...], new: Shape) -> Strides:
    """The strides of a view with the shape `new`, or None if it would take a copy."""
    if math.prod(old) <= 1:
        return explicit(new, None)
    runs: list[tuple[int, float]] = []  # the length and stride of each evenly spaced stretch
    for n, stride in zip(old, strides, strict=True):
        if n > 1:
            joins = runs and runs[-1][1] == n * stride
            runs.append((runs.pop()[0] * n if joins else n, stride))
    result, (left, stride) = [], runs.pop(0)
    for n in new:
        if n > 1 and left == 1:
            left, stride = runs.pop(0)
        if left % n:
            return None
        left //= n
        result.append(left * stride)
    return tuple(result)
