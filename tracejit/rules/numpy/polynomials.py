"""Polynomials: `np.polyval` and its family, `np.poly1d`, and all the bases of `np.polynomial`."""

from typing import Any

import numpy as np
from numpy import polynomial

from tracejit.tracing.array import Tracer, as_array, rule
from tracejit.tracing.array.borrowing import borrow, borrowed, borrowed_class, helper
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, current_trace

_BASES = {
    "poly": (polynomial.polynomial, polynomial.Polynomial),
    "cheb": (polynomial.chebyshev, polynomial.Chebyshev),
    "leg": (polynomial.legendre, polynomial.Legendre),
    "lag": (polynomial.laguerre, polynomial.Laguerre),
    "herm": (polynomial.hermite, polynomial.Hermite),
    "herme": (polynomial.hermite_e, polynomial.HermiteE),
}
_OPERATIONS = "val val2d val3d grid2d vander vander2d der int add sub mul fit"

borrow(np.polyfit)
for _prefix, (_module, _) in _BASES.items():
    borrow(*[getattr(_module, _prefix + name) for name in _OPERATIONS.split()])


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
    p = np.atleast_1d(as_array(_coefficients(p)))
    if p.ndim == 1 and p.size:
        _require_kept(p[0])
        _require_kept(p[-1])
    return borrowed(np.roots)(p)


def _taking_poly1d(composite: Rule) -> Rule:
    """These functions take a `poly1d` for its coefficients, and then give one."""

    def unwrapping(*args: Any, **options: Any) -> Any:
        result = composite(*map(_coefficients, args), **options)
        wrapped = any(isinstance(x, np.poly1d) for x in args)
        return borrowed_class(np.poly1d)(result) if wrapped else result

    return unwrapping


def _coefficients(p: Any) -> Any:
    return p.coeffs if isinstance(p, np.poly1d) else p


def _product(a1: Any, a2: Any) -> Any:
    return np.convolve(*[borrowed_class(np.poly1d)(p).coeffs for p in (a1, a2)])


rule(np.polymul)(_taking_poly1d(_product))
for _function in (np.polyder, np.polyint, np.polyadd, np.polysub):
    rule(_function)(_taking_poly1d(borrowed(_function)))


@rule(np.polyval, np.poly1d.__call__)
def polyval(p: Any, x: Any) -> Any:
    return borrowed(np.polyval)(_coefficients(p), x)


@rule(polynomial.Polynomial.__call__)
def _evaluate_series(self: Any, arg: Any) -> Any:
    """Every basis shares this method."""
    return borrowed_class(self.__class__)(self.coef, self.domain, self.window)(arg)


def _times_x(kind: Any, n: int) -> Any:
    """The matrix that multiplies the `n` coefficients of a series by its variable."""
    prefix, module = next((k, x) for k, (x, basis) in _BASES.items() if issubclass(kind, basis))
    matrix = np.zeros((n + 1, n))
    for k in range(n):
        matrix[: k + 2, k] = getattr(module, prefix + "mulx")(np.eye(k + 1)[k])
    return matrix[:n]


def _convert(self: Any, domain: Any = None, kind: Any = None, window: Any = None) -> Any:
    """NumPy's goes through an array of objects. This runs the basis's recurrence on series."""
    target = (self if kind is None else kind([0])).__class__  # `kind` may be a proxy
    new, n = borrowed_class(target)([0], domain, window, self.symbol), len(self.coef)
    (offset, factor), (new_offset, new_factor) = self.mapparms(), new.mapparms()
    variable = (_times_x(target, n) - new_offset * np.eye(n)) * (factor / new_factor)
    recurrence, basis = _times_x(self.__class__, n), [np.eye(n)[0]]
    for k in range(n - 1):
        following = (
            variable @ basis[k] + offset * basis[k] - recurrence[: k + 1, k] @ np.stack(basis)
        )
        basis.append(following / recurrence[k + 1, k])
    coefficients = _trim_highest(self.coef @ np.stack(basis))
    return borrowed_class(target)(coefficients, domain, window, self.symbol)


for _class in (np.poly1d, *(kind for _, kind in _BASES.values())):
    rule(_class)(borrowed_class(_class))
for _series in (kind for _, kind in _BASES.values()):
    rule(_series.fit)(borrowed_class(_series).fit)
    borrowed_class(_series).convert = _convert
# NumPy insists that this gives a real array.
borrowed_class(np.poly1d).__array__ = lambda self, *args, **options: np.array(
    self.coeffs, *args, **options
)
