"""Triangular, Cholesky and LU factors, and the systems that they solve."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ir import Value, emit
from tracejit.ops.control import scan
from tracejit.ops.elementwise import Convert, Term
from tracejit.ops.linalg.elimination import LU, substitute
from tracejit.ops.linalg.matrices import adjoint, as_row, depth, diagonal, product, triangle
from tracejit.ops.linalg.triangular import LOWER, LOWER_ADJOINT, TriangularSolve
from tracejit.ops.primitive import INDEX, Values, operands, producer
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.sorting import argsort, take_in_order
from tracejit.rules.numpy.linalg.systems import cholesky_factor
from tracejit.rules.scipy.linalg.operands import (
    by_columns,
    require_stack,
    terms,
    transpose_option,
)
from tracejit.tracing.array import as_array, rule, static, to_value, wrap
from tracejit.tracing.core.refusal import refuse

NOT_DEFINITE = "{}-th leading minor of the array is not positive definite"


def require_diagonal(a: Term) -> None:
    """Raise at run time if the diagonal has a zero."""
    entries, n = diagonal(a), a.value.shape[-1]
    places = where(entries.equals(0), Term(ops.iota(n)), n).value
    first = ops.reduce("minimum", places, range(places.ndim))
    message = "singular matrix: resolution failed at diagonal {}"
    ops.check(ops.apply("less_equal", n, first), LinAlgError, message, first)


def solve_definite(factor: Term, b: Term) -> Term:
    return LOWER_ADJOINT.solve(factor, LOWER.solve(factor, b))


@rule(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    (matrix, right), form = terms(a, b, check_finite=check_finite), transpose_option(static(trans))
    require_stack(matrix, square=True)
    if not unit_diagonal and right.value.size:
        require_diagonal(matrix)
    system = TriangularSolve(bool(lower), form != "N", bool(unit_diagonal))
    matrix = matrix.conjugate() if form == "T" else matrix
    return by_columns(lambda b: system.solve(matrix, b), right, matrix.value.shape[-1])


def _factorised(a: Any, lower: bool, check_finite: Any) -> tuple[Term, Term]:
    (matrix,) = terms(a, check_finite=check_finite, rank=2)
    require_stack(matrix, square=True)
    factor = cholesky_factor(matrix, lower, NOT_DEFINITE)
    return matrix, factor if lower else adjoint(factor)


@rule(scipy.linalg.cholesky)
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return wrap(_factorised(a, bool(lower), check_finite)[1].value)


@rule(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    matrix, factor = _factorised(a, bool(lower), check_finite)
    below, batch = depth(*matrix.value.shape[-2:]), matrix.value.shape[:-2]
    # The other triangle is left as given. From SciPy 1.18, that holds only if it works in place.
    in_place = static(overwrite_a) or as_array(a).dtype != matrix.value.dtype
    rest = matrix if in_place or np.lib.NumpyVersion(scipy.__version__) < "1.18.0" else 0
    packed = where(below >= 0 if lower else below <= 0, factor, rest)
    return wrap(packed.value), np.full(batch, static(lower)) if batch else lower


@rule(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    factor, right = terms(c, b, check_finite=check_finite)
    require_stack(factor, square=True)
    sides = {bool(side) for side in np.ravel(static(lower))}
    if len(sides) > 1:
        refuse("gives cho_solve both lower and upper factors", "Factorise them all the same way.")
    lower = any(sides)
    first, second = TriangularSolve(lower, not lower), TriangularSolve(lower, lower)
    return by_columns(
        lambda b: second.solve(factor, first.solve(factor, b)), right, factor.value.shape[-1]
    )


def _eliminated(a: Any, check_finite: Any) -> Values:
    (matrix,) = terms(a, check_finite=check_finite)
    require_stack(matrix)
    if matrix.value.shape[-1] != matrix.value.shape[-2]:
        refuse("asks for the LU factors of a matrix that is not square", "Use its QR factors.")
    return emit(LU(), matrix.value)


@rule(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    packed, swaps, _ = _eliminated(a, check_finite)
    return wrap(packed), wrap(ops.convert(swaps, np.int32))


@rule(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: Any = False,
    overwrite_a: Any = False,
    check_finite: Any = True,
    p_indices: Any = False,
) -> Any:
    packed, _, order = _eliminated(a, check_finite)
    n = packed.shape[-1]
    lower = where(depth(n, n).equals(0), 1, triangle(Term(packed), lower=True))
    upper = wrap(triangle(Term(packed), lower=False).value)
    permutation = as_row(Term(order)).equals(Term(ops.iota(n, 1)))
    if permute_l:
        return wrap(product(permutation.astype(packed.dtype), lower).value), upper
    if p_indices:
        return wrap(ops.convert(argsort(order), np.int32)), wrap(lower.value), upper
    return wrap(permutation.astype(np.finfo(packed.dtype).dtype).value), wrap(lower.value), upper


@rule(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    factors, swaps = lu_and_piv
    terms(b, check_finite=check_finite)  # SciPy does not check the factors
    packed, right = terms(factors, b, check_finite=False)
    require_stack(packed, square=True)
    order, form = _order_after(to_value(swaps)), transpose_option(static(trans))
    if order.shape[-1:] != packed.value.shape[-1:]:
        raise ValueError(
            f"pivots of shape {order.shape} do not fit factors of {packed.value.shape}"
        )
    packed = packed.conjugate() if form == "T" else packed
    return by_columns(lambda b: substitute(packed, order, b, form != "N"), right, order.shape[-1])


def _order_after(swaps: Value) -> Value:
    """The order that LAPACK's row swaps leave the rows in."""
    for source in operands(swaps) if producer(swaps, Convert) else ():
        if source.node and producer(source, LU) and source is source.node.outputs[1]:
            return source.node.outputs[2]  # straight from lu_factor, which knew the order
    n = swaps.shape[-1]
    places = Term(ops.iota(n))

    def swap(carries: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        i, j = Term(rows[0]), Term(ops.reshape(rows[1], (*rows[1].shape, 1)))
        exchanged = where(places.equals(i), j, where(places.equals(j), i, places))
        return [take_in_order(carries[0], exchanged.value)], []

    partners = ops.move_axis(ops.convert(swaps, INDEX), swaps.ndim - 1, 0)
    return scan(swap, [ops.broadcast(places.value, swaps.shape)], [places.value, partners], n)[0][0]
