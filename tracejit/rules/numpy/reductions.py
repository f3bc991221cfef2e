"""Reductions: the methods `reduce`, `accumulate` and `outer` of ufuncs, and what is built on them.

One over an array of run-time length fills the places that do not count, so it needs no guard.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.prefixes import prefix
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.reductions import COMBINERS, identity
from tracejit.rules.numpy.shapes import one_axis
from tracejit.tracing.array import as_array, call, deliver, rule, static, to_value
from tracejit.tracing.array.coercion import stored_value, supported
from tracejit.tracing.array.layout import explicit, kept_strides
from tracejit.tracing.array.lengths import without_axes
from tracejit.tracing.array.masks import MaskedTracer, dense_of, lengths_of, restricted
from tracejit.tracing.array.registry import ABSENT, Rule
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer
from tracejit.tracing.array.ufuncs import condition
from tracejit.tracing.core.refusal import refuse

_ON_BOOLS = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_and": "bitwise_and",
    "logical_xor": "bitwise_xor",
}
# Associative and commutative, though not among the IR's combiners for some or all dtypes.
_REORDERABLE = {"logaddexp", "logaddexp2", "hypot", "gcd", "fmax", "fmin", "maximum", "minimum"}


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    axis = static(axis)
    if axis is None or (rank == 0 and axis in (0, -1)):
        return tuple(range(rank))
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(sorted(normalize_axis_tuple(axis, rank)))


def _combiner(ufunc: np.ufunc, dtype: np.dtype[Any]) -> str | None:
    name = _ON_BOOLS.get(ufunc.__name__, ufunc.__name__) if dtype == BOOL else ufunc.__name__
    return name if dtype.kind in COMBINERS.get(name, "") else None


def is_reorderable(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether the order in which it combines many elements changes nothing but the rounding."""
    return ufunc.__name__ in _REORDERABLE or _combiner(ufunc, dtype) is not None


def _working_dtype(ufunc: np.ufunc, a: ArrayTracer, dtype: Any, out: Any) -> np.dtype[Any]:
    out = out[0] if isinstance(out, tuple) else out
    dtype = out.dtype if dtype is None and out is not None else dtype
    return supported(ufunc.reduce(np.ones(1, a.dtype), dtype=dtype, keepdims=True).dtype)


def _result(value: Value, a: ArrayTracer, axes: Sequence[int], keepdims: Any) -> Any:
    """`value`, which lacks `axes`, with the shape and the memory order that NumPy gives it."""
    steps = explicit(a.shape, a.layout)
    if keepdims:
        value = ops.reshape(value, [1 if k in axes else n for k, n in enumerate(a.shape)])
    else:
        steps = tuple(step for k, step in enumerate(steps) if k not in axes)
    if not value.shape:
        return ScalarTracer(value)
    return ArrayTracer(value, a.layout and kept_strides(value.shape, [(value.shape, steps)]))


