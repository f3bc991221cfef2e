"""From Dask arrays to their matching chunks of whole rows, which stay on a cluster between calls.

The largest array leads: the others are cut where it is cut, and their chunks are brought to the
workers that hold its own. So later calls need to move no data.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# The task for a chunk of the leader, and for a list of the others' chunks if there are others.
Row = tuple[Any, ...]


class Placement:
    """Holds the chunks of the arrays that it was given last."""

    def __init__(self) -> None:
        self._last: tuple[Any, list[Row]] = None, []

    def rows_of(self, arrays: Sequence[Any]) -> list[Row]:
        """`arrays` begins with the leader."""
        client, (last_key, rows) = _client(), self._last
        key = client and client.id, [x.name for x in arrays]
        if key != last_key or (client and not _recover(client, rows)):
            rows = _rows(_aligned(arrays))
            if client:
                tasks = iter(client.persist([x for row in rows for x in row], optimize_graph=False))
                rows = [tuple(next(tasks) for _ in row) for row in rows]
            self._last = key, rows
        return rows


def _client() -> Any:
    """The client that Dask would compute on, if it is a cluster's."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "persist") else None


def _recover(client: Any, rows: list[Row]) -> bool:
    """Try again the chunks whose source failed. False if some are gone, as after a restart."""
    from distributed import futures_of, wait

    futures = futures_of(rows)
    if any(future.cancelled() for future in futures):
        return False
    if not all(future.done() for future in futures):
        wait(futures)  # a call ends at the first failure, with others perhaps still on their way
    if failed := [future for future in futures if future.status == "error"]:
        client.retry(failed)
    return True


def _aligned(arrays: Sequence[Any]) -> list[Any]:
    if not arrays:
        raise TypeError("no argument is a Dask array. For NumPy's, use tracejit.value_and_grad.")
    shapes = [x.shape for x in arrays]
    if any(math.isnan(n) for shape in shapes for n in shape):
        raise ValueError("a Dask array has chunks of unknown size. Call compute_chunk_sizes on it.")
    if not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the Dask arrays must have the same number of rows, not shapes {shapes}")
    return [x.rechunk((arrays[0].chunks[0], *x.shape[1:])) for x in arrays]


def _rows(arrays: Sequence[Any]) -> list[Row]:
    """Empty chunks are left out, unless there are no others."""
    import dask

    lengths, beside = arrays[0].chunks[0], dask.delayed(_beside)
    columns = [x.to_delayed(optimize_graph=False).ravel() for x in arrays]
    rows: list[Row] = []
    for k in np.flatnonzero(lengths) if any(lengths) else [0]:
        leader, *others = (column[k] for column in columns)
        rows.append((leader, beside(leader, *others)) if others else (leader,))
    return rows


def _beside(leader: Any, *others: Any) -> Sequence[Any]:
    """Dask runs a task where its largest input is. A mere replica there would soon be dropped."""
    return others
