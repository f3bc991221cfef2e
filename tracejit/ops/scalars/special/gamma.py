"""The gamma and beta functions and their logarithms.

A large argument takes Stirling's series. A small one is moved next to 2 by the recurrence, and a
negative one is reflected.
"""

import math

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.entries import define_special, in_float64

LARGE = coefficients.ASYMPTOTIC_FROM
HALF_LOG_TWO_PI = 0.9189385332046728
_OVERFLOWED = 200  # gamma is infinite here, and zero at minus this, while its factors are finite


def is_whole(x: Term) -> Term:
    return call("rint", x).equals(x)


def is_pole(x: Term) -> Term:
    return (x <= 0) & is_whole(x)


def alternating(n: Term) -> Term:
    """(-1)**n for a whole n."""
    return where(is_whole(0.5 * n), 1, n.like(-1))


def sine_over_pi(x: Term) -> Term:
    """sin(pi x) / pi, accurate next to every integer."""
    n = call("rint", x)
    t = x - n
    return alternating(n) * t * polynomial(t * t, coefficients.SINC)


def stirling_error(x: Term) -> Term:
    """What Stirling's formula leaves of log(gamma(x)), from `LARGE` up."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, coefficients.STIRLING)


def log_gamma_near_two(t: Term) -> Term:
    """log(gamma(2 + t)) for |t| <= 1/2."""
    return t * polynomial(t, coefficients.LOG_GAMMA)


def _recurrence(x: Term) -> tuple[Term, Term, Term]:
    """For a small x: log(gamma(2 + t)), a product, and whether to divide by it or multiply."""
    n = call("rint", x)
    product = where(n.equals(0), call("fma", x, x, x), where(n.equals(1), x, 1))
    for k in range(1, int(LARGE) - 1):
        product = where(n >= k + 2, product * (x - k), product)
    return log_gamma_near_two(x - n), product, n < 2


def _log_gamma(x: Term) -> Term:
    size = abs(x)
    near, product, divides = _recurrence(size)
    logarithm = call("log", where(size < LARGE, product, size))
    far = call("fma", size - 0.5, logarithm - 1, stirling_error(size) + (HALF_LOG_TWO_PI - 0.5))
    positive = where(size < LARGE, where(divides, near - logarithm, near + logarithm), far)

    def reflected() -> Term:
        result = -(call("log", abs(sine_over_pi(x))) + call("log", size)) - positive
        return where(x.equals(-np.inf), x, where(is_whole(x), np.inf, result))

    return where_needed(x < 0, reflected, positive)


def _gamma_factors(x: Term) -> tuple[Term, Term, Term]:
    """gamma(|x|) is the first times the second, over the third. None of them overflows."""
    size = call("minimum", _OVERFLOWED, abs(x))
    near, product, divides = _recurrence(size)
    small = size < LARGE
    root = where_needed(~small, lambda: call("power", size, 0.5 * size - 0.25), x.like(1))
    far = math.sqrt(2 * math.pi) * (root * call("exp", -size))
    rest = where(small, where(divides, 1, product), far)
    correction = call("exp", where(small, near, stirling_error(size)))
    return root, rest * correction, where(divides, product, 1)


def _factorial_or(x: Term, other: Term) -> Term:
    """Whole arguments give exact factorials, as far as float64 holds them."""

    def factorial() -> Term:
        return math.prod((where(x > k, k, x.like(1)) for k in range(2, 23)), start=x.like(1))

    return where_needed(is_whole(x) & (x > 0) & (x <= 23), factorial, other)


def _gamma(x: Term) -> Term:
    first, second, divisor = _gamma_factors(x)

    def reflected() -> Term:
        return where(is_whole(x), np.nan, divisor / -x / sine_over_pi(x) / second / first)

    positive = _factorial_or(x, call("copysign", first * second / divisor, x))
    return where_needed(x < 0, reflected, positive)


def _reciprocal_gamma(x: Term) -> Term:
    first, second, divisor = _gamma_factors(x)

    def reflected() -> Term:
        return where(is_whole(x), 0, -x / divisor * sine_over_pi(x) * second * first)

    return where_needed(x < 0, reflected, call("copysign", divisor / second / first, x))


def _reciprocal_gamma_partial(t: Term, x: Term, out: Term) -> Term:
    """Reflected on the left, since -out * digamma(x) is zero times infinity at each pole."""
    is_left = x < 0.5
    right = where(is_left, 1 - x, x)
    mirrored = where(is_left, call("gamma", right) * call("cos", math.pi * x), 0)
    return scale(t, mirrored - out * call("digamma", right))


def _gamma_sign(x: Term) -> Term:
    negative = where(is_whole(x), np.nan, alternating(call("floor", x)))
    return where(x < 0, negative, where(x.equals(x), call("copysign", 1, x), x))


def _cancel_poles(a: Term, b: Term) -> tuple[Term, Term, Term]:
    """Arguments and a sign. Where poles of gamma(a) and gamma(a + b) cancel, they are reflected."""
    low, high = call("minimum", a, b), call("maximum", a, b)
    cancels = is_pole(low) & is_whole(high) & (low + high < 1)
    return where(cancels, 1 - low - high, low), high, where(cancels, alternating(high), 1)


def _log_beta(a: Term, b: Term) -> Term:
    a, b, _ = _cancel_poles(a, b)
    low, high, total = call("minimum", a, b), call("maximum", a, b), a + b
    large = (total >= LARGE) & (high >= LARGE)
    # Stirling's formulas are subtracted by hand, since their leading terms cancel.
    share = low / total
    shared = (high - 0.5) * call("log1p", -share) + (stirling_error(high) - stirling_error(total))
    both = (low - 0.5) * call("log", share) - 0.5 * call("log", total)
    both = both + (stirling_error(low) + HALF_LOG_TWO_PI)
    first = call("gammaln", low)
    far = shared + where(low >= LARGE, both, first + low * (1 - call("log", total)))
    far = where(high.equals(np.inf), -high * low, far)
    result = where_needed(
        ~large, lambda: first + call("gammaln", high) - call("gammaln", total), far
    )
    return where(is_pole(low), np.inf, result)


def _beta(a: Term, b: Term) -> Term:
    def sign() -> Term:
        low, high, reflected = _cancel_poles(a, b)
        signs = [where(is_pole(x), 1, call("gammasgn", x)) for x in (low, high, low + high)]
        return where(is_pole(low) | is_pole(high), 1, math.prod(signs, start=reflected))

    return where_needed((a < 0) | (b < 0), sign, a.like(1)) * call("exp", call("betaln", a, b))


def _beta_slope(a: Term, b: Term) -> Term:
    return -call("beta", a, b) * call("digamma_rise", a, b)


define_special(
    "gammaln",
    lambda t, x, out: scale(t, call("digamma", x)),
    routine=in_float64(_log_gamma),
    cost=110,
)
define_special(
    "gamma",
    lambda t, x, out: scale(t, out * call("digamma", x)),
    routine=in_float64(_gamma),
    cost=200,
)
define_special("rgamma", _reciprocal_gamma_partial, routine=in_float64(_reciprocal_gamma), cost=200)
define_special("gammasgn", None, routine=_gamma_sign, cost=12)
define_special(
    "betaln",
    lambda t, a, b, out: scale(t, -call("digamma_rise", a, b)),
    lambda t, a, b, out: scale(t, -call("digamma_rise", b, a)),
    routine=in_float64(_log_beta),
    cost=450,
)
define_special(
    "beta",
    lambda t, a, b, out: scale(t, in_float64(_beta_slope)(a, b)),
    lambda t, a, b, out: scale(t, in_float64(_beta_slope)(b, a)),
    routine=in_float64(_beta),
    cost=480,
)
