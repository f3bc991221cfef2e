"""Logarithms of probabilities, in which zero times the logarithm of zero is zero."""

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.formulas import define_formula
from tracejit.ops.scalars.special.entries import define_special


def _logit(p: Term) -> Term:
    above = 1 - p
    return where(p < 0.25, call("log", p / above), call("log1p", (2 * p - 1) / above))


def _times_logarithm(x: Term, y: Term, name: str) -> Term:
    return where(x.equals(0) & y.equals(y), 0, x * call(name, y))


def _log_ratio(x: Term, y: Term) -> Term:
    ratio = x / y
    in_range = (ratio > float(np.finfo(x.dtype).tiny)) & (ratio < np.inf)
    far = where(in_range, call("log", ratio), call("log", x) - call("log", y))
    return where((ratio > 0.5) & (ratio < 2), call("log1p", (x - y) / y), far)


def _divergence(x: Term, y: Term, inside: Term, at_zero: Term | float) -> Term:
    outside = where(call("isnan", x) | call("isnan", y), np.nan, x.like(np.inf))
    return where((x > 0) & (y > 0), inside, where(x.equals(0) & (y >= 0), at_zero, outside))


# x / y, and 0 wherever x is.
define_formula(
    "weight_over",
    lambda t, x, y, out: scale(t, 1 / y),
    lambda t, x, y, out: scale(t, -call("weight_over", out, y)),
    expansion=lambda x, y: where(x.equals(0), 0, x / y),
    cost=10,
)
# log(x / y), even if the quotient is out of range.
define_formula(
    "log_ratio",
    lambda t, x, y, out: scale(t, 1 / x),
    lambda t, x, y, out: scale(t, -1 / y),
    routine=_log_ratio,
    cost=90,
)
define_special("logit", lambda t, p, out: scale(t, 1 / (p * (1 - p))), routine=_logit, cost=60)
define_special(
    "xlogy",
    lambda t, x, y, out: scale(t, call("log", y)),
    lambda t, x, y, out: scale(t, call("weight_over", x, y)),
    expansion=lambda x, y: _times_logarithm(x, y, "log"),
    cost=24,
)
define_special(
    "xlog1py",
    lambda t, x, y, out: scale(t, call("log1p", y)),
    lambda t, x, y, out: scale(t, call("weight_over", x, 1 + y)),
    expansion=lambda x, y: _times_logarithm(x, y, "log1p"),
    cost=28,
)
define_special(
    "entr",
    lambda t, x, out: scale(t, -1 - call("log", x)),
    expansion=lambda x: where(x < 0, -np.inf, where(x.equals(0), 0, x * -call("log", x))),
    cost=26,
)
define_special(
    "rel_entr",
    lambda t, x, y, out: scale(t, call("log_ratio", x, y) + 1),
    lambda t, x, y, out: scale(t, -call("weight_over", x, y)),
    routine=lambda x, y: _divergence(x, y, x * _log_ratio(x, y), 0),
    cost=100,
)
define_special(
    "kl_div",
    lambda t, x, y, out: scale(t, call("log_ratio", x, y)),
    lambda t, x, y, out: scale(t, 1 - call("weight_over", x, y)),
    routine=lambda x, y: _divergence(x, y, x * _log_ratio(x, y) + (y - x), y),
    cost=100,
)
