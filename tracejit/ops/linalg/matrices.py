"""Notation for formulas on stacks of matrices: products, triangles and diagonals, as plain IR."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import DTypeLike

from tracejit.ir import ArrayType, Value
from tracejit.ops.contraction import contract
from tracejit.ops.elementwise import Term, call
from tracejit.ops.indexing import concatenate, gather, slice_axis
from tracejit.ops.reductions import reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import broadcast_shapes, iota, move_axis, reshape


def require_matrices(a: ArrayType, square: bool = True) -> None:
    if a.dtype.kind not in "fc":
        raise TypeError(f"linear algebra takes floating-point arrays, not {a}")
    if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(f"{a} is not a stack of {'square ' * square}matrices")


def product(*factors: Term) -> Term:
    """The matrix product, from left to right. Leading axes broadcast."""
    return functools.reduce(lambda a, b: Term(_multiply(a.value, b.value)), factors)


def _multiply(a: Value, b: Value) -> Value:
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    row, inner, column = range(len(batch), len(batch) + 3)

    def without_broadcast_axes(x: Value) -> tuple[Value, list[int]]:
        lengths = enumerate(x.shape[:-2], len(batch) + 2 - x.ndim)
        kept = [axis for axis, n in lengths if n == batch[axis]]
        return reshape(x, (*[batch[axis] for axis in kept], *x.shape[-2:])), kept

    (a, left), (b, right) = without_broadcast_axes(a), without_broadcast_axes(b)
    result = [*range(len(batch)), row, column]
    return contract(a, [*left, row, inner], b, [*right, inner, column], result)


def transposed(a: Term) -> Term:
    return Term(move_axis(a.value, a.value.ndim - 1, a.value.ndim - 2))


def adjoint(a: Term) -> Term:
    return transposed(a).conjugate()


def skew_part(a: Term) -> Term:
    return 0.5 * (a - adjoint(a))


def real_part(a: Term) -> Term:
    return a.astype(np.finfo(a.dtype).dtype)


def depth(rows: int, columns: int) -> Term:
    """How far below the diagonal each place of a matrix is."""
    return Term(iota(rows, 1)) - Term(iota(columns))


def identity(size: int, dtype: DTypeLike) -> Term:
    return depth(size, size).equals(0).astype(dtype)


def triangle(a: Term, lower: bool, strict: bool = False) -> Term:
    below = depth(*a.value.shape[-2:])
    return where(below >= int(strict) if lower else below <= -int(strict), a, 0)


def mirrored(a: Term, lower: bool = True) -> Term:
    """The Hermitian matrix that one triangle of `a` stands for."""
    below = depth(*a.value.shape[-2:])
    whole = where(below > 0 if lower else below < 0, a, adjoint(a))
    return where(below.equals(0), real_part(a).astype(a.dtype), whole)


def lower_half(a: Term) -> Term:
    """The lower triangular `x` with a real diagonal for which `x + adjoint(x)` mirrors `a`."""
    below = depth(*a.value.shape[-2:])
    return where(below > 0, a, where(below.equals(0), (0.5 * real_part(a)).astype(a.dtype), 0))


def diagonal(a: Term) -> Term:
    rank, steps = a.value.ndim, iota(min(a.value.shape[-2:]))
    return Term(move_axis(gather(a.value, [rank - 2, rank - 1], [steps, steps]), 0, rank - 2))


def over_last(combine: str, x: Term, count: int = 1) -> Term:
    return Term(reduce(combine, x.value, range(x.value.ndim - count, x.value.ndim)))


def down_columns(combine: str, a: Term) -> Term:
    return Term(reduce(combine, a.value, [a.value.ndim - 2]))


def one_norm(a: Term) -> Term:
    """For each matrix, with no derivative, and shaped to broadcast against it."""
    sums = down_columns("add", abs(call("stop_gradient", a)))
    return as_column(as_column(call("maximum", over_last("maximum", sums), 0)))  # 0 if empty


def anywhere(mask: Term) -> Value:
    return reduce("bitwise_or", mask.value, range(mask.value.ndim))


def as_row(vector: Term) -> Term:
    shape = vector.value.shape
    return Term(reshape(vector.value, (*shape[:-1], 1, shape[-1])))


def as_column(vector: Term) -> Term:
    return Term(reshape(vector.value, (*vector.value.shape, 1)))


def rows(a: Term, start: int, stop: int) -> Term:
    return Term(slice_axis(a.value, a.value.ndim - 2, start, stop - start))


def columns(a: Term, start: int, stop: int) -> Term:
    return Term(slice_axis(a.value, a.value.ndim - 1, start, stop - start))


def beside(a: Term, b: Term) -> Term:
    return Term(concatenate([a.value, b.value], a.value.ndim - 1))


def above(a: Term, b: Term) -> Term:
    return Term(concatenate([a.value, b.value], a.value.ndim - 2))
