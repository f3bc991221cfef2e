"""Orthogonal polynomials, by their three-term recurrences. The degree is guarded."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit.rules.scipy.special.ufuncs import Formula, formula
from tracejit.tracing.core.refusal import refuse

# `step(k, *parameters, x)` gives (a, b), where P[k + 1] = a * P[k] - b * P[k - 1] and P[0] = 1.
Recurrence = Callable[..., tuple[Any, Any]]


def _polynomial(step: Recurrence, lowest_parameter: float = -np.inf) -> Formula:
    def compute(n: Any, *operands: Any) -> Any:
        degrees = np.asarray(n._escape("the degree of a polynomial"))
        if np.any(degrees != np.abs(np.floor(degrees))):
            refuse(
                "evaluates a polynomial of negative or fractional degree", "Use 0, 1, 2 and so on."
            )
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

    return compute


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


formula(special.eval_legendre)(_polynomial(lambda k, x: _gegenbauer(k, 0.5, x)))
formula(special.eval_chebyt)(_polynomial(lambda k, x: (2 * x if k else x, 1)))
formula(special.eval_chebyu)(_polynomial(lambda k, x: (2 * x, 1)))
formula(special.eval_hermite)(_polynomial(lambda k, x: (2 * x, 2 * k)))
formula(special.eval_hermitenorm)(_polynomial(lambda k, x: (x, k)))
formula(special.eval_laguerre)(_polynomial(lambda k, x: _laguerre(k, 0, x)))
formula(special.eval_genlaguerre)(_polynomial(_laguerre, -1))
formula(special.eval_gegenbauer)(_polynomial(_gegenbauer))
formula(special.eval_jacobi)(_polynomial(_jacobi))
