"""Unit quaternions, as arrays whose last axis is x, y, z, w, and other forms of a rotation.

Signs and branches are SciPy's. Near the identity, series in the squared angle keep every derivative
finite. Where a form has no derivative, as at gimbal lock, that is NaN.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.rules.scipy.special.ufuncs import entry, with_derivative_of
from tracejit.tracing.array import as_array, call
from tracejit.tracing.array.coercion import require

_SMALL = 1e-4  # a squared angle, below which four terms of a series are exact
_LOCKED = 1e-7  # how near gimbal lock SciPy gives up the third angle


def parts(x: Any) -> list[Any]:
    return [x[..., k] for k in range(x.shape[-1])]


def joined(components: Sequence[Any]) -> Any:
    return call(np.stack, call(np.broadcast_arrays, *components), -1)


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    terms = [x * y for x, y in zip(a, b, strict=True)]
    return sum(terms[1:], terms[0])


def normalised(q: Any) -> Any:
    size = np.sqrt(dot(parts(q), parts(q)))
    require(size > 0, "Found zero norm quaternions in `quat`.")
    return q / size[..., None]


def product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = parts(p), parts(q)
    vector = [d * x + w * a + (b * z - c * y), d * y + w * b + (c * x - a * z)]
    return joined([*vector, d * z + w * c + (a * y - b * x), d * w - a * x - b * y - c * z])


def inverse(q: Any) -> Any:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def canonical(q: Any) -> Any:
    """The sign for which the first of w, x, y and z that is not zero is positive."""
    x, y, z, w = parts(q)
    flips = (w < 0) | (w == 0) & ((x < 0) | (x == 0) & ((y < 0) | (y == 0) & (z < 0)))
    return q * (1.0 - 2.0 * flips)[..., None]


def matrix_rows(q: Any) -> list[list[Any]]:
    x, y, z, w = parts(q)
    return [
        [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
    ]


def _outer_form(m: Any) -> Any:
    """The symmetric K for which q K q is the inner product of `m` with the matrix of q."""
    (a, b, c), (d, e, f), (g, h, i) = (parts(m[..., k, :]) for k in range(3))
    rows = [
        [a - e - i, b + d, c + g, h - f],
        [b + d, e - a - i, f + h, c - g],
        [c + g, f + h, i - a - e, d - b],
        [h - f, c - g, d - b, a + e + i],
    ]
    return np.stack([*map(joined, rows)], -2)


def from_orthogonal(m: Any) -> Any:
    """K + 1 is 4 q q', so its largest row gives q."""
    diagonal = [m[..., k, k] for k in range(3)]
    choice = np.argmax(joined([*diagonal, diagonal[0] + diagonal[1] + diagonal[2]]), -1)
    rows = np.take_along_axis(_outer_form(m) + np.eye(4), choice[..., None, None], -2)
    return normalised(rows[..., 0, :])


def leading(form: Any, q: Any) -> Any:
    """`q`, the leading eigenvector of `form`, with its derivatives to the third order.

    Those of `eigh` are not finite where the other eigenvalues tie, as they do for every rotation
    matrix. Each step of Newton's method from the answer doubles the orders that are right.
    """
    value = model = entry("stop_gradient")(q)
    for _ in range(2):
        image = (form * model[..., None, :]).sum(-1)
        height = (image * model).sum(-1, keepdims=True)
        along = model[..., None] * model[..., None, :]
        system = height[..., None] * (np.eye(4) + along) - form
        model = model + _solve_definite(system, image - height * model)
        model = model / np.sqrt((model * model).sum(-1, keepdims=True))
    return with_derivative_of(value, model)


def _solve_definite(matrix: Any, side: Any) -> Any:
    """Elimination with no pivoting, which gives NaN and no error if there is no one answer."""
    rows = np.concatenate([matrix, side[..., None]], -1)
    for k in range(4):
        pivot = rows[..., k, None, :] / rows[..., k, k, None, None]
        rows = np.where((np.arange(4) == k)[:, None], pivot, rows - rows[..., k, None] * pivot)
    return rows[..., 4]


def nearest(m: Any) -> Any:
    """The rotation whose matrix has the largest inner product with `m`."""
    form = _outer_form(m)
    q = np.linalg.eigh(entry("stop_gradient")(form))[1][..., -1]
    largest = np.take_along_axis(q, np.argmax(abs(q), -1)[..., None], -1)
    return leading(form, q * np.sign(largest))


