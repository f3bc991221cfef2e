"""Exponentials, logarithms, and the logistic and hyperbolic functions made from them."""

import math

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import negated, scale, unchanged, where
from tracejit.ops.scalars.slopes import along
from tracejit.ops.shapes import uniform_value

LN2, LN10 = math.log(2), math.log(10)
_HUGE = 2.0**60  # adding one to this changes nothing, and its square is a finite float32
_SHIFT = 32  # taken from an exponent that is near overflow


def _gap(x: Term, y: Term) -> Term:
    known = [uniform_value(each.value) for each in (x, y)]
    if any(number is not None and np.isfinite(number) for number in known):
        return x - y
    return where(x.equals(y), 0, x - y)


def _decay(x: Term) -> Term:
    """The one exponential behind `logaddexp`, `expit` and their derivatives."""
    return call("exp", call("copysign", x, -1))


def _logistic(x: Term, above_half: Term) -> Term:
    decay = _decay(x)
    share = 1 / (1 + decay)
    return where(above_half, share, decay * share)


def _evaluate_expit(x: Array) -> Array:
    decay = np.exp(-np.abs(x))
    return np.where(x > 0, 1, decay) / (1 + decay)


def _log_add_exp(x: Term, y: Term) -> Term:
    # A NaN in either operand arrives through the logarithm, so a plain choice will do.
    return where(x > y, x, y) + call("log1p", _decay(call("gap", x, y)))


def _log_add_exp2(x: Term, y: Term) -> Term:
    decay = call("exp2", -abs(call("gap", x, y)))
    return where(x > y, x, y) + call("log1p", decay) * (1 / LN2)


def _near_overflow(x: Term) -> tuple[Term, Term]:
    """Where exp(|x|) is huge, and |x| lowered there so that half of it can still be formed."""
    large = abs(x) > 80
    return large, where(large, abs(x) - _SHIFT, abs(x))


def _sinh(x: Term) -> Term:
    large, argument = _near_overflow(x)
    rise = call("expm1", argument)
    size = where(large, rise * (math.exp(_SHIFT) / 2), 0.5 * (rise + rise / (rise + 1)))
    return call("copysign", size, x)


def _cosh(x: Term) -> Term:
    large, argument = _near_overflow(x)
    growth = call("exp", argument)
    return where(large, growth * (math.exp(_SHIFT) / 2), 0.5 * growth + 0.5 / growth)


def _arcsinh(x: Term) -> Term:
    size, square = abs(x), x * x
    excess = where(size > _HUGE, size, size + square / (1 + call("sqrt", 1 + square)))
    return call("copysign", call("log1p", excess) + where(size > _HUGE, LN2, x.like(0)), x)


def _arccosh(x: Term) -> Term:
    above = x - 1
    excess = where(x > _HUGE, x, above + call("sqrt", above * (x + 1)))
    return call("log1p", excess) + where(x > _HUGE, LN2, where(x < 1, np.nan, x.like(0)))


def _arctanh(x: Term) -> Term:
    size = abs(x)
    return call("copysign", 0.5 * call("log1p", (size + size) / (1 - size)), x)


define("exp", 1, "fc", lambda t, x, out: scale(t, out), cost=14)
define("exp2", 1, "fc", lambda t, x, out: scale(t, out * LN2), cost=14)
define("expm1", 1, "fc", lambda t, x, out: scale(t, call("exp", x)), cost=20)
define("log", 1, "fc", lambda t, x, out: scale(t, 1 / x), cost=20)
define("log2", 1, "fc", lambda t, x, out: scale(t, (1 / LN2) / x), cost=24)
define("log10", 1, "fc", lambda t, x, out: scale(t, (1 / LN10) / x), cost=40)
define("log1p", 1, "fc", lambda t, x, out: scale(t, 1 / (1 + x)), cost=24)

# A difference that is zero for equal infinities too.
define(
    "gap",
    2,
    "f",
    unchanged,
    negated,
    evaluate=lambda x, y: np.where(x == y, 0, x - y),
    expansion=_gap,
)
# The logarithm of a weight. At -inf it stands still, though a temperature would move it infinitely
# fast. Its cotangent there is zero already, so a first derivative in reverse mode costs nothing.
define(
    "log_weight",
    1,
    "f",
    lambda t, x, out: where(x.equals(-np.inf), 0, t),
    adjoints=[lambda t, x, out: call("held", x.equals(-np.inf), t)],
    evaluate=lambda x: x,
    expansion=unchanged,
    cost=0,
)
define(
    "expit",
    1,
    "f",
    along("expit"),
    evaluate=_evaluate_expit,
    expansion=lambda x: _logistic(x, x > 0),
    cost=26,
)
define(
    "expit_complement",
    1,
    "f",
    lambda t, x, out: scale(t, -call("expit_slope", x)),
    evaluate=lambda x: _evaluate_expit(-x),
    expansion=lambda x: _logistic(x, x < 0),
    cost=26,
)
define(
    "log_expit",
    1,
    "f",
    lambda t, x, out: scale(t, call("expit_complement", x)),
    evaluate=lambda x: -np.logaddexp(0, -x),
    expansion=lambda x: where(x < 0, x, -0.0) - call("log1p", _decay(x)),
    cost=42,
)
define(
    "logaddexp",
    2,
    "f",
    lambda t, x, y, out: scale(t, call("expit", call("gap", x, y))),
    lambda t, x, y, out: scale(t, call("expit_complement", call("gap", x, y))),
    expansion=_log_add_exp,
    cost=44,
)
define(
    "logaddexp2",
    2,
    "f",
    lambda t, x, y, out: scale(t, call("expit", call("gap", x, y) * LN2)),
    lambda t, x, y, out: scale(t, call("expit_complement", call("gap", x, y) * LN2)),
    expansion=_log_add_exp2,
    cost=44,
)

define("sinh", 1, "fc", lambda t, x, out: scale(t, call("cosh", x)), routine=_sinh, cost=36)
define("cosh", 1, "fc", lambda t, x, out: scale(t, call("sinh", x)), routine=_cosh, cost=30)
define("tanh", 1, "fc", along("tanh"), cost=24)
define("arcsinh", 1, "fc", along("arcsinh"), routine=_arcsinh, cost=52)
define("arccosh", 1, "fc", along("arccosh"), routine=_arccosh, cost=44)
define("arctanh", 1, "fc", along("arctanh"), routine=_arctanh, cost=38)
