"""One pass as Dask tasks: each chunk runs a graph, and a tree of tasks combines what they give.

The tree is fixed, so the result does not depend on which worker ran what.
"""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.dask.placement import Row
from tracejit.dask.sharding import Partial, Sharding, Shardings
from tracejit.dask.tables import checked_chunk
from tracejit.ir import Graph
from tracejit.ops.primitive import Array
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, Layout, layout_of, readable

_FAN_IN = 8  # results that one task combines
_KEPT_GRAPHS = 64  # on each worker
_loading = threading.Lock()


class Task(NamedTuple):
    """The arrays of the table that the graph reads, and how its other values are split."""

    positions: Sequence[int]
    sent: Shardings
    results: Shardings
    backend: str | None


def pack(graph: Graph) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(graph)


def run_on_chunks(
    task: Task, code_for: Callable[[int], bytes], rows: Sequence[Row], values: Sequence[Array]
) -> Sequence[Array]:
    """`code_for` gives the packed graph for a length of chunk."""
    import dask

    def literal(item: Any) -> Any:
        """One task holds it, so that it is sent once however many chunks read it."""
        return dask.delayed(pickle.dumps(item), traverse=False)

    pairs, total = list(zip(values, task.sent, strict=True)), sum(row.length for row in rows)
    shared = literal([x if axis is None else None for x, axis in pairs])
    codes = {n: literal((task, code_for(n))) for n in {row.length for row in rows}}
    evaluate, parts = dask.delayed(_evaluate), []
    for row in rows:
        own = [_share(x, axis, row, total) for x, axis in pairs if isinstance(axis, int)]
        parts.append(evaluate(codes[row.length], shared, pickle.dumps(own), row.first, *row.tasks))
    combine = dask.delayed(functools.partial(_combine, task.results))
    while len(parts) > 1:
        parts = [combine(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
    return parts[0].compute(optimize_graph=False)


def _share(array: Array, axis: int, row: Row, total: int) -> Array:
    each = array.shape[axis] // total
    return array[
        (slice(None),) * axis + (slice(row.first * each, (row.first + row.length) * each),)
    ]


def _evaluate(
    code: bytes, shared: bytes, own: bytes, first: int, leader: Any, others: Sequence[Any] = ()
) -> list[Array]:
    with _loading:  # or two threads would each compile it
        task, graph = _unpack(code)
    chunks, shares = [leader, *others], iter(pickle.loads(own))
    read = zip(task.positions, graph.inputs[1:], strict=False)
    inputs = [first, *[checked_chunk(chunks[k], value.type) for k, value in read]]
    inputs += [next(shares) if x is None else x for x in pickle.loads(shared)]
    inputs = list(map(readable, inputs))
    with _loading:
        run = _load(graph, task.backend, tuple(map(layout_of, inputs)))
    results = run(*inputs)
    assert results is not None
    return list(results)


@functools.lru_cache(maxsize=_KEPT_GRAPHS)
def _unpack(code: bytes) -> tuple[Task, Graph]:
    task, packed = pickle.loads(code)
    return task, pickle.loads(packed)


@functools.lru_cache(maxsize=_KEPT_GRAPHS)
def _load(graph: Graph, backend: str | None, layouts: tuple[Layout, ...]) -> Executable:
    return backends.load(backend, graph, layouts, any(layout.on_device for layout in layouts))


def _combine(shardings: Shardings, *results: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        return list(map(_combined, shardings, zip(*results, strict=True)))


def _combined(sharding: Sharding, parts: Sequence[Array]) -> Array:
    if isinstance(sharding, Partial):
        return functools.reduce(getattr(np, sharding.combine), parts)
    return parts[0] if sharding is None else np.concatenate(parts, sharding)
