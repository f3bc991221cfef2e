"""`brentq` as a compiled loop, which takes SciPy's own steps and costs no call of Python."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Graph, Value, inline
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.implicit import Solve, root
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.rules.scipy.optimize.roots import by_bracket
from tracejit.rules.scipy.optimize.searches import scalar
from tracejit.rules.scipy.solving import REAL, Closure, fixed, solver, with_arguments
from tracejit.tracing.array import Flavour, static, to_value, wrap
from tracejit.transforms.autodiff.jacobians.systems import linearised
from tracejit.transforms.autodiff.zeros import settled

_FINEST = 4 * float(np.finfo(float).eps)
_NOISE = 1e-4  # relative to x: a smaller jump may be the rounding of float32, or a solver's error


@solver(optimize.brentq)
def brentq(function: Any, given: dict[str, Any]) -> Any:
    if static(given.get("full_output")) or not static(given.get("disp", True)):
        return by_bracket(function, given)
    xtol, rtol = static(given.get("xtol", 2e-12)), static(given.get("rtol", _FINEST))
    most = operator.index(given.get("maxiter", 100))
    if xtol <= 0 or rtol < _FINEST or most < 0:
        raise ValueError(f"xtol and maxiter must be positive, and rtol at least {_FINEST:g}")
    users = with_arguments(given["f"], given)
    traced = Closure.traced(lambda x: wrap(_number(users(x))), scalar(Flavour.PYTHON))
    held = Closure(traced.graph, list(map(fixed, traced.outer)))
    ends = [fixed(_number(given[name])) for name in "ab"]

    def value_at(x: Term) -> Term:
        y = Term(held(x.value))
        message = "The function value at x={} is NaN; solver cannot continue."
        ops.check(y.equals(y).value, ValueError, message, x.value)
        return y

    def inverter(residual: Graph, point: Values) -> Solve:
        slope = Term(settled(linearised(residual, point, 0)(ops.constant(1.0))))
        x, low, high = map(Term, point[:3])
        _require_crossing(x, Term(inline(residual, point)[0]), slope, low, high, xtol, rtol)
        return lambda b, _: (Term(b) / slope).value

    found = _search(value_at, Term(ends[0]), Term(ends[1]), xtol, rtol, most).value
    graph, outer = Closure.of(lambda x, *_: traced.prepared()(x), REAL, REAL, REAL)
    x = root("brentq", found, ops.constant(0.0), graph, [*ends, *outer], inverter)
    return wrap(x, Flavour.PYTHON)


def _require_crossing(
    x: Term, residual: Term, slope: Term, low: Term, high: Term, xtol: float, rtol: float
) -> None:
    """Where the function jumps over zero, its tangent does not lead to the root that was found."""
    scale = call("maximum", abs(x), call("minimum", abs(high - low), 1.0))
    reach = 100 * (xtol + rtol * abs(x)) + _NOISE * scale
    is_flat = slope.equals(0) & x.differs(low) & x.differs(high)
    message = (
        "The function jumps, or has no slope, at the root x={}, so the derivative of the root does"
        " not follow from it. Make the function continuous, or give the root a rule with"
        " tracejit.custom_vjp."
    )
    is_jump = is_flat | (abs(residual) > abs(slope) * reach)
    ops.check((~is_jump).value, TraceError, message, x.value)


def _number(x: Any) -> Value:
    value = to_value(x)
    if value.size != 1 or value.dtype.kind == "c":
        raise TypeError("brentq needs a real number for each end, and from the function")
    return ops.convert(ops.reshape(value, ()), float)


class _Point(NamedTuple):
    x: Term
    y: Term

    def unless(self, test: Term, other: "_Point") -> "_Point":
        return _Point(where(test, other.x, self.x), where(test, other.y, self.y))


def _search(
    residual: Callable[[Term], Term], low: Term, high: Term, xtol: float, rtol: float, most: int
) -> Term:
    """`best` and `far` bracket the root, and `last` is the point before `best`."""

    def advance(carries: Values) -> tuple[Value, Values]:
        count, step, older, *points = map(Term, carries)
        last, best, far = (_Point(*points[k : k + 2]) for k in (0, 2, 4))
        message = f"Failed to converge after {most} iterations."
        ops.check((count < most).value, RuntimeError, message)
        crossed = _opposite(last.y, best.y)
        far = far.unless(crossed, last)
        step, older = (where(crossed, best.x - last.x, size) for size in (step, older))
        swap = abs(far.y) < abs(best.y)
        last, best, far = last.unless(swap, best), best.unless(swap, far), far.unless(swap, best)
        least, half = (xtol + rtol * abs(best.x)) / 2, (far.x - best.x) / 2
        done = best.y.equals(0) | (abs(half) < least)
        guess = _interpolated(last, best, far)
        is_short = 2 * abs(guess) < call("minimum", abs(older), 3 * abs(half) - least)
        is_good = (abs(older) > least) & (abs(best.y) < abs(last.y)) & is_short
        step, older = where(is_good, guess, half), where(is_good, step, half)
        moved = best.x + where(abs(step) > least, step, where(half > 0, least, -least))
        x = where(done, best.x, moved)
        following = (count + 1, step, older, *best, x, residual(x), *far)
        return (~done).value, [term.value for term in following]

    left, right = _Point(low, residual(low)), _Point(high, residual(high))
    at_an_end = left.y.equals(0) | right.y.equals(0)
    is_bracket = at_an_end | _opposite(left.y, right.y)
    ops.check(is_bracket.value, ValueError, "f(a) and f(b) must have different signs")
    start = [ops.constant(0), *(term.value for term in (low, low, *left, *right, *left))]
    found = Term(while_loop((~at_an_end).value, advance, start)[5])
    return where(left.y.equals(0), low, found)


def _opposite(a: Term, b: Term) -> Term:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def _interpolated(last: _Point, best: _Point, far: _Point) -> Term:
    """The step from `best` along the secant, or the inverse parabola if the three points differ."""
    near_slope, far_slope = ((p.y - best.y) / (p.x - best.x) for p in (last, far))
    bend = far_slope * near_slope * (far.y - last.y)
    parabola = -best.y * (far.y * far_slope - last.y * near_slope) / bend
    return where(last.x.equals(far.x), -best.y * (best.x - last.x) / (best.y - last.y), parabola)
