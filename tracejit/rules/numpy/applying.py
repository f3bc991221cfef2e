"""The functions that call the user's own function on each element or slice.

Each call is traced, as in a Python loop.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, Tracer, as_array, call, rule, to_value
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.numbers import to_item
from tracejit.tracing.array.orders import strides_for

borrow(np.apply_along_axis, np.apply_over_axes)


@rule(np.vectorize)
class Vectorized:
    """What `np.vectorize` gives."""

    def __init__(
        self,
        pyfunc: Any = None,
        otypes: Any = None,
        doc: Any = None,
        excluded: Any = None,
        cache: Any = False,
        signature: Any = None,
    ) -> None:
        self.pyfunc, self.otypes, self.signature = pyfunc, otypes, signature
        self.excluded = set(excluded or ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:  # a decorator with options
            return Vectorized(args[0], self.otypes, None, self.excluded, False, self.signature)
        return _call_vectorized(self, *args, **kwargs)


@rule(np.vectorize.__call__)
def _call_vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    arrays = {key: as_array(x) for key, x in given.items() if key not in self.excluded}

    def apply(parts: list[Any]) -> Any:
        merged = {**given, **dict(zip(arrays, parts, strict=True))}
        return self.pyfunc(*[merged[k] for k in range(len(args))], **{k: merged[k] for k in kwargs})

    if not arrays:
        return apply([])
    return _mapped(apply, list(arrays.values()), self.signature, self.otypes)


def _mapped(
    apply: Callable[[list[Any]], Any], arrays: list[Any], signature: Any, otypes: Any
) -> Any:
    ranks = _core_ranks(signature, arrays) if signature else [0] * len(arrays)
    outer = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
    shape = np.broadcast_shapes(*outer)
    strides = None if signature else strides_for("K", shape, arrays)
    arrays = [
        np.broadcast_to(x, shape + x.shape[len(own) :])
        for x, own in zip(arrays, outer, strict=True)
    ]
    if 0 in shape:
        if not otypes or signature:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        empties = tuple(call(np.zeros, shape, dtype) for dtype in otypes)
        return empties if len(empties) > 1 else empties[0]
    results = [
        apply([x[index] if signature else to_item(x[index]) for x in arrays])
        for index in np.ndindex(shape)
    ]
    several = isinstance(results[0], tuple)
    if not otypes:
        # NumPy learns the dtypes from NumPy scalars, and then passes Python numbers.
        first = results[0] if signature else apply([x[(0,) * x.ndim] for x in arrays])
        otypes = [to_value(part).dtype for part in (first if several else [first])]
    columns = list(zip(*results, strict=True)) if several else [results]
    outputs = []
    for k, column in enumerate(columns):
        stacked = as_array(list(column), otypes[k])
        if stacked.ndim > 1 and not signature:
            raise ValueError("setting an array element with a sequence.")
        outputs.append(ArrayTracer(stacked.reshape(shape + stacked.shape[1:]).value, strides))
    return tuple(outputs) if several else outputs[0]


def _core_ranks(signature: str, arrays: list[Tracer]) -> list[int]:
    groups = [
        re.findall(r"\w+", part) for part in re.findall(r"\((.*?)\)", signature.split("->")[0])
    ]
    if len(groups) != len(arrays):
        raise TypeError(
            f"wrong number of positional arguments: expected {len(groups)}, got {len(arrays)}"
        )
    lengths: dict[str, int] = {}
    for names, x in zip(groups, arrays, strict=True):
        pairs = zip(reversed(names), reversed(x.shape), strict=False)
        if len(names) > x.ndim or any(lengths.setdefault(name, n) != n for name, n in pairs):
            raise ValueError(
                f"an argument of shape {x.shape} does not fit the signature {signature}"
            )
    return [len(names) for names in groups]
