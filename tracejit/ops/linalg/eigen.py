"""Eigenvalues and eigenvectors, in double precision and with the signs that NumPy gives.

The derivatives of vectors divide by the gaps between values: `gaps` says how.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.library import Library
from tracejit.ops.linalg.elimination import factorise, invert, solve
from tracejit.ops.linalg.gaps import Divide, Gap, largest, over_gaps
from tracejit.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    depth,
    diagonal,
    down_columns,
    mirrored,
    product,
    real_part,
    require_matrices,
    rows,
    skew_part,
    transposed,
)
from tracejit.ops.primitive import BOOL, Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.shapes import broadcast, iota

REAL, COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
Part = TypeVar("Part", bound=Value | None)
_ROUNDING = 1e-8  # relative sizes below this may be rounding errors alone
_SWAMPED = 1e-3  # the relative error at which a derivative is given up


class Spectral(Library):
    """A decomposition into values and perhaps vectors. A last flag says whether all converged."""

    def parts(self, a: ArrayType) -> list[ArrayType]:
        raise NotImplementedError

    def decompose(self, a: Array) -> Sequence[Array]:
        raise NotImplementedError

    def tangents(self, a: Value, outputs: Values, da: Term, divide: Divide) -> Tangents:
        raise NotImplementedError

    def values_among(self, results: Sequence[Part]) -> Part:
        """Picks from the results, or from their cotangents."""
        return results[0]

    def vectors_among(self, results: Sequence[Part]) -> Sequence[Part]:
        return results[1:-1]

    def vectors_as_rows(self, results: Tangents) -> list[Term]:
        return [transposed(Term(x)) for x in self.vectors_among(results) if x]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (a,) = operands
        if a.dtype not in (REAL, COMPLEX):
            raise TypeError(f"{self} takes double precision, not {a}")
        return [*self.parts(a), ArrayType((), BOOL)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        (a,) = operands
        types = self.parts(ArrayType(a.shape, a.dtype))
        try:
            pairs = zip(self.decompose(a), types, strict=True)
        except np.linalg.LinAlgError:
            return [*(np.full(t.shape, np.nan, t.dtype) for t in types), np.array(False)]
        return [*(np.asarray(part, t.dtype) for part, t in pairs), np.array(True)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        return self.tangents(inputs[0], outputs, Term(tangents[0]), over_gaps)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        *parts, converged = emit(self, *inputs)
        return [*parts, broadcast(converged, inputs[0].shape[:1])]


@dataclass(frozen=True)
class Eigh(Spectral):
    """The ascending eigenvalues, and perhaps `vectors`, of the Hermitian matrix of one triangle.

    LAPACK's drivers choose different signs. "evd" is NumPy's; the others are SciPy's. The vectors
    in the range `subset` are those that the driver gives when it is asked for them alone.
    """

    lower: bool
    vectors: bool
    driver: str = "evd"
    subset: tuple[int, int] | None = None

    def parts(self, a: ArrayType) -> list[ArrayType]:
        require_matrices(a)
        return [ArrayType(a.shape[:-1], REAL), *[a] * self.vectors]

    def decompose(self, a: Array) -> Sequence[Array]:
        side: Literal["L", "U"] = "L" if self.lower else "U"
        if not self.vectors:
            return [np.linalg.eigvalsh(a, side)]
        if self.driver == "evd":
            return np.linalg.eigh(a, side)
        from scipy.linalg import eigh

        values, vectors = np.empty(a.shape[:-1]), np.empty(a.shape, a.dtype)
        options = {"lower": self.lower, "check_finite": False, "driver": self.driver}
        for k in np.ndindex(a.shape[:-2]) if a.size else ():
            values[k], vectors[k] = eigh(a[k], **options)
            if self.subset and (start := self.subset[0]) < (stop := self.subset[1]):
                vectors[k][:, start:stop] = eigh(
                    a[k], subset_by_index=(start, stop - 1), **options
                )[1]
        return values, vectors

    def tangents(self, a: Value, outputs: Values, da: Term, divide: Divide) -> Tangents:
        w, v, _ = map(Term, outputs if self.vectors else emit(replace(self, vectors=True), a))
        moved = product(mirrored(da, self.lower), v)
        if not self.vectors:
            return [real_part(column_products(v, moved)).value, None]
        core = product(adjoint(v), moved)
        # Exactly skew, so that the huge terms of a tiny gap cancel before they spread.
        turn = skew_part(divide(w, {Gap.DIFFERENCE: core})[Gap.DIFFERENCE])
        dw, dv = real_part(diagonal(core)), product(v, turn)
        if v.dtype == COMPLEX and v.value.size:
            row = 0 if self.lower else v.value.shape[-1] - 1
            dv = dv + v * phase_correction(rows(v, row, row + 1), rows(dv, row, row + 1))
        return [dw.value, dv.value, None]


@dataclass(frozen=True)
class Eig(Spectral):
    """The eigenvalues, and perhaps the right `vectors`, of a finite matrix. Both are complex."""

    vectors: bool

    def parts(self, a: ArrayType) -> list[ArrayType]:
        require_matrices(a)
        return [ArrayType(a.shape[:-1], COMPLEX), *[ArrayType(a.shape, COMPLEX)] * self.vectors]

    def decompose(self, a: Array) -> Sequence[Array]:
        return np.linalg.eig(a) if self.vectors else [np.linalg.eigvals(a)]

    def tangents(self, a: Value, outputs: Values, da: Term, divide: Divide) -> Tangents:
        w, v, _ = map(Term, outputs if self.vectors else emit(Eig(vectors=True), a))
        moved = product(da.astype(COMPLEX), v)
        factored = factorise(v.value)
        core = Term(solve(factored, moved.value))
        dw = scale(diagonal(core), where(_defective(w, v), np.nan, w.like(1)))
        if not self.vectors:
            matched = where(_matches(w, Term(outputs[0])), as_column(dw), 0)
            return [down_columns("add", matched).value, None]
        dv = product(v, divide(w, {Gap.DIFFERENCE: core})[Gap.DIFFERENCE])
        dv = scale(dv, where(_nearly_defective(w, v, Term(invert(factored))), np.nan, w.like(1)))
        # LAPACK gives each vector unit length, and makes its largest element real.
        dv = dv - v * as_row(real_part(column_products(v, dv))).astype(COMPLEX)
        anchored = _first_least(-abs(v))
        anchor, change = (as_row(down_columns("add", where(anchored, x, 0))) for x in (v, dv))
        return [dw.value, (dv + v * phase_correction(anchor, change)).value, None]


def column_products(a: Term, b: Term) -> Term:
    """The diagonal of `adjoint(a) @ b`."""
    return down_columns("add", a.conjugate() * b)


def phase_correction(anchor: Term, change: Term) -> Term:
    """The imaginary rate at which a vector must turn for its element `anchor` to stay real.

    A tiny anchor fixes no phase, and dividing by it would only magnify rounding errors.
    """
    firm = abs(anchor) > _ROUNDING
    rate = change * where(firm, 1 / where(firm, anchor, 1), 0)
    return real_part(rate).astype(COMPLEX) - rate


def _defective(w: Term, v: Term) -> Term:
    """Which eigenvalues repeat and share a vector. They move as a root does, with no derivative."""
    equal = abs(Gap.DIFFERENCE.between(w)) <= _ROUNDING**1.5 * largest(w)
    overlaps = product(adjoint(v), v)
    shared = equal & (abs(overlaps) > 1 - _ROUNDING**1.5) & Gap.DIFFERENCE.applies(overlaps)
    return down_columns("bitwise_or", shared)


def _nearly_defective(w: Term, v: Term, inverse: Term) -> Term:
    """A row that tells which vectors are so near to another that rounding swamps their motion.

    The condition number is that of the best units for the variables.
    """
    condition = as_row(down_columns("add", abs(v) * transposed(abs(inverse))))
    error = np.finfo(REAL).eps * condition * condition * largest(w)
    close = Gap.DIFFERENCE.applies(v) & (abs(Gap.DIFFERENCE.between(w)) * _SWAMPED < error)
    return as_row(down_columns("bitwise_or", close)) & (condition > 1 / _SWAMPED)


def _first_least(a: Term) -> Term:
    """A mask of the first least element of each column."""
    n = a.value.shape[-2]
    index = Term(iota(n, 1))
    candidates = where(a.equals(as_row(down_columns("minimum", a))), index, n)
    return index.equals(as_row(down_columns("minimum", candidates)))


def _matches(found: Term, listed: Term) -> Term:
    """A mask that pairs two lists of the same eigenvalues: by place if they agree, else by value.

    LAPACK may order those of a large matrix differently when it also finds vectors.
    """
    distances = abs(as_column(found) - as_row(listed))
    size = down_columns("maximum", as_column(abs(found)))
    agree = as_row(abs(found - listed) <= _ROUNDING * size)
    return where(agree, depth(*distances.value.shape[-2:]).equals(0), _first_least(distances))
