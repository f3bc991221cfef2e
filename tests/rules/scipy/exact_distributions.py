"""The traced distributions in mpmath, from their definitions, and where to try each one.

A row's `tails` gives the probabilities below and above a point. Only the smaller must be accurate.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
from mpmath import atan2, erf, exp, expm1, log, log1p, pi, sqrt

INF = float("inf")
HALF_LINE = [1e-30, 1e-9, 1e-3, 0.25, 1, 3, 9, 30, 200, 900, 1e6, 1e30]
LINE = [0, *HALF_LINE, *[-x for x in HALF_LINE]]
UNIT = [1e-30, 1e-9, 1e-3, 0.25, 0.5, 0.875, 1 - 2**-20, 1 - 2**-45]
COUNTS = [0, 1, 2, 3, 7, 40, 900, 10**6]
ONE_SHAPE = [(1e-8,), (0.3,), (1,), (2,), (7.5,), (150,), (3e4,), (1e8,)]
TWO_SHAPES = [
    *[(1e-8, 1e-6), (0.3, 0.6), (1, 2), (2, 7.5), (150, 0.5)],
    *[(3, 1e8), (1e8, 2.5), (2e4, 5e4), (1e8, 3e8)],
]
SIGNED = [(x,) for x in (-40, -1, -0.3, -1e-3, -1e-9, 0, 1e-9, 4e-3, 0.5, 1, 40)]


@dataclass
class Row:
    log_density: Callable
    tails: Callable | None
    quantile: Callable | None
    points: list
    shapes: list = ((),)
    fixed: tuple = ()  # the shapes in which the tails have no derivative
    whole: tuple = ()  # the shapes that are whole numbers


def _memoised(function):
    """Most of the points of a difference quotient share most of their arguments."""
    cached = functools.lru_cache(64)(lambda x, precision: function(x))
    return lambda x: cached(x, mp.mp.prec)


loggamma = _memoised(mp.loggamma)


def _fraction(first, terms):
    """first + a1 / (b1 + a2 / (b2 + ...)). Nearby points get one depth, so it is smooth."""
    depth, last = 8, None
    while True:
        value = 0
        for k in range(depth, 0, -1):
            a, b = terms(k)
            value = a / (b + value)
        if last is not None and abs(value - last) <= 1e-30 * abs(first + value):
            return first + value
        depth, last = 2 * depth, value


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def gamma_tails(a, x):
    """mpmath's own series give up for large shapes."""
    weight = exp(a * log(x) - x - loggamma(a))
    if x < a + 4.567:
        terms = lambda k: (-(a + k // 2) * x if k % 2 else k // 2 * x, a + k)
        below = weight / _fraction(a, terms)
        return below, 1 - below
    above = weight / _fraction(x + 1 - a, lambda k: (k * (a - k), x + 1 - a + 2 * k))
    return 1 - above, above


def beta_tails(a, b, x, y):
    if x * (a + b + 2.468) > a + 1.2345:
        return _beta_tails(b, a, y, x)[::-1]
    return _beta_tails(a, b, x, y)


def _beta_tails(a, b, x, y):
    def terms(k):
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k)), 1

    below = exp(a * log(x) + b * log(y) - log_beta(a, b)) / a / _fraction(1, terms)
    return below, 1 - below


def decay(x):
    """exp(-x), and 0 where even its exponent would not fit in memory."""
    return exp(-x) if x < mp.mpf(10) ** 400 else mp.mpf(0)


def grow(x):
    return exp(min(x, mp.mpf(10) ** 4))


@_memoised
def normal(x):
    return mp.erfc(-x / sqrt(2)) / 2


def log_bell(x):
    return -x * x / 2 - log(2 * pi) / 2


@_memoised
def probit(q):
    x = -sqrt(-2 * log(min(q, 1 - q))) + 1
    for _ in range(30):
        x -= (step := (log(normal(x)) - log(min(q, 1 - q))) * normal(x) / mp.npdf(x))
        if abs(step) < mp.eps * 1e6:
            break
    return x if q < 0.5 else -x


def hazard(total):
    return (-expm1(-total) if total < 1 else 1 - decay(total)), decay(total)


def mirrored(tails):
    return lambda x, *shapes: (tails(x, *shapes)[0], tails(-x, *shapes)[0])


