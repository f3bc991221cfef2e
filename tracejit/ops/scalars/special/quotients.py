"""sinc and exprel: quotients that are smooth at zero, though their formulas are 0 / 0 there.

Near zero a derivative is a Taylor polynomial, so the derivatives of that are right too.
"""

import math

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import polynomial
from tracejit.ops.scalars.special.entries import define_special

_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 10)]
_EXPREL_SLOPE = [k / math.factorial(k + 1) for k in range(1, 17)]


def _sinc(x: Term) -> Term:
    angle = math.pi * x
    return where(x.equals(0), 1, call("sin", angle) / angle)


def _sinc_partial(t: Term, x: Term, out: Term) -> Term:
    angle = math.pi * x
    near = math.pi * angle * polynomial(angle * angle, _SINC_SLOPE)
    return scale(t, where(abs(angle) < 1, near, (call("cos", angle) - out) / x))


def _exprel(x: Term) -> Term:
    large = x > 80  # exp(x) is formed as a square, since it overflows before the quotient does
    rise = call("expm1", where(large, 0.5 * x, x))
    return where(x.equals(0), 1, where(x.equals(np.inf), x, rise / x * where(large, rise, 1)))


def _exprel_partial(t: Term, x: Term, out: Term) -> Term:
    return scale(t, where(abs(x) < 0.5, polynomial(x, _EXPREL_SLOPE), (call("exp", x) - out) / x))


define_special("sinc", _sinc_partial, evaluate=np.sinc, expansion=_sinc, cost=36)
define_special("exprel", _exprel_partial, expansion=_exprel, cost=32)
