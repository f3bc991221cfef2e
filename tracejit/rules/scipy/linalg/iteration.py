"""Iterations on stacks of matrices, as compiled loops that derivatives pass through."""

from collections.abc import Callable, Sequence

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg import elimination
from tracejit.ops.linalg.gaps import largest
from tracejit.ops.linalg.matrices import anywhere, down_columns
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where

_MOST_STEPS = 60
_SETTLED = 1e-8  # a relative change; the error is then about its square
_STEPS_SETTLED = 3  # each further step makes higher derivatives right


def one_norm(a: Term) -> Term:
    """For each matrix, with no derivative, and shaped to broadcast against it."""
    sums = down_columns("add", abs(call("stop_gradient", a)))
    return call("maximum", largest(sums), 0)  # 0 for an empty matrix


def divided(a: Term, b: Term) -> Term:
    """The inverse of `a` times `b`, which is not finite if `a` is singular."""
    return Term(elimination.solve(elimination.factorise(a.value), b.value))


def settle(step: Callable[..., Sequence[Term]], start: Sequence[Term], failure: str) -> list[Term]:
    """The state of a quadratically convergent iteration once its first matrix is steady."""

    def advance(carries: list[Value]) -> tuple[Value, Values]:
        steps, calm, *state = map(Term, carries)
        following = step(*state)
        change = one_norm(following[0] - state[0]) - _SETTLED * one_norm(following[0])
        steps, calm = steps + 1, where(Term(anywhere(~(change <= 0))), 0, calm + 1)
        again = (steps < _MOST_STEPS) & (calm < _STEPS_SETTLED)
        return again.value, [x.value for x in (steps, calm, *following)]

    zero, state = ops.constant(0), [ops.broadcast(x.value, start[0].value.shape) for x in start]
    _, calm, *limit = while_loop(ops.constant(True), advance, [zero, zero, *state])
    ops.check(ops.apply("equal", calm, _STEPS_SETTLED), TraceError, failure)
    return [Term(x) for x in limit]
