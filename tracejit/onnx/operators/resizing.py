"""Resize, one axis at a time: each output is a weighted sum of a few inputs.

The positions and weights follow from shapes alone, so they are computed here in plain NumPy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit.onnx.operators.registry import choose, operator
from tracejit.ops.primitive import Array

_ROUNDINGS = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Resize", static="roi scales sizes")
def resize(
    x: Any,
    roi: Sequence[float] | None = None,
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    chosen = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    lengths, dtype = [x.shape[axis] for axis in chosen], x.dtype
    scales, sizes = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    crops: Any = np.reshape(roi, (2, -1)).T if roi else [(0, 1)] * len(chosen)
    kernels = {"nearest": None, "linear": (_triangle, 1), "cubic": (cubic(cubic_coeff_a), 2)}
    kernel, is_outside = choose(kernels, mode, "mode"), np.False_
    for axis, length, scale, size, crop in zip(chosen, lengths, scales, sizes, crops, strict=True):
        centres = _centres(coordinate_transformation_mode, length, scale, size, *crop)
        trailing = (1,) * (x.ndim - 1 - axis)
        if size == length and np.array_equal(centres, np.arange(length)):
            continue
        if kernel is None:
            nearest = choose(_ROUNDINGS, nearest_mode, "nearest_mode")(centres)
            x = np.take(x, nearest.clip(0, length - 1).astype(np.int64), axis)
        else:
            stretch = min(scale, 1) if antialias else 1
            taps, weights = _taps(
                centres, length, kernel[0], kernel[1], stretch, bool(exclude_outside)
            )
            weights = weights.astype(np.result_type(dtype, np.float32))
            x = np.sum(np.take(x, taps, axis) * weights.reshape(taps.shape + trailing), axis + 1)
        if coordinate_transformation_mode == "tf_crop_and_resize":
            is_beyond = (centres < 0) | (centres > length - 1)
            is_outside = is_outside | is_beyond.reshape(-1, *trailing)
    if is_outside.any():
        x = np.where(is_outside, extrapolation_value, x)
    if dtype.kind in "iu" and x.dtype != dtype:
        x = np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)


def _targets(
    lengths: Sequence[int], scales: Sequence[float] | None, sizes: Sequence[int] | None, policy: str
) -> tuple[Sequence[float], Sequence[int]]:
    """The scale and the new length of each axis, given one of the two."""
    if scales:
        # In single precision, so that 10 * 0.7 is 7.
        return scales, [
            int(np.float32(s) * np.float32(n)) for s, n in zip(scales, lengths, strict=True)
        ]
    if not sizes:
        raise ValueError("it has neither scales nor sizes")
    ratios = [size / length for size, length in zip(sizes, lengths, strict=True)]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (pick := choose(policies, policy, "keep_aspect_ratio_policy")) is None:
        return ratios, sizes
    return [pick(ratios)] * len(lengths), [int(pick(ratios) * n + 0.5) for n in lengths]


def _centres(mode: str, length: int, scale: float, size: int, start: float, end: float) -> Array:
    """Where each output lies among the inputs."""
    index, exact = np.arange(size, dtype=np.float64), scale * length
    half_pixel = (index + 0.5) / scale - 0.5
    fraction = index / max(size - 1, 1)
    modes = {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + length / 2 * (1 - size / exact),
        "pytorch_half_pixel": half_pixel if size > 1 else 0 * index,
        "align_corners": fraction * (length - 1),
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": (index + 0.5) / scale,
        "tf_crop_and_resize": (start + (fraction + 0.5 * (size == 1)) * (end - start))
        * (length - 1),
    }
    # Rounding errors must not move a centre that lies on an element, or half-way between two.
    return choose(modes, mode, "coordinate_transformation_mode").round(9)


def _taps(
    centres: Array,
    length: int,
    kernel: Callable[[Array], Array],
    radius: int,
    stretch: float,
    exclude_outside: bool,
) -> tuple[Array, Array]:
    """The inputs that each output reads, and their weights. The edges repeat."""
    reach = math.ceil(radius / stretch)
    taps = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    weights = kernel(np.abs(taps - centres[:, None]) * stretch)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < length))
    total = weights.sum(axis=1, keepdims=True)
    return taps.clip(0, length - 1), weights / np.where(total == 0, 1, total)


def _triangle(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def cubic(a: float) -> Callable[[Array], Array]:
    def kernel(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.where(d <= 1, near, np.where(d < 2, far, 0))

    return kernel
