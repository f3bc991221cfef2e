"""Operators that read an image between its pixels, at places that are themselves tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.onnx.operators.layers import by_channel
from tracejit.onnx.operators.registry import choose, operator, require
from tracejit.onnx.operators.resizing import cubic
from tracejit.onnx.operators.windows import GEOMETRY, sweeps_of
from tracejit.tracing.array import call, static

_FAR = 2.0**40  # outside any image, and safe to convert to an index


def _nearest(place: Any) -> tuple[Any, Any]:
    """Each of these gives the pixels that a place reads, along a new last axis, and weights."""
    return np.rint(place)[..., None], np.ones_like(place)[..., None]


def _linear(place: Any) -> tuple[Any, Any]:
    low = np.floor(place)
    return np.stack([low, low + 1], -1), np.stack([1 - (place - low), place - low], -1)


def _cubic(place: Any) -> tuple[Any, Any]:
    low, offsets = np.floor(place)[..., None], np.arange(-1, 3, dtype=place.dtype)
    distance = (place[..., None] - low - offsets) * np.array([1, 1, -1, -1], place.dtype)
    return low + offsets, cubic(-0.75)(distance)


def _terms(
    x: Any,
    images: Any,
    places: Sequence[Any],
    kernel: Callable[[Any], tuple[Any, Any]] = _linear,
    fold: Callable[[Any, int], Any] = lambda index, length: index,
) -> Any:
    """The weighted pixels that add up to each sample, with the axes (*samples, pixel, channel).

    `images` and `places`, which has a coordinate for each spatial axis, broadcast to the samples.
    `fold` may move an index into the image. Any that stays outside reads zero.
    """
    rank = len(places)
    key, weights, inside = [images.reshape(*images.shape, *[1] * rank)], [], []
    for k, (place, length) in enumerate(zip(places, x.shape[2:], strict=True)):
        pixels, weight = kernel(place)
        shape = (*place.shape, *[pixels.shape[-1] if j == k else 1 for j in range(rank)])
        index = fold(np.clip(pixels, -_FAR, _FAR).astype(np.int64).reshape(shape), length)
        key.append(np.clip(index, 0, length - 1))
        inside.append(key[-1] == index)
        weights.append(weight.reshape(shape))
    is_inside, weight = (functools.reduce(np.multiply, y)[..., None] for y in (inside, weights))
    terms = np.where(is_inside, np.moveaxis(x, 1, -1)[tuple(key)], 0) * weight
    samples, window = terms.shape[: -1 - rank], terms.shape[-1 - rank : -1]
    return terms.reshape(*samples, math.prod(window), x.shape[1])


@operator("GridSample")
def grid_sample(
    x: Any, grid: Any, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Any:
    """The grid's coordinates run from -1 to 1, and the one for the last axis comes first."""

    def reflected(index: Any, length: int) -> Any:
        period = max(2 * (length - align_corners), 1)
        return np.minimum(index % period, period - (1 - align_corners) - index % period)

    if len(grid) != len(x) or grid.ndim != x.ndim:
        raise ValueError("the grid does not fit the input")
    kernels = {"nearest": _nearest, "linear": _linear, "cubic": _cubic}
    folds = {
        "zeros": lambda index, length: index,
        "border": lambda index, length: np.clip(index, 0, length - 1),
        "reflection": reflected,
    }
    places = [
        (along + 1) / 2 * (length - 1) if align_corners else ((along + 1) * length - 1) / 2
        for along, length in zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[2:], strict=True)
    ]
    images = call(np.arange, len(x)).reshape(len(x), *[1] * len(places))
    kernel = choose(kernels, mode.removeprefix("bi"), "mode")
    terms = _terms(x, images, places, kernel, choose(folds, padding_mode, "padding_mode"))
    return np.moveaxis(terms.sum(-2), -1, 1).astype(x.dtype)


@operator("AffineGrid", static="size")
def affine_grid(theta: Any, size: Sequence[int], *, align_corners: int = 0) -> Any:
    lines = [
        np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in size[2:]
    ]
    coordinates = np.meshgrid(*lines, indexing="ij")[::-1]
    points = np.stack([*coordinates, np.ones(size[2:])], -1).astype(theta.dtype)
    return np.einsum("...j,nij->n...i", points, theta)


