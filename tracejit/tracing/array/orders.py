"""NumPy's `order` argument: from its letter and the traced operands to the strides of a result."""

from collections.abc import Sequence
from typing import Any

from tracejit.ir import Shape
from tracejit.tracing.array.layout import (
    Strides,
    derived_strides,
    is_contiguous,
    kept_strides,
    ordered_strides,
    stride_order,
    unknown_order,
)
from tracejit.tracing.array.tracer import ArrayTracer


def is_fortran(order: Any, operands: Sequence[Any]) -> bool:
    """Whether an order other than "K" means Fortran's. "A" follows the arrays among `operands`."""
    if order in ("A", "a"):
        arrays = _layouts(operands)
        if unknown := unknown_order(arrays):
            unknown.observe()
        fortran = all(is_contiguous(*array, fortran=True) for array in arrays)
        return fortran and not all(is_contiguous(*array) for array in arrays)
    if order not in ("C", "c", "F", "f", None):
        raise ValueError(f"order {order!r} is not permitted here")
    return order in ("F", "f")


def is_in_order(order: Any, x: ArrayTracer) -> bool:
    """Whether `x` may be passed on as it is, where an array in `order` is asked for."""
    if order in ("C", "c"):
        return x.layout is None or is_contiguous(x.shape, x.layout)
    return order not in ("F", "f") or is_contiguous(x.shape, x.layout, fortran=True)


def strides_for(order: Any, shape: Shape, operands: Sequence[Any]) -> Strides:
    """The strides of a new array that is computed from `operands`."""
    if order in ("K", "k"):
        return kept_strides(shape, _layouts(operands))
    return ordered_strides(shape, range(len(shape))[::-1]) if is_fortran(order, operands) else None


def strides_like(x: ArrayTracer, shape: Shape, order: Any = "K") -> Strides:
    """The strides of a copy of `x`, or of `np.empty_like` with another shape."""
    if order not in ("K", "k"):
        return strides_for(order, shape, [x])
    if x.layout is None or len(shape) != x.ndim:
        return None
    return derived_strides(shape, stride_order(x.layout), _layouts([x]))


def _layouts(operands: Sequence[Any]) -> list[tuple[Shape, Strides]]:
    return [(x.shape, x.layout) for x in operands if isinstance(x, ArrayTracer)]
