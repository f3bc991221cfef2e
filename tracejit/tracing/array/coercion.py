"""From whatever a NumPy function accepts to IR values, with NumPy 2's promotion and its errors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.ops.checks import escaped
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.ops.shapes import Constant
from tracejit.tracing.array import unions
from tracejit.tracing.array.layout import layout_of
from tracejit.tracing.array.protocol import PYTHON_NUMBERS
from tracejit.tracing.array.tracer import (
    PYTHON_TYPES,
    ArrayTracer,
    NumberTracer,
    ScalarTracer,
    Tracer,
    is_python_number,
)
from tracejit.tracing.array.unions import UnionTracer
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace

_DTYPES = frozenset(map(np.dtype, DTYPE_CODES))

# These make an array of a list before all else, as every ufunc does.
_ON_ARRAYS = frozenset(
    {"array", "asanyarray", "asarray", "ascontiguousarray", "fromiter", "ravel", "reshape"}
    | {"all", "amax", "amin", "any", "argmax", "argmin", "max", "min", "ptp", "sort"}
    | {"average", "mean", "median", "percentile", "prod", "quantile", "std", "sum", "var"}
    | {"nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar", "clip", "where"}
    | {"cumprod", "cumsum", "diff", "interp", "trapezoid", "cov", "corrcoef", "transpose"}
    | {"dot", "inner", "norm", "outer", "vdot", "logsumexp", "softmax", "shape", "size"}
)


class LongList:
    """A list that can give itself as an array, with no look at each item."""

    def argument_of(self, function: Any) -> Any:
        """What the rule of a library's function, which only reads it, is given in its place."""
        raise NotImplementedError

    def for_conversion(self, dtype: DTypeLike | None) -> Any:
        """What `np.array` converts to this dtype in its place."""
        return self.argument_of(np.array)


def takes_array(function: Any) -> bool:
    return isinstance(function, np.ufunc) or getattr(function, "__name__", "") in _ON_ARRAYS


