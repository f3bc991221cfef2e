"""Slopes of incomplete elliptic integrals and of Jacobi's functions, from Carlson's integrals.

Those are written as a fixed number of duplications, each smooth, so they can be differentiated
wherever two arguments meet. They take square roots, as the sign of a cosine matters at pi / 2.
"""

import math

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale_both, where
from tracejit.ops.scalars.formulas import polynomial
from tracejit.ops.ufuncs import SLOPES

_DUPLICATIONS = 16  # Nine bring any float64 arguments near, and each other gains a factor of 16.


def _duplicate(roots: list[Term]) -> tuple[list[Term], Term]:
    x, y, z = roots
    sums = [x + y, y + z, z + x]
    following = [0.5 * call("sqrt", sums[k] * sums[k - 1]) for k in range(3)]
    return following, x * y + y * z + z * x


def carlson_f(*roots: Term) -> Term:
    state = list(roots)
    for _ in range(_DUPLICATIONS):
        state, _ = _duplicate(state)
    return 3 / (state[0] + state[1] + state[2])


def carlson_d(*roots: Term) -> Term:
    state, total = list(roots), roots[0].like(0)
    for k in range(_DUPLICATIONS):
        following, _ = _duplicate(state)
        total = total + (0.75 / 4**k) / (state[2] * following[2] * following[2])
        state = following
    mean = (state[0] + state[1] + 3 * state[2]) / 5
    return total + 0.25**_DUPLICATIONS / (mean * mean * mean)


def carlson_j(x: Term, y: Term, z: Term, p: Term) -> Term:
    """`p` is not a root."""
    state, total = [x, y, z], x.like(0)
    gaps = (p - x * x) * (p - y * y) * (p - z * z)
    for k in range(_DUPLICATIONS):
        root = call("sqrt", p)
        d = (root + state[0]) * (root + state[1]) * (root + state[2])
        following, shift = _duplicate(state)
        total = total + (6 / 4**k) * _arctan_ratio(gaps / d / d / 64**k) / d
        state, p = following, (p + shift) / 4
    mean = (state[0] + state[1] + state[2] + 2 * call("sqrt", p)) / 5
    return total + 0.25**_DUPLICATIONS / (mean * mean * mean)


def _arctan_ratio(e: Term) -> Term:
    """arctan(sqrt(e)) / sqrt(e), for e > -1."""
    is_near = abs(e) < 0.01
    root = call("sqrt", where(is_near, 0.5, abs(e)))
    far = where(e > 0, call("arctan", root), call("arctanh", where(e > 0, 0, root))) / root
    return where(is_near, polynomial(-e, [1 / (2 * k + 1) for k in range(10)]), far)


def _delta(phi: Term, m: Term) -> Term:
    sine, cosine = call("sin", phi), call("cos", phi)
    return call("sqrt", cosine * cosine + (1 - m) * sine * sine)


def _by_parameter(phi: Term, m: Term, order: int) -> Term:
    """The slope of the first kind, or with `order` -1 that of the second."""
    turns, one = call("rint", phi / math.pi), m.like(1)
    sign = 1 - 2 * call("remainder", turns, 2)
    sine, cosine = sign * call("sin", phi), sign * call("cos", phi)
    part = sine * sine * sine * carlson_d(cosine, *[one, _delta(phi, m)][::order])
    complement = call("sqrt", where(turns.equals(0), 1, 1 - m))
    whole = scale_both(2 * turns, carlson_d(m.like(0), *[one, complement][::order]))
    return (part + whole) * (order / 6)


def _along_amplitude(rate: Term, m: Term, sn: Term, cn: Term, dn: Term) -> list[Term]:
    """The slopes of sn, cn, dn and the amplitude, if `u` moves at this rate."""
    return [cn * dn * rate, -sn * dn * rate, -m * sn * cn * rate, dn * rate]


def _jacobi_by_parameter(u: Term, m: Term, sn: Term, cn: Term, dn: Term, phi: Term) -> list[Term]:
    slopes = _along_amplitude(-_by_parameter(phi, m, 1), m, sn, cn, dn)
    slopes[2] = slopes[2] - sn * sn / (2 * dn)
    return slopes


SLOPES["ellipkinc"] = {
    "phi": lambda phi, m, out: 1 / _delta(phi, m),
    "m": lambda phi, m, out: _by_parameter(phi, m, 1),
}
SLOPES["ellipeinc"] = {
    "phi": lambda phi, m, out: _delta(phi, m),
    "m": lambda phi, m, out: _by_parameter(phi, m, -1),
}
SLOPES["ellipj"] = {
    "u": lambda u, m, sn, cn, dn, phi: _along_amplitude(u.like(1), m, sn, cn, dn),
    "m": _jacobi_by_parameter,
}
