"""Convolution, pooling and columns for images and sequences: checks the arguments for `windows`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Shape, Value
from tracejit.nn import windows
from tracejit.nn.layer import layer
from tracejit.nn.windows import Sweep
from tracejit.tracing.array import promote, static, to_value, wrap

Pair = int | Sequence[int]

_LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC")}  # by the number of swept axes


@layer
def conv1d(
    x: Any,
    w: Any,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    layout: str = "NCL",
) -> Any:
    """Cross-correlation of sequences with `w`, which is (out, in / groups, k) in both layouts."""
    return _convolve(x, w, stride, padding, dilation, groups, layout, rank=1)


@layer
def conv2d(
    x: Any,
    w: Any,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> Any:
    """Cross-correlation of images with `w`, which is (out, in / groups, kh, kw) in both layouts."""
    return _convolve(x, w, stride, padding, dilation, groups, layout, rank=2)


@layer
def conv_transpose2d(
    x: Any,
    w: Any,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
    layout: str = "NCHW",
) -> Any:
    """The adjoint of `conv2d` with the same `w`, which is thus (in, out / groups, kh, kw).

    `output_padding` adds rows and columns at the end, which a strided `conv2d` would not reach.
    """
    images, weights = map(_numeric, promote(x, w))
    if weights.ndim != 4:
        raise ValueError(f"w must be (in, out / groups, kh, kw), not of shape {weights.shape}")
    sweeps = _sweeps(images.shape, weights.shape[2:], stride, padding, dilation, layout)
    groups, channels = operator.index(groups), images.shape[layout.index("C")]
    if weights.shape[0] != channels:
        raise ValueError(
            f"w of shape {weights.shape} takes {weights.shape[0]} channels, "
            f"but x of shape {images.shape} in {layout} has {channels}"
        )
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} input channels do not split into {groups} groups")
    extras = _each(output_padding, "output_padding", 0, 2)
    if any(n >= max(s.stride, s.dilation) for s, n in zip(sweeps, extras, strict=True)):
        raise ValueError(f"output_padding {extras} must be below the stride or the dilation")
    sweeps = [s._replace(after=s.after - n) for s, n in zip(sweeps, extras, strict=True)]
    return wrap(windows.convolve_transposed(images, weights, sweeps, groups))


def _convolve(
    x: Any, w: Any, stride: Pair, padding: Pair, dilation: Pair, groups: int, layout: str, rank: int
) -> Any:
    images, weights = map(_numeric, promote(x, w))
    if weights.ndim != 2 + rank:
        window = "k" if rank == 1 else "kh, kw"
        raise ValueError(f"w must be (out, in / groups, {window}), not of shape {weights.shape}")
    sweeps = _sweeps(images.shape, weights.shape[2:], stride, padding, dilation, layout, rank)
    groups, channels = operator.index(groups), images.shape[layout.index("C")]
    if groups < 1 or weights.shape[0] % groups:
        raise ValueError(f"{weights.shape[0]} output channels do not split into {groups} groups")
    if weights.shape[1] * groups != channels:
        raise ValueError(
            f"w of shape {weights.shape} with groups={groups} takes {weights.shape[1] * groups} "
            f"channels, but x of shape {images.shape} in {layout} has {channels}"
        )
    return wrap(windows.convolve(images, weights, sweeps, groups))


@layer
def max_pool2d(
    x: Any, size: Pair, stride: Pair | None = None, padding: Pair = 0, layout: str = "NCHW"
) -> Any:
    """The largest element of each window. Of equal ones, the first gets the gradient."""
    images = to_value(x)
    if images.dtype.kind == "c":
        raise TypeError("max_pool2d takes real numbers, not complex ones")
    return wrap(windows.max_pool(images, _pool_sweeps(images, size, stride, padding, layout)))


@layer
def avg_pool2d(
    x: Any, size: Pair, stride: Pair | None = None, padding: Pair = 0, layout: str = "NCHW"
) -> Any:
    """The mean of each window, in which padding counts as zeros."""
    images, _ = promote(x, 1.0)
    sweeps = _pool_sweeps(images, size, stride, padding, layout)
    area = math.prod(sweep.size for sweep in sweeps)
    return wrap(ops.apply("divide", windows.sum_pool(images, sweeps), area))


@layer
def im2col(x: Any, size: Pair, stride: Pair = 1, padding: Pair = 0) -> Any:
    """The windows of NCHW images as rows of an (N, OH * OW, C * KH * KW) array."""
    images = to_value(x)
    parts = windows.windows(images, _sweeps(images.shape, size, stride, padding))
    n, c, oh, ow, kh, kw = parts.shape
    return wrap(ops.reshape(ops.move_axis(parts, 1, 3), (n, oh * ow, c * kh * kw)))


@layer
def col2im(
    columns: Any, shape: Sequence[int], size: Pair, stride: Pair = 1, padding: Pair = 0
) -> Any:
    """The adjoint of `im2col`: NCHW images of this `shape`, in which overlaps add up."""
    rows, lengths = _numeric(to_value(columns)), tuple(map(operator.index, static(shape)))
    sweeps = _sweeps(lengths, size, stride, padding)
    (n, c, _, _), (kh, kw) = lengths, (sweep.size for sweep in sweeps)
    oh, ow = (sweep.count(lengths) for sweep in sweeps)
    if rows.shape != (wanted := (n, oh * ow, c * kh * kw)):
        raise ValueError(
            f"images of shape {lengths} have columns of shape {wanted}, not {rows.shape}"
        )
    parts = ops.move_axis(ops.reshape(rows, (n, oh, ow, c, kh, kw)), 3, 1)
    return wrap(windows.add_windows(parts, lengths, sweeps))


def _sweeps(
    shape: Shape,
    size: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair = 1,
    layout: str = "NCHW",
    rank: int = 2,
) -> list[Sweep]:
    channels_first, channels_last = _LAYOUTS[rank]
    if layout not in _LAYOUTS[rank]:
        raise ValueError(f"layout must be {channels_first!r} or {channels_last!r}, not {layout!r}")
    if len(shape) != len(layout) or min(shape) < 0:
        what = "sequences have the three" if rank == 1 else "images have the four"
        raise ValueError(f"{what} axes {layout}, and these have shape {shape}")
    sizes, strides = _each(size, "the window's size", 1, rank), _each(stride, "stride", 1, rank)
    pads, dilations = _each(padding, "padding", 0, rank), _each(dilation, "dilation", 1, rank)
    first = 2 if layout == channels_first else 1
    return [
        Sweep(first + k, sizes[k], strides[k], pads[k], pads[k], dilations[k]) for k in range(rank)
    ]


def _pool_sweeps(
    images: Value, size: Pair, stride: Pair | None, padding: Pair, layout: str
) -> list[Sweep]:
    sweeps = _sweeps(images.shape, size, size if stride is None else stride, padding, 1, layout)
    for sweep in sweeps:
        if 2 * sweep.before > sweep.size:
            raise ValueError(f"padding {sweep.before} is more than half a window of {sweep.size}")
    return sweeps


def _each(given: Any, name: str, least: int, rank: int) -> tuple[int, ...]:
    """A setting for each of `rank` axes, from one integer or that many."""
    given = static(given)
    try:
        found = tuple(map(operator.index, given if np.ndim(given) else [given] * rank))
    except (TypeError, ValueError):
        found = ()
    if len(found) != rank:
        wanted = "an integer" if rank == 1 else "an integer or a pair of them"
        raise TypeError(f"{name} must be {wanted}, not {given!r}")
    if min(found) < least:
        raise ValueError(f"{name} must be at least {least}, not {given!r}")
    return found


def _numeric(value: Value) -> Value:
    """Booleans count as integers, since they are summed."""
    return ops.convert(value, np.int64) if value.dtype.kind == "b" else value
