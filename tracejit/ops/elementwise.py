"""The `Map` primitive, which applies one scalar function to broadcast operands, and `Convert`.

Operands already have the dtype that the function computes in: promotion is the tracer's job.
The functions themselves are entries in `tracejit.ops.scalars`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit.ir import ArrayType, Value
from tracejit.ops.primitive import (
    BOOL,
    Array,
    Flags,
    Linear,
    Primitive,
    Tangents,
    Values,
    accumulate,
    is_differentiable,
)
from tracejit.ops.shapes import align_batched, broadcast, broadcast_shapes, constant

Formula = Callable[..., "Term"]
Partial = Callable[..., "Term | None"]
SCALAR_FUNCTIONS: dict[str, ScalarFunction] = {}


@dataclass(frozen=True, eq=False)
class ScalarFunction:
    """One entry of the table of scalar functions.

    kinds      The NumPy dtype kinds that it accepts. All operands share one dtype, except that
               the first `conditions` of them are bool.
    partials   For each operand, `(t, *operands, out)` gives the tangent `t` times that partial
               derivative. None for a formula or from one, or no formulas at all, means zero.
    adjoints   Like `partials`, for cotangents. Needed only where a function of complex numbers
               is not holomorphic.
    result     The result dtype, given the operands'. They are the same by default.
    expansion  The function of real operands in terms of others. It replaces the node before
               scheduling, so it shares work with the rest of the graph. It is never differentiated.
    routine    Like `expansion`, but long: the node stays whole, and a back end compiles the formula
               for one element. It may loop and branch. Back ends implement what has neither.
    cost       Roughly, vector instructions. The scheduler weighs recomputing against storing by it.
    """

    name: str
    arity: int
    kinds: str
    evaluate: Callable[..., Any]
    partials: Sequence[Partial | None] = ()
    adjoints: Sequence[Partial | None] = ()
    result: Callable[[np.dtype[Any]], np.dtype[Any]] | None = None
    expansion: Formula | None = None
    routine: Formula | None = None
    cost: int = 1
    conditions: int = 0


def define(name: str, arity: int, kinds: str, *partials: Partial | None, **fields: Any) -> None:
    """Add a scalar function. It evaluates as NumPy's of the same name unless told otherwise."""
    evaluate = fields.pop("evaluate", None) or getattr(np, name)
    SCALAR_FUNCTIONS[name] = ScalarFunction(name, arity, kinds, evaluate, partials, **fields)


@dataclass(frozen=True)
class Map(Primitive):
    name: str

    @property
    def function(self) -> ScalarFunction:
        return SCALAR_FUNCTIONS[self.name]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        function, last = self.function, operands[-1]
        dtype = last.dtype
        expected = [BOOL] * function.conditions + [dtype] * (function.arity - function.conditions)
        shapes, dtypes = zip(*operands, strict=True)
        if list(dtypes) != expected or dtype.kind not in function.kinds:
            raise TypeError(f"{self.name} does not take {', '.join(map(str, operands))}")
        shape = broadcast_shapes(*shapes)
        if shape == last.shape and not function.result:
            return [last]  # a long trace is much smaller when its values share their types
        return [ArrayType(shape, function.result(dtype) if function.result else dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.asarray(self.function.evaluate(*operands))]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        terms, total = [Term(x) for x in (*inputs, *outputs)], None
        for partial, tangent in zip(self.function.partials, tangents, strict=False):
            if partial and tangent and (change := partial(Term(tangent), *terms)) is not None:
                total = accumulate(total, broadcast(change.value, outputs[0].shape))
        return [total]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        from tracejit.ops.reductions import sum_to_shape  # reductions build on this module

        assert cotangents[0]
        function, cotangent = self.function, Term(cotangents[0])
        terms = [Term(x) for x in (*inputs, *outputs)]
        results: list[Value | None] = [None] * len(inputs)
        # The adjoint of a holomorphic function multiplies by the conjugate of its derivative.
        mirror = (lambda term: term) if function.adjoints else Term.conjugate
        for k, formula in enumerate(function.adjoints or function.partials):
            if formula and wanted[k] and (change := formula(mirror(cotangent), *terms)) is not None:
                full = broadcast(mirror(change).value, outputs[0].shape)
                results[k] = sum_to_shape(full, inputs[k].shape)
        return results

    def batch(self, inputs: Values, batched: Flags) -> Values:
        pairs = list(zip(inputs, batched, strict=True))
        rank = max(x.ndim - has for x, has in pairs)
        return [self(*[align_batched(x, rank) if has else x for x, has in pairs])]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Convert(Linear):
    """NumPy's `astype`."""

    dtype: np.dtype[Any]

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        return [ArrayType(x.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        (x,) = operands
        drops_imaginary = x.dtype.kind == "c" and self.dtype.kind not in "cb"
        return [(x.real if drops_imaginary else x).astype(self.dtype)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return super().jvp(inputs, outputs, tangents) if is_differentiable(outputs[0]) else [None]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        return convert(cotangent, inputs[0].dtype)

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [self(*inputs)]


def convert(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else Convert(np.dtype(dtype))(x)


def apply(name: str, *operands: Value | complex) -> Value:
    """Emit a scalar function. Python numbers take the dtype of the other operands."""
    values = operands[SCALAR_FUNCTIONS[name].conditions :]
    dtype = next((x.dtype for x in values if isinstance(x, Value)), None)
    with np.errstate(over="ignore"):
        return Map(name)(*[x if isinstance(x, Value) else constant(x, dtype) for x in operands])


def call(name: str, *operands: Term | complex) -> Term:
    """`apply`, inside a formula."""
    return Term(apply(name, *[x.value if isinstance(x, Term) else x for x in operands]))


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Term | complex], Term]:
    return lambda x, y: call(name, y, x) if reflected else call(name, x, y)


class Term:
    """A value with Python's operators, so that formulas read as mathematics."""

    __slots__ = ("value",)
    __array_ufunc__ = None  # NumPy scalars on the left defer to the reflected operators

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def astype(self, dtype: DTypeLike) -> Term:
        return Term(convert(self.value, dtype))

    def like(self, number: complex) -> Term:
        """A constant of this term's dtype."""
        return Term(constant(number, self.dtype))

    def conjugate(self) -> Term:
        return call("conjugate", self) if self.dtype.kind == "c" else self

    def equals(self, other: Term | complex) -> Term:
        return call("equal", self, other)

    def differs(self, other: Term | complex) -> Term:
        return call("not_equal", self, other)

    def __neg__(self) -> Term:
        return call("negative", self)

    def __abs__(self) -> Term:
        return call("absolute", self)

    def __invert__(self) -> Term:
        return call("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a term: use `where`")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
