"""The process's resident memory as Linux counts it, whichever allocator asked for it."""

import ctypes
import gc
import os
from pathlib import Path

STATUS = Path("/proc/self/status")
PEAK_RESET = Path("/proc/self/clear_refs")


def is_measurable() -> bool:
    return os.access(PEAK_RESET, os.W_OK)


def settle() -> int:
    """Give free memory back, restart the peak from here, and return the bytes still in use."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    PEAK_RESET.write_text("5")
    return _private_bytes("VmRSS")


def peak() -> int:
    """The most bytes in use since `settle`."""
    return _private_bytes("VmHWM")


def _private_bytes(field: str) -> int:
    """Pages of shared libraries come in as their code is first run, and are left out."""
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    total, libraries = (int(fields[name].split()[0]) for name in (field, "RssFile"))
    return 1024 * (total - libraries)
