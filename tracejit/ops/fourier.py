"""The discrete Fourier transform along one axis, of complex, real or Hermitian data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracejit.ir import ArrayType, Shape, Value
from tracejit.ops.elementwise import Term
from tracejit.ops.library import Library
from tracejit.ops.primitive import Array, Flags, Linear, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import iota

_ADJOINTS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


@dataclass(frozen=True)
class Fourier(Linear, Library):
    """The sums of NumPy's function `kind` over `length` points, divided by `length ** power`.

    `power` is 0, 0.5 or 1. Nothing is padded or cut: the operand has just the points needed.
    """

    kind: str
    axis: int
    length: int
    power: float

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,), half = operands, self.length // 2 + 1
        if x.dtype.kind != ("f" if self.kind == "rfft" else "c"):
            raise TypeError(f"{self.kind} does not take {x}")
        if self.length < 1 or x.shape[self.axis] != (half if self.kind == "irfft" else self.length):
            raise ValueError(f"{x} does not fit {self}")
        shape = list(x.shape)
        shape[self.axis] = half if self.kind == "rfft" else self.length
        dtype = np.finfo(x.dtype).dtype if self.kind == "irfft" else np.result_type(x.dtype, 1j)
        return [ArrayType(tuple(shape), dtype)]

    @property
    def norm(self) -> str:
        """NumPy's name for this scaling."""
        forward_power = 1 - self.power if self.kind.startswith("i") else self.power
        return {0: "backward", 0.5: "ortho", 1: "forward"}[forward_power]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [getattr(np.fft, self.kind)(operands[0], self.length, self.axis, self.norm)]

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        adjoint = replace(self, kind=_ADJOINTS[self.kind])
        if self.kind == "rfft":
            return adjoint(self._weigh_pairs(cotangent, 0.5))
        result = adjoint(cotangent)
        return self._weigh_pairs(result, 2) if self.kind == "irfft" else result

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return [replace(self, axis=self.axis + 1)(*inputs)]

    def _weigh_pairs(self, half: Value, weight: float) -> Value:
        """Weigh the frequencies that stand for a conjugate pair: all but zero and Nyquist's."""
        k = Term(iota(half.shape[self.axis], half.ndim - 1 - self.axis))
        return where((k > 0) & (2 * k < self.length), Term(half) * weight, Term(half)).value


@dataclass(frozen=True)
class Butterflies(Library):
    """`scale` times the complex transform of each column of many `length` x `lines` matrices.

    With `reads_rows` the operand's matrices are transposed, and with `writes_rows` the result's.
    Only the order of their elements matters, and the result has this `shape`. A back end makes
    these from a `Fourier`, so they have no derivative.
    """

    inverse: bool
    scale: float
    length: int
    lines: int
    shape: Shape
    reads_rows: bool = False
    writes_rows: bool = False

    @staticmethod
    def lanes(dtype: np.dtype) -> int:
        """How many lines are transformed at once, and so the fewest that a matrix may have."""
        return 32 // np.finfo(dtype).dtype.itemsize

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(self.shape, operands[0].dtype)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        (x,), sides = operands, (self.length, self.lines)
        x = x.reshape(-1, *sides[::-1]).mT if self.reads_rows else x.reshape(-1, *sides)
        y = np.fft.ifft(x, axis=1, norm="forward") if self.inverse else np.fft.fft(x, axis=1)
        return [self.scale * (y.mT if self.writes_rows else y).reshape(self.shape)]

    def __str__(self) -> str:
        return f"{'ifft' if self.inverse else 'fft'}[{self.lines} lines of {self.length}]"


def radices(n: int) -> list[int]:
    """Small factors of `n`, one for each pass of butterflies. None if it has a large one."""
    found = []
    for radix in (4, 2, 3, 5, 7, 11, 13):
        while n % radix == 0:
            n //= radix
            found.append(radix)
    return found if n == 1 else []


def roots_of_unity(n: int) -> Array:
    """`exp(-2j * pi * k / n)`, from angles of at most 45 degrees, and so exact on the axes."""
    k = np.arange(n)
    quarters = (8 * k + n) // (2 * n)
    return (
        np.exp(-0.5j * np.pi * (4 * k - quarters * n) / n)
        * np.array([1, -1j, -1, 1j])[quarters % 4]
    )
