"""Gradients of a sum over data that lies on a Dask cluster.

Each call sends the pickled function and its small arguments to the chunks, and sums what they give
in a fixed order. Each worker process keeps the compiled function from call to call.
"""

from __future__ import annotations

import copy
import functools
import io
import math
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from tracejit.api import gradients
from tracejit.api.argnums import Argnums, checked_argnums
from tracejit.api.compiled import Compiled, Options
from tracejit.api.wrappers import positional_names
from tracejit.tracing import trees

__all__ = ["value_and_grad"]

_FAN_IN = 8  # results that one task adds up
_KEPT_FUNCTIONS = 32  # on each worker
_loading = threading.Lock()


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, **options: Unpack[Options]
) -> Callable[..., Any]:
    """The sum of `function` over the row chunks of its Dask array arguments, and its gradient.

    Every chunk gets the other arguments whole. The results are NumPy's.
    """
    try:
        import dask.array  # noqa: F401
    except ImportError as error:
        raise ImportError("tracejit.dask needs Dask: install tracejit's `dask` extra") from error
    return _OverChunks(function, checked_argnums(argnums), options)


class _OverChunks:
    def __init__(self, function: Any, argnums: Argnums, options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._compiled = gradients.value_and_grad(function, argnums, **options)
        self._argnums = (argnums,) if isinstance(argnums, int) else argnums
        self._names = positional_names(function)
        self._placed: tuple[Any, list[Any]] = None, []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import cloudpickle
        import dask

        for number in self._argnums:
            is_positional = -len(args) <= number < len(args)
            name = self._names[number] if 0 <= number < len(self._names) else ""
            if _split(args[number] if is_positional else kwargs.get(name))[1]:
                raise TypeError(
                    f"argument {number} is differentiated, so it cannot be a Dask array. "
                    "Pass the parameters as NumPy arrays, and set argnums to their position."
                )
        rest, arrays = _split((args, kwargs))
        # One task holds each of these, so that it is sent once however many chunks there are.
        code, shared = map(dask.delayed, (cloudpickle.dumps(self._compiled), rest))
        evaluate, add = dask.delayed(_evaluate), dask.delayed(_add)
        parts = [evaluate(code, shared, *chunks) for chunks in _row_chunks(self._place(arrays))]
        while len(parts) > 1:
            parts = [add(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
        return _add(parts[0].compute(optimize_graph=False))

    def _place(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays in matching chunks. On a cluster, they stay there for the next call."""
        client, (last_key, placed) = _client(), self._placed
        key = client and client.id, [x.name for x in arrays]
        if key != last_key:
            placed = _aligned(arrays)
            placed = client.persist(placed) if client else placed
            self._placed = key, placed
        return placed

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placed": (None, []), "__wrapped__": self._compiled}


def _client() -> Any:
    """The client that Dask would compute on, if it is a cluster's."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "persist") else None


def _split(tree: Any) -> tuple[bytes, list[Any]]:
    """`tree` pickled with a number in place of each Dask array, and those arrays."""
    import cloudpickle
    import dask.array

    arrays: dict[str, Any] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if isinstance(item, dask.array.Array):
                arrays[item.name] = item
                return list(arrays).index(item.name)
            if not isinstance(item, type) and dask.is_dask_collection(item):
                raise TypeError(
                    f"expected Dask arrays, not a Dask {type(item).__name__}. For a data frame, "
                    "pass `frame.to_dask_array(lengths=True)`."
                )
            return None

    file = io.BytesIO()
    Pickler(file).dump(tree)
    found = list(arrays.values())
    arrays.clear()  # the class is garbage that only the collector frees
    return file.getvalue(), found


def _aligned(arrays: Sequence[Any]) -> list[Any]:
    """Whole rows, cut where the largest array is cut, so that it need not move."""
    if not arrays:
        raise TypeError("no argument is a Dask array. For NumPy's, use tracejit.value_and_grad.")
    shapes = [x.shape for x in arrays]
    if any(math.isnan(n) for shape in shapes for n in shape):
        raise ValueError("a Dask array has chunks of unknown size. Call compute_chunk_sizes on it.")
    if not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the Dask arrays must have the same number of rows, not shapes {shapes}")
    rows = max(arrays, key=lambda x: x.nbytes).chunks[0]
    return [x.rechunk((rows, *x.shape[1:])) for x in arrays]


def _row_chunks(arrays: Sequence[Any]) -> Iterator[Sequence[Any]]:
    lengths = arrays[0].chunks[0]
    blocks = [x.to_delayed(optimize_graph=False).ravel() for x in arrays]
    for k in np.flatnonzero(lengths) if any(lengths) else [0]:
        yield [column[k] for column in blocks]


class _Joiner(pickle.Unpickler):
    """Undoes `_split`, with a chunk in place of each array."""

    def __init__(self, rest: bytes, chunks: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(rest))
        self._chunks = chunks

    def persistent_load(self, position: int) -> Any:
        chunk = self._chunks[position]
        if isinstance(chunk, np.ndarray):
            # A chunk that came from another worker may be unaligned, and would compile again.
            chunk = np.require(chunk, requirements=["ALIGNED"]).view()
            chunk.flags.writeable = False  # the worker's copy serves every later call
        return chunk


def _evaluate(code: bytes, rest: bytes, *chunks: Any) -> Any:
    args, kwargs = _Joiner(rest, chunks).load()
    with _loading:
        compiled = _load(code)
    return compiled(*args, **kwargs)


@functools.lru_cache(maxsize=_KEPT_FUNCTIONS)
def _load(code: bytes) -> Compiled:
    return pickle.loads(code)


def _add(*results: Any) -> Any:
    """The sum, leaf by leaf, in arrays of its own."""
    leaves, structures = zip(*map(trees.flatten, results), strict=True)
    return structures[0].build(_total(*terms) for terms in zip(*leaves, strict=True))


def _total(first: Any, *others: Any) -> Any:
    total = copy.copy(first)
    for term in others:
        total += term
    return total
