"""The base of all tracers: Python's operators and conversions, and NumPy's dispatch protocols.

Nothing is computed here. An operator goes to the rule of its ufunc, and a conversion that Python
needs at once goes to the trace, which guards the value that it hands out.
"""

from __future__ import annotations

import enum
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tracejit.ir import Shape, Value
from tracejit.ops.primitive import Array
from tracejit.tracing.array.compounds import Labelled, Subclassed
from tracejit.tracing.array.registry import call
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, active_trace, current_trace
from tracejit.tracing.core.user_code import PrivateGlobals

PYTHON_NUMBERS = (bool, int, float, complex)
# Keys in the registry of rules, for the operations that have no library function of their own.
PYTHON_OPERATOR = "an operator on Python numbers"
POWER_OPERATOR = "the operator **"

Method = Callable[..., Any]


class Flavour(enum.Enum):
    """What a tracer stands for. A Python number is weak in promotion and keeps Python's errors."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()
    PYTHON = enum.auto()


def unary(ufunc: np.ufunc) -> Method:
    return lambda self: self._operate(ufunc, self)


def binary(ufunc: np.ufunc) -> tuple[Method, Method]:
    """An operator and its reflection."""

    def forward(self: Tracer, other: Any) -> Any:
        return self._operate(ufunc, self, other) if self._meets(ufunc, other) else NotImplemented

    def reflected(self: Tracer, other: Any) -> Any:
        return self._operate(ufunc, other, self) if self._meets(ufunc, other) else NotImplemented

    return forward, reflected


class Tracer:
    """Stands for an array or a number. `value` is its current contents in the IR."""

    __slots__ = ("__weakref__",)
    flavour: ClassVar[Flavour]
    is_union: ClassVar[bool] = False  # a union does its own arithmetic with other numbers

    @property
    def value(self) -> Value:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return 0

    def _meets(self, ufunc: np.ufunc, other: Any) -> bool:
        """Whether an operator is ours to do. If not, Python asks `other`."""
        if issubclass(type(other), Labelled):
            return False
        if isinstance(other, _OPERANDS) and other.__class__ is not np.matrix:
            return not getattr(type(other), "is_union", False) or self.flavour is Flavour.ARRAY
        if isinstance(other, list | tuple | range):
            repeats = ufunc is np.multiply and self.flavour is Flavour.SCALAR
            return self.flavour is not Flavour.PYTHON and not repeats
        return False

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        return call(POWER_OPERATOR if ufunc is np.power else ufunc, *operands)

    def _from_concrete(self, contents: Array) -> Any:
        """The real thing that this stands for, given its contents."""
        raise NotImplementedError

    def example(self) -> Any:
        """A real array or number of the same type and shape, for raising the real errors."""
        return self._from_concrete(np.broadcast_to(self.dtype.type(0), self.shape))

    def concrete(self) -> Any:
        """The real array or number, under a guard. No derivative flows through it."""
        trace = current_trace()
        trace.locate()
        return self._from_concrete(np.asarray(trace.concrete(self.value)))

    def _has_derivative(self) -> bool:
        varies = current_trace().dependence(self.value) is Dependence.ARGUMENT
        return varies and self.dtype.kind in "fc"

    def _escape(self, target: str) -> Any:
        """`concrete`, for code that may compute with the result, which would lose a derivative."""
        if self._has_derivative():
            refuse(
                f"turns a traced value into {target}, in code that tracejit cannot trace",
                "Keep it in NumPy operations, or give that code a rule with tracejit.custom_vjp.",
            )
        return self.concrete()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._escape("a plain array"), dtype)

    def __bool__(self) -> bool:
        if self.ndim and self.shape != (1,) * self.ndim:
            return bool(self.example())  # raises NumPy's own error
        return bool((self if self.dtype.kind == "b" else self != 0).concrete())

    def __int__(self) -> int:
        whole = call(np.trunc, self) if self.dtype.kind == "f" else self
        return int(whole.concrete())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "biu":
            return operator.index(self.example())  # raises the real thing's own error
        return operator.index(self.concrete())

    def __float__(self) -> float:
        if isinstance(sys._getframe(1).f_globals, PrivateGlobals):  # as `%` does
            self._let_text_wait()
        return float(self._escape("a plain float"))

    def __complex__(self) -> complex:
        return complex(self._escape("a plain complex number"))

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __format__(self, specification: str) -> str:
        return self.formatted_with(lambda x: format(x, specification))

    def __str__(self) -> str:
        return self.formatted_with(str)

    def __repr__(self) -> str:
        if active_trace() is None:
            return f"<traced {self.dtype.name}, {self.ndim}-d>"
        return self.formatted_with(repr)

    def _let_text_wait(self) -> None:
        trace = current_trace()
        if not trace.hints.delays_text and self._has_derivative():
            trace.retrace("a string is made from a traced value", delays_text=True)

    def formatted_with(self, how: Callable[[Any], str]) -> str:
        self._let_text_wait()
        text = how(self.concrete())
        current_trace().has_printed_array |= self.flavour is Flavour.ARRAY
        if self._has_derivative():
            current_trace().formatted.add(text.strip())
        return text

    def __reduce_ex__(self, protocol: Any) -> Any:
        refuse("pickles a traced value", "Return it, and save it after the call.")

    __neg__, __pos__ = unary(np.negative), unary(np.positive)
    __abs__, __invert__ = unary(np.absolute), unary(np.invert)
    __add__, __radd__ = binary(np.add)
    __sub__, __rsub__ = binary(np.subtract)
    __mul__, __rmul__ = binary(np.multiply)
    __truediv__, __rtruediv__ = binary(np.divide)
    __floordiv__, __rfloordiv__ = binary(np.floor_divide)
    __mod__, __rmod__ = binary(np.remainder)
    __divmod__, __rdivmod__ = binary(np.divmod)
    __pow__, __rpow__ = binary(np.power)
    __matmul__, __rmatmul__ = binary(np.matmul)
    __lshift__, __rlshift__ = binary(np.left_shift)
    __rshift__, __rrshift__ = binary(np.right_shift)
    __and__, __rand__ = binary(np.bitwise_and)
    __or__, __ror__ = binary(np.bitwise_or)
    __xor__, __rxor__ = binary(np.bitwise_xor)
    __lt__, __gt__ = binary(np.less)
    __le__, __ge__ = binary(np.less_equal)
    __eq__: Method = binary(np.equal)[0]
    __ne__: Method = binary(np.not_equal)[0]


_OPERANDS = (Tracer, Subclassed, *PYTHON_NUMBERS, np.ndarray, np.number, np.bool_)
