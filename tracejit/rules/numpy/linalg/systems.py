"""Square systems, inverses, determinants and the Cholesky factor."""

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from tracejit import ops
from tracejit.ir import emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg import determinants, elimination
from tracejit.ops.linalg.matrices import adjoint, as_column, diagonal, identity
from tracejit.ops.linalg.triangular import Cholesky
from tracejit.rules.numpy.linalg.operands import (
    doubled,
    from_column,
    one_stack,
    require_stack,
    result,
)
from tracejit.tracing.array import as_array, rule, static, wrap


def regular(a: Term, failure: str = "Singular matrix") -> elimination.Factored:
    """The elimination of `a`, which raises at run time if that is singular."""
    factored = elimination.factorise(a.value)
    ops.check((~diagonal(Term(factored.packed)).equals(0)).value, LinAlgError, failure)
    return factored


def cholesky_factor(a: Term, lower: bool, failure: str) -> Term:
    """The lower factor, from either triangle. `failure` may format the order of the bad minor."""
    factor, info = emit(Cholesky(), (a if lower else adjoint(a)).value)
    details = [ops.reduce("maximum", info, range(info.ndim))] if "{" in failure else []
    ops.check(Term(info).equals(0).value, LinAlgError, failure, *details)
    return Term(factor)


@rule(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    (matrix, right), dtype = doubled(a, b)
    require_stack(matrix.value.shape, square=True)
    vector = right.value.ndim == 1
    columns = as_column(right).value if vector else right.value
    if columns.shape[-2:-1] != matrix.value.shape[-1:]:
        raise ValueError(
            f"solve: a matrix of shape {matrix.value.shape} does not fit a right-hand side "
            f"of shape {right.value.shape}"
        )
    x = Term(elimination.solve(regular(matrix), columns))
    return result(from_column(x) if vector else x, dtype)


@rule(np.linalg.inv)
def inv(a: Any) -> Any:
    matrix, dtype = one_stack(a, square=True)
    return result(elimination.invert(regular(matrix)), dtype)


@rule(np.linalg.det)
def det(a: Any) -> Any:
    matrix, dtype = one_stack(a, square=True)
    return result(determinants.determinant(matrix.value), dtype)


@rule(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    matrix, dtype = one_stack(a, square=True)
    return SlogdetResult(*[result(x, dtype) for x in determinants.log_determinant(matrix.value)])


@rule(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    (matrix, dtype), upper = one_stack(a, square=True), static(upper)
    factor = cholesky_factor(matrix, not upper, "Matrix is not positive definite")
    return result(adjoint(factor) if upper else factor, dtype)


@rule(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        axes = static(axes)
        a = np.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise LinAlgError(f"tensorsolve: shapes {a.shape} and {b.shape} make no square system")
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@rule(np.linalg.tensorinv)
def tensorinv(a: Any, ind: Any = 2) -> Any:
    a, ind = as_array(a), static(ind)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(*a.shape[ind:], *a.shape[:ind])


@rule(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = as_array(a)
    require_stack(a.shape, square=True)
    n = operator.index(static(n))
    if n == 0:
        return wrap(ops.broadcast(identity(a.shape[-1], a.dtype).value, a.shape))
    total = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        total = total @ total @ base if bit == "1" else total @ total
    return total
