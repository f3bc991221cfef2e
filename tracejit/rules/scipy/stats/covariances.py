"""Distances under a covariance, which is a matrix or a `stats.Covariance`, and may be singular.

SciPy judges a matrix by its eigenvalues. They cost ten times as much as a Cholesky factor, so they
are computed only if it is not positive definite with the tolerance taken off its diagonal.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from tracejit import ops
from tracejit.ir import Value, emit
from tracejit.ops.control import cond
from tracejit.ops.linalg.triangular import Cholesky
from tracejit.ops.primitive import Values
from tracejit.rules.scipy.special.ufuncs import entry
from tracejit.tracing.array import as_array, call, rule, static, to_value, wrap
from tracejit.tracing.array.borrowing import borrowed, borrowed_class
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_TOLERANCE = 1e6 * np.finfo(float).eps  # SciPy's, as a share of the largest eigenvalue
_FACTORS = {
    "_PSD": "U",
    "CovViaCholesky": "_factor",
    "CovViaDiagonal": "_LP",
    "CovViaEigendecomposition": "_LP",
    "CovViaPrecision": "_chol_P",
    "CovViaPSD": "_LP",
}


def _is_regular(cov: Any, allow_singular: Any) -> Value:
    """Raises for just those matrices that SciPy rejects."""
    cov = entry("stop_gradient")(cov)
    if cov.ndim < 2:
        is_semidefinite, is_regular = _verdicts(cov)
    else:
        margin = 2 * _TOLERANCE * abs(cov.diagonal()).sum()
        _, failed = emit(Cholesky(), (cov - margin * np.eye(len(cov))).value)
        is_semidefinite, is_regular = cond(
            (wrap(failed) == 0).value,
            lambda: [as_array(True).value] * 2,
            lambda: _verdicts(np.linalg.eigvalsh(cov)),
        )
    message = "The input matrix must be symmetric positive semidefinite."
    ops.check(is_semidefinite, ValueError, message)
    if not allow_singular:
        message = (
            "When `allow_singular is False`, the input matrix must be symmetric positive definite."
        )
        ops.check(is_regular, np.linalg.LinAlgError, message)
    return is_regular


def _verdicts(spectrum: Any) -> Values:
    least, negligible = spectrum.min(), _TOLERANCE * abs(spectrum).max()
    return [(least >= -negligible).value, (least > negligible).value]


class Whitened(NamedTuple):
    """Of points and a covariance: the squared Mahalanobis distances, half the logarithm of the
    pseudo-determinant, the dimension, the rank, and whether each point is in the matrix's range."""

    squares: Any
    half: Any
    size: int
    rank: Any
    is_inside: Any = True


def by_factor(factor: Any, deviation: Any) -> Whitened:
    columns = deviation.reshape(-1, len(factor)).T
    white = call(linalg.solve_triangular, factor, columns, lower=True, check_finite=False)
    squares = (white * white).sum(0).reshape(deviation.shape[:-1])
    return Whitened(squares, np.log(factor.diagonal()).sum(), len(factor), len(factor))


def by_matrix(cov: Any, deviation: Any, allow_singular: Any) -> Whitened:
    """`cov` is a matrix, of which the lower triangle counts, or the diagonal of one."""
    require(np.isfinite(cov), "array must not contain infs or NaNs")
    is_regular, size = _is_regular(cov, allow_singular), len(cov)
    if cov.ndim < 2 and not allow_singular:
        return Whitened((deviation * deviation / cov).sum(-1), np.log(cov).sum() / 2, size, size)
    if not allow_singular:
        return by_factor(np.linalg.cholesky(cov), deviation)
    cov = np.diag(cov) if cov.ndim < 2 else cov

    def arm(found: Whitened) -> Values:
        is_inside = call(np.broadcast_to, as_array(found.is_inside), deviation.shape[:-1])
        return [found.squares.value, found.half.value, to_value(found.rank, float), is_inside.value]

    squares, half, rank, is_inside = map(
        wrap,
        cond(
            is_regular,
            lambda: arm(by_factor(np.linalg.cholesky(cov), deviation)),
            lambda: arm(_by_pseudo_inverse(cov, deviation)),
        ),
    )
    return Whitened(squares, half, size, rank, is_inside)


