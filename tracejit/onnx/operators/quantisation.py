"""Quantised tensors. Products of integers are taken in a float that holds every sum exactly."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit.onnx.files import DTYPES
from tracejit.onnx.operators.layers import by_channel
from tracejit.onnx.operators.registry import operator
from tracejit.onnx.operators.windows import GEOMETRY, convolution
from tracejit.tracing.array import call

_EXACT_IN_FLOAT32 = 2**24 // 255**2  # terms in a sum of products of bytes


def _spread(values: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """Scales or zero points for the tensor, an axis or blocks of one, to broadcast against `x`."""
    if values is None:
        return 0
    if values.size == 1 and not block_size:
        return values.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return np.take(values, call(np.arange, x.shape[axis]) // block_size, axis)
    return values.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))


def _saturated(steps: Any, zero: Any, dtype: Any) -> Any:
    ends = np.iinfo(dtype)
    return np.clip(np.rint(steps) + zero, ends.min, ends.max).astype(dtype)


@operator("QuantizeLinear")
def quantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = DTYPES.get(output_dtype, np.uint8) if zero is None else zero.dtype
    wide = DTYPES.get(precision, np.result_type(scale.dtype, np.float32))
    steps = x.astype(wide) / _spread(scale.astype(wide), x, axis, block_size)
    return _saturated(steps, _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = DTYPES.get(output_dtype, scale.dtype)
    steps = x.astype(dtype) - _spread(zero, x, axis, block_size)
    return (steps * _spread(scale, x, axis, block_size)).astype(dtype)


@operator("DynamicQuantizeLinear")
def quantise_by_range(x: Any) -> Any:
    """A tensor of zeros gets the scale 1, as in ONNX Runtime."""
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(low == high, 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, np.uint8)
    return _saturated(x / scale, zero, np.uint8), scale, zero


def _centred(x: Any, zero: Any, terms: int) -> Any:
    dtype = np.float32 if terms <= _EXACT_IN_FLOAT32 and x.itemsize == 1 else np.float64
    return x.astype(dtype) - (0 if zero is None else zero)


def _as_int32(total: Any) -> Any:
    return total.astype(np.int64).astype(np.int32)


def _by_row(values: Any) -> Any:
    if values is None or values.ndim != 1:
        return values
    return values.reshape(()) if values.size == 1 else values[:, None]


def _product(a: Any, b: Any, a_zero: Any, b_zero: Any) -> Any:
    if b_zero is not None and b_zero.size == 1:
        b_zero = b_zero.reshape(())
    return _centred(a, _by_row(a_zero), a.shape[-1]) @ _centred(b, b_zero, a.shape[-1])


@operator("MatMulInteger")
def integer_matmul(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return _as_int32(_product(a, b, a_zero, b_zero))


@operator("QLinearMatMul")
def quantised_matmul(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    factor = _by_row(a_scale) * b_scale / _by_row(scale)
    total = _product(a, b, a_zero, b_zero).astype(factor.dtype)
    return _saturated(total * factor, _by_row(zero), zero.dtype)


@operator("ConvInteger", more=(*GEOMETRY, "group"))
def integer_convolution(
    x: Any, weights: Any, x_zero: Any = None, weights_zero: Any = None, **settings: Any
) -> Any:
    terms = math.prod(weights.shape[1:])
    x = _centred(x, _spread(x_zero, x, 1), terms)
    weights = _centred(weights, _spread(weights_zero, weights, 0), terms)
    return _as_int32(convolution(x, weights, **settings))


@operator("QLinearConv", more=(*GEOMETRY, "group"))
def quantised_convolution(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    weights: Any,
    weights_scale: Any,
    weights_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
    **settings: Any,
) -> Any:
    total = integer_convolution(x, weights, x_zero, weights_zero, **settings)
    if bias is not None:
        total = total + by_channel(bias, total)
    factor = _spread(x_scale * weights_scale / scale, total, 1)
    return _saturated(total.astype(factor.dtype) * factor, zero.reshape(()), zero.dtype)
