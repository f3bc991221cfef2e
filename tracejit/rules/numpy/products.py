"""Products of arrays. All of them name their axes with labels, and meet in `multiply_labelled`."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.ops.shapes import broadcast_shapes
from tracejit.tracing.array import as_array, call, deliver, rule, static, to_value, wrap
from tracejit.tracing.array.coercion import result_type, supported
from tracejit.tracing.array.layout import derived_strides, memory_order
from tracejit.tracing.array.lengths import matched, mismatch, same_value
from tracejit.tracing.array.masks import MaskedTracer, lengths_of, padded, restricted
from tracejit.tracing.array.probing import laid_out_as
from tracejit.tracing.array.tracer import ArrayTracer


class Labelled(NamedTuple):
    """A value with a distinct label for each axis. An axis of length one broadcasts."""

    value: Value
    labels: tuple[int, ...]

    @property
    def lengths(self) -> dict[int, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def summed(self, kept: Sequence[int]) -> "Labelled":
        """The sum over the labels that are not `kept`."""
        axes = [k for k, label in enumerate(self.labels) if label not in kept]
        value = ops.reduce("bitwise_or" if self.value.dtype == BOOL else "add", self.value, axes)
        return Labelled(value, tuple(label for label in self.labels if label in kept))

    def arranged(self, labels: Sequence[int]) -> Value:
        """The value with its axes in the order of `labels`, and length one for those it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return ops.reshape(
            ops.transpose(self.value, order), [self.lengths.get(k, 1) for k in labels]
        )

    def without_broadcasts(self, other: "Labelled") -> "Labelled":
        """The value without its axes of length one that are of another length in `other`."""
        kept = {k: n for k, n in self.lengths.items() if n != 1 or other.lengths.get(k, 1) == 1}
        return Labelled(ops.reshape(self.value, list(kept.values())), tuple(kept))


def multiply_labelled(a: Labelled, b: Labelled, result: Sequence[int]) -> Value:
    """The product, summed over the labels that `result` lacks."""
    a, b = a.without_broadcasts(b), b.without_broadcasts(a)
    a, b = a.summed([*b.labels, *result]), b.summed([*a.labels, *result])
    if set(a.labels) <= set(result):
        return ops.apply("multiply", a.arranged(result), b.arranged(result))
    if a.value.dtype != BOOL:
        return ops.contract(*a, *b, result)
    left, right = ops.convert(a.value, INDEX), ops.convert(b.value, INDEX)
    return ops.convert(ops.contract(left, a.labels, right, b.labels, result), BOOL)


def _product(
    a: ArrayTracer,
    left: Sequence[int],
    b: ArrayTracer,
    right: Sequence[int],
    result: Sequence[int],
    dtype: Any = None,
) -> Any:
    """Summed axes have negative labels, and must have equal lengths."""
    dtype = result_type(a, b) if dtype is None else supported(dtype)
    if lengths_of(a) or lengths_of(b):
        summed = {label for label in left if label < 0}
        factors, lengths = padded_factors([a, b], [left, right], dtype, summed)
        product = _product(factors[0], left, factors[1], right, result, dtype)
        return restricted(product, {k: lengths[x] for k, x in enumerate(result) if x in lengths})
    if type(a) is MaskedTracer and type(b) is MaskedTracer:
        if left[a.axis] == right[b.axis] < 0 and same_value(a.mask, b.mask):
            return _product(_zeroed(a), left, _zeroed(b), right, result, dtype)
    elif type(a) is MaskedTracer and result and left[a.axis] == result[0] not in right:
        return MaskedTracer(_product(_zeroed(a), left, b, right, result, dtype), a.mask)
    x, y = Labelled(to_value(a, dtype), tuple(left)), Labelled(to_value(b, dtype), tuple(right))
    for label in set(left) & set(right):
        m, n = x.lengths[label], y.lengths[label]
        if label >= 0:
            broadcast_shapes((m,), (n,))
        elif m != n:
            raise ValueError(
                f"shapes {a.shape} and {b.shape} not aligned: "
                f"{m} (dim {left.index(label)}) != {n} (dim {right.index(label)})"
            )
    return wrap(multiply_labelled(x, y, result))


