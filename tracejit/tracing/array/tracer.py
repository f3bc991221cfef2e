"""The three tracers: of an array, of a NumPy scalar and of a Python number.

Each claims the class that it stands for, so `isinstance(x, float)` can hold for a tracer: code
that means a real number asks `isinstance(x, Tracer)` first. Methods go to the rule of the NumPy
function of the same name.
"""

from __future__ import annotations

import functools
import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Builder, Shape, Value, current_builder
from tracejit.ops.primitive import Array
from tracejit.tracing.array.cells import Cell, is_new
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.array.layout import Strides, explicit
from tracejit.tracing.array.loans import Loans
from tracejit.tracing.array.protocol import (
    PYTHON_NUMBERS,
    PYTHON_OPERATOR,
    Flavour,
    Method,
    Tracer,
)
from tracejit.tracing.array.registry import DEVICE_MEMBERS, call
from tracejit.tracing.array.views import ReadOnly, Selection, ViewLink
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.stacks import library_call
from tracejit.tracing.core.state import current_trace

__all__ = ["ArrayTracer", "Flavour", "NumberTracer", "ScalarTracer", "Tracer", "wrap"]

PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def _attribute(real_class: type, tracer: Tracer, name: str) -> Any:
    """A method or attribute of an array or NumPy scalar, by its rule."""
    if name in DEVICE_MEMBERS and (found := DEVICE_MEMBERS[name](tracer)):
        return found
    if name.startswith("_") or not hasattr(real_class, name):
        raise AttributeError(f"'numpy.{real_class.__name__}' object has no attribute '{name}'")
    member = getattr(np.ndarray, name, None) or getattr(real_class, name)
    return functools.partial(call, member, tracer) if callable(member) else call(member, tracer)


def _in_place(ufunc: np.ufunc) -> Method:
    def operate(self: ArrayTracer, other: Any) -> Any:
        is_ours = self._meets(ufunc, other) or issubclass(type(other), Labelled)
        return call(ufunc, self, other, out=self) if is_ours else NotImplemented

    return operate


def _is_no_number(other: Any) -> bool:
    return other is None or isinstance(other, str | bytes)


def _by_rule(function: Any) -> Method:
    return lambda self, *args: call(function, self, *args)


