"""Activations, normalisations, the bilinear layer and the classification loss, on tracers."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.api.gradients import stop_gradient
from tracejit.nn.layer import layer
from tracejit.tracing.array import as_array, promote, result_type, static, to_value, wrap


@layer
def relu(x: Any) -> Any:
    """`max(x, 0)`, whose derivative at 0 is 0. NaN stays NaN."""
    value = to_value(_real(x, "relu"))
    return wrap(ops.apply("where", ops.apply("less_equal", value, 0), 0, value))


@layer
def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function of `x`, or the usual tanh approximation to it."""
    x, approximate = floats(x, "gelu"), static(approximate)
    if approximate not in (False, True):
        raise ValueError(f"approximate must be True or False, not {approximate!r}")
    if approximate:
        # (1 + tanh(u)) / 2 is expit(2 u), which keeps its digits in the negative tail.
        doubled = math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)
        return x * wrap(ops.apply("expit", to_value(doubled)))
    return 0.5 * x * wrap(ops.apply("erfc", to_value(x * -math.sqrt(0.5))))


@layer
def softmax(x: Any, axis: int = -1) -> Any:
    weights = np.exp(_less_maximum(floats(x, "softmax"), axis))
    return weights / np.sum(weights, axis, keepdims=True)


@layer
def log_softmax(x: Any, axis: int = -1) -> Any:
    shifted = _less_maximum(floats(x, "log_softmax"), axis)
    # The largest terms are 1. Without them in the sum, a result near 0 keeps its digits.
    ones = (shifted == 0).astype(shifted.dtype)
    others = np.sum(np.exp(shifted) - ones, axis, keepdims=True)
    return shifted - np.log1p(others + (np.sum(ones, axis, keepdims=True) - 1))


@layer
def cross_entropy(logits: Any, labels: Any, axis: int = 1, ignore_index: int | None = None) -> Any:
    """The mean over examples of minus the log-probability of the label.

    The classes are on `axis` of `logits`, or on its only axis. `labels` are class numbers, without
    that axis, or else probabilities in the shape of `logits`. An example whose label is
    `ignore_index` does not count.
    """
    logits, labels = floats(logits, "cross_entropy"), as_array(labels)
    if logits.ndim == 0:
        raise ValueError("logits need an axis for the classes")
    axis, ignore_index = static(axis), static(ignore_index)
    axis = 0 if axis == logits.ndim == 1 else normalize_axis_index(axis, logits.ndim)
    examples = logits.shape[:axis] + logits.shape[axis + 1 :]
    if labels.dtype.kind == "f" and labels.shape == logits.shape:
        if ignore_index is not None:
            raise ValueError("ignore_index needs class numbers as labels, not probabilities")
        logs = log_softmax(logits, axis)
        is_masked = (labels == 0) & (logs == -np.inf)  # adds nothing, where the product is NaN
        return -np.mean(np.sum(labels * np.where(is_masked, 0, logs), axis))
    if labels.dtype.kind not in "iu":
        raise TypeError(
            f"labels must be integers, or probabilities of shape {logits.shape}, "
            f"not {labels.value.type}"
        )
    if labels.shape != examples:
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {examples}, not {labels.shape}"
        )
    if ignore_index is None:
        return np.mean(_losses(logits, labels, axis))
    counts = labels != operator.index(ignore_index)
    losses = np.where(counts, _losses(logits, np.where(counts, labels, 0), axis), 0)
    return np.sum(losses) / np.sum(counts).astype(losses.dtype)


def _losses(logits: Any, labels: Any, axis: int) -> Any:
    """The cross-entropy of each example, from class numbers."""
    classes = logits.shape[axis]
    if labels.size:
        for extreme in (np.min(labels), np.max(labels)):
            is_known = to_value((extreme >= 0) & (extreme < classes))
            message = f"label {{}} is out of range for {classes} classes"
            ops.check(is_known, IndexError, message, extreme.value)
    # A comparison keeps the gradient elementwise, where indexing would make it a scatter.
    is_label = np.expand_dims(labels, axis) == wrap(ops.iota(classes, logits.ndim - axis - 1))
    shifted = logits - stop_gradient(np.max(logits, axis, keepdims=True, initial=-np.inf))
    chosen = np.sum(np.where(is_label, shifted, 0), axis)
    others = np.sum(np.where(is_label, 0, np.exp(shifted)), axis)
    # With the label's own term held, its slope is the others' share, which `1 - share` would lose.
    held = stop_gradient(chosen)
    others = others * np.exp(wrap(ops.apply("gap", to_value(held), to_value(chosen))))
    return np.log1p(others + np.expm1(held)) - held


@layer
def layer_norm(x: Any, gain: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Zero mean and unit variance along the last axis, then times `gain` and plus `bias`."""
    x = floats(x, "layer_norm")
    centred = x - np.mean(x, -1, keepdims=True)
    y = centred * (1 / np.sqrt(np.mean(centred * centred, -1, keepdims=True) + eps))
    y = y if gain is None else y * gain
    return y if bias is None else y + bias


@layer
def rms_norm(x: Any, gain: Any = None, eps: float | None = None) -> Any:
    """Unit mean square along the last axis, then times `gain`. `eps` is the dtype's by default."""
    x = floats(x, "rms_norm")
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x * (1 / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps))
    return y if gain is None else y * gain


@layer
def l2_normalize(x: Any, axis: int = -1, eps: float = 1e-12) -> Any:
    """`x` over its length along `axis`, or over `eps` where that is larger."""
    x = floats(x, "l2_normalize")
    length = np.sqrt(np.sum(x * x, axis, keepdims=True))
    return x / np.where(length < eps, eps, length)


@layer
def bilinear(a: Any, b: Any, w: Any, va: Any = None, vb: Any = None, bias: Any = None) -> Any:
    """`einsum("ij,ik,jkl->il", a, b, w) + a @ va + b @ vb + bias`.

    `a` and `b` are flattened after their first axis.
    """
    a, b, w = (as_array(wrap(value)) for value in promote(a, b, w))
    if not a.ndim or a.shape[:1] != b.shape[:1]:
        raise ValueError(f"a and b must share their first axis, not be {a.shape} and {b.shape}")
    a, b = (x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in (a, b))
    if w.ndim != 3 or w.shape[:2] != (a.shape[1], b.shape[1]):
        raise ValueError(f"w must be ({a.shape[1]}, {b.shape[1]}, outputs), not {w.shape}")
    y = np.einsum("ij,ik,jkl->il", a, b, w)
    for name, x, v in (("va", a, va), ("vb", b, vb)):
        if v is not None:
            if np.shape(v) != (wanted := (x.shape[1], w.shape[2])):
                raise ValueError(f"{name} must have shape {wanted}, not {np.shape(v)}")
            y = y + x @ v
    return y if bias is None else y + bias


def _real(x: Any, name: str) -> Any:
    if result_type(x).kind == "c":
        raise TypeError(f"{name} takes real numbers, not complex ones")
    return as_array(x)


def floats(x: Any, name: str) -> Any:
    return as_array(_real(x, name), result_type(x, 1.0))


def _less_maximum(x: Any, axis: int) -> Any:
    """`x` less its maximum, so that `exp` cannot overflow.

    The shift cancels in every use, yet it keeps its derivative. That gives the largest element the
    sum of the others' slopes, which `1 - share` would round away.
    """
    return x - np.max(x, axis, keepdims=True, initial=-np.inf)
