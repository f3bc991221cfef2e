"""Functions of nested containers of arrays, which act alike inside and outside compiled functions.

A tree is what `grad` takes: dicts in their own order, lists, tuples, namedtuples and dataclasses.
Numbers and arrays of any kind are its leaves. Anything else, such as None or a string, stays put.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.api.deferred import Deferred
from tracejit.api.leaves import complain, leaf_order
from tracejit.tracing import trees
from tracejit.tracing.array.compounds import Labelled

__all__ = ["leaves", "map", "ravel"]


def leaves(tree: Any) -> list[Any]:
    """The arrays and numbers in `tree`, depth first."""
    return trees.flatten(tree, _is_array)[0]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like `tree`, of `function(leaf, *matching_leaves)`. Dicts are matched by key."""
    first, structure = trees.flatten(tree, _is_array)
    columns = [first]
    for other in others:
        found, given = trees.flatten(other, _is_array)
        if (order := leaf_order(given, structure)) is None:
            complain(f"maps over {structure} and {given}", "Give the trees the same structure.")
        columns.append([found[k] for k in order])
    return structure.build([function(*row) for row in zip(*columns, strict=True)])


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The leaves as one new vector, and the function that makes such a vector a tree again.

    That gives each leaf its shape and dtype back, except that integers and booleans become floats:
    an optimiser's small step from a start of `0` must not be rounded away.
    """
    found, structure = trees.flatten(tree, _is_array)
    parts, places, size = [], [], 0
    for name, leaf in zip(structure.names("tree"), found, strict=True):
        part = np.ravel(leaf)
        if part.dtype.kind not in "biufc" or isinstance(leaf, np.ma.MaskedArray):
            raise TypeError(f"`{name}` is not a number or a plain array of numbers")
        dtype = np.result_type(part.dtype, 1.0)
        parts.append(part.astype(dtype, copy=False))
        shape = tuple(int(n) for n in np.shape(leaf))
        places.append(_Place((size, shape, dtype, isinstance(leaf, np.ndarray))))
        size += math.prod(shape)
    flat = np.concatenate(parts) if parts else np.zeros(0)
    return flat, _Unravel(structure.build(places), (size, flat.dtype.kind == "c"))


class _Place:
    """Where a leaf starts in the vector, its shape and dtype, and whether it was an `ndarray`."""

    def __init__(self, layout: tuple[int, tuple[int, ...], np.dtype[Any], bool]) -> None:
        self.layout = layout

    def __mirror__(self, read: Callable[..., Any]) -> _Place:
        return _Place(read("layout", compare=True))

    def cut(self, vector: Any) -> Any:
        """A copy, since SciPy's optimisers write to the vector that they pass."""
        start, shape, dtype, is_array = self.layout
        part = vector[start : start + math.prod(shape)]
        part = (part if dtype.kind == "c" else np.real(part)).astype(dtype)
        return part.reshape(shape) if shape or is_array else part[0]


class _Unravel:
    """`template` is a tree of places. `vector` is the length, and whether any leaf is complex."""

    def __init__(self, template: Any, vector: tuple[int, bool]) -> None:
        self.template, self.vector = template, vector

    def __mirror__(self, read: Callable[..., Any]) -> _Unravel:
        return _Unravel(read("template"), read("vector", compare=True))

    def __call__(self, flat: Any) -> Any:
        size, is_complex = self.vector
        if not isinstance(flat, np.ndarray | Deferred):
            flat = np.stack(list(flat)) if size else np.zeros(0)
        if flat.shape != (size,):
            raise ValueError(f"unravel takes a vector of shape ({size},), not {flat.shape}")
        if flat.dtype.kind == "c" and not is_complex:
            raise TypeError("the tree is real, and the vector is complex")
        places, structure = trees.flatten(self.template, lambda node: type(node) is _Place)
        return structure.build([place.cut(flat) for place in places])


def _is_array(node: Any) -> bool:
    """Also a Variable, a sparse matrix or another library's array, which a map must not skip."""
    kind = type(node)
    if issubclass(kind, str | bytes | type):
        return False
    protocols = "__array__", "toarray"
    return issubclass(kind, Deferred | Labelled) or any(hasattr(kind, x) for x in protocols)
