"""Pseudo-inverses whose values and derivatives do not suffer from the units of rows or columns.

The derivative, which is Golub and Pereyra's, has a term for each null space. Projecting onto one
as `b - a @ (inverse @ b)` would leave rounding errors, for that term to multiply by the square of
the condition number. So orthonormal bases of the ranges go along with the inverse.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tracejit.ir import Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.elimination import reorder_rows
from tracejit.ops.linalg.matrices import adjoint, identity, over_last, product
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.triangular import UPPER
from tracejit.ops.primitive import Flags, Tangents, Values, accumulate
from tracejit.ops.reductions import sum_to_shape
from tracejit.ops.shapes import broadcast
from tracejit.ops.sorting import argsort
from tracejit.ops.surrogates import Surrogate


class Inverse(NamedTuple):
    """`left` spans the matrix's range and `right` its adjoint's. Spare columns are zero."""

    inverse: Term
    matrix: Term
    left: Term
    right: Term

    def adjoint(self) -> "Inverse":
        return Inverse(adjoint(self.inverse), adjoint(self.matrix), self.right, self.left)

    def residual(self, b: Term) -> Term:
        """The part of `b` outside the range."""
        rest = b
        for _ in range(2):  # the rounding errors of a large row lie in the range
            rest = rest - product(self.left, product(adjoint(self.left), rest))
        return Term(Residual()(rest.value, b.value, *[x.value for x in self]))


def at_full_rank(a: Term) -> Inverse:
    """By QR, which no scaling of columns affects, nor of rows if the largest come first."""
    *batch, m, n = a.value.shape
    if m < n:
        return at_full_rank(adjoint(a)).adjoint()
    order = argsort((-over_last("maximum", abs(a))).value)
    q, r = map(Term, emit(QR(complete=False), reorder_rows(a, order).value))
    q = reorder_rows(q, order, undo=True)
    whole = Term(broadcast(identity(n, a.dtype).value, (*batch, n, n)))
    return Inverse(UPPER.solve(r, adjoint(q)), a, q if m > n else whole, whole)


@dataclass(frozen=True)
class PseudoInverse(Surrogate):
    """Takes an `Inverse`. The derivative holds at constant rank, repeated singular values too."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        parts, da = Inverse(Term(result), *map(Term, arguments)), Term(tangents[0])
        if result.shape[-2] <= result.shape[-1]:
            return _tall_tangent(parts, da).value
        return adjoint(_tall_tangent(parts.adjoint(), adjoint(da))).value


def _tall_tangent(parts: Inverse, da: Term) -> Term:
    """Grouped so that no product is square in the long axis."""
    p, inner = parts.inverse, product(parts.inverse, da)
    unreached = parts.adjoint().residual(adjoint(inner))
    return product(p, adjoint(p), adjoint(parts.residual(da))) + product(unreached - inner, p)


@dataclass(frozen=True)
class Residual(Surrogate):
    """Takes `(residual, b, *inverse)`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        b, parts = Term(arguments[0]), Inverse(*map(Term, arguments[1:]))
        change, turn = tangents[0], None
        if tangents[2]:
            da = -Term(tangents[2])
            change = accumulate(change, product(da, product(parts.inverse, b)).value)
            turn = product(adjoint(parts.inverse), product(adjoint(da), Term(result))).value
        return accumulate(parts.residual(Term(change)).value if change else None, turn)

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        parts = Inverse(*map(Term, inputs[2:]))
        results: list[Value | None] = [None] * len(inputs)
        if wanted[3]:
            results[3] = super().vjp(inputs, outputs, cotangents, [k == 3 for k in range(6)])[3]
        if wanted[1]:
            results[1] = sum_to_shape(parts.residual(Term(cotangents[0])).value, inputs[1].shape)
        return results
