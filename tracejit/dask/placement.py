"""From Dask arrays to their matching chunks of whole rows, which stay on a cluster between calls.

The largest array leads: the others are cut where it is cut, and their chunks are brought to the
workers that hold its own. So later calls need to move no data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Row(NamedTuple):
    """Matching chunks. `tasks` give the leader's, and a list of the others' if there are others."""

    first: int
    length: int
    tasks: tuple[Any, ...]


class Placement:
    """Holds the chunks of the arrays that it was given last."""

    def __init__(self) -> None:
        self._last: tuple[Any, list[Row]] = None, []

    def rows_of(self, arrays: Sequence[Any]) -> list[Row]:
        """`arrays` begins with the leader."""
        client, (last_key, rows) = current_client(), self._last
        key = client and client.id, [x.name for x in arrays]
        if key != last_key or (client and not _recover(client, rows)):
            rows = _rows(_aligned(arrays))
            if client:
                tasks = [task for row in rows for task in row.tasks]
                kept = iter(client.persist(tasks, optimize_graph=False))
                rows = [row._replace(tasks=tuple(next(kept) for _ in row.tasks)) for row in rows]
            self._last = key, rows
        return rows


def current_client() -> Any:
    """The client that Dask would compute on, if it is a cluster's."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "persist") else None


def _recover(client: Any, rows: list[Row]) -> bool:
    """Try again the chunks whose source failed. False if some are gone, as after a restart."""
    from distributed import futures_of, wait

    futures = futures_of([row.tasks for row in rows])
    if any(future.cancelled() for future in futures):
        return False
    if not all(future.done() for future in futures):
        wait(futures)  # a call ends at the first failure, with others perhaps still on their way
    if failed := [future for future in futures if future.status == "error"]:
        client.retry(failed)
    return True


def _aligned(arrays: Sequence[Any]) -> list[Any]:
    return [x.rechunk((arrays[0].chunks[0], *x.shape[1:])) for x in arrays]


def _rows(arrays: Sequence[Any]) -> list[Row]:
    """Empty chunks are left out."""
    import dask

    lengths, beside = arrays[0].chunks[0], dask.delayed(_beside)
    columns = list(map(_chunks, arrays))
    rows: list[Row] = []
    first = 0
    for length, leader, *others in zip(map(int, lengths), *columns, strict=True):
        if length:
            tasks = (leader, beside(leader, *others)) if others else (leader,)
            rows.append(Row(first, length, tasks))
        first += length
    return rows


def _chunks(array: Any) -> list[Any]:
    """As `to_delayed` gives them, which arrays lack under `array.query-planning`."""
    from dask.core import flatten
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    graph, keys = array.__dask_graph__(), list(flatten(array.__dask_keys__()))
    layer = array.__dask_layers__()[0] if isinstance(graph, HighLevelGraph) else keys[0][0]
    if not isinstance(graph, HighLevelGraph):
        graph = HighLevelGraph.from_collections(layer, graph)
    return [Delayed(key, graph, layer=layer) for key in keys]


def _beside(leader: Any, *others: Any) -> Sequence[Any]:
    """Dask runs a task where its largest input is. A mere replica there would soon be dropped."""
    return others
