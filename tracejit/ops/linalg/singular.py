"""The singular value decomposition, with the signs that NumPy gives, and the pseudo-inverse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.library import Computed
from tracejit.ops.linalg.eigen import (
    COMPLEX,
    REAL,
    Iterative,
    column_products,
    over_gaps,
    phase_correction,
)
from tracejit.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    depth,
    product,
    real_part,
    require_matrices,
    rows,
)
from tracejit.ops.linalg.orthogonal import with_complement
from tracejit.ops.primitive import Array, Tangents, Values
from tracejit.ops.scalars.arithmetic import scale, where


@dataclass(frozen=True)
class SVD(Iterative):
    """Gives `u, s, vh` in `mode` "full" or "reduced", and `s` alone in mode "values"."""

    mode: str

    def parts(self, a: ArrayType) -> list[ArrayType]:
        require_matrices(a, square=False)
        *batch, m, n = a.shape
        s = ArrayType((*batch, min(m, n)), REAL)
        if self.mode == "values":
            return [s]
        left, right = (m, n) if self.mode == "full" else (min(m, n), min(m, n))
        return [ArrayType((*batch, m, left), a.dtype), s, ArrayType((*batch, right, n), a.dtype)]

    def decompose(self, a: Array) -> Sequence[Array]:
        if self.mode == "values":
            return [np.linalg.svdvals(a)]
        return np.linalg.svd(a, full_matrices=self.mode == "full")

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        (m, n), da = inputs[0].shape[-2:], Term(tangents[0])
        parts = emit(SVD("reduced"), *inputs) if self.mode == "values" else outputs
        left, s, right = Term(parts[0]), Term(parts[1]), adjoint(Term(parts[2]))
        u, v = columns(left, 0, min(m, n)), columns(right, 0, min(m, n))
        ds = real_part(column_products(u, product(da, v)))
        if self.mode == "values":
            return [ds.value, None]
        s = s.astype(u.dtype)
        du, dv = _tall_vectors(u, s, v, da) if m >= n else _tall_vectors(v, s, u, adjoint(da))[::-1]
        if self.mode == "full":
            du, dv = with_complement(left, du), with_complement(right, dv)
        return [du.value, ds.value, adjoint(dv).value, None]


def _tall_vectors(u: Term, s: Term, v: Term, da: Term) -> tuple[Term, Term]:
    """The tangents of `u` and of the square `v`."""
    m, n = u.value.shape[-2:]
    moved = product(da, v)
    core = product(adjoint(u), moved)
    together = over_gaps(0.5 * (core + adjoint(core)), s)
    sums = as_row(s) + as_column(s)
    if u.dtype != COMPLEX:
        sums = where(depth(n, n).equals(0), 1, sums)  # a real skew matrix has no diagonal to divide
    apart = scale(0.5 * (core - adjoint(core)), 1 / sums)
    du, dv = product(u, together + apart), product(v, together - apart)
    if m > n:
        du = du + scale(moved - product(u, core), 1 / as_row(s))
    if u.dtype == COMPLEX and n:
        turn = phase_correction(rows(v, 0, 1), rows(dv, 0, 1))
        du, dv = du + u * turn, dv + v * turn
    return du, dv


@dataclass(frozen=True)
class PseudoInverse(Computed):
    """Takes `(inverse, a)`. The derivative holds at constant rank, repeated singular values too."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        terms = [Term(result), Term(arguments[0]), Term(tangents[0])]
        if result.shape[-2] <= result.shape[-1]:
            return _tall_inverse(*terms).value
        return adjoint(_tall_inverse(*map(adjoint, terms))).value


def _tall_inverse(p: Term, a: Term, da: Term) -> Term:
    """Golub and Pereyra's formula, grouped so that no product is square in the long axis."""
    outside = adjoint(da) - product(adjoint(da), a, p)
    inner = adjoint(product(p, da))
    unreached = inner - product(p, a, inner)
    return product(p, adjoint(p), outside) + product(unreached - adjoint(inner), p)
