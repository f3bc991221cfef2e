"""Makes a function that is written for a trace work on plain arrays and on Variables too."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from tracejit.api.compiled import Compiled
from tracejit.api.deferred import find_deferred
from tracejit.tracing.core.state import active_trace

Body = TypeVar("Body", bound=Callable[..., Any])

_KEPT = 256  # compiled layers for plain arrays


def layer(body: Body) -> Body:
    @functools.wraps(body)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if trace := active_trace():
            trace.locate()
            return body(*args, **kwargs)
        given = (*args, *kwargs.values())
        if (deferred := find_deferred(given)) is not None:
            return deferred.__record_call__(dispatch, args, kwargs, is_pure=True)
        return _compiled(body, tuple(map(_outline, given)))(*args, **kwargs)

    return cast(Body, dispatch)


@functools.lru_cache(maxsize=_KEPT)
def _compiled(body: Callable[..., Any], outline: Hashable) -> Compiled:
    """One for each `outline`, so that a network's layers do not count as one that recompiles."""
    return Compiled(body)


def _outline(item: Any) -> Hashable:
    if isinstance(item, list | tuple):
        return tuple(map(_outline, item))
    if isinstance(item, int | str):
        return item
    return getattr(item, "shape", None), getattr(item, "dtype", None)
