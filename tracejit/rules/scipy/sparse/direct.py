"""Sparse systems by SuperLU. All solves with one matrix, and their derivatives, share factors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import linalg

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value, emit
from tracejit.ops.calls import Callback
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Array
from tracejit.ops.sparse import Factoriser, Pattern, SparseSolve, taken
from tracejit.rules.scipy.sparse.entries import Entries, add, identity
from tracejit.rules.scipy.sparse.matrices import (
    SparseTracer,
    dense_value,
    entries_of,
    example_of,
    is_sparse,
)
from tracejit.rules.scipy.sparse.real import traced_rule
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, static
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.proxies import original_of


def _square(A: Any, *dtypes: Any) -> Entries:
    entries = entries_of(A).canonical()
    if type(A) is SparseTracer and A.format in ("csr", "csc"):
        A.note_sorting()
    if len(set(entries.pattern.shape)) > 1:
        raise ValueError(f"matrix must be square (has shape {entries.pattern.shape})")
    return entries.astype(np.result_type(entries.values.dtype, np.float32, *dtypes))


def _solved(solve: SparseSolve, values: Value, b: Value) -> Any:
    n = solve.factoriser.pattern.shape[0]
    if b.ndim not in (1, 2) or b.shape[0] != n:
        raise ValueError(f"matrix - rhs dimension mismatch ({(n, n)} - {b.shape})")
    x = ArrayTracer(ops.reshape(solve(values, ops.reshape(b, (*b.shape, 1)[:2])), b.shape))
    return call(np.asfortranarray, x)


def _right_side(b: Any) -> Value:
    if is_sparse(b) and b.ndim == 2 and b.shape[1] > 1:
        refuse("solves for a sparse matrix of right-hand sides", "Pass `b.toarray()`.")
    return ops.reshape(entries_of(b).dense(), b.shape) if is_sparse(b) else dense_value(b)


@traced_rule(linalg.spsolve)
def spsolve(_: Any, A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    b = _right_side(b)
    pattern, values = _square(A, b.dtype)
    b = ops.convert(ops.reshape(b, b.shape[:1]) if b.shape[1:] == (1,) else b, values.dtype)
    return _solved(SparseSolve(Factoriser(pattern), warns=True), values, b)


@traced_rule(linalg.spsolve_triangular)
def spsolve_triangular(
    _: Any,
    A: Any,
    b: Any,
    lower: Any = True,
    overwrite_A: Any = False,
    overwrite_b: Any = False,
    unit_diagonal: Any = False,
) -> Any:
    b = dense_value(b)
    entries = _square(A, b.dtype)
    pattern, dtype, is_unit = entries.pattern, entries.values.dtype, static(unit_diagonal)
    depth = (pattern.rows - pattern.columns) * (1 if static(lower) else -1)
    kept, others = np.flatnonzero(depth >= is_unit), np.flatnonzero(depth < 0)
    message = "spsolve_triangular needs zeros in the other triangle. Use scipy.sparse.tril or triu."
    ops.check(Term(taken(entries.values, others)).equals(0).value, TraceError, message)
    entries = Entries(
        Pattern.of_keys(pattern.shape, pattern.keys[kept]), taken(entries.values, kept)
    )
    if is_unit:
        entries = add(entries, identity(pattern.shape[0], dtype)).canonical()
    pivots = taken(entries.values, np.flatnonzero(entries.pattern.rows == entries.pattern.columns))
    is_regular = Term(pivots).differs(0) & Term(ops.constant(pivots.size == pattern.shape[0]))
    ops.check(is_regular.value, np.linalg.LinAlgError, "A is singular: zero entry on diagonal.")
    return _solved(SparseSolve(Factoriser(entries.pattern)), entries.values, ops.convert(b, dtype))


class _Given(Factoriser):
    """The factors that some function of the values gives."""

    def __init__(self, pattern: Pattern, factorise: Callable[[Any], Any], is_exact: bool) -> None:
        super().__init__(pattern)
        self._factorise, self.is_exact = factorise, is_exact  # type: ignore[method-assign, assignment]


class Factors(Compound):
    """Stands for a `SuperLU`."""

    def __init__(self, factoriser: Factoriser, values: Value) -> None:
        self._factoriser, self._values = factoriser, ArrayTracer(values)
        self.shape = factoriser.pattern.shape

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return functools.partial(_factors, self._factoriser), [self._values]

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b, values = as_array(rhs), self._values.value
        b = b.astype(values.dtype, casting="safe")
        conjugated = np.conjugate if trans == "T" and b.dtype.kind == "c" else lambda x: x
        solve = SparseSolve(self._factoriser, adjoint=trans != "N")
        return conjugated(_solved(solve, values, conjugated(b).value))

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("L", "U", "nnz", "perm_c", "perm_r"):
            refuse(f"reads `{name}` of the factors of a traced matrix", "Use only their `solve`.")
        raise AttributeError(name)


def _factors(factoriser: Factoriser, values: Array) -> Any:
    return factoriser.factors(values)


def _factorised(factoriser: Factoriser, values: Value) -> Factors:
    """A singular matrix raises here, as in SciPy."""

    def factorise(values: Array) -> list[Array]:
        factoriser.factors(values)
        return []

    emit(Callback(factorise, (), "splu"), ops.apply("stop_gradient", values))
    return Factors(factoriser, values)


@traced_rule(linalg.splu)
def splu(function: Any, A: Any, *args: Any, **options: Any) -> Factors:
    """The options change only the rounding."""
    if example_of(A).shape[0] != A.shape[1]:
        raise ValueError("can only factor square matrices")
    pattern, values = _square(A)
    return _factorised(Factoriser(pattern), values)


@traced_rule(linalg.factorized)
def factorized(function: Any, A: Any) -> Any:
    return splu(function, A).solve


@traced_rule(linalg.spilu)
def spilu(function: Any, A: Any, *args: Any, **options: Any) -> Factors:
    pattern, values = _square(A)
    args, options = static(args), {name: static(x) for name, x in options.items()}
    return _factorised(_Given(pattern, lambda x: function(x, *args, **options), False), values)


@rule(linalg.SuperLU.solve)
def _solve_with_real_factors(factors: Any, rhs: Any, trans: str = "N") -> Any:
    real, none = original_of(factors), np.zeros(0, int)
    if factors._place:
        factors._capture.script.require_identity(factors._place, real)
    dtype = real.solve(np.zeros(real.shape[0], np.float32)).dtype
    factoriser = _Given(Pattern(real.shape, none, none), lambda _: real, True)
    return Factors(factoriser, ops.full((0,), 0, dtype)).solve(rhs, trans)


@traced_rule(linalg.norm)
def norm(_: Any, x: Any, ord: Any = None, axis: Any = None) -> Any:
    if static(ord) not in (None, "fro") or axis is not None:
        refuse("takes a sparse norm other than Frobenius's", "Write it with `abs` and `sum`.")
    return call(np.linalg.norm, ArrayTracer(entries_of(x).canonical().values))
