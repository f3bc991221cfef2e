"""The discrete Fourier transform along one axis, of complex, real or Hermitian data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracejit.ir import ArrayType, Value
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
