"""Nested containers as a flat list of leaves and a `Structure` that puts them together again.

Dicts keep their order. Lists, tuples, namedtuples and dataclasses are nodes too. Arrays, numbers
and `Abstract` types are leaves. Anything else, such as None or a string, is part of the structure.
The attributes of a user's subclass of a container are children too, after its items.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.devices import is_device_type
from tracejit.tracing.array import Flavour
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.core.user_code import is_user_module


@dataclasses.dataclass(frozen=True)
class Abstract:
    """A leaf with a type and no contents."""

    type: ArrayType
    flavour: Flavour | None = None


@dataclasses.dataclass(frozen=True)
class _Attribute:
    """The key of a child that a dict, list or tuple holds as an attribute, and not as an item."""

    name: str

    def __str__(self) -> str:
        return self.name


_ITEMS_ARE_ATTRIBUTES = _Attribute("__dict__")  # of a dict whose `p.w` is its `p["w"]`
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
        if kind is Labelled:
            return self.detail(children)
        if kind in (tuple, list):
            return kind(children)
        # The user's constructor already ran for the original, and might change the values.
        if issubclass(kind, tuple):
            count = sum(type(key) is not _Attribute for key in self.keys)
            tree = tuple.__new__(kind, children[:count])
        else:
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


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """`is_leaf` picks further leaves."""
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        if is_leaf and is_leaf(node):
            leaves.append(node)
            return Structure()
        if issubclass(type(node), Labelled):
            arrays, rebuild = node.flattened()
            return Structure(
                Labelled, tuple(range(len(arrays))), tuple(map(visit, arrays)), rebuild
            )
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
        keys, children = tuple(node), list(node.values())
    elif isinstance(node, list | tuple):
        keys = getattr(node.__class__, "_fields", None) or tuple(range(len(node)))
        children = list(node)
    elif dataclasses.is_dataclass(node) and not isinstance(node, (type, Abstract)):
        fields = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
        names = tuple(dict.fromkeys([*fields, *_own_attributes(node)]))
        return names, [getattr(node, name) for name in names]
    else:
        return None
    kind = node.__class__
    is_plain = kind in (dict, list, tuple) or not is_user_module(kind.__module__)
    if is_plain or not (attributes := _own_attributes(node)):
        return keys, children
    if attributes.keys() == set(keys):
        return (*keys, _ITEMS_ARE_ATTRIBUTES), [*children, None]
    return (*keys, *map(_Attribute, attributes)), [*children, *attributes.values()]


def _own_attributes(node: Any) -> dict[str, Any]:
    """Without what a `cached_property` has kept, through which no derivative would flow."""
    return {
        name: item
        for name, item in getattr(node, "__dict__", {}).items()
        if not isinstance(getattr(type(node), name, None), functools.cached_property)
    }


def refill(node: Any, keys: Sequence[Any], children: Sequence[Any]) -> None:
    """Make these the contents of a container. A tuple keeps the items that it has."""
    if isinstance(node, dict | list):
        node.clear()
    for key, child in zip(keys, children, strict=True):
        if key is _ITEMS_ARE_ATTRIBUTES:
            object.__setattr__(node, "__dict__", node)
        elif type(key) is _Attribute or not isinstance(node, dict | list | tuple):
            object.__setattr__(node, str(key), child)
        elif isinstance(node, dict):
            node[key] = child
        elif isinstance(node, list):
            node.append(child)


def walk(tree: Any) -> Iterator[Any]:
    """Each node, parents first."""
    yield tree
    found = None if isinstance(tree, _LEAVES) else items(tree)
    for child in found[1] if found else ():
        yield from walk(child)
