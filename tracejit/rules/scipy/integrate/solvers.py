"""`odeint` and `solve_ivp`. Their results agree with SciPy's within the tolerances asked for."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import scipy.integrate

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.sorting import argsort
from tracejit.rules.scipy.integrate.runge_kutta import Method, Tolerances, solve
from tracejit.tracing.array import ArrayTracer, Flavour, as_array, rule, static, to_value, wrap
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.layout import unknown_strides
from tracejit.tracing.control.subgraphs import trace_subgraph
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.trees import Abstract

_EXPLICIT = {name: getattr(scipy.integrate, name) for name in ("RK23", "RK45", "DOP853")}
_STIFF = ("Radau", "BDF", "LSODA")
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
    """The Jacobian, the orders, `mxstep` and the messages concern LSODA alone, and are not used."""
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
    return np.concatenate([y[None], _states("odeint", "DOP853", rate, y, times, limits)])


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
    **stiff_options: Any,
) -> "Solution":
    name = getattr(method, "__name__", method)
    if name not in _EXPLICIT:
        if isinstance(method, str) and name not in _STIFF:
            raise ValueError(f"`method` must be one of {[*_EXPLICIT, *_STIFF]}.")
        refuse(
            f"asks solve_ivp for the method {name}, which tracejit does not have",
            "Use RK45, RK23 or DOP853 if the problem is not stiff, or give the solve a "
            "tracejit.custom_vjp rule.",
        )
    if events is not None or stiff_options:
        refuse(f"passes {next(iter(stiff_options), 'events')} to solve_ivp", "Leave it out.")
    y = as_array(y0)
    y, span = as_array(y, complex if y.dtype.kind == "c" else float), as_array(t_span, float)
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    require(np.all(np.isfinite(y)), "All components of the initial state `y0` must be finite.")
    require(as_array(max_step) > 0, "`max_step` must be positive.")
    start, end = span
    limits = _limits(y, rtol, atol, 0.0 if first_step is None else first_step, 0.0, max_step)
    extra, columns = () if args is None else tuple(args), static(vectorized)

    def rate(t: Any, y: Any) -> Any:
        return fun(t, y[:, None] if columns else y, *extra)

    def states(times: Any) -> Any:
        return _states("solve_ivp", name, rate, y, np.concatenate([span[:1], times]), limits).T

    def at_any_times(t: Any) -> Any:
        times = np.reshape(as_array(t, float), -1)
        order = argsort(to_value(np.where(end < start, -times, times)))
        return states(times[wrap(order)])[:, wrap(argsort(order))].reshape(
            len(y), *as_array(t).shape
        )

    dense = at_any_times if static(dense_output) else None
    if t_eval is None:
        both = np.concatenate([y[:, None], states(span[1:])], axis=1)
        return Solution(Ends(span), Ends(both), dense)
    times = as_array(t_eval)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    within = (times >= np.minimum(start, end)) & (times <= np.maximum(start, end))
    require(np.all(within), "Values in `t_eval` are not within `t_span`.")
    in_order = ((times[1:] - times[:-1]) * (end - start) > 0) | (start == end)
    require(np.all(in_order), "Values in `t_eval` are not properly sorted.")
    # SciPy's is in Fortran order only if one of its own steps holds two of the times.
    found = ArrayTracer(states(as_array(times, float)).value, unknown_strides(2))
    return Solution(np.copy(times), found, dense)


class Solution:
    """What `solve_ivp` gives. A solve that fails raises, so each of these has succeeded."""

    success, status, t_events, y_events = True, 0, None, None
    message = "The solver successfully reached the end of the integration interval."

    def __init__(self, t: Any, y: Any, sol: Callable[[Any], Any] | None) -> None:
        self.t, self.y, self.sol = t, y, sol

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("nfev", "njev", "nlu"):
            refuse(f"reads {name}, which would differ from SciPy's", "Do without it.")
        raise AttributeError(name)


class Ends:
    """An array with a last axis of the solver's own steps, of which only the ends are defined."""

    def __init__(self, ends: Any) -> None:
        self._ends = ends

    def __getitem__(self, key: Any) -> Any:
        key = static(key if isinstance(key, tuple) else (key,))
        if len(key) < self._ends.ndim and isinstance(key[0], int | slice):
            return Ends(self._ends[key])
        if not isinstance(key[-1], int) or key[-1] not in (0, -1) or len(key) != self._ends.ndim:
            self._refuse()
        return self._ends[key]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "reads a solution at the steps that solve_ivp chose, which would differ from SciPy's",
            "Pass t_eval, or read only the last step, as in `solution.y[:, -1]`.",
        )

    __getattr__ = __array__ = __array_function__ = __array_ufunc__ = __len__ = __iter__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse


def _limits(y: ArrayTracer, rtol: Any, atol: Any, *steps: Any) -> Tolerances:
    relative, absolute = as_array(rtol, float), as_array(atol, float)
    if {relative.shape, absolute.shape} - {(), y.shape}:
        raise ValueError("`rtol` and `atol` must be numbers, or have the shape of `y0`.")
    require(np.all(absolute >= 0), "`atol` must be positive.")
    return Tolerances(
        *[to_value(x, float) for x in (np.maximum(relative, _FINEST), absolute, *steps)]
    )


def _states(
    name: str, method: str, rate: Callable[..., Any], y: Any, times: Any, limits: Tolerances
) -> Any:
    def flat_rate(t: Any, state: Any) -> Any:
        found = to_value(rate(t, state), y.dtype)
        if found.size != y.size:
            raise (RuntimeError if name == "odeint" else ValueError)(
                f"The size of the array returned by func ({found.size}) does not match "
                f"the size of y0 ({y.size})."
            )
        return wrap(ops.reshape(found, y.shape))

    start: Value = to_value(y)
    time = Abstract(ArrayType((), np.dtype(float)), Flavour.PYTHON)
    traced = trace_subgraph(flat_rate, (time, Abstract(start.type)))
    tableau = Method.of(_EXPLICIT[method])
    return wrap(solve(name, tableau, traced.graph, traced.captured, start, to_value(times), limits))
