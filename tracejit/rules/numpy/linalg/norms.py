"""Norms of vectors and matrices, and condition numbers. A norm's derivative at zero is zero."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from tracejit.ops import apply
from tracejit.ops.linalg import elimination
from tracejit.ops.linalg.lengths import length
from tracejit.rules.numpy.linalg.decompositions import svdvals
from tracejit.rules.numpy.linalg.operands import one_stack, result
from tracejit.tracing.array import Tracer, as_array, rule, static, to_value, wrap

Axes = tuple[int, ...]


def _inexact(x: Any) -> Any:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def vector_order(order: Any) -> Any:
    """A float that may be differentiated stays traced. Any other order shapes the graph."""
    return order if isinstance(order, Tracer) and order._has_derivative() else static(order)


def flat_at_zero(total: Any) -> Any:
    """`total`, passing no derivative where it is zero and its root is infinitely steep."""
    return wrap(apply("held", to_value(total == 0), to_value(total)))


def _extreme(sizes: Any, order: Any, axis: int | Axes, keepdims: bool = False) -> Any:
    if order > 0:
        return np.max(sizes, axis=axis, keepdims=keepdims, initial=0)
    return np.min(sizes, axis=axis, keepdims=keepdims)


def _of_vectors(x: Any, order: Any, axes: Axes, keepdims: bool) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    is_traced = isinstance(order, Tracer)  # the short cuts would lose its derivative
    if order is None or (not is_traced and order == 2):
        squares = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        return wrap(length(to_value(np.sum(squares, axis=axes, keepdims=keepdims))))
    if order == 0:
        return np.sum(x != 0, axis=axes, dtype=np.finfo(x.dtype).dtype, keepdims=keepdims)
    if abs(order) == np.inf:
        return _extreme(abs(x), order, axes, keepdims)
    if not is_traced and order == 1:
        return np.sum(abs(x), axis=axes, keepdims=keepdims)
    power = as_array(order, np.finfo(x.dtype).dtype) if is_traced else float(order)
    total = np.sum(abs(x) ** power, axis=axes, keepdims=keepdims)
    return flat_at_zero(total) ** (1 / power)


def _of_matrices(x: Any, order: Any, axes: Axes, keepdims: bool) -> Any:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    if order in (1, -1, np.inf, -np.inf):
        sums = np.sum(abs(x), axis=axes[abs(order) != 1], keepdims=True)
        return _extreme(sums, order, axes, keepdims)
    if order not in (2, -2, "nuc"):
        raise ValueError("Invalid norm order for matrices.")
    s = flat_at_zero(svdvals(np.moveaxis(x, axes, (-2, -1))))
    found = np.sum(s, axis=-1) if order == "nuc" else _extreme(s, order, -1)
    return np.expand_dims(found, axes) if keepdims else found


@rule(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, (axis, keepdims) = _inexact(x), static((axis, keepdims))
    if isinstance(axis, list):
        raise TypeError("'axis' must be None, an integer or a tuple of integers")
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _of_vectors(x, vector_order(ord), axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _of_matrices(x, static(ord), axes, keepdims)


@rule(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x, order, (axis, keepdims) = _inexact(x), vector_order(ord), static((axis, keepdims))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return _of_vectors(x, order, axes, keepdims)


@rule(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@rule(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x, order = as_array(x), static(p)
    if 0 in x.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    if order in (None, 2, -2):
        spoilt = x.ndim >= 2 and np.any(np.isnan(x), axis=(-2, -1), keepdims=True)
        s = svdvals(np.where(spoilt, 0, x) if _cond_passes_nan() else x)  # then 0 / 0 is NaN
        ratio = s[..., -1] / s[..., 0] if order == -2 else s[..., 0] / s[..., -1]
    else:
        matrix, dtype = one_stack(x, square=True)
        inverse = wrap(elimination.invert(elimination.factorise(matrix.value)))
        inverse = np.where(np.isfinite(inverse), inverse, np.nan)  # of a singular matrix
        ratio = result((matrix_norm(x, ord=order) * matrix_norm(inverse, ord=order)).value, dtype)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1))
    return np.where(singular, np.inf, ratio)[()]


def _cond_passes_nan() -> bool:
    """Older releases of NumPy raise for a NaN, where newer ones give NaN."""
    try:
        return bool(np.isnan(np.linalg.cond(np.full((2, 2), np.nan))))
    except LinAlgError:
        return False
