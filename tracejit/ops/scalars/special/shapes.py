"""The incomplete gamma and beta functions and Student's integral, with derivatives in the shapes.

Each derivative up to the third is an entry: `betainc_2_1` is taken twice in `a` and once in `b`.
Its routine carries Taylor coefficients through the series for the smaller tail, so it keeps its
digits in both tails. Its slope in `x` is the same derivative of the density.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tracejit.ops.elementwise import Formula, Partial, Term, call
from tracejit.ops.scalars.arithmetic import scale, scale_both, where
from tracejit.ops.scalars.formulas import define_formula, where_needed
from tracejit.ops.scalars.special import incomplete
from tracejit.ops.scalars.special.differences import log_minus_linear
from tracejit.ops.scalars.special.entries import define_special, in_float64, unavailable
from tracejit.ops.scalars.special.jets import Jet, Order, choose, over_fraction, powers, series

_HIGHEST = 3
_NORMAL_FROM = 1e20  # degrees of freedom at which Student's distribution rounds to the normal one
_BERNOULLI = [1, -1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30]


def _log_gamma_slope(n: int, x: Term) -> Term:
    """The nth derivative of gammaln."""
    if n > 2:
        return (-1) ** n * math.factorial(n - 1) * call("zeta", n, x)
    return call("digamma" if n == 1 else "trigamma", x)


def _rise(n: int, x: Term, h: Term) -> Term:
    """The nth derivative of gammaln(x + h) - gammaln(x)."""
    if n > 2:
        return _log_gamma_slope(n, x + h) - _log_gamma_slope(n, x)
    return call(f"{('gammaln', 'digamma', 'trigamma')[n]}_rise", x, h)


def _gamma_powers(order: Order, a: Term, x: Term, value: Term) -> Jet:
    """x**a / gamma(a + 1), scaled so that it has this value."""

    def logarithm(n: int) -> Term:
        if n == 1:
            return call("log", x) - _log_gamma_slope(1, a + 1)
        return -_log_gamma_slope(n, a + 1) if n else a

    return Jet.of(order, logarithm).exp(value)


def _gamma_of_large_shape(n: int, a: Term, x: Term, weight: Term) -> Term:
    """A step of one in `a` takes `weight` off the lower tail, so Bernoulli's series applies."""
    # The asymptotic series of the derivatives of log(weight), then those of the weight itself.
    u = 1 / a
    first = call("log1p", (x - a) * u) - u * (0.5 - u / 12)
    slopes = [first, -u * (1 - u * (0.5 - u / 6)), u * u * (1 - u), -2 * u * u * u]
    found = [weight]
    for m in range(n + len(_BERNOULLI) - 2):
        terms = [math.comb(m, k) * s * found[m - k] for k, s in enumerate(slopes[: m + 1])]
        found.append(sum(terms[1:], terms[0]))
    terms = [b / math.factorial(k) * found[n - 1 + k] for k, b in enumerate(_BERNOULLI) if b]
    return -sum(terms[1:], terms[0])


def _gamma_by_shape(order: Order, a: Term, x: Term) -> Term:
    weight = incomplete.gamma_weight(a, x, -a * log_minus_linear((x - a) / a, x / a))
    inside = (x > 0) & (x < np.inf) & (a < np.inf) & (weight > 0)
    shape, below, is_large = Jet.variable(order, a, 0), x < a + 1, a >= incomplete.UNIFORM_FROM
    summed = inside & ~is_large
    lower = series(summed & below, lambda k, term: [term * x / (shape + k)], shape.lift(1))
    upper = shape * over_fraction(
        summed & ~below,
        -shape + (x + 1),
        lambda k: ((shape - k) * k, -shape + (x + 1 + 2 * k)),
    )
    result = (_gamma_powers(order, a, x, weight) * choose(below, lower, -upper)).derivative()
    result = where_needed(is_large, lambda: _gamma_of_large_shape(order[0], a, x, weight), result)
    return where((a >= 0) & (x >= 0), where(inside, result, 0), np.nan)


def _gamma_density(order: Order, a: Term, x: Term) -> Term:
    density = incomplete.gamma_density(a, x)
    if not any(order):
        return density
    ratio = _gamma_powers(order, a, x, a.like(1)) * Jet.variable(order, a, 0) / a
    return scale_both(density, ratio.derivative())


def _beta_tail(a: Jet, b: Jet, x: Jet, y: Jet, weight: Jet) -> Term:
    """`y` is 1 - x, and `weight` is x**a y**b gamma(a + b + 1) / (gamma(a + 1) gamma(b + 1))."""
    below = (b.value + 1) * x.value < (a.value + 1) * y.value
    p, q, z, rest = (choose(below, *pair) for pair in [(a, b), (b, a), (x, y), (y, x)])
    lead, total = p * rest - q * z + 1, a + b

    def terms(k: Term) -> tuple[Jet, Jet]:
        middle = p + (2 * k - 1)
        inner = (q - k) * z * k / middle
        rising = choose(k > 1, p + (k - 1), p.lift(1))  # the whole fraction is divided by p
        numerator = rising * ((total + (k - 1)) / middle) * inner * z
        return numerator, inner + (p + k) / (middle + 2) * (lead + (rest + 1) * k) + k

    inside = (x.value > 0) & (y.value > 0) & (weight.value > 0)
    tail = (weight * (q / total) * over_fraction(inside, lead / (p + 1), terms)).derivative()
    return where(inside, where(below, tail, -tail), 0)