class ArrayTracer(Tracer):
    """An `np.ndarray`. A view has a `parent` and the `step` from it, and shares its `cell`."""

    __slots__ = (
        "_home",
        "_seen",
        "_type",
        "_value",
        "cell",
        "layout",
        "parent",
        "step",
        "writable",
    )
    flavour = Flavour.ARRAY
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value, strides: Strides = None, writable: bool = True) -> None:
        self.cell = Cell(value)
        self.layout = strides
        self.writable = writable
        self.parent: ArrayTracer | None = None
        self.step: ViewLink | None = None
        self._type = value.type
        self._value = value
        self._seen: Value | None = value  # the cell's value when `_value` was read
        self._home: Builder | None = None

    def locate(self, step: ViewLink) -> tuple[ArrayTracer, ViewLink]:
        """The shortest way to a view of this array: selections in a row make one."""
        if isinstance(step, Selection) and isinstance(self.step, Selection):
            assert self.parent is not None
            return self.parent, step.within(self.step)
        return self, step

    def derive(self, step: ViewLink, strides: Strides, writable: bool = True) -> ArrayTracer:
        """A view of this array."""
        parent, step = self.locate(step)
        view = ArrayTracer(step.read(parent.value), strides, writable and self.writable)
        view.cell, view.parent, view.step = self.cell, parent, step
        view._seen, view._home = self.cell.value, current_builder()
        return view

    def select(self, selection: Selection) -> ArrayTracer:
        if 0 in selection.shape:  # nothing to share, and a new axis cannot be empty
            return ArrayTracer(ops.full(selection.shape, 0, self.dtype), writable=self.writable)
        return self.derive(selection, selection.strides(explicit(self.shape, self.layout)))

    @property
    def value(self) -> Value:
        contents = self.cell.value
        if self.parent is None:
            return contents
        stale, array = [], self
        while array.parent is not None and array._seen is not contents:
            stale.append(array)
            array = array.parent
        value = contents if array.parent is None else array._value
        for view in reversed(stale):
            assert view.step is not None
            value = view.step.read(value)
            # What is read inside a loop body or a branch does not exist after it.
            if view._home is current_builder():
                view._seen, view._value = contents, value
        return value

    def write(self, new: Value, selection: Selection | None = None) -> None:
        """Replace the contents, or a part of them, with a value of the same shape and dtype."""
        if not self.writable:
            raise ValueError("assignment destination is read-only")
        array = self
        if not new.size:
            return
        if selection is not None:
            array, step = self.locate(selection)
            new = step.write(array.value, new)
        while array.parent is not None:
            assert array.step is not None
            new = array.step.write(array.parent.value, new)
            array = array.parent
        assert new.type == self.cell.value.type
        for listener in (self.cell.on_alias_shown, self.cell.on_write):
            if listener:
                listener(self.cell)
        self.cell.store(new)

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        """This tracer becomes a view of a twin, which takes its place as the parent of others."""
        trace = current_trace()
        is_old = trace.speculative and not is_new(self.cell)
        if is_old or (self.cell.is_input and self.parent is None):
            refuse(
                "sets the shape of an array that comes from outside the call, a loop or a branch",
                "Write `x = x.reshape(shape)`.",
            )
        twin = _same_as(self, object.__new__(ArrayTracer))
        if (reshaped := twin.reshape(shape)).cell is not self.cell and self.size:
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy with"
                " the desired shape."
            )
        for view in gc.get_referrers(self):
            if type(view) is ArrayTracer and view.parent is self:
                view.parent = twin
        _same_as(reshaped, self)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    def _from_concrete(self, contents: Array) -> Any:
        return contents

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array, loans = super().__array__(dtype), current_trace().parts.get(Loans)
        is_users = library_call.get() is None  # a rule or a real call looks after its own
        if copy or array.dtype != self.dtype or not array.size or not (loans and is_users):
            return array
        return loans.lend(self.cell, array)

    def __getattr__(self, name: str) -> Any:
        return _attribute(np.ndarray, self, name)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: Any) -> Any:
        return self._unlike(False) if _is_no_number(other) else super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        return self._unlike(True) if _is_no_number(other) else super().__ne__(other)

    def _unlike(self, answer: bool) -> Any:
        return wrap(ops.full(self.shape, answer, np.bool_))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return call(np.ndarray.__array_namespace__, self)

    def __contains__(self, item: Any) -> bool:
        return bool(call(np.any, self == item))

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __copy__(self) -> Any:
        return call(np.copy, self)

    def __deepcopy__(self, memo: Any) -> Any:
        if self.cell.on_alias_shown and ArrayTracer in map(type, memo.values()):
            self.cell.on_alias_shown(self.cell)  # one array that is met twice is copied once
        return call(np.copy, self)

    real = property(_by_rule(np.real), lambda self, new: self.real.__setitem__(..., new))
    imag = property(_by_rule(np.imag), lambda self, new: self.imag.__setitem__(..., new))
    flat = property(_by_rule(np.ndarray.flat), lambda self, new: self.flat.__setitem__(..., new))
    __getitem__ = _by_rule(np.ndarray.__getitem__)
    __setitem__ = _by_rule(np.ndarray.__setitem__)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)


def _same_as(source: ArrayTracer, target: ArrayTracer) -> ArrayTracer:
    for name in ArrayTracer.__slots__:
        setattr(target, name, getattr(source, name))
    return target


class _Immutable(Tracer):
    __slots__ = ("dtype", "value")
    dtype: np.dtype[Any]
    value: Value

    def __init__(self, value: Value) -> None:
        self.value, self.dtype = value, value.dtype

    def __copy__(self) -> Tracer:
        return self

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    def is_integer(self) -> NumberTracer:
        return NumberTracer((call(np.remainder, self, 1) == 0).value)

    def __round__(self, ndigits: Any = None) -> Any:
        return call(float.__round__, self, ndigits)

    __floor__, __ceil__, __trunc__ = _by_rule(math.floor), _by_rule(math.ceil), _by_rule(math.trunc)


