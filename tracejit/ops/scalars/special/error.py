"""The error function, the normal distribution function and their inverses."""

import math

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import scale, scale_both, where
from tracejit.ops.scalars.formulas import polynomial, where_needed
from tracejit.ops.scalars.special import coefficients
from tracejit.ops.scalars.special.entries import define_special, in_float64, scipy_value

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_FAR = 12.0  # from here on, this asymptotic series is good to the last place
_SHORTFALL = [(-1) ** k * math.prod(range(1, 2 * k + 2, 2)) for k in range(12)]


def _erf(x: Term) -> Term:
    """1 - exp(-x P(x)): one polynomial serves from zero to where the result rounds to one."""
    width = x.dtype.itemsize
    size = call("minimum", coefficients.ERF_LIMIT[width], abs(x))
    return call("copysign", call("expm1", size * polynomial(size, coefficients.ERF[width])), x)


def _fitted_tail(
    x: Term, offset: float, centres: dict[int, float], tables: dict[int, list[float]]
) -> Term:
    """A function of x >= 0 that falls about as 1 / (x + offset)."""
    bounded, centre = call("minimum", 2.0**60, x), centres[x.dtype.itemsize]
    t = (bounded - centre) / (bounded + centre)
    return polynomial(t, tables[x.dtype.itemsize]) / (x + offset)


def _scaled_tail(x: Term) -> Term:
    """erfcx(x) for x >= 0."""
    return _fitted_tail(x, 0.5, coefficients.ERFCX_CENTRE, coefficients.ERFCX)


def _tail_shortfall(u: Term) -> Term:
    """1 - sqrt(pi) x erfcx(x) beyond `_FAR`, in u = 1 / (2 x**2): the difference would cancel."""
    return u * polynomial(u, _SHORTFALL)


def _exp_of_square(x: Term, factor: float) -> Term:
    """exp(factor x**2), for a power of two. The rounding of the square would cost x**2 ULP."""
    size = call("minimum", 40, abs(x))
    lost = call("product_error", size, size)
    return call("exp", factor * (size * size)) * call("fma", lost, factor, 1)


def _erfcx(x: Term) -> Term:
    tail = _scaled_tail(abs(x))
    return where_needed(x < 0, lambda: 2 * _exp_of_square(x, 1) - tail, tail)


def _erfc(x: Term) -> Term:
    tail = _scaled_tail(abs(x)) * _exp_of_square(x, -1)
    return where(x < 0, 2 - tail, tail)


def _normal_tail(x: Term) -> tuple[Term, Term]:
    """The probability beyond |x|, as a slowly varying factor and exp(-x**2 / 2)."""
    factor = _fitted_tail(abs(x), 0.75, coefficients.NORMAL_CENTRE, coefficients.NORMAL)
    return factor, _exp_of_square(x, -0.5)


def _ndtr(x: Term) -> Term:
    factor, bell = _normal_tail(x)
    return where(x > 0, 1 - factor * bell, factor * bell)


def _log_ndtr(x: Term) -> Term:
    factor, bell = _normal_tail(x)
    return where(x > 0, call("log1p", -(factor * bell)), call("log", factor) - 0.5 * x * x)


def _inverse_mills(x: Term) -> Term:
    factor, bell = _normal_tail(x)
    return where(x > 0, bell, 1) / (_ROOT_TWO_PI * where(x > 0, 1 - factor * bell, factor))


def _erfcx_slope(x: Term) -> Term:
    """Up to `_FAR` this difference and the next lose more digits than float32 can spare."""
    far = -_ERF_SLOPE * _tail_shortfall(0.5 * call("square", 1 / x))
    return where(x > _FAR, far, 2 * x * call("erfcx", x) - _ERF_SLOPE)


def _inverse_mills_slope(x: Term) -> Term:
    out = call("inverse_mills", x)
    far = out * _tail_shortfall(call("square", 1 / x))
    return -scale_both(out, where(x * _ROOT_HALF < -_FAR, far, x + out))


def _evaluate_inverse_mills(x: Array) -> Array:
    return math.sqrt(2 / math.pi) / scipy_value("erfcx", -x * _ROOT_HALF)


def _inverse(x: Term, complement: Term) -> Term:
    """erfinv(x), given 1 - x**2 without cancellation: polynomials in its logarithm, after Giles."""
    w, split = -call("log", complement), coefficients.ERFINV_SPLIT

    def piece(centre: int) -> Term:
        return polynomial(call("log", w * (1 / centre)), coefficients.ERFINV_TAIL[centre])

    def tail() -> Term:
        ratio = where_needed(w > coefficients.ERFINV_FAR, lambda: piece(128), piece(16))
        return call("copysign", where(w < np.inf, call("sqrt", w) * ratio, w), x)

    return where_needed(w > split, tail, x * polynomial(w - split / 2, coefficients.ERFINV))


def _erfcinv(y: Term) -> Term:
    return _inverse(1 - y, y * (2 - y))


def _define_bell(name: str, rate: float) -> None:
    """exp(rate x**2). Written out, its slope at infinity would be zero times infinity."""
    define_special(
        name,
        lambda t, x, out: scale(t, scale(out, 2 * rate * x)),
        evaluate=lambda x: np.exp(rate * x * x),
        expansion=lambda x: call("exp", rate * x * x),
        cost=16,
    )


_define_bell("bell", -1)
_define_bell("normal_bell", -0.5)
define_special(
    "erf", lambda t, x, out: scale(t, _ERF_SLOPE * call("bell", x)), routine=_erf, cost=40
)
define_special(
    "erfc", lambda t, x, out: scale(t, -_ERF_SLOPE * call("bell", x)), routine=_erfc, cost=60
)
define_special(
    "erfcx", lambda t, x, out: scale(t, in_float64(_erfcx_slope)(x)), routine=_erfcx, cost=60
)
define_special(
    "ndtr",
    lambda t, x, out: scale(t, call("normal_bell", x) * (1 / _ROOT_TWO_PI)),
    routine=_ndtr,
    cost=60,
)
define_special(
    "log_ndtr", lambda t, x, out: scale(t, call("inverse_mills", x)), routine=_log_ndtr, cost=100
)
# The normal density over the distribution function, which stays finite where both vanish.
define_special(
    "inverse_mills",
    lambda t, x, out: scale(t, in_float64(_inverse_mills_slope)(x)),
    evaluate=_evaluate_inverse_mills,
    routine=_inverse_mills,
    cost=70,
)
define_special(
    "erfinv",
    lambda t, x, out: scale(t, call("exp", out * out) * (1 / _ERF_SLOPE)),
    routine=in_float64(lambda x: _inverse(x, (1 - x) * (1 + x))),
    cost=110,
)
define_special(
    "erfcinv",
    lambda t, x, out: scale(t, call("exp", out * out) * (-1 / _ERF_SLOPE)),
    routine=in_float64(_erfcinv),
    cost=110,
)
define_special(
    "ndtri",
    lambda t, x, out: scale(t, call("exp", 0.5 * out * out) * _ROOT_TWO_PI),
    routine=in_float64(lambda p: math.sqrt(2) * _inverse(2 * p - 1, 4 * p * (1 - p))),
    cost=110,
)
