"""Densities of multivariate distributions, frozen or not.

SciPy factors a covariance when it freezes a distribution, so a later write to the matrix leaves the
densities alone. A mean is kept by reference, and a write to it shows.
"""

import functools
import inspect
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.rules.scipy.special.cumulative import student_log_density
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.stats.covariances import require_regular
from tracejit.rules.scipy.stats.logarithms import exp
from tracejit.tracing.array import ArrayTracer, as_array, call, result_type, rule, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_OF_CDF = ("maxpts", "abseps", "releps")
_FACTORS = {
    "_PSD": "U",
    "CovViaCholesky": "_factor",
    "CovViaDiagonal": "_LP",
    "CovViaEigendecomposition": "_LP",
    "CovViaPrecision": "_chol_P",
    "CovViaPSD": "_LP",
}


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: Any) -> tuple[Any, Any, int]:
    """The squared Mahalanobis distances, half the log-determinant, and the dimension."""
    if isinstance(cov, stats.Covariance):
        refuse("passes a scipy.stats.Covariance", "Pass the covariance matrix.")
    cov = as_array(1.0 if cov is None else cov, float)
    mean = as_array([0.0] * (len(cov) if cov.ndim > 1 else 1) if mean is None else mean, float)
    size = mean.size
    if size == 1:
        mean, cov = mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"a mean of shape {mean.shape} does not fit a covariance of {cov.shape}")
    deviation = _deviation(x, mean)
    require(np.isfinite(cov), "array must not contain infs or NaNs")
    require_regular(cov, allow_singular)
    if cov.ndim < 2:
        half = np.log(np.broadcast_to(cov, size)).sum() / 2
        return (deviation * deviation / cov).sum(-1), half, size
    return _solved(np.linalg.cholesky(cov), deviation)


def _deviation(x: Any, mean: Any) -> Any:
    x = as_array(x, float)
    return (x[:, None] if mean.size == 1 and x.ndim == 1 else x) - mean


def _whitened_by(x: Any, mean: Any, form: Any) -> tuple[Any, Any, int]:
    """As `_whitened`, from the factor in a `stats.Covariance`, or in SciPy's `_PSD`."""
    mean, kind = as_array(mean, float), form.__class__.__name__
    if kind not in _FACTORS or static(form.rank if kind == "_PSD" else form._rank) != mean.size:
        refuse(
            "uses a distribution whose covariance is singular or of an unknown class",
            "Write the density of its regular part.",
        )
    factor, deviation = as_array(getattr(form, _FACTORS[kind]), float), _deviation(x, mean)
    if kind == "CovViaCholesky":
        return _solved(factor, deviation)
    if kind == "CovViaDiagonal":
        white, scales = deviation * factor, factor
    elif kind == "CovViaPrecision":
        white, scales = deviation @ factor, factor.diagonal()
    else:  # eigenvectors, each divided by the root of its eigenvalue
        white, scales = deviation @ factor, np.sqrt((factor * factor).sum(0))
    return (white * white).sum(-1), -np.log(scales).sum(), mean.size


def _solved(factor: Any, deviation: Any) -> tuple[Any, Any, int]:
    columns = deviation.reshape(-1, len(factor)).T
    white = call(linalg.solve_triangular, factor, columns, lower=True, check_finite=False)
    squares = (white * white).sum(0).reshape(deviation.shape[:-1])
    return squares, np.log(factor.diagonal()).sum(), len(factor)


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    return _normal_of(*_whitened(x, mean, cov, allow_singular))


def _frozen_normal(self: Any, x: Any) -> Any:
    return _normal_of(*_whitened_by(x, self.mean, self.cov_object))


def _normal_of(squares: Any, half: Any, size: int) -> Any:
    return (-0.5 * squares - (half + size * np.log(2 * np.pi) / 2)).squeeze()[()]


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False
) -> Any:
    return _student_of(*_whitened(x, loc, shape, allow_singular), df)


