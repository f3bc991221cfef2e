"""Slopes of Faddeeva's function and its kin, and of the error functions of complex numbers."""

import math

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.scalars.formulas import polynomial
from tracejit.ops.ufuncs import SLOPES, hosted

_ROOT_PI = math.sqrt(math.pi)
FAR = 8.0  # from here on the series is good to the last place, and the differences would cancel
DOUBLE_FACTORIALS = [float(math.prod(range(1, 2 * k, 2))) for k in range(25)]


def _asymptotic(z: Term) -> Term:
    """2 z dawsn(z) - 1, less what is exponentially small next to the real axis."""
    u = 0.5 * call("square", 1 / z)
    return u * polynomial(u, DOUBLE_FACTORIALS[1:])


def _bell_slope(z: Term, below: int, above: int) -> Term:
    """The slope of exp(-z**2), times a multiplier that changes as z crosses the real axis."""
    y = call("imag", z)
    times = where(y < -1, below, where(y > 1, above, y.like((below + above) / 2)))
    slope = -2 * z * call("exp", -(z * z)) * times.astype(z.dtype)
    return where(times.equals(0), 0, slope)


def _faddeeva(z: Term, out: Term) -> Term:
    far = _asymptotic(z) * (-2j / _ROOT_PI) + _bell_slope(z, 2, 0)
    return where(abs(z) > FAR, far, 2j / _ROOT_PI - 2 * z * out)


def _dawson(z: Term, out: Term) -> Term:
    far = -_asymptotic(z)
    if z.dtype.kind == "c":
        far = far + _bell_slope(z, -1, 1) * (0.5j * _ROOT_PI)
    return where(abs(z) > FAR, far, 1 - 2 * z * out)


def _normal(z: Term, shift: Term | float) -> Term:
    return call("exp", -0.5 * z * z - shift) / math.sqrt(2 * math.pi)


def _log_ndtr(z: Term, out: Term) -> Term:
    left = math.sqrt(2 / math.pi) / hosted("erfcx", z * -math.sqrt(0.5))
    return where(call("real", z) < 0, left, _normal(z, out))


SLOPES["wofz"] = {"z": _faddeeva}
SLOPES["dawsn"] = {"x": _dawson}
SLOPES["erfcx"] = {"x": lambda z, out: 1j * _faddeeva(1j * z, out)}
SLOPES["erfi"] = {"z": lambda z, out: call("exp", z * z) * (2 / _ROOT_PI)}
SLOPES["erf"] = {"z": lambda z, out: call("exp", -(z * z)) * (2 / _ROOT_PI)}
SLOPES["erfc"] = {"x": lambda z, out: call("exp", -(z * z)) * (-2 / _ROOT_PI)}
SLOPES["ndtr"] = {"x": lambda z, out: _normal(z, 0)}
SLOPES["log_ndtr"] = {"x": _log_ndtr}
SLOPES["fresnel"] = {
    "z": lambda z, s, c: [call(name, (math.pi / 2) * z * z) for name in ("sin", "cos")]
}
