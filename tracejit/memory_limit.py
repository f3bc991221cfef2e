"""The most memory that this process could ever have.

Linux grants a request beyond a container's or a batch job's limit, and kills the process once the
pages are used. So scratch is held to this figure before it is asked for.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: versions 2 and 1


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the limit of the process's control group if lower."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_group_limits(root)])


def _group_limits(root: Path) -> Iterator[int]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for folder in [Path(group), *Path(group).parents] if controller in _FILES else ():
                file = root / f"sys/fs/cgroup/{controller}{folder}" / _FILES[controller]
                with suppress(OSError, ValueError):  # "max" stands for no limit
                    yield int(file.read_text())
