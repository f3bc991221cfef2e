"""Scratch memory. An arena belongs to one running call, and is kept for the next of any step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.memory_limit import memory_limit
from tracejit.schedule.memory import ALIGNMENT

KEPT_BYTES = 1 << 30  # a larger arena is given back after its call


class Arena(NamedTuple):
    size: int
    address: int
    memory: Any


_idle: list[Arena] = []


def with_arena(launch: Callable[[int, Any, int], int], size: int) -> Callable[..., int]:
    """`launch`, given an arena of at least `size` bytes in place of its last argument."""

    def launch_in_arena(plan: int, arguments: tuple[Any, ...], _: int) -> int:
        try:
            arena = _idle.pop()
        except IndexError:
            arena = _allocate(size)
        if arena.size < size:
            del arena
            arena = _allocate(size)
        try:
            return launch(plan, arguments, arena.address)
        finally:
            if arena.size <= KEPT_BYTES:
                _idle.append(arena)

    return launch_in_arena


def _allocate(size: int) -> Arena:
    try:
        if size > memory_limit():
            raise MemoryError
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(
            f"this call needs {size / 2**30:.1f} GiB of scratch memory, which cannot be had. "
            "`explain` shows why fusion stopped; for a long loop, try checkpoint=True."
        ) from None
    start = memory.ctypes.data
    return Arena(size, start + -start % ALIGNMENT, memory)
