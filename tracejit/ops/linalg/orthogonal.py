"""The QR factorisation, with LAPACK's signs. Its derivative needs full rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.control import scan
from tracejit.ops.elementwise import Term, call
from tracejit.ops.library import Library
from tracejit.ops.linalg.elimination import factorise, solve
from tracejit.ops.linalg.matrices import (
    above,
    adjoint,
    as_column,
    as_row,
    beside,
    columns,
    depth,
    diagonal,
    down_columns,
    identity,
    over_last,
    product,
    real_part,
    require_matrices,
    rows,
    triangle,
)
from tracejit.ops.linalg.triangular import UPPER, without_lost_pivots
from tracejit.ops.primitive import Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import iota, zeros


@dataclass(frozen=True)
class QR(Library):
    """Gives `q`, which is square if `complete`, and `r`. The caller may round them to `single`."""

    complete: bool
    single: bool = False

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
        divisor = without_lost_pivots(r, float(np.finfo("f" if self.single else r.dtype).eps))
        moved = UPPER.solve_right(columns(divisor, 0, k), columns(da, 0, k))
        core = product(adjoint(q), moved)
        # The turn of q within its span is skew, and keeps r triangular with a real diagonal.
        below = triangle(core, lower=True, strict=True)
        imaginary = core - real_part(core).astype(core.dtype)
        turn = where(depth(k, k).equals(0), imaginary, below - adjoint(below))
        dq = product(q, turn) if m == k else moved + product(q, turn - core)
        dr = triangle(product(adjoint(q), da) - product(turn, r), lower=False)
        if self.complete and m > k:
            dq = beside(dq, _reflected_complement(q, dq))
            dr = above(dr, rows(Term(zeros(outputs[1].type)), k, m))
        return [dq.value, dr.value]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *inputs)


def _reflected_complement(q: Term, dq: Term) -> Term:
    """The tangent of the columns that complete `q`, as LAPACK's reflections choose them.

    The product of `k` reflections differs from the identity by a matrix of rank `k`. So the later
    columns of that difference are the combination of the first `k` that makes them orthogonal.
    """
    m, k = q.value.shape[-2:]
    signs = as_row(_reflection_signs(rows(call("stop_gradient", q), 0, k)))
    q, dq = q * signs, dq * signs
    factored = factorise((identity(k, q.dtype) - rows(q, 0, k)).value)
    weights = Term(solve(factored, adjoint(rows(q, k, m)).value, adjoint=True))
    moved = adjoint(rows(dq, k, m)) + product(adjoint(rows(dq, 0, k)), weights)
    change = Term(solve(factored, moved.value, adjoint=True))
    return product(depth(m, k).equals(0).astype(q.dtype) - q, change) - product(dq, weights)


def _reflection_signs(corner: Term) -> Term:
    """-1 for a column that was zero below the diagonal, which LAPACK alone does not reflect.

    Eliminating `corner - signs` retraces the reflections. Such a column has 1 as its next element.
    """
    k = corner.value.shape[-1]

    def eliminate(carries: list[Value], steps: list[Value]) -> tuple[Values, Values]:
        rest, here = Term(carries[0]), Term(iota(k)).equals(Term(steps[0]))
        column = as_column(over_last("add", where(here, rest, 0)))
        row = as_row(down_columns("add", where(as_column(here), rest, 0)))
        element = as_column(over_last("add", where(here, row, 0)))
        later = Term(iota(k, 1)) > Term(steps[0])
        return [where(later, rest - column * row / (element - sign(element)), rest).value], []

    def sign(element: Term) -> Term:
        return where(real_part(element) > 0.5, -1, element.like(1))

    return sign(diagonal(Term(scan(eliminate, [corner.value], [iota(k)], k)[0][0])))
