"""`mean`, `var` and `std`. Over a boolean selection the count is a run-time value."""

import math
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.linalg.lengths import length
from tracejit.ops.primitive import INDEX
from tracejit.rules.numpy.reductions import reduce, reduced_axes
from tracejit.tracing.array import as_array, call, deliver, rule, to_value, wrap
from tracejit.tracing.array.masks import MaskedTracer, keeps_masks
from tracejit.tracing.array.tracer import ArrayTracer, Tracer
from tracejit.tracing.array.ufuncs import condition, elementwise_result


def _count(a: ArrayTracer, axes: tuple[int, ...], keepdims: Any, where: Any) -> Any:
    """How many elements each result combines."""
    if where is not True:
        chosen = wrap(ops.broadcast(condition(where), a.shape))
        return reduce(np.add, chosen, axes, INDEX, None, keepdims)
    lengths = a.lengths if type(a) is MaskedTracer else a.shape
    return math.prod(lengths[k] for k in axes)


def _divided(total: Any, count: Any) -> Any:
    """The quotient in the dtype of `total`, which NumPy's scalars give rather than raise."""
    if isinstance(count, Tracer) and total.dtype.kind in "fc":
        count = wrap(to_value(count, total.dtype))
    return call(np.divide, total, count).astype(total.dtype, copy=False)


@rule(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = as_array(a)
    if not a.ndim and axis is not None:
        np.mean(a.example(), axis)  # unlike `sum`, it takes no axis of a 0-d array
    axes = reduced_axes(axis, a.ndim)
    dtype = np.float64 if dtype is None and a.dtype.kind in "biu" else dtype
    total = reduce(np.add, a, axes, dtype, None, keepdims, where=where)
    return deliver(_divided(total, _count(a, axes, keepdims, where)), out, "unsafe")


@rule(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    a = as_array(a)
    if mean is None:
        mean = call(np.mean, a, axis, dtype, keepdims=True, where=where)
    deviation = a - mean
    squares = np.square(deviation.real)
    if deviation.dtype.kind == "c":
        squares = squares + np.square(deviation.imag)
    axes = reduced_axes(axis, a.ndim)
    total = reduce(np.add, squares, axes, dtype, None, keepdims, where=where)
    freedom = _count(a, axes, keepdims, where) - (ddof if correction is None else correction)
    freedom = np.maximum(freedom, 0) if isinstance(freedom, Tracer) else max(float(freedom), 0)
    return deliver(_divided(total, freedom), out, "unsafe")


@rule(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return deliver(root_of(var(a, axis, dtype, None, *args, **options)), out, "unsafe")


@keeps_masks
def root_of(variance: Any) -> Any:
    """A standard deviation is a length: flat where it is zero, while its square stays smooth."""
    if variance.dtype.kind == "f":
        return elementwise_result(length(variance.value), [variance])
    root = np.sqrt(variance, out=variance) if variance.ndim else np.sqrt(variance)
    return root.astype(variance.dtype, copy=False)
