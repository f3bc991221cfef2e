"""Ranks, pseudo-inverses and least squares. The singular values decide the rank."""

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_column, mirrored, over_last, product, real_part
from tracejit.ops.linalg.pseudo_inverse import Inverse
from tracejit.ops.linalg.truncation import truncated_inverse
from tracejit.rules.numpy.linalg.decompositions import singular_parts, svd
from tracejit.rules.numpy.linalg.operands import (
    DType,
    doubled,
    from_column,
    one_stack,
    require_matrix,
    result,
    widened,
)
from tracejit.tracing.array import Flavour, as_array, rule, static, to_value, wrap

_UNSET: Any = object()
_EPSILON = np.finfo(np.float64).eps


class Inverted(NamedTuple):
    parts: Inverse
    singular_values: Term
    rank: Any


def pseudo_inverse(a: Term, relative: Any, absolute: float = 0) -> Inverted:
    """Inverts the singular values over `absolute` plus `relative` times the largest."""
    (s,), (m, n) = singular_parts(a, "values"), a.value.shape[-2:]
    largest = as_column(over_last("maximum", s))
    kept = s > largest * as_column(Term(to_value(relative, s.dtype))) + absolute
    a = Term(ops.broadcast(widened(a).value, (*kept.value.shape[:-1], m, n)))
    return Inverted(truncated_inverse(a, kept), s, np.sum(wrap(kept.value), axis=-1))


@rule(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = _UNSET) -> Any:
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    matrix, dtype = one_stack(a, square=bool(hermitian))
    cutoff = static(rtol if rcond is None else rcond)
    if cutoff is None or cutoff is _UNSET:
        cutoff = 1e-15 if cutoff else max(matrix.value.shape[-2:]) * np.finfo(as_array(a).dtype).eps
    matrix = mirrored(matrix) if hermitian else matrix
    return result(pseudo_inverse(matrix, np.asarray(cutoff)).parts.inverse, dtype)


def fit(a: Term, b: Term, cutoff: Any, dtype: DType) -> tuple[Any, Any, Any, Any]:
    """The solution, squared residuals or None, rank and singular values, for columns `b`."""
    (m, n), inverted = a.value.shape, pseudo_inverse(a, cutoff)
    x, squares = product(inverted.parts.inverse, b), None
    if m > n and inverted.rank == n:
        misfit = inverted.parts.residual(b)
        squares = np.sum(result(real_part(misfit.conjugate() * misfit), dtype), axis=0)
    return x, squares, inverted.rank, result(inverted.singular_values, dtype)


@rule(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    (matrix, right), dtype = doubled(a, b)
    vector, cutoff = right.value.ndim == 1, static(rcond)
    right = as_column(right) if vector else right
    require_matrix(matrix.value.shape)
    require_matrix(right.value.shape)
    if matrix.value.shape[0] != right.value.shape[0]:
        raise LinAlgError("Incompatible dimensions")
    if cutoff is None:
        cutoff = _EPSILON * max(matrix.value.shape)
    elif not 0 < cutoff < 1:
        cutoff = _EPSILON / 2  # as LAPACK reads it
    x, squares, rank, s = fit(matrix, right, cutoff, dtype)
    if squares is None:
        squares = as_array([], s.dtype)
    return result(from_column(x) if vector else x, dtype), squares, rank.astype(np.intc), s


@rule(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = as_array(A)
    if a.ndim < 2:
        return wrap(to_value(np.any(a != 0), np.int64), Flavour.PYTHON)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        relative = max(a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else as_array(rtol)
        tol = np.max(s, axis=-1, initial=0) * relative
    return np.sum(s > as_array(tol)[..., None], axis=-1)
