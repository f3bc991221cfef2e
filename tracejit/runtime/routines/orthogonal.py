"""The QR factorisation, by LAPACK's reflections."""

from tracejit.ir import ArrayType
from tracejit.ops.linalg.orthogonal import QR
from tracejit.runtime.routines.blas_threads import with_threads_for
from tracejit.runtime.routines.native import (
    Pointer,
    address_of,
    at,
    call,
    copy_transposed,
    element,
    fortran_address,
    matrix_count,
)
from tracejit.runtime.routines.routine import Routine

_BLOCK = 64  # LAPACK works in blocks as large as its scratch space allows, up to about this


def qr(operation: QR, a: ArrayType) -> Routine:
    m, n = a.shape[-2:]
    kept = m if operation.complete else min(m, n)
    room, spare = m * max(n, kept), _BLOCK * max(n, kept)
    functions = fortran_address("geqrf", a.dtype), fortran_address("orgqr", a.dtype)
    settings = matrix_count(a), m, n, kept, room, spare, *functions
    routine = Routine(address_of(_qr, a.dtype), settings, (room + spare + n) * a.dtype.itemsize)
    return with_threads_for(m * n * kept, routine)


def _qr(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    count, m, n, kept = settings[0], settings[1], settings[2], settings[3]
    room, spare, geqrf, orgqr = settings[4], settings[5], settings[6], settings[7]
    packed, scratch, scales = workspace, at(workspace, room), at(workspace, room + spare)
    for item in range(count):
        copy_transposed(at(arrays[0], item * m * n), packed, m, n)
        call(geqrf, m, n, packed, m, scales, scratch, spare, 0)
        r = at(arrays[2], item * kept * n)
        for i in range(kept):
            for j in range(n):
                r[i * n + j] = packed[j * m + i] if i <= j else element(r, 0)
        call(orgqr, m, kept, min(m, n), packed, m, scales, scratch, spare, 0)
        copy_transposed(packed, at(arrays[1], item * m * kept), kept, m)
    return 0
