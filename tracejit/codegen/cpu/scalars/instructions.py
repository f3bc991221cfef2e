"""The scalar functions that are a few instructions, and conversions between dtypes.

Where C leaves a result undefined, it is what NumPy gives on x86-64.
"""

import operator
from collections.abc import Callable

import numpy as np

from tracejit.codegen.cpu.assembly import DType
from tracejit.codegen.cpu.scalars.flow import Body, slow_path
from tracejit.codegen.cpu.scalars.vector import Vector, exact_product, select


def convert(x: Vector, dtype: DType) -> Vector:
    source = x.dtype
    if source == dtype:
        return x
    if dtype.kind == "b":
        return x.differs(0)
    if source.kind == "f" and dtype.kind == "f":
        return x.cast("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
    if source.kind == "f":
        return _to_integer(x, dtype)
    if dtype.kind == "f":
        return x.cast("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source.kind == "b" or dtype.itemsize > source.itemsize:
        return x.cast("sext" if source.kind == "i" else "zext", dtype)
    return x.cast("trunc" if dtype.itemsize < source.itemsize else "bitcast", dtype)


def _to_integer(x: Vector, dtype: DType) -> Vector:
    """x86-64 converts to int32 or int64, and gives the lowest one for what does not fit."""
    if dtype == np.uint64:
        high = x >= 2.0**63
        lowered = convert(_to_integer(select(high, x - 2.0**63, x), np.dtype(np.int64)), dtype)
        return select(high, lowered ^ (1 << 63), lowered)
    through = np.dtype(np.int64 if dtype.itemsize == 8 or dtype == np.uint32 else np.int32)
    lowest = -(1 << (8 * through.itemsize - 1))
    return convert(select(abs(x) < -float(lowest), x.cast("fptosi", through), lowest), dtype)


def _extreme(name: str, beats: Callable[[Vector, Vector], Vector]) -> Body:
    def extreme(x: Vector, y: Vector) -> Vector:
        if x.dtype.kind != "f":
            return x.intrinsic(("s" if x.dtype.kind == "i" else "u") + name[:3], y)
        if "neon" in x.features:
            return x.intrinsic(name, y)
        # The inner choice is x86's own instruction, which gives `y` for a NaN on either side.
        # With `x` in place of the literal, LLVM would merge the two choices and lose it.
        return select(x.differs(x), np.nan, select(beats(x, y), x, y))

    return extreme


def _rounding(name: str) -> Body:
    return lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x


def _fits_shift(x: Vector, distance: Vector) -> Vector:
    return convert(distance, np.dtype(f"u{x.dtype.itemsize}")) < 8 * x.dtype.itemsize


def _right_shift(x: Vector, distance: Vector) -> Vector:
    if x.dtype.kind == "u":
        return select(_fits_shift(x, distance), x >> distance, 0)
    return x >> select(_fits_shift(x, distance), distance, 8 * x.dtype.itemsize - 1)


def _safe_divisor(y: Vector) -> Vector:
    """One in place of the divisors that can trap: zero, and -1 under the lowest integer."""
    return select(y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0), 1, y)


def _truncate_divide(x: Vector, y: Vector) -> Vector:
    quotient = select(y.equals(0), 0, x / _safe_divisor(y))
    return select(y.equals(-1), -x, quotient) if x.dtype.kind == "i" else quotient


def fmod(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        return x % _safe_divisor(y)
    if not x.has_fma:
        return x % y
    # The quotient is right or one too many, and either way the fused remainder is exact.
    size, divisor = abs(x), abs(y)
    quotient = (size / divisor).intrinsic("trunc")
    left = (-quotient).fma(divisor, size)
    usual = select(size < divisor, size, select(left < 0, left + divisor, left)).with_sign_of(x)
    inexact = (quotient >= 2.0**x.precision) & (divisor > 0)
    return slow_path(inexact, usual, "fmod.huge", operator.mod, x, y)


INSTRUCTIONS: dict[str, Body] = {
    "add": lambda x, y: x | y if x.dtype.kind == "b" else x + y,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "truncate_divide": _truncate_divide,
    "fma": Vector.fma,
    "product_error": lambda x, y: exact_product(x, y)[1],
    "where": select,
    "maximum": _extreme("maximum", operator.gt),
    "minimum": _extreme("minimum", operator.lt),
    "equal": Vector.equals,
    "not_equal": Vector.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": lambda x, distance: select(_fits_shift(x, distance), x << distance, 0),
    "right_shift": _right_shift,
    "bitwise_count": lambda x: convert(abs(x).intrinsic("ctpop"), np.dtype(np.uint8)),
    "absolute": abs,
    "copysign": Vector.with_sign_of,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "rint": _rounding("rint"),
    "to_bits": lambda x: x.cast("bitcast", f"i{x.dtype.itemsize}"),
    "from_bits": Vector.floats,
}
