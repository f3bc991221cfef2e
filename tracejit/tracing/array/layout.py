"""The strides that NumPy would give an array, counted in elements. None stands for C order.

They never say where compiled code keeps anything. They decide what NumPy decides by them: whether
a reshape is a view or a copy, and what the orders "A" and "K" mean. A stride is a whole number,
but for a field of a packed record, and for an `UnknownStride`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NoReturn, Self

from tracejit.ir import Shape, dense_strides
from tracejit.ops.primitive import Array
from tracejit.tracing.core.refusal import refuse

Strides = tuple[float, ...] | None


def _refuse_unknown() -> NoReturn:
    refuse(
        "depends on how an array lies in memory, which for this one is known only at run time",
        "Call .copy() on the array first, which puts it in C order.",
    )


class UnknownStride(float):
    """Each stride of an array whose layout varies with the data. Views and copies inherit it.

    It is a NaN, so no test of contiguity holds. Whatever would show the layout calls `observe`.
    """

    observe: Callable[[], NoReturn]

    def __new__(cls, observe: Callable[[], NoReturn] = _refuse_unknown) -> Self:
        stride = super().__new__(cls, math.nan)
        stride.observe = observe
        return stride

    def _absorb(self, *_: float) -> Self:
        return self

    __add__ = __radd__ = __mul__ = __rmul__ = __abs__ = __neg__ = _absorb


def unknown_stride(strides: Strides) -> UnknownStride | None:
    return next((x for x in strides if type(x) is UnknownStride), None) if strides else None


def unknown_order(arrays: Sequence[tuple[Shape, Strides]]) -> UnknownStride | None:
    """The stride of an array whose order of axes is unknown, if there is one."""
    for shape, strides in arrays:
        if (unknown := unknown_stride(strides)) and sum(n > 1 for n in shape) > 1:
            return unknown
    return None


def unknown_strides(rank: int) -> Strides:
    return (UnknownStride(),) * rank


def known(shape: Shape, strides: Strides) -> Strides:
    """`strides`, for code whose result shows them."""
    if (unknown := unknown_stride(strides)) and math.prod(shape) > 1:
        unknown.observe()
    return None if unknown else strides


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
    return _sorted_by_votes(range(rank)[::-1], _steps(rank, arrays), operator.gt)[::-1]


def joined_order(rank: int, arrays: Sequence[tuple[Shape, Strides]]) -> list[int]:
    """The same for a concatenation, which NumPy sorts from the other end."""
    return _sorted_by_votes(range(rank), _steps(rank, arrays), operator.lt)


def _steps(rank: int, arrays: Sequence[tuple[Shape, Strides]]) -> list[list[float]]:
    return [
        [0] * (rank - len(shape))
        + [abs(s) if n > 1 else 0 for n, s in zip(shape, explicit(shape, strides), strict=True)]
        for shape, strides in arrays
    ]


def _sorted_by_votes(
    axes: range, steps: list[list[float]], misplaced: Callable[[float, float], bool]
) -> list[int]:
    """NumPy's insertion sort. An axis passes another if all arrays that have both want it to."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for earlier in reversed(range(place)):
            other = order[earlier]
            votes = [misplaced(s[other], s[axis]) for s in steps if s[other] and s[axis]]
            if not all(votes):
                break
            if votes:
                place = earlier
        order.insert(place, axis)
    return order


def stride_order(strides: Sequence[float]) -> list[int]:
    """The axes of a copy, outermost first. Unlike `memory_order`, it puts a broadcast axis last."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def kept_strides(shape: Shape, arrays: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The strides of a new array that is laid out like `arrays`: NumPy's order "K"."""
    if len(shape) < 2 or all(strides is None for _, strides in arrays):
        return None
    return derived_strides(shape, memory_order(len(shape), arrays), arrays)


def derived_strides(
    shape: Shape, order: Sequence[int], arrays: Sequence[tuple[Shape, Strides]]
) -> Strides:
    """`ordered_strides` for an `order` that comes from `arrays`, so is unknown if theirs is."""
    unknown = unknown_order(arrays)
    outvoted = any(x[0] == shape and is_contiguous(*x) for x in arrays)  # C order wins
    if unknown and not outvoted and sum(n > 1 for n in shape) > 1:
        return (unknown,) * len(shape)
    return ordered_strides(shape, order)


def common_layout(shape: Shape, a: Strides, b: Strides, observe: Callable[[], NoReturn]) -> Strides:
    """The layout of an array that is one of two. `observe` is called if the choice would show."""
    return a if a == b or unknown_stride(a) else (UnknownStride(observe),) * len(shape)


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
