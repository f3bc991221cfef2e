"""The matrix exponential, and linear matrix equations."""

import math
from typing import Any

import numpy as np
import scipy.linalg

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg import elimination
from tracejit.ops.linalg.matrices import as_column, identity, product
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.tracing.array import as_array, rule, wrap
from tracejit.tracing.numpy.linalg.operands import doubled, require_stack, result
from tracejit.tracing.numpy.linalg.systems import solve
from tracejit.tracing.refusal import refuse

# The numerator of the exponential's Pade approximant of degree 13. Up to the size _REACH, it and
# its derivative are right to double precision (Al-Mohy and Higham, 2009).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_REACH = 4.74
_MOST_UNKNOWNS = 2500  # of a matrix equation, which is solved as one dense system


def _one_norm(a: Term) -> Term:
    """For each matrix, with no derivative, and shaped to broadcast against it."""
    sizes, last = abs(call("stop_gradient", a)).value, a.value.ndim - 2
    return as_column(
        as_column(Term(ops.reduce("maximum", ops.reduce("add", sizes, [last]), [last])))
    )


def _exponential(a: Term) -> Term:
    """Halve the matrix until the approximant holds, then square the result as often."""
    square = product(a, a)
    fourth = product(square, square)
    sixth = product(fourth, square)
    # Roots of the norms of powers can be far below the norm, and needless squaring loses digits.
    octaves = call(
        "maximum", call("log2", _one_norm(fourth)) / 4, call("log2", _one_norm(sixth)) / 6
    )
    halvings = call("ceil", octaves - math.log2(_REACH))
    halvings = where((halvings > 0) & (halvings < np.inf), halvings, 0)
    powers = [
        x * call("exp2", -degree * halvings).astype(a.dtype)
        for degree, x in ((1, a), (2, square), (4, fourth), (6, sixth))
    ]

    def even_series(c: list[float]) -> Term:
        low, high = (c[k] * powers[1] + c[k + 1] * powers[2] + c[k + 2] * powers[3] for k in (1, 4))
        return c[0] * identity(a.value.shape[-1], a.dtype) + low + product(powers[3], high)

    even, odd = even_series(_PADE[::2]), product(powers[0], even_series(_PADE[1::2]))
    start = elimination.solve(elimination.factorise((even - odd).value), (even + odd).value)

    def unfinished(left: Term) -> Value:
        return ops.reduce("bitwise_or", (left > 0).value, range(left.value.ndim))

    def squared(carries: list[Value]) -> tuple[Value, Values]:
        x, left = map(Term, carries)
        return unfinished(left - 1), [where(left > 0, product(x, x), x).value, (left - 1).value]

    return Term(while_loop(unfinished(halvings), squared, [start, halvings.value])[0])


@rule(scipy.linalg.expm)
def expm(A: Any) -> Any:
    a = as_array(A)
    (matrix,), dtype = doubled(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)
    require_stack(matrix.value.shape, square=True)
    return result(_exponential(matrix) if a.size else matrix, dtype)


def _matrices(*arrays: Any) -> tuple[list[Any], Any]:
    """The `(a, b, q)` of an equation for an `x` of the shape of `q`, and the dtype of that."""
    terms, dtype = doubled(*[np.atleast_2d(as_array(x)) for x in arrays])
    a, b, q = (wrap(term.value) for term in terms)
    if max(a.ndim, b.ndim, q.ndim) > 2 or q.size > _MOST_UNKNOWNS:
        refuse(
            f"solves a stack of matrix equations, or one of over {_MOST_UNKNOWNS} unknowns",
            "Use tracejit.vmap for a stack, and tracejit.custom_vjp for a large equation.",
        )
    if (a.shape, b.shape) != tuple((n, n) for n in q.shape):
        raise ValueError(f"square matrices should fit {q.shape}, unlike {a.shape} and {b.shape}")
    return [a, b, q], dtype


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
