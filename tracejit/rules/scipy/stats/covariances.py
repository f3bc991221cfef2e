"""Raises for just those covariances that SciPy holds to be indefinite or singular.

SciPy compares eigenvalues. They cost ten times as much as a Cholesky factor, so they are computed
only if the matrix does not stay positive definite when the tolerance is taken off its diagonal.
"""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import emit
from tracejit.ops.control import cond
from tracejit.ops.linalg.triangular import Cholesky
from tracejit.ops.primitive import Values
from tracejit.rules.scipy.special.ufuncs import entry
from tracejit.tracing.array import as_array, wrap

_TOLERANCE = 1e6 * np.finfo(float).eps  # SciPy's, as a share of the largest eigenvalue


def require_regular(cov: Any, allow_singular: Any) -> None:
    """`cov` is a matrix, of which the lower triangle counts, or the diagonal of one."""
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
    if allow_singular:
        ops.check(is_regular, TraceError, "tracejit has no density for a singular covariance.")
    else:
        message = (
            "When `allow_singular is False`, the input matrix must be symmetric positive definite."
        )
        ops.check(is_regular, np.linalg.LinAlgError, message)


def _verdicts(spectrum: Any) -> Values:
    least, negligible = spectrum.min(), _TOLERANCE * abs(spectrum).max()
    return [(least >= -negligible).value, (least > negligible).value]
