"""Special functions, under SciPy's names. They evaluate as SciPy's and compile from formulas."""

from tracejit.ops.scalars.special import (
    bessel,
    differences,
    entropy,
    error,
    gamma,
    inverses,
    kernels,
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
    "inverses",
    "kernels",
    "quotients",
    "robust",
    "shapes",
    "zeta",
]
