"""How the caller's values reach the workers, and how the values of futures reach the caller.

A pass that sends little puts its parcels in the task graph. One that sends much scatters them, so
that no graph is large, and does not send again what the call before it sent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from tracejit.dask.placement import current_client
from tracejit.tracing import trees

_MOST_IN_GRAPH = 1 << 20  # bytes. Dask warns of a graph of 10 MB

# Takes what stands for each parcel in a task's arguments: the common ones, then the others.
Job = Callable[[list[Any], list[Any]], Any]


class Shipping:
    """Holds the parcels and the fetched values of this call and the last."""

    def __init__(self) -> None:
        self._now: dict[Any, Any] = {}
        self._before: dict[Any, Any] = {}

    def end_call(self) -> None:
        self._before, self._now = self._now, {}

    def fetch(self, future: Any) -> Any:
        """The future's value. A write to it would not reach the cluster, so it is read-only."""
        held = self._recall(id(future))
        if held is None or held[0].status != "finished":
            held = self._now[id(future)] = future, _read_only(future.result())
        return held[1]

    def run(self, job: Job, common: Sequence[bytes], own: Sequence[bytes]) -> Any:
        """Every worker needs the `common` parcels, and one needs each of the others."""
        client = current_client()
        if client and sum(map(len, [*common, *own])) > _MOST_IN_GRAPH and client.nthreads():
            try:
                sent = self._scatter(client, common, True), self._scatter(client, own, False)
            except OSError:  # a worker died as they were sent
                return job(_in_graph(common), _in_graph(own))
            try:
                return job(*sent)
            except CancelledError:  # unlike a task, scattered data is lost with its workers
                if all(future.status == "finished" for future in [*sent[0], *sent[1]]):
                    raise
        return job(_in_graph(common), _in_graph(own))

    def _scatter(self, client: Any, parcels: Sequence[bytes], broadcast: bool) -> list[Any]:
        held = {parcel: self._recall((client.id, parcel)) for parcel in parcels}
        if missing := [
            p for p, future in held.items() if not future or future.status != "finished"
        ]:
            # Keys from a hash would race with the release of an earlier future for the same bytes.
            futures = client.scatter(missing, broadcast=broadcast, hash=False)
            for parcel, future in zip(missing, futures, strict=True):
                held[parcel] = self._now[client.id, parcel] = future
        return [held[parcel] for parcel in parcels]

    def _recall(self, key: Any) -> Any:
        now = self._now
        if key not in now and (held := self._before.get(key)) is not None:
            now[key] = held
        return now.get(key)


def _in_graph(parcels: Sequence[bytes]) -> list[Any]:
    """One task holds each, so that it is sent once however many chunks read it."""
    import dask

    return [dask.delayed(parcel, traverse=False) for parcel in parcels]


def _read_only(value: Any) -> Any:
    leaves, structure = trees.flatten(value)
    views = [x.view() if isinstance(x, np.ndarray) else x for x in leaves]
    for view in views:
        if isinstance(view, np.ndarray):
            view.flags.writeable = False
    return structure.build(views)
