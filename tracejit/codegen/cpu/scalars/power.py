"""x ** y as exp(y log|x|), with the signs and limits of C's `pow`.

An error in the exponent is multiplied by up to 745, so it is carried in more than the precision of
the result: float64 for float32, and a pair of float64 for float64.
"""

import numpy as np

from tracejit.codegen.cpu.scalars.exponential import exp, exp_of_sum
from tracejit.codegen.cpu.scalars.logarithm import extended_log, log
from tracejit.codegen.cpu.scalars.vector import Vector, exact_product, select

_DECISIVE = 2.0**70  # any base but one, to this power, is zero or infinite


def power(x: Vector, y: Vector) -> Vector:
    size = abs(x)
    result = _positive_power(size, y.at_least(-_DECISIVE).at_most(_DECISIVE))
    whole, half = y.intrinsic("trunc").equals(y), y * 0.5
    odd = whole & half.intrinsic("trunc").differs(half)
    result = select(odd, result.with_sign_of(x), result)
    result = select((x < 0) & (size < np.inf) & ~whole, np.nan, result)
    return select(x.equals(1) | y.equals(0), 1, result)


def _positive_power(x: Vector, y: Vector) -> Vector:
    if x.dtype.itemsize == 4:
        exponent = y.cast("fpext", np.float64) * log(x.cast("fpext", np.float64))
        return exp(exponent).cast("fptrunc", x.dtype)
    high, low = extended_log(x)
    product, lost = exact_product(y, high)
    limit = y * select(x.equals(0), -np.inf, x)
    return exp_of_sum(select((x > 0) & (x < np.inf), product, limit), y.fma(low, lost))
