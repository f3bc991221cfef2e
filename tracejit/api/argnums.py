"""Picks out of a call the arguments that a derivative is taken with respect to."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from tracejit.api.wrappers import positional_names
from tracejit.tracing import trees
from tracejit.tracing.array import Tracer
from tracejit.tracing.capture.interface import Capture

Argnums = int | Sequence[int]


class Restricted:
    """One call of `function`, as a function of the `chosen` arguments alone."""

    def __init__(
        self, function: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any
    ) -> None:
        self._function, self._count, self._is_one = function, len(args), isinstance(argnums, int)
        self._given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        self._keys = [self._key(n) for n in ([argnums] if isinstance(argnums, int) else argnums)]
        self._distinct = list(dict.fromkeys(self._keys))
        self.chosen = [differentiable(self._given[key], key) for key in self._distinct]

    def __call__(self, *chosen: Any) -> Any:
        given: dict[Any, Any] = self._given | dict(zip(self._distinct, chosen, strict=True))
        args = [given.pop(k) for k in range(self._count)]
        return self._function(*args, **given)

    def arrange(self, results: Sequence[Any]) -> Any:
        """One result for each of `chosen`, as `argnums` asks for them."""
        by_key = dict(zip(self._distinct, results, strict=True))
        return by_key[self._keys[0]] if self._is_one else tuple(by_key[key] for key in self._keys)

    def _key(self, number: int) -> int | str:
        """The position, or else the keyword, by which the call passes this argument."""
        if -self._count <= number < self._count:
            return number % self._count
        names = positional_names(self._function)
        if 0 <= number < len(names) and names[number] in self._given:
            return names[number]
        raise TypeError(f"argnums names argument {number}, which the call does not pass")


def checked_argnums(argnums: Any) -> Argnums:
    is_several = isinstance(argnums, tuple | list | range)
    numbers = tuple(argnums) if is_several else (argnums,)
    if not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in numbers):
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    return tuple(map(int, numbers)) if is_several else int(argnums)


def differentiable(tree: Any, key: int | str) -> Any:
    """The argument at `key`, with each Python int in it as a float."""
    leaves, structure = trees.flatten(tree)
    problem = "cannot differentiate with respect to argument"
    for part in structure.fixed_parts():
        # An object that may hold numbers would come back looking like its gradient.
        is_users = id(part) in Capture.current().instances
        if part is tree or is_users or isinstance(part, deque | Mapping | Set):
            raise TypeError(
                f"{problem} {key!r}, which is or holds a {part.__class__.__name__}; use arrays and"
                " numbers, in dicts, lists, tuples and dataclasses"
            )
    for name, leaf in zip(structure.names(str(key)), leaves, strict=True):
        dtype = leaf.dtype if isinstance(leaf, Tracer) else np.asarray(leaf).dtype
        if dtype.kind not in "fc" and leaf.__class__ is not int:
            raise TypeError(f"{problem} {name}, whose dtype is {dtype}; convert it to float")
    if all(leaf.__class__ is not int for leaf in leaves):
        return tree
    return structure.build(leaf + 0.0 if leaf.__class__ is int else leaf for leaf in leaves)
