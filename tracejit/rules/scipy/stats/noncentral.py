"""The noncentral distributions, and those that are written with the Bessel function K.

A noncentral chi-squared or F distribution is a Poisson mixture of central ones. Its terms form a
bell, which a fixed number of them sums to rounding: if the bell is wide, they are evenly spaced.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.discrete import log_poisson
from tracejit.rules.scipy.stats.logarithms import HALF_LOG_TWO_PI, LOG_TWO, exp, held, log_bell
from tracejit.rules.scipy.stats.moments import FROM_RAW, from_cumulants, rising
from tracejit.rules.scipy.stats.quadrature import lifted
from tracejit.rules.scipy.stats.tails import Methods, Scaled

_TERMS, _BEFORE_PEAK = 64, 28
_HUGE_LOGARITHM = 700.0
_STEP = 0.25
_TIMES = np.arange(-9, 10, _STEP)  # of the trapezoid rule in the noncentral t density


def _mixture(level: Callable[[Any], Any], rate: Any, peak: Any) -> Scaled:
    """The Poisson mixture of `exp(level(j))`, whose largest term is near `peak`."""
    rate, peak = lifted(rate, held(np.where(np.isfinite(peak), peak, 0)))
    stride = np.maximum(np.floor(np.sqrt(peak) / 1.9), 1)
    j = held(np.maximum(np.floor(peak) - _BEFORE_PEAK * stride, 0) + stride * np.arange(_TERMS))
    # At a rate of 0 the second weight vanishes and still has a slope, so there it is a power.
    is_central = rate == 0
    weights = np.where(is_central, -rate - special.gammaln(j + 1), log_poisson(j, rate))
    exponents = weights + level(j)
    top = held(np.where(is_central & (j > 0), -np.inf, exponents).max(-1, keepdims=True))
    terms = exp(np.minimum(exponents - np.where(np.isinf(top), 0, top), _HUGE_LOGARITHM))
    terms = terms * np.where(is_central, rate**j, stride)
    return Scaled(np.where(np.isinf(top), 1, terms.sum(-1, keepdims=True))[..., 0], top[..., 0])


def _poisson_mixture(central: str, parts: Callable[..., tuple[Any, ...]]) -> Methods:
    """`parts(x, *shapes)` gives the rate, the density's peak term, the central variate, its
    derivative in `x`, and its shapes. The first of those grows by 1 from term to term."""

    def mixed(self: Any, method: str, choose: Any, *args: Any) -> Scaled:
        rate, peak, y, _, *shapes = parts(*args)
        function, (y, first, *rest) = getattr(self.sibling(central), method), lifted(y, *shapes)
        return _mixture(lambda j: function(y, first + j, *rest), rate, choose(peak, rate))

    def tails(self: Any, *args: Any) -> tuple[Scaled, Scaled]:
        return mixed(self, "_logcdf", np.minimum, *args), mixed(self, "_logsf", np.maximum, *args)

    def log_density(self: Any, x: Any, *shapes: Any) -> Any:
        level = mixed(self, "_logpdf", lambda peak, _: peak, x, *shapes).logarithm()
        return np.where(x == np.inf, -np.inf, level + np.log(parts(x, *shapes)[3]))

    return {
        "_logpdf": log_density,
        **general.with_form(tails),
        **general.SEARCHED,
        "_guess": lambda self, below, above, *shapes: self._munp(1, *shapes),
    }


def _positive_root(b: Any, c: Any) -> Any:
    """Of `j**2 + b * j - c`."""
    return (np.sqrt(b * b + 4 * c) - b) / 2


def _chi2_parts(x: Any, df: Any, nc: Any) -> tuple[Any, ...]:
    return nc / 2, _positive_root(df / 2, nc * x / 4), x / 2, 0.5, df / 2


def _f_parts(x: Any, dfn: Any, dfd: Any, nc: Any) -> tuple[Any, ...]:
    odds = x * dfn / dfd
    pull = nc / 2 * odds / (1 + odds)
    peak = _positive_root(dfn / 2 - pull, pull * (dfn + dfd) / 2)
    return nc / 2, peak, odds, dfn / dfd, dfn / 2, dfd / 2


def _chi2_moment(n: int, df: Any, nc: Any) -> Any:
    return from_cumulants([2**k * math.factorial(k) * (df + (k + 1) * nc) for k in range(n)])


def _f_moment(self: Any, n: int, dfn: Any, dfd: Any, nc: Any) -> Any:
    inverse = math.prod(dfd / dfn / (dfd - 2 * k) for k in range(1, n + 1))
    return np.where(dfd > 2 * n, _chi2_moment(n, dfn, nc) * inverse, np.nan)


def _student(self: Any, x: Any, df: Any, nc: Any) -> Any:
    """It holds the integral of `y**df * exp(-(y - shift)**2 / 2)`, which is taken in `log(y)`."""
    spread = np.hypot(x, np.sqrt(df))
    shift, power = lifted(nc * x / spread, df + 1)
    peak = held(_positive_root(-shift, power))
    width, bend = held(1 / np.sqrt(peak * peak + power)), np.exp(-_TIMES - 3)
    t = width * (_TIMES - bend)
    gap, growth = peak - shift, peak * np.expm1(t)
    total = (exp(power * t - growth * (gap + growth / 2)) * (width * _STEP * (1 + bend))).sum(-1)
    inner = np.log(total) + (power * np.log(peak) - gap * gap / 2)[..., 0]
    scale = LOG_TWO - HALF_LOG_TWO_PI + df / 2 * np.log(df / 2) - special.gammaln(df / 2)
    level = scale - (df + 1) * np.log(spread) - df * (nc / spread) ** 2 / 2 + inner
    return np.where(df == np.inf, log_bell(x - nc), np.where(np.isinf(x), -np.inf, level))


def _student_moment(self: Any, n: int, df: Any, nc: Any) -> Any:
    normal = from_cumulants([nc, 1.0, *[0.0] * n][:n])
    return np.where(df > n, (df / 2) ** (n / 2) * rising(df / 2, -n / 2) * normal, np.nan)


def _of_square(method: str) -> Callable[..., Any]:
    """Rice's distribution is that of the root of a noncentral chi-squared variate."""
    return lambda self, x, b: getattr(self.sibling("ncx2"), method)(x * x, 2.0, b * b)