def log_ratio(c, x):
    return log1p(c * x) / c if c else x


def exp_ratio(c, x):
    return expm1(c * x) / c if c else x


def log_gamma_density(x, a):
    return (a - 1) * log(x) - x - loggamma(a)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def _normal_or_limit(x):
    return normal(x) if mp.isfinite(x) else mp.mpf(x > 0)


def _truncated_mass(a, b):
    a, b = (-b, -a) if a > 0 else (a, b)
    return _normal_or_limit(b) - _normal_or_limit(a)


def _exponnorm(x, k):
    return exp((0.5 / k - x) / k) * normal(x - 1 / k)


def _exponweib(x, a, c):
    below, above = hazard(x**c)
    return a * (log(below) if below < 0.5 else log1p(-above))


def _gennorm(x, b):
    if abs(x) ** b < 1e-3:
        series = mp.hyp1f1(1 / b, 1 + 1 / b, -(abs(x) ** b))
        half = x * series / mp.gamma(1 + 1 / b) / 2
        return 0.5 + half, 0.5 - half
    tail = gamma_tails(1 / b, min(abs(x) ** b, mp.mpf(10) ** 400))[1] / 2
    return (tail, 1 - tail)[:: 1 if x < 0 else -1]


def _invgauss(x, mu):
    extra = exp(2 / mu) * normal(-(x / mu + 1) / sqrt(x))
    return normal((x / mu - 1) / sqrt(x)) + extra, normal((1 - x / mu) / sqrt(x)) - extra


def _laplace(x, k=1):
    if x < 0:
        return exp(x / k) * k * k / (1 + k * k), 1 - exp(x / k) * k * k / (1 + k * k)
    return 1 - exp(-x * k) / (1 + k * k), exp(-x * k) / (1 + k * k)


def _laplace_quantile(q, k=1):
    if q < k * k / (1 + k * k):
        return k * log(q * (1 + k * k) / k / k)
    return -log((1 - q) * (1 + k * k)) / k


def _log_t(x, df):
    if df == INF:
        return log_bell(x)
    return -log_beta(df / 2, 0.5) - log(df) / 2 - (df + 1) / 2 * log1p(x * x / df)


def _t(x, df):
    if df == INF:
        return normal(x), normal(-x)
    tail = beta_tails(df / 2, mp.mpf(0.5), df / (df + x * x), x * x / (df + x * x))[0] / 2
    return (tail, 1 - tail)[:: 1 if x < 0 else -1]


def _triang(x, c):
    return (x * x / c, 1 - x * x / c) if x < c else (1 - (u := (1 - x) ** 2 / (1 - c)), u)


AWAY_FROM_ZERO = LINE[1:]
POWERS = ONE_SHAPE[:-1]

