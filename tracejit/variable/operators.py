"""Python's operators, NumPy's protocols and an array's methods, each as a call that is recorded."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit import ops
from tracejit.api.deferred import replace_deferred
from tracejit.api.wrappers import Function
from tracejit.ops.devices import on_host
from tracejit.ops.primitive import Array
from tracejit.tracing.array import wrap
from tracejit.variable.aliasing import link_views, with_strides
from tracejit.variable.calls import as_array, fixed, note_library_call
from tracejit.variable.conversions import hide_sequence_slot, is_shuffling
from tracejit.variable.escapes import check_array, check_branch, check_number
from tracejit.variable.guarded import Output, Result, note_guarded_call
from tracejit.variable.history import Node, is_recording, recording
from tracejit.variable.holder import Holder, is_array, is_data
from tracejit.variable.views import Layout, Order

Method = Callable[..., Any]

_MEMBERS = frozenset(
    {"T", "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "conj", "conjugate"}
    | {"copy", "cumprod", "cumsum", "diagonal", "dot", "flatten", "imag", "mT", "max", "mean"}
    | {"min", "nonzero", "prod", "ravel", "real", "repeat", "reshape", "round", "squeeze", "std"}
    | {"sum", "swapaxes", "take", "trace", "transpose", "var"}
)
_LARGEST_FIXED_EXPONENT = 64
# The functions that write into their first argument, with its name.
_WRITERS: dict[Function, str] = {
    np.copyto: "dst",
    np.fill_diagonal: "a",
    np.place: "arr",
    np.put: "a",
    np.put_along_axis: "arr",
    np.putmask: "a",
}


def _unary(ufunc: np.ufunc) -> Method:
    return lambda self: self._call(ufunc, (self,), {}, True)


def _binary(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    """An operator, its reflection, and its form in place."""

    def forward(self: Operators, other: Any) -> Any:
        return self._ufunc(ufunc, (self, other), {}) if _is_operand(other) else NotImplemented

    def reflected(self: Operators, other: Any) -> Any:
        return self._ufunc(ufunc, (other, self), {}) if _is_operand(other) else NotImplemented

    def in_place(self: Operators, other: Any) -> Any:
        if self._is_scalar:
            return forward(self, other)
        return ufunc(self, other, out=(self,)) if _is_operand(other) else NotImplemented

    return forward, reflected, in_place


def _member(name: str) -> Any:
    """A method or an attribute of an array."""
    is_method = callable(getattr(np.ndarray, name))

    def traced(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs) if is_method else getattr(x, name)

    def member(self: Operators, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__array_function__(traced, (), (self, *args), kwargs)
        if self._is_scalar and type(result) is not tuple and "out" not in kwargs:
            result._is_scalar = not result.shape
        return result

    vars(traced)["__objclass__"] = np.ndarray  # as on NumPy's own method
    member.__name__ = member.__qualname__ = name
    return member if is_method else _Attribute(member)


class _Attribute:
    """Unlike a property, it gives way to an attribute that a subclass sets on its instances."""

    def __init__(self, read: Method) -> None:
        self._read = read

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self._read(instance)


def _is_operand(item: Any) -> bool:
    return isinstance(item, _OPERANDS) or is_array(item)


class Operators(Holder):
    __slots__ = ()
    __hash__ = object.__hash__

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hide_sequence_slot(cls)

    @staticmethod
    def _result(node: Node, index: int, is_scalar: bool = False, order: Order = None) -> Any:
        """A Variable for one result of an operation."""
        raise NotImplementedError

    def _assign(self, new: Operators) -> None:
        """Take on the contents and the history of `new`, for an operation in place."""
        raise NotImplementedError

    def __record_call__(self, function: Function, args: Any, kwargs: Any, is_pure: bool) -> Any:
        note = note_library_call if is_pure else note_guarded_call
        return self._results(*note(function, args, kwargs))

    def _call(self, function: Function, args: Any, kwargs: Any, are_operands: bool = False) -> Any:
        return self._results(*note_library_call(function, args, kwargs, are_operands))

    def _results(self, node: Node, result: Result) -> Any:
        if result.structure.kind is None and type(only := result.leaves[0]) is Output:
            return self._result(node, *only)
        return result.structure.build(self._leaves(node, result))

    def _leaves(self, node: Node, result: Result) -> list[Any]:
        return [self._result(node, *x) if type(x) is Output else x for x in result.leaves]

    def _call_with_views(
        self, function: Function, args: Any, kwargs: Any, may_alias: bool = False
    ) -> Any:
        """A call of NumPy's, whose results are views wherever they would be for arrays."""
        traced = with_strides(function, args, kwargs) if self._view or self._order else function
        node, result = note_library_call(traced, args, kwargs)
        if not (result.may_alias or may_alias):
            return self._results(node, result)
        leaves = self._leaves(node, result)
        link_views((function, args, kwargs), result, leaves)
        return leaves[0] if result.structure.kind is None else result.structure.build(leaves)

    def _has_history(self) -> bool:
        """Whether this is a recorded result."""
        self._catch_up()
        node = self._reference[0]
        return node.computation is not None and not node.pending

    def _ufunc(self, ufunc: np.ufunc, args: Any, kwargs: Any) -> Any:
        if ufunc is np.power and _is_simple_exponent(args[1]):
            args = args[0], fixed(args[1])
        return self._results(*note_library_call(ufunc, args, kwargs, True))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        if out and (len(out) > 1 or "where" in kwargs):
            raise TypeError("with Variables, `out` must be one array, and without `where`")
        if method == "at" and isinstance(args[0], Operators):
            return args[0]._write(ufunc.at, (_index_parts(args[1]), *args[2:]), kwargs)
        if method == "__call__":
            result = self._ufunc(ufunc, args, kwargs)
        else:
            result = self._call(getattr(ufunc, method), args, kwargs)
        return _deliver(result, out[0]) if out else result

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if name := _WRITERS.get(function):
            target = args[0] if args else kwargs[name]
            if isinstance(target, Operators):
                return target._write(function, args[1:], _without(kwargs, name))
        elif function is np.nan_to_num and not kwargs.get("copy", args[1] if args[1:] else True):
            target = args[0] if args else kwargs["x"]
            if isinstance(target, Operators):
                cleaned = function(target, True, *args[2:], **_without(kwargs, "x", "copy"))
                return cleaned if target._is_scalar else _deliver(cleaned, target)
        last = len(args) - 1
        if last > 0 and isinstance(args[last], Operators) and last == _position_of_out(function):
            args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
        if kwargs.get("out") is None:
            return self._call_with_views(function, args, kwargs)
        return _deliver(function(*args, **_without(kwargs, "out")), kwargs["out"])

    def __getitem__(self, key: Any) -> Any:
        """A place on the first axis is a run-time value, so a loop over batches compiles once."""
        first, *rest = parts = _index_parts(key) or (...,)
        is_number = isinstance(first, int | np.integer) and not isinstance(first, bool)
        is_range = type(first) is slice and first != slice(None) and first.step is None
        if not (is_number or is_range) or not self.shape:
            return self._index(parts)
        length = self.shape[0]
        if is_number and not -length <= first < length:
            raise IndexError(f"index {first} is out of bounds for axis 0 with size {length}")
        rows = range(length)[first] if is_range else range(first % length, first % length + 1)
        drops_axis = is_number and not rest
        chosen = self._call(
            _rows, (self, rows.start, fixed(None if drops_axis else len(rows))), {}, True
        )
        # A shuffle swaps by `x[i], x[j] = x[j], x[i]`, which with views would lose a row.
        if chosen.size and not chosen._is_scalar and not is_shuffling(sys._getframe().f_back):
            offset, strides, writable = self._layout
            offset += rows.start * strides[0]
            chosen._become_view(self, Layout(offset, strides[drops_axis:], writable))
        return chosen._index((slice(None) if is_range else 0, *rest)) if rest else chosen

    def _index(self, parts: tuple[Any, ...]) -> Any:
        """A scalar Variable, as from `np.argmax`, picks a view as an integer does."""
        arrays = [x for x in parts if isinstance(x, Holder | np.ndarray)]
        are_scalars = bool(arrays) and all(isinstance(x, Holder) and x._is_scalar for x in arrays)
        return self._call_with_views(operator.getitem, (self, parts), {}, are_scalars)

    def __setitem__(self, key: Any, new: Any) -> None:
        if not self._is_written_already(key, new):
            self._write(operator.setitem, (_index_parts(key), new), {})

    def _write(self, writer: Function, args: Any, kwargs: Any) -> None:
        """`writer(self, *args, **kwargs)`, which changes its first argument in place."""
        if is_recording.get() or not self._has_history():
            self._assign(self._call(_on_a_copy(writer), (self, *args), kwargs))
        else:
            args, kwargs = replace_deferred((args, kwargs), lambda x: x._peek())
            with recording(True):  # the other elements keep their history
                self._assign(self._call(_on_a_copy(writer), (self, *args), kwargs))

    def _is_written_already(self, key: Any, new: Any) -> bool:
        """Python ends `m[i] += x` by storing the view that it has just written through."""
        if not (isinstance(new, Holder) and new._view and new._base is self._base):
            return False
        if is_recording.get() and not (new._view.is_recorded and new._view.anchor is None):
            return False
        old = self[key]
        is_same = old._view and (old._layout, old._kind) == (new._layout, new._kind)
        return bool(is_same) and new._layout.writable

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_array(self, "a plain array")
        return np.array(on_host(self._peek()), dtype)

    def __bool__(self) -> bool:
        check_branch(self)
        return bool(self._peek())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        check_number(self)
        return float(self.item())

    def __complex__(self) -> complex:
        check_number(self)
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(on_host(self._peek()))

    def __format__(self, specification: str) -> str:
        return format(on_host(self._peek()), specification) if specification else str(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def tolist(self) -> Any:
        return self._peek().tolist()

    def item(self) -> Any:
        """The one element, as a Python number, through which no gradient flows."""
        return self._peek().item()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __divmod__, __rdivmod__ = _binary(np.divmod)[:2]
    __lt__, __gt__ = _binary(np.less)[:2]
    __le__, __ge__ = _binary(np.less_equal)[:2]
    __eq__: Method = _binary(np.equal)[0]
    __ne__: Method = _binary(np.not_equal)[0]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


for _name in _MEMBERS:
    setattr(Operators, _name, _member(_name))

_OPERANDS = (Holder, float, int, np.ndarray, np.number, np.bool_, complex, list, tuple)


def _deliver(result: Operators, out: Any) -> Any:
    """Write `result` to the `out` of a NumPy call, as `w.data -= rate * w.grad` does."""
    if not isinstance(out, Operators):
        if not is_data(out):
            check_array(result, "part of a plain array")
        np.copyto(out, result._peek())
        return out
    if result.shape != out.shape:
        raise ValueError(f"cannot write a result of shape {result.shape} into shape {out.shape}")
    is_alike = result.dtype == out.dtype
    out._assign(result if is_alike else result.astype(out.dtype, casting="same_kind"))
    return out


def _is_simple_exponent(exponent: Any) -> bool:
    """Whether the compiler does better by knowing it, as it does with 2 or 0.5."""
    is_small = type(exponent) in (int, float) and abs(exponent) <= _LARGEST_FIXED_EXPONENT
    return is_small and exponent % 0.5 == 0


def _index_parts(key: Any) -> tuple[Any, ...]:
    parts = key if type(key) is tuple else (key,)
    return tuple(as_array(part) if type(part) is list else part for part in parts)


def _rows(x: Any, start: Any, count: Any) -> Any:
    """With no `count`, the one row at `start`."""
    index = start.value if count is None else ops.apply("add", ops.iota(count), start.value)
    return wrap(ops.gather(x.value, [0], [index]))


@functools.cache
def _on_a_copy(writer: Function) -> Function:
    def written(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = x.copy()
        writer(result, *args, **kwargs)
        return result

    return written


@functools.lru_cache(maxsize=1024)
def _position_of_out(function: Function) -> int | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return names.index("out") if "out" in names else None


def _without(kwargs: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: item for name, item in kwargs.items() if name not in names}
