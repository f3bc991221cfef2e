"""Sparse matrices from traced values: from triplets, from diagonals and from blocks."""

from typing import Any

import numpy as np
from scipy import sparse

from tracejit.ops.sparse import Pattern
from tracejit.rules.scipy.sparse import entries as algebra
from tracejit.rules.scipy.sparse.entries import Numbering, as_two_axes
from tracejit.rules.scipy.sparse.matrices import (
    SparseTracer,
    compressed,
    entries_of,
    example_of,
    is_sparse,
    lifted,
    made_like,
    moved,
    numbered_array,
)
from tracejit.rules.scipy.sparse.real import CLASSES, traced_rule
from tracejit.rules.scipy.sparse.storage import Storage
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.libraries.proxies import original_of


@traced_rule(*CLASSES)
def _matrix(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False, **options: Any
) -> Any:
    shape, dtype, options = static(shape), original_of(dtype), _static(options)
    if type(arg1) is not tuple:
        like = kind(example_of(arg1), shape, dtype, **options)
        if not is_sparse(arg1):
            return made_like(entries_of(arg1), like)
        source = lifted(arg1)
        if static(copy) or source.dtype != like.dtype:
            return source.converted(like)
        return source.sharing_as(kind) if source.format == like.format else source.as_view(like)
    first, *indexing = arg1
    if not (data := as_array(first, dtype)).ndim:  # a shape
        return made_like(entries_of(call(np.zeros, (0, 0))), kind(static(arg1), dtype=dtype))
    indexing = [_indices(x) for x in indexing]
    if kind._format not in ("coo", "csc", "csr"):
        return moved(
            lambda n: kind(
                (numbered_array(data, n), *indexing), shape, copy=static(copy), **options
            )
        )
    like = kind((np.ones(data.shape, data.dtype), *indexing), shape, copy=True)
    if len(indexing) == 2:
        pattern = compressed(like.format, like.shape, like.indices, like.indptr)
    else:
        places = sparse.coo_array((np.ones(data.shape), indexing[0]), like.shape)
        pattern = Pattern(as_two_axes(like.shape), places.row, places.col)
    data = call(np.copy, data) if static(copy) else data
    matrix = SparseTracer(kind, like.shape, Storage(pattern, data[: len(pattern)], is_exact=True))
    return matrix if len(indexing) == 2 or like.format == "coo" else matrix.converted(like)


def _indices(x: Any) -> Any:
    is_pair = isinstance(x, tuple) and not np.isscalar(x[0])
    return tuple(map(_indices, x)) if is_pair else static(as_array(x))


def _static(options: dict[str, Any]) -> dict[str, Any]:
    return {name: static(original_of(x)) for name, x in options.items()}


def _numbered(item: Any, numbering: Numbering) -> Any:
    """A matrix, a number, an array, or lists of those and of None."""
    if is_sparse(item):
        return lifted(item).numbered(numbering)
    if isinstance(item, list | tuple) and not all(map(np.isscalar, item)):
        return [_numbered(part, numbering) for part in item]
    return None if item is None else numbered_array(item, numbering)


@traced_rule(sparse.diags, sparse.diags_array, sparse.spdiags, sparse.tril, sparse.triu)
@traced_rule(sparse.bmat, sparse.block_array, sparse.block_diag, sparse.hstack, sparse.vstack)
def _arranged(function: Any, first: Any, *args: Any, **options: Any) -> Any:
    dtype = original_of(options.pop("dtype", None))
    args, options = static(args), _static(options)
    matrix = moved(lambda numbering: function(_numbered(first, numbering), *args, **options))
    return matrix if dtype is None else matrix.astype(dtype)


@traced_rule(sparse.kron)
def kron(function: Any, A: Any, B: Any, format: Any = None) -> Any:
    like = function(example_of(A), example_of(B), format)
    return made_like(algebra.kron(*[entries_of(x).astype(like.dtype) for x in (A, B)]), like)


@traced_rule(sparse.kronsum)
def kronsum(function: Any, A: Any, B: Any, format: Any = None) -> Any:
    like = function(example_of(A), example_of(B), format)
    a, b = (entries_of(x).astype(like.dtype) for x in (A, B))
    first, second = (algebra.identity(x.pattern.shape[0], like.dtype) for x in (a, b))
    return made_like(algebra.add(algebra.kron(second, a), algebra.kron(b, first)), like)
