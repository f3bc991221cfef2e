"""NumPy's elementwise ufuncs. Most are one scalar function of the IR."""

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Map
from tracejit.ops.linalg.lengths import multiply, square
from tracejit.ops.shapes import uniform_value
from tracejit.tracing.array import ufunc_rule
from tracejit.tracing.array.ufuncs import COMPARISONS, Compute

_PRODUCT = Map("multiply")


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


def _multiply(x: Value, y: Value) -> Value:
    """Only a square needs looking into. Any other product is emitted directly, which is quicker."""
    return multiply(x, y) if x is y else _PRODUCT(x, y)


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
    signed_zero = ops.apply("multiply", 0, ops.apply("copysign", 1, x))
    return ops.apply("where", ops.apply("equal", rest, 0), signed_zero, rest), whole


_COMPOSED: dict[np.ufunc, Compute] = {
    np.divmod: lambda x, y: (ops.apply("floor_divide", x, y), ops.apply("remainder", x, y)),
    np.float_power: _power,
    np.fmax: _skipping_nan("fmax", "maximum"),
    np.fmin: _skipping_nan("fmin", "minimum"),
    np.frexp: lambda x: (ops.apply("frexp_mantissa", x), ops.apply("frexp_exponent", x)),
    np.ldexp: lambda x, n: ops.apply("ldexp", x, ops.convert(n, x.dtype)),
    np.modf: _modf,
    np.multiply: _multiply,
    np.power: _power,
    np.square: square,
    **{ufunc: _comparison(ufunc.__name__) for ufunc in COMPARISONS},
}

for _ufunc in {value for value in vars(np).values() if isinstance(value, np.ufunc)}:
    if _ufunc.signature is None and _ufunc is not np.isnat:
        ufunc_rule(_ufunc, _COMPOSED.get(_ufunc))
