"""How tracejit's functions hand a call to an argument that records calls, as a Variable does."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracejit.tracing import trees


class Deferred:
    """Stands for an array whose contents, `data`, are computed on demand."""

    __slots__ = ()
    data: Any

    def __record_call__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, is_pure: bool
    ) -> Any:
        """What stands for `function(*args, **kwargs)`. A pure one reads only its arguments."""
        raise NotImplementedError

    def __with_data__(self, data: Any) -> Any:
        """A new one of the same class and name."""
        raise NotImplementedError


def find_deferred(items: Iterable[Any]) -> Deferred | None:
    """The first among these, or in the containers among them."""
    for item in items:
        if isinstance(item, Deferred):
            return item
        children = None if type(item) is np.ndarray else trees.items(item)
        if children and (found := find_deferred(children[1])) is not None:
            return found
    return None


def replace_deferred(tree: Any, replace: Callable[[Any], Any]) -> Any:
    """`tree` with `replace(x)` for each deferred `x`. A container with none is not copied."""
    if isinstance(tree, Deferred):
        return replace(tree)
    if find_deferred([tree]) is None:
        return tree
    keys, children = trees.items(tree) or ((), [])
    leaves = (trees.Structure(),) * len(keys)
    structure = trees.Structure(type(tree), keys, leaves, getattr(tree, "default_factory", None))
    return structure.build(replace_deferred(child, replace) for child in children)
