"""`stft`, its inverse, and the spectra made of it, such as `welch`."""

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import fft, signal

from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.signal.segments import (
    detrended,
    doubling,
    extended,
    overlapped,
    power,
    segments_of,
)
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_HANN = "hann_periodic"


def _warn(message: str) -> None:
    LibraryCalls.current().call(warnings.warn, (message,), {})


def named_window(window: Any, length: int, periodic: bool = True) -> Any:
    if LibraryCalls.current().varies(window):
        refuse("gives a named window a traced parameter", "Pass the window as an array.")
    return as_array(signal.get_window(static(window), length, periodic))


def _window(window: Any, nperseg: Any, available: int) -> Any:
    if isinstance(window, str | tuple):
        if (length := 256 if nperseg is None else int(nperseg)) < 1:
            raise ValueError("nperseg must be a positive integer")
        if length > available:
            _warn(f"nperseg = {length} is greater than input length, using nperseg = {available}")
        return named_window(window, min(length, available))
    if (window := as_array(window)).dtype.kind == "c":
        refuse("passes a complex window", "Use ShortTimeFFT.")
    if window.ndim != 1 or len(window) > available or static(nperseg) not in (None, len(window)):
        raise ValueError("window must be 1-D, of length nperseg, and no longer than the signal")
    return window


def _sizes(length: int, noverlap: Any, nfft: Any) -> tuple[int, int]:
    """The hop, and the length of a transform."""
    hop = length - (length // 2 if noverlap is None else int(noverlap))
    size = length if nfft is None else int(nfft)
    if hop < 1 or size < length:
        raise ValueError("noverlap must be less than nperseg, and nfft no less than that.")
    return hop, size


def _power_scale(window: Any, fs: Any, scaling: Any) -> Any:
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"Unknown scaling: {scaling!r}")
    return 1 / (fs * (window * window).sum() if scaling == "density" else window.sum() ** 2)


def _transformed(x: Any, window: Any, hop: int, size: int, detrend: Any, is_half: bool) -> Any:
    segments = detrended(segments_of(x, len(window), hop), detrend) * window
    return call(fft.rfft if is_half else fft.fft, segments, size)


def _frequencies(size: int, fs: Any, is_half: bool) -> Any:
    cycles = np.rint((np.fft.rfftfreq if is_half else np.fft.fftfreq)(size) * size)
    return as_array(cycles) * (1 / (size * (1 / fs)))


def _last(x: Any, axis: Any) -> Any:
    return call(np.moveaxis, x, static(axis), -1)


def _frequency_axis(z: Any, axis: Any) -> Any:
    """From last to where time was."""
    return np.moveaxis(z, -1, normalize_axis_index(static(axis), z.ndim - 1))


@when_traced(signal.csd, probed=True)
def csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> tuple[Any, Any]:
    signals = [_last(part, axis) for part in ([x] if y is x else [x, y])]
    dtype, n = np.result_type(*signals, np.complex64), max(s.shape[-1] for s in signals)
    if not n:
        return as_array(x, float).copy(), as_array(x, float).copy()
    window, is_half = _window(window, nperseg, n), return_onesided and signals[0].dtype.kind != "c"
    if (is_half and signals[-1].dtype.kind == "c") or average not in ("mean", "median"):
        raise ValueError("`y` must be real for a one-sided spectrum, and `average` mean or median")
    hop, size = _sizes(len(window), noverlap, nfft)
    spectra = [
        _transformed(extended(s, 0, n - s.shape[-1]), window, hop, size, detrend, is_half)
        for s in signals
    ]
    cross = power(spectra[0]) if y is x else spectra[0].conj() * spectra[1]
    if average == "mean":
        cross = cross.mean(-2)
    else:
        even = 2 * np.arange(1, (cross.shape[-2] + 1) // 2)
        middle = np.median(cross.real, -2) + (0 if y is x else 1j * np.median(cross.imag, -2))
        cross = middle / (1 + np.sum(1 / (even + 1) - 1 / even))
    scale = _power_scale(window, fs, scaling)
    cross = cross * (scale * doubling(size) if is_half else scale)
    cross = cross.astype(np.finfo(dtype).dtype if y is x else dtype)
    return _frequencies(size, fs, is_half), np.moveaxis(cross, -1, static(axis))


@when_traced(signal.welch, probed=True)
def welch(x: Any, *args: Any, **options: Any) -> tuple[Any, Any]:
    return csd(x, x, *args, **options)


@when_traced(signal.periodogram, probed=True)
def periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
) -> tuple[Any, Any]:
    x = np.moveaxis(_last(x, axis)[..., : static(nfft)], -1, static(axis))
    window = "boxcar" if window is None else window
    return welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


