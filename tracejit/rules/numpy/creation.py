"""Making arrays: from other arrays and lists, from a shape, and from a range.

Each gives a tracer even where nothing in it varies, so that traced values can be written into it.
"""

import itertools
import math
import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.primitive import DTYPE_CODES, INDEX
from tracejit.tracing.array import as_array, call, rule, static, to_value
from tracejit.tracing.array.ambiguous import view_or_copy
from tracejit.tracing.array.coercion import fitted, require, supported
from tracejit.tracing.array.keys import is_run_time_integer
from tracejit.tracing.array.layout import is_contiguous, unknown_stride
from tracejit.tracing.array.lengths import Padded, bound_of, spread, stretched_to, varies
from tracejit.tracing.array.masks import dense_of, keeps_masks, restricted
from tracejit.tracing.array.orders import is_in_order, strides_for, strides_like
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.array.tracer import ArrayTracer, ScalarTracer, Tracer
from tracejit.tracing.core.refusal import refuse


def shape_argument(shape: Any) -> Shape:
    """A length or a sequence of lengths, as ints."""
    shape = static(shape)
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def _new_shape(shape: Any) -> tuple[Shape, dict[int, Value]]:
    """The bounds of a new array, and those of its lengths that differ from pass to pass."""
    items = list(shape) if isinstance(shape, tuple | list) else [shape]
    negative, lengths = "negative dimensions are not allowed", {}
    for axis, n in enumerate(items):
        if is_run_time_integer(n) and (bound := bound_of(value := to_value(n, INDEX))):
            ops.check(ops.apply("less_equal", 0, value), ValueError, negative)
            items[axis], lengths[axis] = bound, value
    bounds = shape_argument(items if lengths else shape)
    if min(bounds, default=0) < 0:
        raise ValueError(negative)
    return bounds, lengths


