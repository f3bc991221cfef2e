"""Distribution functions that are incomplete gamma or beta functions."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Tangents, Values
from tracejit.ops.scalars.arithmetic import scale
from tracejit.ops.surrogates import Surrogate
from tracejit.rules.scipy.special.combinatorics import log_gamma_excess
from tracejit.rules.scipy.special.ufuncs import entry, formula, log1p_ratio, whole_part
from tracejit.tracing.array import as_array, to_value, wrap


@dataclass(frozen=True)
class Integral(Surrogate):
    """Takes `(result, held, x, density, free)`: a probability with `x` held constant, and not.

    The held one has a tangent only if a shape moves. That tangent would have no slope in `x`.
    """

    def tangent(self, result: Value, arguments: Values, tangents: Tangents) -> Value | None:
        of_shapes, of_x, _, of_all = tangents
        if of_shapes or not of_x:
            return of_all
        return scale(Term(of_x), Term(arguments[2])).value


def integral(held: Any, x: Any, density: Any, free: Any) -> Any:
    """A probability, with the slope `density` in `x` as long as nothing else moves."""
    value = to_value(held)
    operands = [ops.broadcast(to_value(each), value.shape) for each in (x, density, free)]
    return wrap(Integral()(value, value, *operands))


def count_of(k: Any) -> Any:
    """`floor(k)`, as a number with no derivative at all, so that none in a shape is computed."""
    return entry("stop_gradient")(np.floor(k))


def beta_below(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """`betainc(a, b, x)`, given `1 - x` too. The smaller of the two is the accurate one."""
    return np.where(x < rest, special.betainc(a, b, x), special.betaincc(b, a, rest))


def student_log_density(square: Any, df: Any, size: int) -> Any:
    """Of the standard distribution in `size` dimensions, at the squared distance `square`."""
    rate = 1 / df
    excess = 0 if size == 2 else log_gamma_excess(df / 2, as_array(size / 2))  # gamma's recurrence
    peak = excess - size * math.log(2 * math.pi) / 2
    return peak - 0.5 * (1 + size * rate) * log1p_ratio(rate, square)


def _if_defined(defined: Any, value: Any) -> Any:
    return np.where(defined, value, np.nan)


def _shares(x: Any, y: Any) -> list[Any]:
    """Each over their sum. `x` may be infinite."""
    return [np.where(x == np.inf, 1, x / (x + y)), y / (x + y)]


def _f_tail(m: Any, n: Any, x: Any, upper: bool) -> Any:
    m, n, x = (each.astype(float) for each in (m, n, x))
    order = -1 if upper else 1
    tail = beta_below(*[m / 2, n / 2][::order], *_shares(m * x, n)[::order])
    return _if_defined((m > 0) & (n > 0) & (x >= 0), tail)


formula(special.chdtr)(lambda df, x: special.gammainc(df / 2, x / 2))
formula(special.chdtrc)(lambda df, x: special.gammaincc(df / 2, x / 2))
formula(special.fdtr)(lambda m, n, x: _f_tail(m, n, x, False))
formula(special.fdtrc)(lambda m, n, x: _f_tail(m, n, x, True))
formula(special.gdtr)(lambda a, b, x: _if_defined(x >= 0, special.gammainc(b, a * x)))
formula(special.gdtrc)(lambda a, b, x: _if_defined(x >= 0, special.gammaincc(b, a * x)))
formula(special.pdtr)(lambda k, m: _if_defined(k >= 0, special.gammaincc(count_of(k) + 1, m)))
formula(special.pdtrc)(lambda k, m: _if_defined(k >= 0, special.gammainc(count_of(k) + 1, m)))
formula(special.chdtri)(lambda df, p: 2 * special.gammainccinv(df / 2, p))
formula(special.gdtrix)(lambda a, b, p: _if_defined(a >= 0, special.gammaincinv(b, p) / a))
formula(special.gdtria)(lambda p, b, x: _if_defined(x >= 0, special.gammaincinv(b, p) / x))


@formula(special.fdtri)
def _fdtri(m: Any, n: Any, p: Any) -> Any:
    m, n, p = (each.astype(float) for each in (m, n, p))
    share, rest = special.betaincinv(m / 2, n / 2, p), special.betainccinv(n / 2, m / 2, p)
    return _if_defined((m > 0) & (n > 0), n * share / (m * rest))


def _binomial(function: Any, k: Any, n: Any, p: Any, at_end: float) -> Any:
    k, n = count_of(k.astype(float)), whole_part(n)
    inside = function(k + 1, n - k, p.astype(float))
    return _if_defined((p >= 0) & (p <= 1) & (k >= 0) & (k <= n), np.where(k == n, at_end, inside))


def _negative_binomial(function: Any, k: Any, n: Any, p: Any) -> Any:
    k, n = whole_part(k), whole_part(n)
    return _if_defined((k >= 0) & (n > 0), function(n, k + 1, p.astype(float)))


formula(special.bdtr)(lambda k, n, p: _binomial(special.betaincc, k, n, p, 1))
formula(special.bdtri)(lambda k, n, y: _binomial(special.betainccinv, k, n, y, np.nan))
formula(special.nbdtr)(partial(_negative_binomial, special.betainc))
formula(special.nbdtrc)(partial(_negative_binomial, special.betaincc))


@formula(special.nbdtri)
def _nbdtri(k: Any, n: Any, y: Any) -> Any:
    is_end = (whole_part(k) >= 0) & (whole_part(n) <= 0) & ((y == 0) | (y == 1))
    return np.where(is_end, y, _negative_binomial(special.betaincinv, k, n, y))


@formula(special.bdtrc)
def _bdtrc(k: Any, n: Any, p: Any) -> Any:
    is_sure = (k < 0) & (k < whole_part(n) + 1) & (p >= 0) & (p <= 1)
    return np.where(is_sure, 1, _binomial(special.betainc, k, n, p, 0))


@formula(special.pdtri)
def _pdtri(k: Any, y: Any) -> Any:
    k = whole_part(k)
    return _if_defined((k >= 0) & (y < 1), special.gammainccinv(k + 1, y.astype(float)))
