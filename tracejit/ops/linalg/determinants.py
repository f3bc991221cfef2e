"""Determinants and their logarithms. A determinant's derivatives hold at singular matrices too."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term, call
from tracejit.ops.indexing import concatenate, slice_axis
from tracejit.ops.library import Library
from tracejit.ops.linalg.elimination import Factored, factorise, invert, reorder_rows
from tracejit.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    depth,
    diagonal,
    over_last,
    product,
    real_part,
    require_matrices,
    transposed,
)
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.linalg.triangular import TriangularSolve
from tracejit.ops.primitive import Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.shapes import full, iota
from tracejit.ops.surrogates import Surrogate


@dataclass(frozen=True)
class Determinant(Surrogate):
    """Takes `(determinant, *factored)`."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        return over_last("add", scale(Term(tangents[0]), _cofactors(Factored(*arguments))), 2).value


@dataclass(frozen=True)
class LogDeterminant(Surrogate):
    """Takes `(part, *factored)`: the determinant's `phase`, or else the logarithm of its size."""

    phase: bool

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0] or (self.phase and result.dtype.kind == "f"):
            return None
        inverse = transposed(Term(invert(Factored(*arguments))))
        change = over_last("add", scale(Term(tangents[0]), inverse), 2)
        if self.phase:
            return ((change - real_part(change).astype(result.dtype)) * Term(result)).value
        return real_part(change).value


@dataclass(frozen=True)
class Cofactors(Surrogate):
    """Takes `(cofactors, a)`. The derivative divides by nothing, so `a` may have any rank."""

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        if not tangents[0]:
            return None
        dtype, n = result.dtype, result.shape[-1]
        wide = np.result_type(dtype, np.float64)
        a = Term(arguments[0]).astype(wide)
        scales = _equilibration(a).astype(wide)
        u, s, vh, _ = map(Term, emit(SVD("reduced"), (a * scales).value))
        # Between these bases the matrix is diagonal, and its minors are products of s.
        moved = product(adjoint(u), Term(tangents[0]).astype(wide) * scales, adjoint(vh))
        index = Term(iota(n))
        left_out = index.equals(Term(iota(n, 1))) | index.equals(Term(iota(n, 2)))
        minors = over_last("multiply", where(left_out, 1, as_row(as_row(s)))).astype(wide)
        on_diagonal = depth(n, n).equals(0)
        minors = where(on_diagonal, 0, minors)
        core = where(
            on_diagonal, product(minors, as_column(diagonal(moved))), -minors * transposed(moved)
        )
        phase = as_column(as_column(Term(determinant(product(u, vh).value))))
        return (phase * scales * product(u.conjugate(), core, vh.conjugate())).astype(dtype).value


def _equilibration(a: Term) -> Term:
    """Factors that even out the rows of `a` and then its columns, and keep its determinant."""

    def of_rows(sizes: Term) -> Term:
        largest = over_last("maximum", sizes)
        octaves = call("log2", where(largest > 0, largest, 1))
        mean = as_column(over_last("add", octaves)) / sizes.value.shape[-1]
        return as_column(call("exp2", mean - octaves))

    sizes = abs(call("stop_gradient", a))
    return of_rows(sizes) * transposed(of_rows(transposed(sizes * of_rows(sizes))))


@dataclass(frozen=True)
class UpperCofactors(Library):
    """The cofactors of the upper triangle, found with no division. It has no derivative."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        require_matrices(operands[0])
        return operands

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        # Bordering: the adjugate of each leading block follows from that of the one before.
        (u,) = operands
        result, minor = np.zeros(u.shape, u.dtype), np.ones(u.shape[:-2], u.dtype)
        for k in range(u.shape[-1]):
            result[..., k : k + 1, :k] = -u[..., None, :k, k] @ result[..., :k, :k]
            result[..., :k, :k] *= u[..., k, k, None, None]
            result[..., k, k], minor = minor, minor * u[..., k, k]
        return [result]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*inputs)]


def determinant(a: Value) -> Value:
    factored = factorise(a)
    # As in NumPy, by logarithms: pivots may overflow on the way to a product that does not.
    phase, logarithm = _from_pivots(factored)
    return Determinant()((phase * call("exp", logarithm).astype(a.dtype)).value, *factored)


def log_determinant(a: Value) -> tuple[Value, Value]:
    """NumPy's `slogdet`."""
    factored = factorise(a)
    phase, logarithm = _from_pivots(factored)
    return (
        LogDeterminant(phase=True)(phase.value, *factored),
        LogDeterminant(phase=False)(logarithm.value, *factored),
    )


def _from_pivots(factored: Factored) -> tuple[Term, Term]:
    pivots = diagonal(Term(factored.packed))
    sizes = abs(pivots)
    if pivots.dtype.kind == "c":
        phases = pivots / sizes.astype(pivots.dtype)
    else:
        phases = where(pivots < 0, -1, pivots.like(1))
    singular = over_last("bitwise_or", sizes.equals(0))
    return (
        where(singular, 0, _parity(factored) * over_last("multiply", phases)),
        where(singular, -np.inf, over_last("add", call("log", sizes))),
    )


def _parity(factored: Factored) -> Term:
    stays = Term(factored.swaps).equals(Term(iota(factored.swaps.shape[-1])))
    return over_last("multiply", where(stays, Term(factored.packed).like(1), -1))


def _cofactors(factored: Factored) -> Term:
    a, n = factored.matrix, factored.matrix.shape[-1]
    if n <= 1:
        return Term(full(a.shape, 1, a.dtype))
    if n == 2:
        return where(depth(2, 2).equals(0), _rolled(a, 1, 1), -_rolled(a, 1, 1))
    if n == 3:
        return _rolled(a, 1, 1) * _rolled(a, 2, 2) - _rolled(a, 1, 2) * _rolled(a, 2, 1)
    lower = TriangularSolve(lower=True, adjoint=True, unit=True)
    of_both = lower.solve(
        Term(factored.packed).conjugate(), Term(UpperCofactors()(factored.packed))
    )
    result = reorder_rows(of_both, factored.order, undo=True)
    return Term(Cofactors()((result * as_column(as_column(_parity(factored)))).value, a))


def _rolled(a: Value, *shifts: int) -> Term:
    for axis, shift in enumerate(shifts, a.ndim - 2):
        rest = slice_axis(a, axis, shift, a.shape[axis] - shift)
        a = concatenate([rest, slice_axis(a, axis, 0, shift)], axis)
    return Term(a)
