"""Minima within bounds, by SciPy's own searches.

The point is a root of the gradient, in the elements that no bound holds. The least value has no
slope in those, so its first derivative needs no Hessian.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value, build_graph, emit
from tracejit.ops.calls import Custom
from tracejit.ops.control import cond
from tracejit.ops.elementwise import Term, call
from tracejit.ops.implicit import root
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.optimize.searches import (
    Ending,
    Found,
    real_point,
    scalar,
    search,
    shaped_like,
)
from tracejit.rules.scipy.solving import Closure, Outcome, fixed, solver
from tracejit.tracing.array import Flavour, static, wrap
from tracejit.tracing.core.refusal import attempt, refuse
from tracejit.transforms.autodiff.entry import Gradients
from tracejit.transforms.autodiff.forward import instantiate
from tracejit.transforms.autodiff.implicit import at_stationary_point, is_within
from tracejit.transforms.autodiff.kinks import differentiating

_FLOOR = 1e-4
_FLAT = 1e-4  # of the slope at the start, plus one
_UNBOUNDED = -np.inf, np.inf
_LOSSES: dict[str, Callable[[Term], Term]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (call("sqrt", 1 + z) - 1),
    "huber": lambda z: where(z <= 1, z, 2 * call("sqrt", where(z <= 1, 1, z)) - 1),
    "cauchy": lambda z: call("log1p", z),
    "arctan": lambda z: call("arctan", z),
}


def _minimum(
    found: Found, objective: Callable[[Value], Value] | Closure, bounds: Any, start: Any = None
) -> tuple[Value, Value]:
    """The point and the value."""
    like = found.x.type
    plain = Closure.of(lambda x: ops.reshape(ops.convert(objective(x), float), ()), like)
    with differentiating():
        function = plain.prepared()

    def slope(x: Value) -> Value:
        inputs = [x, *function.outer]
        tape = Gradients(function.graph, inputs, [True, *[False] * len(function.outer)])
        return instantiate([x], tape.backward([ops.constant(1.0)])[:1])[0]

    try:
        gradient = attempt(lambda: Closure.of(slope, like), _raise)
    except (TypeError, TraceError):
        x = _without_derivative(found.x, function.outer)
        return x, plain(x)
    is_held, bound = _binding(found, gradient, bounds)

    def imbalance(x: Value) -> Value:
        return where(is_held, Term(x) - bound, Term(gradient(x))).value

    def on_bounds(x: Value) -> Value:
        return where(is_held, Term(differentiated_as(x, bound.value)), Term(x)).value

    residual = Closure.of(imbalance, like)
    inverter = residual.inverter()
    x = root("a minimum", found.x, found.reach, *residual, inverter, is_tested=True)
    first = gradient(ops.reshape(real_point(start), like.shape)) if start is not None else found.x
    steepest = Term(ops.reduce("maximum", abs(Term(first)).value, range(first.ndim)))
    flat = fixed(
        (_FLAT * (1 + where(steepest < np.inf, steepest, 0) * float(start is not None))).value
    )
    own = [flat, found.reach, *residual.outer]

    def holds(x: Value, flat: Value, reach: Value, *others: Value) -> Term:
        point = [fixed(y) for y in (x, *others[: len(residual.outer)])]
        left = Closure(residual.graph, point[1:])(point[0])

        def by_newton() -> list[Value]:
            return [is_within(inverter(residual.graph, point)(left, False), reach).value]

        is_flat = is_within(left, flat).value
        return Term(cond(is_flat, lambda: [ops.constant(True)], by_newton)[0])

    value = Closure.of(lambda x, *_: function(on_bounds(x)), like, *[y.type for y in own])
    return x, at_stationary_point("a minimum", value.graph, [x, *own, *value.outer], holds)


def _raise(error: TraceError) -> Any:
    raise error


def _without_derivative(x: Value, outer: Any) -> Value:
    body = build_graph(lambda x, *_: [x], [y.type for y in (x, *outer)])
    return emit(Custom(body, "the minimum of a function with no gradient", 1), x, *outer)[0]


def _binding(found: Found, gradient: Closure, bounds: Any) -> tuple[Term, Term]:
    """Which elements a bound holds, and that bound. Some searches stop just short of one."""
    x, reach = Term(found.x), Term(found.reach)
    low, high = (Term(ops.broadcast(real_point(side), found.x.shape)) for side in bounds)
    is_low = x - low <= high - x
    nearest = where(is_low, low, high)
    is_near = abs(x - nearest) <= reach
    slope = Term(gradient(fixed(where(is_near, nearest, x).value)))
    is_held = is_near & (where(is_low, slope > 0, slope < 0) | low.equals(high))
    return is_held, where(is_held, nearest, 0)


def _sides(bounds: Any) -> tuple[Any, Any]:
    """From SciPy's `Bounds`, or from a pair for each element."""
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    low, high = (
        [end if (x := pair[k]) is None else x for pair in bounds]
        for k, end in enumerate(_UNBOUNDED)
    )
    return low, high


