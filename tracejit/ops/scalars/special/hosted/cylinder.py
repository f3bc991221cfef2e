"""Slopes of Bessel's functions of any order, and of Hankel's, Airy's, Struve's and Kelvin's.

Each is a sum of neighbouring orders, which holds at zero too.
"""

import cmath
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.scalars.special.hosted.stencil import by_stencil, over_powers
from tracejit.ops.ufuncs import SLOPES, Change, hosted


def _neighbours(name: str, below: float, above: float, v: Term, z: Term) -> Term:
    return below * hosted(name, v - 1, z) + above * hosted(name, v + 1, z)


def _order_length(v: Term, z: Term) -> Term:
    return over_powers(1 + (2 * abs(v) + 2) / call("maximum", abs(z), 1e-300))


def _part(name: str, z: Term) -> Term:
    return call(name, z) if z.dtype.kind == "c" else z if name == "real" else z.like(0)


def _scaled_by(part: str, slope: Term, z: Term, out: Term) -> Change:
    """For a function times exp(-|a part of z|), which is not holomorphic."""

    def change(t: Term) -> list[Term]:
        return [t * slope - (_part(part, t) * call("sign", _part(part, z))).astype(t.dtype) * out]

    return change


def _define_bessel(
    name: str, below: float, above: float, scaled: str, scaling: complex | str
) -> None:
    """The scaled function has a factor exp(scaling z), or else `scaling` names a part of z."""

    def scaled_slope(v: Term, z: Term, out: Term) -> Term | Change:
        slope = _neighbours(scaled, below, above, v, z)
        return (
            _scaled_by(scaling, slope, z, out)
            if isinstance(scaling, str)
            else slope + scaling * out
        )

    SLOPES[name] = {
        "v": by_stencil(name, 0, _order_length),
        "z": lambda v, z, out: _neighbours(name, below, above, v, z),
    }
    SLOPES[scaled] = {"v": by_stencil(scaled, 0, _order_length), "z": scaled_slope}


_define_bessel("jv", 0.5, -0.5, "jve", "imag")
_define_bessel("yv", 0.5, -0.5, "yve", "imag")
_define_bessel("iv", 0.5, 0.5, "ive", "real")
_define_bessel("kv", -0.5, -0.5, "kve", 1)
_define_bessel("hankel1", 0.5, -0.5, "hankel1e", -1j)
_define_bessel("hankel2", 0.5, -0.5, "hankel2e", 1j)
SLOPES["yn"] = {"n": None, "x": lambda n, x, out: _neighbours("yn", 0.5, -0.5, n, x)}
SLOPES["y0"] = {"x": lambda x, out: -hosted("y1", x)}
SLOPES["y1"] = {"x": lambda x, out: hosted("y0", x) - out / x}


def _spherical(name: str, below: int, above: int, n: Term, z: Term, out: Term) -> Term:
    share = (n.astype(np.float64) / (2 * n + 1).astype(np.float64)).astype(z.dtype)
    lower, upper = hosted(name, call("maximum", n - 1, 0), z), hosted(name, n + 1, z)
    return below * call("scale_both", share, lower) + above * (1 - share) * upper


for _kind, _signs in {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}.items():
    for _name in (f"_spherical_{_kind}n", f"_spherical_{_kind}n_d"):
        SLOPES[_name] = {"n": None, "z": partial(_spherical, _name, *_signs)}


def _airy(z: Term, ai: Term, aip: Term, bi: Term, bip: Term) -> list[Term]:
    return [aip, z * ai, bip, z * bi]


def _scaled_airy(z: Term, *outs: Term) -> Change:
    root = call("sqrt", z) if z.dtype.kind == "c" else where(z > 0, call("sqrt", z), 0)
    slopes, side = _airy(z, *outs), call("sign", _part("real", z * root))

    def change(t: Term) -> list[Term]:
        rises = t * root
        falls = -(_part("real", rises) * side).astype(t.dtype)
        triples = zip(slopes, [rises, rises, falls, falls], outs, strict=True)
        return [t * slope + rate * out for slope, rate, out in triples]

    return change


SLOPES["airy"] = {"z": _airy}
SLOPES["airye"] = {"z": _scaled_airy}


def _struve(name: str, above: float, v: Term, x: Term, out: Term) -> Term:
    source = call("power", x / 2, v) * call("rgamma", v + 1.5) * (0.5 / math.sqrt(math.pi))
    return _neighbours(name, 0.5, above, v, x) + source


for _name, _above in (("struve", -0.5), ("modstruve", 0.5)):
    SLOPES[_name] = {"v": by_stencil(_name, 0, _order_length), "x": partial(_struve, _name, _above)}


def _kelvin_curvature(name: str, turn: float, sign: int) -> Callable[[Term], Term]:
    """ber + i bei is J0, and ker + i kei is K0, along a ray at this angle."""
    ray = cmath.exp(1j * math.pi * turn)

    def curvature(x: Term) -> Term:
        z = x.astype(np.complex128) * ray
        return (hosted(name, 2.0, z) + sign * hosted(name, 0.0, z)) * (ray * ray / 2)

    return curvature


def _define_kelvin(name: str, part: str, curvature: Callable[[Term], Term]) -> None:
    SLOPES[name] = {"x": lambda x, out: hosted(f"{name}p", x)}
    SLOPES[f"{name}p"] = {"x": lambda x, out: call(part, curvature(x))}


_FIRST, _SECOND = _kelvin_curvature("jv", 0.75, -1), _kelvin_curvature("kv", 0.25, 1)
_define_kelvin("ber", "real", _FIRST)
_define_kelvin("bei", "imag", _FIRST)
_define_kelvin("ker", "real", _SECOND)
_define_kelvin("kei", "imag", _SECOND)
SLOPES["kelvin"] = {"x": lambda x, be, ke, bep, kep: [bep, kep, _FIRST(x), _SECOND(x)]}
