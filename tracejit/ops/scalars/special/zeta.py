"""The derivatives of log(gamma): digamma, trigamma, and Hurwitz's zeta for all higher ones."""

import math
from functools import partial

import numpy as np

from tracejit.ops.elementwise import Partial, Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import define_formula, iterate, polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.entries import (
    define_special,
    in_float64,
    scipy_value,
    unavailable,
)
from tracejit.ops.scalars.special.gamma import LARGE, alternating, is_pole, is_whole, sine_over_pi
from tracejit.ops.scalars.special.jets import Jet


def _digamma(x: Term) -> Term:
    y = where(x < 0, 1 - x, x)
    whole = call("floor", y)
    fraction = y - whole
    # The steps down to [1, 2) are summed as one fraction, so that one division serves them all.
    top, bottom = where(whole.equals(0), -1, x.like(0)), where(whole.equals(0), y, 1)
    for k in range(1, int(LARGE)):
        top = where(whole > k, call("fma", top, y - k, bottom), top)
        bottom = where(whole > k, bottom * (y - k), bottom)
    quotient = where(y < LARGE, top, 1) / where(y < LARGE, bottom, y)
    high, low = coefficients.DIGAMMA_ROOT
    slope = polynomial(fraction - 0.5, coefficients.DIGAMMA)
    near = call("fma", fraction - high - low, slope, quotient)
    series = polynomial(quotient * quotient, coefficients.DIGAMMA_FAR)
    far = call("log", y) - quotient * call("fma", quotient, series, 0.5)
    positive = where(y < LARGE, near, far)

    def reflected() -> Term:
        t = x - call("rint", x)
        cotangent = math.pi * sine_over_pi(0.5 - abs(t)) / sine_over_pi(t)
        return where(is_whole(x), np.nan, positive - cotangent)

    return where_needed(x < 0, reflected, positive)


def _trigamma(x: Term) -> Term:
    y, steps = where(x < 0, 1 - x, x), math.ceil(LARGE)
    inverse = 1 / (y + steps)
    series = polynomial(inverse * inverse, coefficients.TRIGAMMA_FAR)
    total = inverse * (1 + inverse * (0.5 + inverse * series))
    for k in reversed(range(steps)):
        total = total + 1 / ((y + k) * (y + k))

    def reflected() -> Term:
        return where(is_whole(x), np.inf, 1 / call("square", sine_over_pi(x)) - total)

    return where_needed(x < 0, reflected, total)


def _positive_zeta(s: Term, q: Term) -> Term:
    """Terms are added until they vanish, or until Euler and Maclaurin's formula gives the rest."""

    def is_near(a: Term) -> Term:
        return a < s + 2 * len(coefficients.BERNOULLI)

    def going(total: Term, term: Term, k: Term) -> Term:
        return is_near(q + k) & (term > 2.0**-60 * total) & (total + term < np.inf)

    def step(total: Term, term: Term, k: Term) -> tuple[Term, Term, Term]:
        return total + term, call("power", q + (k + 1), -s), k + 1

    total, term, k = iterate(going, step, q.like(0), call("power", q, -s), q.like(0))
    a = q + k
    rising, series = s / a, q.like(0.5)
    for j, bernoulli in enumerate(coefficients.BERNOULLI):
        series = series + bernoulli * rising
        rising = rising * ((s + (2 * j + 1)) / a) * ((s + (2 * j + 2)) / a)
    return total + where(is_near(a), term, call("power", a, 1 - s) / (s - 1) + term * series)


def _zeta(s: Term, q: Term) -> Term:
    def negative() -> Term:
        """The terms left of zero are the difference of two sums that run the other way."""
        below, above = q - call("floor", q), call("ceil", q) - q
        left = _positive_zeta(s, above) - _positive_zeta(s, 1 - q)
        return where(is_whole(s), _positive_zeta(s, below) + alternating(s) * left, np.nan)

    s = where(s < 1, np.nan, s)
    result = where_needed(q < 0, negative, _positive_zeta(s, abs(q)))
    return where(s.equals(1) | (is_pole(q) & (s > 1)), np.inf, result)


define_special(
    "digamma",
    lambda t, x, out: scale(t, call("trigamma", x)),
    routine=in_float64(_digamma),
    cost=110,
)
define_special(
    "trigamma",
    lambda t, x, out: scale(t, -2 * call("zeta", 3, x)),
    evaluate=lambda x: scipy_value("zeta", x.dtype.type(2), x),
    routine=in_float64(_trigamma),
    cost=110,
)


def _by_exponent(n: int, s: Term, q: Term) -> Term:
    """The nth derivative: `_positive_zeta` on Taylor coefficients. It needs a positive `q`."""
    order, steps = (n,), 2 * len(coefficients.BERNOULLI) + 8
    exponent = Jet.variable(order, s, 0)

    def power(a: Term) -> Jet:
        return (exponent * -call("log", a)).exp(call("power", a, -s))

    # The terms that Euler and Maclaurin's formula cannot take are negligible if s is large.
    count = call("maximum", call("ceil", call("minimum", s, 60) + steps - q), 0)
    a, zero = q + count, exponent.lift(0)
    total = iterate(
        lambda total, k: k < count,
        lambda total, k: (total + power(q + k).derivative(), k + 1),
        zero.value,
        zero.value,
    )[0]
    rising, series = exponent / a, zero.lift(a) / (exponent - 1) + 0.5
    for j, bernoulli in enumerate(coefficients.BERNOULLI):
        series = series + rising * bernoulli
        rising = rising * ((exponent + (2 * j + 1)) / a) * ((exponent + (2 * j + 2)) / a)
    rest = where(power(a).value > 0, (power(a) * series).derivative(), 0)
    return where((s > 1) & (q > 0), total + rest, np.nan)


def _partials(n: int) -> list[Partial]:
    def by_offset(t: Term, s: Term, q: Term, out: Term) -> Term:
        slope = s * call(_NAMES[n], s + 1, q)
        return scale(t, -(slope + n * call(_NAMES[n - 1], s + 1, q) if n else slope))

    if n + 1 == len(_NAMES):
        return [unavailable("zeta", "x", n), by_offset]
    return [lambda t, s, q, out: scale(t, call(_NAMES[n + 1], s, q)), by_offset]


_NAMES = ["zeta", "zeta_1", "zeta_2", "zeta_3"]  # by the order of the derivative in the exponent
define_special("zeta", *_partials(0), routine=in_float64(_zeta), cost=2000)
for _n in range(1, len(_NAMES)):
    _routine = in_float64(partial(_by_exponent, _n))
    define_formula(_NAMES[_n], *_partials(_n), routine=_routine, cost=4000)
