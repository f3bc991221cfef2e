"""Finds the Dask arrays in a call's arguments, and puts stand-ins in their place.
A future is replaced by its value.

The containers and objects that hold one are copied for the call. What the function stores in such
a copy is stored in the original afterwards.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from operator import is_
from types import SimpleNamespace
from typing import Any

from tracejit.dask.tables import Table
from tracejit.tracing import trees
from tracejit.tracing.core.user_code import is_user_module

Items = tuple[tuple[Any, ...], list[Any]]


def dask_arrays(tree: Any) -> list[Any]:
    import dask.array

    found, seen, pending = [], {id(tree): tree}, [tree]
    for item in pending:
        if isinstance(item, dask.array.Array):
            found.append(item)
        elif _is_future(item):
            continue
        elif not isinstance(item, type) and dask.is_dask_collection(item):
            raise TypeError(
                f"expected Dask arrays, not a Dask {type(item).__name__}. For a data frame, "
                "pass `frame.to_dask_array(lengths=True)`."
            )
        elif held := _items(item):
            fresh = {id(child): child for child in held[1] if id(child) not in seen}
            seen.update(fresh)
            pending += fresh.values()
    return found


class Substitution:
    """A block in which there is a copy of `tree` with the table's stand-in for each Dask array."""

    def __init__(self, tree: Any, table: Table) -> None:
        self._table = table
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._containers: list[tuple[Any, Items]] = []
        self._tree = self._copy(tree)

    def __enter__(self) -> Any:
        return self._tree

    def __exit__(self, *_: object) -> None:
        for twin, (keys, children) in self._containers:
            now = _items(twin)
            assert now is not None
            if now[0] != keys or not all(map(is_, now[1], children)):
                restored = [self._originals.get(id(child), child) for child in now[1]]
                _refill(self._originals[id(twin)], now[0], restored)

    def _copy(self, item: Any) -> Any:
        import dask.array

        if id(item) in self._copies:
            return self._copies[id(item)]
        twin = self._copies[id(item)] = item
        if isinstance(item, dask.array.Array):
            twin = self._table.stand_in(item)
        elif _is_future(item):
            twin = self._table.shipping.fetch(item)
        elif held := _items(item):
            keys, children = held[0], list(map(self._copy, held[1]))
            if not all(map(is_, children, held[1])):
                if isinstance(item, tuple):
                    twin = tuple.__new__(type(item), children[: len(item)])
                else:
                    twin = copy.copy(item)
                _refill(twin, keys, children)
                self._containers.append((twin, (keys, children)))
        self._copies[id(item)], self._originals[id(twin)] = twin, item
        return twin


def _is_future(item: Any) -> bool:
    return isinstance(item, getattr(sys.modules.get("distributed"), "Future", ()))


def _items(item: Any) -> Items | None:
    """Those of a container, or the attributes of an object of the user's."""
    found = trees.items(item)
    kind = type(item)
    if found is None and (kind is SimpleNamespace or is_user_module(kind.__module__)):
        state = object.__getstate__(item)
        own, slots = state if type(state) is tuple else (state, None)
        attributes = {**(own or {}), **(slots or {})}
        return tuple(attributes), list(attributes.values())
    return found


def _refill(item: Any, keys: Sequence[Any], children: Sequence[Any]) -> None:
    if not isinstance(item, dict | list | tuple):
        for name in {*(_items(item) or [()])[0]}.difference(keys):
            object.__delattr__(item, name)
    trees.refill(item, keys, children)
