"""Leads the C library to keep a training step's freed arrays for the next step.

glibc gives free memory back to the system once there is twice as much as the largest block that it
has seen freed. A step that frees a few copies of each parameter passes that mark every time, and
the next one pays a page fault for each 4 kB. Freeing one large block raises the mark, as any large
temporary would, and overrides no setting of the user's. Other allocators are not affected.
"""

import functools
from contextlib import suppress

import numpy as np

_BLOCK_BYTES = 30 << 20  # glibc learns nothing from a block over 32 MiB


@functools.cache
def keep_freed_memory() -> None:
    with suppress(MemoryError):
        np.empty(_BLOCK_BYTES, np.uint8)  # never touched, so it takes no physical memory
