"""From the arguments of a `scipy.linalg` function to terms, with SciPy's dtypes and errors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_column
from tracejit.rules.numpy.linalg.operands import from_column
from tracejit.tracing.array import to_value, wrap


def terms(*arrays: Any, check_finite: Any, rank: int = 0) -> list[Term]:
    """The arrays in the least LAPACK dtype that holds all, the first padded to `rank` axes."""
    values = [to_value(x) for x in arrays]
    for x in values if check_finite else ():
        if x.dtype.kind in "fc":
            ops.check(ops.apply("isfinite", x), ValueError, "array must not contain infs or NaNs")
    values[0] = ops.reshape(values[0], (1,) * (rank - values[0].ndim) + values[0].shape)
    dtype = np.result_type(np.float32, *[x.dtype for x in values])
    return [Term(x).astype(dtype) for x in values]


def require_stack(a: Term, square: bool = False) -> None:
    shape = a.value.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise ValueError(f"expected a {'square ' * square}matrix, not an array of shape {shape}")


def by_columns(solve: Callable[[Term], Term], b: Term, rows: int) -> Any:
    """A tracer of `solve(b)`, where `b` may also be one vector."""
    vector = b.value.ndim == 1
    columns = as_column(b) if vector else b
    if columns.value.shape[-2:-1] != (rows,):
        raise ValueError(f"a matrix of {rows} rows and b of shape {b.value.shape} are incompatible")
    x = solve(columns)
    return wrap((from_column(x) if vector else x).value)


def transpose_option(trans: Any) -> str:
    """The letter N, T or C, which may also be given as 0, 1 or 2."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans if isinstance(trans, str) else "NTC"[trans]
