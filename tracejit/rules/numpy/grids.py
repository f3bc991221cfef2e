"""Evenly spaced numbers, grids of coordinates, and conversions between kinds of index."""

import math
import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.primitive import INDEX
from tracejit.rules.numpy.creation import shape_argument
from tracejit.rules.numpy.indexing import wrapped_indices
from tracejit.tracing.array import ArrayTracer, as_array, call, result_type, rule, static, wrap
from tracejit.tracing.array.borrowing import borrow
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.masks import unravel

borrow(np.logspace, np.fromfunction)


@rule(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    grids = []
    for k, given in enumerate(args):
        x: Any = as_array(given)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if not isinstance(given, np.ndarray) and not x.size:
            x = x.astype(INDEX)
        x = x.nonzero()[0] if x.dtype == bool else x
        grids.append(x.reshape([-1 if axis == k else 1 for axis in range(len(args))]))
    return tuple(grids)


@rule(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = result_type(start, stop, 0.0)
    start, stop = (call(np.asarray, end, working, device=device) for end in (start, stop))
    span, intervals = stop - start, num - 1 if endpoint else num
    place = ArrayTracer(ops.iota(num, span.ndim))
    step = span / intervals if intervals > 0 else np.nan
    samples = place.astype(working) * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        samples = np.where(place == intervals, stop, samples)
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


@rule(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    start, stop, num = as_array(start), as_array(stop), operator.index(num)
    nonzero = (start != 0) & (stop != 0)
    require(nonzero, "Geometric sequence cannot include zero")
    working = np.result_type(start.dtype, stop.dtype, np.dtype(dtype))
    sign = np.sign(start.astype(working))
    start, stop = start / sign, stop / sign
    samples = 10.0 ** linspace(np.log10(start), np.log10(stop), num, endpoint)
    place = ArrayTracer(ops.iota(num, samples.ndim - 1))
    samples = np.where(place == num - 1, stop, samples) if endpoint else samples
    samples = np.where(place == 0, start, samples) * sign
    return np.moveaxis(samples, 0, axis).astype(working if dtype is None else dtype)


@rule(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        x.reshape([x.size if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(map(as_array, xi), axes, strict=True)
    ]
    spread = lines if sparse else call(np.broadcast_arrays, *lines)
    return tuple(x.copy() for x in spread) if copy else spread


@rule(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = shape_argument(dimensions)
    return _grid([call(np.arange, n, dtype=dtype) for n in shape], sparse, dtype)


def slice_range(span: slice) -> Any:
    """The numbers that a slice stands for in `np.r_` and `np.mgrid`."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex | np.complexfloating):
        return linspace(start, span.stop, int(abs(complex(span.step))))
    return call(np.arange, start, span.stop, span.step)


@rule(type(np.mgrid).__getitem__)
def _grid_of_key(self: Any, key: Any) -> Any:
    """`np.mgrid[key]` and `np.ogrid[key]`."""
    if isinstance(key, slice):
        return slice_range(key)
    lines = [slice_range(span) for span in key]
    ends = [x for span in key for x in (span.start, span.stop, span.step) if x is not None]
    dtype = result_type(0, *[abs(x) for x in ends])
    return _grid([line.astype(dtype) for line in lines], self.sparse, dtype)


def _grid(lines: list[Any], sparse: Any, dtype: Any) -> Any:
    spread = meshgrid(*lines, indexing="ij", sparse=sparse, copy=bool(sparse))
    return tuple(spread) if sparse else call(np.array, spread, dtype)


def _integers(x: Any) -> Any:
    x = as_array(x)
    if x.dtype.kind not in "biu":
        raise TypeError("only int indices permitted")
    return x.astype(INDEX)


def _direction(order: Any) -> int:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return 1 if order == "C" else -1


@rule(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    places, shape, direction = _integers(indices), shape_argument(shape), _direction(order)
    size = math.prod(shape)
    inside = (places >= 0) & (places < size)
    require(inside, f"index is out of bounds for array with size {size}")
    return tuple(map(wrap, unravel(places.value, shape[::direction])[::direction])) if shape else ()


@rule(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    shape, mode = shape_argument(dims), static(mode)
    if len(multi_index) != len(shape):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(shape)}")
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    flat: Any = 0
    for index, n, how in list(zip(multi_index, shape, modes, strict=True))[:: _direction(order)]:
        index = wrapped_indices(_integers(index), n, how)
        inside = (index >= 0) & (index < n)
        require(inside, "invalid entry in coordinates array")
        flat = flat * n + index
    return flat
