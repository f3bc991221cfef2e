"""Circular functions, their inverses and units of angle."""

import math

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.slopes import along, times_i


def _other_leg(x: Term) -> Term:
    """sqrt(1 - x**2), without cancellation near 1."""
    return call("sqrt", (1 - x) * (1 + x))


def _over_squared_radius(leg: Term, other: Term, radius: Term) -> Term:
    """The square of the radius is never formed, since it may leave the range. Zero at zero."""
    return where(radius.equals(0), 0, call("leg_share", leg, other, radius) / radius)


def _tan_partial(t: Term, x: Term, out: Term) -> Term:
    return scale(t, 1 + out * out if x.dtype.kind == "f" else call("tanh_slope", times_i(x)))


def _define_unit(name: str, numerator: float, denominator: float) -> None:
    def converted(x: Term, *_: Term) -> Term:
        return x * (x.dtype.type(numerator) / x.dtype.type(denominator))

    define(name, 1, "f", converted, expansion=converted)


define("sin", 1, "fc", lambda t, x, out: scale(t, call("cos", x)), cost=24)
define("cos", 1, "fc", lambda t, x, out: scale(t, -call("sin", x)), cost=24)
define("tan", 1, "fc", _tan_partial, cost=40)
define(
    "arctan2",
    2,
    "f",
    lambda t, y, x, out: scale(t, _over_squared_radius(x, y, call("hypot", y, x))),
    lambda t, y, x, out: scale(t, -_over_squared_radius(y, x, call("hypot", y, x))),
    cost=45,
)
define(
    "arctan",
    1,
    "fc",
    along("arctan"),
    expansion=lambda x: call("arctan2", x, 1),
    cost=45,
)
define(
    "arcsin",
    1,
    "fc",
    along("arcsin"),
    expansion=lambda x: call("arctan2", x, _other_leg(x)),
    cost=58,
)
define(
    "arccos",
    1,
    "fc",
    lambda t, x, out: scale(t, -call("arcsin_slope", x)),
    expansion=lambda x: call("arctan2", _other_leg(x), x),
    cost=58,
)
_define_unit("deg2rad", math.pi, 180)
_define_unit("radians", math.pi, 180)
_define_unit("rad2deg", 180, math.pi)
_define_unit("degrees", 180, math.pi)
