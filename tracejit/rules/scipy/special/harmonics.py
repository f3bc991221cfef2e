"""Associated Legendre functions and spherical harmonics. Degrees and orders are guarded.

Each is a power of the sine times a polynomial in the cosine, so its derivatives hold at the poles.
The polynomial comes from the recurrence in the degree of the normalised functions, which is stable.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale_both
from tracejit.ops.scalars.special.jets import Jet
from tracejit.rules.scipy.special import hosted as hosted  # its rule for lpmv is wrapped here
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.tracing.array import Tracer, as_array, rule, static, to_value, wrap
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.core.refusal import refuse

_FLOAT = np.dtype(float)


def _whole(n: Any) -> Any:
    n = np.asarray(static(n))
    if n.dtype.kind not in "biu":
        raise TypeError("a degree or an order must be an integer")
    return n.astype(np.int64)


def _term(x: Any, like: Jet) -> Term:
    return Term(to_value(np.asarray(x, _FLOAT))).astype(like.value.dtype)


def _variable(x: Any, derivatives: Any) -> Jet:
    x, count = as_array(x), static(derivatives)
    if count not in (0, 1, 2):
        raise ValueError(f"diff_n is currently only implemented for orders 0, 1, and 2: {count}")
    return Jet.variable((int(count),), Term(x.astype(np.result_type(x, _FLOAT)).value), 0)


def _power(base: Jet, exponent: Any) -> Jet:
    """A derivative of a whole power that vanishes is zero even where the base is."""
    taylor = []
    for k in range(base.order[0] + 1):
        factor = special.binom(exponent, k)
        power = call("power", base.value, _term(np.where(factor == 0, 0, exponent - k), base))
        taylor.append(scale_both(_term(factor, base), power) if k else power)
    return base.composed(taylor)


def _normalised(n: Any, m: Any, cosine: Jet, power: Jet, factor: Any) -> Jet:
    """With a square whose integral over the cosine is `factor**2`. `power` is sine**|m|."""
    size, steps = abs(m), n - abs(m)
    first = np.sqrt((size + 0.5) * np.exp(special.gammaln(size + 0.5) - special.gammaln(size + 1)))
    first = first * np.where(m > 0, (-1.0) ** size, 1) / math.pi**0.25
    previous, current = (
        cosine.lift(0),
        power * _term(np.where(steps >= 0, first * factor, 0), power),
    )
    last = np.inf
    for k in range(1, int(np.max(steps, initial=0)) + 1):
        rise = np.sqrt((4 * (size + k) ** 2 - 1) / (k * (2 * size + k)))
        # An element that has reached its degree is multiplied by one.
        a, b = np.where(k <= steps, rise, 0), np.where(k <= steps, rise / last, 0)
        weight = cosine * _term(a, cosine)
        weight = weight if np.all(k <= steps) else weight + _term(k > steps, cosine)
        previous, current, last = current, weight * current - previous * _term(b, cosine), rise
    return current


def _stacked(result: Jet, *operands: Any) -> Any:
    """The value and its derivatives along a new first axis."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    rows = [math.factorial(k) * wrap(x.value) for k, x in enumerate(result.dense())]
    return np.stack([np.broadcast_to(row, shape) for row in rows])


def _associated(n: Any, m: Any, z: Jet, norm: bool) -> Jet:
    n = np.where(n < 0, -n - 1, n)
    ratio = special.gammaln(n + m + 1.0) - special.gammaln(n - m + 1.0)
    factor = 1.0 if norm else np.exp(np.where(abs(m) <= n, ratio, 0) / 2) / np.sqrt(n + 0.5)
    return _normalised(n, m, z, _power((-z + 1) * (z + 1), abs(m) / 2), factor)


@rule(special.assoc_legendre_p)
def assoc_legendre_p(
    n: Any, m: Any, z: Any, *, branch_cut: Any = 2, norm: Any = False, diff_n: Any = 0
) -> Any:
    if np.any(np.asarray(static(branch_cut)) != 2):
        refuse("asks for a Legendre function with branch_cut=3", "Use scipy.special.hyp2f1.")
    n, m = _whole(n), _whole(m)
    return _stacked(_associated(n, m, _variable(z, diff_n), bool(norm)), n, m, z)


@rule(special.legendre_p)
def legendre_p(n: Any, z: Any, *, diff_n: Any = 0) -> Any:
    return assoc_legendre_p(n, 0, z, diff_n=diff_n)


@rule(special.sph_legendre_p)
def sph_legendre_p(n: Any, m: Any, theta: Any, *, diff_n: Any = 0) -> Any:
    n, m, angle = _whole(n), _whole(m), _variable(theta, diff_n)
    sine, cosine, count = call("sin", angle.value), call("cos", angle.value), angle.order[0] + 1
    size = angle.composed([sine, cosine, -0.5 * sine][:count]) * call(
        "where", sine < 0, -1, sine.like(1)
    )
    height = angle.composed([cosine, -sine, -0.5 * cosine][:count])
    result = _normalised(n, m, height, _power(size, abs(m)), 1 / math.sqrt(2 * math.pi))
    return _stacked(result, n, m, theta)


@rule(special.sph_harm_y)
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, *, diff_n: Any = 0) -> Any:
    if diff_n:
        refuse("asks for a spherical harmonic's derivatives by diff_n", "Use tracejit.jvp.")
    turn = np.exp(1j * (_whole(m) * as_array(phi).astype(float)))
    return as_array(sph_legendre_p(n, m, theta)[0] * turn)[...]


def _table(function: Any, counts: int, *args: Any, **options: Any) -> Any:
    """Degrees from 0 to n, and orders from 0 to m and then from -m to -1."""
    sizes, points = [int(_whole(x)) for x in args[:counts]], [as_array(x) for x in args[counts:]]
    axes = [np.arange(sizes[0] + 1), *(np.r_[: m + 1, -m:0] for m in sizes[1:])]
    grids = [x.reshape(x.shape + (1,) * max(p.ndim for p in points)) for x in np.ix_(*axes)]
    result = function(*grids, *points, **options)
    is_single = np.result_type(*points).char in "fF" and function is not assoc_legendre_p
    return result.astype("F" if result.dtype.kind == "c" else "f") if is_single else result


rule(special.legendre_p_all)(partial(_table, legendre_p, 1))
rule(special.assoc_legendre_p_all)(partial(_table, assoc_legendre_p, 2))
rule(special.sph_legendre_p_all)(partial(_table, sph_legendre_p, 2))
rule(special.sph_harm_y_all)(partial(_table, sph_harm_y, 2))

_any_degree = RULES[special.lpmv]


@rule(special.lpmv)
def lpmv(m: Any, v: Any, x: Any, *out: Any, **options: Any) -> Any:
    """Whole degrees that are constants have derivatives at the ends of the interval too."""
    if out or options or isinstance(m, Tracer) or isinstance(v, Tracer):
        return _any_degree(m, v, x, *out, **options)
    if any(np.any(np.asarray(k) % 1 != 0) for k in (m, v)):
        return _any_degree(m, v, x)
    order, degree = (np.asarray(k).astype(np.int64) for k in (m, v))
    value = _any_degree(m, v, wrap(call("stop_gradient", Term(as_array(x).value)).value))
    model = wrap(_associated(degree, order, _variable(x, 0), False).value.value)
    return with_derivative_of(value, model.astype(value.dtype))