def padded_factors(
    arrays: Sequence[ArrayTracer], labels: Sequence[Sequence[int]], dtype: Any, exact: Set[int]
) -> tuple[list[ArrayTracer], dict[int, Value]]:
    """Arrays of static shape that have the same product, and the labels' run-time lengths."""
    parts = [padded(x, dtype) for x in arrays]
    values, lengths = matched(parts, labels, mismatch("shapes not aligned:", parts), exact)
    return [ArrayTracer(value, x.layout) for value, x in zip(values, arrays, strict=True)], lengths


def _zeroed(x: MaskedTracer) -> ArrayTracer:
    """A NaN in a row that is left out must reach neither a sum nor a derivative."""
    return ArrayTracer(x.filled(0))


def _stacked_product(
    name: str,
    a: Any,
    b: Any,
    cores: tuple[Sequence[int], Sequence[int]],
    out: Any,
    dtype: Any,
    casting: Any,
) -> Any:
    """A generalised ufunc: the last axes have the labels `cores`, and the others broadcast."""
    ranks = [x.ndim - len(core) for x, core in zip((a, b), cores, strict=True)]
    if min(ranks) < 0:
        raise ValueError(f"{name}: an operand does not have enough dimensions")
    if dtype is not None and not all(np.can_cast(x.dtype, dtype, casting) for x in (a, b)):
        raise TypeError(
            f"Cannot cast the operands of {name} to {np.dtype(dtype)!r} by the rule '{casting}'"
        )
    batch = list(range(2, 2 + max(ranks)))
    left, right = (
        [*batch[len(batch) - rank :], *core] for rank, core in zip(ranks, cores, strict=True)
    )
    result = batch + [label for core in cores for label in core if label >= 0]
    product = _product(a, left, b, right, result, dtype)
    if len(batch) > 1 and type(product) is ArrayTracer:
        stacks = [
            (x.shape[:n], x.layout and x.layout[:n]) for x, n in zip((a, b), ranks, strict=True)
        ]
        order = [*memory_order(len(batch), stacks), *range(len(batch), product.ndim)]
        product.layout = derived_strides(product.shape, order, stacks)
    return deliver(product, out, casting)


@rule(np.matmul)
def matmul(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    a, b = as_array(x1), as_array(x2)
    cores = [0, -1] if a.ndim > 1 else [-1], [-1, 1] if b.ndim > 1 else [-1]
    return _stacked_product("matmul", a, b, cores, out, dtype, casting)


@rule(np.vecdot)
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = -1,
    keepdims: Any = False,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    a, b = (call(np.moveaxis, x, axis, -1) for x in (x1, x2))
    result = _stacked_product("vecdot", a.conj(), b, ([-1], [-1]), None, dtype, casting)
    return deliver(np.expand_dims(result, axis) if keepdims else result, out, casting)


@rule(np.matvec)
def _matvec(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    return _stacked_product(
        "matvec", as_array(x1), as_array(x2), ([0, -1], [-1]), out, dtype, casting
    )


@rule(np.vecmat)
def _vecmat(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    return _stacked_product(
        "vecmat", as_array(x1).conj(), as_array(x2), ([-1], [-1, 1]), out, dtype, casting
    )


def _summed_over(
    a: ArrayTracer, first: Sequence[int], b: ArrayTracer, second: Sequence[int]
) -> Any:
    left = [-1 - first.index(k) if k in first else k for k in range(a.ndim)]
    right = [-1 - second.index(k) if k in second else a.ndim + k for k in range(b.ndim)]
    return _product(a, left, b, right, [label for label in left + right if label >= 0])


@rule(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return deliver(laid_out_as(np.dot, a * b, [a, b], {}), out, "no")
    return deliver(_summed_over(a, [a.ndim - 1], b, [max(b.ndim - 2, 0)]), out, "no")


@rule(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return laid_out_as(np.inner, a * b, [a, b], {})
    return _summed_over(a, [a.ndim - 1], b, [b.ndim - 1])


@rule(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    a, b = as_array(a).conj(), as_array(b)
    if a.ndim != b.ndim or (a.ndim > 1 and a.shape != b.shape):
        a, b = a.ravel(), b.ravel()
    return _summed_over(a, range(a.ndim), b, range(b.ndim))


@rule(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return call(np.multiply, as_array(a).ravel()[:, None], as_array(b).ravel(), out=out)


@rule(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = as_array(a), as_array(b), static(axes)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if len(first) != len(second):
        raise ValueError("shape-mismatch for sum")
    return as_array(_summed_over(a, first, b, second))