@rule(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    a = as_array(array)
    axes, dtype = reduced_axes(axis, a.ndim), _working_dtype(ufunc, a, dtype, out)
    name, started = _combiner(ufunc, dtype), initial is not ABSENT and initial is not None
    needs_elements = not started and (ufunc.identity is None or initial is None)
    empty = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
    kept = None if where is True else condition(where)
    if kept is not None and needs_elements:
        raise ValueError(
            f"reduction operation '{ufunc.__name__}' needs 'initial' to use a where mask"
        )
    if type(a) is MaskedTracer and name and kept is None:
        for axis in set(axes).intersection(a.kept) if needs_elements else ():
            ops.check((a.lengths[axis] > 0).value, ValueError, empty)
        dense = ArrayTracer(a.filled(identity(name, dtype), axes, dtype), a.dense.layout)
        rows = reduce(ufunc, dense, axes, dtype, None, keepdims, initial)
        return deliver(restricted(rows, without_axes(a.kept, axes, keepdims)), out, "unsafe")
    if needs_elements and any(a.shape[k] == 0 for k in axes):
        raise ValueError(empty)
    value = to_value(a, dtype)
    start = stored_value(initial, dtype) if started else None
    if name is None:
        value = _fold(ufunc, value, axes, start, kept)
    else:
        if kept is not None:
            value = ops.apply("where", ops.broadcast(kept, a.shape), value, identity(name, dtype))
        value = ops.reduce(name, value, axes)
        value = value if start is None else ops.apply(name, start, value)
    return deliver(_result(value, a, axes, keepdims), out, "unsafe")


def _fold(
    ufunc: np.ufunc, x: Value, axes: Sequence[int], start: Value | None, kept: Value | None
) -> Value:
    """A reduction by any ufunc: by halves where the order is free, or else one row at a time."""
    reorderable = is_reorderable(ufunc, x.dtype)
    if len(axes) > 1 and not reorderable:
        raise ValueError(
            f"reduction operation '{ufunc.__name__}' is not reorderable: give it one axis"
        )
    neutral = None if ufunc.identity is None else to_value(ufunc.identity, x.dtype)
    if kept is not None:
        filler = neutral or start
        if not reorderable or filler is None:
            refuse(f"gives {ufunc.__name__}.reduce a mask", "Select the elements first.")
        x = ops.apply("where", ops.broadcast(kept, x.shape), x, filler)
    others = [k for k in range(x.ndim) if k not in axes]
    shape = tuple(x.shape[k] for k in others)
    x = ops.reshape(
        ops.transpose(x, [*axes, *others]), (math.prod(x.shape[k] for k in axes), *shape)
    )
    if first := start or neutral:
        x = ops.concatenate([ops.broadcast(first, (1, *shape)), x], 0)
    rows: Any = ArrayTracer(x)
    if not reorderable:
        return to_value(functools.reduce(ufunc, rows), x.dtype)
    while len(rows) > 1:
        half = len(rows) // 2
        rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return to_value(rows[0])


@rule(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = as_array(array)
    axes, dtype = reduced_axes(axis, a.ndim), _working_dtype(ufunc, a, dtype, out)
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if len(axes) != 1:
        raise ValueError("accumulate does not allow multiple axes")
    name = _combiner(ufunc, dtype)
    if name and (lengths := lengths_of(a)):
        dense = ArrayTracer(a.filled(identity(name, dtype), None, dtype), a.dense.layout)
        return deliver(restricted(accumulate(ufunc, dense, axis, dtype), lengths), out, "unsafe")
    value = to_value(a, dtype)
    if name:
        value = ops.cumulative(name, value, axes[0])
    elif value.size:
        rows: Any = ArrayTracer(ops.move_axis(value, axes[0], 0))
        if is_reorderable(ufunc, dtype):
            for distance in (2**k for k in range((len(rows) - 1).bit_length())):
                rows = np.concatenate([rows[:distance], ufunc(rows[:-distance], rows[distance:])])
        else:
            rows = list(itertools.accumulate(rows, ufunc))
        value = ops.move_axis(to_value(rows, dtype), 0, axes[0])
    return deliver(_result(value, a, (), False), out, "unsafe")


@rule(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    a, b = as_array(a), as_array(b)
    return call(ufunc, a[(..., *[None] * b.ndim)], b, **options)


def _total(ufunc: np.ufunc) -> Rule:
    def composite(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return composite


def _extreme(ufunc: np.ufunc) -> Rule:
    def composite(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return composite


def _truth(ufunc: np.ufunc) -> Rule:
    def composite(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, ABSENT, where)

    return composite


def _place_of(ufunc: np.ufunc) -> Rule:
    def composite(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        a = as_array(a)
        x, along = one_axis(a, axis)
        size, lengths = dense_of(x).shape[along], lengths_of(x)
        empty = f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence"
        if not size:
            raise ValueError(empty)
        if along in lengths:
            ops.check(ops.apply("less", 0, lengths[along]), ValueError, empty)
        found = x == reduce(ufunc, x, along, keepdims=True)
        if x.dtype.kind in "fc":
            found = found | (x != x)
        numbers = ops.iota(size, x.ndim - 1 - along)
        places = ops.apply("where", dense_of(found).value, numbers, size - 1)
        axes = range(a.ndim) if axis is None else [along]
        first = ops.reduce("minimum", prefix(places, lengths, identity("minimum", INDEX)), [along])
        result = _result(first, ArrayTracer(dense_of(a).value), axes, keepdims)
        return deliver(restricted(result, without_axes(lengths, [along], keepdims)), out)

    return composite


rule(np.sum)(_total(np.add))
rule(np.prod)(_total(np.multiply))
rule(np.max, np.amax)(_extreme(np.maximum))
rule(np.min, np.amin)(_extreme(np.minimum))
rule(np.any)(_truth(np.logical_or))
rule(np.all)(_truth(np.logical_and))
rule(np.argmax)(_place_of(np.maximum))
rule(np.argmin)(_place_of(np.minimum))
