"""The `np.matrix` that a sparse matrix's sums give. It can only be turned into an array."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.tracing.array import Flavour, wrap
from tracejit.tracing.array.coercion import LongList
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import library_call

_CONVERSIONS = np.array, np.asarray, np.ascontiguousarray, np.ravel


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
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __abs__ = __bool__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


def dense_like(x: Value, like: Any) -> Any:
    """As a scalar, an array or an `np.matrix`, whichever `like` is."""
    x = ops.reshape(ops.convert(x, np.result_type(like)), np.shape(like))
    tracer = wrap(x, Flavour.ARRAY if isinstance(like, np.ndarray) else None)
    return MatrixTracer(tracer) if isinstance(like, np.matrix) else tracer
