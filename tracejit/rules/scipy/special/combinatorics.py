"""Factorials, binomial coefficients and other ratios of gamma functions."""

import operator
from typing import Any

import numpy as np
from scipy import special

from tracejit.ops.elementwise import Term
from tracejit.ops.scalars.special.gamma import stirling_error
from tracejit.rules.scipy.special.ufuncs import entry, formula, with_derivative_of
from tracejit.tracing.array import Tracer, as_array, call, result_type, rule, static, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

_LARGEST_GAMMA = 170  # of an argument whose gamma function is a finite float64
_STIRLING_FROM = 10  # where the series is accurate to its second derivative


def log_gamma_excess(x: Any, h: Any) -> Any:
    """`gammaln(x + h) - gammaln(x) - h * log(x)`, which falls as `h (h - 1) / (2 x)`.

    The value and its derivatives keep their digits however large `x` is. Both are float tracers.
    """
    large = (x >= _STIRLING_FROM) & (x + h >= _STIRLING_FROM)
    ratio = h / x
    errors = [wrap(stirling_error(Term(y.value)).value) for y in (x + h, x)]
    far = x * entry("log1pmx")(ratio) + (h - 0.5) * np.log1p(ratio) + (errors[0] - errors[1])
    near = special.gammaln(x + h) - special.gammaln(x) - h * np.log(x)
    return np.where(x == np.inf, 0, np.where(large, far, near))


def _ratio_of_sines(z: Any, m: Any) -> Any:
    """sin(pi z) / sin(pi (z + m)). For a nearly whole m, the quotient's slope in z would cancel."""
    angle, turn = np.pi * (z - np.rint(z)), np.pi * (m - np.rint(m))
    near = 1 / (np.cos(turn) + np.sin(turn) / np.tan(angle))
    ratio = np.where(abs(turn) < abs(angle) / 2, near, np.sin(angle) / np.sin(angle + turn))
    return ratio * (1 - 2 * (np.rint(m) % 2))


@formula(special.poch)
def _poch(z: Any, m: Any) -> Any:
    z, m = z.astype(float), m.astype(float)
    # Where both gamma functions have negative arguments, reflect them: their poles may cancel.
    reflected, whole = (z <= 0) & (z + m <= 0), (z == np.floor(z)) & (m == np.floor(m))
    sign = np.where(whole, 1 - 2 * (m % 2), _ratio_of_sines(z, m))
    pole = (z + m <= 0) & (z + m == np.floor(z + m)) & ~(reflected & whole)
    z = np.where(reflected, 1 - z - m, z)
    lower = np.minimum(z, z + m)
    far = special.gammasgn(lower) * np.exp(entry("gammaln_rise")(z, m))
    moderate = np.maximum(abs(z), abs(z + m)) < _LARGEST_GAMMA
    ratio = np.where(moderate, special.gamma(z + m) * special.rgamma(z), far)
    ratio = with_derivative_of(ratio, np.where(lower > np.minimum(abs(m), 1), far, ratio))
    return np.where(pole, np.inf, np.where(reflected, sign * ratio, ratio))


@formula(special.binom)
def _binom(n: Any, k: Any) -> Any:
    n, k = n.astype(float), k.astype(float)
    value = 1 / ((n + 1) * special.beta(n - k + 1, k + 1))
    whole = (n == np.floor(n)) & (k == np.floor(k))
    fewer = np.where(k < n - k, k, n - k)
    more = np.where(k < n - k, n - k, k)
    inside = np.exp(entry("gammaln_rise")(more + 1, fewer) - special.gammaln(fewer + 1))
    # Counts come out whole, as SciPy's do, and keep their derivative.
    model = np.where(fewer >= 0, inside, value)
    value = with_derivative_of(np.where(whole, np.rint(value), value), model)
    edge = special.gamma(n + 1) * special.rgamma(k + 1) * special.rgamma(n - k + 1)
    value = np.where((k < 0) | (k > n), np.where(np.isfinite(edge), edge, value), value)
    return np.where((n < 0) & (n == np.floor(n)), np.nan, value)


def _exactly(function: Any, *args: Any, **options: Any) -> Any:
    """An exact count is a Python int of any size, so its arguments are guarded."""
    if any(isinstance(x, Tracer) and x.dtype.kind not in "iu" for x in args):
        refuse(f"asks {function.__name__} for an exact count of floats", "Pass exact=False.")
    return function(*static(args), exact=True, **options)


@rule(special.comb)
def comb(N: Any, k: Any, *, exact: Any = False, repetition: Any = False) -> Any:
    if exact:
        return _exactly(special.comb, N, k, repetition=static(repetition))
    n, k = as_array(N), as_array(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))[()]
    return np.where((k <= n) & (n >= 0) & (k >= 0), special.binom(n, k), 0)[()]


@rule(special.perm)
def perm(N: Any, k: Any, exact: Any = False) -> Any:
    if exact:
        return _exactly(special.perm, N, k)
    n, k = as_array(N), as_array(k)
    valid = (k <= n) & (n >= 0) & (k >= 0)
    return np.where(valid, special.poch(np.where(valid, n - k + 1, 1), k), 0)[()]


@rule(special.factorial)
def factorial(n: Any, exact: Any = False, extend: Any = "zero") -> Any:
    if exact:
        return _exactly(special.factorial, n, extend=extend)
    if extend != "zero" or as_array(n).dtype.kind == "c":
        refuse("extends the factorial to complex numbers", "Use scipy.special.gamma(n + 1).")
    if not as_array(n).size:
        return as_array(n).copy()
    given_array, n = isinstance(n, np.ndarray), as_array(n, result_type(n, 0.0))
    result = np.where(n < 0, 0, special.gamma(n + 1)).astype(float)
    return result if given_array else result[()]


@rule(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    a, d = as_array(a), operator.index(d)
    require(~(a <= (d - 1) / 2), f"condition a > {(d - 1) / 2} not met")
    terms = special.gammaln(a[..., None] - call(np.arange, d).astype(np.result_type(a, 0.0)) / 2)
    return d * (d - 1) * 0.25 * np.log(np.pi) + terms.sum(-1)
