"""Convolution and pooling, over any number of spatial axes after the batch and the channels."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracejit.onnx.operators.elementwise import alike
from tracejit.onnx.operators.layers import by_channel
from tracejit.onnx.operators.reductions import norm, root
from tracejit.onnx.operators.registry import Use, choose, operator
from tracejit.tracing.array import call

Numbers = Sequence[int]
Pairs = Sequence[tuple[int, int]]

_GEOMETRY = ("auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides")


class Geometry(NamedTuple):
    """`padding` is `declared`, and at the far end what `ceil_mode` adds for a last window."""

    size: Numbers
    strides: Numbers
    dilations: Numbers
    declared: Pairs
    padding: Pairs


def _geometry(
    x: Any,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Geometry:
    rank = len(kernel_shape)
    if x.ndim != rank + 2:
        raise ValueError(f"a window with {rank} axes needs an input with {rank + 2}")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("sizes, strides and dilations must be positive, and pads not negative")
    declared, padding = [], []
    axes = zip(x.shape[2:], kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True)
    for length, size, stride, dilation, *given in axes:
        span = dilation * (size - 1) + 1
        same = max((length - 1) // stride * stride + span - length, 0)
        before, after = _sides(auto_pad, same, given)
        count = -((span - length - before - after) // stride) + 1
        # A window that would start past the input's end is left out.
        count -= (count - 1) * stride >= length + before
        reach = (count - 1) * stride + span - length - before
        declared.append((before, after))
        padding.append((before, max(after, reach) if ceil_mode else after))
    return Geometry(kernel_shape, strides, dilations, declared, padding)


def _sides(auto_pad: str, total: int, given: Numbers) -> tuple[int, int]:
    half = total // 2
    upper, lower = (half, total - half), (total - half, half)
    modes = {"NOTSET": tuple(given), "VALID": (0, 0), "SAME_UPPER": upper, "SAME_LOWER": lower}
    return choose(modes, auto_pad or "NOTSET", "auto_pad")


def _windows(x: Any, geometry: Geometry, fill: Any = 0) -> Any:
    """Of shape (batch, channels, *positions, *size)."""
    size, strides, dilations, _, padding = geometry
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    spans = [dilation * (n - 1) + 1 for n, dilation in zip(size, dilations, strict=True)]
    windows: Any = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    return windows[(..., *[slice(None, None, step) for step in (*strides, *dilations)])]


def _convolve(x: Any, weights: Any, geometry: Geometry, groups: int) -> Any:
    rank = x.ndim - 2
    windows = _windows(x, geometry)
    windows = windows.reshape(len(x), groups, x.shape[1] // groups, *windows.shape[2:])
    weights = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
    places, taps = list(range(4, 4 + rank)), list(range(4 + rank, 4 + 2 * rank))
    result = np.einsum(
        windows, [0, 1, 2, *places, *taps], weights, [1, 3, 2, *taps], [0, 1, 3, *places]
    )
    return result.reshape(len(x), groups * result.shape[2], *result.shape[3:])


def _sum_pool(x: Any, geometry: Geometry) -> Any:
    return _windows(x, geometry).sum(tuple(range(x.ndim, 2 * x.ndim - 2)))


@operator("Conv", more=_GEOMETRY)
def convolution(x: Any, weights: Any, bias: Any = None, *, group: int = 1, **settings: Any) -> Any:
    geometry = _geometry(x, **{**settings, "kernel_shape": weights.shape[2:]})
    alike(x, weights)
    result = _convolve(x, weights, geometry, group)
    return result if bias is None else result + by_channel(bias, result)


@operator("ConvTranspose")
def transposed_convolution(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    group: int = 1,
    kernel_shape: Numbers = (),
    output_padding: Numbers = (),
    output_shape: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Any:
    """A convolution, with the kernel flipped, of the input with zeros between its elements."""
    size, rank = weights.shape[2:], x.ndim - 2
    _, strides, dilations, declared, _ = _geometry(
        x, kernel_shape=size, dilations=dilations, pads=pads, strides=strides
    )
    lengths, padding, kept = [], [], []
    for k, length in enumerate(x.shape[2:]):
        span, extra = dilations[k] * (size[k] - 1), output_padding[k] if output_padding else 0
        lengths.append(strides[k] * (length - 1) + 1)
        full = lengths[k] + span + extra
        if output_shape:
            total = full - output_shape[k - rank]
            before, after = _sides(auto_pad if "SAME" in auto_pad else "SAME_LOWER", total, ())
        else:
            total = full - length * strides[k]
            before, after = _sides(auto_pad, total, declared[k])
        before, after = (0, before + after) if before + after < 0 else (before, after)
        padding.append((span, span + extra + max(-after, 0)))
        kept.append(slice(before, full - after))
    spread = call(np.zeros, (*x.shape[:2], *lengths), x.dtype)
    spread[(..., *[slice(None, None, stride) for stride in strides])] = x
    grouped = weights.reshape(group, len(weights) // group, *weights.shape[1:]).swapaxes(1, 2)
    flipped = np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, x.ndim)))
    geometry = Geometry(size, [1] * rank, dilations, padding, padding)
    alike(x, weights)
    result = _convolve(spread, flipped, geometry, group)[(..., *kept)]
    return result if bias is None else result + by_channel(bias, result)


def _counts(x: Any, geometry: Geometry, with_padding: bool) -> Any:
    """How many elements of each window lie inside the input, or inside its declared padding."""
    counts = []
    for length, size, stride, dilation, (before, after), (_, reach) in zip(
        x.shape[2:], *geometry, strict=True
    ):
        starts = np.arange(-before, length + reach - dilation * (size - 1), stride)
        places = starts[:, None] + dilation * np.arange(size)
        inside = places < length + after if with_padding else (places >= 0) & (places < length)
        counts.append(inside.sum(axis=1))
    return functools.reduce(np.multiply.outer, counts).astype(x.dtype)


@operator("AveragePool", more=_GEOMETRY)
def average_pool(x: Any, *, count_include_pad: int = 0, **settings: Any) -> Any:
    geometry = _geometry(x, **settings)
    # The standard leaves open whether what `ceil_mode` adds counts as padding. Its test cases count
    # it, and are dilated. ONNX Runtime does not, nor does PyTorch, whose pools are never dilated.
    if max(geometry.dilations) > 1:
        geometry = geometry._replace(declared=geometry.padding)
    return _sum_pool(x, geometry) / _counts(x, geometry, bool(count_include_pad))


@operator("LpPool", more=_GEOMETRY)
def lp_pool(x: Any, *, p: int = 2, **settings: Any) -> Any:
    return root(_sum_pool(np.abs(x) ** p, _geometry(x, **settings)), p)


@operator("MaxPool", more=_GEOMETRY)
def max_pool(x: Any, *, storage_order: int = 0, use: Use, **settings: Any) -> Any:
    """The second output is the place of each window's first maximum in the flattened input."""
    geometry = _geometry(x, **settings)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    windows = _windows(x, geometry, lowest)
    shape = (*windows.shape[: x.ndim], math.prod(geometry.size))
    first = np.argmax(windows.reshape(shape), -1, keepdims=True)
    largest = np.take_along_axis(windows.reshape(shape), first, -1)[..., 0]
    if use.outputs == 1:
        return largest
    places = call(np.arange, x.size).reshape(x.shape)
    if storage_order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = places.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    return largest, np.take_along_axis(_windows(places, geometry).reshape(shape), first, -1)[..., 0]


def _spatial_axes(x: Any) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@operator("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return np.mean(x, _spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return np.max(x, _spatial_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Any, *, p: int = 2) -> Any:
    return norm(x, _spatial_axes(x), p)
