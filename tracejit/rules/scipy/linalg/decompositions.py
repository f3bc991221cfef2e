"""The singular value and QR decompositions, and the inverses and fits that come from them."""

from typing import Any

import numpy as np
import scipy.linalg

from tracejit.ir import emit
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import as_column, mirrored
from tracejit.ops.linalg.orthogonal import QR
from tracejit.rules.numpy.linalg.decompositions import singular_parts
from tracejit.rules.numpy.linalg.least_squares import fit, pseudo_inverse
from tracejit.rules.numpy.linalg.operands import from_column, result, widened
from tracejit.rules.scipy.linalg.operands import require_stack, terms
from tracejit.tracing.array import as_array, rule, static, wrap
from tracejit.tracing.core.refusal import refuse


def _stack(a: Any, check_finite: Any, square: bool = False) -> Term:
    (matrix,) = terms(a, check_finite=check_finite)
    require_stack(matrix, square)
    return matrix


@rule(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
    if lapack_driver == "gesvd" and compute_uv:
        refuse("asks for the singular vectors of the driver 'gesvd'", "Leave out lapack_driver.")
    matrix = _stack(a, check_finite)
    mode = ("full" if full_matrices else "reduced") if compute_uv else "values"
    parts = tuple(result(part, matrix.dtype) for part in singular_parts(matrix, mode))
    return parts[0] if mode == "values" else parts


@rule(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


@rule(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: Any = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Any:
    if mode not in ("full", "qr", "r", "economic", "raw"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    if pivoting or mode == "raw":
        refuse("asks scipy.linalg.qr for pivoting or for mode 'raw'", "Use plain factors, or svd.")
    q, r = map(wrap, emit(QR(complete=mode != "economic"), _stack(a, check_finite).value))
    return (r,) if mode == "r" else (q, r)


def _inverse(matrix: Term, atol: Any, rtol: Any, return_rank: Any) -> Any:
    absolute, relative = static(atol) or 0, static(rtol)
    if rtol is None:
        relative = max(matrix.value.shape[-2:]) * np.finfo(matrix.dtype).eps
    if absolute < 0 or relative < 0:
        raise ValueError("atol and rtol values must be positive.")
    inverted = pseudo_inverse(matrix, relative, absolute)
    inverse = result(inverted.parts.inverse, matrix.dtype)
    return (inverse, inverted.rank) if return_rank else inverse


@rule(scipy.linalg.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    return _inverse(_stack(a, check_finite), atol, rtol, return_rank)


@rule(scipy.linalg.pinvh)
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: Any = True,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    matrix = mirrored(_stack(a, check_finite, square=True), bool(lower))
    return _inverse(matrix, atol, rtol, return_rank)


@rule(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = None,
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
    matrix, right = terms(a, b, check_finite=check_finite)
    require_stack(matrix)
    if lapack_driver == "gelsy" or matrix.value.ndim > 2 or right.value.ndim > 2:
        refuse(
            "gives scipy.linalg.lstsq a stack of matrices or the driver 'gelsy'",
            "Write pinv(a) @ b for a stack, and leave out lapack_driver.",
        )
    if matrix.value.shape[:1] != right.value.shape[:1]:
        raise ValueError("Shape mismatch: a and b should have the same number of rows.")
    vector, dtype, cutoff = right.value.ndim == 1, matrix.dtype, static(cond)
    if cutoff is None or not 0 < cutoff < 1:
        cutoff = np.finfo(dtype).eps
    columns = widened(as_column(right) if vector else right)
    x, squares, rank, s = fit(widened(matrix), columns, cutoff, dtype)
    if squares is None:
        squares = as_array([], dtype)
    elif vector:  # a scalar, which newer releases of SciPy give as a 0-d array
        squares = (
            squares[0] if np.lib.NumpyVersion(scipy.__version__) < "1.18.0" else squares[0, ...]
        )
    return result(from_column(x) if vector else x, dtype), squares, rank.item(), s
