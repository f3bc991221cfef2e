"""Logarithms that the formulas of distributions share, each accurate to its second derivative.

A formula in pieces computes them all and selects one, so a piece may be NaN outside its own range.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.scalars.special.gamma import LARGE, stirling_error
from tracejit.rules.scipy.special.combinatorics import log_gamma_excess
from tracejit.tracing.array import to_value, wrap

LOG_TWO, HALF_LOG_TWO_PI = math.log(2), math.log(2 * math.pi) / 2
UNDERFLOW = -745.2  # the exponential of anything less is 0


def scalar_function(name: str, *operands: Any) -> Any:
    return wrap(ops.apply(name, *[to_value(x, np.dtype(float)) for x in operands]))


def held(x: Any) -> Any:
    """`x` as a float with no derivative."""
    return scalar_function("stop_gradient", x)


def horner(x: Any, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def exp(t: Any) -> Any:
    """Flat where it underflows, even if `t` is infinitely steep there."""
    return np.exp(np.where(t < UNDERFLOW, UNDERFLOW, t))


def one_minus_exp(t: Any) -> Any:
    return -np.expm1(np.where(t < UNDERFLOW, UNDERFLOW, t))


def log_complement(t: Any) -> Any:
    """log(1 - exp(t))."""
    return np.where(t > -LOG_TWO, np.log(-np.expm1(t)), np.log1p(-exp(t)))


def log_rise(hazard: Any, log_hazard: Any) -> Any:
    """log(1 - exp(-hazard)), also where the hazard underflows."""
    small = log_hazard + np.log(special.exprel(-hazard))
    return np.where(hazard < 0.5, small, np.log1p(-exp(-hazard)))


def log_ratio(x: Any, y: Any) -> Any:
    """log(x / y), for positive numbers that may be close."""
    return np.where(x < 2 * y, np.log1p((x - y) / y), np.log(x) - np.log(y))


def log_excess(u: Any, logarithm: Any) -> Any:
    """log1p(u) - u, given that logarithm."""
    return np.where(abs(u) < 0.5, scalar_function("log1pmx", u), logarithm - u)


def log_bell(x: Any) -> Any:
    return -0.5 * x * x - HALF_LOG_TWO_PI


def gamma_remainder(a: Any) -> Any:
    """What Stirling's formula leaves of gammaln(a)."""
    near = special.gammaln(a) - ((a - 0.5) * np.log(a) - a + HALF_LOG_TWO_PI)
    return np.where(a >= LARGE, wrap(stirling_error(Term(a.value)).value), near)


def log_multisets(a: Any, k: Any) -> Any:
    """log(gamma(a + k) / gamma(a) / k!), which is symmetric in `a` and `k + 1`."""
    is_larger = a > k + 1
    high, low = np.where(is_larger, a, k + 1), np.where(is_larger, k + 1, a)
    rising = log_gamma_excess(high, low - 1) + (low - 1) * np.log(high)
    return np.where(k == 0, 0, rising - special.gammaln(low))
