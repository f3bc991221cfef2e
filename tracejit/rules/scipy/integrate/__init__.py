"""`scipy.integrate`: integrals of samples and of functions, and initial value problems.

For those, read `solvers`, `equations`, `rates`, `methods` and `stepping`, and then
 `probes`, `jumps` and `events`.
"""

from tracejit.rules.scipy.integrate import quadrature, samples, solvers

__all__ = ["quadrature", "samples", "solvers"]
