"""Chains of matrix products, and `np.linalg`'s names for functions of NumPy's main namespace."""

from typing import Any

import numpy as np

from tracejit.rules.numpy.linalg.operands import require_matrix
from tracejit.tracing.array import as_array, call, deliver, rule, stand_in, static


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = [as_array(x) for x in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(chain) == 2:
        return deliver(np.dot(chain[0], chain[1]), out)
    # einsum chooses the order. A vector at an end lacks the label that the result would keep.
    operands: list[Any] = []
    for place, x in enumerate(chain):
        if x.ndim == 1 and place in (0, len(chain) - 1):
            operands += x, [place or 1]
        else:
            require_matrix(x.shape)
            operands += x, [place, place + 1]
        if place and x.shape[0] != chain[place - 1].shape[-1]:
            raise ValueError(f"shapes {chain[place - 1].shape} and {x.shape} not aligned")
    kept = [0] * (chain[0].ndim - 1) + [len(chain)] * (chain[-1].ndim - 1)
    product = call(np.einsum, *operands, kept, optimize=True)
    return deliver(product if kept else product[()], out)


@rule(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return call(np.matmul, x1, x2)


@rule(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return call(np.tensordot, x1, x2, axes=axes)


@rule(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return call(np.vecdot, x1, x2, axis=axis)


@rule(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = as_array(x1), as_array(x2)
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ValueError(f"Input arrays must be one-dimensional, not {x1.shape} and {x2.shape}.")
    return call(np.outer, x1, x2)


@rule(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    x1, x2, axis = as_array(x1), as_array(x2), static(axis)
    if not (x1.ndim and x2.ndim) or (x1.shape[axis], x2.shape[axis]) != (3, 3):
        np.linalg.cross(stand_in(x1), stand_in(x2), axis=axis)  # raises as this release does
    return call(np.cross, x1, x2, axis=axis)


@rule(np.linalg.trace)
def trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return call(np.trace, x, offset, axis1=-2, axis2=-1, dtype=dtype)


@rule(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return call(np.diagonal, x, offset, axis1=-2, axis2=-1)


@rule(np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return call(np.matrix_transpose, x)
