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


def _i1e_partial(t: Term, x: Term, out: Term) -> Term:
    quotient = _over_x(x, out, x * x, call("exp", -abs(x)))
    return scale(t, call("i0e", x) - quotient - call("sign", x) * out)


def _define(name: str, derivative: Formula, formula: Formula) -> None:
    define_special(name, derivative, routine=in_float64(formula), cost=110)


_define("i0", lambda t, x, out: scale(t, call("i1", x)), partial(_modified, 0, False))
_define(
    "i1",
    lambda t, x, out: scale(t, call("i0", x) - _over_x(x, out, x * x)),
    partial(_modified, 1, False),
)
_define(
    "i0e",
    lambda t, x, out: scale(t, call("i1e", x) - call("sign", x) * out),
    partial(_modified, 0, True),
)
_define("i1e", _i1e_partial, partial(_modified, 1, True))
_define("j0", lambda t, x, out: scale(t, -call("j1", x)), partial(_ordinary, 0))
_define(
    "j1",
    lambda t, x, out: scale(t, call("j0", x) - _over_x(x, out, -(x * x))),
    partial(_ordinary, 1),
)
