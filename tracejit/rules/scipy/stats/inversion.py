"""Inverts an increasing function at each element of an array: a compiled search, then a `Root`.

No derivative passes through the search. `following` alone serves for a point that was found in
another way, such as a random draw.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Graph, Value
from tracejit.ops.control import while_loop
from tracejit.ops.elementwise import Term
from tracejit.ops.implicit import Solve, root
from tracejit.ops.primitive import Values
from tracejit.rules.scipy.solving import Closure, fixed
from tracejit.rules.scipy.stats.logarithms import held
from tracejit.tracing.array import Flavour, as_array, call, to_value, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.trees import Abstract
from tracejit.transforms.autodiff.jacobians.systems import linearised
from tracejit.transforms.autodiff.zeros import settled

Residual = Callable[[Any], Any]

_MOST_STEPS = 400
_SMALL = 1e-9  # a residual after which one more of Newton's steps leaves only rounding
_RESOLUTION = 4 * np.finfo(float).eps
_TINY = np.finfo(float).tiny


def following(residual: Residual, x: Any) -> Any:
    """`x`, which moves with the values that `residual` reads so that `residual(x)` stays."""
    return _root(_closure(residual, x.shape), x)


def solved(residual: Residual, start: Any, low: Any, high: Any) -> Any:
    """The zero between `low` and `high`, which may be infinite. `start` has the result's shape."""
    function = _closure(residual, start.shape)
    bounds = [np.broadcast_to(held(x), start.shape) for x in (start, low, high)]
    return _root(function, _search(function, *bounds))


def interior(low: Any, high: Any) -> Any:
    """A point to start from."""
    low, high = as_array(low, float), as_array(high, float)
    one_sided = np.where(np.isfinite(low), low + 1, np.where(np.isfinite(high), high - 1, 0))
    return held(np.where(np.isfinite(high - low), (low + high) / 2, one_sided))


def _closure(residual: Residual, shape: tuple[int, ...]) -> Closure:
    point = Abstract(ArrayType(shape, np.dtype(float)), Flavour.ARRAY)
    return Closure.traced(lambda x: np.broadcast_to(residual(x), shape), point, float).prepared()


def _slope(graph: Graph, point: Values) -> Value:
    return linearised(graph, point, 0)(ops.broadcast(ops.constant(1.0), point[0].shape))


def _root(function: Closure, x: Any) -> Any:
    def inverter(residual: Graph, point: Values) -> Solve:
        slope = Term(settled(_slope(residual, point)))
        return lambda b, _: (Term(b) / slope).value

    graph, outer = function
    return wrap(root("a quantile", to_value(x, float), ops.constant(0.0), graph, outer, inverter))


def _search(function: Closure, start: Any, low_end: Any, high_end: Any) -> Any:
    """Newton's method, which bisects its bracket whenever a step leaves it or gains too little."""
    steady = Closure(function.graph, list(map(fixed, function.outer)))

    def advance(carries: list[Value]) -> tuple[Value, list[Value]]:
        count, x, low, high, last, is_done = map(wrap, carries)
        message = "The search for a quantile of a distribution of scipy.stats does not converge."
        require(count < _MOST_STEPS, message, TraceError)
        residual = wrap(steady(carries[1]))
        step = residual / wrap(_slope(steady.graph, [carries[1], *steady.outer]))
        low, high = np.where(residual < 0, x, low), np.where(residual > 0, x, high)
        # Towards an end of the support a tail falls as a power, so the step is in the logarithm.
        end = np.where(residual > 0, low_end, high_end)
        is_long = np.isfinite(end) & (abs(step) > abs(x - end) / 4)
        newton = np.where(is_long, end + (x - end) * np.exp(step / (end - x)), x - step)
        is_good = (newton > low) & (newton < high) & (abs(residual) < 0.9 * last)
        is_near = (abs(residual) < _SMALL) | (abs(step) < _RESOLUTION * abs(x))
        moved = np.where(is_good, newton, np.where(is_near, x, _between(low, high)))
        is_lost = np.isnan(residual)
        moved = np.where(is_done, x, np.where(is_lost, np.nan, moved))
        is_done = is_done | is_near | is_lost | ~((moved > low) & (moved < high))
        state = count + 1, moved, low, high, np.where(is_good, abs(residual), np.inf), is_done
        return (~is_done.all()).value, list(map(to_value, state))

    last, is_done = call(np.full, start.shape, np.inf), call(np.zeros, start.shape, bool)
    state = [to_value(x) for x in (0, start, low_end, high_end, last, is_done)]
    return wrap(while_loop(to_value(True), advance, state)[1])


def _between(low: Any, high: Any) -> Any:
    """Halves the orders of magnitude between the two, or else the distance."""
    near, far = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
    side = np.where(high > -low, 1.0, -1.0)
    outer = np.minimum(np.maximum(2 * near + 1, near**1.5), np.finfo(float).max)
    inner = np.where(near == 0, far * np.clip(np.sqrt(far), _TINY, 0.5), np.sqrt(near) * far**0.5)
    wide = side * np.where(far == np.inf, outer, inner)
    return np.where(far > 4 * near, wide, low / 2 + high / 2)
