"""Writes out factorisations of many small matrices as arithmetic on their entries.

An entry is an array over the stack, so the work fuses with its neighbours and runs in vectors
across matrices. Rounding decides whether a nearly singular matrix raises. So where an error is
possible, a stack that holds such a matrix goes to LAPACK after all.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tracejit.ir import Graph, Operation, Value, emit, rewrite
from tracejit.ops import concatenate, full, reshape, slice_axis
from tracejit.ops.checks import Check
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg import matrices
from tracejit.ops.linalg.determinants import UpperCofactors
from tracejit.ops.linalg.elimination import LU
from tracejit.ops.linalg.triangular import (
    LOWER,
    LOWER_ADJOINT,
    Cholesky,
    CholeskyPullback,
    TriangularSolve,
)
from tracejit.ops.primitive import INDEX, Values
from tracejit.ops.scalars.arithmetic import where

Entries = list[list[Term]]

_FEWEST_MATRICES = 64
_LARGEST = {LU: 4, UpperCofactors: 4, Cholesky: 8, CholeskyPullback: 8, TriangularSolve: 8}
_WIDEST = 16  # right-hand sides
_DOUBT = 0.6  # a pivot is doubtful below this power of the precision, relative to its column


@dataclass(frozen=True)
class LapackLU(LU):
    """One that is not written out again."""


@dataclass(frozen=True)
class LapackCholesky(Cholesky):
    """Likewise."""


def write_out_small_matrices(graph: Graph) -> Graph:
    operations = _operations(graph)
    if not any(type(operation) in _LARGEST for operation in operations):
        return graph
    may_raise = any(isinstance(x, Check) and x.error is np.linalg.LinAlgError for x in operations)

    def rule(operation: Operation, inputs: Values) -> Values | None:
        if type(operation) not in _LARGEST or not _is_small(operation, inputs):
            return None
        if isinstance(operation, TriangularSolve):
            return [_substitute(operation, *inputs)]
        if isinstance(operation, UpperCofactors):
            return [_upper_cofactors(*inputs)]
        if isinstance(operation, CholeskyPullback):
            return [_pull_back(*map(Term, inputs))]
        if isinstance(operation, Cholesky):
            return _unless(*_cholesky(*inputs), lambda: emit(LapackCholesky(), *inputs))
        results, is_sound = _eliminate(*inputs)
        return (
            _unless(results, is_sound, lambda: emit(LapackLU(), *inputs)) if may_raise else results
        )

    return rewrite(graph, rule)


def _operations(graph: Graph) -> list[Operation]:
    own = [node.operation for node in graph.nodes]
    return own + [
        x for operation in own for inner in operation.subgraphs for x in _operations(inner)
    ]


def _is_small(operation: Operation, inputs: Values) -> bool:
    *stack, n, width = inputs[-1].shape
    is_many = math.prod(stack) >= _FEWEST_MATRICES and inputs[-1].dtype.kind == "f"
    return is_many and 0 < n <= _LARGEST[type(operation)] and 0 < width <= _WIDEST


def _unless(results: Values, is_sound: Term, lapack: Callable[[], Values]) -> Values:
    return cond(matrices.anywhere(~is_sound), lapack, lambda: results)


def _rows(a: Value) -> list[Term]:
    return [Term(slice_axis(a, a.ndim - 2, i, 1)) for i in range(a.shape[-2])]


def _entries(a: Value) -> Entries:
    columns = range(a.shape[-1])
    return [[Term(slice_axis(row.value, a.ndim - 1, j, 1)) for j in columns] for row in _rows(a)]


def _joined(entries: Sequence[Term], shape: Sequence[int]) -> Value:
    return reshape(concatenate([x.value for x in entries], entries[0].value.ndim - 1), shape)


def _exceeds_doubt(pivot: Term, size: Term) -> Term:
    return pivot > float(np.finfo(pivot.dtype).eps) ** _DOUBT * size


def _eliminate(a: Value) -> tuple[Values, Term]:
    """The results of `LU`, and where no pivot is doubtful."""
    rows, n = _entries(a), a.shape[-1]
    sizes = [functools.reduce(_larger, map(abs, column)) for column in zip(*rows, strict=True)]
    numbers = [Term(full(rows[0][0].value.shape, i, INDEX)) for i in range(n)]
    rows = [[*row, number] for row, number in zip(rows, numbers, strict=True)]
    swaps = []
    for k in range(n):
        best, largest = numbers[k], abs(rows[k][k])
        for i in range(k + 1, n):
            wins = abs(rows[i][k]) > largest
            best, largest = where(wins, numbers[i], best), where(wins, abs(rows[i][k]), largest)
        top = rows[k]
        for i in range(k + 1, n):
            chosen = best.equals(i)
            rows[k] = [where(chosen, x, y) for x, y in zip(rows[i], rows[k], strict=True)]
            rows[i] = [where(chosen, x, y) for x, y in zip(top, rows[i], strict=True)]
        swaps.append(best)
        pivot = rows[k][k]
        for row in rows[k + 1 :]:
            row[k] = row[k] / where(pivot.equals(0), 1, pivot)
            for j in range(k + 1, n):
                row[j] = call("fma", -row[k], rows[k][j], row[j])
    sound = [_exceeds_doubt(abs(rows[k][k]), sizes[k]) for k in range(n)]
    packed = _joined([x for row in rows for x in row[:n]], a.shape)
    order = [row[n] for row in rows]
    results = [packed, _joined(swaps, a.shape[:-1]), _joined(order, a.shape[:-1])]
    return results, functools.reduce(operator.and_, sound)


def _upper_cofactors(a: Value) -> Value:
    u = _entries(a)
    zero, minor = (Term(full(u[0][0].value.shape, k, a.dtype)) for k in (0, 1))
    rows: Entries = []
    for k in range(len(u)):
        border = [-sum((u[i][k] * rows[i][j] for i in range(j, k)), zero) for j in range(k)]
        rows = [*([x * u[k][k] for x in row] for row in rows), [*border, minor]]
        minor = minor * u[k][k]
    return _joined([x for row in rows for x in [*row, *[zero] * (len(u) - len(row))]], a.shape)


def _larger(x: Term, y: Term) -> Term:
    return call("maximum", x, y)


def _cholesky(a: Value) -> tuple[Values, Term]:
    rows, n, sound = _entries(a), a.shape[-1], []
    zero = Term(full(rows[0][0].value.shape, 0, a.dtype))
    for j in range(n):
        size = rows[j][j]
        for i in range(j, n):
            for k in range(j):
                rows[i][j] = call("fma", -rows[i][k], rows[j][k], rows[i][j])
        sound.append(_exceeds_doubt(rows[j][j], abs(size)))
        rows[j][j:] = [call("sqrt", rows[j][j]), *[zero] * (n - j - 1)]
        inverse = 1 / rows[j][j]
        for row in rows[j + 1 :]:
            row[j] = row[j] * inverse
    factor = _joined([x for row in rows for x in row], a.shape)
    return [factor, full(a.shape[:-2], 0, INDEX)], functools.reduce(operator.and_, sound)


def _substitute(solve: TriangularSolve, a: Value, b: Value) -> Value:
    entries, x = _entries(a), _rows(b)
    order = list(range(len(x)))[:: 1 if solve.lower != solve.adjoint else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = call("fma", -(entries[j][i] if solve.adjoint else entries[i][j]), x[j], x[i])
        x[i] = x[i] if solve.unit else x[i] / entries[i][i]
    return concatenate([row.value for row in x], b.ndim - 2)


def _pull_back(factor: Term, cotangent: Term) -> Value:
    factor, cotangent = (matrices.triangle(x, lower=True) for x in (factor, cotangent))
    inner = matrices.mirrored(matrices.product(matrices.adjoint(factor), cotangent))
    return matrices.lower_half(LOWER.solve_right(factor, LOWER_ADJOINT.solve(factor, inner))).value
