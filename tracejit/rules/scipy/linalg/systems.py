"""Dense and banded square systems, inverses, determinants and norms."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ir import emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg import determinants, elimination, matrices
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.triangular import TriangularSolve
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import broadcast_shapes
from tracejit.rules.numpy.linalg import norms
from tracejit.rules.numpy.linalg.operands import widened
from tracejit.rules.numpy.linalg.systems import cholesky_factor, regular
from tracejit.rules.scipy.linalg.factors import require_diagonal, solve_definite
from tracejit.rules.scipy.linalg.operands import by_columns, require_stack, terms
from tracejit.tracing.array import Flavour, as_array, rule, static, to_value, wrap

_SINGULAR = "A singular matrix detected."


def _solver(a: Term, structure: Any, lower: bool, transposed: bool) -> Callable[[Term], Term]:
    """Reads just the part of `a` that SciPy does, given what it may assume."""
    require_stack(a, square=True)
    below = matrices.depth(*a.value.shape[-2:])
    if structure in ("pos", "positive definite"):
        factor = cholesky_factor(a, lower, _SINGULAR)
        return lambda b: solve_definite(factor, b)
    if structure in ("lower triangular", "upper triangular"):
        require_diagonal(a)
        return lambda b: TriangularSolve(structure[0] == "l", transposed).solve(a, b)
    if structure in ("sym", "symmetric"):
        a = where(below >= 0 if lower else below <= 0, a, matrices.transposed(a))
    elif structure in ("her", "hermitian"):
        a = matrices.mirrored(a, lower)
    elif structure in ("diagonal", "tridiagonal"):
        a = where(abs(below) <= int(structure == "tridiagonal"), a, 0)
    elif structure not in (None, "gen", "general", "banded"):
        raise ValueError(f"{structure} is not a recognized matrix structure")
    factored = regular(a, _SINGULAR)
    return lambda b: Term(elimination.solve(factored, b.value, transposed))


@rule(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    given = as_array(a), np.atleast_1d(as_array(b))
    dtype = np.result_type(np.result_type(*[x.dtype for x in given]), 1.0)
    matrix, right = terms(*[x.astype(dtype) for x in given], check_finite=check_finite, rank=2)
    if transposed and dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot transpose a complex matrix.")
    solver = _solver(matrix, assume_a, bool(lower), bool(transposed))
    if matrix.value.size == 1:  # divides a right-hand side of any shape
        return wrap(right.value) * wrap(solver(matrices.identity(1, dtype)).value).reshape(())
    return by_columns(solver, right, matrix.value.shape[-1])


@rule(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: Any = False,
    check_finite: Any = True,
    *,
    assume_a: Any = None,
    lower: Any = False,
) -> Any:
    (matrix,) = terms(a, check_finite=check_finite)
    solver = _solver(matrix, assume_a, bool(lower), transposed=False)
    identity = matrices.identity(matrix.value.shape[-1], matrix.dtype)
    inverse = solver(identity)
    if assume_a == "diagonal":  # SciPy leaves the other elements as they were given
        inverse = where(identity.equals(1), inverse, matrix)
    return wrap(inverse.value)


@rule(scipy.linalg.det)
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (matrix,) = terms(a, check_finite=check_finite)
    require_stack(matrix, square=True)
    return wrap(determinants.determinant(widened(matrix).value))


@rule(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    lower, upper = map(int, static(l_and_u))
    inexact = [x.astype(np.result_type(x.dtype, 1.0)) for x in (as_array(ab), as_array(b))]
    bands, right = terms(*inexact, check_finite=check_finite)
    if bands.value.shape[-2:-1] != (lower + upper + 1,):
        raise ValueError(
            f"invalid values for the number of lower and upper diagonals: l+u+1 "
            f"({lower + upper + 1}) does not fit ab of shape {bands.value.shape}"
        )

    def solver(b: Term) -> Term:
        batch = broadcast_shapes(bands.value.shape[:-2], b.value.shape[:-2])
        whole = [ops.broadcast(x.value, (*batch, *x.value.shape[-2:])) for x in (bands, b)]
        x, info = emit(BandedSolve(lower, upper), *whole)
        ops.check(ops.apply("equal", info, 0), LinAlgError, "singular matrix")
        return Term(x)

    return by_columns(solver, right, bands.value.shape[-1])


@rule(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a, order = as_array(a), norms.vector_order(ord)
    terms(a, check_finite=check_finite)
    # BLAS and LAPACK answer these cases: with a Python float, and without overflowing squares.
    if a.size and a.dtype.kind in "fc" and axis is None and not keepdims:
        if a.ndim == 1 and order in (None, 2):
            largest = Term(ops.apply("stop_gradient", np.max(abs(a)).value))
            unit = wrap(where((largest > 0) & (largest < np.inf), largest, 1).value)
            return wrap(to_value(norms.norm(a / unit, order) * unit, np.float64), Flavour.PYTHON)
        contiguous = a.flags.c_contiguous or a.flags.f_contiguous
        if a.ndim == 2 and order in (1, np.inf) and min(a.shape) > 1 and contiguous:
            return wrap(to_value(norms.norm(a, order), np.float64), Flavour.PYTHON)
    return norms.norm(a, order, axis, keepdims)
