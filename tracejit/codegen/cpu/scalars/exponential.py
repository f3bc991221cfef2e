"""exp, exp2, expm1 and tanh: x = n log(2) + r, a polynomial in r, and a scaling by 2**n.

Adding a large constant, the shifter, rounds n and leaves it in the lowest bits of the sum. With
AVX-512, n has fractional bits that choose a table entry, so r is small and the polynomial short.
"""

import math

from tracejit.codegen.cpu.scalars import avx512, coefficients
from tracejit.codegen.cpu.scalars.vector import Vector, exact_sum, polynomial, select

_LN2 = math.log(2)


def _round(x: Vector, factor: float, steps: int = 1, offset: int = 0) -> tuple[Vector, Vector]:
    """x * factor to the nearest 1 / steps, and a float whose low bits count steps from -offset."""
    shifter = 1.5 * 2.0**x.precision / steps + offset
    key = x + shifter if factor == 1 else x.fma(factor, shifter)
    return key - shifter, key


def _remainder(x: Vector, n: Vector) -> Vector:
    high, low = x.pick(coefficients.LN2_PARTS)
    return n.fma(-low, n.fma(-high, x))


def _exponent_range(x: Vector) -> tuple[int, int]:
    """Powers of two that round to zero and to infinity, with a margin."""
    return -x.bias - x.precision - 3, x.bias + 2


def _clamped(x: Vector, unit: float) -> Vector:
    lowest, highest = _exponent_range(x)
    return x.at_least(lowest * unit).at_most(highest * unit)


def _round_for_scaling(x: Vector, factor: float) -> tuple[Vector, Vector]:
    return _round(x, factor, offset=2 * x.bias)


def _scaled(x: Vector, n: Vector, key: Vector) -> Vector:
    """x * 2**n. Two factors reach the subnormals and infinity, which one cannot."""
    if avx512.is_available(x):
        return avx512.scale_by_power(x, n)
    total = key.bits()
    half = total >> 1
    return x * (half << x.precision).floats() * ((total - half) << x.precision).floats()


def _from_table(r: Vector, n: Vector, key: Vector) -> Vector:
    entry = avx512.look_up("exp", r.pick(coefficients.EXP_TABLE), key)
    slope = polynomial(r, r.pick(coefficients.EXP_NEAR_TABLE))
    return avx512.scale_by_power((entry * r).fma(slope, entry), n)


def _rise(r: Vector) -> Vector:
    """exp(r) - 1 for |r| <= log(2) / 2."""
    return (r * r).fma(polynomial(r, r.pick(coefficients.EXP)), r)


def exp(x: Vector) -> Vector:
    if avx512.is_available(x):
        # No upper bound is needed: the polynomial has even degree, so whatever a huge x leaves in r
        # it is positive or NaN, and the scaling makes either infinite.
        x = x.at_least(_exponent_range(x)[0] * _LN2)
        n, key = _round(x, 1 / _LN2, len(x.pick(coefficients.EXP_TABLE)))
        return _from_table(_remainder(x, n), n, key)
    x = _clamped(x, _LN2)
    n, key = _round_for_scaling(x, 1 / _LN2)
    return _scaled(_rise(_remainder(x, n)) + 1, n, key)


def exp2(x: Vector) -> Vector:
    x = _clamped(x, 1)
    if avx512.is_available(x):
        n, key = _round(x, 1, len(x.pick(coefficients.EXP_TABLE)))
        return _from_table((x - n) * _LN2, n, key)
    n, key = _round_for_scaling(x, 1)
    return _scaled(_rise((x - n) * _LN2) + 1, n, key)


def exp_of_sum(high: Vector, low: Vector) -> Vector:
    """exp(high + low) in float64, closely enough that a result which is a float comes out exact."""
    x = _clamped(high, _LN2)
    n, key = _round_for_scaling(x, 1 / _LN2)
    ln2_high, ln2_low = x.pick(coefficients.LN2_PARTS)
    # Where `high` was clamped, `low` may be large enough to undo that.
    r, lost = exact_sum(n.fma(-ln2_high, x), n.fma(-ln2_low, low.at_least(-0.01).at_most(0.01)))
    leading, rest = exact_sum(x.like(1), r)
    tail = (r * r).fma(polynomial(r, x.pick(coefficients.EXP)), lost.fma(leading, rest))
    return _scaled(leading + tail, n, key)


def expm1(x: Vector) -> Vector:
    """2**n (exp(r) - 1 + (1 - 2**-n)), in which only the last sum rounds."""
    bounded = x.at_least(-(x.precision + 3) * _LN2).at_most((x.bias + 2) * _LN2)
    n, key = _round_for_scaling(bounded, 1 / _LN2)
    _, inverse_key = _round(-n.at_most(2 * x.precision), 1, offset=x.bias)
    inverse = (inverse_key.bits() << x.precision).floats()
    return _scaled(_rise(_remainder(bounded, n)) + (1 - inverse), n, key).with_sign_of(x)


def _tanh_limit(x: Vector) -> float:
    """Up to here, 1 - tanh(x) is a normal number."""
    return (x.bias - 1) * _LN2 / 2


def _tanh_fractions(x: Vector) -> tuple[Vector, Vector, Vector]:
    """The numerators of tanh(|x|) and of 1 - tanh(|x|), and their common denominator.

    With |x| = n log(2) / 2 + r and c = r coth(r), exp(2 r) is (c + r) / (c - r). So the one
    division that tanh needs anyway also halves the length of the polynomial. LLVM shares all
    this between the two functions where one loop has both.
    """
    size = abs(x).at_most(_tanh_limit(x))
    n, key = _round(size, 2 / _LN2, offset=x.bias - 1)
    if x.has_fma and x.dtype.itemsize == 4:
        r = n.fma(-_LN2 / 2, size)
    else:
        high, low = x.pick(coefficients.LN2_PARTS)
        r = n.fma(-low / 2, n.fma(-high / 2, size))
    c = polynomial(r * r, x.pick(coefficients.COTH))
    weight, total = (key.bits() << x.precision).floats() - 0.5, c + r
    return weight.fma(total, r), c - r, weight.fma(total, c)


def tanh(x: Vector) -> Vector:
    numerator, _, denominator = _tanh_fractions(x)
    return (numerator / denominator).with_sign_of(x)


def tanh_complement(x: Vector) -> Vector:
    _, numerator, denominator = _tanh_fractions(x)
    return select(abs(x) > _tanh_limit(x), 0, numerator / denominator)
