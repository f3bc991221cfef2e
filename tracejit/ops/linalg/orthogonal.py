"""The QR factorisation, with LAPACK's signs. Its derivative needs full rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.library import Library
from tracejit.ops.linalg.matrices import (
    above,
    adjoint,
    beside,
    columns,
    depth,
    product,
    real_part,
    require_matrices,
    rows,
    triangle,
)
from tracejit.ops.linalg.triangular import UPPER
from tracejit.ops.primitive import Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import zeros


@dataclass(frozen=True)
class QR(Library):
    """Gives `q`, which is square if `complete`, and `r`."""

    complete: bool

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (a,) = operands
        require_matrices(a, square=False)
        *batch, m, n = a.shape
        k = m if self.complete else min(m, n)
        return [ArrayType((*batch, m, k), a.dtype), ArrayType((*batch, k, n), a.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return np.linalg.qr(operands[0], "complete" if self.complete else "reduced")

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        (m, n), da = inputs[0].shape[-2:], Term(tangents[0])
        k = min(m, n)
        q, r = columns(Term(outputs[0]), 0, k), rows(Term(outputs[1]), 0, k)
        moved = UPPER.solve_right(columns(r, 0, k), columns(da, 0, k))
        core = product(adjoint(q), moved)
        # The turn of q within its span is skew, and keeps r triangular with a real diagonal.
        below = triangle(core, lower=True, strict=True)
        imaginary = core - real_part(core).astype(core.dtype)
        turn = where(depth(k, k).equals(0), imaginary, below - adjoint(below))
        dq = product(q, turn) if m == k else moved + product(q, turn - core)
        dr = triangle(product(adjoint(q), da) - product(turn, r), lower=False)
        if self.complete and m > k:
            dq = with_complement(Term(outputs[0]), dq)
            dr = above(dr, rows(Term(zeros(outputs[1].type)), k, m))
        return [dq.value, dr.value]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *inputs)


def with_complement(basis: Term, change: Term) -> Term:
    """The tangent of a square unitary `basis`, given that of its first columns.

    The other columns are an arbitrary basis of what is left. They move as little as keeps them
    orthogonal, which is right for any result that depends on their span alone.
    """
    k, m = change.value.shape[-1], basis.value.shape[-1]
    if k == m:
        return change
    overlap = product(adjoint(change), columns(basis, k, m))
    return beside(change, -product(columns(basis, 0, k), overlap))
