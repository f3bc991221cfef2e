"""`map_coordinates`, and the transforms of `scipy.ndimage` that are made of it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from scipy import ndimage

from tracejit.rules.scipy.ndimage import splines
from tracejit.rules.scipy.ndimage.filters import for_each_axis
from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.special.ufuncs import with_derivative_of
from tracejit.rules.scipy.tables import against, weighted_sum
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.coercion import destination, require

_MODES = ("constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap")
_MARGIN = 12  # by which SciPy extends an image, in the modes that its filter has no rule for


def _options(order: Any, mode: Any) -> tuple[int, str]:
    order, mode = operator.index(order), "reflect" if mode == "grid-mirror" else mode
    if not 0 <= order <= 5 or mode not in _MODES:
        raise RuntimeError("spline order or boundary mode not supported")
    return order, mode


def _doubles(image: Any) -> Any:
    return as_array(image, np.promote_types(image.dtype, float))


def _dtype_of(output: Any, image: Any) -> Any:
    like = image if output is None else output
    return like.dtype if isinstance(like, np.ndarray) else np.dtype(like)


def _stored(values: Any, image: Any, output: Any) -> Any:
    """In `output`, which is an array, a dtype or None. Integers are rounded and saturate."""
    is_array, dtype = isinstance(output, np.ndarray), _dtype_of(output, image)
    if values.dtype.kind == "c" and not is_array:
        dtype = np.promote_types(dtype, np.complex64)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = np.nextafter(float(limits.max + 1), 0)
        values = np.clip(np.trunc(values + np.copysign(0.5, values)), limits.min, highest)
    elif dtype.kind == "b":
        values = np.trunc(values)
    if not is_array:
        return values.astype(dtype, order="C")
    if output.shape != values.shape or (values.dtype.kind == "c" and dtype.kind != "c"):
        raise RuntimeError("output shape or dtype not correct")
    destination(output)[...] = values.astype(dtype)
    return output


def _resampled(
    image: Any,
    coordinates: Sequence[Any],
    order: Any,
    mode: Any,
    cval: Any,
    prefilter: Any,
    is_grid: bool = False,
) -> Any:
    """Along the first axes of `image`. With `is_grid`, at all combinations of the coordinates."""
    (order, mode), table, rank = _options(order, mode), _doubles(image), len(coordinates)
    if not rank:
        raise RuntimeError("input and output rank must be > 0")
    fill = {"constant_values": cval} if mode == "grid-constant" else {"mode": "edge"}

    def padded(width: int) -> Any:
        return call(np.pad, table, [(width, width)] * rank + [(0, 0)] * (table.ndim - rank), **fill)

    margin = 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            table, margin = padded(_MARGIN), _MARGIN
        for axis in range(rank):
            table = splines.coefficients(table, order, axis, mode)
    if mode == "grid-constant":
        table, margin = padded(1), margin + 1
    pairs = zip(coordinates, table.shape, strict=False)
    axes, inside = zip(*[splines.taps(x + margin, n, order, mode) for x, n in pairs], strict=True)
    if is_grid:
        for axis, taps in enumerate(axes):
            table = np.moveaxis(weighted_sum(np.moveaxis(table, axis, 0), [taps]), 0, axis)
        inside = tuple(against(holds, rank - axis) for axis, holds in enumerate(inside))
    else:
        table = weighted_sum(table, axes)
    is_inside = functools.reduce(np.logical_and, inside)
    return np.where(against(is_inside, image.ndim - rank + 1), table, cval)


def _steps(n: Any) -> Any:
    return call(np.arange, operator.index(n), dtype=float)


def _mapped(matrix: Any, offset: Any, shape: Any) -> list[Any]:
    steps = [against(_steps(n), len(shape) - axis) for axis, n in enumerate(shape)]
    return [
        sum(map(operator.mul, steps, row), start) for row, start in zip(matrix, offset, strict=True)
    ]


@when_traced(ndimage.spline_filter1d)
def spline_filter1d(
    input: Any, order: Any = 3, axis: Any = -1, output: Any = np.float64, mode: Any = "mirror"
) -> Any:
    image, (order, mode) = as_array(input), _options(order, mode)
    axis = normalize_axis_index(static(axis), image.ndim)
    found = splines.coefficients(_doubles(image), order, axis, mode)
    is_whole = _dtype_of(output, image).kind in "iu"
    return _stored(np.trunc(found) if is_whole else found, image, output)


@when_traced(ndimage.spline_filter)
def spline_filter(
    input: Any, order: Any = 3, output: Any = np.float64, mode: Any = "mirror"
) -> Any:
    if order < 2:
        raise RuntimeError("spline order not supported")
    image = as_array(input)
    for axis in range(image.ndim):
        image = spline_filter1d(image, order, axis, output, mode)
    return image


@when_traced(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, points = as_array(input), as_array(coordinates)
    if points.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    if points.ndim < 2 or len(points) != image.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    found = _resampled(image, list(points.astype(float)), order, mode, cval, prefilter)
    return _stored(found, image, output)


@when_traced(ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, m = as_array(input), as_array(matrix, float)
    like, rank = output if isinstance(output, np.ndarray) else image, image.ndim
    shape = like.shape if output_shape is None else output_shape
    if m.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        is_affine = m[rank:] == (np.arange(rank + 1) == rank)
        require(is_affine, "Expected a homogeneous matrix, whose bottom row is 0, ..., 0, 1")
        m, offset = m[:rank, :rank], m[:rank, rank]
    if m.shape not in ((rank,), (rank, len(shape))):
        raise RuntimeError("affine matrix has wrong number of rows or columns")
    offset = as_array(for_each_axis(offset, rank), float)
    if m.ndim == 1:
        points = [(_steps(n) + offset[k] / m[k]) * m[k] for k, n in enumerate(shape)]
    else:
        points = _mapped(m, offset, shape)
    found = _resampled(image, points, order, mode, cval, prefilter, m.ndim == 1)
    return _stored(found, image, output)


@when_traced(ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image = as_array(input)
    shifts = for_each_axis(shift, image.ndim)
    points = [_steps(n) - by for n, by in zip(image.shape, shifts, strict=True)]
    return _stored(_resampled(image, points, order, mode, cval, prefilter, True), image, output)


@when_traced(ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    *,
    grid_mode: Any = False,
) -> Any:
    """The factors only choose the result's shape."""
    image, points = as_array(input), []
    factors = for_each_axis(zoom, image.ndim)
    if prefilter and all(factor == 1 for factor in factors):
        return _stored(_doubles(image), image, output)
    for n, factor in zip(image.shape, factors, strict=True):
        m = int(np.rint(n * factor))
        if grid_mode:
            points.append((_steps(m) + 0.5) * (n / m if m else 1.0) - 0.5)
        else:
            points.append(_steps(m) * ((n - 1) / (m - 1) if m != 1 else 1.0))
    return _stored(_resampled(image, points, order, mode, cval, prefilter, True), image, output)


def _cosine_and_sine(degrees: Any) -> list[Any]:
    """Exact at right angles, where an error would push the image's edge outside."""
    quarters = np.rint(degrees / 90)
    is_right = abs(degrees - 90 * quarters) <= 0
    found = np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))
    return [with_derivative_of(np.where(is_right, np.rint(x), x), x) for x in found]


@when_traced(ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: Any = True,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image = as_array(input)
    plane = sorted(normalize_axis_tuple([int(axis) for axis in axes], image.ndim))
    if len(plane) != 2:
        raise ValueError("axes should contain exactly two values")
    stack, (c, s) = (
        call(np.moveaxis, image, plane, (0, 1)),
        _cosine_and_sine(as_array(angle, float)),
    )
    matrix, old = as_array([[c, s], [-s, c]]), np.array(stack.shape[:2])
    new = static((abs(matrix) @ old + 0.5).astype(int)) if reshape else old
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    found = _resampled(stack, _mapped(matrix, offset, new), order, mode, cval, prefilter)
    return _stored(np.moveaxis(found, (0, 1), plane), image, output)