class ScalarTracer(_Immutable):
    """A NumPy scalar, such as `np.float64`."""

    __slots__ = ()
    flavour = Flavour.SCALAR
    size = 1

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.dtype.type

    def _from_concrete(self, contents: Array) -> Any:
        return contents[()]

    def __getattr__(self, name: str) -> Any:
        return _attribute(self.dtype.type, self, name)

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if is_taken_by_complex(operands):
            return call(PYTHON_OPERATOR, ufunc, operands[0], NumberTracer(self.value))
        return super()._operate(ufunc, *operands)

    def __getitem__(self, key: Any) -> Any:
        return ArrayTracer(self.value)[key]

    __iter__ = None  # or Python would iterate by way of __getitem__


class NumberTracer(_Immutable):
    """A Python bool, int, float or complex, whose dtype is the widest of its kind."""

    __slots__ = ()
    flavour = Flavour.PYTHON

    def __init__(self, value: Value) -> None:
        self.value, self.dtype = value, value.dtype
        is_bool = self.dtype.kind == "b"
        if is_bool and (trace := current_trace()).hints.compares_truth and not trace.hints.merge:
            trace.retrace("`is True` may be asked of a traced bool", merge=True)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return PYTHON_TYPES[self.dtype.kind]

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if is_python_number(operands[0]) and is_python_number(operands[-1]):
            return call(PYTHON_OPERATOR, ufunc, *operands)
        if is_taken_by_complex(operands):
            return call(PYTHON_OPERATOR, ufunc, self, NumberTracer(operands[1].value))
        return super()._operate(ufunc, *operands)

    def _from_concrete(self, contents: Array) -> Any:
        return contents.item()

    @property
    def real(self) -> NumberTracer:
        return NumberTracer(call(np.real, +self).value)

    @property
    def imag(self) -> NumberTracer:
        return NumberTracer(call(np.imag, +self).value)

    def conjugate(self) -> NumberTracer:
        return NumberTracer(call(np.conjugate, +self).value)

    def __getattr__(self, name: str) -> Any:
        real_class = PYTHON_TYPES[self.dtype.kind]
        if name.startswith("_") or not hasattr(real_class, name):
            raise AttributeError(f"'{real_class.__name__}' object has no attribute '{name}'")
        return getattr(self._escape("a plain number"), name)


def is_python_number(x: Any) -> bool:
    return type(x) is NumberTracer or type(x) in PYTHON_NUMBERS


def is_taken_by_complex(operands: tuple[Any, ...]) -> bool:
    """In `1j * x`, Python's complex takes an `np.float64` for a float, and NumPy is not asked."""
    left, right = operands[0], operands[-1]
    is_complex = type(left) is complex or (type(left) is NumberTracer and left.dtype.kind == "c")
    return is_complex and type(right) is ScalarTracer and right.dtype == np.float64


def wrap(value: Value, flavour: Flavour | None = None) -> Any:
    """A tracer of `value`. By default, what a ufunc gives: a scalar if 0-d, or else a new array."""
    if flavour is Flavour.ARRAY or value.shape:
        return ArrayTracer(value)
    return NumberTracer(value) if flavour is Flavour.PYTHON else ScalarTracer(value)


def read_only_view(
    x: ArrayTracer, read: Callable[[Value], Value], strides: Strides = None
) -> ArrayTracer:
    """A view whose value is `read` of the value of `x`, also after later writes to `x`.

    `strides` are NumPy's for that view, in elements: they decide whether a reshape of it copies.
    """
    return x.derive(ReadOnly(read), strides, writable=False)


def flavour_of(leaf: Any) -> Flavour:
    if isinstance(leaf, Tracer):
        return leaf.flavour
    if isinstance(leaf, np.ndarray):
        return Flavour.ARRAY
    return Flavour.SCALAR if isinstance(leaf, np.generic) else Flavour.PYTHON