@solver(optimize.minimize)
def minimize(function: Any, given: dict[str, Any]) -> Any:
    if given.get("constraints"):
        refuse("gives minimize constraints", "Use bounds, a penalty, or other variables.")
    bounds = _UNBOUNDED
    if given.get("bounds") is not None:
        like = real_point(given["x0"]).shape or (1,)
        bounds = _sides(given["bounds"])
        sides = [ops.reshape(ops.broadcast(real_point(x), like), (*like, 1)) for x in bounds]
        given["bounds"] = wrap(ops.concatenate(sides, 1))
    found = search(function, given, shaped_like(given["x0"], flat=True), Ending.of, _FLOOR)
    x, value = _minimum(found, found.function, bounds, given["x0"])
    return Outcome(x=wrap(x), fun=wrap(value), **found.report)


@solver(optimize.minimize_scalar)
def minimize_scalar(function: Any, given: dict[str, Any]) -> Any:
    found = search(function, given, scalar(), Ending.of, _FLOOR)
    bounds = _UNBOUNDED if given.get("bounds") is None else given["bounds"]
    x, value = _minimum(found, found.function, bounds)
    return Outcome(x=wrap(x), fun=wrap(value), **found.report)


@solver(optimize.golden, optimize.brent, optimize.fminbound, optimize.fmin)
def by_point_alone(function: Any, given: dict[str, Any]) -> Any:
    if static(given.get("full_output")) or static(given.get("retall")):
        refuse(f"asks {function.__name__} for more than the point", "Use minimize or its kin.")
    like = shaped_like(given["x0"], flat=True) if "x0" in given else scalar()
    found = search(function, given, like, Ending, _FLOOR)
    bounds = (given["x1"], given["x2"]) if "x1" in given else _UNBOUNDED
    return wrap(_minimum(found, found.function, bounds, given.get("x0"))[0])


@solver(optimize.least_squares)
def least_squares(function: Any, given: dict[str, Any]) -> Any:
    bounds = given.get("bounds", _UNBOUNDED)
    given["bounds"] = bounds = _sides(bounds) if isinstance(bounds, optimize.Bounds) else bounds
    found = search(function, given, shaped_like(given["x0"], flat=True), Ending.of, _FLOOR)
    loss = _LOSSES.get(given.get("loss", "linear"), _LOSSES["linear"])  # SciPy rejects any other
    scale = Term(real_point(given.get("f_scale", 1.0)))

    def misfits(x: Value) -> Value:
        return ops.reshape(ops.convert(found.function(x), float), (found.function.result.size,))

    def cost(x: Value) -> Value:
        scaled = Term(misfits(x)) / scale
        return (scale * scale / 2 * Term(ops.reduce("add", loss(scaled * scaled).value, [0]))).value

    x, value = _minimum(found, cost, bounds, given["x0"])
    del found.report["nit"]
    return Outcome(x=wrap(x), cost=wrap(value), fun=wrap(misfits(x), Flavour.ARRAY), **found.report)
