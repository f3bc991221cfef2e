"""Gaussian elimination of dense and banded matrices, and the cofactors of its upper factor."""

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.determinants import UpperCofactors
from tracejit.ops.linalg.elimination import LU
from tracejit.runtime.routines.blas_threads import with_threads_for
from tracejit.runtime.routines.native import (
    ADJOINT,
    PLAIN,
    Pointer,
    address_of,
    at,
    call,
    copy_transposed,
    element,
    fortran_address,
    matrix_count,
    pointer_to,
)
from tracejit.runtime.routines.routine import Routine


def lu(operation: LU, a: ArrayType) -> Routine:
    """By LAPACK at every size: whether a pivot is exactly zero depends on the order of rounding."""
    count, n = matrix_count(a), a.shape[-1]
    settings = count, n, fortran_address("getrf", a.dtype)
    workspace = n * n * a.dtype.itemsize + 8 * n
    return with_threads_for(n**3, Routine(address_of(_lu, a.dtype), settings, workspace))


def _lu(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, getrf = settings[0], settings[1], settings[2]
    pivots = pointer_to(np.int32, at(workspace, n * n))
    for item in range(count):
        swaps = at(pointer_to(np.int64, arrays[2]), item * n)
        order = at(pointer_to(np.int64, arrays[3]), item * n)
        copy_transposed(at(arrays[0], item * n * n), workspace, n, n)
        pivots[1] = 0
        call(getrf, n, n, workspace, n, pivots, 0)
        step = 1 if pivots[1] else 2  # pivots count from 1, so a zero is the top of a 64-bit one
        copy_transposed(workspace, at(arrays[1], item * n * n), n, n)
        for i in range(n):
            order[i] = i
        for i in range(n):
            j = pivots[i * step] - 1
            swaps[i], order[i], order[j] = j, order[j], order[i]
    return 0


def upper_cofactors(operation: UpperCofactors, a: ArrayType) -> Routine:
    return Routine(address_of(_upper_cofactors, a.dtype), (matrix_count(a), a.shape[-1]))


def _upper_cofactors(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n = settings[0], settings[1]
    for item in range(count):
        u, out = at(arrays[0], item * n * n), at(arrays[1], item * n * n)
        minor = element(u, 1)
        for k in range(n):
            pivot = u[k * n + k]
            for j in range(n):
                out[k * n + j] = 0
            for i in range(k):
                factor = u[i * n + k]
                for j in range(i + 1):
                    out[k * n + j] -= factor * out[i * n + j]
                    out[i * n + j] *= pivot
            out[k * n + k], minor = minor, minor * pivot
    return 0


def banded_solve(operation: BandedSolve, bands: ArrayType, b: ArrayType) -> Routine:
    (n, width), lower, upper = b.shape[-2:], operation.lower, operation.upper
    if lower == upper == 1:
        settings = (
            matrix_count(b),
            n,
            width,
            int(operation.adjoint),
            fortran_address("gtsv", b.dtype),
        )
        workspace = n * (3 + width) * b.dtype.itemsize
        return Routine(address_of(_tridiagonal_solve, b.dtype), settings, workspace)
    functions = fortran_address("gbtrf", b.dtype), fortran_address("gbtrs", b.dtype)
    form = ADJOINT if operation.adjoint else PLAIN
    sizes = matrix_count(b), n, width, lower, upper
    workspace = n * (2 * lower + upper + 1 + width) * b.dtype.itemsize + 8 * n
    return Routine(address_of(_banded_solve, b.dtype), (*sizes, form, *functions), workspace)


def _tridiagonal_solve(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, width, adjoint, gtsv = settings[0], settings[1], settings[2], settings[3], settings[4]
    x, info = at(workspace, 3 * n), pointer_to(np.int64, arrays[3])
    above, middle, below = at(workspace, 1), at(workspace, n), at(workspace, 2 * n)
    if adjoint:
        above, below = below, above
    for item in range(count):
        bands = at(arrays[0], item * 3 * n)
        for i in range(3 * n):
            workspace[i] = bands[i].conjugate() if adjoint else bands[i]
        copy_transposed(at(arrays[1], item * n * width), x, n, width)
        info[item] = 0
        call(gtsv, n, width, below, middle, above, x, n, at(info, item))
        copy_transposed(x, at(arrays[2], item * n * width), width, n)
    return 0


def _banded_solve(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, width, lower, upper = settings[0], settings[1], settings[2], settings[3], settings[4]
    form, gbtrf, gbtrs = settings[5], settings[6], settings[7]
    given = lower + upper + 1
    height = lower + given  # pivoting fills in more bands above
    packed, x = workspace, at(workspace, n * height)
    pivots, info = pointer_to(np.int32, at(x, n * width)), pointer_to(np.int64, arrays[3])
    for item in range(count):
        bands = at(arrays[0], item * given * n)
        for j in range(n):
            for band in range(given):
                packed[j * height + lower + band] = bands[band * n + j]
        copy_transposed(at(arrays[1], item * n * width), x, n, width)
        info[item] = 0
        call(gbtrf, n, n, lower, upper, packed, height, pivots, at(info, item))
        call(gbtrs, form, n, lower, upper, width, packed, height, pivots, x, n, 0)
        copy_transposed(x, at(arrays[2], item * n * width), width, n)
    return 0