def _require_host(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


@keeps_masks
def _copied(a: ArrayTracer, *, dtype: Any, order: Any) -> ArrayTracer:
    return ArrayTracer(to_value(a, dtype), strides_like(a, a.shape, order))


def _for_contiguity(a: ArrayTracer) -> ArrayTracer:
    """A prefix of a contiguous vector is contiguous, whatever its length."""
    dense = dense_of(a)
    return dense if dense is not a and a.ndim == 1 and is_contiguous(dense.shape, a.layout) else a


@rule(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
    like: Any = None,
) -> ArrayTracer:
    source = object if isinstance(object, ArrayTracer) else as_array(object, dtype)
    same_type = dtype is None or (source.dtype == dtype and not source.cell.is_byte_swapped)
    if isinstance(copy, np._CopyMode):
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    fits = same_type and not copy and is_in_order(order, _for_contiguity(source))
    if copy is False and not (fits and isinstance(object, np.ndarray)):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if same_type and not fits and not copy and (unknown := unknown_stride(source.layout)):
        strides = strides_like(source, source.shape, order)
        source, fits = view_or_copy(source, source.shape, strides, unknown), True
    result = source if fits else _copied(source, dtype=dtype, order=order or "K")
    extra = static(ndmin) - result.ndim
    return result[(None,) * extra] if extra > 0 else result


@rule(np.asarray, np.asanyarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> ArrayTracer:
    _require_host(device)
    return array(a, dtype, copy=copy, order=order)


@rule(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> ArrayTracer:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@rule(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> ArrayTracer:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@rule(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> ArrayTracer:
    return as_array(x).copy("K") if copy else as_array(x)[...]


@rule(np.ndarray)
def ndarray(
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: Any = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is not None or strides is not None:
        refuse(
            "makes an array on a buffer, or with strides",
            "Use np.frombuffer, or reshape the array.",
        )
    return call(np.empty, shape, dtype, order or "C")


@rule(np.copy)
def copy(a: Any, order: Any = "K", subok: Any = False) -> ArrayTracer:
    return array(a, order=order)


@rule(np.ndarray.copy)
def _copy_method(a: Tracer, order: Any = "C") -> Tracer:
    return a if type(a) is ScalarTracer else array(a, order=order)


@rule(np.ndarray.astype)
def _astype_method(
    a: Tracer,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Tracer:
    dtype = supported(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {a.dtype!r} to {dtype!r} by the rule '{casting}'"
        )
    if type(a) is ScalarTracer:
        return ScalarTracer(to_value(a, dtype))
    return array(a, dtype, copy=bool(copy) or None, order=order)


@rule(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Tracer:
    _require_host(device)
    return _astype_method(x if isinstance(x, Tracer) else as_array(x), dtype, copy=copy)


def _constructor(scalar_type: type) -> Rule:
    def construct(*args: Any) -> Any:
        if len(args) != 1 or not isinstance(args[0], Tracer | np.ndarray | list | tuple):
            return scalar_type(*static(args))
        result = asarray(args[0], scalar_type)
        return result if result.ndim else ScalarTracer(result.value)

    return construct


for _scalar_type in {np.dtype(code).type for code in DTYPE_CODES}:
    rule(_scalar_type)(_constructor(_scalar_type))


def _fill(x: Any, dtype: Any) -> Value:
    """A Python int must fit `dtype`, but a Python float is cast as an array is, even a NaN."""
    if x.__class__ in (float, complex) and dtype is not None and np.dtype(dtype).kind in "iu":
        x = as_array(x)
    return to_value(x, dtype)


@rule(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> ArrayTracer:
    _require_host(device)
    shape, lengths = _new_shape(shape)
    value = fitted(stretched_to(Padded(_fill(fill_value, dtype), {}), shape, lengths), shape)
    return restricted(ArrayTracer(value, strides_for(order, shape, [])), lengths)


@rule(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> ArrayTracer:
    _require_host(device)
    a = as_array(a)
    dtype = a.dtype if dtype is None else dtype
    if shape is None:
        return _filled_like(a, ArrayTracer(_fill(fill_value, dtype)), order=order)
    result = full(shape, fill_value, dtype)
    result.layout = strides_like(a, result.shape, order)
    return result


@keeps_masks
def _filled_like(a: ArrayTracer, fill: ArrayTracer, *, order: Any) -> ArrayTracer:
    return ArrayTracer(fitted(fill.value, a.shape), strides_like(a, a.shape, order))


def _filled(number: int) -> Rule:
    def create(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> ArrayTracer:
        return full(shape, number, supported(dtype), order, device=device)

    return create


def _filled_as(number: int) -> Rule:
    return lambda a, *args, **kwargs: full_like(a, number, *args, **kwargs)


rule(np.zeros, np.empty)(_filled(0))
rule(np.ones)(_filled(1))
rule(np.zeros_like, np.empty_like)(_filled_as(0))
rule(np.ones_like)(_filled_as(1))


@rule(np.eye)
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> ArrayTracer:
    _require_host(device)
    shape, lengths = _new_shape((N, N if M is None else M))
    columns = ops.apply("add", ops.iota(shape[0], 1), operator.index(k))
    value = ops.convert(ops.apply("equal", columns, ops.iota(shape[1])), supported(dtype))
    return restricted(ArrayTracer(value, strides_for(order, shape, [])), lengths)


@rule(np.identity)
def identity(n: Any, dtype: Any = None, *, like: Any = None) -> ArrayTracer:
    return eye(n, dtype=dtype)


@rule(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> ArrayTracer:
    """Only the length is guarded, so the elements have derivatives."""
    _require_host(device)
    if stop is None:
        start, stop = 0, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified.")
    start, step = 0 if start is None else start, 1 if step is None else step
    kinds = [x.dtype if isinstance(x, Tracer) else np.asarray(x).dtype for x in (start, stop, step)]
    common = supported(np.result_type(INDEX, *kinds))
    dtype = common if dtype is None else supported(dtype)
    if "c" in (common.kind, dtype.kind) or dtype.kind == "b":
        refuse(f"makes a range of {dtype}", "Make a range of real numbers, then convert it.")
    (count,), lengths = _new_shape(_steps_between(start, stop, step, common))
    value = ops.convert(ops.iota(count), dtype)
    first = to_value(start, dtype)
    if isinstance(step, Tracer) or isinstance(start, Tracer) or (start, step) != (0, 1):
        # NumPy steps by the distance between the first two elements, as they were rounded.
        second = to_value(start + step if count > 1 else start, dtype)
        distance = spread(ops.apply("subtract", second, first), (count,), lengths)
        first = spread(first, (count,), lengths)
        value = ops.apply("add", first, ops.apply("multiply", value, distance))
    return restricted(ArrayTracer(value), lengths)


def _steps_between(start: Any, stop: Any, step: Any, dtype: np.dtype[Any]) -> Any:
    """Whole numbers are divided as such, so that a bound on them gives one on the count."""
    if dtype == INDEX and type(step) is int and step and any(map(_varies, (start, stop))):
        gap = stop - start if step > 0 else start - stop
        count = gap if abs(step) == 1 else (gap + abs(step) - 1) // abs(step)
        return ScalarTracer(ops.apply("maximum", to_value(count, INDEX), 0))
    return max(operator.index(math.ceil((stop - start) / step)), 0)


def _varies(n: Any) -> bool:
    return isinstance(n, Tracer) and varies(n.value)


@rule(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> ArrayTracer:
    count = operator.index(count)
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but had only {len(items)} items.")
    wanted = np.dtype(dtype)
    result = as_array(items, wanted.base)
    if items and result.shape[1:] != wanted.shape:
        raise ValueError("setting an array element with a sequence.")
    return result.reshape(len(items), *wanted.shape)


@rule(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = asarray(a, dtype, order)
    require(np.isfinite(a), "array must not contain infs or NaNs")
    return a
