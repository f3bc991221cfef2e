"""Orthogonal polynomials, by their three-term recurrences. The degree is guarded.

A degree that is negative, fractional or a float argument has SciPy's values, and no derivative.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import by_scipy, formula
from tracejit.tracing.array import wrap
from tracejit.tracing.array.borrowing import borrow

# `step(k, *parameters, x)` gives (a, b), where P[k + 1] = a * P[k] - b * P[k - 1] and P[0] = 1.
Recurrence = Callable[..., tuple[Any, Any]]


def _polynomial(name: str, step: Recurrence, lowest_parameter: float = -np.inf) -> None:
    @formula(getattr(special, name), takes_complex=True)
    def compute(n: Any, *operands: Any) -> Any:
        degrees = np.asarray(np.nan if n._has_derivative() else n.concrete())
        if np.any(degrees != np.abs(np.floor(degrees))):
            return wrap(by_scipy(name, *[x.value for x in (n, *operands)]))
        previous: Any = 0
        current: Any = np.ones_like(sum(operands))
        result = current + np.zeros(degrees.shape, current.dtype)
        for k in range(int(degrees.max(initial=0))):
            a, b = step(k, *operands)
            previous, current = current, a * current - b * previous
            if np.any(degrees == k + 1):
                result = np.where(degrees == k + 1, current, result)
        for parameter in operands[:-1]:
            result = np.where(parameter > lowest_parameter, result, np.nan)
        return result


def _laguerre(k: int, alpha: Any, x: Any) -> tuple[Any, Any]:
    return (2 * k + 1 + alpha - x) / (k + 1), (k + alpha) / (k + 1)


def _gegenbauer(k: int, alpha: Any, x: Any) -> tuple[Any, Any]:
    return 2 * (k + alpha) * x / (k + 1), (k + 2 * alpha - 1) / (k + 1)


def _jacobi(k: int, alpha: Any, beta: Any, x: Any) -> tuple[Any, Any]:
    total = 2 * k + alpha + beta
    if not k:
        return (alpha - beta + (total + 2) * x) / 2, 0
    divisor = 2 * (k + 1) * (total - k + 1) * total
    a = (total + 1) * (total * (total + 2) * x + alpha * alpha - beta * beta)
    return a / divisor, 2 * (k + alpha) * (k + beta) * (total + 2) / divisor


_polynomial("eval_legendre", lambda k, x: _gegenbauer(k, 0.5, x))
_polynomial("eval_chebyt", lambda k, x: (2 * x if k else x, 1))
_polynomial("eval_chebyu", lambda k, x: (2 * x, 1))
_polynomial("eval_hermite", lambda k, x: (2 * x, 2 * k))
_polynomial("eval_hermitenorm", lambda k, x: (x, k))
_polynomial("eval_laguerre", lambda k, x: _laguerre(k, 0, x))
_polynomial("eval_genlaguerre", _laguerre, -1)
_polynomial("eval_gegenbauer", _gegenbauer)
_polynomial("eval_jacobi", _jacobi)
_polynomial("eval_chebys", lambda k, x: (x, 1))
_polynomial("eval_sh_legendre", lambda k, x: _gegenbauer(k, 0.5, 2 * x - 1))
_polynomial("eval_sh_chebyt", lambda k, x: (4 * x - 2 if k else 2 * x - 1, 1))
_polynomial("eval_sh_chebyu", lambda k, x: (4 * x - 2, 1))
formula(special.eval_chebyc, takes_complex=True)(lambda n, x: 2 * special.eval_chebyt(n, x / 2))
borrow(special.assoc_laguerre)


@formula(special.eval_sh_jacobi, takes_complex=True)
def _shifted_jacobi(n: Any, p: Any, q: Any, x: Any) -> Any:
    return special.eval_jacobi(n, p - q, q - 1, 2 * x - 1) / special.binom(2 * n + p - 1, n)
