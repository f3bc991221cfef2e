"""Random operators. Each number is a hash of the call's seed, its node and its position.

So a draw is a pure function, which may stand in a loop or be computed again in a backward pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from tracejit import nn
from tracejit.onnx.files import DTYPES
from tracejit.onnx.operators.registry import Use, operator
from tracejit.tracing.array import call

DRAWING = frozenset(
    {"Bernoulli", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def hashed(key: Any, counter: Any) -> Any:
    """The uint64 at this position in the SplitMix64 stream that starts from `key`."""
    bits = key.astype(np.uint64) + (counter.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return bits ^ (bits >> 31)


def _unit(shape: Sequence[int], use: Use, dtype: Any = np.float64) -> Any:
    """Uniform numbers that are neither 0 nor 1 in this dtype."""
    if np.dtype(dtype).kind != "f" or min(shape, default=0) < 0:
        raise ValueError(f"it cannot draw {dtype} in the shape {tuple(shape)}")
    digits = np.finfo(dtype).nmant
    bits = hashed(use.key(), call(np.arange, math.prod(shape))) >> (64 - digits)
    return ((bits.astype(dtype) + 0.5) * 2.0**-digits).reshape(shape)


@operator("RandomUniform")
def uniform(
    *, shape: Any, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float = 0, use: Use
) -> Any:
    return low + (high - low) * _unit(shape, use, DTYPES[dtype])


@operator("RandomNormal")
def normal(
    *, shape: Any, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float = 0, use: Use
) -> Any:
    return (mean + scale * special.ndtri(_unit(shape, use))).astype(DTYPES[dtype])


@operator("RandomUniformLike", more=("low", "high", "seed", "use"))
def uniform_like(x: Any, *, dtype: int | None = None, **settings: Any) -> Any:
    return uniform(shape=x.shape, dtype=dtype or _code(x), **settings)


@operator("RandomNormalLike", more=("mean", "scale", "seed", "use"))
def normal_like(x: Any, *, dtype: int | None = None, **settings: Any) -> Any:
    return normal(shape=x.shape, dtype=dtype or _code(x), **settings)


def _code(x: Any) -> int:
    return next(code for code, dtype in DTYPES.items() if dtype == x.dtype)


@operator("Bernoulli")
def bernoulli(chance: Any, *, dtype: int | None = None, seed: float = 0, use: Use) -> Any:
    return (_unit(chance.shape, use) < chance).astype(DTYPES[dtype] if dtype else chance.dtype)


@operator("Multinomial")
def multinomial(
    logits: Any, *, dtype: int = 6, sample_size: int = 1, seed: float = 0, use: Use
) -> Any:
    batch, _ = logits.shape
    totals = np.cumsum(nn.softmax(logits.astype(np.float64), 1), 1)
    points = _unit((batch, sample_size), use) * totals[:, -1:]
    return np.sum(totals[:, None, :-1] < points[..., None], 2).astype(DTYPES[dtype])


@operator("Dropout", static="training_mode")
def dropout(
    x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int = 0, use: Use
) -> Any:
    if not np.any(training_mode):
        return x, np.ones_like(x, np.bool_)
    ratio = 0.5 if ratio is None else ratio.reshape(()).astype(x.dtype)
    is_kept = _unit(x.shape, use) >= ratio
    return x * is_kept / (1 - ratio), is_kept
