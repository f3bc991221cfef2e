"""The regularised incomplete gamma and beta functions, by series and continued fractions.

Each computes the smaller tail directly, and the other as its complement. `shapes.py` enters
them in the table, with their derivatives.
"""

import math
from collections.abc import Callable

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import iterate, polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.differences import log_minus_linear
from tracejit.ops.scalars.special.gamma import LARGE, log_gamma_near_two, stirling_error

_CONVERGED = 2.0**-52
_MOST_STEPS = 200_000  # a fraction that needs more gives NaN
UNIFORM_FROM = 1e5  # three terms of Temme's expansion are enough for a shape this large
_TINY = 1e-300  # stands in for a zero denominator


def _continued_fraction(
    wanted: Term, first: Term, terms: Callable[[Term], tuple[Term, Term]]
) -> Term:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `terms(k)` gives ak and bk, by Lentz's method."""

    def nonzero(x: Term) -> Term:
        return where(x.equals(0), _TINY, x)

    def going(value: Term, c: Term, d: Term, change: Term, k: Term) -> Term:
        return wanted & (abs(change - 1) > _CONVERGED) & (k < _MOST_STEPS)

    def step(value: Term, c: Term, d: Term, change: Term, k: Term) -> tuple[Term, ...]:
        a, b = terms(k)
        c, d = nonzero(b + a / c), 1 / nonzero(b + a * d)
        return value * (c * d), c, d, c * d, k + 1

    start, zero = nonzero(first), first.like(0)
    value, *_, k = iterate(going, step, start, start, zero, zero, first.like(1))
    return where(k < _MOST_STEPS, value, np.nan)


def gamma_weight(a: Term, x: Term, deviance: Term) -> Term:
    """x**a exp(-x) / gamma(a + 1)."""
    far = call("exp", -deviance - stirling_error(a)) / call("sqrt", 2 * math.pi * a)
    return where(a < LARGE, call("exp", a * call("log", x) - x - call("gammaln", a + 1)), far)


def _lower_series(wanted: Term, a: Term, x: Term) -> Term:
    def step(total: Term, term: Term, k: Term) -> tuple[Term, Term, Term]:
        term = term * (x / (a + k))
        return total + term, term, k + 1

    def going(total: Term, term: Term, k: Term) -> Term:
        return wanted & (term > 2.0**-58 * total)

    one = a.like(1)
    return iterate(going, step, one, one, one)[0]


def _upper_of_small_shape(a: Term, x: Term) -> Term:
    """For a < 1/2 and x < 3/2, where the lower tail may be too close to one to subtract."""
    exponent = a * call("log", x) - (log_gamma_near_two(a) - call("log1p", a))
    total = a.like(0)
    for k in range(22, 0, -1):
        total = (total + 1 / (a + k)) * x * (-1 / k)
    return -call("expm1", exponent) - call("exp", exponent) * a * total


def _uniform_tail(a: Term, excess: Term, deviance: Term) -> Term:
    """The tail on the far side of x from a. Beyond the fitted range it has underflowed."""
    bounded = call("clip", excess, -0.15, 0.15)
    first, second = (polynomial(bounded, table) for table in coefficients.TEMME.values())
    correction = (first + (second + (25 / 6048) / a) / a) / call("sqrt", 2 * math.pi * a)
    leading = 0.5 * call("erfcx", call("sqrt", deviance))
    return call("exp", -deviance) * (leading + where(excess < 0, -correction, correction))


def incomplete_gamma(a: Term, x: Term, upper: bool) -> Term:
    excess = (x - a) / a
    deviance = -a * log_minus_linear(excess, x / a)
    weight, uniform = gamma_weight(a, x, deviance), a >= UNIFORM_FROM
    below = x < where(uniform, a, a + 1)
    summed = ~uniform & (a > 0) & (x > 0) & (weight > 0)
    fraction = _continued_fraction(
        summed & ~below, x + 1 - a, lambda k: (k * (a - k), x + 1 - a + 2 * k)
    )
    tail = weight * where(below, _lower_series(summed & below, a, x), a / fraction)
    tail = where_needed(uniform, lambda: _uniform_tail(a, excess, deviance), tail)
    at_limit = a.equals(0) | x.equals(0) | a.equals(np.inf) | x.equals(np.inf)
    tail, below = where(at_limit, 0, tail), where(at_limit, x < a, below)
    result = where(below, 1 - tail, tail) if upper else where(below, tail, 1 - tail)
    if upper:
        small = below & (a < 0.5) & ~at_limit
        result = where_needed(small, lambda: _upper_of_small_shape(a, x), result)
    return where((a >= 0) & (x >= 0) & ~(at_limit & a.equals(x)), result, np.nan)


def beta_weight(a: Term, b: Term, x: Term, shift: Term) -> Term:
    """x**a (1 - x)**b / beta(a, b), where `shift` is (a + b) x - a."""
    total = a + b

    def large() -> Term:
        left = a * log_minus_linear(shift / a, x * total / a)
        right = b * log_minus_linear(-shift / b, (1 - x) * total / b)
        errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
        return call("exp", left + right + errors) * call("sqrt", a / total * b / (2 * math.pi))

    usual = call("exp", a * call("log", x) + b * call("log1p", -x) - call("betaln", a, b))
    return where_needed((a >= LARGE) & (b >= LARGE), large, usual)


def incomplete_beta(a: Term, b: Term, x: Term, upper: bool) -> Term:
    """The fraction is DiDonato and Morris's, in which `shift` carries the only cancellation."""
    shift = b * x - a * (1 - x)
    weight, below = beta_weight(a, b, x, shift), x * (a + b + 2) < a + 1
    p, q = where(below, a, b), where(below, b, a)
    z, rest = where(below, x, 1 - x), where(below, 1 - x, x)
    lead = 1 + where(below, -shift, shift)

    def terms(k: Term) -> tuple[Term, Term]:
        middle, inner = p + (2 * k - 1), k * (q - k) * z
        numerator = (p + (k - 1)) / middle * ((p + q + (k - 1)) / middle) * inner * z
        return numerator, k + inner / middle + (p + k) / (middle + 2) * (lead + k * (1 + rest))

    inside = (x > 0) & (x < 1) & (weight > 0)
    tail = where(inside, weight / _continued_fraction(inside, p / (p + 1) * lead, terms), weight)
    at_zero, at_one = a.equals(0) | b.equals(np.inf), b.equals(0) | a.equals(np.inf)
    first, last = (1, 0) if upper else (0, 1)
    result = where(~below if upper else below, tail, 1 - tail)
    result = where(at_zero, last, where(at_one, first, result))
    result = where(x.equals(0), first, where(x.equals(1), last, result))
    return where((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one), result, np.nan)


def gamma_density(a: Term, x: Term) -> Term:
    """At zero the power stays out of the exponent, where it would lose its own derivative."""
    rest = -x - call("gammaln", a)
    inside = call("exp", call("gamma_kernel", a, x, x, call("xlogy", a - 1, x) + rest))
    at_zero = call("power", x, a - 1) * call("exp", rest)
    return where(x.equals(np.inf), 0, where(x.equals(0), at_zero, inside))


def beta_density(a: Term, b: Term, x: Term) -> Term:
    rest = -call("betaln", a, b)
    plain = call("xlogy", a - 1, x) + call("xlog1py", b - 1, -x) + rest
    inside = call("exp", call("beta_kernel", a, b, x, 1 - x, x * (1 - x), plain))
    at_end = scale(call("power", x, a - 1) * call("power", 1 - x, b - 1), call("exp", rest))
    return where(x.equals(0) | x.equals(1), at_end, inside)
