"""Eigenvalues, singular values and the QR factorisation."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from tracejit import ops
from tracejit.ir import emit
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.eigen import Eig, Eigh
from tracejit.ops.linalg.matrices import adjoint, as_row, real_part, transposed
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.sorting import argsort, take_in_order
from tracejit.rules.numpy.linalg.operands import decompose, one_stack, require_stack, result
from tracejit.tracing.array import rule, static, wrap
from tracejit.tracing.core.refusal import refuse

NO_EIGENVALUES = "Eigenvalues did not converge"
_REAL_WHERE_POSSIBLE = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"  # as this NumPy has it


def _hermitian_parts(a: Any, side: str, vectors: bool) -> list[Any]:
    if side.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    matrix, dtype = one_stack(a, square=True)
    parts = decompose(Eigh(side.upper() == "L", vectors), matrix, NO_EIGENVALUES)
    return [result(part, dtype) for part in parts]


@rule(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*_hermitian_parts(a, UPLO, vectors=True))


@rule(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _hermitian_parts(a, UPLO, vectors=False)[0]


def eigen_parts(a: Term, vectors: bool) -> list[Term]:
    """Complex eigenvalues, and perhaps vectors."""
    finite = call("isfinite", a)
    ops.check(finite.value, LinAlgError, "Array must not contain infs or NaNs")
    # LAPACK must never see them, wherever a back end places the check.
    return decompose(Eig(vectors), where(finite, a, 0), NO_EIGENVALUES)


def is_real(values: Term) -> Term:
    """The test is of a held value, so that it is not taken for a short cut."""
    return call("stop_gradient", call("imag", values)).equals(0)


def all_real(values: Term) -> bool:
    """Whether complex `values` are all real. That decides a dtype, so it is guarded."""
    return bool(np.all(wrap(is_real(values).value)))


def _general_parts(a: Any, vectors: bool) -> list[Any]:
    matrix, dtype = one_stack(a, square=True)
    parts = eigen_parts(matrix, vectors)
    if _REAL_WHERE_POSSIBLE and dtype.kind == "f" and all_real(parts[0]):
        parts = [real_part(part) for part in parts]
    return [result(part, dtype) for part in parts]


@rule(np.linalg.eig)
def eig(a: Any) -> Any:
    return EigResult(*_general_parts(a, vectors=True))


@rule(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return _general_parts(a, vectors=False)[0]


def singular_parts(a: Term, mode: str, hermitian: bool = False) -> list[Term]:
    """The results of the `SVD` primitive, in double precision."""
    if not hermitian:
        return decompose(SVD(mode), a, "SVD did not converge")
    require_stack(a.value.shape, square=True)
    w, *vectors = decompose(Eigh(True, mode != "values"), a, NO_EIGENVALUES)
    rising, last = argsort(abs(w).value), w.value.ndim - 1
    n = rising.shape[last]
    order = ops.slice_axis(rising, last, n - 1, n, -1)
    w = Term(take_in_order(w.value, order))
    if not vectors:
        return [abs(w)]
    u = transposed(Term(take_in_order(transposed(vectors[0]).value, order, axis=-2)))
    return [u, abs(w), adjoint(where(as_row(w) < 0, -u, u))]


@rule(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    matrix, dtype = one_stack(a)
    mode = ("full" if full_matrices else "reduced") if compute_uv else "values"
    parts = [result(part, dtype) for part in singular_parts(matrix, mode, static(hermitian))]
    return parts[0] if mode == "values" else SVDResult(*parts)


@rule(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@rule(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "economic", "e"):
        refuse(f"asks np.linalg.qr for mode {mode!r}", "Use 'reduced', 'complete' or 'r'.")
    if mode not in ("reduced", "complete", "r", "full", "f"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    matrix, dtype = one_stack(a)
    factors = emit(QR(mode == "complete", single=dtype != matrix.dtype), matrix.value)
    q, r = (result(part, dtype) for part in factors)
    return r if mode == "r" else QRResult(q, r)
