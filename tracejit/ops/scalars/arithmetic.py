"""Arithmetic, selection and extremes."""

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.shapes import broadcast, broadcast_shapes


def scale(t: Term, factor: Term | complex) -> Term:
    """A tangent or cotangent times a partial derivative.

    Only a structural zero beats an infinite or NaN factor: see `transforms.autodiff.zeros`.
    """
    return t * factor


def where(condition: Term, x: Term | complex, y: Term | complex) -> Term:
    return call("where", condition, x, y)


def unchanged(t: Term, *_: Term) -> Term:
    return t


def negated(t: Term, *_: Term) -> Term:
    return -t


def scale_both(x: Term, y: Term) -> Term:
    """A product that is zero where either factor is."""
    return call("scale_both", x, y)


def _held(condition: Term, x: Term) -> Term:
    return Term(broadcast(x.value, broadcast_shapes(condition.value.shape, x.value.shape)))


def _share(t: Term, wins: Term, tied: Term) -> Term:
    return where(wins, t, where(tied, 0.5 * t, 0))


def _is_only_number(x: Term, y: Term) -> Term:
    return call("isnan", y) & x.equals(x)


def _reciprocal(x: Term) -> Term:
    return 1 / x if x.dtype.kind == "f" else (1 / x.astype(np.float64)).astype(x.dtype)


define("add", 2, "biufc", unchanged, unchanged)
define("subtract", 2, "iufc", unchanged, negated)
define("negative", 1, "iufc", negated)
define("positive", 1, "iufc", unchanged, expansion=unchanged, cost=0)
define("multiply", 2, "biufc", lambda t, x, y, out: scale(t, y), lambda t, x, y, out: scale(t, x))
define("square", 1, "iufc", lambda t, x, out: scale(t, x + x), expansion=lambda x: x * x)
define(
    "divide",
    2,
    "fc",
    lambda t, x, y, out: scale(t, 1 / y),
    lambda t, x, y, out: -scale(scale(t, 1 / y), out),  # out / y alone may leave the range
    cost=8,
)
define(
    "reciprocal",
    1,
    "iufc",
    lambda t, x, out: -scale(scale(t, out), out),
    expansion=_reciprocal,
    cost=8,
)
# Rounded once where the machine can do so, and twice elsewhere.
define(
    "fma",
    3,
    "fc",
    lambda t, x, y, z, out: scale(t, y),
    lambda t, x, y, z, out: scale(t, x),
    unchanged,
    evaluate=lambda x, y, z: x * y + z,
)
# With `where` in its place, derivatives of the next order would vanish wherever a factor does.
define(
    "scale_both",
    2,
    "fc",
    lambda t, x, y, out: scale_both(t, y),
    lambda t, x, y, out: scale_both(t, x),
    evaluate=lambda x, y: np.where((x == 0) | (y == 0), y.dtype.type(0), x * y),
    expansion=lambda x, y: where(x.equals(0) | y.equals(0), 0, x * y),
    cost=3,
)
define("stop_gradient", 1, "biufc", evaluate=lambda x: x, expansion=unchanged, cost=0)
# The second operand, with no derivative where the condition holds.
define(
    "held",
    2,
    "fc",
    None,
    lambda t, condition, x, out: where(condition, 0, t),
    evaluate=lambda condition, x: np.broadcast_arrays(condition, x)[1],
    expansion=_held,
    conditions=1,
    cost=0,
)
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
    "biufc",
    lambda t, x, y, out: _share(t, x > y, x.equals(y)),
    lambda t, x, y, out: _share(t, y > x, x.equals(y)),
    cost=2,
)
define(
    "minimum",
    2,
    "biufc",
    lambda t, x, y, out: _share(t, x < y, x.equals(y)),
    lambda t, x, y, out: _share(t, y < x, x.equals(y)),
    cost=2,
)
define(
    "fmax",
    2,
    "biuf",
    lambda t, x, y, out: _share(t, (x > y) | _is_only_number(x, y), x.equals(y)),
    lambda t, x, y, out: _share(t, (y > x) | _is_only_number(y, x), x.equals(y)),
    expansion=lambda x, y: where((x > y) | call("isnan", y), x, y),
    cost=3,
)
define(
    "fmin",
    2,
    "biuf",
    lambda t, x, y, out: _share(t, (x < y) | _is_only_number(x, y), x.equals(y)),
    lambda t, x, y, out: _share(t, (y < x) | _is_only_number(y, x), x.equals(y)),
    expansion=lambda x, y: where((x < y) | call("isnan", y), x, y),
    cost=3,
)
define(
    "clip",
    3,
    "biuf",
    lambda t, x, low, high, out: where((low <= x) & (x <= high), t, 0),
    lambda t, x, low, high, out: where((x < low) & (low <= high), t, 0),
    lambda t, x, low, high, out: where((x > high) | (low > high), t, 0),
    expansion=lambda x, low, high: call("minimum", high, call("maximum", low, x)),
    cost=4,
)
