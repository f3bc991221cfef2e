"""How buffers are named and indexed.

A buffer is a C-ordered array whose axes are in the order that the scheduler chose. One with only
one element has one axis, and is a plain variable where only one kernel uses it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from tracejit.codegen.numba.text import Code, literal, type_name
from tracejit.ir import Shape
from tracejit.schedule.loop_ir.program import Buffer

_STEMS = {"constant": "constant", "temporary": "temp", "tile": "tile"}


class Buffers:
    """The first `inputs` arguments are inputs, and the others results."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.variables: set[Buffer] = set()
        self._names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def name(self, buffer: Buffer) -> str:
        if buffer.home == "argument":
            place = buffer.place
            return f"x{place}" if place < self.inputs else f"out{place - self.inputs}"
        if buffer not in self._names:
            self._counts[stem := _STEMS[buffer.home]] += 1
            self._names[buffer] = f"{stem}{self._counts[stem]}"
        return self._names[buffer]

    def is_read_only(self, buffer: Buffer) -> bool:
        is_input = buffer.home == "argument" and buffer.place < self.inputs
        return is_input or buffer.home == "constant"

    def element(self, buffer: Buffer, indices: Sequence[str] = ()) -> Code:
        """With no indices, the only one."""
        if buffer in self.variables:
            return Code(self.name(buffer))
        inside = "0" if is_single(buffer) else ", ".join(indices[k] for k in _axes(buffer))
        return Code(f"{self.name(buffer)}[{inside}]")

    def allocation(self, buffer: Buffer) -> str:
        if buffer in self.variables:
            return f"{self.name(buffer)} = {literal(0, buffer.dtype).text}"
        shape = shape_of(buffer)
        size = shape[0] if len(shape) == 1 else shape
        return f"{self.name(buffer)} = np.empty({size}, {type_name(buffer.dtype)})"


def is_single(buffer: Buffer) -> bool:
    return math.prod(buffer.held_shape) == 1


def shape_of(buffer: Buffer) -> Shape:
    return (1,) if is_single(buffer) else tuple(buffer.held_shape[k] for k in _axes(buffer))


def _axes(buffer: Buffer) -> Sequence[int]:
    axes, strides = range(len(buffer.shape)), buffer.strides
    if not strides or not buffer.size or buffer.home in ("argument", "constant"):
        return axes
    return sorted(axes, key=lambda k: -strides[k])
