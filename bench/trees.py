"""Nested arguments of dicts, lists and tuples, with leaves in one order for every system."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    match tree:
        case dict():
            # JAX gives dicts back in sorted order, so the others are put in that order too.
            return {key: map_leaves(function, item) for key, item in sorted(tree.items())}
        case list() | tuple():
            return type(tree)([map_leaves(function, item) for item in tree])
    return function(tree)


def flatten(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