def _rice(self: Any, x: Any, b: Any) -> Any:
    """`i0e` has a kink at 0."""
    z = x * b
    scaled = np.where(z < 1, np.log(special.i0(z)) - z, np.log(special.i0e(z)))
    return x * exp(scaled - (x - b) ** 2 / 2)


def _rice_moment(self: Any, n: int, b: Any) -> Any:
    def level(j: Any) -> Any:
        return special.gammaln(j + 1 + n / 2) - special.gammaln(j + 1)

    return 2 ** (n / 2) * _mixture(level, b * b / 2, b * b / 2).value()


def _skellam(self: Any, k: Any, mu1: Any, mu2: Any) -> Any:
    greater, lesser = np.where(k < 0, mu2, mu1), np.where(k < 0, mu1, mu2)
    return self.sibling("ncx2")._logpdf(2 * greater, 2 * abs(k) + 2, 2 * lesser) + LOG_TWO


def _skellam_tail(self: Any, x: Any, mu1: Any, mu2: Any, *, is_upper: bool) -> Any:
    k, chi2 = held(np.floor(x)), self.sibling("ncx2")
    negative, positive = (2 * mu2, -2 * k, 2 * mu1), (2 * mu1, 2 * k + 2, 2 * mu2)
    args = [np.where(k < 0, *pair) for pair in zip(negative, positive, strict=True)]
    return np.where((k < 0) != is_upper, chi2._cdf(*args), chi2._sf(*args))


def _log_bessel(order: Any, x: Any) -> Any:
    return np.log(special.kve(order, x))


