"""Composites for `scipy.special`, on real numbers. Error reporting (`errstate`) is not traced."""

from tracejit.rules.scipy.special import (
    combinatorics,
    cumulative,
    hosted,
    integrals,
    orthogonal,
    softmax,
    ufuncs,
)

__all__ = ["combinatorics", "cumulative", "hosted", "integrals", "orthogonal", "softmax", "ufuncs"]
