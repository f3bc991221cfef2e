"""The product of two arrays summed over shared axes: every matrix product and einsum step."""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracejit.ir import ArrayType, Shape, Value
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import (
    Array,
    Flags,
    Primitive,
    Tangents,
    Values,
    accumulate,
    operands,
    producer,
    summing_dtype,
)
from tracejit.ops.shapes import Transpose

Labels = tuple[int, ...]

_PLAIN_EINSUM = 4096  # pairs of elements; with fewer, NumPy's search for a BLAS call does not pay
_LETTERS = "ijklmnopqrstuvwxyzabcdefgh" + string.ascii_uppercase


class Matrices(NamedTuple):
    """`batch` products of an m-by-k and a k-by-n matrix, each perhaps stored transposed."""

    batch: int
    m: int
    n: int
    k: int
    transpose_a: bool
    transpose_b: bool

    def is_symmetric(self, a: Value, b: Value) -> bool:
        return a is b and self.transpose_a != self.transpose_b and self.m == self.n


@dataclass(frozen=True)
class Contract(Primitive):
    """`einsum` with integer labels. Each label is in two or three of the lists, once in each."""

    left: Labels
    right: Labels
    result: Labels

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        a, b = operands
        lists = self.left, self.right, self.result
        repeated = any(len(set(labels)) < len(labels) for labels in lists)
        if repeated or any(sum(k in labels for labels in lists) < 2 for k in sum(lists, ())):
            raise ValueError(f"{self} is not a contraction")
        if a.dtype != b.dtype or a.dtype.kind == "b":
            raise TypeError(f"cannot contract {a} with {b}")
        lengths = dict(zip(self.left, a.shape, strict=True))
        for label, n in zip(self.right, b.shape, strict=True):
            if lengths.setdefault(label, n) != n:
                raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned")
        return [ArrayType(tuple(lengths[label] for label in self.result), a.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        a, b = operands
        terms = math.prod(
            n for k, n in zip(self.left, a.shape, strict=True) if k not in self.result
        )
        factors = [x.astype(summing_dtype(a.dtype, terms), copy=False) for x in operands]
        result = np.einsum(self._subscripts(), *factors, optimize=a.size * b.size > _PLAIN_EINSUM)
        return [np.asarray(result, a.dtype)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        (a, b), (da, db) = inputs, tangents
        return [accumulate(self(da, b) if da else None, self(a, db) if db else None)]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        (cotangent,) = cotangents
        assert cotangent
        a, b = (Term(x) for x in inputs)
        to_left = Contract(self.result, self.right, self.left)
        to_right = Contract(self.left, self.result, self.right)
        return [
            to_left(cotangent, b.conjugate().value) if wanted[0] else None,
            to_right(a.conjugate().value, cotangent) if wanted[1] else None,
        ]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        new = (max(self.left + self.right, default=0) + 1,)
        left, right = new * batched[0] + self.left, new * batched[1] + self.right
        return [Contract(left, right, new + self.result)(*inputs)]

    def as_matrices(self, a: Shape, b: Shape) -> Matrices | None:
        """This product as BLAS would take it, if its axes are in an order that allows that."""
        lengths = dict(zip(self.left + self.right, a + b, strict=True))
        batch = tuple(x for x in self.result if x in self.left and x in self.right)
        m = tuple(x for x in self.result if x not in self.right)
        n = tuple(x for x in self.result if x not in self.left)
        k = tuple(x for x in self.left if x not in self.result)
        lefts, rights = (batch + m + k, batch + k + m), (batch + k + n, batch + n + k)
        if self.result != batch + m + n or self.left not in lefts or self.right not in rights:
            return None
        count, rows, columns, depth = (math.prod(lengths[x] for x in g) for g in (batch, m, n, k))
        return Matrices(count, rows, columns, depth, self.left != lefts[0], self.right != rights[0])

    def _subscripts(self) -> str:
        labels = dict.fromkeys(self.left + self.right + self.result)
        letters = dict(zip(labels, _LETTERS, strict=False))
        left, right, result = (
            "".join(letters[k] for k in part) for part in (self.left, self.right, self.result)
        )
        return f"{left},{right}->{result}"

    def __str__(self) -> str:
        return f"contract[{self._subscripts()}]"


def contract(
    a: Value, left: Sequence[int], b: Value, right: Sequence[int], result: Sequence[int]
) -> Value:
    (a, left), (b, right) = _untransposed(a, left), _untransposed(b, right)
    return Contract(left, right, tuple(result))(a, b)


def _untransposed(x: Value, labels: Sequence[int]) -> tuple[Value, Labels]:
    """Labels can say the same as a transpose, and then a gradient comes out the right way round."""
    while found := producer(x, Transpose):
        (x,), labels = operands(x), [labels[found.axes.index(k)] for k in range(x.ndim)]
    return x, tuple(labels)
