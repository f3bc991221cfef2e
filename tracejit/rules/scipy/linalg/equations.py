"""Matrix equations: Sylvester's, Lyapunov's and the discrete Riccati equation."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.elimination import divided
from tracejit.ops.linalg.matrices import adjoint, anywhere, identity, one_norm, product
from tracejit.ops.linalg.schur import SchurForm, TriangularSylvester, schur_form
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import broadcast_shapes
from tracejit.rules.numpy.linalg.operands import result, widened
from tracejit.rules.numpy.linalg.systems import inv, solve
from tracejit.rules.scipy.linalg.operands import terms
from tracejit.tracing.array import as_array, rule, wrap

_LARGEST_DIRECT = 9  # the order up to which SciPy solves a discrete equation as one dense system
_MOST_DOUBLINGS = 60
_DIED_AWAY = 1e-40  # a motion so small that no derivative of a low order feels it


def _matrices(*arrays: Any) -> tuple[list[Term], Any]:
    """The arrays as stacks of one length in double precision, and their common dtype."""
    given = terms(*[np.atleast_2d(as_array(x)) for x in arrays], check_finite=True)
    batch = broadcast_shapes(*[x.value.shape[:-2] for x in given])
    whole = [ops.broadcast(widened(x).value, (*batch, *x.value.shape[-2:])) for x in given]
    return list(map(Term, whole)), given[0].dtype


def _require_fit(a: Term, b: Term, q: Term) -> None:
    *shapes, unknown = (x.value.shape[-2:] for x in (a, b, q))
    if shapes != [(n, n) for n in unknown]:
        raise ValueError(f"square matrices should fit {unknown}, unlike {shapes[0]}, {shapes[1]}")


def _sylvester(a: SchurForm, b: SchurForm, q: Term) -> Term:
    """The `x` for which `a @ x + x @ adjoint(b)` is `q`."""
    moved = product(a.inverse, q, adjoint(b.inverse))
    equation = TriangularSylvester(right_adjoint=True, perturbs=True)
    x = equation(a.triangle.value, b.triangle.value, moved.value)
    return product(a.basis, Term(x), adjoint(b.basis))


@rule(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    (a, b, q), dtype = _matrices(a, b, q)
    _require_fit(a, b, q)
    return result(_sylvester(schur_form(a), schur_form(adjoint(b)), q), dtype)


@rule(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    (a, q), dtype = _matrices(a, q)
    _require_fit(a, a, q)
    form = schur_form(a)
    return result(_sylvester(form, form, q), dtype)


@rule(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    (a, q), _ = _matrices(a, q)
    _require_fit(a, a, q)
    a, q, (*batch, n, _) = wrap(a.value), wrap(q.value), a.value.shape
    if n <= _LARGEST_DIRECT if method is None else method.lower() == "direct":
        pairs = a[..., :, None, :, None] * a.conj()[..., None, :, None, :]
        system = np.eye(n * n) - pairs.reshape(*batch, n * n, n * n)
        return solve(system, q.reshape(*batch, n * n, 1)).reshape(q.shape)
    inverse = inv(a + np.eye(n))  # Cayley's transform makes the equation continuous
    rate, source = inverse @ (a - np.eye(n)), -2 * inverse @ q @ inverse.conj().mT
    return solve_continuous_lyapunov(rate, source)


def _improved(guess: Term, a: Term, b: Term, q: Term, r: Term, s: Term) -> Term:
    """The cost of control for ever, by doubling a horizon that ends in the cost `guess`."""
    weight = r + product(adjoint(b), guess, b)
    gain = divided(weight, product(adjoint(b), guess, a) + adjoint(s))
    motion, cross = a - product(b, gain), product(s, gain)
    cost = q - cross - adjoint(cross) + product(adjoint(gain), r, gain)
    excess = cost + product(adjoint(motion), guess, motion) - guess
    unit = identity(a.value.shape[-1], a.dtype)

    def doubled(carries: list[Value]) -> tuple[Value, Values]:
        steps, excess, motion, reach = map(Term, carries)
        mixed = unit + product(reach, excess)
        moved = divided(mixed, motion)
        following = [
            steps + 1,
            excess + product(adjoint(motion), excess, moved),
            product(motion, moved),
            reach + product(motion, divided(mixed, reach), adjoint(motion)),
        ]
        alive = Term(anywhere(one_norm(following[2]) > _DIED_AWAY))
        return (alive & (steps < _MOST_DOUBLINGS)).value, [x.value for x in following]

    reach = product(b, divided(weight, adjoint(b)))
    start = [ops.constant(0), excess.value, motion.value, reach.value]
    _, excess, motion, _ = map(Term, while_loop(ops.constant(True), doubled, start))
    # The motion over the whole horizon dies away just if the solution is the stabilising one.
    stable = (one_norm(motion) <= _DIED_AWAY) & (one_norm(excess) < np.inf)
    ops.check(stable.value, LinAlgError, "Failed to find a finite solution.")
    return guess + 0.5 * (excess + adjoint(excess))


@rule(scipy.linalg.solve_discrete_are)
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    m, n = np.atleast_2d(as_array(b)).shape[-2:]
    has_mass, dtype = e is not None, as_array(b).dtype
    e, s = e if has_mass else np.eye(m, dtype=dtype), np.zeros((m, n), dtype) if s is None else s
    given, _ = _matrices(a, b, q, r, e, s)
    shapes = [x.value.shape[-2:] for x in given]
    if shapes != [(m, m), (m, n), (m, m), (n, n), (m, m), (m, n)]:
        raise ValueError(f"a, b, q, r, e and s do not fit, with shapes {shapes}")
    a, b, q, r, e, s = given
    for name, x in (("q", q), ("r", r)):
        even = one_norm(x - adjoint(x)) <= 100 * call("spacing", one_norm(x))
        ops.check(even.value, ValueError, f"Matrix {name} should be symmetric/hermitian.")
    q, r = 0.5 * (q + adjoint(q)), 0.5 * (r + adjoint(r))
    if has_mass:
        inverse = Term(inv(wrap(e.value)).value)
        a, q, s = (
            product(a, inverse),
            product(adjoint(inverse), q, inverse),
            product(adjoint(inverse), s),
        )
    # A positive final cost lets r be singular, and q blind to a growing mode. It is only rough,
    # and may swamp the digits of the solution, so that is found again from the first answer.
    size = where(one_norm(q) > 0, one_norm(q), one_norm(r) / (one_norm(b) * one_norm(b)))
    size = where((size > 0) & (size < np.inf), size, 1).astype(a.dtype)
    problem = a, b, q, r, s
    rough = _improved(size * identity(m, a.dtype), *[call("stop_gradient", x) for x in problem])
    return wrap(_improved(rough, *problem).value)
