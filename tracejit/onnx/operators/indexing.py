"""Operators that read or write at the positions in a tensor of indices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit.onnx.operators.registry import choose, operator, require
from tracejit.tracing.array import call

_COMBINATIONS = {
    "none": None,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@operator("Gather")
def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return np.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return x[_element_key(x, indices, axis)]


@operator("GatherND")
def gather_slices(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    return x[(*_positions(indices.shape[:-1])[:batch_dims], *np.moveaxis(indices, -1, 0))]


@operator("ScatterElements")
def scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return _scattered(x, _element_key(x, indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_slices(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@operator("OneHot", static="depth")
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    count, whole = int(np.ravel(depth).item()), indices.astype(np.int64)
    is_hot = np.where(whole < 0, whole + count, whole)[..., None] == call(np.arange, count)
    return np.where(np.moveaxis(is_hot, -1, axis), values[1], values[0])


@operator("TensorScatter")
def update_cache(
    cache: Any, update: Any, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    key = _positions(update.shape)
    if starts is not None:
        key[axis] = key[axis] + starts[key[0]]
    if choose({"linear": False, "circular": True}, mode, "mode"):
        key[axis] = key[axis] % cache.shape[axis]
    require(key[axis] >= 0, "write_indices must not be negative")
    return _scattered(cache, tuple(key), update, "none")


@operator("ReverseSequence")
def reverse_prefixes(x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    require((lengths >= 0) & (lengths <= x.shape[time_axis]), "sequence_lens must fit the input")
    key = _positions(x.shape[:2])
    times, ends = key[time_axis], lengths[key[batch_axis]]
    key[time_axis] = np.where(times < ends, ends - 1 - times, times)
    return x[tuple(key)]


def _positions(shape: tuple[int, ...]) -> list[Any]:
    """The index along each axis, shaped to broadcast against the others."""
    rank = len(shape)
    return [call(np.arange, n).reshape(n, *[1] * (rank - 1 - k)) for k, n in enumerate(shape)]


def _element_key(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise ValueError("the indices must have as many axes as the data")
    key = _positions(indices.shape)
    key[normalize_axis_index(axis, x.ndim)] = indices
    return tuple(key)


def _scattered(x: Any, key: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    if reduction == "mean":
        wide = {"i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
        total = _scattered(x.astype(wide), key, updates.astype(wide), "add")
        count = _scattered(np.ones_like(total), key, 1, "add")
        return (total / count if x.dtype.kind == "f" else total // count).astype(x.dtype)
    result, combine = x.copy(), choose(_COMBINATIONS, reduction, "reduction")
    if combine:
        combine.at(result, key, updates)
    else:
        result[key] = updates
    return result
