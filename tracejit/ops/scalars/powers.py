"""Powers, roots and the hypotenuse."""

from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.arithmetic import scale, scale_both, where
from tracejit.ops.scalars.formulas import define_formula, iterate
from tracejit.ops.shapes import broadcast, broadcast_shapes, uniform_value

# Beyond these, the roundings of repeated multiplication can add up to more than 4 ULP.
_LOWEST_MULTIPLIED, _HIGHEST_MULTIPLIED = -2, 5
_HIGHEST_COMPENSATED = 64


def _evaluate_power(x: Array, y: Array) -> Array:
    """A negative integer exponent, for which NumPy raises, counts as zero."""
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


def multiplied_power(x: Any, exponent: int) -> Any:
    """A term, or a complex pair of terms, to a power that is not negative."""
    if exponent <= 1:
        return x if exponent else x.like(1)
    half = multiplied_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _compensated_power(x: Term, exponent: int) -> Term:
    """Repeated multiplication, with the rounding errors carried alongside and added at the end."""
    base, base_error = x, None
    if exponent < 0:
        base = 1 / x
        base_error = base * ((1 - base * x) - call("product_error", base, x))
    power, error = base, base_error
    for bit in f"{abs(exponent):b}"[1:]:
        lost = call("product_error", power, power)
        error = lost if error is None else call("fma", power + power, error, lost)
        power = power * power
        if bit == "1":
            error = call("fma", error, base, call("product_error", power, base))
            error = error if base_error is None else call("fma", power, base_error, error)
            power = power * base
    assert error is not None
    return where(abs(error) < abs(power), power + error, power)


def _constant_power(x: Term, exponent: float) -> Term | None:
    """`x ** exponent` where something cheaper than a logarithm and an exponential is accurate."""
    if x.dtype.kind != "f":
        return multiplied_power(x, max(int(exponent), 0))
    if _LOWEST_MULTIPLIED <= exponent <= _HIGHEST_MULTIPLIED and exponent == int(exponent):
        return multiplied_power(x if exponent >= 0 else 1 / x, abs(int(exponent)))
    if exponent == 0.5:
        return call("sqrt", x)  # as NumPy does, though `pow` differs at -0.0 and -inf
    if exponent == -3:
        return (1 / x) / (x * x)
    if abs(exponent) <= _HIGHEST_COMPENSATED and exponent == int(exponent):
        return _compensated_power(x, int(exponent))
    if exponent not in (-2.5, -1.5, -0.5, 1.5, 2.5):
        return None
    base = where(x.equals(-np.inf), np.inf, x + 0.0)
    root = call("sqrt", base)
    if exponent > 0:
        return multiplied_power(base, int(exponent)) * root
    return 1 / root if exponent == -0.5 else (1 / root) / multiplied_power(base, int(-exponent))


def _power(x: Term, y: Term) -> Term:
    exponent = uniform_value(y.value)
    if exponent is not None and (result := _constant_power(x, exponent.item())) is not None:
        return Term(broadcast(result.value, broadcast_shapes(x.value.shape, y.value.shape)))
    return call("real_power" if x.dtype.kind == "f" else "integer_power", x, y)


def _integer_power(x: Term, y: Term) -> Term:
    def step(total: Term, base: Term, bits: Term) -> tuple[Term, Term, Term]:
        return where((bits & 1).equals(1), total * base, total), base * base, bits >> 1

    return iterate(lambda total, base, bits: bits > 0, step, x.like(1), x, y)[0]


def _by_base(t: Term, x: Term, y: Term, out: Term) -> Term:
    """A negative power is a quotient: the next lower one may leave the range where it does not."""
    exponent = uniform_value(y.value)
    if exponent is None or exponent == 0:
        slope = scale(y, call("power", x, y - 1))
        if x.dtype.kind == "c" or exponent == 0:
            return scale(t, slope)
        divides = (y < 0) & call("isfinite", y)
        return scale(scale(t, where(divides, out, 1)), where(divides, y / x, slope))
    if exponent.real < 0:
        return scale(scale(t, out), y / x)
    lower = x if exponent == 2 else call("power", x, exponent - 1)
    return scale(t, exponent * lower)


def _by_exponent(t: Term, x: Term, y: Term, out: Term) -> Term:
    return scale(t, scale_both(out, call("log", where(x.equals(0), 1, x))))


def _cube_root(x: Term) -> Term:
    """A step of Halley's method, from an estimate short enough that its square is exact."""
    size, dropped = abs(x), np.finfo(x.dtype).nmant // 2 + 1
    estimate = call("to_bits", call("exp", call("log", size) * (1 / 3)))
    root = call("from_bits", estimate & -(1 << dropped))
    other = size / (root * root)
    refined = root + root * ((other - root) / (root + root + other))
    return where((size > 0) & (size < np.inf), call("copysign", refined, x), x)


def _hypotenuse(x: Term, y: Term) -> Term:
    """Both legs are scaled by a power of two if their squares would leave the range."""
    top = np.finfo(x.dtype).maxexp
    limit, factor = 2.0 ** (top * 3 // 8), 2.0 ** (top * 11 // 16)
    larger = call("maximum", abs(x), abs(y))
    large, small = larger > limit, larger < 1 / limit
    shrink = where(large, 1 / factor, where(small, factor, x.like(1)))
    grow = where(large, factor, where(small, 1 / factor, x.like(1)))
    a, b = x * shrink, y * shrink
    length = call("sqrt", a * a + b * b) * grow
    return where(call("isinf", x) | call("isinf", y), np.inf, length)


define("sqrt", 1, "fc", lambda t, x, out: scale(t, 0.5 / out), cost=10)
define(
    "cbrt", 1, "f", lambda t, x, out: scale(t, (1 / 3) / (out * out)), routine=_cube_root, cost=60
)
define("power", 2, "iufc", _by_base, _by_exponent, evaluate=_evaluate_power, expansion=_power)
define("real_power", 2, "f", _by_base, _by_exponent, evaluate=np.power, cost=90)
define("integer_power", 2, "iu", evaluate=_evaluate_power, routine=_integer_power, cost=60)
define(
    "hypot",
    2,
    "f",
    lambda t, x, y, out: scale(t, where(out.equals(0), 0, call("leg_share", x, y, out))),
    lambda t, x, y, out: scale(t, where(out.equals(0), 0, call("leg_share", y, x, out))),
    routine=_hypotenuse,
    cost=28,
)
# x / r, where r is hypot(x, y) and so is no variable of its own. By the quotient rule, the slope in
# the longer leg would cancel.
define_formula(
    "leg_share",
    lambda t, x, y, r, out: scale(t, call("leg_share", y, x, r) * (call("leg_share", y, x, r) / r)),
    lambda t, x, y, r, out: scale(t, -out * (call("leg_share", y, x, r) / r)),
    lambda *_: None,
    expansion=lambda x, y, r: where(call("isinf", x) & call("isfinite", y), call("sign", x), x / r),
    cost=12,
)
