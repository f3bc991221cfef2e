"""Reductions and running reductions along axes. Results keep the operand's dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Shape, Value
from tracejit.ops.elementwise import Term, apply, convert
from tracejit.ops.indexing import concatenate, slice_axis
from tracejit.ops.prefixes import prefix_like
from tracejit.ops.primitive import Array, Flags, Primitive, Tangents, Values, summing_dtype
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.shapes import broadcast, full, reshape, transpose, untranspose

# The scalar functions that can combine elements, and the dtype kinds that each takes.
COMBINERS = {
    "add": "iufc",
    "multiply": "iufc",
    "maximum": "biuf",
    "minimum": "biuf",
    "bitwise_and": "biu",
    "bitwise_or": "biu",
    "bitwise_xor": "biu",
}


def identity(combine: str, dtype: np.dtype[Any]) -> Any:
    """The element that `combine` leaves others unchanged with."""
    if combine in ("maximum", "minimum"):
        if dtype.kind in "iu":
            limits: tuple[Any, Any] = np.iinfo(dtype).min, np.iinfo(dtype).max
        else:
            limits = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
        return dtype.type(limits[combine == "minimum"])
    return ~dtype.type(0) if combine == "bitwise_and" else dtype.type(combine == "multiply")


def _require(combine: str, x: ArrayType, axes: Sequence[int]) -> None:
    if x.dtype.kind not in COMBINERS[combine]:
        raise TypeError(f"cannot reduce {x} with {combine}")
    if list(axes) != sorted(set(axes) & set(range(len(x.shape)))):
        raise ValueError(f"{axes} are not increasing axes of {x}")


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along `axes`, which the result drops. With no elements it gives the identity."""

    combine: str
    axes: tuple[int, ...]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        _require(self.combine, x, self.axes)
        return [ArrayType(tuple(n for k, n in enumerate(x.shape) if k not in self.axes), x.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        (x,) = operands
        terms = math.prod(x.shape[axis] for axis in self.axes) if self.combine == "add" else 0
        dtype, initial = summing_dtype(x.dtype, terms), identity(self.combine, x.dtype)
        result = getattr(np, self.combine).reduce(x, self.axes, dtype, initial=initial)
        return [np.asarray(result, x.dtype)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        (x,), (out,), (tangent,) = inputs, outputs, tangents
        assert tangent
        if self.combine == "add":
            return [self(tangent)]
        if self.combine == "multiply":
            weighted = scale(Term(tangent), Term(self._product_of_others(x)))
            return [reduce("add", weighted.value, self.axes)]
        chosen = Term(x).equals(Term(self._restore_axes(out, x)))
        ties = reduce("add", prefix_like(convert(chosen.value, x.dtype), x), self.axes)
        total = reduce("add", where(chosen, Term(tangent), 0).value, self.axes)
        # A NaN extreme equals no element, so its derivative is zero, as that of `maximum` is.
        return [scale(Term(total), 1 / Term(ties)).value]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        if self.combine != "add":
            return super().vjp(inputs, outputs, cotangents, wanted)
        assert cotangents[0]
        return [broadcast(self._restore_axes(cotangents[0], inputs[0]), inputs[0].shape)]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [reduce(self.combine, inputs[0], [axis + 1 for axis in self.axes])]

    def _restore_axes(self, reduced: Value, x: Value) -> Value:
        return reshape(reduced, [1 if k in self.axes else n for k, n in enumerate(x.shape)])

    def _product_of_others(self, x: Value) -> Value:
        """Without dividing, so that zeros are harmless."""
        if x.size == 0:
            return x
        order = [k for k in range(x.ndim) if k not in self.axes] + list(self.axes)
        moved, last = transpose(x, order), x.ndim - len(self.axes)
        rows = reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
        before, after = (
            _shift(cumulative("multiply", rows, last, reverse), last, 1, reverse, 1)
            for reverse in (False, True)
        )
        others = reshape(apply("multiply", before, after), moved.shape)
        return untranspose(others, order)


@dataclass(frozen=True)
class Cumulative(Primitive):
    """Each element combined with all before it on `axis`, or all after it if `reverse`."""

    combine: str
    axis: int
    reverse: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        _require(self.combine, operands[0], [self.axis])
        return operands

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        x = np.flip(operands[0], self.axis) if self.reverse else operands[0]
        result = getattr(np, self.combine).accumulate(x, self.axis, x.dtype)
        return [np.flip(result, self.axis) if self.reverse else result]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        (x,), (out,), (tangent,) = inputs, outputs, tangents
        assert tangent
        if self.combine == "add" or x.size == 0:
            return [self(tangent)]
        start = identity(self.combine, x.dtype)
        previous, element = Term(_shift(out, self.axis, 1, self.reverse, start)), Term(x)
        if self.combine == "multiply":
            carried, own = element, scale(Term(tangent), previous)
        else:
            wins = element > previous if self.combine == "maximum" else element < previous
            share = where(wins, 1, where(element.equals(previous), element.like(0.5), 0))
            carried, own = 1 - share, scale(Term(tangent), share)
        # Solve change[k] = carried[k] * change[k - 1] + own[k] by doubling, with no division.
        distance = 1
        while distance < x.shape[self.axis]:
            earlier = Term(_shift(own.value, self.axis, distance, self.reverse, 0))
            own = own + scale(earlier, carried)
            carried = carried * Term(_shift(carried.value, self.axis, distance, self.reverse, 1))
            distance *= 2
        return [own.value]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        if self.combine != "add" and inputs[0].size:
            return super().vjp(inputs, outputs, cotangents, wanted)
        return [cumulative("add", cotangents[0], self.axis, not self.reverse)]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [cumulative(self.combine, inputs[0], self.axis + 1, self.reverse)]


def reduce(combine: str, x: Value, axes: Sequence[int]) -> Value:
    return Reduce(combine, tuple(sorted(axes)))(x) if axes else x


def cumulative(combine: str, x: Value, axis: int, reverse: bool = False) -> Value:
    return Cumulative(combine, axis, reverse)(x)


def sum_to_shape(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from `shape`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(reduce("add", x, [k for k, n in enumerate(padded) if n != x.shape[k]]), shape)


def _shift(x: Value, axis: int, distance: int, backward: bool, fill: Any) -> Value:
    """`x` moved along `axis`, with `fill` in the places left empty."""
    kept = slice_axis(x, axis, distance if backward else 0, x.shape[axis] - distance)
    gap = full([distance if k == axis else n for k, n in enumerate(x.shape)], fill, x.dtype)
    return concatenate([kept, gap] if backward else [gap, kept], axis)
