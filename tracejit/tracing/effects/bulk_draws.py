"""All the draws of a loop nest, made ahead of it and in its order. This runs on each call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import ArrayType
from tracejit.ops.primitive import Array

# A generator, the name of its method, the arguments, and the keywords as pairs.
Call = tuple[Any, str, tuple[Any, ...], tuple[tuple[str, Any], ...]]

# NumPy fills an array from these one element after another, with nothing left over in between.
# Each has its number of parameters before `size`.
_ELEMENTWISE = {"random": 0, "random_sample": 0, "standard_normal": 0, "standard_exponential": 0}
_ELEMENTWISE |= {"exponential": 1, "laplace": 2, "lognormal": 2, "normal": 2, "uniform": 2}
_SHAPE_ONLY = {"rand": "random_sample", "randn": "standard_normal"}


class Repeated(NamedTuple):
    """Each part is the number of a call, or another loop."""

    passes: int
    parts: tuple[Any, ...]


def draw_all(
    generator: Any, plan: Repeated, types: Sequence[ArrayType], calls: Sequence[Call]
) -> list[Array]:
    """For each call its results, stacked. `generator` is the first call's."""
    results = [np.empty(*type) for type in types]
    streams = list(map(_stream, calls))
    if streams[0] and streams.count(streams[0]) == len(streams):
        _, method, args, options = streams[0]
        _require_sizes(calls, types)
        flat = getattr(generator, method)(*args, **dict(options), size=sum(x.size for x in results))
        _deal(flat.reshape(1, -1), plan, results)
        return results
    bound = [(getattr(owner, name), args, dict(options)) for owner, name, args, options in calls]
    columns: list[list[Any]] = [[] for _ in calls]
    for k in _in_order(plan):
        method, args, named = bound[k]
        columns[k].append(method(*args, **named))
    return [np.array(column) for column in columns]


def _stream(call: Call) -> Call | None:
    """The call without its size, if it only takes the next numbers of a stream."""
    generator, method, args, options = call
    count = 0 if method in _SHAPE_ONLY else _ELEMENTWISE.get(method)
    if count is None or not isinstance(generator, np.random.Generator | np.random.RandomState):
        return None
    if method not in _SHAPE_ONLY and len(args) > count + 1:
        return None
    options = tuple(pair for pair in options if pair[0] != "size")
    if any(np.ndim(x) for x in (*args[:count], *(x for _, x in options))):
        return None
    return generator, _SHAPE_ONLY.get(method, method), args[:count], options


def _require_sizes(calls: Sequence[Call], types: Sequence[ArrayType]) -> None:
    """A size may be an argument of the compiled function, so this is one of its guards."""
    for (_, method, args, options), type in zip(calls, types, strict=True):
        given = args if method in _SHAPE_ONLY else (*args[_ELEMENTWISE[method] :], None)[0]
        size = dict(options).get("size", given)
        if np.broadcast_shapes(() if size is None else size) != type.shape[1:]:
            raise LookupError


def _in_order(plan: Repeated) -> Iterator[int]:
    for _ in range(plan.passes):
        for part in plan.parts:
            if type(part) is int:
                yield part
            else:
                yield from _in_order(part)


def _width(part: Any, results: Sequence[Array]) -> int:
    if type(part) is int:
        return math.prod(results[part].shape[1:])
    return part.passes * sum(_width(inner, results) for inner in part.parts)


def _deal(runs: Array, plan: Repeated, results: Sequence[Array]) -> None:
    """`runs` has a row for each run of the loop."""
    rows, start = runs.reshape(len(runs) * plan.passes, runs.shape[1] // plan.passes), 0
    for part in plan.parts:
        own = rows[:, start : start + _width(part, results)]
        start += own.shape[1]
        if type(part) is int:
            results[part].reshape(own.shape)[...] = own
        else:
            _deal(own, part, results)
