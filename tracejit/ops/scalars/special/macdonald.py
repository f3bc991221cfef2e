"""The Bessel function K of any real order, and its derivatives in both operands, by one integral.

`kv_moment(n, m, v, x)` is K differentiated n times in v and m times in -x. `kve_moment` is the same
of exp(x) K. The integrands are even and entire, so the trapezoid rule converges geometrically.
"""

import math
from functools import partial

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import define_formula, iterate, where_needed
from tracejit.ops.scalars.special.entries import in_float64
from tracejit.ops.scalars.special.gamma import alternating

_MOST_STEPS = 200_000  # an integral that needs more gives NaN


def _power(x: Term, n: Term) -> Term:
    low = where(n.equals(0), 1, where(n.equals(1), x, x * x))
    return where_needed(n > 2, lambda: call("power", x, n), low)


def _moment(scaled: bool, n: Term, m: Term, v: Term, x: Term) -> Term:
    """The integral of t**n cosh(t)**m exp(-x cosh t) cosh(v t), with sinh(v t) if n is odd."""
    order, is_odd = abs(v), alternating(n) < 0
    step = call("minimum", 0.22, 0.5 / call("sqrt", call("hypot", order + n + 3 * m, x)))
    inside = (x > 0) & (x < np.inf) & (order < np.inf)

    def going(total: Term, counts: Term, k: Term) -> Term:
        return inside & (counts > 0) & (total < np.inf) & (k < _MOST_STEPS)

    def add(total: Term, counts: Term, k: Term) -> tuple[Term, Term, Term]:
        t = (k + 0.5) * step
        rise = call("expm1", t)
        excess = 0.5 * rise * (rise / (1 + rise))  # cosh(t) - 1
        mirrored = call("expm1", -2 * order * t)
        term = call("exp", order * t - x * excess - (math.log(16) if scaled else x + math.log(16)))
        term = term * where(is_odd, -mirrored, 2 + mirrored) * step * 8
        term = term * _power(t, n) * _power(excess if scaled else 1 + excess, m)
        is_rising = x * t * (rise - excess) < (order + m) * t + n + 2 * m
        counts = where(is_rising | (term > 2.0**-56 * total), 1, t.like(0))
        return total + term, counts, k + 1

    total, _, k = iterate(going, add, x.like(0), x.like(1), x.like(0))
    total = where(x.equals(0), np.inf, where(k < _MOST_STEPS, total, np.nan))
    total = where(is_odd, where(v.equals(0), 0, call("copysign", total, v)), total)
    return where((x >= 0) & (order < np.inf), total, np.nan)


def _define(name: str, scaled: bool) -> None:
    define_formula(
        name,
        None,
        None,
        lambda t, n, m, v, x, out: scale(t, call(name, n + 1, m, v, x)),
        lambda t, n, m, v, x, out: scale(t, -call(name, n, m + 1, v, x)),
        routine=in_float64(partial(_moment, scaled)),
        cost=2000,
    )


_define("kv_moment", False)
_define("kve_moment", True)
