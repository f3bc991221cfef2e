"""Cuts a signal into overlapping segments and adds them up again, with no loop over them."""

from typing import Any

import numpy as np

from tracejit.rules.numpy.sorting import element
from tracejit.tracing.array import call

_PADDING: dict[str, dict[str, str]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "edge": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def extended(x: Any, before: int, after: int, how: str = "zeros") -> Any:
    if how not in _PADDING:
        raise ValueError(f"Unknown boundary option '{how}'")
    return call(np.pad, x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **_PADDING[how])


def _places(count: int, hop: int, length: int) -> Any:
    return call(np.arange, count)[:, None] * hop + call(np.arange, length)


def segments_of(x: Any, length: int, hop: int) -> Any:
    """Of the last axis, with the samples of each along a new one."""
    places = _places((x.shape[-1] - length) // hop + 1, hop, length)
    return np.moveaxis(element(np.moveaxis(x, -1, 0), places), (0, 1), (-2, -1))


def overlapped(segments: Any, hop: int) -> Any:
    *outer, count, length = segments.shape
    total = call(np.zeros, ((count - 1) * hop + length, *outer), segments.dtype)
    np.add.at(total, _places(count, hop, length), np.moveaxis(segments, (-2, -1), (0, 1)))
    return np.moveaxis(total, 0, -1)


def detrended(segments: Any, how: Any) -> Any:
    if how is None or how is False:
        return segments
    if callable(how):
        return call(np.apply_along_axis, how, -1, segments)
    if how not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    level = segments - segments.mean(-1, keepdims=True)
    ramp = np.arange(segments.shape[-1]) - (segments.shape[-1] - 1) / 2
    if how[0] == "c" or len(ramp) < 2:
        return level
    return level - (level @ (ramp / (ramp @ ramp)))[..., None] * ramp


def doubling(size: int, factor: float = 2.0) -> Any:
    """For a one-sided spectrum: `factor` at each frequency that also stands for its negative."""
    return np.where(2 * np.arange(size // 2 + 1) % size, factor, 1.0)


def power(z: Any) -> Any:
    return z.real**2 + z.imag**2
