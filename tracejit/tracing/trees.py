"""Nested containers as a flat list of leaves and a `Structure` that puts them together again.

Dicts keep their order. Lists, tuples, namedtuples and dataclasses are nodes too. Arrays, numbers
and `Abstract` types are leaves. Anything else, such as None or a string, is part of the structure.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.devices import is_device_type
from tracejit.tracing.array import Flavour


@dataclasses.dataclass(frozen=True)
class Abstract:
    """A leaf with a type and no contents."""

    type: ArrayType
    flavour: Flavour | None = None


_LEAVES = (np.ndarray, np.number, np.bool_, int, float, complex, Abstract)  # tracers claim these


class Structure(NamedTuple):
    """A leaf has no `kind`. A fixed part has no `keys`, and is its own `detail`."""

    kind: type | None = None
    keys: tuple[Any, ...] | None = ()
    children: tuple[Structure, ...] = ()
    detail: Any = None

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def names(self, prefix: str = "") -> list[str]:
        """The path to each leaf, such as `layers.0.w`."""
        if self.kind is None:
            return [prefix]
        pairs = zip(self.keys or (), self.children, strict=True)
        return [
            n
            for key, child in pairs
            for n in child.names(f"{prefix}.{key}" if prefix else str(key))
        ]

    def fixed_parts(self) -> list[Any]:
        if self.keys is None:
            return [self.detail]
        return [part for child in self.children for part in child.fixed_parts()]

    def _build(self, leaves: Iterator[Any]) -> Any:
        kind: Any = self.kind
        if kind is None:
            return next(leaves)
        if self.keys is None:
            return self.detail
        children = [child._build(leaves) for child in self.children]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, children)
        # The user's constructor already ran for the original, and might change the values.
        tree = kind.__new__(kind)
        if isinstance(tree, collections.defaultdict):
            tree.default_factory = self.detail
        refill(tree, self.keys, children)
        return tree

    def __str__(self) -> str:
        if self.kind is None or self.keys is None:
            return "*" if self.kind is None else repr(self.detail)
        pairs = zip(self.keys, self.children, strict=True)
        positional = self.kind in (list, tuple)
        parts = [str(child) if positional else f"{key}={child}" for key, child in pairs]
        return f"{self.kind.__name__}({', '.join(parts)})"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        if isinstance(node, _LEAVES) or is_device_type(type(node)):
            leaves.append(node)
            return Structure()
        found = items(node)
        if found is None:
            return Structure(type(node), None, (), node)
        factory = node.default_factory if isinstance(node, collections.defaultdict) else None
        return Structure(node.__class__, found[0], tuple(map(visit, found[1])), factory)

    return leaves, visit(tree)


def items(node: Any) -> tuple[tuple[Any, ...], list[Any]] | None:
    """The keys and children of a container, or None for anything else."""
    if isinstance(node, dict):
        return tuple(node), list(node.values())
    if isinstance(node, list | tuple):
        return getattr(node.__class__, "_fields", None) or tuple(range(len(node))), list(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, (type, Abstract)):
        fields = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
        names = tuple(dict.fromkeys([*fields, *getattr(node, "__dict__", ())]))
        return names, [getattr(node, name) for name in names]
    return None


def refill(node: Any, keys: Sequence[Any], children: Sequence[Any]) -> None:
    """Make these the contents of a mutable container."""
    if isinstance(node, dict):
        node.clear()
        for key, child in zip(keys, children, strict=True):
            node[key] = child
    elif isinstance(node, list):
        node[:] = children
    else:
        for key, child in zip(keys, children, strict=True):
            object.__setattr__(node, key, child)


def walk(tree: Any) -> Iterator[Any]:
    """Each node, parents first."""
    yield tree
    found = None if isinstance(tree, _LEAVES) else items(tree)
    for child in found[1] if found else ():
        yield from walk(child)
