"""Each function of complex numbers in the table, as a formula in real and imaginary parts.

Branch cuts are NumPy's, and the sign of a zero chooses their side. The inverse functions follow
Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import BOOL
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.scalars.exponential import LN2, LN10
from tracejit.ops.scalars.powers import multiplied_power
from tracejit.ops.shapes import uniform_value

_NAN = complex(np.nan, np.nan)
_MULTIPLIED_BELOW = 100  # NumPy multiplies out the whole exponents that are smaller than this
_NEAR_OVERFLOW = 80  # an exponent above which exp(-x) is lost beside exp(x), in either dtype


@dataclass(frozen=True)
class Complex:
    real: Term
    imag: Term

    def like(self, number: complex) -> Complex:
        return Complex(self.real.like(number.real), self.real.like(number.imag))

    def each(self, function: Callable[[Term], Term]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def either(self, predicate: str) -> Term:
        return call(predicate, self.real) | call(predicate, self.imag)

    def is_zero(self) -> Term:
        return self.real.equals(0) & self.imag.equals(0)

    def shifted(self, number: float) -> Complex:
        """Adds to the real part alone, which keeps the sign of an imaginary zero."""
        return Complex(self.real + number, self.imag)

    def __neg__(self) -> Complex:
        return self.each(operator.neg)

    def __abs__(self) -> Term:
        return call("hypot", self.real, self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares neither part of the divisor."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        wide = abs(c) >= abs(d)
        larger, smaller = where(wide, c, d), where(wide, d, c)
        ratio = smaller / larger
        inverse = 1 / (larger + smaller * ratio)
        quotient = _choose(
            wide, Complex(a + b * ratio, b - a * ratio), Complex(a * ratio + b, b * ratio - a)
        )
        return _choose(
            other.is_zero(), self.each(lambda x: x * np.inf), quotient.each(lambda x: x * inverse)
        )


def _choose(condition: Term, z: Complex, w: Complex) -> Complex:
    return Complex(where(condition, z.real, w.real), where(condition, z.imag, w.imag))


def _equal(z: Complex, w: Complex) -> Term:
    return z.real.equals(w.real) & z.imag.equals(w.imag)


def _ordered(compare: Callable[[Term, Term], Term]) -> Callable[[Complex, Complex], Term]:
    def ordered(z: Complex, w: Complex) -> Term:
        numbers = z.imag.equals(z.imag) & w.imag.equals(w.imag)
        return ((z.real < w.real) & numbers) | (z.real.equals(w.real) & compare(z.imag, w.imag))

    return ordered


_less, _less_equal = _ordered(operator.lt), _ordered(operator.le)


def _logical(name: str) -> Callable[..., Term]:
    return lambda *numbers: call(
        name, *[z.real.astype(BOOL) | z.imag.astype(BOOL) for z in numbers]
    )


def _angle(z: Complex) -> Term:
    return call("arctan2", z.imag, z.real)


def _sign(z: Complex) -> Complex:
    size = abs(z)
    along_axis = z.each(lambda x: where(call("isinf", x), call("sign", x), 0))
    infinite = _choose(call("isinf", z.real) & call("isinf", z.imag), z.like(_NAN), along_axis)
    finite = z.each(lambda x: where(size.equals(0), 0, x / size))
    return _choose(z.either("isinf"), infinite, finite)


def _sqrt(z: Complex) -> Complex:
    larger = call("maximum", abs(z.real), abs(z.imag))
    # The root of a power of four is exact, and the scaled sum neither overflows nor is subnormal.
    factor, undo = (
        where(larger > 1, a, larger.like(b)) for a, b in ((0.25, 2.0**60), (2, 2.0**-30))
    )
    scaled = z.each(lambda x: x * factor)
    major = call("sqrt", 0.5 * (abs(scaled.real) + abs(scaled))) * undo
    minor = where(major.equals(0), 0, abs(z.imag) / (major + major))
    infinite = call("isinf", z.imag)
    real = where(infinite, np.inf, where(z.real < 0, minor, major))
    imag = where(infinite, np.inf, where(z.real < 0, major, minor))
    return Complex(real, call("copysign", imag, z.imag))


def _grown(factor: Term, x: Term, usual: Term) -> Term:
    """`usual`, but factor * exp(x) for a large x, finite wherever the product is."""
    half = call("exp", 0.5 * x)
    return where(x > _NEAR_OVERFLOW, where(factor.equals(0), factor, factor * half * half), usual)


def _exp(z: Complex) -> Complex:
    growth, angle = call("exp", z.real), z.imag
    phase = Complex(call("cos", angle), call("sin", angle))
    result = phase.each(lambda x: _grown(x, z.real, x * growth))
    return _choose(z.real.equals(-np.inf) & ~call("isfinite", angle), z.like(0), result)


def _expm1(z: Complex) -> Complex:
    half_sine, whole = call("sin", 0.5 * z.imag), _exp(z)
    near = call("expm1", z.real) * call("cos", z.imag) - 2 * half_sine * half_sine
    return Complex(where(z.real > 1, whole.real - 1, near), whole.imag)


def _log(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    larger = call("maximum", x, y)
    ratio = where(x.equals(y), 1, call("minimum", x, y) / larger)
    return Complex(call("log", larger) + 0.5 * call("log1p", ratio * ratio), _angle(z))


def _log1p(z: Complex) -> Complex:
    x, y, far = z.real, z.imag, _log(z.shifted(1))
    near = 0.5 * call("log1p", x * (2 + x) + y * y)
    return Complex(where(abs(x) + abs(y) < 0.5, near, far.real), far.imag)


def _power(z: Complex, w: Complex) -> Complex:
    real, imag = uniform_value(w.real.value), uniform_value(w.imag.value)
    if real is not None and imag == 0 and real == 0.5:
        return _sqrt(z)
    if real is not None and imag == 0 and abs(real) < _MULTIPLIED_BELOW and real == int(real):
        result = multiplied_power(z, abs(int(real)))
        result = z.like(1) / result if real < 0 else result
    else:
        result = _exp(w * _log(z))
        if real is None or imag is None:
            whole = w.imag.equals(0) & call("rint", w.real).equals(w.real)
            multiplied = whole & (abs(w.real) < _MULTIPLIED_BELOW)
            result = _choose(multiplied, _whole_power(z, w.real), result)
    at_zero = _choose(w.real > 0, z.like(0), z.like(_NAN))
    return _choose(w.is_zero(), z.like(1), _choose(z.is_zero(), at_zero, result))


def _whole_power(z: Complex, exponent: Term) -> Complex:
    bits, total = abs(exponent).astype(np.int32), z.like(1)
    for place in range(_MULTIPLIED_BELOW.bit_length()):
        total, z = _choose((bits & (1 << place)).differs(0), total * z, total), z * z
    return _choose(exponent < 0, z.like(1) / total, total)


def _sinh_times(x: Term, factor: Term) -> Term:
    return _grown(call("copysign", 0.5, x) * factor, abs(x), call("sinh", x) * factor)


def _cosh_times(x: Term, factor: Term) -> Term:
    return _grown(0.5 * factor, abs(x), call("cosh", x) * factor)


def _sinh(z: Complex) -> Complex:
    return Complex(
        _sinh_times(z.real, call("cos", z.imag)), _cosh_times(z.real, call("sin", z.imag))
    )


def _cosh(z: Complex) -> Complex:
    return Complex(
        _cosh_times(z.real, call("cos", z.imag)), _sinh_times(z.real, call("sin", z.imag))
    )


def _tanh(z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh(x)**2 + cos(y)**2), where nothing cancels."""
    x, sine, cosine = z.real, call("sin", z.imag), call("cos", z.imag)
    rise = call("sinh", x)
    divisor = rise * rise + cosine * cosine
    near = Complex(rise * call("cosh", x) / divisor, sine * cosine / divisor)
    far = Complex(call("copysign", 1, x), 4 * sine * cosine * call("exp", -2 * abs(x)))
    return _choose(abs(x) > 22, far, near)