@operator("DeformConv", more=GEOMETRY)
def deformable_convolution(
    x: Any,
    weights: Any,
    offsets: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **settings: Any,
) -> Any:
    (batch, channels, *image), (outputs, _, *window) = x.shape, weights.shape
    sweeps = sweeps_of(x, **{**settings, "kernel_shape": window})
    counts, taps = [sweep.count(x.shape) for sweep in sweeps], math.prod(window)
    rows, spots = batch * offset_group, math.prod(counts)
    within, starts = (np.indices(shape).reshape(len(sweeps), -1) for shape in (window, counts))
    offsets = offsets.reshape(rows, taps, len(sweeps), spots)
    places = [
        offsets[:, :, k]
        + (within[k, :, None] * sweep.dilation + starts[k] * sweep.stride - sweep.before).astype(
            x.dtype
        )
        for k, sweep in enumerate(sweeps)
    ]
    x = x.reshape(rows, channels // offset_group, *image)
    samples = _terms(x, call(np.arange, rows)[:, None, None], places).sum(-2)
    if mask is not None:
        samples = samples * mask.reshape(rows, taps, spots, 1)
    depth = channels // group * taps
    result = np.matmul(
        weights.reshape(group, outputs // group, depth),
        np.moveaxis(samples, -1, 1).reshape(batch, group, depth, spots),
    ).reshape(batch, outputs, *counts)
    return result if bias is None else result + by_channel(bias, result)


@operator("RoiAlign", since=16)
def align_regions(
    x: Any,
    boxes: Any,
    images: Any,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    """Samples have the axes (box, row, column, sample in the row, sample in the column).

    Each box gets as many as the largest needs, and the spare ones are masked.
    """
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose(shifts, coordinate_transformation_mode, "coordinate_transformation_mode")
    require((images >= 0) & (images < len(x)), "batch_indices must lie within the batch")
    corners = (boxes * spatial_scale - shift).T[..., None, None, None, None]
    places, used, near, counts = [], [], [], []
    for k, bins in enumerate((output_height, output_width)):
        start, length = corners[1 - k], x.shape[2 + k]
        extent = corners[3 - k] - start
        width = (extent if shift else np.maximum(extent, 1)) / bins
        count = np.full_like(width, sampling_ratio) if sampling_ratio > 0 else np.ceil(width)
        most = sampling_ratio if sampling_ratio > 0 else int(static(np.max(count, initial=1)))
        cells = np.arange(bins, dtype=x.dtype).reshape(-1, *[1] * (3 - k))
        steps = np.arange(most, dtype=x.dtype).reshape(-1, *[1] * (1 - k))
        place = start + cells * width + (steps + 0.5) * width / np.maximum(count, 1)
        places.append(np.clip(place, 0, length - 1))
        near.append((place >= -1) & (place <= length))
        used.append(steps < count)
        counts.append(np.maximum(count[..., 0], 1))
    terms = _terms(x, images.reshape(len(boxes), 1, 1, 1, 1), places)
    terms = np.where((near[0] & near[1])[..., None, None], terms, 0)
    is_used, total = (used[0] & used[1])[..., None, None], counts[0] * counts[1]
    if choose({"avg": False, "max": True}, mode, "mode"):
        # The standard takes the largest weighted pixel, not the largest sample.
        largest = np.where(is_used, terms, -np.inf).max((3, 4, 5))
        return np.moveaxis(np.where(np.any(is_used, (3, 4, 5)), largest, 0), -1, 1)
    return np.moveaxis(np.where(is_used, terms, 0).sum((3, 4, 5)) / total, -1, 1)


@operator(
    "RoiAlign", more=("mode", "output_height", "output_width", "sampling_ratio", "spatial_scale")
)
def align_regions_before_opset_16(*operands: Any, **settings: Any) -> Any:
    return align_regions(*operands, coordinate_transformation_mode="output_half_pixel", **settings)
