"""Solves with a square Jacobian: as a dense matrix, by its bands, or by sparse factors."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tracejit import ops
from tracejit.ir import Graph, Value, emit
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import Solve
from tracejit.ops.linalg import elimination
from tracejit.ops.linalg.banded import BandedSolve
from tracejit.ops.linalg.matrices import adjoint, identity, product
from tracejit.ops.primitive import INDEX, Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.sparse import Factoriser, Pattern, SparseSolve, taken
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.jacobians.colouring import (
    Linear,
    along_colours,
    colour_columns,
    entries,
)
from tracejit.transforms.autodiff.jacobians.sparsity import Facts, TooDenseError, pattern_of
from tracejit.transforms.subgraphs import without_effects

LARGEST_DENSE = 8192  # unknowns
_ALWAYS_DENSE = 24
_LARGEST_INVERTED = 8  # a stiff step solves many times, and a call costs more than such a product
_MOST_BANDS = 12
_MOST_ENTRIES = 1 << 25


class System(Protocol):
    def jacobian(self, linear: Linear, x: Value) -> Value:
        """The matrix of `linear`, which takes arrays like `x`, as this system holds it."""

    def solver(self, jacobian: Value, shift: Term | None = None) -> Solve:
        """For the Jacobian, less `shift` on its diagonal. A solution has the shape of its `b`."""


def system_of(graph: Graph, position: int, facts: Facts) -> System:
    """For the first result in this input. Raises `TooDenseError` past the largest dense one."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = graph.inputs[position].size
    if n <= _ALWAYS_DENSE:
        return Dense()
    try:
        found = pattern_of(graph, position, facts, min(_MOST_ENTRIES, n * n // 4))
    except TooDenseError:
        if n > LARGEST_DENSE:
            raise
        return Dense()
    pattern = Pattern.of_keys((n, n), np.union1d(found.keys, np.arange(n) * (n + 1)))
    order = reverse_cuthill_mckee(pattern.matrix(np.ones(len(pattern), bool)))
    banded = min(_Banded(pattern, np.arange(n)), _Banded(pattern, order), key=lambda x: x.height)
    return banded if banded.height <= _MOST_BANDS else _Sparse(pattern)


def inverter_of(system: System) -> Callable[[Graph, Values], Solve]:
    def inverter(residual: Graph, point: Values) -> Solve:
        return system.solver(system.jacobian(linearised(residual, point, 0), point[0]))

    return inverter


def linearised(graph: Graph, point: Values, position: int) -> Linear:
    def linear(direction: Value) -> Value:
        tangents = [direction if k == position else None for k in range(len(point))]
        return instantiate(*jvp(without_effects(graph), point, tangents))[0]

    return linear


def _by_columns(solve: Solve) -> Solve:
    return lambda b, adjoint: ops.reshape(solve(ops.reshape(b, (b.size, 1)), adjoint), b.shape)


class Dense:
    def jacobian(self, linear: Linear, x: Value) -> Value:
        return ops.transpose(along_colours(linear, x.type, np.arange(x.size)), (1, 0))

    def solver(self, jacobian: Value, shift: Term | None = None) -> Solve:
        matrix = Term(jacobian)
        if shift is not None:
            matrix = matrix - shift * identity(jacobian.shape[0], jacobian.dtype)
        if jacobian.size == 1:
            return _by_columns(
                lambda b, adjoint: (Term(b) / (matrix.conjugate() if adjoint else matrix)).value
            )
        factored = elimination.factorise(matrix.value)
        if shift is not None and jacobian.shape[0] <= _LARGEST_INVERTED:
            inverse = Term(elimination.invert(factored))
            return _by_columns(
                lambda b, flips: product(adjoint(inverse) if flips else inverse, Term(b)).value
            )
        return _by_columns(lambda b, flips: elimination.solve(factored, b, flips))


class _Patterned:
    """The pattern has the whole diagonal."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern

    def jacobian(self, linear: Linear, x: Value) -> Value:
        return entries(linear, x.type, self._pattern, colour_columns(self._pattern))

    def _shifted(self, values: Value, shift: Term | None) -> Value:
        if shift is None:
            return values
        on_diagonal = Term(ops.constant(self._pattern.rows == self._pattern.columns))
        return (Term(values) - where(on_diagonal, shift, 0)).value


class _Banded(_Patterned):
    """With its rows and columns in `order`."""

    def __init__(self, pattern: Pattern, order: np.ndarray) -> None:
        super().__init__(pattern)
        self._order, self._rank = order, np.argsort(order)
        self._columns = self._rank[pattern.columns]
        self._offsets = self._rank[pattern.rows] - self._columns
        self._lower, self._upper = int(self._offsets.max()), int(-self._offsets.min())
        self.height = self._lower + self._upper + 1

    def solver(self, jacobian: Value, shift: Term | None = None) -> Solve:
        places = np.full((self.height, len(self._order)), -1)
        places[self._upper + self._offsets, self._columns] = np.arange(len(self._pattern))
        bands = ops.gather(self._shifted(jacobian, shift), [0], [ops.constant(places, INDEX)])

        def solve(b: Value, adjoint: bool) -> Value:
            operation = BandedSolve(self._lower, self._upper, adjoint)
            x, failure = emit(operation, bands, taken(b, self._order))
            return taken(
                (Term(x) * where(Term(failure) > 0, np.nan, Term(x).like(1))).value, self._rank
            )

        return _by_columns(solve)


class _Sparse(_Patterned):
    def solver(self, jacobian: Value, shift: Term | None = None) -> Solve:
        return sparse_solver(self._pattern, self._shifted(jacobian, shift))


def sparse_solver(pattern: Pattern, values: Value) -> Solve:
    factoriser = Factoriser(pattern)
    return _by_columns(lambda b, adjoint: SparseSolve(factoriser, adjoint)(values, b))
