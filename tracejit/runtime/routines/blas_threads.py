"""Limits the threads of SciPy's OpenBLAS for the length of one routine.

Its threads meet at a barrier in every call and spin for a long while after it. Beside the step's
own threads, or another process, each barrier can cost a time slice, which only large work repays.
"""

import ctypes
import functools
import itertools
import sys
from pathlib import Path

import numpy as np

from tracejit.runtime.routines.native import Pointer, address_of, at, call
from tracejit.runtime.routines.routine import Routine
from tracejit.runtime.threads import thread_count

# In multiplications: below the first OpenBLAS keeps to one thread by itself.
_NEVER_THREADED, _WORTH_THREADS = 1000, 700**3


@functools.cache
def _controls() -> tuple[int, ...]:
    """The addresses of the functions that get and set the count. Other libraries have none."""
    from scipy.linalg import cython_blas

    path = Path(cython_blas.__file__)
    if sys.platform == "win32":  # where a look-up does not go on into a library's dependencies
        path = next(path.parents[2].glob("scipy.libs/*openblas*.dll"), path)
    library = ctypes.CDLL(str(path))
    for prefix, suffix in itertools.product(("scipy_openblas", "openblas"), ("", "64_")):
        names = [f"{prefix}_{verb}_num_threads_{suffix}" for verb in ("get", "set")]
        found = [getattr(library, name, None) for name in names]
        if all(found):
            return tuple(ctypes.c_size_t.from_buffer(x).value for x in found if x)
    return ()


def with_threads_for(
    multiplications: int, routine: Routine, enough: int = _WORTH_THREADS
) -> Routine:
    """`routine` on one thread or, if each matrix is `enough` work, on as many as a step may use."""
    if multiplications < _NEVER_THREADED or not _controls():
        return routine
    most = thread_count() if multiplications >= enough else 1
    settings = *_controls(), most, routine.address, *routine.settings
    return Routine(address_of(_limited, np.dtype(np.int64)), settings, routine.workspace_bytes)


def on_one_thread(routine: Routine) -> Routine:
    """For one whose parts call BLAS at the same time."""
    return with_threads_for(_NEVER_THREADED, routine)


def _limited(arrays: Pointer, settings: Pointer, workspace: Pointer) -> int:
    get_count, set_count, most, routine = settings[0], settings[1], settings[2], settings[3]
    # The count is the process's. Only a caller that lowered it restores it, so none is lost.
    before = call(get_count)
    if before > most:
        call(set_count, most)
    call(routine, arrays, at(settings, 4), workspace)
    if before > most:
        call(set_count, before)
    return 0
