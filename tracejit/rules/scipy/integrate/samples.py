"""Integrals of functions that are given by their samples."""

import operator
from typing import Any

import numpy as np
from scipy import integrate, special

from tracejit.tracing.array import as_array, call, result_type, rule
from tracejit.tracing.array.borrowing import borrow, helper

borrow(integrate.trapezoid, integrate.cumulative_trapezoid, integrate.romb, integrate.fixed_quad)
borrow(integrate.cumulative_simpson)


@rule(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    """Parabolas through each pair of intervals. An odd one at the end shares the last parabola."""
    y = call(np.moveaxis, y, axis, -1)
    n = y.shape[-1]
    if not n:
        raise IndexError("there are no samples to integrate")
    if x is None:
        h = np.broadcast_to(as_array(dx, result_type(y, dx, 0.0) if n % 2 else float), n - 1)
    else:
        x = as_array(x)
        x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
        if x.ndim not in (1, y.ndim) or x.shape[-1] != n:
            raise ValueError("If given, x must be 1-D or like y, and as long as y along the axis.")
        h = np.diff(x).astype(float)
    if n < 3:
        return (h * (y[..., 1:] + y[..., :-1]) / 2).sum(-1)
    end = n - 2 + n % 2
    left, right = h[..., 0 : end - 1 : 2], h[..., 1:end:2]
    first, middle, last = (y[..., k : end - 2 + k + 1 : 2] for k in range(3))
    span, ratio = left + right, _quotient(left, right)
    weighted = (
        first * (2 - _quotient(1, ratio))
        + middle * (span * _quotient(span, left * right))
        + last * (2 - ratio)
    )
    area = (span / 6 * weighted).sum(-1)
    if n % 2:
        return area
    left, right = h[..., -2], h[..., -1]
    area = area + _quotient(right * (2 * right + 3 * left), 6 * (left + right)) * y[..., -1]
    area = area + _quotient(right * (right + 3 * left), 6 * left) * y[..., -2]
    return area - _quotient(right**3, 6 * left * (left + right)) * y[..., -3]


def _quotient(top: Any, bottom: Any) -> Any:
    """SciPy gives no weight to a term whose interval is empty."""
    return np.where(bottom == 0, 0, top / bottom)


@helper("_cached_roots_legendre")
def _gauss_points(n: Any) -> Any:
    return special.roots_legendre(operator.index(n))
