"""The functions that write into an array: `fill`, `copyto`, `put`, `fill_diagonal` and `flat`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.numpy.assembling import cycled
from tracejit.rules.numpy.indexing import wrapped_indices
from tracejit.rules.numpy.overlaps import may_overlap, require_reads_first
from tracejit.tracing.array import as_array, rule, static, to_value
from tracejit.tracing.array.coercion import destination, fitted, operand, result_type, stored_value
from tracejit.tracing.array.tracer import ArrayTracer, is_python_number
from tracejit.tracing.array.ufuncs import condition
from tracejit.tracing.array.views import Diagonal, Reshaped


@rule(np.ndarray.flat)
class Flat(Sequence[Any]):
    """`x.flat`, which reads copies and writes through, whatever the strides of `x` are."""

    def __init__(self, base: ArrayTracer) -> None:
        self.base = as_array(base)

    def _view(self) -> ArrayTracer:
        return self.base.derive(Reshaped((len(self),)), None)

    def copy(self) -> ArrayTracer:
        return ArrayTracer(self._view().value)

    def __len__(self) -> int:
        return math.prod(self.base.shape)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._view())

    def __getitem__(self, key: Any) -> Any:
        return self.copy()[key]

    def __setitem__(self, key: Any, new: Any) -> None:
        view, value = self._view(), to_value(new, self.base.dtype)
        if may_overlap(self.base, new) and new.dtype == self.base.dtype:
            require_reads_first(self.base, new, as_array(ArrayTracer(ops.iota(len(self)))[key]))
        if value.size:
            view[key] = ArrayTracer(cycled(value, self[key].shape if value.size > 1 else ()))


@rule(np.ndarray.fill)
def fill(a: Any, value: Any) -> None:
    new = stored_value(value, a.dtype)
    if new.ndim:
        raise ValueError("setting an array element with a sequence.")
    destination(a).write(ops.broadcast(new, a.shape))


@rule(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst, src = destination(dst), operand(src)
    dtype = result_type(dst, src) if is_python_number(src) else src.dtype
    if not np.can_cast(dtype, dst.dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {dtype!r} to {dst.dtype!r} by the rule '{casting}'"
        )
    value = fitted(to_value(src, dst.dtype), dst.shape)
    if where is not True:
        value = ops.apply("where", fitted(condition(where), dst.shape), value, dst.value)
    dst.write(value)


@rule(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    flat = Flat(destination(a))
    flat[wrapped_indices(ind, len(flat), mode).ravel()] = ArrayTracer(to_value(v, a.dtype))


@rule(np.ndarray.put)
def _put_method(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    put(a, indices, values, mode)


@rule(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    a = destination(a)
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    if a.ndim == 2 and static(wrap):
        Flat(a)[:: a.shape[1] + 1] = val
    else:
        Flat(a.derive(Diagonal(tuple(range(a.ndim))), None))[:] = val
