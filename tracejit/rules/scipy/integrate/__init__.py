"""`scipy.integrate`: integrals of samples, and initial value problems by a compiled loop."""

from tracejit.rules.scipy.integrate import samples, solvers

__all__ = ["samples", "solvers"]
