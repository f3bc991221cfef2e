"""The `math` module and `round`, on traced numbers: Python floats out, with Python's errors."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.linalg.lengths import with_curvature
from tracejit.ops.shapes import uniform_value
from tracejit.tracing.array import call, rule, static, to_number, to_value
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.numbers import FLOAT, real_power, require_no_overflow
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.array.tracer import NumberTracer, ScalarTracer, Tracer
from tracejit.tracing.array.unions import widened


def math_rule(*functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """Like `rule`, but a call on plain numbers stays Python's own."""

    def register(composite: Rule) -> Rule:
        for function in functions:
            rule(function)(functools.partial(_dispatch, function, composite))
        return composite

    return register


def _dispatch(function: Rule, composite: Rule, *args: Any, **kwargs: Any) -> Any:
    traced = any(isinstance(x, Tracer) for x in (*args, *kwargs.values()))
    return (composite if traced else function)(*args, **kwargs)


def as_float(x: Any) -> Any:
    if not isinstance(x, Tracer):
        return ScalarTracer(to_value(math.ldexp(x, 0), FLOAT))
    x = widened(x)
    if x.ndim or x.dtype.kind == "c":
        math.fabs(x.example())  # raises or warns as it would on the real thing
    return ScalarTracer(ops.convert(ops.reshape(x.value, ()), FLOAT))


def _require_domain(outside: Tracer) -> None:
    require(~outside, "math domain error")


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


# For each function: its scalar function, where it is undefined, and whether it can overflow.
_FUNCTIONS: dict[str, tuple[str, Rule | None, bool]] = {
    "acos": ("arccos", lambda x: abs(x) > 1, False),
    "acosh": ("arccosh", lambda x: x < 1, False),
    "asin": ("arcsin", lambda x: abs(x) > 1, False),
    "asinh": ("arcsinh", None, False),
    "atan": ("arctan", None, False),
    "atan2": ("arctan2", None, False),
    "atanh": ("arctanh", lambda x: abs(x) >= 1, False),
    "cbrt": ("cbrt", None, False),
    "copysign": ("copysign", None, False),
    "cos": ("cos", np.isinf, False),
    "cosh": ("cosh", None, True),
    "degrees": ("degrees", None, False),
    "erf": ("erf", None, False),
    "erfc": ("erfc", None, False),
    "exp": ("exp", None, True),
    "exp2": ("exp2", None, True),
    "expm1": ("expm1", None, True),
    "fabs": ("absolute", None, False),
    "fmod": ("fmod", lambda x, y: (np.isinf(x) | (y == 0)) & (x == x) & (y == y), False),
    "gamma": ("gamma", _is_pole, True),
    "isfinite": ("isfinite", None, False),
    "isinf": ("isinf", None, False),
    "isnan": ("isnan", None, False),
    "ldexp": ("ldexp", None, True),
    "log10": ("log10", lambda x: x <= 0, False),
    "log1p": ("log1p", lambda x: x <= -1, False),
    "log2": ("log2", lambda x: x <= 0, False),
    "radians": ("radians", None, False),
    "sin": ("sin", np.isinf, False),
    "sinh": ("sinh", None, True),
    "sqrt": ("sqrt", lambda x: x < 0, False),
    "tan": ("tan", np.isinf, False),
    "tanh": ("tanh", None, False),
}


def _evaluate(name: str, undefined: Rule | None, overflows: bool, *args: Any) -> NumberTracer:
    operands = [as_float(x) for x in args]
    values = [x.value for x in operands]
    if undefined:
        _require_domain(undefined(*operands))
    result = ops.apply(name, *values)
    if overflows:
        require_no_overflow(result, values, "math range error")
    return NumberTracer(result)


for _name, _entry in _FUNCTIONS.items():
    math_rule(getattr(math, _name))(functools.partial(_evaluate, *_entry))


@math_rule(math.log)
def log(x: Any, base: Any = None, /) -> Any:
    result = _evaluate("log", lambda x: x <= 0, False, x) if isinstance(x, Tracer) else math.log(x)
    return result if base is None else result / log(base)


