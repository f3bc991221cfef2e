"""Activation functions, and the softmax family."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import special

from tracejit import nn
from tracejit.onnx.operators.registry import choose, operator
from tracejit.rules.scipy.special.ufuncs import with_derivative_of


@operator("Relu")
def relu(x: Any) -> Any:
    return nn.relu(x)


@operator("PRelu")
def parametric_relu(x: Any, slope: Any) -> Any:
    return np.where(x > 0, x, slope * x)


@operator("LeakyRelu")
def leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    return parametric_relu(x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


@operator("Selu")
def selu(x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


@operator("Gelu")
def gelu(x: Any, *, approximate: str = "none") -> Any:
    return nn.gelu(x, choose({"none": False, "tanh": True}, approximate, "approximate"))


@operator("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Any) -> Any:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish")
def swish(x: Any, *, alpha: float = 1.0) -> Any:
    return x * special.expit(alpha * x)


@operator("Softplus")
def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


@operator("Mish")
def mish(x: Any) -> Any:
    return x * np.tanh(softplus(x))


@operator("Softsign")
def softsign(x: Any) -> Any:
    """Far from 0, the two terms of the quotient's slope would cancel."""
    size = 1 + np.abs(x)
    return with_derivative_of(x / size, np.where(size > 2, -np.sign(x) / size, x / size))


@operator("Shrink")
def shrink(x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


def _hardmax(x: Any, axis: int) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return (np.argmax(x, axis, keepdims=True) == positions).astype(x.dtype)


def _register_along_axis(name: str, function: Callable[[Any, int], Any]) -> None:
    @operator(name, since=13)
    def along_axis(x: Any, *, axis: int = -1) -> Any:
        return function(x, axis)

    @operator(name)
    def over_last_axes(x: Any, *, axis: int = 1) -> Any:
        """Before opset 13, all the axes from `axis` on count as one."""
        axis = normalize_axis_index(axis, x.ndim)
        flat = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
        return function(flat, -1).reshape(x.shape)


_register_along_axis("Softmax", nn.softmax)
_register_along_axis("LogSoftmax", nn.log_softmax)
_register_along_axis("Hardmax", _hardmax)
