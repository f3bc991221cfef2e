"""Gaussian elimination with row pivoting, and the solutions of square systems that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import Term, apply
from tracejit.ops.indexing import scatter
from tracejit.ops.library import Library
from tracejit.ops.linalg.matrices import adjoint, identity, product, require_matrices, triangle
from tracejit.ops.linalg.triangular import UPPER, TriangularSolve, without_lost_pivots
from tracejit.ops.primitive import INDEX, Array, Flags, Tangents, Values, accumulate
from tracejit.ops.reductions import sum_to_shape
from tracejit.ops.shapes import broadcast, broadcast_shapes, iota, reshape, zeros
from tracejit.ops.sorting import take_in_order
from tracejit.ops.surrogates import Surrogate

UNIT_LOWER = TriangularSolve(lower=True, unit=True)


@dataclass(frozen=True)
class LU(Library):
    """Gives LAPACK's packed factors, its row swaps counted from 0, and the rows' final order.

    A singular matrix leaves a zero on the diagonal.
    """

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (a,) = operands
        require_matrices(a)
        return [a, ArrayType(a.shape[:-1], INDEX), ArrayType(a.shape[:-1], INDEX)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        (a,) = operands
        factorise, packed = get_lapack_funcs("getrf", (a,)), np.empty(a.shape, a.dtype)
        swaps, order = np.empty((2, *a.shape[:-1]), INDEX)
        for k in np.ndindex(a.shape[:-2]) if a.size else ():
            packed[k], swaps[k], _ = factorise(a[k])
            places = list(range(a.shape[-1]))
            for i, j in enumerate(swaps[k]):
                places[i], places[j] = places[j], places[i]
            order[k] = places
        return [packed, swaps, order]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        assert tangents[0]
        packed, permuted = Term(outputs[0]), reorder_rows(Term(tangents[0]), outputs[2])
        upper = without_lost_pivots(packed, float(np.finfo(packed.dtype).eps))
        core = UPPER.solve_right(upper, UNIT_LOWER.solve(packed, permuted))
        below = triangle(core, lower=True, strict=True)
        of_lower = below + product(triangle(packed, lower=True, strict=True), below)
        of_upper = product(triangle(core, lower=False), triangle(packed, lower=False))
        return [(of_lower + of_upper).value, None, None]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *inputs)


class Factored(NamedTuple):
    """A matrix and its elimination. Derivatives flow to the matrix alone."""

    matrix: Value
    packed: Value
    swaps: Value
    order: Value


def factorise(a: Value) -> Factored:
    return Factored(a, *emit(LU(), apply("stop_gradient", a)))


def reorder_rows(b: Term, order: Value, undo: bool = False) -> Term:
    """`b[order]` for each matrix, or the reverse of that. Leading axes broadcast."""
    batch = broadcast_shapes(b.value.shape[:-2], order.shape[:-1])
    whole = broadcast(b.value, (*batch, *b.value.shape[-2:]))
    if not undo:
        return Term(take_in_order(whole, order, axis=-2))
    indices = [*(iota(n, len(batch) - axis) for axis, n in enumerate(batch)), order]
    return Term(scatter(zeros(whole.type), range(len(indices)), indices, whole, unique=True))


def substitute(packed: Term, order: Value, b: Term, adjoint: bool = False) -> Term:
    """Solve with packed factors, by two triangular systems."""
    lower, upper = TriangularSolve(True, adjoint, unit=True), TriangularSolve(False, adjoint)
    if adjoint:
        return reorder_rows(lower.solve(packed, upper.solve(packed, b)), order, undo=True)
    return upper.solve(packed, lower.solve(packed, reorder_rows(b, order)))


@dataclass(frozen=True)
class Solution(Surrogate):
    """Takes `(x, b, *factored)`. Its derivatives reuse the factors, in n^2 operations a column."""

    adjoint: bool

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        change, da = tangents[:2]
        if da:
            moved = adjoint(Term(da)) if self.adjoint else Term(da)
            change = accumulate(change, (-product(moved, Term(result))).value)
        return solve(Factored(*arguments[1:]), change, self.adjoint) if change else None

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        b, factored = inputs[1], Factored(*inputs[2:])
        to_b = solve(factored, cotangents[0], not self.adjoint)
        results: list[Value | None] = [None] * len(inputs)
        if wanted[1]:
            results[1] = sum_to_shape(to_b, b.shape)
        if wanted[2]:
            left, right = -Term(to_b), Term(outputs[0])
            outer = product(right, adjoint(left)) if self.adjoint else product(left, adjoint(right))
            results[2] = sum_to_shape(outer.value, factored.matrix.shape)
        return results


def solve(factored: Factored, b: Value, adjoint: bool = False) -> Value:
    """The `x` for which the matrix, or its adjoint, times `x` is `b`. Leading axes broadcast."""
    x = substitute(Term(factored.packed), factored.order, Term(b), adjoint).value
    padding = (1,) * (x.ndim - factored.matrix.ndim)
    aligned = [reshape(part, padding + part.shape) for part in factored]
    return Solution(adjoint)(x, reshape(b, (1,) * (x.ndim - b.ndim) + b.shape), *aligned)


def divided(a: Term, b: Term) -> Term:
    """The inverse of `a` times `b`, which is not finite if `a` is singular."""
    return Term(solve(factorise(a.value), b.value))


def invert(factored: Factored) -> Value:
    return solve(factored, identity(factored.matrix.shape[-1], factored.matrix.dtype).value)
