"""How many threads a step may use. The count is fixed in a step when it is compiled."""

import math
import operator
import os
from functools import cache
from pathlib import Path

from tracejit.control_groups import group_limits

_chosen: int | None = None


def set_thread_count(count: int) -> None:
    global _chosen
    if isinstance(count, bool) or operator.index(count) < 1:
        raise ValueError(f"the number of threads must be a positive integer, not {count!r}")
    _chosen = operator.index(count)


def thread_count() -> int:
    """The chosen count, else the environment's, else the cores that this process may keep busy."""
    if _chosen:
        return _chosen
    if text := os.environ.get("TRACEJIT_NUM_THREADS"):
        if not text.strip().isdecimal() or int(text) < 1:
            raise ValueError(f"TRACEJIT_NUM_THREADS must be a positive integer, not {text!r}")
        return int(text)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    cores = min(cores, cpu_quota() or cores)
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that a container may use. More threads would be throttled."""
    limits = group_limits("cpu", "cpu.max", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], root)
    return min((math.ceil(quota / period) for quota, period in limits), default=None)
