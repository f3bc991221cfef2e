"""The limits that a container or a batch job puts on this process, read from Linux's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def group_limits(controller: str, new: str, old: list[str], root: Path) -> Iterator[list[int]]:
    """The numbers of one limit, for the process's group and each that encloses it and has one.

    They are in the file `new` in version 2 of cgroups, and in the files `old` in version 1.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for parent in (Path(group), *Path(group).parents):
                folder = root / f"sys/fs/cgroup/{controller if controllers else ''}{parent}"
                with suppress(OSError, ValueError):  # "max" stands for no limit, as does -1
                    texts = [
                        (folder / name).read_text() for name in (old if controllers else [new])
                    ]
                    numbers = [int(word) for text in texts for word in text.split()]
                    if min(numbers) > 0:
                        yield numbers
