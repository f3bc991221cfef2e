"""Triangular systems, the Cholesky factorisation and its pullback.

Small systems take plain loops, which finish before BLAS would have checked its arguments.
"""

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.linalg.triangular import Cholesky, CholeskyPullback, TriangularSolve
from tracejit.runtime.routines.blas_threads import on_one_thread, with_threads_for
from tracejit.runtime.routines.native import (
    ADJOINT,
    LEFT,
    LOWER,
    NON_UNIT,
    PLAIN,
    RIGHT,
    UNIT,
    UPPER,
    Pointer,
    address_in,
    address_of,
    at,
    call,
    element,
    fortran_address,
    matrix_count,
    pointer_to,
)
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.routines.sharing import Part, in_parts, shares

_LARGEST_BY_LOOPS = 256  # multiplications
_PANEL = 32  # columns that the pullback takes at a time
_LEAST_ROWS = 96  # of a matrix, for each thread
_HEADER = 16  # words of the pullback's workspace


def triangular_solve(operation: TriangularSolve, a: ArrayType, b: ArrayType) -> Routine:
    sizes = matrix_count(a), *b.shape[-2:]
    if a.shape[-1] ** 2 * b.shape[-1] <= _LARGEST_BY_LOOPS:
        flags = map(int, (operation.lower, operation.adjoint, operation.unit))
        return Routine(address_of(_solve_by_loops, a.dtype), (*sizes, *flags))
    options = (
        UPPER if operation.lower else LOWER,
        ADJOINT if operation.adjoint else PLAIN,
        UNIT if operation.unit else NON_UNIT,
    )
    functions = fortran_address("trsm", a.dtype), fortran_address("trsv", a.dtype)
    routine = Routine(address_of(_solve, a.dtype), (*sizes, *options, *functions))
    return with_threads_for(a.shape[-1] ** 2 * b.shape[-1], routine)


