"""Products of a captured `scipy.sparse` matrix with a traced array.

The matrix's arrays are read on each call, like any captured array.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tracejit import ops
from tracejit.rules.numpy.sorting import element
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, to_value
from tracejit.tracing.core.refusal import refuse


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    """The row, the column and the value of each stored element."""
    form = matrix.format
    if form == "coo":
        rows, columns = map(as_array, matrix.coords)
        return rows, columns, as_array(matrix.data)
    if form == "dia":
        values = as_array(matrix.data)
        columns = call(np.arange, values.shape[1])
        rows = columns - as_array(matrix.offsets)[:, None]
        return rows.ravel(), np.broadcast_to(columns, rows.shape).ravel(), values.ravel()
    if form not in ("csr", "csc"):
        refuse(
            f"multiplies by a sparse matrix in the {form} format", "Convert it first with tocsr()."
        )
    values, inner = as_array(matrix.data), as_array(matrix.indices)
    ends = as_array(matrix.indptr)[1:]
    blank = ops.full(values.shape, 0, ends.dtype)
    starts = ops.scatter(blank, [0], [ends.value], ops.constant(1, ends.dtype), "add")
    outer = ArrayTracer(ops.cumulative("add", starts, 0))
    return (outer, inner, values) if form == "csr" else (inner, outer, values)


def _product(matrix: Any, x: Any, transposed: bool) -> Any:
    if not isinstance(x, ArrayTracer) or x.ndim not in (1, 2) or len(matrix.shape) != 2:
        refuse(
            "combines a sparse matrix with something other than a traced vector or matrix",
            "Multiply by the array first, as in `scale * (A @ x)`.",
        )
    direction = -1 if transposed else 1
    height, width = map(int, matrix.shape[::direction])
    *places, values = _entries(matrix)
    rows, columns = places[::direction]
    x = x.T if transposed else x
    if len(x) != width:
        raise ValueError(f"dimension mismatch: {(height, width)} and {x.shape}")
    if matrix.format == "dia":  # stores places outside the matrix, which must add nothing
        rows = np.where((columns >= 0) & (columns < width), rows, -1)
    terms = (values if x.ndim == 1 else values[:, None]) * element(x, columns)
    blank = ops.full((height, *x.shape[1:]), 0, terms.dtype)
    result = ArrayTracer(ops.scatter(blank, [0], [to_value(rows)], terms.value, "add"))
    return result.T if transposed else result


@rule(sparse.csr_array.__matmul__, sparse.csr_array.dot, sparse.spmatrix.__mul__)
@rule(sparse.coo_array.__matmul__, sparse.coo_array.dot)
def _from_left(self: Any, other: Any) -> Any:
    return _product(self, other, False)


@rule(sparse.csr_array.__rmatmul__, sparse.coo_array.__rmatmul__, sparse.spmatrix.__rmul__)
def _from_right(self: Any, other: Any) -> Any:
    return _product(self, other, True)
