"""Native routines for the `Library` primitives, which compiled steps call with no Python between.

`routine` says what one is, and `native` how they are written. Each family is imported, and each
function compiled, when it is first needed.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Operation
from tracejit.ops.contraction import Matrices
from tracejit.ops.fourier import Butterflies, Fourier
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.determinants import UpperCofactors
from tracejit.ops.linalg.eigen import Eig, Eigh
from tracejit.ops.linalg.elimination import LU
from tracejit.ops.linalg.orthogonal import QR
from tracejit.ops.linalg.schur import Balance, Schur, TriangularRoot, TriangularSylvester
from tracejit.ops.linalg.singular import SVD
from tracejit.ops.linalg.triangular import Cholesky, CholeskyPullback, TriangularSolve
from tracejit.ops.sorting import Argsort
from tracejit.ops.ufuncs import SciPyUfunc
from tracejit.runtime.routines.routine import Routine

__all__ = ["Routine", "find_routine", "gemm_routine", "syrk_routine"]

# The module of each primitive's planner, and its name. A planner takes (operation, *types).
_PLANNERS: dict[type[Operation], tuple[str, str]] = {
    Argsort: ("sorting", "argsort"),
    TriangularSolve: ("triangular", "triangular_solve"),
    Cholesky: ("triangular", "cholesky"),
    CholeskyPullback: ("triangular", "cholesky_pullback"),
    LU: ("elimination", "lu"),
    UpperCofactors: ("elimination", "upper_cofactors"),
    BandedSolve: ("elimination", "banded_solve"),
    QR: ("orthogonal", "qr"),
    Balance: ("schur", "balance"),
    Schur: ("schur", "schur"),
    TriangularSylvester: ("schur", "sylvester"),
    TriangularRoot: ("schur", "triangular_root"),
    Eigh: ("hermitian", "eigh"),
    Eig: ("numpy_loops", "eig"),
    SVD: ("numpy_loops", "svd"),
    Fourier: ("numpy_loops", "fourier"),
    SciPyUfunc: ("numpy_loops", "scipy_ufunc"),
    Butterflies: ("butterflies", "butterflies"),
}
_STACKED = TriangularSolve, Cholesky, CholeskyPullback, LU, UpperCofactors, QR, Eigh, Eig, SVD
_LARGEST_SHARED = 256  # of the matrices in a stack; a larger one may keep all threads busy itself


def find_routine(operation: Operation, input_types: Sequence[ArrayType]) -> Routine | None:
    """None means that the back end must call the operation's `evaluate`."""
    fits_lapack = all(0 < n < 2**31 for x in input_types for n in x.shape)
    kind = next((x for x in type(operation).__mro__ if x in _PLANNERS), None)
    if kind is None or not fits_lapack:
        return None
    from tracejit.runtime.routines.sharing import across_the_stack  # imports Numba

    module, name = _PLANNERS[kind]
    plan = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if kind is Argsort:
        return across_the_stack(plan, operation, input_types, rank=1)
    if kind in _STACKED and max(input_types[0].shape[-2:]) <= _LARGEST_SHARED:
        return across_the_stack(plan, operation, input_types, rank=2)
    return plan(operation, *input_types)


def gemm_routine(
    dtype: np.dtype[Any], batch: int, m: int, n: int, k: int, transpose_a: bool, transpose_b: bool
) -> Routine:
    """BLAS's product for `(a, b, out)`, of shapes (batch, m, k), (batch, k, n) and (batch, m, n).

    An operand marked as transposed is stored with its last two axes exchanged.
    """
    from tracejit.runtime.routines.products import gemm  # imports Numba

    return gemm(np.dtype(dtype), batch, m, n, k, transpose_a, transpose_b)


def syrk_routine(dtype: np.dtype[Any], product: Matrices) -> Routine:
    """The same for a real matrix and its own transpose, in half the operations."""
    from tracejit.runtime.routines.products import syrk

    return syrk(np.dtype(dtype), product.batch, product.n, product.k, product.transpose_a)
