"""What a general graph has in place of the numbers that differ from one length to the next.

A `Binding` supplies them. See `transforms/generalising.py` for how such a graph is made.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import ArrayType, Node, Shape, Value
from tracejit.ir.lengths import value_of, varies
from tracejit.ops.checks import Check
from tracejit.ops.control import COUNT
from tracejit.ops.primitive import Array, Primitive
from tracejit.ops.shapes import Reshape


@dataclass(frozen=True)
class Size(Primitive):
    """A length, as an integer scalar."""

    length: int

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [COUNT]


@dataclass(frozen=True)
class Given(Primitive):
    """A constant whose bytes are item `slot` of the binding."""

    slot: int
    type: ArrayType

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [self.type]


@dataclass(frozen=True)
class GivenCheck(Check):
    """A check whose message is item `slot` of the binding."""

    slot: int


@dataclass(frozen=True)
class TrustedReshape(Reshape):
    """Its two sizes are equal in every binding, though their formulas do not show it."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(self.shape, operands[0].dtype)]


class Binding(NamedTuple):
    """What turns a general graph into the graph of one call. It holds only plain data."""

    parameters: tuple[int, ...] = ()
    given: tuple[Any, ...] = ()

    def shape(self, shape: Shape) -> Shape:
        return tuple([value_of(n, self.parameters) for n in shape]) if varies(shape) else shape

    def type(self, type: ArrayType) -> ArrayType:
        return ArrayType(self.shape(type.shape), type.dtype)

    def contents(self, slot: int, dtype: np.dtype[Any]) -> Array:
        """The elements of a `Given`, flat and in aligned memory."""
        return np.frombuffer(self.given[slot], dtype).copy()

    def node(self, node: Node) -> Node:
        """A check or a library call with its real message and types, apart from any graph."""
        if not self.parameters:
            return node
        operation = node.operation
        if isinstance(operation, GivenCheck):
            operation = Check(operation.error, self.given[operation.slot], site=operation.site)
        real = {value: Value(self.type(value.type)) for value in node.inputs}
        inputs = tuple([real[value] for value in node.inputs])
        types = [self.type(value.type) for value in node.outputs]
        return Node(operation, inputs, node.source, node.derived, types)
