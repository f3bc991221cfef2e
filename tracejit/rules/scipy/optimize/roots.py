"""Roots and fixed points, by SciPy's own searches."""

from typing import Any

from scipy import optimize

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.implicit import root as implicit_root
from tracejit.rules.scipy.optimize.searches import Ending, Found, scalar, search, shaped_like
from tracejit.rules.scipy.solving import Closure, Outcome, solver
from tracejit.tracing.array import Flavour, static, wrap
from tracejit.tracing.core.refusal import refuse

_FLOOR = 1e-7


def _root(found: Found, is_fixed_point: bool = False) -> Value:
    function, like = found.function.prepared(), found.x.type
    if function.result.size != like.size:
        refuse("solves more equations than it has unknowns", "Use scipy.optimize.least_squares.")

    def imbalance(x: Value) -> Value:
        value = ops.reshape(ops.convert(function(x), float), x.shape)
        return ops.apply("subtract", value, x) if is_fixed_point else value

    residual = Closure.of(imbalance, like)
    return implicit_root("a root", found.x, found.reach, *residual, residual.inverter(), True)


@solver(optimize.fsolve)
def fsolve(function: Any, given: dict[str, Any]) -> Any:
    is_full = static(given.get("full_output", False))

    def read(result: Any) -> Ending:
        if not is_full:
            return Ending(result)
        x, details, status, message = result
        return Ending(x, status == 1, status, details["nfev"], message=message)

    found = search(function, given, shaped_like(given["x0"], flat=True), read, _FLOOR)
    x, report = _root(found), found.report
    if not is_full:
        return wrap(x)
    values = wrap(ops.reshape(found.function(x), x.shape))
    return wrap(x), Outcome(nfev=report["nfev"], fvec=values), report["status"], report["message"]


@solver(optimize.root)
def root(function: Any, given: dict[str, Any]) -> Any:
    is_flat = str(given.get("method", "hybr")).lower() in ("hybr", "lm")
    found = search(function, given, shaped_like(given["x0"], is_flat), Ending.of, _FLOOR)
    x = _root(found)
    values = ops.reshape(found.function(x), x.shape)
    return Outcome(x=wrap(x, Flavour.ARRAY), fun=wrap(values, Flavour.ARRAY), **found.report)


@solver(optimize.fixed_point)
def fixed_point(function: Any, given: dict[str, Any]) -> Any:
    found = search(function, given, shaped_like(given["x0"], flat=False), Ending, _FLOOR)
    return wrap(_root(found, is_fixed_point=True), Flavour.ARRAY)


def _read_scalar(result: Any) -> Ending:
    result = result[1] if type(result) is tuple else result
    if not hasattr(result, "root"):
        return Ending(result)
    counts = result.function_calls, result.iterations
    return Ending(result.root, result.converged, 0, *counts, result.flag)


def _scalar_outcome(x: Any, report: dict[str, Any]) -> Outcome:
    counts = {"iterations": report["nit"], "function_calls": report["nfev"]}
    return Outcome(root=x, converged=report["success"], flag=report["message"], **counts)


@solver(optimize.bisect, optimize.brenth, optimize.ridder, optimize.toms748)
def by_bracket(function: Any, given: dict[str, Any]) -> Any:
    found = search(function, given, scalar(Flavour.PYTHON), _read_scalar, _FLOOR)
    x = wrap(_root(found), Flavour.PYTHON)
    return (x, _scalar_outcome(x, found.report)) if static(given.get("full_output")) else x


@solver(optimize.root_scalar)
def root_scalar(function: Any, given: dict[str, Any]) -> Any:
    flavour = Flavour.SCALAR if given.get("bracket") is None else Flavour.PYTHON
    found = search(function, given, scalar(flavour), _read_scalar, _FLOOR)
    return _scalar_outcome(wrap(_root(found), flavour), found.report)


@solver(optimize.newton)
def newton(function: Any, given: dict[str, Any]) -> Any:
    like, is_full = shaped_like(given["x0"], flat=False), static(given.get("full_output"))
    if like.type.size > 1 and is_full:
        refuse("asks newton for the full output of several roots", "Leave it out.")
    given = {**given, "args": tuple(given.get("args", ()))}  # SciPy's unpacks any sequence
    found = search(function, given, like if like.type.shape else scalar(), _read_scalar, _FLOOR)
    x = wrap(_root(found))
    return (x, _scalar_outcome(x, found.report)) if is_full else x