def _log_student(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    """Unlike `pdf`, SciPy's `logpdf` has no option, and allows a singular matrix."""
    return _student(x, loc, shape, df, allow_singular=True)


def _frozen_student(self: Any, x: Any) -> Any:
    return _student_of(*_whitened_by(x, self.loc, self.shape_info), self.df)


def _student_of(squares: Any, half: Any, size: int, df: Any) -> Any:
    df = as_array(1 if df is None else df, float)
    require(df > 0, "'df' must be greater than zero.")
    return (student_log_density(squares, df, size) - half).squeeze()[()]


def _dirichlet(x: Any, alpha: Any, finish: Rule = np.positive) -> Any:
    """`finish` gets the logarithm in float64, since large terms cancel in it."""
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
    dtype, x, alpha = result_type(x, alpha, 0.0), x.astype(float), alpha.astype(float)
    scale = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    # As a chain of beta functions, it has slopes that do not cancel if one parameter is huge.
    scale = with_derivative_of(scale, special.betaln(alpha[1:], alpha[:-1].cumsum()).sum())
    return finish(special.xlogy(alpha - 1, x).T.sum(0) - scale).astype(dtype).squeeze()[()]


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
    """A distribution that was given its parameters while tracing.

    `_kept` holds them as SciPy's object would, and `_fixed` as its densities would see them.
    """

    _dist: Any
    _kept: dict[str, Any]
    _fixed: dict[str, Any]
    _seed: Any

    def __init__(self, dist: Any, /, *args: Any, **options: Any) -> None:
        given = inspect.signature(dist).bind(*args, **options).arguments
        given |= given.pop("kwds", {})
        seed = given.pop("seed", None)
        kept = {k: x if _is_shared(k, x) else _copied(x) for k, x in given.items()}
        fixed = {k: _copied(x) if k in ("cov", "shape") else x for k, x in kept.items()}
        vars(self).update(_dist=dist, _kept=kept, _fixed=fixed, _seed=seed)

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        if random_state is None and self._seed is not None:
            refuse(
                "draws from a distribution that it froze with a `seed`",
                "Pass a generator to `rvs` as `random_state`.",
            )
        options = {
            key: x for key, x in self._kept.items() if key not in ("allow_singular", *_OF_CDF)
        }
        options |= {"size": size, "random_state": random_state}
        return LibraryCalls.current().call(self._dist.rvs, (), options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("pdf", "logpdf", "pmf", "logpmf"):
            options = {key: x for key, x in self._fixed.items() if key not in _OF_CDF}
            if self._dist is stats.multivariate_t and name == "logpdf":
                return lambda x: _student(x, **options)
            return lambda x: call(getattr(self._dist, name), x, **options)
        # Only SciPy's own object has the rest. Of that, the normal's entropy alone uses its factor.
        is_factored = name == "cov_object" or (name == "entropy" and "cov" in self._kept)
        options = {**(self._fixed if is_factored else self._kept), "seed": self._seed}
        return getattr(LibraryCalls.current().really_call(self._dist, None, (), options), name)

    def __setattr__(self, name: str, item: Any) -> None:
        refuse(
            f"sets the attribute `{name}` of a distribution that it froze",
            "Freeze a new distribution with that parameter.",
        )


def _is_shared(name: str, parameter: Any) -> bool:
    """Whether SciPy keeps this very array, and not a copy of it."""
    if not isinstance(parameter, ArrayTracer) or name in ("n", "p"):
        return False
    is_expanded = name in ("cov", "shape") and parameter.ndim < 2 and parameter.size > 1
    return name in ("alpha", "df") or (parameter.dtype == float and not is_expanded)


def _copied(parameter: Any) -> Any:
    if isinstance(parameter, list | tuple):
        return [_copied(item) for item in parameter]
    return parameter.copy() if isinstance(parameter, ArrayTracer) else parameter


def _register(dist: Any, example: Any, name: str, logarithm: Rule, of_frozen: Rule) -> None:
    rule(dist)(functools.partial(Frozen, dist))
    for owner, composite in ((dist, logarithm), (type(dist(*example)), of_frozen)):
        rule(getattr(owner, f"log{name}"))(composite)
        rule(getattr(owner, name))(_exponential_of(composite))


def _exponential_of(logarithm: Rule) -> Rule:
    return lambda *args, **options: exp(logarithm(*args, **options))


_register(stats.multivariate_normal, (), "pdf", _normal, _frozen_normal)
_register(stats.multivariate_t, (), "pdf", _student, _frozen_student)
rule(stats.multivariate_t.logpdf)(_log_student)
_register(stats.dirichlet, ([1, 1],), "pdf", _dirichlet, lambda self, x: _dirichlet(x, self.alpha))
rule(stats.dirichlet.pdf)(lambda x, alpha: _dirichlet(x, alpha, exp))
rule(type(stats.dirichlet([1, 1])).pdf)(lambda self, x: _dirichlet(x, self.alpha, exp))
_register(
    stats.multinomial,
    (1, [0.5, 0.5]),
    "pmf",
    _multinomial,
    lambda self, x: _multinomial(x, self.n, self.p),
)
