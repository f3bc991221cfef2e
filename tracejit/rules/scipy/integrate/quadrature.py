"""`quad` and its kin. SciPy's own runs on the compiled integrand. `leibniz` has the derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scipy import integrate

from tracejit import ops
from tracejit.ir import ArrayType
from tracejit.rules.scipy.integrate.adaptive import Accuracy
from tracejit.rules.scipy.integrate.leibniz import integral_of
from tracejit.rules.scipy.solving import (
    REAL,
    Closure,
    hosted,
    require_varying,
    solver,
    with_arguments,
)
from tracejit.tracing.array import Flavour, static, to_value, wrap
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.trees import Abstract

_DEFAULT_TOLERANCE = 1.49e-8


def _integrated(
    function: Any, users: Callable[[Any], Any], given: dict[str, Any]
) -> tuple[Any, Any]:
    """The integral and SciPy's estimate of its error. `given` has the limits and the options."""
    for name in ("full_output", "weight"):
        if static(given.get(name)):
            refuse(f"gives {function.__name__} `{name}`", "Leave it out.")
    is_scalar, is_complex = function is integrate.quad, static(given.get("complex_func"))

    def widened(x: Any) -> Any:
        value = to_value(users(x))
        if is_scalar and (value.size != 1 or (value.dtype.kind == "c" and not is_complex)):
            raise TypeError("quad needs a real number from its integrand")
        value = ops.convert(value, complex if is_complex or value.dtype.kind == "c" else float)
        return wrap(ops.reshape(value, ()) if is_scalar else value)

    integrand = Closure.traced(widened, Abstract(REAL, Flavour.PYTHON))
    limits = [ops.reshape(to_value(given[name], float), ()) for name in "ab"]
    require_varying(*integrand.outer, *limits)
    options = {name: x for name, x in given.items() if name not in ("a", "b", "args", "func", "f")}

    def run(real: Sequence[Any]) -> Sequence[Any]:
        return function(real[0], float(real[1]), float(real[2]), **real[3])

    bound = ArrayType((), integrand.result.dtype) if is_complex else REAL
    given_all = [integrand, *limits, options]
    value, error = hosted(function.__name__, run, given_all, [integrand.result, bound])
    relative = static(given.get("epsrel", _DEFAULT_TOLERANCE)) or _DEFAULT_TOLERANCE
    accuracy = Accuracy(relative, _steady(given.get("points")))
    value = integral_of(value, limits, integrand.prepared(), accuracy)
    return wrap(value, Flavour.PYTHON if is_scalar else None), wrap(error, Flavour.PYTHON)


def _steady(points: Any) -> tuple[float, ...]:
    """The break points that no argument moves."""
    trace = current_trace()
    values = [] if points is None else [to_value(x, float) for x in points]
    steady = [x for x in values if trace.dependence(x) is not Dependence.ARGUMENT]
    return tuple(float(trace.concrete(x)) for x in steady)


@solver(integrate.quad, integrate.quad_vec)
def quad(function: Any, given: dict[str, Any]) -> Any:
    return _integrated(function, with_arguments(next(iter(given.values())), given), given)


@solver(integrate.dblquad, integrate.tplquad)
def nested(function: Any, given: dict[str, Any]) -> Any:
    """The estimate of the error is that of the outermost integral."""
    options: dict[str, Any] = {name: given[name] for name in ("epsabs", "epsrel") if name in given}
    pairs = [("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")][: 2 + ("qfun" in given)]

    def inside(*outer: Any) -> Any:
        if len(outer) == len(pairs):
            return given["func"](*outer[::-1], *given.get("args", ())), None
        ends = [given[name] for name in pairs[len(outer)]]
        a, b = (end(*outer) if callable(end) else end for end in ends)
        limits: dict[str, Any] = {"a": a, "b": b, **options}
        return _integrated(integrate.quad, lambda x: inside(*outer, x)[0], limits)

    return inside()
