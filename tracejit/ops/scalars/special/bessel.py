"""Bessel functions of orders 0 and 1: polynomials in x**2 near zero, and in 1 / x beyond."""

import math
from functools import partial

from tracejit.ops.elementwise import Formula, Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.entries import define_special, in_float64

# I1(x) / x in powers of x**2, and J1(x) / x in powers of -x**2.
_FIRST_OVER_X = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(9)]
_SERIES_FROM, _SERIES_TERMS = 25, 22


def _with_parity(order: int, x: Term, near: Term, far: Formula, split: float) -> Term:
    """`near` lacks the factor x of an odd function. `far` takes |x| and split / |x| in [-1, 1]."""
    size = abs(x)
    result = where_needed(
        size > split, lambda: far(size, 2 * split / size - 1), size * near if order else near
    )
    return result * call("copysign", 1, x) if order else result


def _modified(order: int, scaled: bool, x: Term) -> Term:
    def far(size: Term, t: Term) -> Term:
        result = polynomial(t, coefficients.BESSEL_I_FAR[order]) / call("sqrt", size)
        return result if scaled else result * call("exp", size)

    near = polynomial(x * x, coefficients.BESSEL_I[order])
    near = near * call("exp", -abs(x)) if scaled else near
    return _with_parity(order, x, near, far, coefficients.BESSEL_I_SPLIT)


def _ordinary(order: int, x: Term) -> Term:
    def far(size: Term, t: Term) -> Term:
        # Subtracting the phase from x would round, so the sine and cosine are combined instead.
        sine, cosine = call("sin", size), call("cos", size)
        along, across = (sine - cosine, sine + cosine) if order else (sine + cosine, cosine - sine)
        p, q = (
            polynomial(t, table[order]) for table in (coefficients.HANKEL_P, coefficients.HANKEL_Q)
        )
        return (p * along + q / size * across) / call("sqrt", size)

    split = coefficients.BESSEL_J_SPLIT
    near = polynomial(call("fma", x, x, -(split**2) / 2), coefficients.BESSEL_J[order])
    return _with_parity(order, x, where(x.equals(0), 1, near), far, split)


def _over_x(x: Term, out: Term, square: Term, factor: Term | float = 1) -> Term:
    """`out / x` for a function of order 1, in a form that can be differentiated at zero."""
    return where(abs(x) < 1, polynomial(square, _FIRST_OVER_X) * factor, out / x)


def _scaled_slope(order: int, x: Term) -> Term:
    """Of `i0e` or `i1e`. Far from zero the two are nearly equal, so a series takes over."""
    even, odd, sign = call("i0e", x), call("i1e", x), call("sign", x)
    near = odd - sign * even
    if order:
        near = even - _over_x(x, odd, x * x, call("exp", -abs(x))) - sign * odd
    factors = [((2 * k + 1) ** 2 - 4 * order**2) / (8 * k + 8) for k in range(_SERIES_TERMS)]
    series = [-(k + 0.5) * math.prod(factors[:k]) for k in range(_SERIES_TERMS)]
    inverse = 1 / abs(x)
    far = polynomial(inverse, series) * call("power", abs(x), -1.5) / math.sqrt(2 * math.pi)
    return where(abs(x) > _SERIES_FROM, far if order else sign * far, near)


def _scaled_partial(order: int, t: Term, x: Term, out: Term) -> Term:
    return scale(t, in_float64(partial(_scaled_slope, order))(x))


def _define(name: str, derivative: Formula, formula: Formula) -> None:
    define_special(name, derivative, routine=in_float64(formula), cost=110)


_define("i0", lambda t, x, out: scale(t, call("i1", x)), partial(_modified, 0, False))
_define(
    "i1",
    lambda t, x, out: scale(t, call("i0", x) - _over_x(x, out, x * x)),
    partial(_modified, 1, False),
)
_define("i0e", partial(_scaled_partial, 0), partial(_modified, 0, True))
_define("i1e", partial(_scaled_partial, 1), partial(_modified, 1, True))
_define("j0", lambda t, x, out: scale(t, -call("j1", x)), partial(_ordinary, 0))
_define(
    "j1",
    lambda t, x, out: scale(t, call("j0", x) - _over_x(x, out, -(x * x))),
    partial(_ordinary, 1),
)
