"""Slopes of hypergeometric functions and their special cases, and of gamma and zeta functions."""

import math
from functools import partial

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale_both, where
from tracejit.ops.scalars.special.hosted.stencil import by_stencil, over_powers, short_of, to_pole
from tracejit.ops.ufuncs import SLOPES, hosted


def _raised(name: str, *terms: Term) -> Term:
    """The slope of pFq, whose last parameter is the only lower one. A polynomial has none left."""
    *parameters, z, _ = terms
    upper = math.prod(parameters[:-1], start=parameters[0].like(1)).astype(z.dtype)
    following = hosted(name, *[x + 1 for x in parameters], z)
    return scale_both(upper, following) / parameters[-1].astype(z.dtype)


def _upper_length(*terms: Term) -> Term:
    """Next to a pole in the lower parameter, the function is still smooth in the upper ones."""
    *_, z = terms
    return over_powers(1 + abs(z), 1 - z) if len(terms) == 4 else over_powers(1 + abs(z))


def _lower_length(*terms: Term) -> Term:
    return short_of(_upper_length(*terms), to_pole(terms[-2]))


for _name, _parameters in {"hyp0f1": "v", "hyp1f1": "ab", "hyp2f1": "abc"}.items():
    SLOPES[_name] = {
        parameter: by_stencil(_name, k, _upper_length if _parameters[k + 1 :] else _lower_length)
        for k, parameter in enumerate(_parameters)
    }
    SLOPES[_name]["z"] = partial(_raised, _name)
SLOPES["hyperu"] = {
    "a": by_stencil("hyperu", 0, lambda a, b, x: over_powers(x, 1 + abs(a))),
    "b": by_stencil("hyperu", 1, lambda a, b, x: over_powers(x, 1 + abs(b))),
    "x": lambda a, b, x, out: -scale_both(a, hosted("hyperu", a + 1, b + 1, x)),
}
SLOPES["wright_bessel"] = {
    "a": None,
    "b": None,
    "x": lambda a, b, x, out: hosted("wright_bessel", a, b + a, x),
}
SLOPES["log_wright_bessel"] = {
    "a": None,
    "b": None,
    "x": lambda a, b, x, out: call("exp", hosted("log_wright_bessel", a, b + a, x) - out),
}

# Parabolic cylinder functions come with their slopes, and their equations give the rest.
for _name in ("pbdv", "pbvv"):
    SLOPES[_name] = {"v": None, "x": lambda v, x, y, slope: [slope, (x * x / 4 - v - 0.5) * y]}
SLOPES["pbwa"] = {"a": None, "x": lambda a, x, y, slope: [slope, (a - x * x / 4) * y]}


def _legendre(m: Term, v: Term, x: Term, out: Term) -> Term:
    return ((v + m) * hosted("lpmv", m, v - 1, x) - v * x * out) / ((1 - x) * (1 + x))


SLOPES["lpmv"] = {
    "m": None,
    "v": by_stencil("lpmv", 1, lambda m, v, x: over_powers(1 + abs(v))),
    "x": _legendre,
}

SLOPES["_lambertw"] = {
    "z": lambda z, k, tol, w: call("exp", -w) / (1 + w),
    "k": None,
    "tol": None,
}
SLOPES["wrightomega"] = {"z": lambda z, w: where(call("isinf", w), 1, w / (1 + w))}


def _riemann(s: Term, out: Term) -> Term:
    """Right of the pole the series has a derivative of its own."""
    by_values = by_stencil(
        "_riemann_zeta", 0, lambda s: short_of(over_powers(1 + abs(s)), abs(s - 1))
    )
    if s.dtype.kind == "c":
        return by_values(s)[0]
    return where(s > 1, call("zeta_1", s, 1), by_values(where(s > 1, 0, s))[0])


def _hurwitz_length(s: Term, q: Term) -> Term:
    return short_of(over_powers(q, 1 + abs(s)), abs(s - 1))


def _less_one(s: Term, out: Term) -> Term:
    return where(s > 1, call("zeta_1", s, 2), _riemann(s, out))


def _digamma_length(z: Term) -> Term:
    nearest = call("minimum", call("rint", call("real", z)), 0)
    return 0.4 * abs(z - nearest.astype(np.complex128))


SLOPES["_riemann_zeta"] = {"x": _riemann}
SLOPES["zetac"] = {"x": _less_one}

# Real arguments of these go to entries of the table of scalar functions.
SLOPES["_zeta"] = {
    "x": by_stencil("_zeta", 0, _hurwitz_length),
    "q": lambda s, q, out: -s * hosted("_zeta", s + 1, q),
}
SLOPES["loggamma"] = {"z": lambda z, out: hosted("psi", z)}
SLOPES["gamma"] = {"z": lambda z, out: out * hosted("psi", z)}
SLOPES["psi"] = {"z": by_stencil("psi", 0, _digamma_length)}


def _reciprocal_gamma(z: Term, out: Term) -> Term:
    """Reflected next to the poles of digamma."""
    is_left = (call("real", z) < 0.5) & (abs(call("imag", z)) < 1)
    right = where(is_left, 1 - z, z)
    mirrored = where(is_left, hosted("gamma", right) * call("cos", math.pi * z), 0)
    return mirrored - out * hosted("psi", right)


SLOPES["rgamma"] = {"z": _reciprocal_gamma}
SLOPES["log1p"] = {"x": lambda z, out: 1 / (1 + z)}
SLOPES["expm1"] = {"x": lambda z, out: call("exp", z)}
SLOPES["xlogy"] = {
    "x": lambda x, y, out: call("log", y),
    "y": lambda x, y, out: scale_both(x, 1 / y),
}
SLOPES["xlog1py"] = {
    "x": lambda x, y, out: call("log1p", y),
    "y": lambda x, y, out: scale_both(x, 1 / (1 + y)),
}
