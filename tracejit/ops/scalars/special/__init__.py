"""Special functions, under SciPy's names. They evaluate as SciPy's and compile from formulas."""

from tracejit.ops.scalars.special import bessel, entropy, error, gamma, incomplete, quotients, zeta

__all__ = ["bessel", "entropy", "error", "gamma", "incomplete", "quotients", "zeta"]
