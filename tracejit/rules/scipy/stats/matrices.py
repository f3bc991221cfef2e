"""Distributions of matrices: Wishart's, its inverse, and the matrix normal.

Each class has SciPy's methods of that distribution, with their signatures.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from tracejit.rules.scipy.stats.covariances import by_matrix
from tracejit.rules.scipy.stats.logarithms import HALF_LOG_TWO_PI, LOG_TWO
from tracejit.rules.scipy.stats.sampling import generator_of
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.borrowing import borrowed_class
from tracejit.tracing.array.coercion import require

_WISHART = object.__new__(borrowed_class(type(stats.wishart)))
_MATRIX_NORMAL = object.__new__(borrowed_class(type(stats.matrix_normal)))


def squeezed(x: Any) -> Any:
    return x.squeeze()[()]


def _parameters(df: Any, scale: Any) -> tuple[int, Any, Any]:
    size, _, scale = _WISHART._process_parameters(None, scale)
    df = as_array(size if df is None else df, float)
    if df.ndim:
        raise ValueError("Degrees of freedom must be a scalar.")
    message = "Degrees of freedom must be greater than the dimension of scale matrix minus 1."
    require(~(df <= size - 1), message)
    return size, df, as_array(scale)


def _factored(matrices: Any) -> tuple[Any, Any]:
    """Cholesky's factors, and the logarithms of the determinants."""
    require(np.isfinite(matrices), "array must not contain infs or NaNs")
    factors = np.linalg.cholesky(matrices)
    return factors, 2 * np.log(factors.diagonal(0, -2, -1)).sum(-1)


def _stacked(x: Any, size: int) -> Any:
    return np.moveaxis(_WISHART._process_quantiles(as_array(x, float), size), -1, 0)


def _halves(df: Any, size: int) -> Any:
    return (df - np.arange(size)) / 2


def _log_gamma(df: Any, size: int) -> Any:
    """The multivariate one, of `df / 2`."""
    return size * (size - 1) / 4 * math.log(math.pi) + special.gammaln(_halves(df, size)).sum()


def _bartlett(normals: Any, squares: Any) -> Any:
    """Lower triangular matrices, from what lies below their diagonals and the squares on them."""
    size = squares.shape[-1]
    factors = call(np.zeros, (*squares.shape, size))
    factors[(..., *np.tril_indices(size, -1))] = normals
    factors[(..., *np.diag_indices(size))] = np.sqrt(squares)
    return factors


class Wishart:
    def logpdf(self, x: Any, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        x, (factor, logarithm) = _stacked(x, size), _factored(scale)
        inverse = call(linalg.cho_solve, (factor, True), np.eye(size))
        varying = (df - size - 1) * _factored(x)[1] - (inverse * x).sum((1, 2))
        return squeezed((varying - df * (size * LOG_TWO + logarithm)) / 2 - _log_gamma(df, size))

    def mean(self, df: Any, scale: Any) -> Any:
        _, df, scale = _parameters(df, scale)
        return squeezed(df * scale)

    def mode(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        return squeezed((df - size - 1) * scale) if df >= size + 1 else None

    def var(self, df: Any, scale: Any) -> Any:
        _, df, scale = _parameters(df, scale)
        return squeezed(df * (scale * scale + np.outer(scale.diagonal(), scale.diagonal())))

    def entropy(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        spread = (size + 1) * (_factored(scale)[1] + size * LOG_TWO) + df * size
        change = (df - size - 1) * special.digamma(_halves(df, size)).sum()
        return (spread - change) / 2 + _log_gamma(df, size)

    def rvs(self, df: Any, scale: Any, size: Any = 1, random_state: Any = None) -> Any:
        (order, df, scale), shape = _parameters(df, scale), np.broadcast_shapes(static(size))
        source, count = generator_of(stats.wishart, random_state), math.prod(shape)
        normals = source.normal(size=(*shape, order * (order - 1) // 2))
        squares = np.stack([source.chisquare(df - k, size=count) for k in range(order)])
        root = _factored(scale)[0] @ _bartlett(normals, squares.reshape(order, *shape[::-1]).T)
        return squeezed(root @ root.mT)


class InverseWishart:
    def logpdf(self, x: Any, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        (factors, of_x), (factor, logarithm) = _factored(_stacked(x, size)), _factored(scale)
        varying = (df + size + 1) * of_x + (np.linalg.solve(factors, factor) ** 2).sum((1, 2))
        return squeezed((df * (logarithm - size * LOG_TWO) - varying) / 2 - _log_gamma(df, size))

    def mean(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        return squeezed(scale / (df - size - 1)) if df > size + 1 else None

    def mode(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        return squeezed(scale / (df + size + 1))

    def var(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        spare, diagonal = df - size, scale.diagonal()
        total = (spare + 1) * scale * scale + (spare - 1) * np.outer(diagonal, diagonal)
        return squeezed(total / (spare * (spare - 1) ** 2 * (spare - 3))) if spare > 3 else None

    def entropy(self, df: Any, scale: Any) -> Any:
        size, df, scale = _parameters(df, scale)
        # SciPy takes off one log(2) here, where the entropy has one for each dimension.
        spread = (size + 1) * (_factored(scale)[1] - LOG_TWO) + df * size
        change = (df + size + 1) * special.digamma(_halves(df, size)).sum()
        return (spread - change) / 2 + _log_gamma(df, size)

    def rvs(self, df: Any, scale: Any, size: Any = 1, random_state: Any = None) -> Any:
        (order, df, scale), shape = _parameters(df, scale), np.broadcast_shapes(static(size))
        source = generator_of(stats.invwishart, random_state)
        normals = source.normal(size=(*shape, order * (order - 1) // 2))
        squares = source.chisquare(df - order + 1 + np.arange(order), size=(*shape, order))
        root = _factored(scale)[0] @ np.linalg.inv(_bartlett(normals, squares))
        return squeezed(root @ root.mT)


class MatrixNormal:
    def logpdf(self, X: Any, mean: Any = None, rowcov: Any = 1, colcov: Any = 1) -> Any:
        dims, mean, rowcov, colcov = _MATRIX_NORMAL._process_parameters(mean, rowcov, colcov)
        deviation = _MATRIX_NORMAL._process_quantiles(X, dims) - mean
        of_columns = by_matrix(colcov, colcov[0], False).half
        inverse = call(
            linalg.solve_triangular, np.linalg.cholesky(colcov), np.eye(dims[1]), lower=True
        )
        rows = by_matrix(rowcov, inverse @ deviation.mT, False)
        scale = dims[1] * rows.half + dims[0] * of_columns + math.prod(dims) * HALF_LOG_TWO_PI
        return squeezed(-rows.squares.sum(-1) / 2 - scale)

    def entropy(self, rowcov: Any = 1, colcov: Any = 1) -> Any:
        mean = np.zeros((len(rowcov), len(colcov)))
        return mean.size / 2 - self.logpdf(mean, mean, rowcov, colcov)

    def rvs(
        self,
        mean: Any = None,
        rowcov: Any = 1,
        colcov: Any = 1,
        size: Any = 1,
        random_state: Any = None,
    ) -> Any:
        dims, mean, rowcov, colcov = _MATRIX_NORMAL._process_parameters(mean, rowcov, colcov)
        source, count = generator_of(stats.matrix_normal, random_state), int(size)
        normals = source.standard_normal(size=(dims[1], count, dims[0])).transpose(1, 2, 0)
        drawn = mean + _factored(rowcov)[0] @ normals @ _factored(colcov)[0].T
        return drawn[0] if count == 1 else drawn
