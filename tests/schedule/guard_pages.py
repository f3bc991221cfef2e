"""Arrays that end, or start, at memory which kills the process if it is touched."""

import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

_NO_ACCESS = 0


def beside_a_guard_page(x, at_the_end):
    """A copy of `x` with the same strides."""
    (low, high), page = byte_bounds(x), mmap.PAGESIZE
    room = high - low + (low - high) % page
    memory = mmap.mmap(-1, page + room + page)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for guard in (start, start + page + room):
        assert not ctypes.CDLL(None).mprotect(*map(ctypes.c_size_t, (guard, page, _NO_ACCESS)))
    offset = page + (room - (high - low)) * at_the_end + x.ctypes.data - low
    copy = np.ndarray(x.shape, x.dtype, memory, offset, x.strides)
    copy[...] = x
    return copy
