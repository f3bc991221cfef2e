"""`scipy.optimize`. A root or a minimum has its own derivatives, and not the search's."""

from scipy import optimize

from tracejit.rules.scipy.optimize import brent, minima, roots
from tracejit.tracing.array.borrowing import borrow

__all__ = ["brent", "minima", "roots"]

borrow(optimize.rosen)
