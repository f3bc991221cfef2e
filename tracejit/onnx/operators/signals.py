"""Fourier transforms and mel filters. A last axis of 1 or 2 holds the parts of each number."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from tracejit.onnx.files import DTYPES
from tracejit.onnx.operators.registry import operator


def _joined(x: Any) -> Any:
    if x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must have length 1 or 2")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _transform(signal: Any, length: Any, axis: int, inverse: int, onesided: int) -> Any:
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a complex signal has no one-sided transform")
    function = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    spectrum = function(signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


@operator("DFT", static="length axis", since=20)
def fourier(
    x: Any, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Any:
    axis = normalize_axis_index(-2 if axis is None else np.ravel(axis).item(), x.ndim)
    length = None if length is None else np.ravel(length).item()
    return _transform(_joined(x), length, axis, inverse, onesided).astype(x.dtype)


@operator("DFT", static="length", more=("inverse", "onesided"))
def fourier_before_opset_20(x: Any, length: Any = None, *, axis: int = 1, **settings: Any) -> Any:
    return fourier(x, length, axis, **settings)


@operator("STFT", static="step length")
def short_time_fourier(
    x: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Any:
    """PyTorch exports a real signal without its last axis, which ONNX Runtime accepts."""
    signal, step = x if x.ndim == 2 else _joined(x), np.ravel(step).item()
    if length is None:
        length = signal.shape[1] if window is None else len(window)
    if step < 1:
        raise ValueError(f"frame_step is {step}")
    frames = sliding_window_view(signal, np.ravel(length).item(), 1)[:, ::step]
    weighted = frames if window is None else frames * window
    return _transform(weighted, None, -1, 0, onesided).astype(x.dtype)


@operator("MelWeightMatrix", static="bands length rate low high")
def mel_filters(
    bands: Any, length: Any, rate: Any, low: Any, high: Any, *, output_datatype: int = 1
) -> Any:
    """Triangles whose corners lie on whole bins of the spectrum."""
    bands, length, rate, low, high = (np.ravel(x).item() for x in (bands, length, rate, low, high))
    start, end = np.log10(1 + np.array([low, high]) / 700)
    mels = np.linspace(start, end, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * (10**mels - 1) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    reach = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return np.maximum(1 - np.abs(bins - peak) / reach, 0).astype(DTYPES[output_datatype])
