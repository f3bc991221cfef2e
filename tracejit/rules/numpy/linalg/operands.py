"""From the arguments of a linear algebra function to terms, and back, with NumPy's errors."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ir import Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.eigen import Spectral
from tracejit.tracing.array import to_value, wrap

DType = np.dtype[Any]


def doubled(*arrays: Any) -> tuple[list[Term], DType]:
    """The arrays in double precision, which NumPy always works in, and the result's dtype."""
    values = [to_value(x) for x in arrays]
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else np.float64 for x in values])
    return [widened(Term(x).astype(dtype)) for x in values], dtype


def widened(x: Term) -> Term:
    return x.astype(np.result_type(x.dtype, np.float64))


def result(x: Term | Value, dtype: DType) -> Any:
    """A tracer of `x`, real or complex as that is, in the precision of `dtype`."""
    x = Term(x) if isinstance(x, Value) else x
    real = np.finfo(dtype).dtype
    return wrap(x.astype(np.result_type(real, 1j) if x.dtype.kind == "c" else real).value)


def require_stack(shape: tuple[int, ...], square: bool = False) -> None:
    if len(shape) < 2:
        raise LinAlgError(
            f"{len(shape)}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and shape[-1] != shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")


def require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise LinAlgError(f"{len(shape)}-dimensional array given. Array must be two-dimensional")


def one_stack(a: Any, square: bool = False) -> tuple[Term, DType]:
    (term,), dtype = doubled(a)
    require_stack(term.value.shape, square)
    return term, dtype


def decompose(operation: Spectral, a: Term, failure: str) -> list[Term]:
    """The parts of a decomposition, which raises at run time if it does not converge."""
    *parts, converged = emit(operation, widened(a).value)
    ops.check(converged, LinAlgError, failure)
    return [Term(part) for part in parts]


def from_column(x: Term) -> Term:
    return Term(ops.reshape(x.value, x.value.shape[:-1]))
