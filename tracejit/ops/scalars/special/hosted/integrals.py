"""Slopes of the functions that are integrals of simpler ones, and of those that take degrees."""

import math

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.scalars.formulas import polynomial
from tracejit.ops.ufuncs import SLOPES, hosted, hosted_results

_DEGREE = math.pi / 180
_SINHC = [1 / math.factorial(2 * k + 1) for k in range(11)]


def _over_argument(name: str, z: Term, square: Term) -> Term:
    """sin(z) / z or sinh(z) / z."""
    return where(abs(z) < 1, polynomial(square, _SINHC), call(name, z) / z)


def _expn(n: Term, x: Term, out: Term) -> Term:
    return -where(n.equals(0), out * (1 + 1 / x), hosted("expn", call("maximum", n - 1, 0), x))


def _spence(z: Term, out: Term) -> Term:
    series = polynomial(1 - z, [-1 / k for k in range(1, 24)])
    return where(abs(1 - z) < 0.125, series, call("log", z) / (1 - z))


def _of_airy(x: Term, *_: Term) -> list[Term]:
    right, left = hosted_results("airy", x), hosted_results("airy", -x)
    return [right[0], right[2], left[0], left[2]]


SLOPES["expi"] = {"x": lambda z, out: call("exp", z) / z}
SLOPES["exp1"] = {"z": lambda z, out: -call("exp", -z) / z}
SLOPES["expn"] = {"n": None, "x": _expn}
SLOPES["sici"] = {"x": lambda z, *_: [_over_argument("sin", z, -(z * z)), call("cos", z) / z]}
SLOPES["shichi"] = {"x": lambda z, *_: [_over_argument("sinh", z, z * z), call("cosh", z) / z]}
SLOPES["spence"] = {"z": _spence}
SLOPES["itairy"] = {"x": _of_airy}
SLOPES["itj0y0"] = {"x": lambda x, *_: [call("j0", x), hosted("y0", x)]}
SLOPES["iti0k0"] = {"x": lambda x, *_: [call("i0", x), call("kv_moment", 0, 0, 0, x)]}
SLOPES["itstruve0"] = {"x": lambda x, out: hosted("struve", 0.0, x)}
SLOPES["itmodstruve0"] = {"x": lambda x, out: hosted("modstruve", 0.0, x)}

SLOPES["sindg"] = {"x": lambda x, out: _DEGREE * hosted("cosdg", x)}
SLOPES["cosdg"] = {"x": lambda x, out: -_DEGREE * hosted("sindg", x)}
SLOPES["tandg"] = {"x": lambda x, out: _DEGREE * (1 + out * out)}
SLOPES["cotdg"] = {"x": lambda x, out: -_DEGREE * (1 + out * out)}
SLOPES["radian"] = {
    name: lambda *terms, k=k: terms[0].like(_DEGREE / 60**k) for k, name in enumerate("dms")
}
