"""Sparse matrices as a static `Pattern` and a dense vector of values.

Products are gathers and scatters, so only the solve is a primitive.
"""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Value
from tracejit.ops.elementwise import Term
from tracejit.ops.indexing import gather, scatter
from tracejit.ops.library import Library
from tracejit.ops.primitive import INDEX, Array, Flags, Tangents, Values, accumulate
from tracejit.ops.reductions import reduce
from tracejit.ops.shapes import constant, full, move_axis, reshape

_KEPT_ENTRIES = 1 << 24  # of the factors that wait for a backward pass


@dataclass(frozen=True, eq=False)
class Pattern:
    """The place of each stored value. Values in one place add up."""

    shape: tuple[int, int]
    rows: Array
    columns: Array

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def transposed(self) -> "Pattern":
        return Pattern(self.shape[::-1], self.columns, self.rows)

    @functools.cached_property
    def keys(self) -> Array:
        """The places in the flattened matrix."""
        return self.rows.astype(INDEX) * self.shape[1] + self.columns

    @classmethod
    def of_keys(cls, shape: tuple[int, int], keys: Array) -> "Pattern":
        return cls(shape, *np.divmod(keys, max(shape[1], 1)))

    def matrix(self, values: Array) -> Any:
        from scipy.sparse import csc_array

        return csc_array((values, (self.rows, self.columns)), self.shape)

    def times(self, values: Value, x: Value) -> Value:
        """The product with a vector or a matrix of the same dtype."""
        factors = Term(reshape(values, (*values.shape, *[1] * (x.ndim - 1))))
        return summed((factors * Term(taken(x, self.columns))).value, self.rows, self.shape[0])


def taken(x: Value, places: Array) -> Value:
    is_whole = len(places) == x.shape[0] and np.array_equal(places, np.arange(len(places)))
    return x if is_whole else gather(x, [0], [constant(places, INDEX)])


def summed(x: Value, places: Array, size: int) -> Value:
    """`size` sums of the rows of `x`, each of those that have its number in `places`."""
    if len(places) == size and np.array_equal(places, np.arange(size)):
        return x
    return scatter(full((size, *x.shape[1:]), 0, x.dtype), [0], [constant(places, INDEX)], x, "add")


class Factoriser:
    """SuperLU's factors of the matrices of one pattern, found again by their values.

    It keeps the latest. If it `serves_adjoints` it keeps those of one call, up to a limit.
    """

    is_exact = True

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.serves_adjoints = pattern, False
        self._kept: dict[bytes, Any] = {}
        self._has_turned = False

    def factors(self, values: Array, adjoint: bool = False) -> Any:
        """Raises SciPy's `RuntimeError` if the matrix is singular."""
        key, kept = values.tobytes(), self._kept
        if (found := kept.get(key)) is None:
            found = self._factorise(self.pattern.matrix(values))
            is_new_call = self._has_turned and not adjoint
            is_full = len(kept) * (found.nnz + 1000) > _KEPT_ENTRIES
            if is_new_call or is_full or not self.serves_adjoints:
                self._kept, self._has_turned = {}, False
            self._kept[key] = found
        self._has_turned |= adjoint
        return found

    def _factorise(self, matrix: Any) -> Any:
        """Where pivots will stay on the diagonal, a symmetric ordering halves the fill."""
        from scipy.sparse.linalg import splu

        sizes = abs(matrix)
        is_led = self._is_symmetric and (sizes.diagonal() >= sizes.max(0).toarray()).all()
        if is_led:
            return splu(matrix, "MMD_AT_PLUS_A", 0.1, options={"SymmetricMode": True})
        return splu(matrix)

    @functools.cached_property
    def _is_symmetric(self) -> bool:
        pattern = self.pattern
        return np.array_equal(np.sort(pattern.keys), np.sort(pattern.transposed.keys))


@dataclass(frozen=True)
class SparseSolve(Library):
    """Takes `(values, b)`, where `b` has columns. The solution for a singular matrix is NaN."""

    factoriser: Factoriser = field(repr=False)
    adjoint: bool = False
    warns: bool = False

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (values, b), pattern = operands, self.factoriser.pattern
        if values != ArrayType((len(pattern),), b.dtype) or b.shape[:-1] != pattern.shape[:1]:
            raise TypeError(f"cannot solve a sparse {pattern.shape} of {values} for {b}")
        return [b]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        from scipy.sparse.linalg import MatrixRankWarning

        values, b = operands
        try:
            factors = self.factoriser.factors(values, self.adjoint) if b.size else None
        except RuntimeError:
            if self.warns:
                warnings.warn("Matrix is exactly singular", MatrixRankWarning, stacklevel=1)
            return [np.full_like(b, np.nan)]
        return [factors.solve(b, "H" if self.adjoint else "N") if factors else b]

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        moved, change = tangents
        if moved:
            entries = Term(moved).conjugate() if self.adjoint else Term(moved)
            change = accumulate(change, self._pattern().times((-entries).value, outputs[0]))
        assert change
        return [replace(self, warns=False)(inputs[0], change)]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        assert cotangents[0]
        self.factoriser.serves_adjoints = True
        to_b = SparseSolve(self.factoriser, not self.adjoint)(inputs[0], cotangents[0])
        if not wanted[0]:
            return [None, to_b]
        pattern = self._pattern()
        left, right = Term(taken(to_b, pattern.rows)), Term(taken(outputs[0], pattern.columns))
        to_values = -Term(reduce("add", (left * right.conjugate()).value, [1]))
        return [(to_values.conjugate() if self.adjoint else to_values).value, to_b]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        if batched[0]:
            return super().batch(inputs, batched)
        size, n, width = inputs[1].shape
        x = self(inputs[0], reshape(move_axis(inputs[1], 0, 1), (n, size * width)))
        return [move_axis(reshape(x, (n, size, width)), 1, 0)]

    def _pattern(self) -> Pattern:
        """For a derivative in the values."""
        if not self.factoriser.is_exact:
            raise TraceError("The factors of spilu have no derivative in their matrix. Use splu.")
        pattern = self.factoriser.pattern
        return pattern.transposed if self.adjoint else pattern
