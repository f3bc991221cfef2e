"""Balancing, Schur forms and triangular Sylvester equations by LAPACK, and triangular roots."""

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.linalg.schur import (
    Balance,
    Schur,
    TriangularRoot,
    TriangularSylvester,
    workspace,
)
from tracejit.runtime.routines.blas_threads import with_threads_for
from tracejit.runtime.routines.native import (
    ADJOINT,
    PLAIN,
    Pointer,
    address_of,
    at,
    call,
    copy_transposed,
    fortran_address,
    matrix_count,
    pointer_to,
)
from tracejit.runtime.routines.routine import Routine

_SCALE_ONLY, _VECTORS, _UNSORTED = map(ord, "SVN")


def balance(operation: Balance, a: ArrayType) -> Routine:
    n = a.shape[-1]
    settings = matrix_count(a), n, fortran_address("gebal", a.dtype)
    return Routine(address_of(_balance, a.dtype), settings, n * n * a.dtype.itemsize)


def _balance(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, gebal = settings[0], settings[1], settings[2]
    for item in range(count):
        copy_transposed(at(arrays[0], item * n * n), workspace, n, n)
        scales = at(pointer_to(np.float64, arrays[1]), item * n)
        call(gebal, _SCALE_ONLY, n, workspace, n, 0, 0, scales, 0)
    return 0


def schur(operation: Schur, a: ArrayType) -> Routine:
    n, length = a.shape[-1], workspace(a.shape[-1])
    settings = (
        matrix_count(a),
        n,
        length,
        int(a.dtype.kind == "c"),
        fortran_address("gees", a.dtype),
    )
    room = (2 * n * n + 2 * n + length + 1) * a.dtype.itemsize
    return with_threads_for(n**3, Routine(address_of(_schur, a.dtype), settings, room))


def _schur(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, length, is_complex = settings[0], settings[1], settings[2], settings[3]
    gees, t, z, values = settings[4], workspace, at(workspace, n * n), at(workspace, 2 * n * n)
    spare, work = at(values, n), at(values, 2 * n)
    info = pointer_to(np.int32, at(work, length))
    for item in range(count):
        copy_transposed(at(arrays[0], item * n * n), t, n, n)
        problem = _VECTORS, _UNSORTED, 0, n, t, n, 0, values
        if is_complex:
            call(gees, *problem, z, n, work, length, spare, 0, info)
        else:
            call(gees, *problem, spare, z, n, work, length, 0, info)
        for i in range(n * n if info[0] else 0):
            t[i] = np.nan
        copy_transposed(t, at(arrays[1], item * n * n), n, n)
        copy_transposed(z, at(arrays[2], item * n * n), n, n)
    return 0


def sylvester(operation: TriangularSylvester, a: ArrayType, b: ArrayType, c: ArrayType) -> Routine:
    m, n = c.shape[-2:]
    forms = [ADJOINT if x else PLAIN for x in (operation.left_adjoint, operation.right_adjoint)]
    settings = (
        matrix_count(c),
        m,
        n,
        *forms,
        fortran_address("trsyl", c.dtype),
        int(operation.perturbs),
    )
    room = (m * m + n * n + m * n + 2) * c.dtype.itemsize
    return Routine(address_of(_sylvester, c.dtype), settings, room)


def _sylvester(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, m, n, left, right = settings[0], settings[1], settings[2], settings[3], settings[4]
    trsyl, a, b, x = settings[5], workspace, at(workspace, m * m), at(workspace, m * m + n * n)
    factor, info = pointer_to(np.float64, at(x, m * n)), pointer_to(np.int32, at(x, m * n + 1))
    for item in range(count):
        copy_transposed(at(arrays[0], item * m * m), a, m, m)
        copy_transposed(at(arrays[1], item * n * n), b, n, n)
        copy_transposed(at(arrays[2], item * m * n), x, m, n)
        call(trsyl, left, right, 1, m, n, a, m, b, n, x, m, factor, info)
        multiplier, perturbs = 1 / factor[0], settings[6]
        for i in range(m * n if info[0] and not perturbs else 0):
            multiplier = np.nan if x[i] != 0 else multiplier
        for i in range(m * n):
            x[i] *= multiplier
        copy_transposed(x, at(arrays[3], item * m * n), n, m)
    return 0


def triangular_root(operation: TriangularRoot, t: ArrayType) -> Routine:
    return Routine(address_of(_triangular_root, t.dtype), (matrix_count(t), t.shape[-1]))


def _triangular_root(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n = settings[0], settings[1]
    for item in range(count):
        t, root = at(arrays[0], item * n * n), at(arrays[1], item * n * n)
        for i in range(n - 1, -1, -1):
            row = at(root, i * n)
            for j in range(n):
                row[j] = t[i * n + j] if j > i else 0
            row[i] = np.sqrt(t[i * n + i] + 0j)
            for j in range(i + 1, n):
                divisor = row[i] + root[j * n + j]
                if row[j] != 0:
                    row[j] = row[j] / divisor if divisor != 0 else row[j] * np.inf
                for k in range(j + 1, n):
                    row[k] -= row[j] * root[j * n + k]
    return 0
