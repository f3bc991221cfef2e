"""Matrix equations: Sylvester's, Lyapunov's and the discrete Riccati equation."""

from typing import Any

import numpy as np
import scipy.linalg

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.matrices import adjoint, identity, product
from tracejit.rules.numpy.linalg.operands import result, widened
from tracejit.rules.numpy.linalg.systems import solve
from tracejit.rules.scipy.linalg.iteration import divided, one_norm, settle
from tracejit.rules.scipy.linalg.operands import terms
from tracejit.tracing.array import as_array, rule, wrap
from tracejit.tracing.core.refusal import refuse

_MOST_UNKNOWNS = 2500  # of a linear equation, which is solved as one dense system
_NO_COST = (
    "tracejit's solve_discrete_are found no stabilising solution. It needs an invertible r, and a "
    "system that is stabilisable by b and detectable by q."
)


def _matrices(*arrays: Any) -> tuple[list[Any], Any]:
    """The `(a, b, q)` of an equation for an `x` of the shape of `q`, and the dtype of that."""
    given = terms(*[np.atleast_2d(as_array(x)) for x in arrays], check_finite=True)
    a, b, q = (wrap(widened(x).value) for x in given)
    if max(a.ndim, b.ndim, q.ndim) > 2 or q.size > _MOST_UNKNOWNS:
        refuse(
            f"solves a stack of matrix equations, or one of over {_MOST_UNKNOWNS} unknowns",
            "Use tracejit.vmap for a stack, and tracejit.custom_vjp for a large equation.",
        )
    if (a.shape, b.shape) != tuple((n, n) for n in q.shape):
        raise ValueError(f"square matrices should fit {q.shape}, unlike {a.shape} and {b.shape}")
    return [a, b, q], given[0].dtype


def _solve_entries(system: Any, q: Any, dtype: Any) -> Any:
    return result(solve(system, q.ravel()).reshape(q.shape).value, dtype)


@rule(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    (a, b, q), dtype = _matrices(a, b, q)
    return _solve_entries(np.kron(a, np.eye(len(b))) + np.kron(np.eye(len(a)), b.T), q, dtype)


@rule(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, as_array(a).conj().T, q)


@rule(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    (a, _, q), _ = _matrices(a, a, q)
    return _solve_entries(np.eye(q.size) - np.kron(a, a.conj()), q, np.dtype(np.float64))


@rule(scipy.linalg.solve_discrete_are)
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    """By doubling: each step finds the cost of a horizon twice as long."""
    if e is not None or s is not None:
        refuse("gives solve_discrete_are the matrix e or s", "Fold them into a, b and q.")
    given = [np.atleast_2d(as_array(x)) for x in (a, b, q, r)]
    m, n = given[1].shape[-2:]
    if [x.shape for x in given] != [(m, m), (m, n), (m, m), (n, n)]:
        raise ValueError(f"a, b, q and r do not fit, with shapes {[x.shape for x in given]}")
    a, b, q, r = map(widened, terms(*given, check_finite=True))
    for name, x in (("q", q), ("r", r)):
        even = one_norm(x - adjoint(x)) <= 100 * call("spacing", one_norm(x))
        ops.check(even.value, ValueError, f"Matrix {name} should be symmetric/hermitian.")

    def doubling(cost: Term, motion: Term, reach: Term) -> list[Term]:
        mixed = identity(m, a.dtype) + product(reach, cost)
        moved = divided(mixed, motion)
        return [
            cost + product(adjoint(motion), cost, moved),
            product(motion, moved),
            reach + product(motion, divided(mixed, reach), adjoint(motion)),
        ]

    cost, motion, _ = settle(doubling, [q, a, product(b, divided(r, adjoint(b)))], _NO_COST)
    # The motion over the whole horizon dies away just if the solution is the stabilising one.
    ops.check((one_norm(motion) < 1).value, TraceError, _NO_COST)
    return wrap((0.5 * (cost + adjoint(cost))).value)