def projected(m: Any) -> Any:
    """`nearest`, but with SciPy's very quaternion for a matrix that it takes to be orthogonal."""
    fixed, q = entry("stop_gradient")(m), nearest(m)
    is_orthogonal: Any = np.isclose(fixed @ fixed.mT, np.eye(3), atol=1e-12).all((-2, -1))
    direct = from_orthogonal(fixed)
    sign = np.where(is_orthogonal & ((q * direct).sum(-1) < 0), -1.0, 1.0)[..., None]
    return with_derivative_of(np.where(is_orthogonal[..., None], direct, q), sign * q)


def from_vector(v: Any) -> Any:
    square = dot(parts(v), parts(v))
    is_small = square < _SMALL
    angle = np.sqrt(np.where(is_small, 1.0, square))
    sine = 1 / 2 - square * (1 / 48 - square * (1 / 3840 - square / 645120))
    cosine = 1 - square * (1 / 8 - square * (1 / 384 - square / 46080))
    scale = np.where(is_small, sine, np.sin(angle / 2) / angle)
    return joined([*(scale * x for x in parts(v)), np.where(is_small, cosine, np.cos(angle / 2))])


def as_vector(q: Any) -> Any:
    *v, w = parts(canonical(q))
    square = dot(v, v)
    is_small = square < _SMALL / 4
    sine = np.sqrt(np.where(is_small, 1.0, square))
    series = 2 + square * (1 / 3 + square * (3 / 20 + square * 5 / 56))
    scale = np.where(is_small, series, 2 * np.arctan2(sine, w) / sine)
    return joined([scale * x for x in v])


def angle_of(q: Any) -> Any:
    """As a length, whose square the tracer differentiates exactly at zero."""
    return np.linalg.norm(as_vector(q), axis=-1)


def euler_axes(seq: str) -> tuple[list[int], bool]:
    """The axes, and whether they are fixed in space."""
    if not re.fullmatch("[xyz]{1,3}|[XYZ]{1,3}", seq) or re.search(r"(.)\1", seq):
        raise ValueError(f"Expected up to 3 axes of xyz or XYZ, each unlike the last, got {seq}")
    return ["xyz".index(letter) for letter in seq.lower()], seq.islower()


def chained(turns: Sequence[Any], is_extrinsic: bool) -> Any:
    q = turns[0]
    for turn in turns[1:]:
        q = product(turn, q) if is_extrinsic else product(q, turn)
    return q


def about_axis(axis: int, angle: Any) -> Any:
    return joined([*(np.sin(angle / 2) if k == axis else 0.0 for k in range(3)), np.cos(angle / 2)])


def as_euler(q: Any, seq: str) -> Any:
    """By the method of Bernardes and Viollet, from half the sum and difference of the outer two."""
    axes, is_extrinsic = euler_axes(seq)
    if len(axes) != 3:
        raise ValueError(f"Expected 3 axes, got {seq}.")
    i, j, last = axes if is_extrinsic else axes[::-1]
    k = 3 - i - j
    sign = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = q[..., 3], q[..., i], q[..., j], sign * q[..., k]
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    mean, half = np.arctan2(b, a), np.arctan2(d, c)
    is_low, is_locked = middle <= _LOCKED, (middle <= _LOCKED) | (np.pi - middle <= _LOCKED)
    whole = np.where(is_low, 2 * mean, -2 * half if is_extrinsic else 2 * half)
    first = np.where(is_locked, whole if is_extrinsic else 0.0, mean - half)
    third = np.where(is_locked, 0.0 if is_extrinsic else whole, mean + half)
    angles = [first, middle, third] if last == i else [first, middle - np.pi / 2, sign * third]
    found = joined(angles if is_extrinsic else angles[::-1])
    found = found + 2 * np.pi * (1.0 * (found < -np.pi) - (found > np.pi))
    no_slope = (np.where(is_locked, np.nan, 0.0) * dot(parts(q), [1.0, 2.0, 4.0, 8.0]))[..., None]
    return with_derivative_of(found, found + no_slope)


def between(a: Any, b: Any) -> Any:
    """The shortest rotation that takes the unit vector `b` to `a`."""
    normal, middle = np.cross(b, a), a + b
    x, y, z = parts(a)
    across = as_array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])[np.argmin(abs(a))]
    is_opposite = (abs(normal).max() <= 0) & (a @ b < 0)
    no_slope = np.where(is_opposite, np.nan, 0.0) * (middle @ np.array([1.0, 2.0, 4.0]))
    q = normalised(np.append(np.where(is_opposite, across, normal), middle @ middle / 2))
    return with_derivative_of(q, q + no_slope)
