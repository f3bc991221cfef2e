"""`LinearOperator`: a matrix that is known by its products."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import linalg

from tracejit.ir import ArrayType
from tracejit.rules.scipy.solving import Closure
from tracejit.rules.scipy.sparse.matrices import is_sparse, lifted
from tracejit.rules.scipy.sparse.real import is_traced, traced_rule
from tracejit.tracing.array import Flavour, as_array, call, rule, static
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.user_code import is_user_module
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.proxies import original_of
from tracejit.tracing.trees import Abstract

Product = Callable[[Any], Any]


class OperatorTracer(Compound):
    ndim = 2

    def __init__(
        self, shape: Sequence[int], forward: Product, backward: Product | None, dtype: Any
    ) -> None:
        self.shape, self._forward, self._backward = tuple(shape), forward, backward
        self._dtype = dtype

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return linalg.LinearOperator

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._dtype or self.matvec(call(np.zeros, self.shape[1], np.int8)).dtype)

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        make = functools.partial(linalg.LinearOperator, dtype=self._dtype)
        return make, [self.shape, self._forward, self._backward]

    def closure(self, dtype: Any) -> Closure:
        vector = Abstract(ArrayType(self.shape[1:], np.dtype(dtype)), Flavour.ARRAY)
        return Closure.traced(self.matvec, vector, dtype)

    def matvec(self, x: Any) -> Any:
        x, (height, width) = as_array(x), self.shape
        if x.shape not in ((width,), (width, 1)):
            raise ValueError("dimension mismatch")
        return as_array(self._forward(x)).reshape(height, *x.shape[1:])

    def matmat(self, x: Any) -> Any:
        return call(np.hstack, [self.matvec(column[:, None]) for column in as_array(x).T])

    def rmatvec(self, x: Any) -> Any:
        return self.H.matvec(x)

    def adjoint(self) -> OperatorTracer:
        backward = self._backward or _undefined
        return OperatorTracer(self.shape[::-1], backward, self._forward, self._dtype)

    def transpose(self) -> OperatorTracer:
        def conjugated(product: Product) -> Product:
            return lambda x: product(x.conj()).conj()

        products = map(conjugated, (self.rmatvec, self.matvec))
        return OperatorTracer(self.shape[::-1], *products, self._dtype)  # type: ignore[call-arg]

    H, T = property(adjoint), property(transpose)

    def dot(self, x: Any) -> Any:
        if isinstance(x, linalg.LinearOperator):
            x = as_operator(x)
            shape = self.shape[0], x.shape[1]
            return OperatorTracer(
                shape, lambda v: self @ (x @ v), lambda v: x.H @ (self.H @ v), None
            )
        if not (x := as_array(x)).ndim:
            scaled = (lambda v: x * self.matvec(v)), lambda v: x.conj() * self.rmatvec(v)
            return OperatorTracer(self.shape, *scaled, None)
        return self.matvec(x) if x.ndim == 1 else self.matmat(x)

    __matmul__ = __mul__ = __call__ = dot

    def __rmul__(self, x: Any) -> Any:
        return self.T.dot(as_array(x).T).T

    __rmatmul__ = __rmul__

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, linalg.LinearOperator):
            return NotImplemented
        other = as_operator(other)
        sums = (lambda v: self @ v + other @ v), lambda v: self.H @ v + other.H @ v
        return OperatorTracer(self.shape, *sums, None)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __sub__(self, other: Any) -> Any:
        return self + -as_operator(other)


def _undefined(x: Any) -> Any:
    raise NotImplementedError("rmatvec is not defined")


@rule(linalg.LinearOperator)
def linear_operator(
    shape: Any,
    matvec: Product,
    rmatvec: Product | None = None,
    matmat: Any = None,
    dtype: Any = None,
    rmatmat: Any = None,
) -> OperatorTracer:
    return OperatorTracer(static(tuple(shape)), matvec, rmatvec, original_of(dtype))


def as_operator(A: Any) -> OperatorTracer:
    if type(A) is OperatorTracer:
        return A
    if isinstance(A, linalg.LinearOperator):
        return _of_real(A)
    matrix: Any = lifted(A) if is_sparse(A) else as_array(A)
    products = (lambda x: matrix @ x), lambda x: matrix.conj().T @ x
    return OperatorTracer(matrix.shape, *products, matrix.dtype)


def _of_real(A: Any) -> OperatorTracer:
    """From the functions or the matrix that it holds."""
    name = A.__class__.__name__
    if name == "MatrixLinearOperator":
        return as_operator(A.A)
    if is_user_module(A.__class__._matvec.__module__):
        backward = A._rmatvec if is_user_module(A.__class__._rmatvec.__module__) else None
        return OperatorTracer(static(tuple(A.shape)), A._matvec, backward, original_of(A.dtype))
    if name != "_CustomLinearOperator":
        refuse(f"uses a {name}", "Build the operator from its functions, with LinearOperator.")
    products = (getattr(A, f"{name}__{kind}_impl") for kind in ("matvec", "rmatvec"))
    return OperatorTracer(static(tuple(A.shape)), *products, original_of(A.dtype))  # type: ignore[call-arg]


traced_rule(linalg.aslinearoperator)(lambda _, A: as_operator(A))


def _method(name: str, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        signature = inspect.signature(getattr(linalg.LinearOperator, name))
        args = signature.bind(operator, *args, **kwargs).args[1:]
    if is_traced(args):
        return getattr(as_operator(operator), name)(*args)
    method = getattr(original_of(operator), name)
    return LibraryCalls.current().really_call(method, operator, args, {})


for _name in ("__matmul__", "__mul__", "__rmatmul__", "dot", "matmat", "matvec", "rmatvec"):
    rule(getattr(linalg.LinearOperator, _name))(functools.partial(_method, _name))