def supported(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype` in the machine's byte order. Refuses the ones that compiled code lacks."""
    found = np.dtype(dtype)
    if found not in _DTYPES and (found := found.newbyteorder("=")) not in _DTYPES:
        refuse(
            f"needs an array of dtype {found.name}, which tracejit does not support",
            "Use bool, integers, float32, float64, complex64 or complex128.",
        )
    return found


def to_value(x: Any, dtype: DTypeLike | None = None) -> Value:
    """The contents of `np.array(x, dtype)`."""
    if isinstance(x, LongList):
        x = x.for_conversion(dtype)
    if type(x) is UnionTracer and dtype is not None:
        is_real = x.wide.dtype.kind != "c" or np.dtype(dtype).kind == "c"
        x = x.widened() if is_real or unions.shares_dtype() else x.settled()
    if isinstance(x, Tracer):
        value = x.value
        if dtype is None or value.dtype == dtype:
            return value
        dtype = supported(dtype)
        if type(x) is NumberTracer:
            _check_number_fits(value, dtype)
        return ops.convert(value, dtype)
    if type(x) in PYTHON_NUMBERS:
        return _number(x, repr(x), None if dtype is None else np.dtype(dtype))()
    if _is_sequence(x) and (tracers_and_numbers := _leaves(x)) and _has_tracer(tracers_and_numbers):
        return _stack(x, supported(_common_dtype(tracers_and_numbers) if dtype is None else dtype))
    if isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap):
        refuse(
            f"computes with a {x.__class__.__name__}, whose operators differ from an array's",
            "Convert it first, with np.asarray or its `filled` method.",
        )
    array = np.asarray(x, dtype)
    return ops.constant(array, supported(array.dtype))


def stored_value(x: Any, dtype: np.dtype[Any]) -> Value:
    """`to_value` for an assignment, where a NumPy scalar must fit a signed dtype as an int must."""
    if dtype.kind == "i" and isinstance(x, np.integer | np.floating):
        x = unions.widened(x)
        if not isinstance(x, Tracer):
            return ops.constant(np.array([x], dtype)[0])
        _check_number_fits(x.value, dtype)
    return to_value(x, dtype)


def as_array(x: Any, dtype: DTypeLike | None = None) -> ArrayTracer:
    """`np.asarray`: `x` itself where it is a traced array of that dtype."""
    if isinstance(x, ArrayTracer) and (dtype is None or x.dtype == dtype):
        return x
    value = to_value(x, dtype)
    if type(x) is np.ndarray and x.dtype == value.dtype:
        return ArrayTracer(value, layout_of(x))
    return ArrayTracer(value)


def operand(x: Any) -> Any:
    """A tracer, or else a real number, which can still become a constant of any dtype."""
    return x if isinstance(x, (Tracer, np.number)) or type(x) in PYTHON_NUMBERS else as_array(x)


def result_type(*operands: Any) -> np.dtype[Any]:
    """The common dtype of tracers, arrays, lists and numbers. Python numbers are weak."""
    if UnionTracer in map(type, operands):
        low, high = (result_type(*end) for end in unions.extremes(operands))
        is_wide = low.type in unions.TAGS and high.type in unions.TAGS
        if low == high or (is_wide and unions.shares_dtype()):
            return high
        operands = tuple(map(unions.settled, operands))
    examples = [
        (PYTHON_TYPES[x.dtype.kind]() if type(x) is NumberTracer else x)
        if is_python_number(x)
        else x.dtype
        for x in map(operand, operands)
    ]
    return supported(np.result_type(*examples))


def promote(*operands: Any) -> list[Value]:
    """The values of `operands`, all in their common dtype."""
    operands = tuple(map(operand, operands))
    dtype = result_type(*operands)
    return [to_value(x, dtype) for x in operands]


def static(x: Any) -> Any:
    """An argument that shapes the graph, such as an axis, with each tracer in it made concrete."""
    if isinstance(x, Tracer):
        return x.concrete()
    if isinstance(x, list | tuple):
        return [static(item) for item in x] if isinstance(x, list) else tuple(map(static, x))
    return x


def require(holds: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error` at run time unless all of `holds`, which may be traced or real, is true."""
    ops.check(to_value(holds), error, escaped(message))


def stand_in(x: Any) -> Array:
    """Real zeros of the shape and dtype of `x`, in no memory: for NumPy to check arguments on."""
    return np.broadcast_to(x.dtype.type(0), x.shape)


def examples(x: Any) -> Any:
    """`x` with a real array or number of the same type in the place of each tracer."""
    if isinstance(x, Tracer):
        return x.example()
    return [examples(item) for item in x] if isinstance(x, list | tuple) else x


def destination(x: Any) -> ArrayTracer:
    """`x`, which is about to be written to."""
    if isinstance(x, ArrayTracer):
        return x
    if not isinstance(x, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    refuse(
        "writes a traced value into an array that tracejit does not follow",
        "Make the array in the traced function, with np.array or np.zeros, or pass it in.",
    )


def fitted(value: Value, shape: Shape) -> Value:
    """`value` broadcast for an assignment, which may also drop leading axes of length one."""
    if value.shape == shape:
        return value
    extra = max(value.ndim - len(shape), 0)
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.shape[:extra] != (1,) * extra or any(m not in (1, n) for m, n in pairs):
        given, wanted = (str(s).replace(" ", "") for s in (value.shape, shape))
        raise ValueError(f"could not broadcast input array from shape {given} into shape {wanted}")
    return ops.broadcast(ops.reshape(value, value.shape[extra:]), shape)


def deliver(result: Any, out: Any, casting: Any = "same_kind") -> Any:
    """`result`, or `out` with the result written to it if there is one."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    out = destination(out)
    if result.shape != out.shape:
        raise ValueError(f"output array has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot cast {result.dtype!r} to {out.dtype!r} by the rule '{casting}'")
    out.write(to_value(result, out.dtype))
    return out


@functools.lru_cache(maxsize=4096, typed=True)
def _number(x: complex, spelling: str, dtype: np.dtype[Any] | None) -> Constant:
    """`spelling` keeps 0.0 and -0.0 apart in the cache."""
    with np.errstate(over="ignore"):
        array = np.array(x, dtype)
    array = array.astype(supported(array.dtype))
    array.flags.writeable = False
    return Constant(array)


def check_not_nan(value: Value) -> None:
    """Raise where Python cannot make an int of a float, however wide."""
    ops.check(ops.apply("equal", value, value), ValueError, "cannot convert float NaN to integer")


def _check_number_fits(value: Value, dtype: np.dtype[Any]) -> None:
    """Raise where NumPy refuses to convert a Python number."""
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(f"cannot convert a Python complex to {dtype.name}")
    if dtype.kind not in "iu" or np.can_cast(value.dtype, dtype):
        return
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if value.dtype.kind == "f":
        check_not_nan(value)
        value = ops.apply("trunc", ops.convert(value, np.float64))
        below = ops.apply("less", value, float(high + 1))
    else:
        own = np.iinfo(value.dtype)
        low, below = max(low, own.min), ops.apply("less_equal", value, min(high, own.max))
    inside = ops.apply("bitwise_and", ops.apply("less_equal", low, value), below)
    ops.check(inside, OverflowError, f"Python integer {{}} out of bounds for {dtype.name}", value)


def _is_sequence(x: Any) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, str | bytes | range | memoryview)


def _leaves(x: Sequence[Any]) -> list[Any]:
    return [leaf for item in x for leaf in (_leaves(item) if _is_sequence(item) else [item])]


def _has_tracer(items: Sequence[Any]) -> bool:
    return any(isinstance(item, Tracer) for item in items)


def unified(items: Any) -> list[Any]:
    """Arrays or numbers that are about to be joined, with no union left among them."""
    items = list(items)
    if UnionTracer not in map(type, items):
        return items
    dtype = _common_dtype(_leaves(items))
    return [ScalarTracer(to_value(x, dtype)) if type(x) is UnionTracer else x for x in items]


def _common_dtype(leaves: Sequence[Any]) -> np.dtype[Any]:
    """Of the elements of a list. However many unions there are, they share one guard."""
    low, high = (
        np.result_type(*{x.dtype if isinstance(x, Tracer) else np.asarray(x).dtype for x in end})
        for end in unions.extremes(leaves)
    )
    if low == high or unions.shares_dtype():
        return high
    tags = [x.tag for x in leaves if type(x) is UnionTracer]
    tag = ops.reduce("bitwise_or", ops.concatenate([ops.reshape(x, (1,)) for x in tags], 0), [0])
    found = current_trace().concrete(ops.apply("bitwise_or", tag, unions.NUMPY))
    return np.result_type(low, unions.TYPES[int(found)])


def _stack(items: Sequence[Any], dtype: np.dtype[Any]) -> Value:
    rows = [stored_value(item, dtype) for item in items]
    if any(row.shape != rows[0].shape for row in rows):
        raise ValueError(
            "setting an array element with a sequence. "
            "The requested array has an inhomogeneous shape."
        )
    return ops.concatenate([ops.reshape(row, (1, *row.shape)) for row in rows], 0)
