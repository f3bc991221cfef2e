"""Banded systems. Element `(i, j)` of the matrix is `bands[upper + i - j, j]`, as in SciPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import ArrayType, emit
from tracejit.ops.contraction import contract
from tracejit.ops.elementwise import Term
from tracejit.ops.indexing import gather
from tracejit.ops.library import Library
from tracejit.ops.linalg.matrices import require_matrices
from tracejit.ops.primitive import INDEX, Array, Flags, Tangents, Values
from tracejit.ops.shapes import batch_all, iota, zeros


@dataclass(frozen=True)
class BandedSolve(Library):
    """Takes `(bands, b)`. Gives the solution, and 0 or the place, from 1, of a zero pivot."""

    lower: int
    upper: int
    adjoint: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        bands, b = operands
        require_matrices(b, square=False)
        if bands != ArrayType((*b.shape[:-2], self.lower + self.upper + 1, b.shape[-2]), b.dtype):
            raise ValueError(f"{self} cannot solve {bands} for {b}")
        return [b, ArrayType(b.shape[:-2], INDEX)]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.linalg import get_lapack_funcs

        bands, b = operands
        factorise, solve = get_lapack_funcs(("gbtrf", "gbtrs"), (b,))
        x, info = np.empty(b.shape, b.dtype), np.zeros(b.shape[:-2], INDEX)
        for k in np.ndindex(info.shape) if b.size else ():
            padded = np.pad(bands[k], ((self.lower, 0), (0, 0)))
            packed, swaps, info[k] = factorise(padded, self.lower, self.upper)
            x[k], _ = solve(packed, self.lower, self.upper, b[k], swaps, trans=2 * self.adjoint)
        return [x, info]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        (bands, b), (moved, db), x = inputs, tangents, outputs[0]
        change = Term(db or zeros(b.type))
        if moved:
            batch, (band, row, column) = range(b.ndim - 2), range(b.ndim - 2, b.ndim + 1)
            bands_at, steps = iota(bands.shape[-2], 1), Term(iota(b.shape[-2]))
            offsets = Term(bands_at) - self.upper
            partners = (steps + offsets if self.adjoint else steps - offsets).value
            own = steps.value if self.adjoint else partners
            # Partners outside the matrix read zero, and so do the corners of `bands` unused.
            entries = Term(gather(moved, [band, row], [bands_at, own]))
            entries = entries.conjugate() if self.adjoint else entries
            change = change - Term(
                contract(
                    entries.value,
                    [band, row, *batch],
                    gather(x, [band], [partners]),
                    [band, row, *batch, column],
                    [*batch, row, column],
                )
            )
        return [emit(self, bands, change.value)[0], None]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        if wanted[0]:
            return super().vjp(inputs, outputs, cotangents, wanted)
        reverse = BandedSolve(self.lower, self.upper, not self.adjoint)
        return [None, emit(reverse, inputs[0], cotangents[0])[0]]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        return emit(self, *batch_all(inputs, batched))
