"""An array as a formula for its elements, so that views and cheap maps need no memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Shape, dense_strides
from tracejit.ir.lengths import c_strides, varies
from tracejit.ops.primitive import INDEX
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer


@dataclass(frozen=True)
class Recipe:
    """`element` is written in `axes(shape)`. `buffers` holds at least those that it loads from.

    An array that `is_empty` need not be stored: any elements will do. Nor need the elements
    where any of its `tests` fails.
    """

    shape: Shape
    element: Expression
    cost: int = 0
    buffers: frozenset[Buffer] = frozenset()
    is_empty: bool = False
    tests: tuple[Expression, ...] = ()

    @property
    def needed_shape(self) -> Shape:
        """The shape, with 1 for each axis that the elements do not vary along."""
        pairs = zip(ex.axes(self.shape), self.shape, strict=True)
        return tuple(n if axis in self.element.variables else 1 for axis, n in pairs)

    def at(self, indices: Sequence[Expression]) -> Expression:
        """The element at `indices`. Extra leading ones are ignored, as in broadcasting."""
        own = indices[len(indices) - len(self.shape) :]
        return ex.substitute([self.element], dict(zip(ex.axes(self.shape), own, strict=True)))[0]

    def viewed(self, shape: Shape, indices: Sequence[Expression]) -> Recipe:
        return made_from(shape, self.at(indices), [self])

    def backing(self) -> Buffer | None:
        """The buffer that this is, whole and in the same order, if there is one."""
        element = self.element
        whole = element.kind == "load" and element.data.shape == squeezed(self.shape)
        return element.data if whole and element is whole_of(element.data).element else None

    def dense_backing(self) -> Buffer | None:
        """The buffer whose memory is this array in C order, if its layout allows that."""
        element = self.element
        if element.kind != "load" or not ex.is_true(element.operands[-1]):
            return None
        buffer: Buffer = element.data
        if varies((*self.shape, *buffer.shape, *(buffer.strides or ()))):
            return self.backing() if buffer.strides in (None, c_strides(buffer.shape)) else None
        strides = buffer.strides or dense_strides(buffer.shape)
        offset = ex.affine(zip(element.operands, strides, strict=False))
        same = buffer.size == math.prod(self.shape) and offset is flat_index(self.shape)
        return buffer if same else None


def made_from(shape: Shape, element: Expression, parts: Iterable[Recipe], cost: int = 0) -> Recipe:
    """The recipe of an `element` that combines `parts` with `cost` more work."""
    if _is_plain_index(element) or element.kind == "constant":
        return Recipe(shape, element)
    if element.kind == "load" and all(map(_is_plain_index, element.operands[:-1])):
        return Recipe(shape, element, 0, frozenset([element.data]))
    distinct = {part.element: part for part in parts}.values()
    buffers = frozenset[Buffer]().union(*[part.buffers for part in distinct])
    if element.dtype == INDEX and element.kind == "affine" and is_affine(element, shape):
        is_moving = not element.variables.isdisjoint(ex.axes(shape))
        if is_moving:  # the index of a window, which folds into an address
            return Recipe(shape, element, 0, buffers)
    return Recipe(shape, element, cost + sum(part.cost for part in distinct), buffers)


def is_affine(index: Expression, shape: Shape) -> bool:
    """Whether it moves by a fixed step along each axis."""
    return all(ex.slope(index, axis) is not None for axis in ex.axes(shape))


def _is_plain_index(index: Expression) -> bool:
    return index.dtype == INDEX and all(term.kind == "variable" for term in ex.linear(index)[0])


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def without_unit_axes(indices: Sequence[Expression], shape: Shape) -> list[Expression]:
    return [index for index, n in zip(indices, shape, strict=True) if n != 1]


def flat_index(shape: Shape) -> Expression:
    return ex.weighted(ex.axes(shape), c_strides(shape))


def whole_of(buffer: Buffer, shape: Shape | None = None) -> Recipe:
    """All of a buffer, in a `shape` that differs from its own only by unit axes."""
    element = ex.load(buffer, ex.axes(buffer.shape))
    return Recipe(buffer.shape if shape is None else shape, element, 0, frozenset([buffer]))


def in_reals(type: ArrayType) -> ArrayType:
    """How buffers hold this type: a complex array has its parts along a last axis of two."""
    if type.dtype.kind != "c":
        return type
    return ArrayType((*type.shape, 2), np.dtype(f"f{type.dtype.itemsize // 2}"))
