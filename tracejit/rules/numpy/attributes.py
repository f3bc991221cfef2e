"""What an array says of itself, its real and imaginary parts, and its elements as Python's."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.numpy.shapes import rearranged
from tracejit.tracing.array import as_array, rule, static, to_value, wrap
from tracejit.tracing.array.coercion import examples
from tracejit.tracing.array.layout import Strides, explicit, is_contiguous, known, unknown_stride
from tracejit.tracing.array.masks import MaskedTracer, dense_of, lengths_of
from tracejit.tracing.array.numbers import to_item
from tracejit.tracing.array.orders import strides_like
from tracejit.tracing.array.tracer import ArrayTracer, Tracer
from tracejit.tracing.array.views import ComplexPart
from tracejit.tracing.core.refusal import refuse


def _by_example(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*examples(list(map(dense_of, args))), **kwargs)


# These read only types and ranks, so NumPy's own code answers for a real array of zeros.
for _function in (
    np.iscomplexobj,
    np.isrealobj,
    np.isscalar,
    np.iterable,
    np.ndim,
    np.result_type,
    np.can_cast,
    np.common_type,
):
    rule(_function)(_by_example(_function))

rule(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
rule(np.ndarray.nbytes)(lambda a: a.size * a.dtype.itemsize)
rule(np.ndarray.device)(lambda a: "cpu")


@rule(np.shape)
def shape(a: Any) -> Any:
    return a.lengths if lengths_of(a) else np.shape(examples(a))


@rule(np.size)
def size(a: Any, axis: Any = None) -> Any:
    if type(a) is MaskedTracer and axis is None:
        return math.prod(a.lengths)
    return np.size(examples(a), static(axis))


@rule(np.ndarray.strides)
def strides(a: Any) -> tuple[int, ...]:
    return tuple(
        int(step * a.dtype.itemsize)
        for step in explicit(a.shape, known(a.shape, as_array(a).layout))
    )


@rule(np.ndarray.flags)
class Flags:
    """`x.flags`: contiguity, and whether the array may be written to."""

    __slots__ = ("_array",)

    def __init__(self, array: Any) -> None:
        self._array = as_array(array)

    def _strides(self) -> Strides:
        return known(self._array.shape, self._array.layout)

    @property
    def c_contiguous(self) -> bool:
        return is_contiguous(self._array.shape, self._strides())

    @property
    def f_contiguous(self) -> bool:
        return is_contiguous(self._array.shape, self._strides(), fortran=True)

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def writeable(self) -> bool:
        if observe := self._array.cell.on_alias_shown:  # a merged array's depends on the path
            observe(self._array.cell)
        return self._array.writable

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        parent = self._array.parent
        if allowed and parent is not None and not parent.writable:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self._array.writable = bool(allowed)

    contiguous, fortran = c_contiguous, f_contiguous

    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return bool(getattr(self, short.get(name, name.lower())))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"reads the flag {name} of a traced array", "Read it outside the traced function.")


@rule(np.ndarray.setflags)
def setflags(a: Any, write: Any = None) -> None:
    if write is not None:
        Flags(a).writeable = write


@rule(np.ndarray.view)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    is_class = inspect.isclass(dtype) and dtype == np.ndarray  # or its proxy, which equals it
    if type not in (None, np.ndarray) or not (dtype is None or is_class or a.dtype == dtype):
        refuse("reads the bytes of a traced array as another type", "Convert it with astype.")
    return rearranged(a, range(a.ndim)) if isinstance(a, ArrayTracer) else a


def _part(name: str, val: Any) -> Any:
    if not isinstance(val, Tracer | np.ndarray | list | tuple):
        return getattr(val, name)
    x = val if isinstance(val, Tracer) else as_array(val)
    if x.dtype.kind != "c" and name == "real":
        return x
    if not isinstance(x, ArrayTracer):
        complex_part = x.dtype.kind == "c"
        return wrap(ops.apply(name, x.value) if complex_part else to_value(0, x.dtype), x.flavour)
    if x.dtype.kind != "c":
        order = "K" if unknown_stride(x.layout) else "A"
        return ArrayTracer(
            ops.full(x.shape, 0, x.dtype), strides_like(x, x.shape, order), writable=False
        )
    return x.derive(ComplexPart(name), tuple(2 * step for step in explicit(x.shape, x.layout)))


rule(np.real)(lambda val: _part("real", val))
rule(np.imag)(lambda val: _part("imag", val))


@rule(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@rule(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    a = as_array(a)
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if not index and a.shape != (1,) * a.ndim:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    if len(index) > 1 and len(index) != a.ndim:
        raise ValueError("incorrect number of indices for array")
    return to_item(a.ravel()[index[0]] if len(index) == 1 else a[index])


@rule(np.ndarray.tolist)
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.ndim else to_item(a)


@rule(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    x = as_array(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))
