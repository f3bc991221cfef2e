"""Triangular systems and the Cholesky factorisation. Each reads one triangle of its matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term, call
from tracejit.ops.library import Library
from tracejit.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    depth,
    diagonal,
    down_columns,
    lower_half,
    mirrored,
    over_last,
    product,
    require_matrices,
    triangle,
)
from tracejit.ops.primitive import INDEX, Array, Flags, Tangents, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import (
    batch_all,
    broadcast,
    broadcast_shapes,
    iota,
    reshape,
    transpose,
    untranspose,
    zeros,
)


@dataclass(frozen=True)
class TriangularSolve(Library):
    """Takes `(a, b)` and solves `a @ x = b`, or the same with the `adjoint` of `a`.

    With `unit`, the diagonal is taken to be ones. A zero on it gives infinities or NaN.
    """

    lower: bool
    adjoint: bool = False
    unit: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        a, b = operands
        require_matrices(a)
        if a.dtype != b.dtype or a.shape[:-1] != b.shape[:-1]:
            raise ValueError(f"cannot solve {a} for {b}")
        return [b]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_blas_funcs

        a, b = operands
        solve, x = get_blas_funcs("trsm", (a,)), np.empty(b.shape, b.dtype)
        for k in np.ndindex(a.shape[:-2]) if b.size else ():
            x[k] = solve(1, a[k], b[k], lower=self.lower, trans_a=2 * self.adjoint, diag=self.unit)
        return [x]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        da, db = tangents
        change = Term(db or zeros(outputs[0].type))
        if da:
            read = triangle(Term(da), self.lower, strict=self.unit)
            change = change - product(adjoint(read) if self.adjoint else read, Term(outputs[0]))
        return [self(inputs[0], change.value)]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        to_b = replace(self, adjoint=not self.adjoint)(inputs[0], cotangents[0])
        if not wanted[0]:
            return [None, to_b]
        left, right = -Term(to_b), Term(outputs[0])
        outer = product(right, adjoint(left)) if self.adjoint else product(left, adjoint(right))
        return [triangle(outer, self.lower, strict=self.unit).value, to_b if wanted[1] else None]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self.solve(*map(Term, inputs)).value]

    def solve(self, a: Term, b: Term) -> Term:
        """Emit this, broadcasting leading axes. Systems that share a matrix are solved as one."""
        batch = broadcast_shapes(a.value.shape[:-2], b.value.shape[:-2])
        own = (1,) * (len(batch) + 2 - a.value.ndim) + a.value.shape[:-2]
        shared = [axis for axis, n in enumerate(own) if n != batch[axis]]
        separate = [axis for axis in range(len(batch)) if axis not in shared]
        order = [*separate, len(batch), *shared, len(batch) + 1]
        moved = transpose(broadcast(b.value, (*batch, *b.value.shape[-2:])), order)
        head, tail = moved.shape[: len(separate) + 1], moved.shape[len(separate) + 1 :]
        matrix = reshape(a.value, (*head[:-1], *a.value.shape[-2:]))
        x = reshape(self(matrix, reshape(moved, (*head, math.prod(tail)))), moved.shape)
        return Term(untranspose(x, order))

    def solve_right(self, a: Term, b: Term) -> Term:
        """The same for `x @ a = b`."""
        return adjoint(replace(self, adjoint=not self.adjoint).solve(a, adjoint(b)))


LOWER, LOWER_ADJOINT = TriangularSolve(lower=True), TriangularSolve(lower=True, adjoint=True)
UPPER = TriangularSolve(lower=False)
_NOISE = 16  # rounding errors of its column: a pivot below this may be nothing else


def without_lost_pivots(factor: Term, precision: float) -> Term:
    """An upper factor, with NaN for a pivot that is only rounding in a row that is not.

    A derivative that divided by it would turn rounding errors into numbers of a plausible size.
    """
    sizes = abs(triangle(call("stop_gradient", factor), lower=False))
    m, n = sizes.value.shape[-2:]
    pivots, scales = as_column(diagonal(sizes)), as_row(down_columns("maximum", sizes))
    noise = depth(m, n).equals(0) & (sizes <= _NOISE * precision * scales)
    reach = (sizes > precision**0.5 * scales) & (precision**0.5 * sizes > pivots)
    lost = noise & as_column(over_last("bitwise_or", reach)) & (Term(iota(m, 1)) < m - 1)
    return where(lost, np.nan, factor)


@dataclass(frozen=True)
class Cholesky(Library):
    """Gives the lower factor, and 0 or the order of the first minor that is not positive."""

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (a,) = operands
        require_matrices(a)
        return [a, ArrayType(a.shape[:-2], INDEX)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        (a,) = operands
        factorise = get_lapack_funcs("potrf", (a,))
        factor, info = np.empty(a.shape, a.dtype), np.zeros(a.shape[:-2], INDEX)
        for k in np.ndindex(info.shape) if a.size else ():
            factor[k], info[k] = factorise(a[k], lower=True)
        return [factor, info]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        return [_factor_tangent(Term(outputs[0]), Term(tangents[0])), None]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        return [CholeskyPullback()(outputs[0], cotangents[0])]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *inputs)


@dataclass(frozen=True)
class CholeskyPullback(Library):
    """Takes a lower factor and its cotangent, and gives the cotangent of the factorised matrix.

    As a formula it takes 4 n^3 operations. A routine that runs the factorisation backward takes a
    sixth of that.
    """

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        factor, cotangent = operands
        require_matrices(factor)
        if factor != cotangent:
            raise ValueError(f"{cotangent} is not a cotangent of {factor}")
        return [factor]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        factor, cotangent = map(np.tril, operands)
        weights = np.tri(factor.shape[-1], dtype=factor.dtype)
        np.fill_diagonal(weights, 0.5)
        half = weights * (factor.mT.conj() @ cotangent)
        (left,) = LOWER_ADJOINT.evaluate(factor, half + half.mT.conj())
        return [weights * LOWER_ADJOINT.evaluate(factor, left.mT.conj())[0]]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        factor, cotangent = (triangle(Term(x), lower=True) for x in inputs)
        change = Term(self(inputs[0], tangents[1]) if tangents[1] else zeros(outputs[0].type))
        if tangents[0]:
            moved, result = triangle(Term(tangents[0]), lower=True), Term(outputs[0])
            inner = mirrored(product(adjoint(moved), cotangent))
            direct = LOWER.solve_right(factor, LOWER_ADJOINT.solve(factor, inner))
            outer = LOWER.solve_right(factor, product(result + adjoint(result), moved))
            change = change + lower_half(direct - outer - adjoint(outer))
        return [change.value]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        factor = triangle(Term(inputs[0]), lower=True)
        return [
            super().vjp(inputs, outputs, cotangents, [True, False])[0] if wanted[0] else None,
            _factor_tangent(factor, Term(cotangents[0])) if wanted[1] else None,
        ]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*batch_all(inputs, batched))]


def _factor_tangent(factor: Term, change: Term) -> Value:
    whitened = LOWER_ADJOINT.solve_right(factor, LOWER.solve(factor, mirrored(change)))
    return product(factor, lower_half(whitened)).value
