"""Large matrix products, by BLAS."""

from typing import Any

import numpy as np

from tracejit.runtime.routines.blas_threads import with_threads_for
from tracejit.runtime.routines.native import (
    PLAIN,
    TRANSPOSE,
    UPPER,
    Pointer,
    address_of,
    at,
    call,
    element,
    fortran_address,
)
from tracejit.runtime.routines.routine import Routine


def gemm(
    dtype: np.dtype[Any], batch: int, m: int, n: int, k: int, transpose_a: bool, transpose_b: bool
) -> Routine:
    if max(m, n, k) >= 2**31:
        raise ValueError(f"BLAS cannot multiply matrices with an axis of {max(m, n, k)} elements")
    a = (TRANSPOSE, max(m, 1)) if transpose_a else (PLAIN, max(k, 1))
    b = (TRANSPOSE, max(k, 1)) if transpose_b else (PLAIN, max(n, 1))
    settings = fortran_address("gemm", dtype), batch if m * n else 0, m, n, k, *a, *b
    # One product is one call, where a factorisation is dozens.
    return with_threads_for(m * n * k, Routine(address_of(_multiply, dtype), settings), enough=0)


def _multiply(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    gemm, count, m, n, k = settings[0], settings[1], settings[2], settings[3], settings[4]
    a_form, a_step, b_form, b_step = settings[5], settings[6], settings[7], settings[8]
    zero, one = element(workspace, 0), element(workspace, 1)
    for item in range(count):
        a, b = at(arrays[0], item * m * k), at(arrays[1], item * k * n)
        out = at(arrays[2], item * m * n)
        call(gemm, b_form, a_form, n, m, k, one, b, b_step, a, a_step, zero, out, n)
    return 0


def syrk(dtype: np.dtype[Any], batch: int, n: int, k: int, has_columns: bool) -> Routine:
    if max(n, k) >= 2**31:
        raise ValueError(f"BLAS cannot multiply matrices with an axis of {max(n, k)} elements")
    settings = (
        fortran_address("syrk", dtype),
        batch,
        n,
        k,
        *((PLAIN, n) if has_columns else (TRANSPOSE, k)),
    )
    return with_threads_for(n * n * k, Routine(address_of(_square, dtype), settings), enough=0)


def _square(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    syrk, count, n, k = settings[0], settings[1], settings[2], settings[3]
    form, step, zero, one = settings[4], settings[5], element(workspace, 0), element(workspace, 1)
    for item in range(count):
        out = at(arrays[2], item * n * n)
        call(syrk, UPPER, form, n, k, one, at(arrays[0], item * n * k), step, zero, out, n)
        for start in range(0, n, 16):  # a band of rows, so that the lines that it reads are reused
            for j in range(start, n):
                for i in range(start, min(start + 16, j)):
                    out[i * n + j] = out[j * n + i]
    return 0
