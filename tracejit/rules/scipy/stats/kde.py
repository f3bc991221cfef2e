"""`gaussian_kde`: SciPy's own class, borrowed, with a formula for its compiled sum of kernels."""

import functools
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from tracejit.rules.scipy.stats.logarithms import HALF_LOG_TWO_PI
from tracejit.tracing.array import as_array, call, result_type, rule
from tracejit.tracing.array.borrowing import borrowed, borrowed_class, helper
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.probing import with_own_layout
from tracejit.tracing.libraries.calls import LibraryCalls


def _kernels(is_log: bool, data: Any, weights: Any, points: Any, factor: Any, dtype: Any) -> Any:
    """`data` and `points` have a row for each, and the result is a column."""
    factor, weights = as_array(factor, float), as_array(weights, float)[:, 0]
    data, points = (
        call(linalg.solve_triangular, factor, as_array(x, float).T, lower=True, check_finite=False)
        for x in (data, points)
    )
    gaps = points[:, :, None] - data[:, None, :]
    scale = np.log(factor.diagonal()).sum() + len(factor) * HALF_LOG_TWO_PI
    levels = -0.5 * (gaps * gaps).sum(0) - scale
    if is_log:
        return call(special.logsumexp, levels, axis=1, b=weights).astype(dtype)[:, None]
    return (np.exp(levels) * weights).sum(1).astype(dtype)[:, None]


helper("gaussian_kernel_estimate")({None: functools.partial(_kernels, False)})
helper("gaussian_kernel_estimate_log")({None: functools.partial(_kernels, True)})


@helper("_get_output_dtype")
def _get_output_dtype(covariance: Any, points: Any) -> tuple[Any, None]:
    return result_type(covariance, points, 0.0), None


class Estimate(borrowed_class(stats.gaussian_kde), Compound):  # type: ignore[misc]
    def recipe(self) -> tuple[Any, Any]:
        return stats.gaussian_kde, [self.dataset, self.factor, self.weights]


@rule(stats.gaussian_kde)
def _make(dataset: Any, bw_method: Any = None, weights: Any = None) -> Any:
    calls, given = LibraryCalls.current(), (dataset, bw_method, weights)
    if not calls.varies(given) and not callable(bw_method):
        return calls.really_call(stats.gaussian_kde, None, given, {})
    return Estimate(*given)


def _of_real(name: str) -> Any:
    """The method of an estimate that SciPy has made."""
    function = getattr(stats.gaussian_kde, name)

    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        calls = LibraryCalls.current()
        if calls.varies([*args, *options.values()]):
            return borrowed(function)(self, *args, **options)
        return calls.really_call(getattr(self._original, name), self, args, options)

    return with_own_layout(method)


for _name in ("evaluate", "pdf", "logpdf", "integrate_gaussian", "integrate_box_1d"):
    rule(getattr(stats.gaussian_kde, _name))(_of_real(_name))
