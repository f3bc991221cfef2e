"""Polynomials: `np.polyval` and its family, `np.poly1d`, and all the bases of `np.polynomial`."""

from typing import Any

import numpy as np
from numpy import polynomial

from tracejit.tracing.array import Tracer, as_array, rule
from tracejit.tracing.array.borrowing import borrow, borrowed, borrowed_class, helper
from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import Dependence, current_trace

_BASES = {
    "poly": (polynomial.polynomial, polynomial.Polynomial),
    "cheb": (polynomial.chebyshev, polynomial.Chebyshev),
    "leg": (polynomial.legendre, polynomial.Legendre),
    "lag": (polynomial.laguerre, polynomial.Laguerre),
    "herm": (polynomial.hermite, polynomial.Hermite),
    "herme": (polynomial.hermite_e, polynomial.HermiteE),
}
_OPERATIONS = "val val2d val3d grid2d vander vander2d der int add sub mul fit".split()

borrow(np.polyval, np.polyder, np.polyint, np.polyadd, np.polysub, np.polymul, np.polyfit)
for _prefix, (_module, _) in _BASES.items():
    borrow(*[getattr(_module, _prefix + name) for name in _OPERATIONS])


def _require_kept(coefficient: Any) -> None:
    """NumPy drops a zero at the end of a series, and with it the derivative of that coefficient."""
    trace = current_trace()
    varies = isinstance(coefficient, Tracer) and coefficient.dtype.kind in "fc"
    if varies and trace.dependence(coefficient.value) is Dependence.ARGUMENT and coefficient == 0:
        refuse(
            "has a polynomial with a traced end coefficient of zero, which NumPy would drop",
            "Use np.polyval or np.convolve on the coefficients, or start from a nonzero value.",
        )


@helper("trimseq")
def _trim_highest(seq: Any) -> Any:
    if len(seq) > 1:
        _require_kept(seq[-1])
    return borrowed(polynomial.polyutils.trimseq)(seq)


@helper("trim_zeros")
def _trim_leading(coefficients: Any, trim: str) -> Any:
    if len(coefficients):
        _require_kept(coefficients[0])
    return borrowed(np.trim_zeros)(coefficients, trim)


@rule(np.roots)
def roots(p: Any) -> Any:
    p = np.atleast_1d(as_array(p))
    if p.ndim == 1 and p.size:
        _require_kept(p[0])
        _require_kept(p[-1])
    return borrowed(np.roots)(p)


@rule(np.poly1d.__call__)
def _evaluate_poly1d(self: Any, val: Any) -> Any:
    return borrowed(np.polyval)(self.coeffs, val)


@rule(polynomial.Polynomial.__call__)
def _evaluate_series(self: Any, arg: Any) -> Any:
    """Every basis shares this method."""
    return borrowed_class(self.__class__)(self.coef, self.domain, self.window)(arg)


for _class in (np.poly1d, *(kind for _, kind in _BASES.values())):
    rule(_class)(borrowed_class(_class))
