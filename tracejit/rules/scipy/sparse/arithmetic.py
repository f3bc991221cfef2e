"""The operators and the sums of a traced sparse matrix."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tracejit import ops
from tracejit.ops.sparse import summed
from tracejit.rules.scipy.sparse import entries as algebra
from tracejit.rules.scipy.sparse.dense import MatrixTracer, dense_like
from tracejit.rules.scipy.sparse.matrices import (
    SparseTracer,
    dense_value,
    entries_of,
    example_of,
    extends_tracer,
    is_sparse,
    lifted,
    made_like,
)
from tracejit.rules.scipy.sparse.storage import Storage
from tracejit.tracing.array import Tracer, call, static
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of


def _is_operand(x: Any) -> bool:
    kinds = np.ndarray, np.generic, int, float, complex, list, tuple, MatrixTracer
    return is_sparse(x) or isinstance(x, kinds)


def _binary(operation: Callable[[Any, Any], Any], method: Callable[..., Any]) -> Any:
    """An operator and its reflection, from `method(left, right, like)`."""

    def apply(left: Any, right: Any) -> Any:
        if not (_is_operand(left) and _is_operand(right)):
            return NotImplemented
        current_trace().locate()
        examples = [example_of(x) for x in (left, right)]
        if is_sparse(left) and is_sparse(right):  # SciPy's order of entries depends on both
            examples = [lifted(x).patterned() for x in (left, right)]
        return method(left, right, operation(*examples))

    return apply, lambda right, left: apply(left, right)


def _sum(name: str, left: Any, right: Any, like: Any) -> Any:
    if not is_sparse(like):
        a, b = (
            ops.convert(lifted(x).entries.dense() if is_sparse(x) else dense_value(x), like.dtype)
            for x in (left, right)
        )
        return dense_like(ops.apply(name, a, b), like)
    parts = []
    for k, x in enumerate((left, right)):
        if is_sparse(x):
            entries = lifted(x).entries.astype(like.dtype)
            parts.append(entries.mapped("negative") if k and name == "subtract" else entries)
        elif isinstance(x, Tracer) and x._has_derivative():
            refuse("adds a traced number to a sparse matrix", "Add a multiple of sparse.eye_array.")
        else:
            operator.add(like, static(x))
    return made_like(functools.reduce(algebra.add, parts), like)


def _unchecked_zero(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A sum with a number is SciPy's error unless that is zero, which `_sum` tests."""
    return lambda *pair: operation(*[x if np.ndim(x) else 0 * x for x in pair])


def _product(left: Any, right: Any, like: Any) -> Any:
    dtype = np.result_type(like.dtype)
    if is_sparse(left) and is_sparse(right):
        a, b = (lifted(x).entries.astype(dtype) for x in (left, right))
        entries = algebra.matmul(a, b if right.ndim == 2 else b.transposed)
        if not is_sparse(like):
            return dense_like(entries.dense(), like)
        return made_like(entries if right.ndim == 2 else entries.transposed, like)
    if is_sparse(left):
        pattern, values = lifted(left).entries.astype(dtype)
        return dense_like(pattern.times(values, dense_value(right, dtype)), like)
    entries, x = lifted(right).entries.astype(dtype), dense_value(left, dtype)
    pattern, values = entries.transposed if right.ndim == 2 else entries
    axes = range(x.ndim)[::-1]
    return dense_like(ops.transpose(pattern.times(values, ops.transpose(x, axes)), axes), like)


def _elementwise(name: str, left: Any, right: Any, like: Any) -> Any:
    matrix, other = (left, right) if is_sparse(left) else (right, left)
    is_pair = is_sparse(other) and name == "multiply"
    if is_pair and matrix.shape != like.shape:
        matrix, other = other, matrix
    if not is_sparse(like) or matrix.shape != like.shape:
        refuse(
            "broadcasts a sparse matrix, or divides by one",
            "Scale it by a diagonal matrix instead.",
        )
    matrix = lifted(matrix)
    entries = matrix.entries.astype(like.dtype)
    if is_pair and other.shape == like.shape:
        return made_like(algebra.multiply(entries, entries_of(other).astype(like.dtype)), like)
    x = ops.convert(entries_of(other).dense() if is_pair else dense_value(other), like.dtype)
    result = entries.mapped(name, entries.beside(x) if x.shape else x)
    return matrix.with_values(result.values, like) if not x.shape else made_like(result, like)