CONTINUOUS = {
    "beta": Row(
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * log1p(-x) - log_beta(a, b),
        lambda x, a, b: beta_tails(a, b, x, 1 - x),
        None,
        UNIT,
        TWO_SHAPES,
        fixed=(0, 1),
    ),
    "betaprime": Row(
        lambda x, a, b: (a - 1) * log(x) - (a + b) * log1p(x) - log_beta(a, b),
        lambda x, a, b: beta_tails(a, b, x / (1 + x), 1 / (1 + x)),
        None,
        HALF_LINE,
        TWO_SHAPES,
        fixed=(0, 1),
    ),
    "cauchy": Row(
        lambda x: -log(pi * (1 + x * x)),
        lambda x: (atan2(1, -x) / pi, atan2(1, x) / pi),
        lambda q: mp.tan(pi * (q - 0.5)),
        LINE,
    ),
    "chi": Row(
        lambda x, df: log_gamma_density(x * x / 2, df / 2) + log(x),
        lambda x, df: gamma_tails(df / 2, x * x / 2),
        None,
        HALF_LINE,
        ONE_SHAPE,
        fixed=(0,),
    ),
    "chi2": Row(
        lambda x, df: log_gamma_density(x / 2, df / 2) - log(2),
        lambda x, df: gamma_tails(df / 2, x / 2),
        None,
        HALF_LINE,
        ONE_SHAPE,
        fixed=(0,),
    ),
    "expon": Row(lambda x: -x, hazard, lambda q: -log1p(-q), HALF_LINE),
    "exponnorm": Row(
        lambda x, k: log(_exponnorm(x, k) / k),
        lambda x, k: (normal(x) - _exponnorm(x, k), normal(-x) + _exponnorm(x, k)),
        None,
        [0, 1e-3, 1, -1, 5, -5, 14, -14, 200, -200, 1e6, -1e6],
        [(1e-8,), (1e-3,), (0.07,), (1,), (30,), (1e8,)],
    ),
    "exponweib": Row(
        lambda x, a, c: log(a * c) + _exponweib(x, a - 1, c) - x**c + (c - 1) * log(x),
        lambda x, a, c: hazard(-_exponweib(x, a, c))[::-1],
        lambda q, a, c: (-log1p(-(q ** (1 / a)))) ** (1 / c),
        HALF_LINE,
        [(1e-8, 2), (0.3, 0.6), (1, 1), (2, 30), (1e8, 1.5), (3, 1e-3)],
    ),
    "f": Row(
        lambda x, m, n: (
            m / 2 * log(m * x / n)
            - (m + n) / 2 * log1p(m * x / n)
            - log(x)
            - log_beta(m / 2, n / 2)
        ),
        lambda x, m, n: beta_tails(m / 2, n / 2, m * x / (n + m * x), n / (n + m * x)),
        None,
        HALF_LINE,
        TWO_SHAPES,
        fixed=(0, 1),
    ),
    "fisk": Row(
        lambda x, c: log(c) + (c - 1) * log(x) - 2 * log1p(x**c),
        lambda x, c: (1 / (1 + x**-c), 1 / (1 + x**c)),
        lambda q, c: (q / (1 - q)) ** (1 / c),
        HALF_LINE,
        ONE_SHAPE,
    ),
    "gamma": Row(
        log_gamma_density, lambda x, a: gamma_tails(a, x), None, HALF_LINE, ONE_SHAPE, fixed=(0,)
    ),
    "genextreme": Row(
        lambda x, c: (1 - c) * log_ratio(c, -x) - grow(log_ratio(c, -x)),
        lambda x, c: hazard(grow(log_ratio(c, -x)))[::-1],
        lambda q, c: -exp_ratio(c, log(-log(q))),
        LINE,
        SIGNED,
    ),
    "gennorm": Row(
        lambda x, b: log(b / 2) - loggamma(1 / b) - abs(x) ** b,
        _gennorm,
        None,
        AWAY_FROM_ZERO,
        [(0.01,), (0.5,), (1,), (2,), (7.5,), (1e4,)],
        fixed=(0,),
    ),
    "genpareto": Row(
        lambda x, c: -(1 + c) * log_ratio(c, x),
        lambda x, c: hazard(log_ratio(c, x)),
        lambda q, c: exp_ratio(c, -log1p(-q)),
        HALF_LINE,
        SIGNED,
    ),
    "gompertz": Row(
        lambda x, c: log(c) + x - c * (grow(x) - 1),
        lambda x, c: hazard(c * (grow(x) - 1)),
        lambda q, c: log1p(-log1p(-q) / c),
        HALF_LINE,
        ONE_SHAPE,
    ),
    "gumbel_l": Row(
        lambda x: x - grow(x), lambda x: hazard(grow(x)), lambda q: log(-log1p(-q)), LINE
    ),
    "gumbel_r": Row(
        lambda x: -x - grow(-x), lambda x: hazard(grow(-x))[::-1], lambda q: -log(-log(q)), LINE
    ),
    "halfcauchy": Row(
        lambda x: log(2 / pi / (1 + x * x)),
        lambda x: (2 * atan2(x, 1) / pi, 2 * atan2(1, x) / pi),
        lambda q: mp.tan(pi * q / 2),
        HALF_LINE,
    ),
    "halfnorm": Row(
        lambda x: log_bell(x) + log(2),
        lambda x: (erf(x / sqrt(2)), 2 * normal(-x)),
        lambda q: probit((1 + q) / 2),
        HALF_LINE,
    ),
    "invgamma": Row(
        lambda x, a: log_gamma_density(1 / x, a) - 2 * log(x),
        lambda x, a: gamma_tails(a, 1 / x)[::-1],
        None,
        HALF_LINE,
        ONE_SHAPE,
        fixed=(0,),
    ),
    "invgauss": Row(
        lambda x, mu: log_bell((x / mu - 1) / sqrt(x)) - 1.5 * log(x),
        _invgauss,
        None,
        HALF_LINE,
        [(1e-8,), (0.01,), (1,), (7.5,), (1e8,)],
    ),
    "laplace": Row(lambda x: -abs(x) - log(2), _laplace, _laplace_quantile, AWAY_FROM_ZERO),
    "laplace_asymmetric": Row(
        lambda x, k: (x / k if x < 0 else -x * k) - log(k + 1 / k),
        _laplace,
        _laplace_quantile,
        AWAY_FROM_ZERO,
        [(1e-3,), (0.3,), (2,), (1e3,)],
    ),
    "levy": Row(
        lambda x: log_bell(1 / sqrt(x)) - 1.5 * log(x),
        lambda x: (2 * normal(-1 / sqrt(x)), erf(sqrt(0.5 / x))),
        lambda q: probit(q / 2) ** -2,
        HALF_LINE,
    ),
    "logistic": Row(
        lambda x: -2 * log(2 * mp.cosh(x / 2)),
        lambda x: (1 / (1 + exp(-x)), 1 / (1 + exp(x))),
        lambda q: log(q / (1 - q)),
        LINE,
    ),
    "lognorm": Row(
        lambda x, s: log_bell(log(x) / s) - log(s * x),
        lambda x, s: (normal(log(x) / s), normal(-log(x) / s)),
        lambda q, s: exp(s * probit(q)),
        HALF_LINE,
        [(1e-8,), (0.3,), (2,), (1e8,)],
    ),
    "loguniform": Row(
        lambda x, a, b: -log(x * log(b / a)),
        lambda x, a, b: (log(x / a) / log(b / a), log(b / x) / log(b / a)),
        lambda q, a, b: a * (b / a) ** q,
        HALF_LINE,
        [(1e-32, 1e32), (0.125, 4), (900 - 2**-10, 900 + 2**-10)],
    ),
    "lomax": Row(
        lambda x, c: log(c) - (c + 1) * log1p(x),
        lambda x, c: hazard(c * log1p(x)),
        lambda q, c: (1 - q) ** (-1 / c) - 1,
        HALF_LINE,
        ONE_SHAPE,
    ),
    "maxwell": Row(
        lambda x: log_bell(x) + log(2 * x * x),
        lambda x: gamma_tails(mp.mpf(1.5), x * x / 2),
        None,
        HALF_LINE,
    ),
    "nakagami": Row(
        lambda x, nu: log_gamma_density(nu * x * x, nu) + log(2 * nu * x),
        lambda x, nu: gamma_tails(nu, nu * x * x),
        None,
        HALF_LINE,
        ONE_SHAPE,
        fixed=(0,),
    ),
    "norm": Row(log_bell, lambda x: (normal(x), normal(-x)), probit, LINE),
    "pareto": Row(
        lambda x, b: log(b) - (b + 1) * log(x),
        lambda x, b: hazard(b * log(x)),
        lambda q, b: (1 - q) ** (-1 / b),
        [1 + 2**-40, 1 + 2**-20, *HALF_LINE],
        ONE_SHAPE,
    ),
    "powerlaw": Row(
        lambda x, a: log(a) + (a - 1) * log(x),
        lambda x, a: hazard(-a * log(x))[::-1],
        lambda q, a: q ** (1 / a),
        UNIT,
        ONE_SHAPE,
    ),
    "rayleigh": Row(
        lambda x: log(x) - x * x / 2,
        lambda x: hazard(x * x / 2),
        lambda q: sqrt(-2 * log1p(-q)),
        HALF_LINE,
    ),
    "skewnorm": Row(
        lambda x, a: log_bell(x) + log(2 * normal(a * x)),
        None,
        None,
        LINE,
        [(-1e8,), (-2,), (0,), (1e-8,), (30,)],
    ),
    "t": Row(_log_t, _t, None, LINE, [*ONE_SHAPE, (1e15,), (INF,)], fixed=(0,)),
    "triang": Row(
        lambda x, c: log(2 * x / c if x < c else 2 * (1 - x) / (1 - c)),
        _triang,
        lambda q, c: sqrt(c * q) if q < c else 1 - sqrt((1 - c) * (1 - q)),
        UNIT,
        [(0,), (1e-12,), (0.3,), (1 - 2**-22,), (1,)],
    ),
    "truncexpon": Row(
        lambda x, b: -x - log(-expm1(-b)),
        lambda x, b: (expm1(-x) / expm1(-b), (exp(-b) - exp(-x)) / expm1(-b)),
        lambda q, b: -log1p(q * expm1(-b)),
        HALF_LINE,
        [(1e-8,), (0.3,), (3.001,), (50,), (1e3,), (INF,)],
    ),
    "truncnorm": Row(
        lambda x, a, b: log_bell(x) - log(_truncated_mass(a, b)),
        lambda x, a, b: [_truncated_mass(*e) / _truncated_mass(a, b) for e in ((a, x), (x, b))],
        None,
        LINE,
        [
            *[(-0.5, 2.5), (0, INF), (-INF, 1.5), (-INF, INF), (-20, 25), (8, 40)],
            *[(-1e-8, 2e-8), (3 - 2**-12, 3 + 2**-12), (199, INF), (-901, -899.5)],
        ],
    ),
    "uniform": Row(lambda x: 0 * x, lambda x: (x, 1 - x), lambda q: q, UNIT),
    "vonmises": Row(
        lambda x, kappa: kappa * mp.cos(x) - log(2 * pi * mp.besseli(0, kappa)),
        None,
        None,
        [0, 1e-9, 1e-4, -0.25, 1, 3, -30],
        [(0,), (25,), (60,), *ONE_SHAPE],
    ),
    "weibull_max": Row(
        lambda x, c: log(c) + (c - 1) * log(-x) - (-x) ** c,
        lambda x, c: hazard((-x) ** c)[::-1],
        lambda q, c: -((-log(q)) ** (1 / c)),
        [-x for x in HALF_LINE],
        ONE_SHAPE,
    ),
    "weibull_min": Row(
        lambda x, c: log(c) + (c - 1) * log(x) - x**c,
        lambda x, c: hazard(x**c),
        lambda q, c: (-log1p(-q)) ** (1 / c),
        HALF_LINE,
        ONE_SHAPE,
    ),
}

