"""`value_and_grad` over Dask arrays: an ordinary compiled function whose graph is partitioned.

So its guards, effects and random draws happen once for each call, in the caller's process.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from tracejit.api.argnums import Argnums, checked_argnums
from tracejit.api.compiled import Compiled, Options
from tracejit.api.gradients import Gradient
from tracejit.api.wrappers import Function, positional_names
from tracejit.dask.arguments import Substitution, dask_arrays
from tracejit.dask.contents import read_from_chunks
from tracejit.dask.partitioning import partition
from tracejit.dask.placement import Placement
from tracejit.dask.shipping import Shipping
from tracejit.dask.tables import Table
from tracejit.ir import Graph
from tracejit.transforms.batching import rows_loop_apart


def value_and_grad(
    function: Function, argnums: Argnums = 0, **options: Unpack[Options]
) -> Function:
    """Like `tracejit.value_and_grad`, for arguments that include Dask arrays of equally many rows.

    The results are NumPy's, and are what one machine would give for the whole arrays. A future
    among the arguments stands for its value.
    """
    try:
        import dask.array  # noqa: F401
    except ImportError as error:
        raise ImportError("tracejit.dask needs Dask: pip install 'tracejit[dask]'") from error
    if "has_aux" in options:
        raise TypeError("unexpected keyword argument 'has_aux'")
    return _OverChunks(function, checked_argnums(argnums), options)


@dataclass(frozen=True)
class _PartitionedGradient:
    gradient: Gradient
    backend: str | None

    def __call__(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        read_from_chunks()
        rows_loop_apart.set(True)  # a trace has a context of its own
        return self.gradient(function, *args, **kwargs)

    def partition(self, graph: Graph) -> Graph:
        return partition(graph, self.backend, warns=True)


class _OverChunks:
    def __init__(self, function: Function, argnums: Argnums, options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        gradient = Gradient(argnums, has_aux=False, with_value=True)
        transform = _PartitionedGradient(gradient, options.get("backend"))
        self._compiled: Compiled[..., Any] = Compiled(function, transform, **options)
        self._argnums, self._names = argnums, positional_names(function)
        self._placement, self._shipping = Placement(), Shipping()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._require_local_parameters(args, kwargs)
        arrays = dask_arrays((args, kwargs))
        table = Table(arrays, self._placement, self._shipping)
        try:
            with Substitution((args, kwargs), table) as (args, kwargs):
                return self._compiled(*args, **kwargs)
        finally:
            self._shipping.end_call()

    def __repr__(self) -> str:
        return f"<{repr(self._compiled)[1:-1]} over Dask chunks>"

    def __getstate__(self) -> dict[str, Any]:
        fresh = {"_placement": Placement(), "_shipping": Shipping()}
        return {**vars(self), **fresh, "__wrapped__": self._compiled}

    def _require_local_parameters(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        for number in [self._argnums] if isinstance(self._argnums, int) else self._argnums:
            name = self._names[number] if 0 <= number < len(self._names) else ""
            if dask_arrays(args[number] if -len(args) <= number < len(args) else kwargs.get(name)):
                raise TypeError(
                    f"argument {number} is differentiated, so it cannot be a Dask array. "
                    "Pass the parameters as NumPy arrays, and set argnums to their position."
                )