@math_rule(math.lgamma)
def lgamma(x: Any, /) -> NumberTracer:
    x = as_float(x)
    x = call(np.where, x == -np.inf, np.inf, x)
    return _evaluate("gammaln", _is_pole, True, x)


@math_rule(math.pow)
def power(x: Any, y: Any, /) -> NumberTracer:
    x, y = as_float(x), as_float(y)
    undefined = ((x < 0) & (y > np.floor(y))) | ((x == 0) & (y < 0))
    _require_domain(undefined & np.isfinite(x) & np.isfinite(y))
    result = real_power(x.value, y.value)
    require_no_overflow(result, [x.value, y.value], "math range error")
    return NumberTracer(with_curvature(result, x.value) if uniform_value(y.value) == 2 else result)


@math_rule(math.hypot)
def hypot(*coordinates: Any) -> NumberTracer:
    first, *others = map(as_float, coordinates)
    return NumberTracer(functools.reduce(np.hypot, others, first if others else abs(first)).value)


@rule(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return call(math.hypot, *[as_float(a) - as_float(b) for a, b in zip(p, q, strict=True)])


@rule(math.fsum)
def fsum(terms: Any, /) -> Any:
    """Carries the rounding error of each addition, which is as good as twice the precision."""
    terms = list(terms)
    if not any(isinstance(x, Tracer) for x in terms):
        return math.fsum(terms)
    total = lost = as_float(0)
    for term in map(as_float, terms):
        before, total = total, total + term
        added = total - before
        lost = lost + ((before - (total - added)) + (term - added))
    return NumberTracer(call(np.where, np.isfinite(total), total + lost, total).value)


@rule(math.prod)
def prod(factors: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(operator.mul, factors, start)


@math_rule(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> NumberTracer:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = as_float(a), as_float(b)
    near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return NumberTracer(((a == b) | (near & np.isfinite(a) & np.isfinite(b))).value)


@math_rule(math.remainder)
def remainder(x: Any, y: Any, /) -> NumberTracer:
    """Exact, as `fmod` is. A tie goes to the even multiple of `y`."""
    x, size = as_float(x), abs(as_float(y))
    _require_domain((np.isinf(x) | (size == 0)) & (x == x) & (size == size))
    rest = np.fmod(x, size)
    is_odd = abs(np.fmod(x, 2 * size)) >= size
    is_past = (abs(rest) > size - abs(rest)) | ((abs(rest) == size - abs(rest)) & is_odd)
    return NumberTracer(np.where(is_past, rest - np.copysign(size, x), rest).value)


@math_rule(math.modf)
def modf(x: Any, /) -> tuple[NumberTracer, ...]:
    return tuple(NumberTracer(part.value) for part in call(np.modf, as_float(x)))


def _whole(rounding: np.ufunc, x: Any) -> Any:
    x = widened(x)
    return to_number(x if x.dtype.kind in "biu" else rounding(as_float(x)), int)


for _function, _rounding in ((math.floor, np.floor), (math.ceil, np.ceil), (math.trunc, np.trunc)):
    math_rule(_function)(functools.partial(_whole, _rounding))


@rule(float.__round__)
def _round(x: Any, ndigits: Any = None) -> Any:
    if type(x) is ScalarTracer and x.dtype.kind == "b":
        round(x.example())  # raises NumPy's own error
    if ndigits is None:
        return _whole(np.rint, x)
    if type(x) is ScalarTracer:
        return call(np.round, x, ndigits)
    # Python rounds the exact decimal expansion, which arithmetic on floats does not reproduce.
    return round(x.concrete(), static(ndigits))


def _on_integers(function: Rule, *args: Any) -> Any:
    return function(*[x if x is None else operator.index(x) for x in args])


for _counting in (math.comb, math.factorial, math.gcd, math.isqrt, math.lcm, math.perm):
    rule(_counting)(functools.partial(_on_integers, _counting))
