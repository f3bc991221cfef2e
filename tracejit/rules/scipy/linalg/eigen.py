"""Eigenvalue problems: Hermitian ones, generalised too, and general ones."""

import inspect
from typing import Any

import numpy as np
import scipy.linalg

from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.eigen import Eigh
from tracejit.ops.linalg.matrices import adjoint, mirrored, product, real_part
from tracejit.ops.linalg.triangular import LOWER, LOWER_ADJOINT
from tracejit.rules.numpy.linalg.decompositions import NO_EIGENVALUES, all_real, eigen_parts
from tracejit.rules.numpy.linalg.operands import decompose, result, widened
from tracejit.rules.numpy.linalg.systems import cholesky_factor
from tracejit.rules.scipy.linalg.operands import require_stack, terms
from tracejit.tracing.array import as_array, rule, static, wrap
from tracejit.tracing.core.refusal import refuse

_B_NOT_DEFINITE = "The leading minor of order {} of B is not positive definite."


def _standard_driver(driver: Any, generalised: bool, subset: bool) -> str:
    """The driver that LAPACK's one for a generalised problem hands its reduced problem to."""
    if driver is None:
        return ("evx" if subset else "evd") if generalised else "evr"
    allowed = ("gv", "gvd", "gvx") if generalised else ("ev", "evd", "evr", "evx")
    if driver not in allowed or (subset and driver[-1] not in "rx"):
        raise ValueError(f'the driver "{driver}" does not solve this eigenvalue problem')
    return "e" + driver[1:]


def _subset(a: Term, lower: bool, by_index: Any, by_value: Any) -> tuple[int, int]:
    """The first place wanted in the spectrum, and the one after the last."""
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    if by_value is None:
        first, last = map(int, static(by_index))
        if not 0 <= first <= last < a.value.shape[-1]:
            raise ValueError(f"Requested eigenvalue indices are not valid: {first} to {last}")
        return first, last + 1
    low, high = by_value
    if not low < high:
        raise ValueError("Requested eigenvalue bounds are not valid: low must be below high")
    if a.value.ndim > 2:
        refuse("selects eigenvalues by value from a stack of matrices", "Use subset_by_index.")
    values = wrap(decompose(Eigh(lower, vectors=False), a, NO_EIGENVALUES)[0].value)
    return int(np.sum(values <= low)), int(np.sum(values <= high))


@rule(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    type: Any = 1,
    check_finite: Any = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    matrix, *metric = terms(*[a] if b is None else [a, b], check_finite=check_finite)
    require_stack(matrix, square=True)
    dtype, lower, type = matrix.dtype, bool(lower), static(type)
    partial = matrix.value.size > 0 and not (subset_by_index is subset_by_value is None)
    driver = _standard_driver(driver, bool(metric), partial)
    if metric:
        if metric[0].value.shape[-2:] != matrix.value.shape[-2:]:
            raise ValueError(f"wrong b dimensions {metric[0].value.shape}")
        if type not in (1, 2, 3):
            raise ValueError('"type" keyword only accepts 1, 2, and 3.')
        factor = cholesky_factor(widened(metric[0]), lower, _B_NOT_DEFINITE)
        whole = mirrored(widened(matrix), lower)
        if type == 1:
            matrix = LOWER_ADJOINT.solve_right(factor, LOWER.solve(factor, whole))
        else:
            matrix = product(adjoint(factor), whole, factor)
    subset = _subset(matrix, lower, subset_by_index, subset_by_value) if partial else None
    parts = decompose(Eigh(lower, not eigvals_only, driver, subset), matrix, NO_EIGENVALUES)
    if metric and not eigvals_only:
        parts[1] = product(factor, parts[1]) if type == 3 else LOWER_ADJOINT.solve(factor, parts[1])
    chosen = [result(part, dtype)[..., slice(*subset or [None])] for part in parts]
    return chosen[0] if eigvals_only else tuple(chosen)


@rule(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@rule(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: Any = False,
    right: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    homogeneous_eigvals: Any = False,
) -> Any:
    if b is not None or left or homogeneous_eigvals:
        refuse(
            "asks scipy.linalg.eig for left vectors, homogeneous values or a generalised problem",
            "Use eigh for Hermitian matrices, or else pass solve(b, a) or the adjoint of a.",
        )
    (matrix,) = terms(a, check_finite=check_finite)
    require_stack(matrix, square=True)
    values, *vectors = eigen_parts(matrix, bool(right))
    if not vectors:
        return result(values, matrix.dtype)
    if matrix.dtype.kind == "f" and all_real(values):
        vectors = [real_part(vectors[0])]
    return result(values, matrix.dtype), result(vectors[0], matrix.dtype)


@rule(scipy.linalg.eigvals)
def eigvals(*args: Any, **kwargs: Any) -> Any:
    """SciPy 1.18 put `overwrite_b` among the parameters, so their places depend on the release."""
    given = inspect.signature(scipy.linalg.eigvals).bind(*args, **kwargs)
    return eig(**given.arguments, right=False)


@rule(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: Any = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: Any = True,
    tol: Any = 0.0,
    lapack_driver: Any = "auto",
) -> Any:
    """As a dense matrix, by the drivers that go on to call those that SciPy would."""
    if tol or lapack_driver != "auto":
        refuse("gives eigh_tridiagonal a tolerance or a driver", "Leave them out.")
    d, e = as_array(d), as_array(e)
    if "c" in (d.dtype.kind, e.dtype.kind):
        raise TypeError("Only real arrays currently supported")
    if d.ndim != 1 or e.shape != (d.size - 1,):
        raise ValueError(f"d {d.shape} must be a vector with one more element than e {e.shape}")
    options: dict[str, Any] = {"driver": "evd"}  # as SciPy picks
    if (choice := select.lower() if isinstance(select, str) else select) not in ("a", "all", 0):
        if choice not in ("v", "value", 1, "i", "index", 2):
            raise ValueError("invalid argument for select")
        by = "value" if choice in ("v", "value", 1) else "index"
        options = {"driver": "evx", f"subset_by_{by}": select_range}
    matrix = np.diag(d) + np.diag(e, -1)
    return eigh(matrix, eigvals_only=eigvals_only, check_finite=check_finite, **options)


@rule(scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **options: Any) -> Any:
    return eigh_tridiagonal(d, e, True, *args, **options)
