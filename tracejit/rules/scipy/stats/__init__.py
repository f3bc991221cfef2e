"""Composites for `scipy.stats`: distributions, and summaries of samples.

Reading order: `univariate` leads a call to a form, whose public methods are in `interface`.
`formulas` puts a form together from SciPy's code, the formulas of other modules, and `general`.
"""

from tracejit.rules.scipy.stats import (
    kde,
    multivariate,
    power_transforms,
    sampling,
    summaries,
    univariate,
    variable_calls,
)

__all__ = [
    "kde",
    "multivariate",
    "power_transforms",
    "sampling",
    "summaries",
    "univariate",
    "variable_calls",
]
