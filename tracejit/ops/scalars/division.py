"""Quotients and remainders. An integer divided by zero gives zero, as in NumPy."""

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import scale, unchanged, where
from tracejit.ops.scalars.formulas import iterate


def _evaluate_truncated(x: Array, y: Array) -> Array:
    return np.floor_divide(x - np.fmod(x, y), y)


def _opposes(left: Term, y: Term) -> Term:
    """Whether truncation left a remainder of the other sign than the divisor's."""
    return left.differs(0) & ((left < 0) ^ (y < 0))


def _remainder(x: Term, y: Term) -> Term:
    left = call("fmod", x, y)
    result = where(_opposes(left, y), left + y, left)
    return call("copysign", result, y) if x.dtype.kind == "f" else result


def _floor_divide(x: Term, y: Term) -> Term:
    left = call("fmod", x, y)
    borrow = _opposes(left, y).astype(x.dtype)
    if x.dtype.kind != "f":
        return call("truncate_divide", x, y) - borrow
    # NumPy's steps. `floor(x / y)` would be one too many where the quotient rounds up.
    nearly = (x - left) / y - borrow
    below = call("floor", nearly)
    whole = where(nearly - below > 0.5, below + 1, below)
    return where(y.equals(0), x / y, call("copysign", whole, x / y))


def _greatest_common_divisor(x: Term, y: Term) -> Term:
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    divisor, _ = iterate(
        lambda a, b: b.differs(0),
        lambda a, b: (b, call("fmod", a, b)),
        abs(x).astype(unsigned),
        abs(y).astype(unsigned),
    )
    return divisor.astype(x.dtype)


def _least_common_multiple(x: Term, y: Term) -> Term:
    a, b = (abs(each).astype(f"u{x.dtype.itemsize}") for each in (x, y))
    return (call("truncate_divide", a, call("gcd", a, b)) * b).astype(x.dtype)


define("truncate_divide", 2, "iu", evaluate=_evaluate_truncated, cost=30)
define(
    "fmod",
    2,
    "iuf",
    unchanged,
    lambda t, x, y, out: scale(t, call("rint", (out - x) / y)),
    cost=30,
)
define("floor_divide", 2, "iuf", expansion=_floor_divide, cost=50)
define(
    "remainder",
    2,
    "iuf",
    unchanged,
    lambda t, x, y, out: scale(t, -call("floor_divide", x, y)),
    expansion=_remainder,
    cost=36,
)
define("gcd", 2, "iu", routine=_greatest_common_divisor, cost=500)
define("lcm", 2, "iu", expansion=_least_common_multiple, cost=530)
