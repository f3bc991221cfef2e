"""`scipy.optimize`. `brentq` is a compiled loop, and has the derivatives of the root itself.

The search is not differentiated. Its result gets the surrogate derivative of Newton steps from it.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Value, build_graph, emit, inline
from tracejit.ops.calls import CustomForward
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Values
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.tracing.array import Flavour, rule, static, to_value, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.control.snapshot import Snapshot
from tracejit.tracing.control.subgraphs import trace_subgraph
from tracejit.tracing.core.refusal import attempt, raise_refusal, refuse
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.trees import Abstract
from tracejit.transforms.autodiff.forward import instantiate, jvp
from tracejit.transforms.autodiff.zeros import settled

_FINEST = 4 * float(np.finfo(float).eps)
_NEWTON_STEPS = 3  # n steps make derivatives right up to the order 2**n - 1
_NOISE = 1e-4  # relative to x: a smaller jump may be the rounding of float32, or a solver's error

borrow(optimize.rosen)


@rule(optimize.brentq)
def brentq(f: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """What cannot be a loop is left to SciPy, which is possible if no argument reaches it."""
    snapshot, calls = Snapshot([f, *args, *options.values()]), LibraryCalls.current()

    def by_scipy(refusal: TraceError) -> Any:
        if snapshot.has_changed():
            raise_refusal(refusal)
        return attempt(
            lambda: calls.really_call(optimize.brentq, None, (f, *args), options),
            lambda _: raise_refusal(refusal),
        )

    return attempt(lambda: _compiled_root(f, *args, **options), by_scipy)


def _compiled_root(
    f: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _FINEST,
    maxiter: Any = 100,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    if static(full_output) or not static(disp):
        refuse("passes full_output or disp to brentq", "Leave them out.")
    xtol, rtol, maxiter = static(xtol), static(rtol), operator.index(maxiter)
    if xtol <= 0 or rtol < _FINEST or maxiter < 0:
        raise ValueError(f"xtol and maxiter must be positive, and rtol at least {_FINEST:g}")
    extra = args if isinstance(args, tuple) else (args,)
    traced = trace_subgraph(
        lambda x: wrap(_number(f(x, *extra))),
        [Abstract(ArrayType((), np.dtype(float)), Flavour.PYTHON)],
    )

    def search(low: Value, high: Value, *outer: Value) -> Values:
        def residual(x: Term) -> Term:
            y = Term(inline(traced.graph, [x.value, *outer])[0])
            message = "The function value at x={} is NaN; solver cannot continue."
            ops.check(y.equals(y).value, ValueError, message, x.value)
            return y

        return [_search(residual, Term(low), Term(high), xtol, rtol, maxiter).value]

    def with_derivatives(*inputs: Value) -> Values:
        x = root = Term(search(*[ops.apply("stop_gradient", item) for item in inputs])[0])
        direction = [ops.constant(1.0), *[None] * len(inputs[2:])]
        for count in range(_NEWTON_STEPS):
            results, tangents = jvp(traced.graph, [x.value, *inputs[2:]], direction)
            residual, slope = Term(results[0]), Term(settled(instantiate(results, tangents)[0]))
            if not count:
                low, high = map(Term, inputs[:2])
                _require_crossing(root, residual, slope, low, high, xtol, rtol)
            x = Term(differentiated_as(root.value, (x - residual / slope).value))
        return [x.value]

    operands = [_number(a), _number(b), *traced.captured]
    plain, forward = (
        build_graph(body, [x.type for x in operands]) for body in (search, with_derivatives)
    )
    return wrap(
        emit(CustomForward(plain, "brentq", len(operands), forward), *operands)[0], Flavour.PYTHON
    )


def _require_crossing(
    root: Term, residual: Term, slope: Term, low: Term, high: Term, xtol: float, rtol: float
) -> None:
    """Where the function jumps over zero, its tangent does not lead to the root that was found."""
    scale = call("maximum", abs(root), call("minimum", abs(high - low), 1.0))
    reach = 100 * (xtol + rtol * abs(root)) + _NOISE * scale
    is_flat = slope.equals(0) & root.differs(low) & root.differs(high)
    message = (
        "The function jumps, or has no slope, at the root x={}, so the derivative of the root does"
        " not follow from it. Make the function continuous, or give the root a rule with"
        " tracejit.custom_vjp."
    )
    is_jump = is_flat | (abs(residual) > abs(slope) * reach)
    ops.check((~is_jump).value, TraceError, message, root.value)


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