def _star(left: Any, right: Any, like: Any) -> Any:
    """For a matrix, unlike an array, `*` is the matrix product unless it meets one number."""
    matrix, other = (left, right) if is_sparse(left) else (right, left)
    if isinstance(matrix, sparse.spmatrix) and np.ndim(example_of(other)):
        return _product(left, right, like)
    return _elementwise("multiply", left, right, like)


@extends_tracer
class Arithmetic(SparseTracer):
    __add__, __radd__ = _binary(_unchecked_zero(operator.add), functools.partial(_sum, "add"))
    __sub__, __rsub__ = _binary(_unchecked_zero(operator.sub), functools.partial(_sum, "subtract"))
    __mul__, __rmul__ = _binary(operator.mul, _star)
    __matmul__, __rmatmul__ = _binary(operator.matmul, _product)
    __truediv__ = _binary(operator.truediv, functools.partial(_elementwise, "divide"))[0]
    multiply = _binary(lambda a, b: a.multiply(b), functools.partial(_elementwise, "multiply"))[0]

    def dot(self, other: Any) -> Any:
        return self @ other if np.ndim(example_of(other)) else self * other

    def __neg__(self) -> SparseTracer:
        return self.with_values(ops.apply("negative", self.entries.values))

    def __abs__(self) -> SparseTracer:
        return self._mapped(np.abs)

    def conjugate(self, copy: bool = True) -> SparseTracer:
        return self._mapped(np.conjugate) if self.dtype.kind == "c" else self.asformat(None, copy)

    conj = conjugate

    def _part(self, function: Any) -> SparseTracer:
        part = self.copy()
        if self._storage.is_settled:
            data = call(function, self._storage.data)
            part._storage = Storage(self.entries.pattern, data, self._storage.is_exact)
            return part
        return self._mapped(function)

    real = property(lambda self: self._part(np.real))
    imag = property(lambda self: self._part(np.imag))

    def power(self, n: Any) -> SparseTracer:
        self.example.power(example_of(n) if isinstance(n, Tracer) else n)
        return self._mapped(np.power, n)

    def __pow__(self, n: Any) -> SparseTracer:
        if not isinstance(self, sparse.spmatrix):
            return self.power(n)
        like = self.example ** (n := static(n))
        if not n:
            return LibraryCalls.current().adopt(like)
        return functools.reduce(operator.matmul, [self] * (n - 1), self.copy())

    def sum(self, axis: Any = None, dtype: Any = None) -> Any:
        like = self.example.sum(axis := static(axis), original_of(dtype))
        pattern, values = self.entries.astype(like.dtype)
        if not np.ndim(like):
            return dense_like(ops.reduce("add", values, [0]), like)
        own = pattern if np.ravel(axis)[0] % 2 else pattern.transposed
        return dense_like(summed(values, own.rows, own.shape[0]), like)

    def mean(self, axis: Any = None) -> Any:
        count = np.prod(self.shape) if axis is None else self.shape[static(axis)]
        return (self / int(count)).sum(axis)

    def trace(self, offset: Any = 0) -> Any:
        return self.diagonal(offset).sum()

    def _scale(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        if is_sparse(other) or np.ndim(example_of(other)):
            return NotImplemented
        self.entries  # noqa: B018
        if not self._storage.is_settled:
            self._change(self._storage)
        self._storage.require_own(for_writing=True)
        operation(self._storage.data, other)
        return self

    __imul__ = functools.partialmethod(_scale, operator.imul)
    __itruediv__ = functools.partialmethod(_scale, operator.itruediv)

    def _add_to(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        if self.format != "lil":
            return NotImplemented
        self._change(made_like(entries_of(operation(self, other)), self.example)._storage)
        return self

    __iadd__ = functools.partialmethod(_add_to, operator.add)
    __isub__ = functools.partialmethod(_add_to, operator.sub)
