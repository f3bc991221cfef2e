"""Elliptic integrals and Voigt's profile, whose derivatives come from smooth formulas."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tracejit.ops.elementwise import Term
from tracejit.ops.scalars.formulas import polynomial
from tracejit.ops.scalars.special.hosted import elliptic, faddeeva
from tracejit.rules.scipy.special.ufuncs import Formula, formula, modelled
from tracejit.tracing.array import wrap

_MEANS = 13  # The arithmetic and geometric means of 1 and any float64 root agree by then.


def _elliptic(complement: Any) -> tuple[Any, Any]:
    """K and E of the parameter `1 - complement`, by the arithmetic-geometric mean."""
    p = complement.astype(float)
    a, b, rest = 1.0, np.sqrt(p), (1 + p) / 2
    for k in range(_MEANS):
        gap = (a - b) / 2
        a, b, rest = (a + b) / 2, np.sqrt(a * b), rest - 2.0**k * gap * gap
    first = np.pi / (2 * a)
    return (
        np.where(p == 0, np.inf, first),
        np.where(p == 0, 1, np.where(p == np.inf, np.inf, first * rest)),
    )


formula(special.ellipk)(lambda m: _elliptic(1 - m)[0])
formula(special.ellipkm1)(lambda p: _elliptic(p)[0])
formula(special.ellipe)(lambda m: _elliptic(1 - m)[1])


def _by_roots(integral: Formula, *squares: Any, rest: tuple[Any, ...] = ()) -> Any:
    operands = [*map(np.sqrt, squares), *rest]
    return wrap(integral(*[Term(x.value) for x in operands]).value)


modelled(special.elliprf)(partial(_by_roots, elliptic.carlson_f))
modelled(special.elliprd)(partial(_by_roots, elliptic.carlson_d))
modelled(special.elliprj)(lambda x, y, z, p: _by_roots(elliptic.carlson_j, x, y, z, rest=(p,)))


@modelled(special.elliprc)
def _elliprc(x: Any, y: Any) -> Any:
    """A negative `y` asks for the principal value."""
    is_principal = y < 0
    moved, size = np.where(is_principal, x - y, x), abs(y)
    factor = np.sqrt(np.where(is_principal, x / moved, 1))
    return factor * _by_roots(elliptic.carlson_f, moved, size, size)


@modelled(special.elliprg)
def _elliprg(x: Any, y: Any, z: Any) -> Any:
    """A sum of positive terms. A zero argument would make one of them zero times infinity."""
    x, y, z = (np.where(each == 0, 1e-100 * (x + y + z), each) for each in (x, y, z))
    turns = [(x, y, z), (y, z, x), (z, x, y)]
    return sum(c * (a + b) * _by_roots(elliptic.carlson_d, a, b, c) for a, b, c in turns) / 6


@modelled(special.agm)
def _agm(a: Any, b: Any) -> Any:
    return a * (np.pi / 2) / _elliptic((b / a) ** 2)[0]


@modelled(special.voigt_profile)
def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    """Far from the Gaussian core it is a series in sigma**2, which starts with Cauchy's density."""
    place, width = x + 1j * gamma, math.sqrt(2) * sigma
    is_far = (abs(place) > faddeeva.FAR * width) & (sigma >= 0) & (gamma >= 0)
    inverse = 1 / np.where(is_far, place, 1)
    series = polynomial(Term(((sigma * inverse) ** 2).value), faddeeva.DOUBLE_FACTORIALS)
    far = -(inverse * wrap(series.value)).imag / np.pi
    has_core = ~is_far | (gamma < width)
    width = np.where(has_core, width, 1)
    bell = np.exp(-((x / width) ** 2)) * has_core
    near = special.wofz(np.where(is_far, 0, place) / width).real
    return np.where(is_far, far, 0) + np.where(is_far, bell, near) / (math.sqrt(np.pi) * width)
