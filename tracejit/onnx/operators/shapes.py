"""Operators that make tensors, or rearrange their elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit.onnx.files import DTYPES
from tracejit.onnx.operators.registry import Use, choose, operator
from tracejit.tracing.array import call

Numbers = Sequence[int]


@operator("Constant")
def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ValueError("it must have exactly one value")
    return given[0]


@operator("ConstantOfShape", static="shape")
def constant_of_shape(shape: Numbers, *, value: Any = None) -> Any:
    return call(np.full, shape, np.float32(0) if value is None else value.reshape(()))


@operator("Range", static="start limit delta")
def steps(start: Any, limit: Any, delta: Any, *, stash_type: int = 1, use: Use) -> Any:
    start, limit, delta = (np.ravel(x).item() for x in (start, limit, delta))
    dtype = use.dtypes[0]
    count = math.ceil((limit - start) / delta) if dtype.kind == "f" else -((start - limit) // delta)
    return start + call(np.arange, max(count, 0)).astype(dtype) * delta


@operator("EyeLike")
def eye_like(x: Any, *, dtype: int | None = None, k: int = 0) -> Any:
    rows, columns = x.shape
    return call(np.eye, rows, columns, k, x.dtype if dtype is None else DTYPES[dtype])


@operator("Shape")
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Any) -> Any:
    return np.int64(x.size)


@operator("Reshape", static="shape")
def reshape(x: Any, shape: Numbers, *, allowzero: int = 0) -> Any:
    if min(shape, default=0) < -1:
        raise ValueError(f"{shape} is not a shape")
    return x.reshape([n if n or allowzero else x.shape[k] for k, n in enumerate(shape)])


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    if abs(axis) > x.ndim:
        raise ValueError(f"axis {axis} is out of range")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", static="axes")
def squeeze(x: Any, axes: Numbers | None = None) -> Any:
    """An empty list of axes means all of them, as in ONNX Runtime."""
    return np.squeeze(x, None if axes in (None, []) else tuple(np.ravel(axes).tolist()))


@operator("Unsqueeze", static="axes")
def unsqueeze(x: Any, axes: Numbers) -> Any:
    return np.expand_dims(x, tuple(np.ravel(axes).tolist()))


@operator("Transpose")
def transpose(x: Any, *, perm: Numbers | None = None) -> Any:
    return np.transpose(x, perm)


@operator("Expand", static="shape")
def expand(x: Any, shape: Numbers) -> Any:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))


@operator("Tile", static="repeats")
def tile(x: Any, repeats: Numbers) -> Any:
    if len(repeats) != x.ndim:
        raise ValueError(f"{repeats} is not a count for each axis")
    return np.tile(x, repeats)


@operator("Concat")
def concatenate(*parts: Any, axis: int) -> Any:
    return np.concatenate(parts, axis)


@operator("Split", static="split")
def split(
    x: Any, split: Numbers | None = None, *, axis: int = 0, num_outputs: int = 0, use: Use
) -> Any:
    """Without `split` the parts are equal, but for a shorter last one."""
    length = x.shape[axis]
    if num_outputs not in (0, use.outputs):
        raise ValueError(f"num_outputs is {num_outputs}, but it has {use.outputs}")
    if not split:
        size = -(-length // use.outputs)
        return np.split(x, [size * k for k in range(1, use.outputs)], axis)
    if sum(split) != length or len(split) != use.outputs or min(split) < 0:
        raise ValueError(f"{list(split)} does not split {length} into {use.outputs} parts")
    return np.split(x, np.cumsum(split[:-1]).tolist(), axis)


@operator("Slice", static="starts ends axes steps")
def slice_axes(
    x: Any,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Any:
    key = [slice(None)] * x.ndim
    settings = starts, ends, axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(*settings, strict=True):
        # Going backward from before the first element, ONNX starts at it and Python takes nothing.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*key, ...)]


@operator("Pad", static="pads axes")
def pad(
    x: Any, pads: Numbers, value: Any = None, axes: Numbers | None = None, *, mode: str = "constant"
) -> Any:
    """A negative pad removes elements."""
    chosen = range(x.ndim) if axes is None else [normalize_axis_index(k, x.ndim) for k in axes]
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = before, after
    if not widths:
        return x
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
    added = np.maximum(widths, 0)
    if mode == "constant":
        fill = 0 if value is None or not value.size else value.reshape(())
        return np.pad(x, added, constant_values=fill)[kept]
    modes = {name: name for name in ("constant", "edge", "reflect", "wrap")}
    return np.pad(x[kept], added, choose(modes, mode, "mode"))


@operator("Trilu", static="k")
def triangle(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    return (np.triu if upper else np.tril)(x, 0 if k is None else np.ravel(k).item())


@operator("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    batch, channels, height, width = x.shape
    side, depth = blocksize, channels // blocksize**2
    layouts = {
        "DCR": ((side, side, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, side, side), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choose(layouts, mode, "mode")
    blocks = x.reshape(batch, *parts, height, width).transpose(order)
    return blocks.reshape(batch, depth, height * side, width * side)


@operator("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    batch, channels, height, width = x.shape
    side, rows, columns = blocksize, height // blocksize, width // blocksize
    order = choose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    blocks = x.reshape(batch, channels, rows, side, columns, side).transpose(order)
    return blocks.reshape(batch, channels * side**2, rows, columns)
