"""A register with Python's operators, so that the code of a function reads as mathematics.

Each operator appends one instruction to the vector's block, with no fast-math flag.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit.codegen.cpu.assembly import (
    CodeSection,
    DType,
    Register,
    literal,
    type_suffix,
    vector_type,
)
from tracejit.ops.primitive import BOOL

_LONGEST_CHAIN = 7  # coefficients; a longer polynomial is evaluated as two chains, side by side

Operator = Callable[["Vector", "Vector | float"], "Vector"]


def _operator(floating: str, signed: str, unsigned: str = "", reflected: bool = False) -> Operator:
    def method(self: Vector, other: Vector | float) -> Vector:
        x, y = (self.like(other), self) if reflected else (self, self.like(other))
        opcode = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        dtype = BOOL if "cmp" in opcode else self.dtype
        return self.compute(f"{opcode} {x}, {y.register.name}", dtype)

    return method


class Vector:
    __slots__ = ("block", "dtype", "lanes", "register")

    def __init__(self, block: CodeSection, register: Register) -> None:
        self.block, self.register = block, register
        self.dtype, self.lanes = register.dtype, register.lanes

    def __str__(self) -> str:
        return str(self.register)

    @property
    def features(self) -> frozenset[str]:
        return self.block.module.features

    @property
    def has_fma(self) -> bool:
        return not self.features.isdisjoint(("fma", "neon"))

    @property
    def precision(self) -> int:
        """The number of stored bits in the fraction of a float."""
        return int(np.finfo(self.dtype).nmant)

    @property
    def bias(self) -> int:
        return int(np.finfo(self.dtype).maxexp) - 1

    def like(self, other: Vector | float) -> Vector:
        """A number in every lane of this type. A vector passes unchanged."""
        if isinstance(other, Vector):
            return other
        return Vector(self.block, literal(other, self.dtype, self.lanes))

    def pick(self, by_size: dict[int, Any]) -> Any:
        """The entry for this dtype in a table by bytes of an element."""
        return by_size[self.dtype.itemsize]

    def compute(self, instruction: str, dtype: DType | None = None) -> Vector:
        dtype = self.dtype if dtype is None else dtype
        return Vector(self.block, self.block.compute(instruction, dtype, self.lanes))

    def intrinsic(self, name: str, *others: Vector | float, flags: Sequence[str] = ()) -> Vector:
        """Call one of LLVM's overloaded functions, whose operands and result share a type."""
        symbol = f"llvm.{name}.{type_suffix(self.dtype, self.lanes)}"
        operands = [self.like(x).register for x in (self, *others)]
        result = self.block.call(symbol, self.register.type, *operands, *flags)
        return Vector(self.block, self.register._replace(name=result))

    def cast(self, opcode: str, dtype: DTypeLike) -> Vector:
        dtype = np.dtype(dtype)
        return self.compute(f"{opcode} {self} to {vector_type(dtype, self.lanes)}", dtype)

    def bits(self) -> Vector:
        """A float's bits, unsigned."""
        return self.cast("bitcast", f"u{self.dtype.itemsize}")

    def floats(self) -> Vector:
        return self.cast("bitcast", f"f{self.dtype.itemsize}")

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """Never `fmuladd`: LLVM could fuse one copy of a value and not another."""
        return self.intrinsic("fma", factor, addend) if self.has_fma else self * factor + addend

    def at_least(self, bound: float) -> Vector:
        """Keeps NaN."""
        return select(self < bound, bound, self)

    def at_most(self, bound: float) -> Vector:
        """Keeps NaN."""
        return select(self > bound, bound, self)

    def with_sign_of(self, other: Vector) -> Vector:
        return self.intrinsic("copysign", other)

    def any(self) -> str:
        """The name of an i1 that says whether any lane holds."""
        if self.lanes == 1:
            return self.register.name
        return self.block.call(f"llvm.vector.reduce.or.v{self.lanes}i1", "i1", self.register)

    def __neg__(self) -> Vector:
        return self.compute(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Vector:
        if self.dtype.kind == "i":
            return self.intrinsic("abs", flags=["i1 false"])
        return self.intrinsic("fabs") if self.dtype.kind == "f" else self

    def __invert__(self) -> Vector:
        return self ^ -1

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", reflected=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", reflected=True)
    __truediv__, __mod__ = _operator("fdiv", "sdiv", "udiv"), _operator("frem", "srem", "urem")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")


def select(condition: Vector, x: Vector | float, y: Vector | float) -> Vector:
    model = x if isinstance(x, Vector) else y
    assert isinstance(model, Vector)
    return model.compute(f"select {condition}, {model.like(x)}, {model.like(y)}")


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term comes first."""
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    # The constant term joins last, so that only one rounding has the size of the result.
    rest = _horner(square, coefficients[2::2]).fma(x, _horner(square, coefficients[1::2]))
    return rest.fma(x, coefficients[0])


def _horner(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def exact_sum(larger: Vector, smaller: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and what rounding lost. `larger` may also be zero."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The rounded product and what rounding lost, to twice the precision, unless out of range."""
    product = x * y
    if x.has_fma:
        return product, x.fma(y, -product)
    (a, b), (c, d) = _halves(x), _halves(y)
    return product, (((a * c - product) + a * d) + b * c) + b * d


def _halves(x: Vector) -> tuple[Vector, Vector]:
    high = (x.bits() & -(1 << (x.precision // 2 + 1))).floats()
    return high, x - high
