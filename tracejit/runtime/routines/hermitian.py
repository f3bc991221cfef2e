"""Hermitian eigenproblems: by NumPy's loop, or by the LAPACK driver whose signs SciPy gives."""

import numpy as np
from scipy.linalg import lapack

from tracejit.ir import ArrayType
from tracejit.ops.linalg.eigen import Eigh
from tracejit.runtime.routines.native import (
    LOWER,
    UPPER,
    Pointer,
    address_of,
    at,
    call,
    copy_transposed,
    fortran_address,
    matrix_count,
    pointer_to,
)
from tracejit.runtime.routines.numpy_loops import decomposition
from tracejit.runtime.routines.routine import Routine

_VECTORS, _ALL, _BY_INDEX = map(ord, "VAI")


def eigh(operation: Eigh, a: ArrayType) -> Routine | None:
    if not operation.vectors or operation.driver == "evd":
        name = "eigh" if operation.vectors else "eigvalsh"
        return decomposition(name + ("_lo" if operation.lower else "_up"), operation, a)
    if operation.driver != "evr":
        return None
    n, half = a.shape[-1], LOWER if operation.lower else UPPER
    is_complex = a.dtype.kind == "c"
    # Rounding decides the signs, and the length of the scratch space decides the rounding.
    query = lapack.zheevr_lwork if is_complex else lapack.dsyevr_lwork
    length, *others = (int(x.real) for x in query(n, lower=operation.lower))
    size = max(length, *others)
    driver = fortran_address("syevr", a.dtype), int(is_complex), length, size
    settings = matrix_count(a), n, half, *(operation.subset or (0, 0)), *driver
    workspace = (2 * n * n + 3 * size + 3 * n + 1) * a.dtype.itemsize
    return Routine(address_of(_eigh, a.dtype), settings, workspace)


def _eigh(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, half, start, stop = settings[0], settings[1], settings[2], settings[3], settings[4]
    driver, is_complex, length, size = settings[5], settings[6], settings[7], settings[8]
    a, v, work = workspace, at(workspace, n * n), at(workspace, 2 * n * n)
    reals, integers, support = at(work, size), at(work, 2 * size), at(work, 3 * size)
    unused_values = pointer_to(np.float64, at(support, 2 * n))
    converged, info = pointer_to(np.int8, arrays[3]), pointer_to(np.int32, at(support, 3 * n))
    converged[0] = True
    for item in range(count):
        # All of the vectors, and then the subset over its columns.
        for again in range(1 + (start < stop)):
            copy_transposed(at(arrays[0], item * n * n), a, n, n)
            w = unused_values if again else at(pointer_to(np.float64, arrays[1]), item * n)
            span, z = _BY_INDEX if again else _ALL, at(v, again * start * n)
            problem = _VECTORS, span, half, n, a, n, 0.0, 0.0, start + 1, stop, 0.0, 0, w, z, n
            if is_complex:
                call(driver, *problem, support, work, length, reals, size, integers, size, info)
            else:
                call(driver, *problem, support, work, length, integers, size, info)
            converged[0] &= info[0] == 0
        copy_transposed(v, at(arrays[2], item * n * n), n, n)
    return 0
