"""Rounding, and the functions that look at how a float is stored."""

from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import unchanged, where

_EXPONENT = np.dtype(np.int32)


def _integer_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"i{dtype.itemsize}")


def _float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{dtype.itemsize}")


def _evaluate_ldexp(x: Array, exponent: Array) -> Array:
    return np.ldexp(x, np.clip(exponent, -9999, 9999).astype(_EXPONENT))


def _ldexp(x: Term, exponent: Term) -> Term:
    """In three steps, of which only the last can round."""
    info, integer = np.finfo(x.dtype), _integer_dtype(x.dtype)
    highest, lowest = info.maxexp - 1, info.minexp

    def power_of_two(n: Term) -> Term:
        return call("from_bits", (n + highest) << info.nmant)

    n = call("clip", exponent, -9999, 9999).astype(integer)
    for _ in range(2):
        step = where(n > highest, highest, where(n < lowest, lowest + info.nmant + 1, n.like(0)))
        x, n = x * power_of_two(step), n - step
    return x * power_of_two(call("clip", n, lowest, highest))


def _exponent(x: Term) -> Term:
    info = np.finfo(x.dtype)
    subnormal = abs(x) < float(info.tiny)
    field = call("to_bits", abs(where(subnormal, x * 2.0**64, x))) >> info.nmant
    exponent = where(subnormal, field - 64, field) - (info.maxexp - 2)
    return where(x.differs(0) & call("isfinite", x), exponent, 0).astype(_EXPONENT)


def _normalised(t: Term, x: Term, *_: Term) -> Term:
    return call("ldexp", t, -call("frexp_exponent", x).astype(x.dtype))


def _next_after(x: Term, y: Term) -> Term:
    bits = call("to_bits", x)
    moved = call("from_bits", where((x < y).equals(x > 0), bits + 1, bits - 1))
    smallest = call("copysign", float(np.finfo(x.dtype).smallest_subnormal), y)
    result = where(x.equals(y), y, where(x.equals(0), smallest, moved))
    return where(call("isnan", x) | call("isnan", y), np.nan, result)


def _evaluate_product_error(x: Array, y: Array) -> Array:
    """Dekker's product, from halves that are short enough to multiply without rounding."""
    mask = -(1 << (np.finfo(x.dtype).nmant // 2 + 1))
    a, c = ((z.view(_integer_dtype(z.dtype)) & mask).view(z.dtype) for z in (x, y))
    b, d = x - a, y - c
    return (((a * c - x * y) + a * d) + b * c) + b * d


def _spacing(x: Term) -> Term:
    return call("nextafter", x, where(x < 0, -np.inf, x.like(np.inf))) - x


define("floor", 1, "biuf")
define("ceil", 1, "biuf")
define("trunc", 1, "biuf")
define("rint", 1, "fc")

# The same bits under another dtype, for floats and signed integers of 32 and 64 bits.
define(
    "to_bits", 1, "f", evaluate=lambda x: x.view(f"i{x.itemsize}"), result=_integer_dtype, cost=0
)
define(
    "from_bits", 1, "i", evaluate=lambda x: x.view(f"f{x.itemsize}"), result=_float_dtype, cost=0
)

# The exponent is a whole number in the dtype of `x`, since operands share a dtype.
define(
    "ldexp",
    2,
    "f",
    lambda t, x, exponent, out: call("ldexp", t, exponent),
    evaluate=_evaluate_ldexp,
    routine=_ldexp,
    cost=28,
)
define(
    "frexp_exponent",
    1,
    "f",
    evaluate=lambda x: np.where(np.isfinite(x), np.frexp(x)[1], _EXPONENT.type(0)),
    result=lambda dtype: _EXPONENT,
    routine=_exponent,
    cost=10,
)
define(
    "frexp_mantissa",
    1,
    "f",
    _normalised,
    evaluate=lambda x: np.frexp(x)[0],
    expansion=lambda x: _normalised(x, x),
    cost=40,
)
define("nextafter", 2, "f", unchanged, routine=_next_after, cost=12)
define("spacing", 1, "f", expansion=_spacing, cost=15)
# What rounding takes from x * y, unless that overflows or underflows.
define("product_error", 2, "f", evaluate=_evaluate_product_error, cost=2)
