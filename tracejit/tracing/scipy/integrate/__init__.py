"""`scipy.integrate`: initial value problems, solved by a compiled Runge-Kutta loop."""

from tracejit.tracing.scipy.integrate import solvers

__all__ = ["solvers"]
