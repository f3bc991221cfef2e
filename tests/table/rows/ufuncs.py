"""Elementwise ufuncs, their methods and keywords, `where` and `clip`."""

import numpy as np

from tests.table.row import booleans, complexes, integers, positive, real, row, unit


def each(names, *samples, **options):
    return [row(getattr(np, name), *samples, **options) for name in names.split()]


def with_keywords(x, y, keep):
    out = np.ones_like(x)
    np.add(x, y, out=out, where=keep)
    return out, np.add(x, y, dtype=np.complex128), np.add(x, 1, np.zeros((2, *x.shape)))


def added_at(x, places, y):
    x = x.copy()
    np.add.at(x, places, y)
    np.subtract.at(x, (slice(None), [0, 0]), 2)
    return x


def combined_at(x, places, y):
    high, product = x.copy(), x.copy()
    np.maximum.at(high, places, y)
    np.multiply.at(product, places, y)
    np.negative.at(product, [0, 2])
    return high, product


ROWS = [
    *each("negative positive absolute fabs sign square cbrt conjugate", real(3, 4)),
    *each(
        "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh", real(3, 4, low=-1.3, high=1.3)
    ),
    *each("deg2rad rad2deg degrees radians floor ceil trunc rint modf frexp", real(3, 4)),
    *each("sqrt log log2 log10 log1p", positive(3, 4)),
    *each("arcsin arccos arctanh", unit(3, 4)),
    *each("isnan isinf isfinite signbit logical_not spacing", real(3, 4), smooth=False),
    row(np.reciprocal, positive(3, 4)),
    row(np.arccosh, real(3, 4, low=1.2, high=4)),
    *each("add subtract multiply maximum minimum fmax fmin", real(3, 4), real(4)),
    *each("arctan2 hypot logaddexp logaddexp2 copysign heaviside", real(3, 1), real(3, 4)),
    *each("divide floor_divide remainder fmod divmod", real(3, 4), positive(4)),
    *each("power float_power", positive(3, 4), real(4)),
    *each(
        "equal not_equal less less_equal greater greater_equal", real(3, 4), real(4), smooth=False
    ),
    *each("logical_and logical_or logical_xor nextafter", real(3, 4), real(4), smooth=False),
    *each(
        "bitwise_and bitwise_or bitwise_xor gcd lcm", integers(3, 4, low=-9, high=20), integers(4)
    ),
    *each("left_shift right_shift", integers(3, 4, low=-9), integers(4, high=70)),
    *each("invert bitwise_count", integers(3, 4, low=-9, high=99)),
    row(np.ldexp, real(3, 4), integers(4, low=-3)),
    row(np.power, lambda x: [x**k for k in (0, 1, 2, 3, 6, 0.5, 1.5, 2.0)] + [2**x], positive(5)),
    row(np.multiply, lambda z, x: (z * x / (z + 3), abs(z), z**2, z < x), complexes(5), real(5)),
    row(np.add, with_keywords, real(3, 4), real(4), booleans(3, 4)),
    row(np.add.reduce, real(3, 4), axis=(0, 1), keepdims=True, initial=2),
    row(np.subtract.reduce, real(3, 4), axis=1),
    row(np.logaddexp.reduce, real(5, 3)),
    row(np.fmax.reduce, real(5, 3), axis=None),
    row(np.add.accumulate, real(3, 4), axis=1),
    row(np.maximum.accumulate, real(5, 2)),
    row(np.logaddexp.accumulate, real(5, 2)),
    row(np.subtract.accumulate, real(3, 4), axis=-1),
    row(np.subtract.outer, real(3, 2), real(4)),
    row(np.add.at, added_at, real(3, 4), integers(5, low=-3, high=3), real(5, 4)),
    row(np.maximum.at, combined_at, real(3), integers(5, low=-3, high=3), real(5)),
    row(
        np.where,
        lambda c, x, y: (np.where(c, x, y), np.where(x, 1, y)),
        booleans(3, 1),
        real(4),
        real(3, 4),
    ),
    row(
        np.clip,
        lambda x, y: (np.clip(x, -1, y), np.clip(x, None, 1), np.clip(x, min=y)),
        real(3, 4),
        unit(4),
    ),
    row(np.ndarray.clip, lambda x: (x.clip(0), x.clip(max=0.5)), real(3, 4)),
]
