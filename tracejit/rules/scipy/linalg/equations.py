"""Matrix equations: Sylvester's and Lyapunov's."""

from typing import Any

import numpy as np
import scipy.linalg

from tracejit import ops
from tracejit.ops.elementwise import Term
from tracejit.ops.linalg.matrices import adjoint, product
from tracejit.ops.linalg.schur import SchurForm, TriangularSylvester, schur_form
from tracejit.ops.shapes import broadcast_shapes
from tracejit.rules.numpy.linalg.operands import result, widened
from tracejit.rules.numpy.linalg.systems import inv, solve
from tracejit.rules.scipy.linalg.operands import terms
from tracejit.tracing.array import as_array, rule, wrap

_LARGEST_DIRECT = 9  # the order up to which SciPy solves a discrete equation as one dense system


def matrices(*arrays: Any) -> tuple[list[Term], Any]:
    """The arrays as stacks of one length in double precision, and their common dtype."""
    given = terms(*[np.atleast_2d(as_array(x)) for x in arrays], check_finite=True)
    batch = broadcast_shapes(*[x.value.shape[:-2] for x in given])
    whole = [ops.broadcast(widened(x).value, (*batch, *x.value.shape[-2:])) for x in given]
    return list(map(Term, whole)), given[0].dtype


def _require_fit(a: Term, b: Term, q: Term) -> None:
    *shapes, unknown = (x.value.shape[-2:] for x in (a, b, q))
    if shapes != [(n, n) for n in unknown]:
        raise ValueError(f"square matrices should fit {unknown}, unlike {shapes[0]}, {shapes[1]}")


def sylvester(a: SchurForm, b: SchurForm, q: Term) -> Term:
    """The `x` for which `a @ x + x @ adjoint(b)` is `q`."""
    moved = product(a.inverse, q, adjoint(b.inverse))
    equation = TriangularSylvester(right_adjoint=True, perturbs=True)
    x = equation(a.triangle.value, b.triangle.value, moved.value)
    return product(a.basis, Term(x), adjoint(b.basis))


@rule(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    (a, b, q), dtype = matrices(a, b, q)
    _require_fit(a, b, q)
    return result(sylvester(schur_form(a), schur_form(adjoint(b)), q), dtype)


@rule(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    (a, q), dtype = matrices(a, q)
    _require_fit(a, a, q)
    form = schur_form(a)
    return result(sylvester(form, form, q), dtype)


@rule(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    (a, q), _ = matrices(a, q)
    _require_fit(a, a, q)
    a, q, (*batch, n, _) = wrap(a.value), wrap(q.value), a.value.shape
    if n <= _LARGEST_DIRECT if method is None else method.lower() == "direct":
        pairs = a[..., :, None, :, None] * a.conj()[..., None, :, None, :]
        system = np.eye(n * n) - pairs.reshape(*batch, n * n, n * n)
        return solve(system, q.reshape(*batch, n * n, 1)).reshape(q.shape)
    inverse = inv(a + np.eye(n))  # Cayley's transform makes the equation continuous
    rate, source = inverse @ (a - np.eye(n)), -2 * inverse @ q @ inverse.conj().mT
    return solve_continuous_lyapunov(rate, source)
