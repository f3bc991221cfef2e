"""Composites for `scipy.linalg`. Layouts and `overwrite_` options are left to `probing`."""

from tracejit.rules.scipy.linalg import (
    decompositions,
    eigen,
    equations,
    exponential,
    factors,
    functions,
    riccati,
    structured,
    systems,
)
from tracejit.rules.scipy.linalg.operands import reject_empty_stacks

__all__ = [
    "decompositions",
    "eigen",
    "equations",
    "exponential",
    "factors",
    "functions",
    "riccati",
    "structured",
    "systems",
]

reject_empty_stacks()
