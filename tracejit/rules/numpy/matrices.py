"""Diagonals, triangles and the special products of vectors and matrices."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, stand_in, static
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.masks import dense_of, lengths_of, restricted
from tracejit.tracing.array.registry import Rule

borrow(np.kron)


def _offsets(rows: int, columns: int) -> Any:
    """Which diagonal each element of a matrix is on."""
    return ArrayTracer(ops.apply("subtract", ops.iota(columns), ops.iota(rows, 1)))


@rule(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Any:
    rows, columns = (max(operator.index(n), 0) for n in (N, N if M is None else M))
    return (_offsets(rows, columns) <= k).astype(dtype)


def _lower(m: Any, k: Any) -> Any:
    """A vector counts as each row of a square matrix."""
    if not m.ndim:
        raise TypeError("a 0-d array has no triangle")
    return _offsets(m.shape[-2:][0], m.shape[-1]) <= k


@rule(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    if (lengths := lengths_of(m)) and m.ndim > 1:
        return restricted(tril(dense_of(m), k), lengths)
    return np.where(_lower(m, k), m, m.dtype.type(0))


@rule(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    if (lengths := lengths_of(m)) and m.ndim > 1:
        return restricted(triu(dense_of(m), k), lengths)
    return np.where(_lower(m, k - 1), m.dtype.type(0), m)


@rule(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = as_array(v), operator.index(k)
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    if (lengths := lengths_of(v)) and not k:
        return restricted(diag(dense_of(v)), dict.fromkeys((0, 1), lengths[0]))
    line = np.pad(v, (abs(k), 0)) if k else v
    on_diagonal = _offsets(len(line), len(line)) == k
    return np.where(on_diagonal, line if k >= 0 else line[:, None], v.dtype.type(0))


@rule(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(as_array(v).ravel(), k)


@rule(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return as_array(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


@rule(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    a, b = as_array(a), as_array(b)
    axisa, axisb, axisc = static((axisa, axisb, axisc) if axis is None else (axis,) * 3)
    u, v = (list(np.moveaxis(x, k, 0)) for x, k in ((a, axisa), (b, axisb)))
    np.cross([0] * len(u), [0] * len(v))  # for NumPy's errors
    if len(u) == len(v) == 2:
        return as_array(u[0] * v[1] - u[1] * v[0])
    u, v = [*u, 0][:3], [*v, 0][:3]
    parts = np.broadcast_arrays(*[u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)])
    return np.moveaxis(np.stack(parts, -1), -1, normalize_axis_index(axisc, parts[0].ndim + 1))


@rule(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count, x = len(x) if N is None else operator.index(N), x.astype(np.promote_types(x.dtype, int))
    if count <= 0:
        return call(np.zeros, (len(x), count), x.dtype)
    powers = [np.ones_like(x), x][:count]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)


def _of_shape(function: Any) -> Rule:
    def composite(arr: Any, *args: Any, **options: Any) -> tuple[ArrayTracer, ...]:
        options = {name: static(x) for name, x in options.items()}
        return tuple(map(as_array, function(stand_in(as_array(arr)), *static(args), **options)))

    return composite


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    rule(_function)(_of_shape(_function))
