"""Convolution and pooling, over any number of spatial axes after the batch and the channels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.nn import windows
from tracejit.nn.windows import Sweep
from tracejit.onnx.operators.layers import by_channel
from tracejit.onnx.operators.reductions import norm, root
from tracejit.onnx.operators.registry import Use, choose, operator, require
from tracejit.tracing.array import call, wrap

Numbers = Sequence[int]

GEOMETRY = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


def sweeps_of(
    x: Any,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> list[Sweep]:
    rank = len(kernel_shape)
    if x.ndim != rank + 2:
        raise ValueError(f"a window with {rank} axes needs an input with {rank + 2}")
    ones, pads, sweeps = [1] * rank, pads or [0] * 2 * rank, []
    if min(*kernel_shape, *strides, *dilations, 1) < 1 or min(pads) < 0:
        raise ValueError("sizes, strides and dilations must be positive, and pads not negative")
    settings = kernel_shape, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    for axis, (size, stride, dilation, *given) in enumerate(zip(*settings, strict=True), 2):
        sweep, length = Sweep(axis, size, stride, dilation=dilation), x.shape[axis]
        same = max(_reach(sweep, -(-length // stride)) - length, 0)
        before, after = _sides(auto_pad, same, given)
        sweeps.append(sweep._replace(before=before, after=after))
    return sweeps


def _reach(sweep: Sweep, count: int) -> int:
    """The length that `count` windows cover."""
    return (count - 1) * sweep.stride + (sweep.size - 1) * sweep.dilation + 1


def _sides(auto_pad: str, total: int, given: Numbers) -> tuple[int, int]:
    half = total // 2
    upper, lower = (half, total - half), (total - half, half)
    modes = {"NOTSET": tuple(given), "VALID": (0, 0), "SAME_UPPER": upper, "SAME_LOWER": lower}
    return choose(modes, auto_pad or "NOTSET", "auto_pad")


def _rounded(x: Any, sweeps: list[Sweep], ceil_mode: int) -> list[Sweep]:
    """With `ceil_mode` a last window may overhang, unless it would start past the input's end."""

    def rounded_up(sweep: Sweep) -> Sweep:
        end = sweep.before + x.shape[sweep.axis]
        count = 1 - (_reach(sweep, 1) - end - sweep.after) // sweep.stride
        count -= (count - 1) * sweep.stride >= end
        return sweep._replace(after=max(_reach(sweep, max(count, 1)) - end, 0))

    return list(map(rounded_up, sweeps)) if ceil_mode else sweeps


@operator("Conv", more=GEOMETRY)
def convolution(x: Any, weights: Any, bias: Any = None, *, group: int = 1, **settings: Any) -> Any:
    sweeps = sweeps_of(x, **{**settings, "kernel_shape": weights.shape[2:]})
    if x.shape[1] != group * weights.shape[1] or len(weights) % group:
        raise ValueError(f"the channels do not fit the weights, in {group} groups")
    result = wrap(windows.convolve(x.value, weights.value, sweeps, group))
    return result if bias is None else result + by_channel(bias, result)


