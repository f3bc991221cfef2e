"""NumPy's elementwise ufuncs, and `where` and `clip`. Most are one scalar function of the IR."""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.linalg.lengths import square
from tracejit.ops.primitive import BOOL
from tracejit.ops.reductions import identity
from tracejit.ops.shapes import uniform_value
from tracejit.tracing.array import call, deliver, promote, rule, to_value, ufunc_rule
from tracejit.tracing.array.coercion import operand, result_type
from tracejit.tracing.array.masks import keeps_masks
from tracejit.tracing.array.tracer import ArrayTracer, NumberTracer, ScalarTracer
from tracejit.tracing.array.ufuncs import COMPARISONS, Compute, elementwise_result, strides_for

_ABSENT: Any = object()


def _comparison(name: str) -> Compute:
    def compare(x: Value, y: Value) -> Value:
        if x.dtype == y.dtype:
            return ops.apply(name, x, y)
        # NumPy compares int64 with uint64 exactly. Floats do too, where the signs differ.
        negative = ops.apply("less", x if x.dtype.kind == "i" else y, 0)
        by_sign, exact = (
            ops.apply(name, ops.convert(x, dtype), ops.convert(y, dtype))
            for dtype in (np.float64, np.uint64)
        )
        return ops.apply("where", negative, by_sign, exact)

    return compare


def _power(x: Value, y: Value) -> Value:
    known = uniform_value(y)
    if y.dtype.kind == "i" and x.size and (known is None or known < 0):
        message = "Integers to negative integer powers are not allowed."
        ops.check(ops.apply("less_equal", 0, y), ValueError, message)
    if known == 2 and not y.shape:
        return square(x)
    return ops.apply("power", x, y)


def _skipping_nan(name: str, extreme: str) -> Compute:
    def compute(x: Value, y: Value) -> Value:
        if x.dtype.kind != "c":
            return ops.apply(name, x, y)
        result = ops.apply("where", ops.apply("isnan", x), y, ops.apply(extreme, x, y))
        return ops.apply("where", ops.apply("isnan", y), x, result)

    return compute


def _modf(x: Value) -> tuple[Value, Value]:
    whole = ops.apply("trunc", x)
    rest = ops.apply("where", ops.apply("isinf", x), 0, ops.apply("subtract", x, whole))
    return ops.apply(
        "where",
        ops.apply("equal", rest, 0),
        ops.apply("multiply", 0, ops.apply("copysign", 1, x)),
        rest,
    ), whole


_COMPOSED: dict[np.ufunc, Compute] = {
    np.divmod: lambda x, y: (ops.apply("floor_divide", x, y), ops.apply("remainder", x, y)),
    np.float_power: _power,
    np.fmax: _skipping_nan("fmax", "maximum"),
    np.fmin: _skipping_nan("fmin", "minimum"),
    np.frexp: lambda x: (ops.apply("frexp_mantissa", x), ops.apply("frexp_exponent", x)),
    np.ldexp: lambda x, n: ops.apply("ldexp", x, ops.convert(n, x.dtype)),
    np.modf: _modf,
    np.power: _power,
    np.square: square,
    **{ufunc: _comparison(ufunc.__name__) for ufunc in COMPARISONS},
}

for _ufunc in {value for value in vars(np).values() if isinstance(value, np.ufunc)}:
    if _ufunc.signature is None and _ufunc is not np.isnat:
        ufunc_rule(_ufunc, _COMPOSED.get(_ufunc))


@rule(np.where)
@keeps_masks
def where(condition: Any, x: Any = _ABSENT, y: Any = _ABSENT, /) -> Any:
    if x is _ABSENT:
        return call(np.nonzero, condition)
    if y is _ABSENT:
        raise ValueError("either both or neither of x and y should be given")
    operands = [operand(item) for item in (condition, x, y)]
    dtype = result_type(*operands[1:])
    # Before NumPy 2.5, `where` wraps a Python int that the dtype cannot hold. A ufunc raises.
    wraps = dtype.kind in "iu" and np.lib.NumpyVersion(np.__version__) < "2.5.0"
    choices = [
        ops.convert(to_value(item), dtype) if wraps else to_value(item, dtype)
        for item in operands[1:]
    ]
    value = ops.apply("where", to_value(operands[0], BOOL), *choices)
    return ArrayTracer(value, strides_for("K", value.shape, operands))


@rule(np.clip)
def clip(
    a: Any,
    a_min: Any = _ABSENT,
    a_max: Any = _ABSENT,
    out: Any = None,
    *,
    min: Any = _ABSENT,
    max: Any = _ABSENT,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if (a_min is _ABSENT) != (a_max is _ABSENT):
        raise TypeError("clip() needs both of 'a_min' and 'a_max', or neither")
    if a_min is not _ABSENT and (min is not _ABSENT or max is not _ABSENT):
        raise ValueError("Passing `min` or `max` with `a_min` and `a_max` is forbidden.")
    bounds = (min, max) if a_min is _ABSENT else (a_min, a_max)
    low, high = (None if bound is _ABSENT else bound for bound in bounds)
    return _clip_method(a, low, high, out, dtype=dtype, casting=casting)


@rule(np.ndarray.clip)
def _clip_method(
    a: Any,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    a = a if isinstance(a, ArrayTracer) else call(np.asarray, a)
    return deliver(_clipped(a if dtype is None else a.astype(dtype), min, max), out, casting)


@keeps_masks
def _clipped(a: Any, low: Any, high: Any) -> Any:
    bounds = [
        None if bound is None else _within_dtype(operand(bound), a.dtype, end)
        for bound, end in ((low, "maximum"), (high, "minimum"))
    ]
    given = [bound for bound in bounds if bound is not None]
    dtype = result_type(a, *given)
    if dtype.kind == "c":
        a = a.astype(dtype) if low is None else call(np.maximum, a.astype(dtype), low)
        return a if high is None else call(np.minimum, a, high)
    filled = [
        identity(end, dtype) if bound is None else bound
        for bound, end in zip(bounds, ("maximum", "minimum"), strict=True)
    ]
    return elementwise_result(ops.apply("clip", *promote(a, *filled)), [a, *given])


def _within_dtype(bound: Any, dtype: np.dtype[Any], combine: str) -> Any:
    """A Python int beyond the end of an integer dtype bounds nothing, and is no error."""
    if dtype.kind not in "iu" or bound.__class__ is not int:
        return bound
    limit = min(int(identity(combine, dtype)), 2**63 - 1)
    if type(bound) is int:
        return (
            None
            if (bound <= limit if combine == "maximum" else bound >= np.iinfo(dtype).max)
            else bound
        )
    return NumberTracer(call(getattr(np, combine), ScalarTracer(to_value(bound)), limit).value)