CHANCES = [1e-30, 1e-8, 0.3, 1 - 2**-20]

DISCRETE = {
    "bernoulli": Row(
        lambda k, p: log(p) if k else log1p(-p),
        lambda k, p: (1 - p, p),
        None,
        [0, 1],
        [(p,) for p in CHANCES],
    ),
    "betabinom": Row(
        lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
        None,
        None,
        COUNTS,
        [
            *[(7, *shapes) for shapes in TWO_SHAPES],
            (10**6, 0.5, 2),
            (10**9, 3, 1e4),
            (900, 1e12, 1e13),
        ],
        whole=(0,),
    ),
    "binom": Row(
        lambda k, n, p: log_choose(n, k) + k * log(p) + (n - k) * log1p(-p),
        lambda k, n, p: beta_tails(n - k, k + 1, 1 - p, p),
        None,
        COUNTS,
        [*[(n, p) for n in (7, 900) for p in CHANCES], (2**40, 2**-38), (10**8, 0.3)],
        whole=(0,),
    ),
    "geom": Row(
        lambda k, p: log(p) + (k - 1) * log1p(-p),
        lambda k, p: hazard(-k * log1p(-p)),
        None,
        COUNTS,
        [(p,) for p in CHANCES],
    ),
    "nbinom": Row(
        lambda k, n, p: log_choose(n + k - 1, k) + n * log(p) + k * log1p(-p),
        lambda k, n, p: beta_tails(n, k + 1, p, 1 - p),
        None,
        COUNTS,
        [
            *[(n, p) for n in (1e-8, 2.5, 150) for p in CHANCES],
            *[(2**23, 1 - 2**-22), (2**40, 1 - 2**-39), (1e8, 0.3)],
        ],
        fixed=(0,),
    ),
    "poisson": Row(
        lambda k, mu: k * log(mu) - mu - loggamma(k + 1),
        lambda k, mu: gamma_tails(k + 1, mu)[::-1],
        None,
        COUNTS,
        [(1e-30,), *ONE_SHAPE],
    ),
    "randint": Row(
        lambda k, low, high: -log(high - low),
        lambda k, low, high: ((k - low + 1) / (high - low), (high - 1 - k) / (high - low)),
        None,
        COUNTS,
        [(1, 8), (-(2**40), 8)],
        whole=(0, 1),
    ),
}