@operator("ConvTranspose", more=GEOMETRY)
def transposed_convolution(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Numbers = (),
    output_shape: Numbers = (),
    **settings: Any,
) -> Any:
    """Each element of the input adds a window of weights to the result."""
    (batch, channels, *places), (_, outputs, *size) = x.shape, weights.shape
    shape, sweeps = [batch, group * outputs], []
    for k, sweep in enumerate(sweeps_of(x, **{**settings, "kernel_shape": size})):
        reach = _reach(sweep, places[k])
        full = reach + (output_padding[k] if output_padding else 0)
        if output_shape:
            total = full - output_shape[k - len(places)]
            before, _ = _sides(auto_pad if "SAME" in auto_pad else "SAME_LOWER", max(total, 0), ())
        else:
            same = max(full - places[k] * sweep.stride, 0)
            before, after = _sides(auto_pad, same, (sweep.before, sweep.after))
            total = before + after
        shape.append(full - total)
        sweeps.append(sweep._replace(before=before, after=reach - before - shape[-1]))
    parts = np.einsum(
        "ngcp,gcok->ngopk",
        x.reshape(batch, group, channels // group, math.prod(places)),
        weights.reshape(group, channels // group, outputs, math.prod(size)),
    ).reshape(*shape[:2], *places, *size)
    result = wrap(windows.add_windows(parts.value, tuple(shape), sweeps))
    return result if bias is None else result + by_channel(bias, result)


@operator("AveragePool", more=GEOMETRY)
def average_pool(x: Any, *, ceil_mode: int = 0, count_include_pad: int = 0, **settings: Any) -> Any:
    declared = sweeps_of(x, **settings)
    sweeps, counts = _rounded(x, declared, ceil_mode), []
    # The standard leaves open whether what `ceil_mode` adds counts as padding. Its test cases count
    # it, and are dilated. ONNX Runtime does not, nor does PyTorch, whose pools are never dilated.
    is_dilated = any(sweep.dilation > 1 for sweep in sweeps)
    for sweep, padded in zip(sweeps, sweeps if is_dilated else declared, strict=True):
        starts = np.arange(sweep.count(x.shape))[:, None] * sweep.stride - sweep.before
        places, length = starts + np.arange(sweep.size) * sweep.dilation, x.shape[sweep.axis]
        low, high = (-padded.before, length + padded.after) if count_include_pad else (0, length)
        counts.append(np.sum((low <= places) & (places < high), axis=1))
    divisor = functools.reduce(np.multiply.outer, counts).astype(x.dtype)
    return wrap(windows.sum_pool(x.value, sweeps)) / divisor


@operator("LpPool", more=GEOMETRY)
def lp_pool(x: Any, *, ceil_mode: int = 0, p: int = 2, **settings: Any) -> Any:
    sweeps = _rounded(x, sweeps_of(x, **settings), ceil_mode)
    return root(wrap(windows.sum_pool((np.abs(x) ** p).value, sweeps)), p)


@operator("MaxPool", more=GEOMETRY)
def max_pool(
    x: Any, *, ceil_mode: int = 0, storage_order: int = 0, use: Use, **settings: Any
) -> Any:
    """The second output is the place of each window's first maximum in the flattened input."""
    sweeps = _rounded(x, sweeps_of(x, **settings), ceil_mode)
    largest = wrap(windows.max_pool(x.value, sweeps))
    if use.outputs == 1:
        return largest
    # Counted from one, so that padding, which reads as zero, is told apart.
    numbers = call(np.arange, 1, x.size + 1).reshape(x.shape)
    if storage_order:
        numbers = numbers.reshape(*x.shape[:2], *x.shape[:1:-1])
        numbers = numbers.transpose(0, 1, *reversed(_spatial_axes(x)))
    shape = (*largest.shape, math.prod(sweep.size for sweep in sweeps))
    values, places = (wrap(windows.windows(y.value, sweeps)).reshape(shape) for y in (x, numbers))
    is_largest = ((values == largest[..., None]) | (values != values)) & (places > 0)
    first = np.argmax(is_largest, -1, keepdims=True)
    return largest, np.take_along_axis(places, first, -1)[..., 0] - 1


@operator("MaxUnpool", static="shape", more=GEOMETRY)
def max_unpool(x: Any, places: Any, shape: Numbers | None = None, **settings: Any) -> Any:
    """The places count through the result, which by default is what the windows cover."""
    covered = list(x.shape[:2])
    for sweep in sweeps_of(x, **settings):
        covered.append(_reach(sweep, x.shape[sweep.axis]) - sweep.before - sweep.after)
    flat = call(np.zeros, math.prod(shape or covered), x.dtype)
    require(places >= 0, "the indices of MaxUnpool must not be negative")
    flat[places] = x
    return flat.reshape(shape or covered)


@operator("Col2Im", static="image block", more=GEOMETRY)
def columns_to_image(x: Any, image: Numbers, block: Numbers, **settings: Any) -> Any:
    """Each column is a window, which is added to its place in the image."""
    batch, depth, _ = x.shape
    shape = (batch, depth // math.prod(block), *image)
    sweeps = sweeps_of(np.broadcast_to(0, shape), kernel_shape=block, **settings)
    counts = [sweep.count(shape) for sweep in sweeps]
    parts = x.reshape(*shape[:2], math.prod(block), math.prod(counts)).swapaxes(2, 3)
    return wrap(
        windows.add_windows(parts.reshape(*shape[:2], *counts, *block).value, shape, sweeps)
    )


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
