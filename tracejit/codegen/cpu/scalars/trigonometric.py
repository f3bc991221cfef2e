"""sin, cos, tan and arctan2.

The first three write x = n pi / 2 + r and evaluate both the sine and the cosine of r, so a function
and its derivative share nearly all their instructions. Huge arguments go to the C library.
"""

import math
from collections.abc import Callable

import numpy as np

from tracejit.codegen.cpu.scalars import coefficients
from tracejit.codegen.cpu.scalars.flow import slow_path
from tracejit.codegen.cpu.scalars.vector import Vector, polynomial, select

# Up to these the parts of pi / 2 leave an accurate remainder, even next to a multiple of it.
_LARGEST_REDUCED = {4: 2.0**17, 8: 2.0**40}
_LARGEST_REDUCED_WITHOUT_FMA = 2.0**20


def _circular(name: str, combine: Callable[[Vector, Vector, Vector], Vector], x: Vector) -> Vector:
    """`combine` takes sin(r), cos(r) and an integer whose lowest bits are those of n."""
    if x.has_fma:
        parts, largest = x.pick(coefficients.HALF_PI_PARTS), x.pick(_LARGEST_REDUCED)
    elif x.dtype.itemsize == 8:
        parts, largest = x.pick(coefficients.HALF_PI_SHORT_PARTS), _LARGEST_REDUCED_WITHOUT_FMA
    else:
        return _circular(name, combine, x.cast("fpext", np.float64)).cast("fptrunc", x.dtype)
    shifter = 1.5 * 2.0**x.precision
    key = x.fma(2 / math.pi, shifter)
    n, r = key - shifter, x
    for part in parts:
        r = n.fma(-part, r)
    square = r * r
    # Adding zero makes the factor +0.0 at zero, which keeps the sign of r.
    sine = r.fma(square.fma(polynomial(square, x.pick(coefficients.SIN)), 0), r)
    cosine = square.fma(polynomial(square, x.pick(coefficients.COS)), 1)
    usual = combine(sine, cosine, key.bits())
    return slow_path(abs(x) > largest, usual, f"{name}.huge", lambda a: a.intrinsic(name), x)


def _is_odd(n: Vector) -> Vector:
    return (n & 1).differs(0)


def _turned(sine: Vector, cosine: Vector, n: Vector) -> Vector:
    """sin(r + n pi / 2)."""
    sign = (n & 2) << (8 * n.dtype.itemsize - 2)
    return (select(_is_odd(n), cosine, sine).bits() ^ sign).floats()


def _ratio(sine: Vector, cosine: Vector, n: Vector) -> Vector:
    odd = _is_odd(n)
    return select(odd, -cosine, sine) / select(odd, sine, cosine)


def sin(x: Vector) -> Vector:
    return _circular("sin", _turned, x)


def cos(x: Vector) -> Vector:
    return _circular("cos", lambda sine, cosine, n: _turned(sine, cosine, n + 1), x)


def tan(x: Vector) -> Vector:
    return _circular("tan", _ratio, x)


def arctan2(y: Vector, x: Vector) -> Vector:
    """The angle within the first octant, then reflected into its own."""
    across, up = abs(x), abs(y)
    steep = up > across
    slope = select(steep, across, up) / select(steep, up, across)
    square = slope * slope
    angle = (slope * square).fma(polynomial(square, x.pick(coefficients.ATAN)), slope)
    angle = select(up.equals(across), select(up.equals(0), 0, x.like(math.pi / 4)), angle)
    leftward = x.cast("bitcast", f"i{x.dtype.itemsize}") < 0
    axis = select(steep, math.pi / 2, select(leftward, math.pi, x.like(0)))
    return (axis + select(steep ^ leftward, -angle, angle)).with_sign_of(y)
