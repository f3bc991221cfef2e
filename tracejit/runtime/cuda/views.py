"""CuPy arrays over the addresses of buffers, for the libraries to read and write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir import ArrayType

_REMEMBERED = 16  # sets of addresses


class Views(dict[tuple[int, ...], Any]):
    """Gives, for an address of each of `types`, what `arrange` makes of C-ordered arrays there.

    The arrays own no memory, so they are kept for the next call that has the same addresses.
    """

    def __init__(
        self, cupy: Any, types: Sequence[ArrayType], arrange: Callable[[Sequence[Any]], Any]
    ) -> None:
        self._cupy, self._types, self._arrange = cupy, types, arrange
        self._device = cupy.cuda.Device().id

    def __missing__(self, addresses: tuple[int, ...]) -> Any:
        if len(self) >= _REMEMBERED:
            self.clear()
        views = self[addresses] = self._arrange(list(map(self._view, addresses, self._types)))
        return views

    def _view(self, address: int, type: ArrayType) -> Any:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(address, type.size * type.dtype.itemsize, None, self._device)
        return self._cupy.ndarray(type.shape, type.dtype, cuda.MemoryPointer(memory, 0))
