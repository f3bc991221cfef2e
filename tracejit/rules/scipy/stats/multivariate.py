"""Densities of multivariate distributions, frozen or not.

A covariance is factored by Cholesky's method, so one that is not positive definite raises
LinAlgError. SciPy also raises that for a condition number above about 1e9, and this does not.
"""

import functools
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.tracing.array import as_array, call, rule
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy's bound on the ratio of eigenvalues


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: Any) -> tuple[Any, Any, int]:
    """The squared Mahalanobis distances, half the log-determinant, and the dimension."""
    if isinstance(cov, stats.Covariance):
        refuse("passes a scipy.stats.Covariance", "Pass the covariance matrix.")
    x, cov = as_array(x, float), as_array(1.0 if cov is None else cov, float)
    mean = as_array([0.0] * (len(cov) if cov.ndim > 1 else 1) if mean is None else mean, float)
    size = mean.size
    if size == 1:
        mean, cov = mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"a mean of shape {mean.shape} does not fit a covariance of {cov.shape}")
    deviation = (x[:, None] if size == 1 and x.ndim == 1 else x) - mean
    require(np.isfinite(cov), "array must not contain infs or NaNs")
    if allow_singular:
        spectrum = np.linalg.eigvalsh(cov) if cov.ndim == 2 else cov
        regular = spectrum.min() > _SINGULAR * spectrum.max()
        ops.check(regular.value, TraceError, "tracejit has no density for a singular covariance.")
    if cov.ndim < 2:
        ops.check((cov > 0).value, np.linalg.LinAlgError, "the covariance is not positive definite")
        half = np.log(np.broadcast_to(cov, size)).sum() / 2
        return (deviation * deviation / cov).sum(-1), half, size
    factor = np.linalg.cholesky(cov)
    columns = deviation.reshape(-1, size).T
    white = call(linalg.solve_triangular, factor, columns, lower=True, check_finite=False)
    squares = (white * white).sum(0).reshape(deviation.shape[:-1])
    return squares, np.log(factor.diagonal()).sum(), size


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    squares, half, size = _whitened(x, mean, cov, allow_singular)
    return (-0.5 * squares - (half + size * np.log(2 * np.pi) / 2)).squeeze()[()]


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False
) -> Any:
    squares, half, size = _whitened(x, loc, shape, allow_singular)
    df = as_array(1 if df is None else df, float)
    require(df > 0, "'df' must be greater than zero.")
    power = (df + size) / 2
    scale = special.gammaln(power) - special.gammaln(df / 2) - size / 2 * np.log(df * np.pi)
    normal = -0.5 * squares - size * np.log(2 * np.pi) / 2
    standard = np.where(df == np.inf, normal, scale - power * np.log1p(squares / df))
    return (standard - half).squeeze()[()]


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = as_array(x), as_array(alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"points of shape {x.shape} do not fit parameters of shape {alpha.shape}")
    require(~(alpha.min() <= 0), "All parameters must be greater than 0")
    x = (x if len(x) == len(alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])).T
    outside = (x < 0) | (x > 1) | ((x == 0) & (alpha < 1))
    require(~outside, "Each entry in 'x' must lie in [0, 1], and above 0 if its alpha is below 1.")
    require(
        ~(abs(x.sum(-1) - 1) > 1e-9), "The input vector 'x' must lie within the normal simplex."
    )
    scale = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return (special.xlogy(alpha - 1, x).T.sum(0) - scale).squeeze()[()]


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    x, n, given = as_array(x), as_array(n, int), as_array(p)
    p = given.astype(float)
    if not x.ndim or (x.size and x.shape[-1] != p.shape[-1]):
        raise ValueError("Size of each quantile should be size of p")
    # SciPy 1.17 repairs the last probability of such a row, and later releases give NaN.
    off = abs(1 - p.sum(-1)) > 10 * np.finfo(np.result_type(given.dtype, np.float32)).eps
    ops.check((~off).value, TraceError, "multinomial probabilities must sum to 1 in traced code.")
    counts = x.astype(int)
    terms = special.xlogy(counts, p) - special.gammaln(counts + 1)
    result = special.gammaln(n + 1) + terms.sum(-1)
    impossible = ((counts != x) | (counts < 0)).any(-1) | (counts.sum(-1) != n)
    invalid = ((p < 0) | (p > 1)).any(-1) | (n < 0)
    return np.where(invalid, np.nan, np.where(impossible, -np.inf, result))[()]


class Frozen:
    """A distribution that was given its parameters while tracing."""

    def __init__(self, dist: Any, /, *args: Any, seed: Any = None, **options: Any) -> None:
        self._dist, self._args, self._options = dist, args, options
        self._seed = seed

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        if random_state is None and self._seed is not None:
            refuse(
                "draws from a distribution that it froze with a `seed`",
                "Pass a generator to `rvs` as `random_state`.",
            )
        options = {key: x for key, x in self._options.items() if key != "allow_singular"}
        options |= {"size": size, "random_state": random_state}
        return LibraryCalls.current().call(self._dist.rvs, self._args, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ("pdf", "logpdf", "pmf", "logpmf"):  # only SciPy's own object has the rest
            calls = LibraryCalls.current()
            return getattr(calls.really_call(self._dist, None, self._args, self._options), name)
        return lambda x: call(getattr(self._dist, name), x, *self._args, **self._options)


def _register(dist: Any, example: Any, logarithm: Rule, name: str, parameters: str) -> None:
    def density(*args: Any, **options: Any) -> Any:
        return np.exp(logarithm(*args, **options))

    def of_frozen(composite: Rule) -> Rule:
        return lambda self, x: composite(x, *[getattr(self, k) for k in parameters.split()])

    rule(dist)(functools.partial(Frozen, dist))
    for method, composite in ((name, density), (f"log{name}", logarithm)):
        rule(getattr(dist, method))(composite)
        rule(getattr(type(dist(*example)), method))(of_frozen(composite))


_register(stats.multivariate_normal, (), _normal, "pdf", "mean cov allow_singular")
_register(stats.multivariate_t, (), _student, "pdf", "loc shape df allow_singular")
_register(stats.dirichlet, ([1, 1],), _dirichlet, "pdf", "alpha")
_register(stats.multinomial, (1, [0.5, 0.5]), _multinomial, "pmf", "n p")