def _solve_by_loops(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, width = settings[0], settings[1], settings[2]
    lower, adjoint, unit = settings[3], settings[4], settings[5]
    first, step = (0, 1) if lower != adjoint else (n - 1, -1)
    for item in range(count):
        a = at(arrays[0], item * n * n)
        b, x = at(arrays[1], item * n * width), at(arrays[2], item * n * width)
        for done in range(n):
            i = first + step * done
            pivot = a[i * n + i].conjugate() if adjoint else a[i * n + i]
            for column in range(width):
                total, j = b[i * width + column], first
                while j != i:
                    factor = a[j * n + i].conjugate() if adjoint else a[i * n + j]
                    total -= factor * x[j * width + column]
                    j += step
                x[i * width + column] = total if unit else np.divide(total, pivot)
    return 0


def _solve(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, n, width = settings[0], settings[1], settings[2]
    half, form, diagonal = settings[3], settings[4], settings[5]
    trsm, trsv = settings[6], settings[7]
    for item in range(count):
        a = at(arrays[0], item * n * n)
        b, x = at(arrays[1], item * n * width), at(arrays[2], item * n * width)
        if width > 1:
            for i in range(n * width):
                x[i] = b[i]
            call(trsm, RIGHT, half, form, diagonal, width, n, element(x, 1), a, n, x, width)
        else:
            # One vector needs no packed copy of the matrix. It is solved for as its conjugate,
            # since BLAS cannot conjugate a matrix without transposing it.
            for i in range(n):
                x[i] = b[i].conjugate()
            call(trsv, half, PLAIN if form == ADJOINT else ADJOINT, diagonal, n, a, n, x, 1)
            for i in range(n):
                x[i] = x[i].conjugate()
    return 0


def cholesky(operation: Cholesky, a: ArrayType) -> Routine:
    settings = matrix_count(a), a.shape[-1], fortran_address("potrf", a.dtype)
    return with_threads_for(a.shape[-1] ** 3, Routine(address_of(_cholesky, a.dtype), settings))


def _cholesky(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    """Works in Fortran's lower triangle as NumPy does, since rounding decides what is refused."""
    count, n, potrf, info = settings[0], settings[1], settings[2], pointer_to(np.int64, arrays[2])
    for item in range(count):
        a, factor = at(arrays[0], item * n * n), at(arrays[1], item * n * n)
        for j in range(n):
            for i in range(j, n):
                factor[j * n + i] = a[i * n + j]
        info[item] = 0
        call(potrf, LOWER, n, factor, n, at(info, item))
        for i in range(n):
            for j in range(i):
                factor[i * n + j], factor[j * n + i] = factor[j * n + i], 0
    return 0


def cholesky_pullback(operation: CholeskyPullback, factor: ArrayType, _: ArrayType) -> Routine:
    n, body = factor.shape[-1], address_of(_pull_back_rows, factor.dtype)
    symm, trsm, gemm = (fortran_address(name, factor.dtype) for name in ("symm", "trsm", "gemm"))
    count = len(shares(n // _LEAST_ROWS, n * n * _PANEL))
    parts = [Routine(body, (k, count, n, symm, trsm, gemm)) for k in range(count)]
    rows = in_parts([Part(routine, [0, 0, 0]) for routine in parts])
    settings = matrix_count(factor), n, gemm, rows.address, *rows.settings
    room = 8 * _HEADER + rows.workspace_bytes
    return on_one_thread(Routine(address_of(_pull_back, factor.dtype), settings, room))


def _pull_back_rows(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    """One thread's share of the rows below a panel, whose first column `arrays[2]` points to."""
    part, parts, n = settings[0], settings[1], settings[2]
    symm, trsm, gemm = settings[3], settings[4], settings[5]
    factor, out, start = arrays[0], arrays[1], pointer_to(np.int64, arrays[2])[0]
    stop, width, one, minus = start + _PANEL, _PANEL, element(out, 1), element(out, -1)
    first, last = stop + part * (n - stop) // parts, stop + (part + 1) * (n - stop) // parts
    own, result = last - first, at(out, first * n + start)
    above, beside = at(factor, stop * n + start), at(factor, first * n + start)
    left, corner = at(out, first * n + stop), at(out, first * n + first)
    call(gemm, PLAIN, PLAIN, width, own, first - stop, minus, above, n, left, n, one, result, n)
    call(symm, RIGHT, UPPER, width, own, minus, corner, n, beside, n, one, result, n)
    below, under = at(factor, last * n + start), at(out, last * n + first)
    call(gemm, PLAIN, ADJOINT, width, own, n - last, minus, below, n, under, n, one, result, n)
    block = at(factor, start * n + start)
    call(trsm, LEFT, UPPER, PLAIN, NON_UNIT, width, own, one, block, n, result, n)
    return 0


def _pull_back(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    """Undo the factorisation's steps, from the last panel of columns to the first.

    Right of the panel, `out` holds the lower triangle of the result plus its adjoint.
    """
    count, n, gemm, pull_back_rows = settings[0], settings[1], settings[2], settings[3]
    header = pointer_to(np.int64, workspace)  # the arrays of `pull_back_rows`, and then `start`
    one, minus = element(workspace, 1), element(workspace, -1)
    for item in range(count):
        factor, cotangent = at(arrays[0], item * n * n), at(arrays[1], item * n * n)
        out = at(arrays[2], item * n * n)
        for i in range(n):
            for j in range(n):
                out[i * n + j] = cotangent[i * n + j] if j <= i else element(out, 0)
        for start in range((n - 1) // _PANEL * _PANEL, -1, -_PANEL):
            stop = min(start + _PANEL, n)
            width, rest, corner = stop - start, n - stop, start * n + start
            if rest:
                # The panel is a block on the diagonal, d, and the columns below it, c.
                header[0], header[1] = address_in(factor), address_in(out)
                header[2], header[3] = address_in(at(header, 3)), start
                call(pull_back_rows, header, at(settings, 4), at(header, _HEADER))
                c, c_out = at(factor, stop * n + start), at(out, stop * n + start)
                d_out = at(out, corner)
                call(gemm, PLAIN, ADJOINT, width, width, rest, minus, c, n, c_out, n, one, d_out, n)
            for j in range(stop - 1, start - 1, -1):
                inverse, diagonal = 1 / factor[j * n + j].real, out[j * n + j].real
                for i in range(j + 1, stop):
                    total = out[i * n + j]
                    for k in range(j + 1, stop):
                        mirrored = out[i * n + k] if k <= i else out[k * n + i].conjugate()
                        total -= mirrored * factor[k * n + j]
                    out[i * n + j], out[j * n + i] = total * inverse, 0
                    diagonal -= (out[i * n + j].conjugate() * factor[i * n + j]).real
                out[j * n + j] = diagonal * inverse
        for i in range(n):
            out[i * n + i] *= 0.5
    return 0
