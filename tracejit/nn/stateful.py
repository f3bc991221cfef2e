"""The layers that change something in training: a generator, or running statistics.

Each makes that change in plain NumPy, around a pure layer, so a trace records it as any other.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit.api.deferred import replace_deferred
from tracejit.api.gradients import stop_gradient
from tracejit.nn.features import floats
from tracejit.nn.layer import layer
from tracejit.tracing.array import as_array, static


def dropout(x: Any, p: float, rng: Any, training: bool = True) -> Any:
    """Zero where `rng.random(x.shape) < p`, and `x / (1 - p)` elsewhere.

    When not `training`, or with `p` 0, it gives `x` itself and draws nothing.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    if not training or p == 0:
        return x
    if not hasattr(rng, "random"):
        raise TypeError("rng must be a NumPy generator, such as np.random.default_rng(0)")
    return _thinned(x, rng.random(np.shape(x)) >= p, 1 / (1 - p) if p < 1 else 0.0)


def batch_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    gain: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
) -> Any:
    """Zero mean and unit variance for each channel on `axis`, then times `gain` and plus `bias`.

    In `training` it uses the batch's statistics, and moves the running ones towards them in place.
    Otherwise it uses the running ones, or the batch's if there are none.
    """
    if (running_mean is None) != (running_var is None):
        raise ValueError("give both running_mean and running_var, or neither")
    running = None if running_mean is None else (running_mean, running_var)
    if running is None or not training:
        return _normalised(x, running, gain, bias, eps, axis)
    targets = replace_deferred(running, _data)
    if any(isinstance(t, list | tuple | np.generic) or t.dtype.kind != "f" for t in targets):
        raise TypeError("running_mean and running_var are updated, so must be arrays of floats")
    y, moved = _trained(x, targets, gain, bias, momentum, eps, axis)
    for target, new in zip(targets, replace_deferred(moved, _data), strict=True):
        target[...] = new
    return y


@layer
def _thinned(x: Any, is_kept: Any, scale: Any) -> Any:
    x = floats(x, "dropout")
    return x * (is_kept * as_array(scale, x.dtype))


@layer
def _normalised(x: Any, running: Any, gain: Any, bias: Any, eps: float, axis: int) -> Any:
    x = floats(x, "batch_norm")
    axis = normalize_axis_index(static(axis), x.ndim)
    if running is None:
        mean, variance = _moments(x, axis)
    else:
        mean, variance = (as_array(part, x.dtype) for part in running)

    def along(name: str, values: Any) -> Any:
        return _per_channel(name, values, x.shape[axis]).reshape(
            [n if k == axis else 1 for k, n in enumerate(x.shape)]
        )

    y = (x - along("running_mean", mean)) * (1 / np.sqrt(along("running_var", variance) + eps))
    y = y if gain is None else y * along("gain", gain)
    return y if bias is None else y + along("bias", bias)


@layer
def _trained(
    x: Any, running: Any, gain: Any, bias: Any, momentum: float, eps: float, axis: int
) -> Any:
    """The result, and the new running statistics, whose variance is the unbiased one."""
    x = floats(x, "batch_norm")
    axis = normalize_axis_index(static(axis), x.ndim)
    mean, variance = _moments(x, axis)
    y = _normalised(x, (mean, variance), gain, bias, eps, axis)
    if not x.size:
        return y, running
    count = x.size // x.shape[axis]
    news = {"running_mean": mean, "running_var": variance * (count / (count - 1))}
    moved = [
        (1 - momentum) * _per_channel(name, old, len(mean)) + momentum * new
        for (name, new), old in zip(news.items(), running, strict=True)
    ]
    return y, stop_gradient(moved)


def _moments(x: Any, axis: int) -> tuple[Any, Any]:
    others = tuple(k for k in range(x.ndim) if k != axis)
    if math.prod(x.shape[k] for k in others) == 1:
        raise ValueError(f"a batch of shape {x.shape} has only one value for each channel")
    return np.mean(x, others), np.var(x, others)


def _per_channel(name: str, values: Any, channels: int) -> Any:
    values = as_array(values)
    if values.shape != (channels,):
        raise ValueError(f"{name} must have shape ({channels},), not {values.shape}")
    return values


def _data(variable: Any) -> Any:
    return variable.data