def _arcsin(z: Complex) -> Complex:
    s, t = _sqrt((-z).shifted(1)), _sqrt(z.shifted(1))
    real = call("arctan2", z.real, s.real * t.real - s.imag * t.imag)
    return Complex(real, call("arcsinh", s.real * t.imag - s.imag * t.real))


def _arccos(z: Complex) -> Complex:
    s, t = _sqrt((-z).shifted(1)), _sqrt(z.shifted(1))
    imag = call("arcsinh", t.real * s.imag - t.imag * s.real)
    return Complex(2 * call("arctan2", s.real, t.real), imag)


def _arccosh(z: Complex) -> Complex:
    angle = _arccos(z)
    return Complex(abs(angle.imag), call("copysign", angle.real, z.imag))


def _arctanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    distance = call("hypot", 1 - x, y)
    far = 0.25 * call("log1p", 4 * (x / distance) / distance)
    real = where(distance < math.ulp(1), 0.5 * (LN2 - call("log", distance)), far)
    imag = 0.5 * call("arctan2", y, 0.5 * ((1 - x) * (1 + x) - y * y))
    return Complex(call("copysign", real, z.real), imag)


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """f(i z) / i, which turns a hyperbolic function into a circular one, and back."""
    return lambda z: -_times_i(function(_times_i(z)))


COMPLEX_FUNCTIONS: dict[str, Callable[..., Complex | Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "positive": lambda z: z,
    "stop_gradient": lambda z: z,
    "held": lambda condition, z: z,
    "multiply": operator.mul,
    "square": lambda z: z * z,
    "divide": operator.truediv,
    "reciprocal": lambda z: _choose(z.is_zero(), z.like(_NAN), z.like(1) / z),
    "fma": lambda z, w, addend: z * w + addend,
    "scale_both": lambda z, w: _choose(z.is_zero() | w.is_zero(), z.like(0), z * w),
    "where": _choose,
    "maximum": lambda z, w: _choose(_less_equal(w, z) | z.either("isnan"), z, w),
    "minimum": lambda z, w: _choose(_less_equal(z, w) | z.either("isnan"), z, w),
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda z, w: _less(w, z),
    "greater_equal": lambda z, w: _less_equal(w, z),
    "isnan": lambda z: z.either("isnan"),
    "isinf": lambda z: z.either("isinf"),
    "isfinite": lambda z: call("isfinite", z.real) & call("isfinite", z.imag),
    **{
        name: _logical(name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")
    },
    "absolute": abs,
    "angle": _angle,
    "sign": _sign,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "rint": lambda z: z.each(lambda x: call("rint", x)),
    "sqrt": _sqrt,
    "power": _power,
    "exp": _exp,
    "exp2": lambda z: _exp(z.each(lambda x: x * LN2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z).each(lambda x: x * (1 / LN2)),
    "log10": lambda z: _log(z).each(lambda x: x * (1 / LN10)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _rotated(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _rotated(_arctanh),
    "arcsinh": _rotated(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}
