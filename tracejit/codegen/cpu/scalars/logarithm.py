"""log, log2, log10 and log1p: x = m 2**n, and a polynomial for log(m).

With AVX-512 a table brings m close to one, and nothing is divided. Elsewhere the polynomial is in
s = (m - 1) / (m + 1), as log(m) = 2 atanh(s).
"""

import math

import numpy as np

from tracejit.codegen.cpu.scalars import avx512, coefficients
from tracejit.codegen.cpu.scalars.vector import Vector, exact_product, exact_sum, polynomial, select

_LN2 = math.log(2)


def _table_entries(m: Vector) -> tuple[Vector, Vector]:
    """1 / c and log(c), for the nearest c of those spread evenly over [1, 2]."""
    inverses, logarithms = m.pick(coefficients.LOG_INVERSES), m.pick(coefficients.LOG_TABLE)
    steps = len(inverses) - 1
    key = m.fma(steps, 1.5 * 2.0**m.precision - steps)
    return avx512.look_up("inverse", inverses, key), avx512.look_up("log", logarithms, key)


def _near_table(r: Vector, base: Vector) -> Vector:
    return r.fma(polynomial(r, r.pick(coefficients.LOG_NEAR_TABLE)), base)


def _split_normal(x: Vector) -> tuple[Vector, Vector, Vector]:
    """m in [sqrt(1/2), sqrt(2)), n, and n plus the bias as an integer."""
    bits = x.bits()
    lowest = int(x.dtype.type(math.sqrt(0.5)).view(bits.dtype))
    moved = bits + ((x.bias << x.precision) - lowest)
    field = moved >> x.precision
    # AVX2 cannot convert 64-bit integers, so the field becomes the lowest bits of a large float.
    large = 2.0**x.precision
    n = (field | int(x.dtype.type(large).view(bits.dtype))).floats() - (large + x.bias)
    return ((moved & ((1 << x.precision) - 1)) + lowest).floats(), n, field


def _split(x: Vector) -> tuple[Vector, Vector]:
    subnormal = x < float(np.finfo(x.dtype).tiny)
    m, n, _ = _split_normal(select(subnormal, x * 2.0**64, x))
    return m, select(subnormal, n - 64, n)


def _near_one(f: Vector) -> Vector:
    """log(1 + f). Since 2 s = f - s f, the rounding of s touches only the smaller term."""
    s = f / (f + 2)
    square = s * s
    return s.fma(square.fma(polynomial(square, f.pick(coefficients.ATANH)), -f), f)


def _plus_octaves(logarithm: Vector, n: Vector) -> Vector:
    return n.fma(_LN2, logarithm)


def _with_limits(result: Vector, x: Vector) -> Vector:
    """`result` where x is positive and finite, and the logarithm's own value elsewhere."""
    beyond = select(x.equals(0), -np.inf, select(x < 0, np.nan, x))
    return select((x > 0) & (x < np.inf), result, beyond)


def log(x: Vector) -> Vector:
    if avx512.is_available(x):
        m = avx512.mantissa(x)
        inverse, entry = _table_entries(m)
        return _near_table(m.fma(inverse, -1), _plus_octaves(entry, avx512.exponent(x)))
    m, n = _split(x)
    return _with_limits(_plus_octaves(_near_one(m - 1), n), x)


def log1p(x: Vector) -> Vector:
    """The rounded 1 + x chooses n and the table entry, but the remainder comes from x itself."""
    rounded = x + 1
    if avx512.is_available(x):
        inverse, entry = _table_entries(avx512.mantissa(rounded))
        # The signs are arranged so that -0.0 stays negative.
        down = 0 - avx512.exponent(rounded)
        factor = avx512.scale_by_power(inverse, down)
        result = _near_table(x.fma(factor, -(1 - factor)), down.fma(-_LN2, entry))
        return avx512.with_logarithm_limits(result, rounded)
    m, n, field = _split_normal(rounded)
    twice_inverse = ((2 * x.bias + 1 - field) << x.precision).floats()
    f = ((x - (rounded - 1)) * twice_inverse).fma(0.5, m - 1)
    return _with_limits(_plus_octaves(_near_one(f), n), rounded).with_sign_of(x)


def log2(x: Vector) -> Vector:
    m, n = _split(x)
    return _with_limits(_near_one(m - 1).fma(1 / _LN2, n), x)


def log10(x: Vector) -> Vector:
    """With extra precision, because code that counts digits relies on exact powers of ten."""
    if x.dtype.itemsize == 4:
        return (log(x.cast("fpext", np.float64)) * math.log10(math.e)).cast("fptrunc", x.dtype)
    high, low = extended_log(x)
    factor_high, factor_low = x.pick(coefficients.LOG10_E_PARTS)
    product, lost = exact_product(high, x.like(factor_high))
    return _with_limits(product + low.fma(factor_high, high.fma(factor_low, lost)), x)


def extended_log(x: Vector) -> tuple[Vector, Vector]:
    """Two float64 whose sum is the logarithm of a positive, finite x to about 64 bits."""
    m, n = _split(x)
    f = m - 1
    divisor, divisor_low = exact_sum(x.like(2), f)
    inverse = x.like(1) / divisor
    s = f * inverse
    product, lost = exact_product(s, divisor)
    s_low = (-s).fma(divisor_low, (f - product) - lost) * inverse
    # 2 atanh(s) = 2 s + s**3 (2/3 + s**2 P(s**2)), and `s_low` enters through the derivative.
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third_high, third_low = x.pick(coefficients.TWO_THIRDS_PARTS)
    tail = square.fma(polynomial(square, x.pick(coefficients.ATANH_EXTENDED)), third_low)
    series, series_low = exact_sum(x.like(third_high), tail)
    term, low = exact_product(cube, series)
    low = cube.fma(series_low, square_low.fma(s, cube_low).fma(series, low))
    low = (s_low + s_low).fma(square.fma(square + 1, 1), low)
    ln2_high, ln2_low = x.pick(coefficients.LN2_PARTS)
    partial, first = exact_sum(n * ln2_high, s + s)
    high, second = exact_sum(partial, term)
    return exact_sum(high, n.fma(ln2_low, low + (first + second)))
