"""Distributions of vectors. Each class has SciPy's methods of that one, with their signatures."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.rules.scipy.special.cumulative import student_log_density
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats.covariances import Whitened, by_matrix, by_object
from tracejit.rules.scipy.stats.formulas import standard_form
from tracejit.rules.scipy.stats.logarithms import HALF_LOG_TWO_PI, exp, held, log_multisets
from tracejit.rules.scipy.stats.matrices import squeezed
from tracejit.rules.scipy.stats.quadrature import outward, summed
from tracejit.rules.scipy.stats.sampling import generator_of
from tracejit.rules.scipy.stats.tails import Scaled
from tracejit.tracing.array import as_array, call, result_type, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.registry import Rule


def _is_object(cov: Any) -> bool:
    return isinstance(cov, stats.Covariance) or cov.__class__.__name__ == "_PSD"


def _centre_and_spread(mean: Any, cov: Any) -> tuple[Any, Any]:
    """A vector, and an object, a matrix or the diagonal of one."""
    if isinstance(cov, stats.Covariance):
        mean = as_array(0.0 if mean is None else mean, float)
        return np.broadcast_to(mean, cov._shape[-1:]), cov
    if _is_object(cov):
        return as_array(mean, float), cov
    cov = as_array(1.0 if cov is None else cov, float)
    mean = as_array([0.0] * (len(cov) if cov.ndim > 1 else 1) if mean is None else mean, float)
    size = mean.size
    if size == 1:
        mean, cov = mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"a mean of shape {mean.shape} does not fit a covariance of {cov.shape}")
    return mean, cov if cov.ndim else np.broadcast_to(cov, size)


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: Any) -> Whitened:
    """With no `x`, at the mean."""
    mean, cov = _centre_and_spread(mean, cov)
    x = mean if x is None else as_array(x, float)
    deviation = (x[:, None] if mean.size == 1 and x.ndim == 1 else x) - mean
    if _is_object(cov):
        return by_object(cov, deviation)
    return by_matrix(cov, deviation, static(allow_singular))


def _normal_draws(source: Any, mean: Any, cov: Any, size: Any) -> Any:
    return source.multivariate_normal(mean, cov if cov.ndim == 2 else np.diag(cov), size)


class Normal:
    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
        found = _whitened(x, mean, cov, allow_singular)
        level = -0.5 * found.squares - (found.half + found.rank * HALF_LOG_TWO_PI)
        return squeezed(
            level if found.is_inside is True else np.where(found.is_inside, level, -np.inf)
        )

    def entropy(self, mean: Any = None, cov: Any = 1) -> Any:
        found = _whitened(None, mean, cov, True)
        return found.half + found.rank * (HALF_LOG_TWO_PI + 0.5)

    def rvs(self, mean: Any = None, cov: Any = 1, size: Any = 1, random_state: Any = None) -> Any:
        mean, cov = _centre_and_spread(mean, cov)
        source = generator_of(stats.multivariate_normal, random_state)
        if cov.__class__.__name__ == "CovViaPSD":
            cov = cov._covariance
        if not _is_object(cov):
            return squeezed(_normal_draws(source, mean, cov, size))
        shape = np.broadcast_shapes(static(size) or ())
        return mean + cov.colorize(source.normal(size=(*shape, len(mean))))


def _degrees(df: Any) -> Any:
    df = as_array(1 if df is None else df, float)
    require(df > 0, "'df' must be greater than zero.")
    return df


class Student:
    def density(
        self, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False
    ) -> Any:
        found, df = _whitened(x, loc, shape, allow_singular), _degrees(df)
        # Only as a normal distribution does it count the rank.
        spare = np.where(df == np.inf, (found.size - found.rank) * HALF_LOG_TWO_PI, 0)
        return squeezed(student_log_density(found.squares, df, found.size) - found.half + spare)

    def logpdf(self, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
        """Unlike `pdf`, it has no option, and allows a singular matrix."""
        return self.density(x, loc, shape, df, allow_singular=True)

    def pdf(self, *args: Any, **options: Any) -> Any:
        return exp(self.density(*args, **options))

    def entropy(self, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
        found, df = _whitened(None, None, shape, True), _degrees(df)
        size, half = found.size, df / 2
        near = (half + size / 2) * (special.digamma(half + size / 2) - special.digamma(half))
        far = size / 2 + size * (size + 2) / (4 * df) * (1 - (size - 2) / (3 * df))
        peak = student_log_density(0 * half, df, size)
        return found.half - peak + np.where(df < 1e4 * size, near, far)

    def rvs(
        self, loc: Any = None, shape: Any = 1, df: Any = 1, size: Any = 1, random_state: Any = None
    ) -> Any:
        (loc, shape), source = (
            _centre_and_spread(loc, shape),
            generator_of(stats.multivariate_t, random_state),
        )
        squares = as_array(1.0 if df == np.inf else source.chisquare(df, size=size) / df)
        normals = _normal_draws(source, np.zeros(len(loc)), shape, size)
        return squeezed(loc + normals / np.sqrt(squares)[..., None])


def _concentrations(alpha: Any) -> Any:
    alpha = as_array(alpha)
    if alpha.ndim != 1:
        raise ValueError(f"Parameter vector 'a' must be one dimensional, not {alpha.shape}.")
    require(~(alpha.min() <= 0), "All parameters must be greater than 0")
    return alpha


def _log_beta(alpha: Any) -> Any:
    scale = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    # As a chain of beta functions, it has slopes that do not cancel if one parameter is huge.
    return with_derivative_of(scale, special.betaln(alpha[1:], alpha[:-1].cumsum()).sum())


def _dirichlet(x: Any, alpha: Any, finish: Rule) -> Any:
    """`finish` gets the logarithm in float64, since large terms cancel in it."""
    x, alpha = as_array(x), _concentrations(alpha)
    if not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"points of shape {x.shape} do not fit parameters of shape {alpha.shape}")
    x = (x if len(x) == len(alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])).T
    outside = (x < 0) | (x > 1) | ((x == 0) & (alpha < 1))
    require(~outside, "Each entry in 'x' must lie in [0, 1], and above 0 if its alpha is below 1.")
    require(
        ~(abs(x.sum(-1) - 1) > 1e-9), "The input vector 'x' must lie within the normal simplex."
    )
    dtype, x, alpha = result_type(x, alpha, 0.0), x.astype(float), alpha.astype(float)
    return squeezed(finish(special.xlogy(alpha - 1, x).T.sum(0) - _log_beta(alpha)).astype(dtype))


def _spread_of_shares(p: Any) -> Any:
    """The covariance of one trial."""
    return p[..., :, None] * (np.eye(p.shape[-1]) - p[..., None, :])


class Dirichlet:
    def logpdf(self, x: Any, alpha: Any) -> Any:
        return _dirichlet(x, alpha, np.positive)

    def pdf(self, x: Any, alpha: Any) -> Any:
        return _dirichlet(x, alpha, exp)

    def mean(self, alpha: Any) -> Any:
        alpha = _concentrations(alpha)
        return squeezed(alpha / alpha.sum())

    def var(self, alpha: Any) -> Any:
        alpha = _concentrations(alpha)
        total = alpha.sum()
        return squeezed(alpha * (total - alpha) / (total * total * (total + 1)))

    def cov(self, alpha: Any) -> Any:
        alpha = _concentrations(alpha)
        return squeezed(_spread_of_shares(alpha / alpha.sum()) / (alpha.sum() + 1))

    def entropy(self, alpha: Any) -> Any:
        alpha = _concentrations(alpha).astype(float)
        logarithms = special.digamma(alpha) - special.digamma(alpha.sum())
        return _log_beta(alpha) - ((alpha - 1) * logarithms).sum()

    def rvs(self, alpha: Any, size: Any = 1, random_state: Any = None) -> Any:
        return generator_of(stats.dirichlet, random_state).dirichlet(_concentrations(alpha), size)


def _trials(n: Any, p: Any) -> tuple[Any, Any, Any]:
    """The parameters, and where they are invalid."""
    n, given = as_array(n, int), as_array(p)
    p = given.astype(float)
    # SciPy 1.17 repairs the last probability of such a row, and later releases give NaN.
    off = abs(1 - p.sum(-1)) > 10 * np.finfo(np.result_type(given.dtype, np.float32)).eps
    ops.check((~off).value, TraceError, "multinomial probabilities must sum to 1 in traced code.")
    return n, p, ((p < 0) | (p > 1)).any(-1) | (n < 0)


class Multinomial:
    def logpmf(self, x: Any, n: Any, p: Any) -> Any:
        x = as_array(x)
        if not x.ndim or (x.size and x.shape[-1] != as_array(p).shape[-1]):
            raise ValueError("Size of each quantile should be size of p")
        (n, p, invalid), counts = _trials(n, p), x.astype(int)
        terms = special.xlogy(counts, p) - special.gammaln(counts + 1)
        result = special.gammaln(n + 1) + terms.sum(-1)
        impossible = ((counts != x) | (counts < 0)).any(-1) | (counts.sum(-1) != n)
        return np.where(invalid, np.nan, np.where(impossible, -np.inf, result))[()]

    def mean(self, n: Any, p: Any) -> Any:
        n, p, invalid = _trials(n, p)
        return np.where(invalid, np.nan, n)[..., None] * p

    def cov(self, n: Any, p: Any) -> Any:
        n, p, invalid = _trials(n, p)
        return np.where(invalid, np.nan, n)[..., None, None] * _spread_of_shares(p)

    def entropy(self, n: Any, p: Any) -> Any:
        n, p, invalid = _trials(n, p)
        trials, mass = n.astype(float)[..., None], standard_form("binom")._pmf

        def term(k: Any) -> Scaled:
            return Scaled(mass(k, trials[..., None], p[..., None]) * special.gammaln(k + 1))

        parts = trials * special.entr(p) + summed(term, 0.0, trials).value()
        return np.where(invalid, np.nan, parts.sum(-1) - special.gammaln(n + 1))[()]


def _urn(alpha: Any, n: Any) -> tuple[Any, Any]:
    alpha, n = as_array(alpha, float), as_array(n, float)
    require(~(alpha <= 0), "`alpha` must contain only positive values.")
    require((n >= 0) & (n == np.floor(n)), "`n` must be a non-negative integer.")
    return alpha, held(n)


class DirichletMultinomial:
    def logpmf(self, x: Any, alpha: Any, n: Any) -> Any:
        x, alpha = call(np.broadcast_arrays, as_array(x, float), as_array(alpha))
        require((x >= 0) & (x == np.floor(x)), "`x` must contain only non-negative integers.")
        (alpha, n), x = _urn(alpha, n), held(x)
        level = log_multisets(alpha, x).sum(-1) - log_multisets(alpha.sum(-1), n)
        return np.where(x.sum(-1) == n, level, -np.inf)[()]

    def mean(self, alpha: Any, n: Any) -> Any:
        alpha, n = _urn(alpha, n)
        return (n / alpha.sum(-1))[..., None] * alpha

    def var(self, alpha: Any, n: Any) -> Any:
        return self.cov(alpha, n).diagonal(0, -2, -1).copy()

    def cov(self, alpha: Any, n: Any) -> Any:
        alpha, n = _urn(alpha, n)
        total = alpha.sum(-1)
        spread = _spread_of_shares(alpha / total[..., None])
        return (n * (n + total) / (1 + total))[..., None, None] * spread


def _is_unit(x: Any) -> Any:
    return np.isclose(np.sqrt((x * x).sum(-1)), 1.0)


def _on_sphere(mu: Any, kappa: Any) -> tuple[Any, Any, Any, Any]:
    """The parameters, the density's logarithm at `mu`, and the mean of `1 - mu @ x`."""
    mu, kappa = as_array(mu), as_array(kappa, float)
    if mu.ndim != 1 or mu.size < 2 or kappa.ndim:
        raise ValueError("'mu' must be a vector of at least two entries, and 'kappa' a scalar.")
    require(_is_unit(mu), "'mu' must be a unit vector of norm 1.")
    require(~(kappa <= 0), "'kappa' must be a positive scalar.")
    rest = mu.size - 2

    def level(angle: Any) -> Any:
        return kappa * special.cosm1(angle) + special.xlogy(rest, np.sin(angle))

    # The integrals are over the angle from `mu`, and start from the likeliest.
    cosine = held(2 * kappa / (rest + np.hypot(rest, 2 * kappa)))
    peak, width = np.arccos(np.minimum(cosine, 1)), held(1 / np.sqrt(kappa + rest + 1))
    top = held(level(peak))
    total = outward(lambda t: exp(level(t) - top), peak, width, 0, np.pi)
    far = outward(lambda t: -special.cosm1(t) * exp(level(t) - top), peak, width, 0, np.pi)
    area = math.log(2) + (rest + 1) / 2 * math.log(math.pi) - math.lgamma((rest + 1) / 2)
    return mu, kappa, -(area + top + np.log(total)), far / total


class VonMisesFisher:
    def logpdf(self, x: Any, mu: Any = None, kappa: Any = 1) -> Any:
        (mu, kappa, peak, _), x = _on_sphere(mu, kappa), as_array(x)
        if x.shape[-1] != mu.size:
            raise ValueError("The last axis of 'x' must match the dimensionality of 'mu'.")
        require(_is_unit(x), "'x' must be unit vectors of norm 1 along last dimension.")
        return peak + kappa * (x @ mu - 1)

    def entropy(self, mu: Any = None, kappa: Any = 1) -> Any:
        _, kappa, peak, distance = _on_sphere(mu, kappa)
        return kappa * distance - peak
