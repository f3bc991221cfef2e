"""`odeint` and `solve_ivp`. Their results agree with SciPy's within the tolerances asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.sorting import argsort
from tracejit.rules.scipy.integrate.equations import Ode
from tracejit.rules.scipy.integrate.methods import (
    EXPLICIT,
)
from tracejit.rules.scipy.integrate.solution import Solution
from tracejit.rules.scipy.integrate.stepping import Tolerances
from tracejit.tracing.array import ArrayTracer, as_array, rule, static, to_value, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

_STIFF = ("Radau", "BDF", "LSODA")
_ABOUT_THE_JACOBIAN = {"jac", "jac_sparsity", "lband", "uband"}
_ODEINT_TOLERANCE = 1.49012e-8
_FINEST = 100 * np.finfo(float).eps


@rule(scipy.integrate.odeint)
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: Any = False,
) -> Any:
    """The Jacobian, the orders, `mxstep` and the messages concern SciPy's own method."""
    if static(full_output) or tcrit is not None:
        refuse("passes full_output or tcrit to odeint", "Leave them out.")
    if not isinstance(args, tuple):
        raise ValueError("Extra arguments must be in a tuple.")
    y: Any = as_array(y0, float)
    times: Any = as_array(t, float)
    if y.ndim > 1 or times.ndim > 1:
        raise ValueError("Initial condition y0 and output times t must be one-dimensional.")
    y, times = np.reshape(y, -1), np.reshape(times, -1)
    steps = times[1:] - times[:-1]
    require(
        np.all(steps >= 0) | np.all(steps <= 0),
        "The values in t must be monotonically increasing or monotonically decreasing; "
        "repeated values are allowed.",
    )
    if len(times) < 2:
        return np.concatenate([y[None]])[: len(times)]
    tolerances = [_ODEINT_TOLERANCE if x is None else x for x in (rtol, atol)]
    longest = as_array(hmax, float)
    limits = _limits(y, *tolerances, h0, hmin, np.where(longest == 0, np.inf, longest))
    rate = (lambda t, y: func(t, y, *args)) if static(tfirst) else lambda t, y: func(y, t, *args)
    ode = Ode("odeint", "LSODA", rate, y, limits)
    return np.concatenate([y[None], ode.whole(times)])


@rule(scipy.integrate.solve_ivp)
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    min_step: Any = 0.0,
    **options: Any,
) -> Solution:
    name = getattr(method, "__name__", method)
    if name not in (*EXPLICIT, *_STIFF):
        if isinstance(method, str):
            raise ValueError(f"`method` must be one of {[*EXPLICIT, *_STIFF]}.")
        refuse(f"asks solve_ivp for the method {name}", "Use one of SciPy's own.")
    for option in options.keys() - _ABOUT_THE_JACOBIAN:
        refuse(f"passes {option} to solve_ivp", "Leave it out.")
    y = as_array(y0)
    y, span = as_array(y, complex if y.dtype.kind == "c" else float), as_array(t_span, float)
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    require(np.all(np.isfinite(y)), "All components of the initial state `y0` must be finite.")
    require(as_array(max_step) > 0, "`max_step` must be positive.")
    start, end = span
    steps = 0.0 if first_step is None else first_step, min_step * (name == "LSODA"), max_step
    extra, columns = () if args is None else tuple(args), static(vectorized)
    tests = [] if events is None else [events] if callable(events) else list(events)

    def rate(t: Any, y: Any) -> Any:
        return fun(t, y[:, None] if columns else y, *extra)

    def gaps(t: Any, y: Any) -> Value:
        found = [ops.reshape(to_value(test(t, y, *extra), float), (1,)) for test in tests]
        return ops.concatenate(found, 0)

    ode = Ode("solve_ivp", name, rate, y, _limits(y, rtol, atol, *steps), gaps if tests else None)

    def at_any_times(t: Any) -> Any:
        times = np.reshape(as_array(t, float), -1)
        order = argsort(to_value(np.where(end < start, -times, times)))
        states = ode.whole(np.concatenate([span[:1], times[wrap(order)]]))
        return states.T[:, wrap(argsort(order))].reshape(len(y), *as_array(t).shape)

    times = None if t_eval is None else _checked_times(t_eval, start, end)
    whole = span if times is None else np.concatenate([span[:1], as_array(times, float), span[1:]])
    watched = ode.events(tests)
    solved = ode.solved(whole, watched)
    first, last = (to_value(start), y.value), ode.ending(solved, to_value(end), watched)
    solution = Solution(solved, first, last, times, at_any_times if static(dense_output) else None)
    if watched:
        solution.add_events(watched.limits, lambda *at: ode.at_event(watched, *at))
    return solution


def _checked_times(t_eval: Any, start: Any, end: Any) -> Any:
    times: Any = as_array(t_eval)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    within = (times >= np.minimum(start, end)) & (times <= np.maximum(start, end))
    require(np.all(within), "Values in `t_eval` are not within `t_span`.")
    in_order = ((times[1:] - times[:-1]) * (end - start) > 0) | (start == end)
    require(np.all(in_order), "Values in `t_eval` are not properly sorted.")
    return np.copy(times)


def _limits(y: ArrayTracer, rtol: Any, atol: Any, *steps: Any) -> Tolerances:
    relative, absolute = as_array(rtol, float), as_array(atol, float)
    if {relative.shape, absolute.shape} - {(), y.shape}:
        raise ValueError("`rtol` and `atol` must be numbers, or have the shape of `y0`.")
    require(np.all(absolute >= 0), "`atol` must be positive.")
    return Tolerances(
        *[to_value(x, float) for x in (np.maximum(relative, _FINEST), absolute, *steps)]
    )
