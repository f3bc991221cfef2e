"""Lets a function that takes the user's functions, such as `scan`, be called outside any trace."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from tracejit.api.compiled import Compiled
from tracejit.api.wrappers import require_function
from tracejit.tracing.core.state import active_trace

_KEPT = 64  # places in the user's code whose compiled functions are kept


def run(traced: Callable[..., Any], function: Any, *args: Any) -> Any:
    """`traced(function, *args)`, in the trace in progress or else compiled by itself."""
    require_function(function)
    if trace := active_trace():
        trace.locate()
        return traced(function, *args)
    return _compiled(traced, _code_of(function))(function, *args)


@functools.lru_cache(maxsize=_KEPT)
def _compiled(traced: Callable[..., Any], code: Hashable) -> Compiled[..., Any]:
    """One for each `code`, so that unrelated calls do not count as one function's recompiling."""
    return Compiled(traced)


def _code_of(function: Any) -> Hashable:
    """The same for a lambda that is made anew for each call."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    name: Any = getattr(function, "__name__", type(function))
    return getattr(function, "__code__", None) or name
