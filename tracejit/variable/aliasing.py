"""Finds the results of a NumPy call that are views of its arguments, and links them to their bases.

NumPy itself decides: the call is made on blank arrays that have the Variables' strides. The answer
is kept for each outline and strides, so that a later call is a look-up.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.deferred import replace_deferred
from tracejit.api.wrappers import Function
from tracejit.ops.devices import on_host
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer
from tracejit.variable.computations import KEPT_OPERATIONS
from tracejit.variable.guarded import Result
from tracejit.variable.holder import Holder
from tracejit.variable.views import Layout, array_view

_ORDERS = frozenset("AFKafk")

# For each leaf of a result that is a view: of which argument, and where it lies relative to that.
Aliases = list[tuple[int, Layout] | None]


def link_views(call: tuple[Function, Any, Any], result: Result, leaves: Sequence[Any]) -> None:
    """`leaves` are the Variables that were made for `result`."""
    args = call[1]
    aliases: Aliases | None
    if result.aliases is not None and isinstance(args[0] if args else None, Holder):
        sources, key = [args[0]], args[0]._layout[1:]
        if (aliases := result.aliases.get(key)) is None:
            aliases = result.aliases[key] = _find(call, needs_values=False)[1]
    else:
        sources, aliases = _find(call, result.needs_values)
    for leaf, alias in zip(leaves, aliases, strict=True):
        if alias and not sources[alias[0]]._is_scalar:
            source = sources[alias[0]]
            leaf._become_view(
                source, alias[1].moved(source._view.layout.offset if source._view else 0)
            )


def with_strides(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Function:
    """`function`, told the strides of its first argument if an `order` makes them matter."""
    first = args[0] if args else None
    if not isinstance(first, Holder) or not (first._view or first._order):
        return function
    if not any(type(item) is str and item in _ORDERS for item in (*args, *kwargs.values())):
        return function
    return _strided(function, tuple(n / first.dtype.itemsize for n in first._layout.strides))


@functools.lru_cache(maxsize=KEPT_OPERATIONS)
def _strided(function: Function, strides: tuple[float, ...]) -> Function:
    return lambda x, *args, **kwargs: function(
        ArrayTracer(x.value, strides, writable=False), *args, **kwargs
    )


def _find(call: tuple[Function, Any, Any], needs_values: bool) -> tuple[list[Holder], Aliases]:
    """The Variables among the arguments, and the aliases of them."""
    sources: list[Holder] = []
    blanks: list[Any] = []

    def blank(variable: Holder) -> Any:
        if variable._is_scalar and variable.dtype.kind in "iu":
            return on_host(variable._peek())[()]  # an index, which decides where a view starts
        base = variable._base
        memory = on_host(base._peek()).copy() if needs_values else np.zeros(base.shape, base.dtype)
        memory = memory.transpose(base._order).copy() if base._order else memory
        sources.append(variable)
        blanks.append(array_view(memory, variable._layout, variable._kind))
        return blanks[-1]

    def alias(leaf: Any) -> tuple[int, Layout] | None:
        for k, array in enumerate(blanks):
            if type(leaf) is np.ndarray and np.may_share_memory(leaf, array):
                distance = leaf.ctypes.data - array.ctypes.data
                return k, Layout(distance, leaf.strides, leaf.flags.writeable)
        return None

    args, kwargs = replace_deferred(call[1:], blank)
    with np.errstate(all="ignore"):
        return sources, list(map(alias, trees.flatten(call[0](*args, **kwargs))[0]))
