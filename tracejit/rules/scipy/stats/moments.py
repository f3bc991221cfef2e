"""Moments and entropies that SciPy computes in compiled code, by masks or with a short cut."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats import general
from tracejit.rules.scipy.stats.logarithms import LOG_TWO, exp, horner
from tracejit.rules.scipy.stats.tails import Methods

NORMAL_ENTROPY = (1 + math.log(2 * math.pi)) / 2
FROM_RAW: Methods = {"_stats": lambda self, *shapes: (None,) * 4}


def from_cumulants(cumulants: Sequence[Any]) -> Any:
    """The raw moment whose order is the number of cumulants."""
    raw: list[Any] = [1.0]
    for n in range(1, len(cumulants) + 1):
        raw.append(sum(math.comb(n - 1, k) * cumulants[k] * raw[n - 1 - k] for k in range(n)))
    return raw[-1]


def standardised(raw: Sequence[Any]) -> list[Any]:
    """The mean, variance, skewness and excess kurtosis, from the first four raw moments."""
    mean, variance = raw[0], raw[1] - raw[0] ** 2
    third = raw[2] - (mean * mean + 3 * variance) * mean
    fourth = raw[3] - ((mean * mean + 6 * variance) * mean + 4 * third) * mean
    return [mean, variance, third / variance**1.5, fourth / variance**2 - 3]


def rising(a: Any, step: Any) -> Any:
    """gamma(a + step) / gamma(a), for positive arguments of gamma."""
    return np.exp(special.gammaln(a + step) - special.gammaln(a))


def _pareto(self: Any, b: Any) -> Any:
    return (
        np.where(b > 1, b / (b - 1), np.inf),
        np.where(b > 2, b / (b - 2) / (b - 1) ** 2, np.inf),
        np.where(b > 3, 2 * (b + 1) / (b - 3) * np.sqrt(1 - 2 / b), np.nan),
        np.where(b > 4, 6 * horner(b, (-2, -6, 1, 1)) / (b * (b - 3) * (b - 4)), np.nan),
    )


def _student_entropy(self: Any, df: Any) -> Any:
    half = df / 2
    change = special.digamma(half + 0.5) - special.digamma(half)
    near = (half + 0.5) * change + np.log(df) / 2 + special.betaln(half, 0.5)
    far = horner(1 / df, (NORMAL_ENTROPY, 1, 1 / 4, -1 / 6, -1 / 8, 3 / 10, 1 / 4))
    return np.where(df < 100, near, far)


def _crystalball(self: Any, n: int, beta: Any, m: Any) -> Any:
    """The normal core above `-beta`, and the power law below it."""
    height, reach = np.exp(-beta * beta / 2), m / beta
    core = [math.sqrt(2 * math.pi) * special.ndtr(beta), height]
    for k in range(2, n + 1):
        core.append((k - 1) * core[k - 2] + (-beta) ** (k - 1) * height)
    beyond = [reach / (m - 1)]  # the integrals of powers of the distance below `-beta`
    for k in range(1, n + 1):
        beyond.append(beyond[-1] * k * reach / (m - 1 - k))
    tail = (-1) ** n * sum(math.comb(n, k) * beta ** (n - k) * beyond[k] for k in range(n + 1))
    moment = (core[n] + height * tail) / (core[0] + height * beyond[0])
    return np.where(n + 1 < m, moment, np.inf)


def _skew_t(self: Any, n: int, a: Any, b: Any) -> Any:
    def term(k: int) -> Any:
        ratio = exp(special.betaln(a + n / 2 - k, b - n / 2 + k) - special.betaln(a, b))
        return (-1) ** k * math.comb(n, k) * ratio

    moment = ((a + b) / 4) ** (n / 2) * sum(map(term, range(n + 1)))
    return np.where((a > n / 2) & (b > n / 2), moment, np.nan)


def _truncnorm_edges(self: Any, a: Any, b: Any, power: int, about: Any = 0.0) -> Any:
    """`pdf(x) * (x - about)**power` at `a`, less that at `b`."""

    def at(x: Any) -> Any:
        finite = np.where(np.isinf(x), 0, x)
        return np.where(np.isinf(x), 0, self._pdf(finite, a, b) * (finite - about) ** power)

    return at(a) - at(b)


def _truncnorm(self: Any, n: int, a: Any, b: Any) -> Any:
    lower = (n - 1) * _truncnorm(self, n - 2, a, b) if n > 1 else 0
    return lower + _truncnorm_edges(self, a, b, n - 1) if n else 1.0


def _truncnorm_stats(self: Any, a: Any, b: Any) -> Any:
    mean = _truncnorm(self, 1, a, b)
    return mean, 1 + _truncnorm_edges(self, a, b, 1, mean), None, None


def _skewnorm(self: Any, n: int, a: Any) -> Any:
    """It is `share * |U| + sqrt(1 - share**2) * V`, for two normal variates."""
    rest = 1 / (1 + a * a)
    share = a * np.sqrt(rest)

    def absolute(k: int) -> float:
        return float(2 ** (k / 2) * math.gamma((k + 1) / 2) / math.sqrt(math.pi))

    return sum(
        math.comb(n, k) * absolute(n - k) * absolute(k) * share ** (n - k) * rest ** (k // 2)
        for k in range(0, n + 1, 2)
    )


def _genpareto(self: Any, n: int, c: Any) -> Any:
    return np.where(c * n < 1, math.prod(k / (1 - k * c) for k in range(1, n + 1)), np.inf)


def _trapezoid(self: Any, n: int, c: Any, d: Any) -> Any:
    return 2 * (horner(d, [1.0] * (n + 2)) - c ** (n + 1)) / ((1 + d - c) * (n + 1) * (n + 2))


def _loguniform(self: Any, n: int, a: Any, b: Any) -> Any:
    return b**n * special.exprel(n * (np.log(a) - np.log(b)))


def _negative_binomial(self: Any, n: Any, p: Any) -> Any:
    failures = n * (1 - p)
    return failures / p, failures / p / p, (2 - p) / np.sqrt(failures), 6 / n + p * p / failures


def _hypergeometric(self: Any, total: Any, good: Any, drawn: Any) -> Any:
    mean = drawn * good / total
    return mean, mean * (1 - good / total) * (total - drawn) / (total - 1), None, None


def _vonmises_entropy(self: Any, kappa: Any) -> Any:
    """`i0e` and `i1e` have a kink at 0."""
    ratio = special.i1e(kappa) / special.i0e(kappa)
    ratio = np.where(
        kappa < 1, with_derivative_of(ratio, special.i1(kappa) / special.i0(kappa)), ratio
    )
    return kappa * (1 - ratio) - self._logpdf(0 * kappa, kappa)


_BY_QUADRATURE = {"_entropy": general.CONTINUOUS["_entropy"]}
_BY_SUMS = {"_entropy": general.DISCRETE["_entropy"]}

FORMS: dict[str, Methods] = {
    "argus": FROM_RAW,
    "binom": _BY_SUMS,
    "burr": FROM_RAW,
    "crystalball": {"_munp": _crystalball, "_bulk": lambda self, beta, m: (-beta, 1 + beta / 2)},
    "dpareto_lognorm": {
        "_munp": lambda self, n, u, s, a, b: np.where(
            a > n, a * b / ((a - n) * (b + n)) * np.exp(n * u + (n * s) ** 2 / 2), np.nan
        )
    },
    "fisk": FROM_RAW,
    "gennorm": {
        "_stats": lambda self, beta: (0.0, None, 0.0, None),
        "_munp": lambda self, n, beta: (1 - n % 2) * rising(1 / beta, n / beta),
    },
    "genpareto": {"_munp": _genpareto},
    "gompertz": _BY_QUADRATURE,
    "hypergeom": {"_stats": _hypergeometric, **_BY_SUMS},
    "invgauss": _BY_QUADRATURE,
    "jf_skew_t": {"_munp": _skew_t},
    "kappa3": {**FROM_RAW, "_has_moment": lambda self, n, a: n < a},
    "loguniform": {"_munp": _loguniform},
    "moyal": {"_munp": general.CONTINUOUS["_munp"]},
    "nakagami": {
        "_entropy": lambda self, nu: (
            self.sibling("gamma")._entropy(nu) - (special.digamma(nu) + np.log(nu)) / 2 - LOG_TWO
        )
    },
    "nbinom": {"_stats": _negative_binomial},
    "pareto": {"_stats": _pareto},
    "skewnorm": {"_munp": _skewnorm},
    "t": {"_entropy": _student_entropy},
    "trapezoid": {"_munp": _trapezoid},
    "truncexpon": {"_munp": general.CONTINUOUS["_munp"]},
    "truncnorm": {
        "_munp": _truncnorm,
        "_stats": _truncnorm_stats,
        "_entropy": lambda self, a, b: (
            _truncnorm(self, 2, a, b) / 2 - self._logpdf(0 * np.isinf(a), a, b)
        ),
    },
    "vonmises": {"_entropy": _vonmises_entropy},
    "vonmises_line": {"_entropy": _vonmises_entropy},
}
