"""The most memory that this process could ever have.

Linux grants a request beyond a container's or a batch job's limit, and kills the process once the
pages are used. So scratch is held to this figure before it is asked for.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from tracejit.control_groups import group_limits


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the limit of the process's control group if lower."""
    limits = group_limits("memory", "memory.max", ["memory.limit_in_bytes"], root)
    return min([_physical_bytes(), *(limit for (limit,) in limits)])


def _physical_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own size, then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
