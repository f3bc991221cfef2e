"""Matrix products and normalisation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from tracejit.onnx.files import DTYPES
from tracejit.onnx.operators.reductions import norm
from tracejit.onnx.operators.registry import Use, operator


@operator("MatMul")
def matmul(a: Any, b: Any) -> Any:
    return np.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.ndim != 2:
        raise ValueError("the second factor must be a matrix")
    result = _scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    if c is not None and beta:
        result = result + np.broadcast_to(_scaled(c, beta), result.shape)
    return result.astype(a.dtype)


def _scaled(x: Any, factor: float) -> Any:
    """Integers stay exact, where the factor allows it."""
    if factor == 1:
        return x
    return x * (int(factor) if x.dtype.kind == "i" and factor.is_integer() else factor)


@operator("Einsum")
def einsum(*operands: Any, equation: str) -> Any:
    return np.einsum(equation, *operands, optimize=True)


@operator("Det")
def determinant(x: Any) -> Any:
    return np.linalg.det(x)


def by_channel(values: Any, x: Any) -> Any:
    """One value for each channel, shaped to broadcast against `x`."""
    return values.reshape(len(values), *[1] * (x.ndim - 2))


def _standardised(x: Any, axes: tuple[int, ...], epsilon: float) -> tuple[Any, Any, Any]:
    """`x` with mean 0 and variance 1 over `axes`, then the mean and the variance that it had."""
    mean = np.mean(x, axes, keepdims=True)
    centred = x - mean
    variance = np.mean(centred * centred, axes, keepdims=True)
    return centred * (1 / np.sqrt(variance + epsilon)), mean, variance


def _last_axes(x: Any, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


@operator("LayerNormalization")
def layer_normalization(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    """It computes in the precision of `x`, which is never less than `stash_type` asks for."""
    standard, mean, variance = _standardised(x, _last_axes(x, axis), epsilon)
    result = standard * scale if bias is None else standard * scale + bias
    stash = DTYPES.get(stash_type, x.dtype)
    return result, mean.astype(stash), (1 / np.sqrt(variance + epsilon)).astype(stash)


@operator("RMSNormalization")
def rms_normalization(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    mean_square = np.mean(x * x, _last_axes(x, axis), keepdims=True)
    return (x / np.sqrt(mean_square + epsilon) * scale).astype(scale.dtype)


@operator("BatchNormalization")
def batch_normalization(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    use: Use,
) -> Any:
    """Before opset 14, a node trains if it has more than one output."""
    running = []
    if training_mode or use.outputs > 1:
        standard, *moments = _standardised(x, (0, *range(2, x.ndim)), epsilon)
        for old, new in zip((mean, variance), moments, strict=True):
            running.append((old * momentum + new.ravel() * (1 - momentum)).astype(old.dtype))
    else:
        standard, scale = x - by_channel(mean, x), scale / np.sqrt(variance + epsilon)
    return (standard * by_channel(scale, x) + by_channel(bias, x)).astype(x.dtype), *running


@operator("InstanceNormalization")
def instance_normalization(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """`scale` and `bias` have an element for each channel or, before opset 21, for each group."""
    batch, channels, *rest = x.shape
    groups = x.reshape(batch, num_groups, channels // num_groups, *rest)
    standard = _standardised(groups, _last_axes(groups, 2), epsilon)[0]
    shape = (num_groups, -1, *[1] * len(rest))
    return (standard * scale.reshape(shape) + bias.reshape(shape)).reshape(x.shape)


@operator("LpNormalization")
def lp_normalization(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    length = norm(x, (axis,), p)
    return np.where(length == 0, 0, x / length)


@operator("LRN")
def local_response_normalization(
    x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    total = sliding_window_view(np.pad(x * x, widths), size, 1).sum(-1)
    return x / (bias + alpha / size * total) ** beta
