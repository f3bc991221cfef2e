"""The `np.matrix` that a sparse matrix's sums give. It has arithmetic, and can become an array."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array import Flavour, as_array, call, wrap
from tracejit.tracing.array.coercion import LongList
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import library_call
from tracejit.tracing.libraries.calls import LibraryCalls

_CONVERSIONS = np.array, np.asarray, np.ascontiguousarray, np.ravel


def _as_array(x: Any) -> Any:
    """A real `np.matrix` is read by value."""
    if type(x) is MatrixTracer:
        return x.A
    if isinstance(x, np.matrix):
        return LibraryCalls.current().really_call(np.array, None, (x,), {})
    return x if np.isscalar(x) else as_array(x)


def _star(a: Any, b: Any) -> Any:
    return a @ np.atleast_2d(b) if np.ndim(a) and np.ndim(b) else a * b


def _binary(operation: Callable[[Any, Any], Any]) -> Any:
    def apply(left: Any, right: Any) -> Any:
        if any(sparse.issparse(x) for x in (left, right)):
            return NotImplemented
        return MatrixTracer(call(np.atleast_2d, operation(_as_array(left), _as_array(right))))

    return apply, lambda right, left: apply(left, right)


class MatrixTracer(Compound, LongList):
    ndim = 2

    def __init__(self, array: Any) -> None:
        self.A, self.shape, self.dtype = array, array.shape, array.dtype

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return np.asmatrix, [self.A]

    def argument_of(self, function: Any) -> Any:
        called = (library_call.get() or [None])[0]
        if not any(called is x for x in (*_CONVERSIONS, np.ndarray.__setitem__)):
            self._refuse()
        return self.A

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: MatrixTracer(self.A.T))

    def ravel(self) -> "MatrixTracer":
        return MatrixTracer(self.A.reshape(1, -1))

    def flatten(self) -> "MatrixTracer":
        return MatrixTracer(self.A.flatten()[None])

    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __matmul__, __rmatmul__ = _binary(operator.matmul)
    __mul__, __rmul__ = _binary(_star)

    def __neg__(self) -> "MatrixTracer":
        return MatrixTracer(-self.A)

    def __abs__(self) -> "MatrixTracer":
        return MatrixTracer(abs(self.A))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "computes with an np.matrix, which a sparse matrix gave",
            "Convert it with np.asarray, or use sparse arrays such as csr_array.",
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        self._refuse()

    __array__ = __array_function__ = __getitem__ = __setitem__ = __len__ = __iter__ = _refuse
    __pow__ = __bool__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


# A real `np.matrix` that meets a traced array.
for _name in ("add", "sub", "mul", "matmul", "truediv"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        RULES[np.matrix, _method] = lambda matrix, other, method=_method: getattr(
            MatrixTracer(_as_array(matrix)), method
        )(other)


def dense_like(x: Value, like: Any) -> Any:
    """As a scalar, an array or an `np.matrix`, whichever `like` is."""
    x = ops.reshape(ops.convert(x, np.result_type(like)), np.shape(like))
    tracer = wrap(x, Flavour.ARRAY if isinstance(like, np.ndarray) else None)
    return MatrixTracer(tracer) if isinstance(like, np.matrix) else tracer
