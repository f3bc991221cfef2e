"""`eigsh`. ARPACK finds the pairs, and each is a root of `A v = w M v` with `v M v = 1`."""

from typing import Any

import numpy as np
from scipy.sparse import linalg

from tracejit import ops
from tracejit.ir import ArrayType, Graph, Value
from tracejit.ops.control import scan
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import Inverter, Solve, root
from tracejit.ops.primitive import Values
from tracejit.ops.sparse import Pattern
from tracejit.rules.scipy.solving import Closure, hosted
from tracejit.rules.scipy.sparse.entries import Entries, add, identity
from tracejit.rules.scipy.sparse.iterative import krylov_inverter
from tracejit.rules.scipy.sparse.matrices import entries_of
from tracejit.rules.scipy.sparse.operators import as_operator
from tracejit.rules.scipy.sparse.real import traced_rule
from tracejit.tracing.array import ArrayTracer, call, static
from tracejit.tracing.core.refusal import refuse
from tracejit.transforms.autodiff.implicit import at_stationary_point
from tracejit.transforms.autodiff.jacobians.systems import sparse_solver

_APART = 1e-8  # of the largest eigenvalue found: closer ones count as repeated


@traced_rule(linalg.eigsh)
def eigsh(
    function: Any,
    A: Any,
    k: Any = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    *,
    return_eigenvectors: Any = True,
    **options: Any,
) -> Any:
    n, k, has_vectors = A.shape[0], static(k), static(return_eigenvectors)
    dtypes = [np.dtype(as_operator(x).dtype) for x in (A, M) if x is not None]
    if any(x.kind == "c" or x == np.float32 for x in dtypes) or not 0 < k < n:
        refuse("calls eigsh for all eigenvalues, or not in float64", "Use scipy.linalg.eigh.")
    is_stored = not any(isinstance(x, linalg.LinearOperator) for x in (A, M))
    mass = identity(n, float) if M is None else entries_of(M) if is_stored else None
    stored = [x.astype(float) for x in (entries_of(A), mass) if x] if is_stored else []
    products = [as_operator(x).closure(float).prepared() for x in (A, M) if x is not None]
    patterns = [x.pattern for x in stored]

    def run(real: dict[str, Any]) -> list[Any]:
        a, *m = (
            patterns[j].matrix(x) if patterns else linalg.LinearOperator((n, n), x, dtype=float)
            for j, x in enumerate(real.pop("matrices"))
        )
        if real.get("v0") is None:  # so that equal inputs give equal signs
            real["v0"] = np.random.default_rng(0).uniform(-1, 1, n)
        values, vectors = function(a, k, *m, which=which, **real)
        order = np.arange(k)
        if not has_vectors:  # then it orders them otherwise
            plain = function(a, k, *m, which=which, return_eigenvectors=False, **real)
            order = np.argsort(values)[np.argsort(np.argsort(plain))]
        gaps = abs(values[:, None] - values) + np.diag(np.full(k, np.inf))
        is_simple = gaps.min(0) > _APART * abs(values).max()
        return [np.column_stack([vectors.T, values])[order], np.where(is_simple, 0, -1)[order]]

    matrices = [x.values for x in stored[: len(products)]] or products
    types = [ArrayType(shape, np.dtype(float)) for shape in ((k, n + 1), (k,))]
    found = hosted("eigsh", run, {"matrices": matrices, "sigma": sigma, **options}, types)
    values, vectors = scan(
        lambda _, rows: ([], _pair(rows[0], rows[1], products, stored)), [], found, k
    )[1]
    if not has_vectors:
        return ArrayTracer(values)
    return ArrayTracer(values), call(np.copy, ArrayTracer(vectors).T)


def _pair(found: Value, reach: Value, products: list[Closure], stored: list[Entries]) -> Values:
    """An eigenvalue and its vector. `found` is the vector and then the value."""
    n = found.size - 1

    def parts(pair: Value) -> tuple[Term, Term, Term, Term]:
        v = ops.slice_axis(pair, 0, 0, n)
        w, weighted = ops.slice_axis(pair, 0, n, 1), products[1](v) if products[1:] else v
        return Term(v), Term(w), Term(products[0](v)), Term(weighted)

    def imbalance(pair: Value, *_: Value) -> Value:
        v, w, moved, weighted = parts(pair)
        length = ops.reshape((_dot(v, weighted) / -2).value, (1,))
        return ops.concatenate([(moved - w * weighted).value, length], 0)

    def quotient(pair: Value) -> Value:
        v, _, moved, weighted = parts(pair)
        return (_dot(v, moved) / _dot(v, weighted)).value

    values = [x.values for x in stored]
    graph, outer = Closure.of(imbalance, *[x.type for x in (found, *values)])
    inverter: Inverter = krylov_inverter(linalg.minres, 1e-6)
    if stored:
        inverter = _Bordered(*[x.pattern for x in stored])
    pair = root("eigsh", found, reach, graph, [*values, *outer], inverter)
    graph, outer = Closure.of(quotient, found.type)
    return [at_stationary_point("eigsh", graph, [pair, *outer]), ops.slice_axis(pair, 0, 0, n)]


def _dot(x: Term, y: Term) -> Term:
    return Term(ops.reduce("add", (x * y).value, [0]))


class _Bordered:
    """Solves with `A - w M`, bordered by `-M v`. The residual takes their values first."""

    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._patterns = first, second

    def __call__(self, residual: Graph, point: Values) -> Solve:
        (pair, a, m), n = point[:3], point[0].size - 1
        v, w = ops.slice_axis(pair, 0, 0, n), Term(ops.slice_axis(pair, 0, n, 1))
        first, second = (Pattern((n + 1, n + 1), x.rows, x.columns) for x in self._patterns)
        edge = Pattern(first.shape, np.arange(n), np.full(n, n))
        border = Entries(edge, ops.apply("negative", self._patterns[1].times(m, v)))
        core = add(Entries(first, a), Entries(second, (-w * Term(m)).value))
        return sparse_solver(*add(core, add(border, border.transposed)).canonical())
