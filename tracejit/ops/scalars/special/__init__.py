"""Special functions, under SciPy's names. All but `hosted` compile from formulas."""

from tracejit.ops.scalars.special import (
    bessel,
    differences,
    entropy,
    error,
    gamma,
    hosted,
    kernels,
    macdonald,
    quotients,
    robust,
    shapes,
    zeta,
)

__all__ = [
    "bessel",
    "differences",
    "entropy",
    "error",
    "gamma",
    "hosted",
    "kernels",
    "macdonald",
    "quotients",
    "robust",
    "shapes",
    "zeta",
]