def _by_pseudo_inverse(cov: Any, deviation: Any) -> Whitened:
    """It has no eigenvectors in it, which have no derivatives where eigenvalues are equal."""
    cov, size = np.tril(cov) + np.tril(cov, -1).T, len(cov)
    spectrum = np.linalg.eigvalsh(entry("stop_gradient")(cov))
    negligible = _TOLERANCE * abs(spectrum).max()
    rank, filler = (spectrum > negligible).sum(), np.where(negligible > 0, spectrum.max(), 1)
    inverse = np.linalg.pinv(cov, _TOLERANCE)
    null = np.eye(size) - cov @ inverse
    logarithm = np.linalg.slogdet(cov + filler * null)[1] - (size - rank) * np.log(filler)
    is_inside = ((deviation @ null) ** 2).sum(-1) < (1e3 * negligible) ** 2
    squares = (deviation @ inverse * deviation).sum(-1)
    return Whitened(squares, logarithm / 2, size, rank, is_inside)


def by_object(form: Any, deviation: Any) -> Whitened:
    """`form` is a `stats.Covariance`, or SciPy's `_PSD`."""
    kind, size = form.__class__.__name__, deviation.shape[-1]
    if kind not in _FACTORS:
        refuse("uses a covariance of an unknown class", "Pass the covariance matrix.")
    factor = as_array(getattr(form, _FACTORS[kind]), float)
    if kind == "CovViaCholesky":
        return by_factor(factor, deviation)
    white = deviation * factor if kind == "CovViaDiagonal" else deviation @ factor
    squares = (white * white).sum(-1)
    if kind == "CovViaPrecision":
        return Whitened(squares, -np.log(factor.diagonal()).sum(), size, size)
    # Otherwise the factor has eigenvectors, each divided by the root of its eigenvalue, or zeros.
    scales = factor * factor if kind == "CovViaDiagonal" else (factor * factor).sum(0)
    rank, half = (scales > 0).sum(), -np.log(np.where(scales > 0, scales, 1)).sum() / 2
    if issubclass(type(form), Compound):
        half = form._log_pdet / 2
    elif static(form.rank if kind == "_PSD" else form._rank) == size:
        return Whitened(squares, half, size, size)
    form = form._psd if kind == "CovViaPSD" else form
    is_inside = borrowed(inspect.getattr_static(_real_class(form), "_support_mask"))(
        form, deviation
    )
    return Whitened(squares, half, size, rank, is_inside | (rank == size))


def _real_class(form: Any) -> Any:
    return next(x for x in form.__class__.__mro__ if x.__module__.startswith("scipy."))


def _maker(name: str, example: Any) -> Rule:
    factory = getattr(stats.Covariance, name)
    base = borrowed_class(type(factory(example)))
    kind = type(base.__name__, (base, Compound), {"recipe": lambda self: self._recipe})

    def make(*args: Any, **options: Any) -> Any:
        calls = LibraryCalls.current()
        if not calls.varies([*args, *options.values()]):
            return calls.really_call(factory, None, args, options)
        made = kind(*args, **options)
        made._recipe = factory, inspect.signature(factory).bind(*args, **options).args
        if name == "from_precision" and made._cov_matrix is None:
            made._cov_matrix = call(linalg.cho_solve, (made._chol_P, True), np.eye(made._rank))
        return made

    return with_own_layout(make)


for _name, _example in (
    ("from_diagonal", np.ones(1)),
    ("from_precision", np.eye(1)),
    ("from_cholesky", np.eye(1)),
    ("from_eigendecomposition", (np.ones(1), np.eye(1))),
):
    rule(getattr(stats.Covariance, _name))(_maker(_name, _example))
for _name in ("whiten", "colorize"):
    rule(getattr(stats.Covariance, _name))(
        with_own_layout(
            lambda self, x, name=_name: borrowed(getattr(_real_class(self), f"_{name}"))(
                self, as_array(x)
            )
        )
    )