@when_traced(signal.coherence, probed=True)
def coherence(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    axis: Any = -1,
) -> tuple[Any, Any]:
    (f, xx), (_, yy), (_, xy) = (
        csd(*pair, fs, window, nperseg, noverlap, nfft, detrend, axis=axis)
        for pair in ((x, x), (y, y), (x, y))
    )
    return f, power(xy) / xx / yy


def _is_half(x: Any, return_onesided: Any) -> bool:
    if return_onesided and x.dtype.kind == "c":
        _warn("Input data is complex, switching to return_onesided=False")
    return bool(return_onesided) and x.dtype.kind != "c"


@when_traced(signal.spectrogram, probed=True)
def spectrogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    mode: Any = "psd",
) -> tuple[Any, Any, Any]:
    if mode not in ("psd", "complex", "magnitude", "angle", "phase"):
        raise ValueError(f"unknown value for mode {mode}")
    x = _last(x, axis)
    window, is_half = _window(window, nperseg, x.shape[-1]), _is_half(x, return_onesided)
    hop, size = _sizes(len(window), len(window) // 8 if noverlap is None else noverlap, nfft)
    z = _transformed(x, window, hop, size, _whole_detrend(detrend), is_half)
    scale, dtype = _power_scale(window, fs, scaling), np.result_type(x, np.complex64)
    times = (call(np.arange, z.shape[-2]) * hop + len(window) / 2) / fs
    if mode == "psd":
        z = power(z) * (scale * doubling(size) if is_half else scale)
        z = z.astype(np.finfo(dtype).dtype)
    else:
        z = (z * np.sqrt(scale)).astype(dtype)
        z = z if mode == "complex" else abs(z) if mode == "magnitude" else np.angle(z)
        z = np.unwrap(z) if mode == "phase" else z
    return _frequencies(size, fs, is_half), times, _frequency_axis(z, axis)


def _whole_detrend(detrend: Any) -> Any:
    """`stft` and `spectrogram` give a function all the segments at once."""
    if callable(detrend):
        refuse("passes a function as `detrend`", "Pass 'constant', 'linear' or False.")
    return detrend or None


@when_traced(signal.stft, probed=True)
def stft(
    x: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = 256,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = False,
    return_onesided: Any = True,
    boundary: Any = "zeros",
    padded: Any = True,
    axis: Any = -1,
    scaling: Any = "spectrum",
) -> tuple[Any, Any, Any]:
    x = _last(x, axis)
    window, is_half = _window(window, nperseg, x.shape[-1]), _is_half(x, return_onesided)
    length, dtype = len(window), np.result_type(x, np.complex64)
    hop, size = _sizes(length, noverlap, nfft)
    if boundary is not None:
        x = extended(x, length // 2, length // 2, boundary)
    if padded:
        x = extended(x, 0, -(x.shape[-1] - length) % hop % length)
    z = _transformed(x, window, hop, size, _whole_detrend(detrend), is_half)
    z = z * np.sqrt(_power_scale(window, fs, "density" if scaling == "psd" else scaling))
    times = (call(np.arange, z.shape[-2]) * hop + (length / 2 if boundary is None else 0)) / fs
    return _frequencies(size, fs, is_half), times, _frequency_axis(z.astype(dtype), axis)


@when_traced(signal.istft, probed=True)
def istft(
    Zxx: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    input_onesided: Any = True,
    boundary: Any = True,
    time_axis: Any = -1,
    freq_axis: Any = -2,
    scaling: Any = "spectrum",
) -> tuple[Any, Any]:
    z = as_array(Zxx) + 0j
    time_axis, freq_axis = (normalize_axis_index(int(k), z.ndim) for k in (time_axis, freq_axis))
    z = np.moveaxis(z, (time_axis, freq_axis), (-2, -1))
    natural = 2 * (z.shape[-1] - 1) if input_onesided else z.shape[-1]
    length = natural if nperseg is None else int(nperseg)
    if nfft is None:
        nfft = length if input_onesided and length == natural + 1 else natural
    window, (hop, size) = _window(window, length, length), _sizes(length, noverlap, nfft)
    segments = call(fft.irfft if input_onesided else fft.ifft, z, size)[..., :length]
    scale = _power_scale(window, fs, "density" if scaling == "psd" else scaling)
    gain = window.sum() if scaling == "spectrum" else 1 / np.sqrt(scale)
    x = overlapped(segments * (gain * window), hop)
    cover = overlapped(np.broadcast_to(window**2, (z.shape[-2], length)), hop)
    kept = slice(length // 2, -(length // 2)) if boundary else slice(None)
    if not (cover[kept] > 1e-10).all():
        _warn("NOLA condition failed, STFT may not be invertible.")
    x = (x / np.where(cover > 1e-10, cover, 1.0))[..., kept].astype(segments.dtype)
    x = np.moveaxis(x, -1, time_axis - (freq_axis < time_axis))
    return call(np.arange, len(x)) / fs, x
