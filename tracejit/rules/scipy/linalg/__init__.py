"""Composites for `scipy.linalg`.

The `overwrite_` options only permit things, so they are accepted and have no effect. Warnings of
ill-conditioned matrices are not reproduced.
"""

from tracejit.rules.scipy.linalg import (
    decompositions,
    eigen,
    equations,
    factors,
    functions,
    structured,
    systems,
)

__all__ = ["decompositions", "eigen", "equations", "factors", "functions", "structured", "systems"]
