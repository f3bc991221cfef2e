"""What a back end needs in order to call a native routine."""

from typing import NamedTuple


class Routine(NamedTuple):
    """`address` is a C function `int64 f(void **arrays, int64 *settings, void *workspace)`.

    `arrays` holds the C-ordered inputs, which are never written, and then the outputs. The function
    returns 0 and does not need the GIL. The address and settings hold for this process alone.
    """

    address: int
    settings: tuple[int, ...]
    workspace_bytes: int = 0
