"""Products of a real sparse matrix with a traced array.

The matrix's arrays are read on each call, so even a new pattern does not compile again.
"""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.numpy.sorting import element
from tracejit.tracing.array import ArrayTracer, as_array, call, to_value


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
    values, inner = as_array(matrix.data), as_array(matrix.indices)
    ends = as_array(matrix.indptr)[1:]
    blank = ops.full(values.shape, 0, ends.dtype)
    starts = ops.scatter(blank, [0], [ends.value], ops.constant(1, ends.dtype), "add")
    outer = ArrayTracer(ops.cumulative("add", starts, 0))
    return (outer, inner, values) if form == "csr" else (inner, outer, values)


def can_multiply(matrix: Any, x: Any) -> bool:
    is_dense = isinstance(x, ArrayTracer) and x.ndim in (1, 2)
    return is_dense and matrix.format in ("coo", "csc", "csr", "dia") and len(matrix.shape) == 2


def product(matrix: Any, x: Any, transposed: bool) -> Any:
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
