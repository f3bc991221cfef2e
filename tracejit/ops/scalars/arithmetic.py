"""Arithmetic, comparison, selection and bit operations."""

from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import BOOL, Array


def scale(t: Term, factor: Term | complex) -> Term:
    """A tangent or cotangent times a partial derivative: zero where `t` is, whatever the factor."""
    return call("scale", t, factor)


def where(condition: Term, x: Term | complex, y: Term | complex) -> Term:
    return call("where", condition, x, y)


def predicate(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return BOOL


def _unchanged(t: Term, *_: Term) -> Term:
    return t


def _negated(t: Term, *_: Term) -> Term:
    return -t


def _evaluate_scale(t: Array, factor: Array) -> Array:
    return np.where(t == 0, t.dtype.type(0), t * factor)


def _share(t: Term, wins: Term, tied: Term) -> Term:
    return where(wins, t, where(tied, 0.5 * t, 0))


define("add", 2, "iufc", _unchanged, _unchanged)
define("subtract", 2, "iufc", _unchanged, _negated)
define("negative", 1, "iufc", _negated)
define("multiply", 2, "iufc", lambda t, x, y, out: scale(t, y), lambda t, x, y, out: scale(t, x))
define(
    "divide",
    2,
    "fc",
    lambda t, x, y, out: scale(t, 1 / y),
    lambda t, x, y, out: scale(t, out * -(1 / y)),
    cost=8,
)
define(
    "scale",
    2,
    "fc",
    lambda t, x, y, out: scale(t, y),
    lambda t, x, y, out: where(x.equals(0), 0, scale(t, x)),
    evaluate=_evaluate_scale,
)
define("stop_gradient", 1, "biufc", evaluate=lambda x: x, expansion=lambda x: x, cost=0)
define(
    "where",
    3,
    "biufc",
    None,
    lambda t, condition, x, y, out: where(condition, t, 0),
    lambda t, condition, x, y, out: where(condition, 0, t),
    conditions=1,
)
define(
    "maximum",
    2,
    "biuf",
    lambda t, x, y, out: _share(t, x > y, x.equals(y)),
    lambda t, x, y, out: _share(t, y > x, x.equals(y)),
    cost=2,
)
define(
    "minimum",
    2,
    "biuf",
    lambda t, x, y, out: _share(t, x < y, x.equals(y)),
    lambda t, x, y, out: _share(t, y < x, x.equals(y)),
    cost=2,
)

define("equal", 2, "biufc", result=predicate)
define("not_equal", 2, "biufc", result=predicate)
define("less", 2, "biuf", result=predicate)
define("less_equal", 2, "biuf", result=predicate)

define("bitwise_and", 2, "biu")
define("bitwise_or", 2, "biu")
define("bitwise_xor", 2, "biu")
define("invert", 1, "biu")
