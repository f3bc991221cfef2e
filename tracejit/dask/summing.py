"""A call sends the pickled function and its small arguments to the chunks, and sums what they give.

The order of the sum is fixed, so the result does not depend on which worker ran what.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any, Unpack

from tracejit.api import gradients
from tracejit.api.argnums import Argnums, checked_argnums
from tracejit.api.compiled import Options
from tracejit.api.wrappers import Function, positional_names
from tracejit.dask.placement import Placement
from tracejit.dask.shipping import call_with_chunks, pack_arguments, pack_code
from tracejit.dispatch.recompiling import MAX_PATHS
from tracejit.tracing import trees
from tracejit.tracing.core.refusal import user_source, warn_of_slowness

_FAN_IN = 8  # results that one task adds up


def value_and_grad(
    function: Function, argnums: Argnums = 0, **options: Unpack[Options]
) -> Function:
    """The sum of `function` over the row chunks of its Dask array arguments, and its gradient.

    Every chunk gets the other arguments whole. The results are NumPy's.
    """
    try:
        import dask.array  # noqa: F401
    except ImportError as error:
        raise ImportError("tracejit.dask needs Dask: pip install 'tracejit[dask]'") from error
    if "has_aux" in options:
        raise TypeError("unexpected keyword argument 'has_aux'")
    return _OverChunks(function, checked_argnums(argnums), options)


class _OverChunks:
    def __init__(self, function: Function, argnums: Argnums, options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._compiled = gradients.value_and_grad(function, argnums, **options)
        self._argnums, self._names = argnums, positional_names(function)
        self._placement = Placement()
        self._last_code, self._versions = hash(b""), 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import dask

        # Workers give bare leaves, since a class that came back by value would be defined anew.
        structure = trees.flatten((0.0, self._differentiated(args, kwargs)))[1]
        rest, arrays = pack_arguments((args, kwargs))
        # One task holds each of these, so that it is sent once however many chunks there are.
        code, shared = dask.delayed(self._code()), dask.delayed(rest)
        evaluate, add = dask.delayed(_evaluate), dask.delayed(_add)
        parts = [evaluate(code, shared, *chunks) for chunks in self._placement.rows_of(arrays)]
        while len(parts) > 1:
            parts = [add(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
        return structure.build(_add(parts[0].compute(optimize_graph=False)))

    def __repr__(self) -> str:
        return f"<sum over chunks of {self._compiled!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placement": Placement(), "__wrapped__": self._compiled}

    def _differentiated(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The arguments, in the structure of the gradient."""

        def argument(number: int) -> Any:
            name = self._names[number] if 0 <= number < len(self._names) else ""
            found = args[number] if -len(args) <= number < len(args) else kwargs.get(name)
            if pack_arguments(found)[1]:
                raise TypeError(
                    f"argument {number} is differentiated, so it cannot be a Dask array. "
                    "Pass the parameters as NumPy arrays, and set argnums to their position."
                )
            return found

        numbers = self._argnums
        return argument(numbers) if isinstance(numbers, int) else tuple(map(argument, numbers))

    def _code(self) -> bytes:
        code = pack_code(self._compiled)
        if hash(code) != self._last_code:
            self._last_code, self._versions = hash(code), self._versions + 1
            if self._versions == MAX_PATHS:
                warn_of_slowness(
                    "calls a function whose captured values keep changing, so each worker compiles"
                    " it again",
                    "Pass what changes as an argument.",
                    user_source(),
                )
        return code


def _evaluate(code: bytes, rest: bytes, leader: Any, others: Sequence[Any] = ()) -> list[Any]:
    return trees.flatten(call_with_chunks(code, rest, [leader, *others]))[0]


def _add(*results: Sequence[Any]) -> list[Any]:
    """The sum, leaf by leaf, in arrays of its own."""
    return [_total(*terms) for terms in zip(*results, strict=True)]


def _total(first: Any, *others: Any) -> Any:
    total = copy.copy(first)
    for term in others:
        total += term
    return total