def _geninvgauss(self: Any, x: Any, p: Any, b: Any) -> Any:
    level = (p - 1) * np.log(x) - b * (x - 1) ** 2 / (2 * x) - LOG_TWO - _log_bessel(p, b)
    return np.where((x > 0) & (x < np.inf), level, -np.inf)


def _hyperbolic(self: Any, x: Any, p: Any, a: Any, b: Any) -> Any:
    gamma, radius = np.sqrt((a - b) * (a + b)), np.hypot(1, x)
    scale = p * np.log(gamma) - HALF_LOG_TWO_PI - _log_bessel(p, gamma)
    bessel = (p - 0.5) * np.log(radius / a) + _log_bessel(p - 0.5, a * radius)
    return scale + bessel + (gamma + b * x - a * radius)


def _hyperbolic_moment(self: Any, n: int, p: Any, a: Any, b: Any) -> Any:
    """It is `b * V + sqrt(V) * Z`, where `Z` is normal and `V` is generalised inverse Gaussian."""
    gamma = np.sqrt((a - b) * (a + b))

    def term(k: int) -> Any:
        mixing = special.kve(p + (n - k), gamma) / special.kve(p, gamma) / gamma ** (n - k)
        return math.comb(n, 2 * k) * math.prod(range(1, 2 * k, 2)) * b ** (n - 2 * k) * mixing

    return sum(map(term, range(n // 2 + 1)))


def _hyperbolic_bulk(self: Any, *shapes: Any) -> tuple[Any, Any]:
    """With heavy tails, the density has a peak of width 1 at 0, far narrower than its variance."""
    a, b = shapes[-2:]
    mean, deviation = general.bulk_by_moments(self, *shapes)
    is_peaked = a * a - b * b < 1
    return np.where(is_peaked, 0, mean), np.where(is_peaked, np.sqrt(deviation), deviation)


_FROM_DENSITY = {**general.INTEGRATED, **general.SEARCHED}

FORMS: dict[str, Methods] = {
    "genhyperbolic": {
        "_logpdf": _hyperbolic,
        "_munp": _hyperbolic_moment,
        "_bulk": _hyperbolic_bulk,
        **_FROM_DENSITY,
        **FROM_RAW,
    },
    "geninvgauss": {
        "_logpdf": _geninvgauss,
        "_munp": lambda self, n, p, b: special.kve(p + n, b) / special.kve(p, b),
        "_bulk": general.bulk_by_moments,
        **_FROM_DENSITY,
    },
    "ncf": {
        **_poisson_mixture("betaprime", _f_parts),
        "_munp": _f_moment,
        **FROM_RAW,
    },
    "nct": {
        "_logpdf": _student,
        "_munp": _student_moment,
        "_bulk": lambda self, df, nc: (held(nc), held(np.sqrt(1 + nc * nc / (2 * df + 1)))),
        **_FROM_DENSITY,
        **FROM_RAW,
    },
    "ncx2": {
        **_poisson_mixture("gamma", _chi2_parts),
        "_munp": lambda self, n, df, nc: _chi2_moment(n, df, nc),
    },
    "norminvgauss": {
        "_logpdf": lambda self, x, a, b: _hyperbolic(self, x, -0.5, a, b),
        "_munp": lambda self, n, a, b: _hyperbolic_moment(self, n, -0.5, a, b),
        "_bulk": _hyperbolic_bulk,
        **_FROM_DENSITY,
    },
    "rice": {
        "_pdf": _rice,
        **{method: _of_square(method) for method in ("_cdf", "_sf", "_logcdf", "_logsf")},
        "_munp": _rice_moment,
        **general.SEARCHED,
    },
    "skellam": {
        "_logpmf": _skellam,
        "_cdf": lambda self, *args: _skellam_tail(self, *args, is_upper=False),
        "_sf": lambda self, *args: _skellam_tail(self, *args, is_upper=True),
    },
}
