"""How a function of tracejit hands a call to an argument that records calls, as a Variable does."""

from collections.abc import Callable, Iterable
from typing import Any


class Deferred:
    """Stands for an array whose contents are computed later."""

    __slots__ = ()

    @staticmethod
    def record_call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """What stands for `function(*args, **kwargs)`. The function must work inside a trace."""
        raise NotImplementedError


def find_deferred(items: Iterable[Any]) -> Deferred | None:
    """The first among these, or in the lists, tuples and dicts among them."""
    for item in items:
        if isinstance(item, Deferred):
            return item
        if isinstance(item, list | tuple | dict):
            found = find_deferred(item.values() if isinstance(item, dict) else item)
            if found is not None:
                return found
    return None