def _beta_powers(order: Order, a: Term, b: Term, x: Term, value: Term) -> Jet:
    """The weight of `_beta_tail`, scaled so that it has this value."""

    def logarithm(i: int, j: int) -> Term:
        if i and j:
            return _log_gamma_slope(i + j, a + b + 1)
        if i + j == 1:
            power = call("log", x) if i else call("log1p", -x)
            return power + (_rise(1, a + 1, b) if i else _rise(1, b + 1, a))
        return _rise(i, a + 1, b) if i else _rise(j, b + 1, a) if j else a

    return Jet.of(order, logarithm).exp(value)


def _beta_by_shapes(order: Order, a: Term, b: Term, x: Term) -> Term:
    weight = incomplete.beta_weight(a, b, x, b * x - a * (1 - x)) * (1 / a + 1 / b)
    p, q = Jet.variable(order, a, 0), Jet.variable(order, b, 1)
    result = _beta_tail(p, q, p.lift(x), p.lift(1 - x), _beta_powers(order, a, b, x, weight))
    return where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), result, np.nan)


def _beta_density(order: Order, a: Term, b: Term, x: Term) -> Term:
    density = incomplete.beta_density(a, b, x)
    if not any(order):
        return density
    p, q = Jet.variable(order, a, 0), Jet.variable(order, b, 1)
    one = p.lift(1)
    ratio = _beta_powers(order, a, b, x, one.value) * choose(
        a < b, p * (q / (p + q)), q * (p / (p + q))
    )
    return scale_both(density, ratio.derivative() / ratio.value)


def _student_jet(order: Order, df: Term, t: Term) -> Jet:
    """The density."""
    df = call("minimum", df, _NORMAL_FROM)
    freedom, half = Jet.variable(order, df, 0), df.like(0.5)

    def peak(n: int) -> Term:
        if not n:
            return _rise(0, df / 2, half) - 0.5 * call("log", math.pi * df)
        power = (-1) ** n * math.factorial(n - 1) / 2 / math.prod([df] * (n - 1), start=df)
        return _rise(n, df / 2, half) / 2**n + power

    logarithm = Jet.of(order, peak) - (freedom + 1) * 0.5 * (freedom.lift(t * t) / freedom).log1p()
    return logarithm.exp(call("exp", logarithm.value))


def student_density(order: Order, df: Term, t: Term) -> Term:
    result = where((t * t).equals(np.inf), 0, _student_jet(order, df, t).derivative())
    return where(df > 0, result, np.nan)


def _student(df: Term, t: Term) -> Term:
    square = t * t
    x, y = df / (df + square), square / (df + square)
    is_far = x < 0.5
    far = where_needed(is_far, lambda: call("betainc", df / 2, 0.5, x), x)
    tail = where_needed(~is_far, lambda: call("betaincc", 0.5, df / 2, y), far) / 2
    result = where_needed(df > _NORMAL_FROM, lambda: call("ndtr", t), where(t < 0, tail, 1 - tail))
    return where(df > 0, result, np.nan)


def _student_by_freedom(order: Order, df: Term, t: Term) -> Term:
    freedom, square = Jet.variable(order, df, 0), t * t
    total, one = freedom + square, freedom.lift(1)
    weight = _student_jet(order, df, t) * abs(t) * (one + one / freedom) * 2
    tail = _beta_tail(freedom * 0.5, one * 0.5, freedom / total, one * square / total, weight)
    result = where(df > _NORMAL_FROM, 0, where(t < 0, 0.5 * tail, -0.5 * tail))
    return where((df > 0) & t.equals(t), result, np.nan)


def _partials(
    name: str, shapes: list[str], density: Callable[..., Term], order: Order, sign: int = 1
) -> list[Partial]:
    def along(slope: Formula) -> Partial:
        return lambda t, *terms: scale(t, slope(*terms[:-1]) if sign > 0 else -slope(*terms[:-1]))

    partials = []
    for k, shape in enumerate(shapes):
        higher = [n + (j == k) for j, n in enumerate(order)]
        slope = along(partial(call, "_".join([name, *map(str, higher)])))
        partials.append(slope if sum(higher) <= _HIGHEST else unavailable(name, shape, _HIGHEST))
    return [*partials, along(in_float64(partial(density, order)))]


def _define(name: str, shapes: str, value: Formula, by_shapes: Formula, density: Formula) -> None:
    partials, count = partial(_partials, name, shapes.split(), density), len(shapes.split())
    zero, cost = (0,) * count, 500 + 1000 * count
    if name == "stdtr":
        define_special(name, *partials(zero), routine=in_float64(value), cost=2500)
    else:
        for suffix, sign in (("", 1), ("c", -1)):
            routine = in_float64(partial(value, upper=sign < 0))
            define_special(name + suffix, *partials(zero, sign), routine=routine, cost=cost)
    for order in powers((_HIGHEST,) * count):
        if 0 < sum(order) <= _HIGHEST:
            label, routine = "_".join([name, *map(str, order)]), partial(by_shapes, order)
            define_formula(label, *partials(order), routine=in_float64(routine), cost=3 * cost)


_define("gammainc", "a", incomplete.incomplete_gamma, _gamma_by_shape, _gamma_density)
_define("betainc", "a b", incomplete.incomplete_beta, _beta_by_shapes, _beta_density)
_define("stdtr", "df", _student, _student_by_freedom, student_density)
