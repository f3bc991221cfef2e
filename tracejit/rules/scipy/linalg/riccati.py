"""Riccati equations. Each solution is a root, whose derivatives solve a Lyapunov equation."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from tracejit import ops
from tracejit.ir import Graph, Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.implicit import Solve, root
from tracejit.ops.linalg.elimination import divided
from tracejit.ops.linalg.matrices import adjoint, anywhere, identity, one_norm, product
from tracejit.ops.linalg.schur import schur_form
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.numpy.linalg.systems import inv
from tracejit.rules.scipy.linalg.equations import matrices, sylvester
from tracejit.rules.scipy.solving import Closure, fixed, hosted
from tracejit.tracing.array import as_array, rule, static, wrap

_MOST_DOUBLINGS = 60
_DIED_AWAY = 1e-40


def _under(gain: Term, a: Term, b: Term, q: Term, r: Term, s: Term) -> tuple[Term, Term]:
    """The motion and the running cost under a feedback."""
    cross = product(s, gain)
    return a - product(b, gain), q - cross - adjoint(cross) + product(adjoint(gain), r, gain)


def _discrete_loop(x: Term, a: Term, b: Term, q: Term, r: Term, s: Term) -> tuple[Term, Term]:
    """The best motion for the final cost `x`, and the residual, whose terms do not cancel."""
    gain = divided(r + product(adjoint(b), x, b), product(adjoint(b), x, a) + adjoint(s))
    motion, cost = _under(gain, a, b, q, r, s)
    return motion, cost + product(adjoint(motion), x, motion) - x


def _improved(guess: Term, a: Term, b: Term, q: Term, r: Term, s: Term) -> Term:
    """The cost of control for ever, by doubling a horizon that ends in the cost `guess`."""
    weight = r + product(adjoint(b), guess, b)
    motion, excess = _discrete_loop(guess, a, b, q, r, s)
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


def _standard_form(a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> list[Term]:
    """`a`, `b`, `q`, `r` and `s` of an equation with the same solution and no `e`."""
    m, n = np.atleast_2d(as_array(b)).shape[-2:]
    has_mass, dtype = e is not None, as_array(b).dtype
    e, s = e if has_mass else np.eye(m, dtype=dtype), np.zeros((m, n), dtype) if s is None else s
    given, _ = matrices(a, b, q, r, e, s)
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
    return [a, b, q, r, s]


def _solution(found: Value, problem: list[Term], is_discrete: bool) -> Any:
    def closed_loop(*inputs: Value) -> tuple[Term, Term]:
        x, a, b, q, r, s = map(Term, inputs)
        if is_discrete:
            return _discrete_loop(x, a, b, q, r, s)
        motion, cost = _under(divided(r, product(adjoint(b), x) + adjoint(s)), a, b, q, r, s)
        return motion, cost + product(adjoint(motion), x) + product(x, motion)

    def imbalance(*inputs: Value) -> Value:
        return closed_loop(*inputs)[1].value

    def inverter(residual: Graph, point: Values) -> Solve:
        closed, _ = closed_loop(*point)
        unit = identity(closed.value.shape[-1], closed.dtype)

        def solve(c: Value, is_adjoint: bool) -> Value:
            rate, source = closed if is_adjoint else adjoint(closed), Term(c)
            if is_discrete:  # Cayley's transform makes the equation continuous
                inverse = divided(rate + unit, unit)
                rate, source = (
                    product(inverse, rate - unit),
                    2 * product(inverse, source, adjoint(inverse)),
                )
            form = schur_form(rate)
            return ops.convert(sylvester(form, form, source).value, c.dtype)

        return solve

    values = [x.value for x in problem]
    graph, _ = Closure.of(imbalance, *[x.type for x in (found, *values)])
    return wrap(root("a Riccati equation", found, ops.constant(0.0), graph, values, inverter))


@rule(scipy.linalg.solve_discrete_are)
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    problem = _standard_form(a, b, q, r, e, s)
    a, b, q, r, _ = held = [Term(fixed(x.value)) for x in problem]
    # A positive final cost lets r be singular, and q blind to a growing mode. It is only rough,
    # and may swamp the digits of the solution, so that is found again from the first answer.
    size = where(one_norm(q) > 0, one_norm(q), one_norm(r) / (one_norm(b) * one_norm(b)))
    size = where((size > 0) & (size < np.inf), size, 1).astype(a.dtype)
    rough = _improved(size * identity(a.value.shape[-1], a.dtype), *held)
    return _solution(_improved(rough, *held).value, problem, is_discrete=True)


@rule(scipy.linalg.solve_continuous_are)
def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
) -> Any:
    problem, balanced = _standard_form(a, b, q, r, e, s), static(balanced)
    like, has_cross = problem[0].value.type, s is not None

    def run(given: list[Any]) -> list[Any]:
        found = np.empty(like.shape, like.dtype)
        for k in np.ndindex(like.shape[:-2]):
            *parts, cross = (x[k] for x in given)
            options = {"s": cross if has_cross else None, "balanced": balanced}
            found[k] = scipy.linalg.solve_continuous_are(*parts, **options)
        return [found]

    (found,) = hosted("solve_continuous_are", run, [x.value for x in problem], [like])
    return _solution(found, problem, is_discrete=False)
