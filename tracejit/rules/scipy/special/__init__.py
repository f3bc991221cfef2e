"""Composites for `scipy.special`. Error reporting (`errstate`) is not traced."""

from tracejit.rules.scipy.special import (
    bessel,
    combinatorics,
    cumulative,
    harmonics,
    hosted,
    integrals,
    orthogonal,
    softmax,
    ufuncs,
)

__all__ = [
    "bessel",
    "combinatorics",
    "cumulative",
    "harmonics",
    "hosted",
    "integrals",
    "orthogonal",
    "softmax",
    "ufuncs",
]
