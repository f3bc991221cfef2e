"""Matrices built from vectors and blocks, and Toeplitz systems."""

from typing import Any

import numpy as np
import scipy.linalg

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.indexing import Update
from tracejit.ops.linalg.matrices import depth
from tracejit.ops.shapes import broadcast_shapes
from tracejit.rules.scipy.linalg.systems import solve
from tracejit.tracing.array import as_array, promote, rule, wrap
from tracejit.tracing.core.refusal import refuse


def _spread(parts: list[Any], places: Term) -> Any:
    """The matrices that take these places in the parts, which are joined along their last axis."""
    values = promote(*parts)
    batch = broadcast_shapes(*[x.shape[:-1] for x in values])
    joined = ops.concatenate([ops.broadcast(x, (*batch, x.shape[-1])) for x in values], len(batch))
    found = ops.gather(joined, [len(batch)], [places.value])
    return wrap(ops.transpose(found, [*range(2, found.ndim), 0, 1]))


@rule(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    column = np.atleast_1d(as_array(c))
    row = column.conj() if r is None else np.atleast_1d(as_array(r))
    m, n = column.shape[-1], row.shape[-1]
    return _spread([row[..., :0:-1], column], depth(m, n) + (n - 1))


@rule(scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    column = np.atleast_1d(as_array(c))
    n = column.shape[-1]
    return _spread([column[..., 1:], column], depth(n, n) + (n - 1))


@rule(scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    column = as_array(c)
    row = np.zeros_like(column) if r is None else as_array(r)
    if (column.ndim, row.ndim) != (1, 1):
        refuse("gives scipy.linalg.hankel an array that is not a vector", "Ravel it first.")
    return _spread([column, row[1:]], Term(ops.iota(len(column), 1)) + Term(ops.iota(len(row))))


@rule(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = promote(*[np.atleast_2d(as_array(x)) for x in arrs or [()]])
    batch = broadcast_shapes(*[x.shape[:-2] for x in blocks])
    lengths = [sum(x.shape[axis] for x in blocks) for axis in (-2, -1)]
    whole, row, column = ops.full((*batch, *lengths), 0, blocks[0].dtype), 0, 0
    for x in blocks:
        place = Update((*[0] * len(batch), row, column), (1,) * whole.ndim)
        whole = place(whole, ops.broadcast(x, (*batch, *x.shape[-2:])))
        row, column = row + x.shape[-2], column + x.shape[-1]
    return wrap(whole)


@rule(scipy.linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not of matrices of equal width")
    pairs = a[..., :, None, :] * b[..., None, :, :]
    return pairs.reshape(*pairs.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])


@rule(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: Any = True) -> Any:
    """As a dense system, in n^3 operations."""
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    wide = matrix.astype(np.result_type(matrix.dtype, np.float64))
    return solve(wide, b, check_finite=check_finite)
