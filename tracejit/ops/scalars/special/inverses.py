"""Slopes of quantile functions, by the implicit function theorem, and of Owen's T."""

import math

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale_both
from tracejit.ops.scalars.special.incomplete import beta_density, gamma_density
from tracejit.ops.scalars.special.shapes import student_density
from tracejit.ops.ufuncs import SLOPES


def _shift(slope: Term, density: Term) -> Term:
    """How a quantile makes up for a slope of the lower tail. An end of the support stays put."""
    return -scale_both(slope, 1 / density)


def _define_inverses(suffix: str, sign: int) -> None:
    SLOPES[f"gammainc{suffix}inv"] = {
        "a": lambda a, y, x: _shift(call("gammainc_1", a, x), gamma_density(a, x)),
        "y": lambda a, y, x: sign / gamma_density(a, x),
    }
    SLOPES[f"betainc{suffix}inv"] = {
        "a": lambda a, b, y, x: _shift(call("betainc_1_0", a, b, x), beta_density(a, b, x)),
        "b": lambda a, b, y, x: _shift(call("betainc_0_1", a, b, x), beta_density(a, b, x)),
        "y": lambda a, b, y, x: sign / beta_density(a, b, x),
    }


_define_inverses("", 1)
_define_inverses("c", -1)
SLOPES["stdtrit"] = {
    "df": lambda df, p, t: _shift(call("stdtr_1", df, t), student_density((0,), df, t)),
    "p": lambda df, p, t: 1 / student_density((0,), df, t),
}
SLOPES["ndtri_exp"] = {"y": lambda y, x: 1 / call("inverse_mills", x)}


def _owen_by_height(h: Term, a: Term, out: Term) -> Term:
    error = call("erf", scale_both(a, h) * math.sqrt(0.5))
    return call("normal_bell", h) * error * (-1 / math.sqrt(8 * math.pi))


def _owen_by_slope(h: Term, a: Term, out: Term) -> Term:
    bells = call("normal_bell", h) * call("normal_bell", scale_both(a, h))
    return bells * call("arctan_slope", a) * (0.5 / math.pi)


SLOPES["owens_t"] = {"h": _owen_by_height, "a": _owen_by_slope}
