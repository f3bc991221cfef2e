"""Integrals of functions that are given by their samples."""

import operator
from typing import Any

from scipy import integrate, special

from tracejit.tracing.array import rule
from tracejit.tracing.array.borrowing import borrow, borrowed, helper

borrow(integrate.trapezoid, integrate.cumulative_trapezoid, integrate.romb, integrate.fixed_quad)


@rule(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    """SciPy's code makes a plain float of `dx`, so that is multiplied in afterwards."""
    area = borrowed(integrate.simpson)(y, x=x, axis=axis)
    return area * dx if x is None else area


@helper("_cached_roots_legendre")
def _gauss_points(n: Any) -> Any:
    return special.roots_legendre(operator.index(n))
