"""One pass as Dask tasks: each chunk runs a graph, and a tree of tasks combines what they give.

The tree is fixed, so the result does not depend on which worker ran what.
"""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.dask.placement import Row
from tracejit.dask.sharding import Partial, Sharding, Shardings
from tracejit.dask.tables import Table, checked_chunk
from tracejit.ir import Graph, Value
from tracejit.ops.primitive import Array
from tracejit.runtime import backends
from tracejit.runtime.executable import Executable, Layout, layout_of, readable

_FAN_IN = 8  # results that one task combines
_OWN_PARCEL = 1 << 16  # bytes from which an array goes by itself, so that it can be reused
_ALIGNMENT = 16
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
    task: Task, code_for: Callable[[int], bytes], table: Table, values: Sequence[Array]
) -> Sequence[Array]:
    """`code_for` gives the packed graph for a length of chunk."""
    import dask

    rows, pairs = table.rows(), list(zip(values, task.sent, strict=True))
    total, lengths = sum(row.length for row in rows), sorted({row.length for row in rows})
    whole = {k: x for k, (x, axis) in enumerate(pairs) if axis is None}
    small = {k: x for k, x in whole.items() if x.nbytes < _OWN_PARCEL}
    groups = [small, *({k: x} for k, x in whole.items() if k not in small)]
    codes = [pickle.dumps((task, code_for(n))) for n in lengths]
    split = [(k, x, axis) for k, (x, axis) in enumerate(pairs) if isinstance(axis, int)]
    shares = [{k: _share(x, axis, row, total) for k, x, axis in split} for row in rows if split]

    def job(common: list[Any], own: list[Any]) -> Sequence[Array]:
        code_of, shared = dict(zip(lengths, common, strict=False)), common[len(lengths) :]
        evaluate = dask.delayed(_evaluate)
        parts = [
            evaluate(code_of[row.length], shared + own[k : k + 1], row.first, *row.tasks)
            for k, row in enumerate(rows)
        ]
        combine = dask.delayed(functools.partial(_combine, task.results))
        while len(parts) > 1:
            parts = [combine(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
        return parts[0].compute(optimize_graph=False)

    return table.shipping.run(job, [*codes, *map(_parcel, groups)], list(map(_parcel, shares)))


def _parcel(arrays: dict[int, Array]) -> bytes:
    """Arrays by their place among the values sent: a header, then the elements of each.

    The copy keeps later writes out, and equal values give equal parcels.
    """
    header = np.array([len(arrays), *arrays], np.int64)
    contents = [header.tobytes(), *(x.tobytes() for x in arrays.values())]
    return b"".join(part for x in contents for part in (x, bytes(-len(x) % _ALIGNMENT)))


def _opened(parcel: bytes, inputs: Sequence[Value]) -> Iterator[tuple[int, Array]]:
    """Views of the parcel, so that the chunks on a worker share one copy of the parameters."""
    (count,) = np.frombuffer(parcel, np.int64, 1).tolist()
    end = 8 * (1 + count)
    for k in np.frombuffer(parcel, np.int64, count, 8).tolist():
        start = end + -end % _ALIGNMENT
        array = np.frombuffer(parcel, inputs[k].dtype, inputs[k].size, start)
        yield k, array.reshape(inputs[k].shape)
        end = start + array.nbytes


def _share(array: Array, axis: int, row: Row, total: int) -> Array:
    each = array.shape[axis] // total
    return array[
        (slice(None),) * axis + (slice(row.first * each, (row.first + row.length) * each),)
    ]


def _evaluate(
    code: bytes, parcels: Sequence[bytes], first: int, leader: Any, others: Sequence[Any] = ()
) -> list[Array]:
    with _loading:  # or two threads would each compile it
        task, graph = _unpack(code)
    chunks, rest = [leader, *others], graph.inputs[1 + len(task.positions) :]
    sent = dict(pair for parcel in parcels for pair in _opened(parcel, rest))
    read = zip(task.positions, graph.inputs[1:], strict=False)
    inputs = [first, *[checked_chunk(chunks[k], value.type) for k, value in read]]
    inputs += [sent[k] for k in range(len(rest))]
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
