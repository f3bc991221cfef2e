"""The Dask arrays of one call, and the primitive that stands for one of them in a graph.

A graph serves later calls too, so it knows an array only by its type and its position. It takes
the number of the call's table as an input.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.dask.placement import Placement, Row
from tracejit.dask.shipping import Shipping
from tracejit.ir import ArrayType, Source
from tracejit.ops.library import Library
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.tracing.array import ArrayTracer
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace, outside_trace

MOST_GATHERED_BYTES = 1 << 28  # of one array that is brought from the chunks to the caller

_tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()


class Table:
    """`arrays` begins with the largest, whose chunks decide where all are cut."""

    def __init__(self, arrays: Sequence[Any], placement: Placement, shipping: Shipping) -> None:
        _require_same_rows([x.shape for x in arrays])
        distinct = {x.name: x for x in arrays if x.dtype.char in DTYPE_CODES}
        self.arrays = sorted(distinct.values(), key=lambda x: -_bytes_in(x))
        self._placement, self._handle = placement, np.array(id(self), np.int64)
        self.shipping = shipping
        _tables[id(self)] = self

    @staticmethod
    def of(handle: Array) -> Table:
        return _tables[int(handle)]

    def rows(self) -> list[Row]:
        return self._placement.rows_of(self.arrays)

    def stand_in(self, array: Any) -> Any:
        if array.dtype.char not in DTYPE_CODES:  # such as records, which only NumPy can read
            return _gathered(array)
        position = [x.name for x in self.arrays].index(array.name)
        type = ArrayType(tuple(map(int, array.shape)), array.dtype.newbyteorder("="))
        return _StandIn(self._handle, DaskArray(position, type))


@dataclass(frozen=True)
class DaskArray(Library):
    """Takes the number of a table, and gives one of its arrays, whole."""

    position: int
    type: ArrayType

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [self.type]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        array = _gathered(Table.of(operands[0]).arrays[self.position])
        return [checked_chunk(array, self.type)]


class _StandIn:
    """`chunks` is the number of the table. Messages show the name, as in `y.chunks`."""

    def __init__(self, chunks: Array, operation: DaskArray) -> None:
        self.chunks, self.operation = chunks, operation

    def __mirror__(self, read: Callable[..., Any]) -> ArrayTracer:
        operation, handle = read("operation", compare=True), read("chunks").value
        (value,) = current_trace().builder.append(operation, (handle,), None, False)
        return ArrayTracer(value, writable=False)


def checked_chunk(chunk: Any, declared: ArrayType) -> Any:
    """Dask does not hold a chunk to the shape and dtype that its array declares."""
    if isinstance(chunk, np.ndarray) and type(chunk) not in (np.ndarray, np.memmap):
        raise TypeError(f"a Dask array has a {type(chunk).__name__} for a chunk: use plain arrays")
    if chunk.shape != declared.shape or not np.can_cast(chunk.dtype, declared.dtype, "equiv"):
        raise ValueError(
            f"a Dask array declares a chunk of {declared}, and has one of "
            f"{ArrayType(chunk.shape, chunk.dtype)}. Give map_blocks the right dtype and chunks."
        )
    return chunk.astype(declared.dtype, copy=False)


def require_small(size: int, cause: str, source: Source | None = None) -> None:
    """`size` bytes are about to be gathered."""
    if size > MOST_GATHERED_BYTES:
        refuse(
            f"{cause}. That would gather {size / 2**20:,.0f} MiB of a Dask array's rows on one"
            f" machine, and the limit is {MOST_GATHERED_BYTES / 2**20:,.0f} MiB",
            "Write the loss as work on each row, and sums, means or maxima over the rows. Compute"
            " the rest with Dask beforehand, and pass it as another array.",
            source,
        )


def _bytes_in(array: Any) -> int:
    """Arrays lack `nbytes` under `array.query-planning`."""
    return int(array.size) * array.dtype.itemsize


def _gathered(array: Any) -> Any:
    require_small(_bytes_in(array), f"needs a Dask array of {array.dtype} whole")
    return outside_trace(array.compute)


def _require_same_rows(shapes: Sequence[Any]) -> None:
    if not shapes:
        raise TypeError("no argument is a Dask array. For NumPy's, use tracejit.value_and_grad.")
    if any(math.isnan(n) for shape in shapes for n in shape):
        raise ValueError("a Dask array has chunks of unknown size. Call compute_chunk_sizes on it.")
    if not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the Dask arrays must have the same number of rows, not shapes {shapes}")
