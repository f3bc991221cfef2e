"""The singular value decomposition, with the signs that NumPy gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.eigen import (
    COMPLEX,
    REAL,
    Part,
    Spectral,
    column_products,
    phase_correction,
)
from tracejit.ops.linalg.gaps import Divide, Gap
from tracejit.ops.linalg.matrices import (
    adjoint,
    beside,
    columns,
    product,
    real_part,
    require_matrices,
    rows,
    skew_part,
    transposed,
)
from tracejit.ops.primitive import Array, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import iota


@dataclass(frozen=True)
class SVD(Spectral):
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

    def values_among(self, results: Sequence[Part]) -> Part:
        return results[0 if self.mode == "values" else 1]

    def vectors_among(self, results: Sequence[Part]) -> Sequence[Part]:
        return [] if self.mode == "values" else [results[0], results[2]]

    def vectors_as_rows(self, results: Tangents) -> list[Term]:
        u, vh = self.vectors_among(results)
        return ([transposed(Term(u))] if u else []) + ([Term(vh)] if vh else [])

    def has_arbitrary_basis(self, a: Value) -> bool:
        """Whether it has extra vectors that can turn among themselves."""
        extra = abs(a.shape[-2] - a.shape[-1])
        return self.mode == "full" and a.size > 0 and extra > int(a.dtype == REAL)

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        """Forward mode cannot see what is done with an arbitrary basis, so that gets NaN."""
        changes, (m, n) = list(super().jvp(inputs, outputs, tangents)), inputs[0].shape[-2:]
        place, extra = (0, Term(iota(m)) >= n) if m > n else (2, Term(iota(n, 1)) >= m)
        if self.has_arbitrary_basis(inputs[0]) and (change := changes[place]):
            changes[place] = (Term(change) * where(extra, np.nan, Term(change).like(1))).value
        return changes

    def tangents(self, a: Value, outputs: Values, da: Term, divide: Divide) -> Tangents:
        m, n = a.shape[-2:]
        parts = emit(SVD("reduced"), a) if self.mode == "values" else outputs
        left, s, right = Term(parts[0]), Term(parts[1]), adjoint(Term(parts[2]))
        u, v = columns(left, 0, min(m, n)), columns(right, 0, min(m, n))
        ds = real_part(column_products(u, product(da, v)))
        if self.mode == "values":
            return [ds.value, None]
        if m >= n:
            du, dv = _tall_vectors(u, s, v, da, divide)
        else:
            dv, du = _tall_vectors(v, s, u, adjoint(da), divide)
        if self.mode == "full":
            du, dv = _with_complement(left, du), _with_complement(right, dv)
        return [du.value, ds.value, adjoint(dv).value, None]


def _tall_vectors(u: Term, s: Term, v: Term, da: Term, divide: Divide) -> tuple[Term, Term]:
    """The tangents of `u` and of the square `v`."""
    m, n = u.value.shape[-2:]
    moved = product(da, v)
    core = product(adjoint(u), moved)
    # The skew parts are taken last, so that reverse mode sees what has cancelled before it divides.
    numerators = {Gap.DIFFERENCE: core, Gap.SUM: core}
    quotients = divide(s, numerators | {Gap.VALUE: moved} if m > n else numerators)
    together, apart = skew_part(quotients[Gap.DIFFERENCE]), skew_part(quotients[Gap.SUM])
    du, dv = product(u, together + apart), product(v, together - apart)
    if m > n:
        outward = quotients[Gap.VALUE]
        du = du + (outward - product(u, product(adjoint(u), outward)))
    if u.dtype == COMPLEX and n:
        turn = phase_correction(rows(v, 0, 1), rows(dv, 0, 1))
        du, dv = du + u * turn, dv + v * turn
    return du, dv


def _with_complement(basis: Term, change: Term) -> Term:
    """The tangent of a square unitary `basis`, given that of its first columns.

    The other columns are an arbitrary basis of what is left. They move as little as keeps them
    orthogonal, which is right for any result that depends on their span alone.
    """
    k, m = change.value.shape[-1], basis.value.shape[-1]
    if k == m:
        return change
    overlap = product(adjoint(change), columns(basis, k, m))
    return beside(change, -product(columns(basis, 0, k), overlap))
