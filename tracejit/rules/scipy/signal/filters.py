"""Convolutions and linear filters from `scipy.signal`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage, signal

from tracejit.ir import Value
from tracejit.ops.control import scan
from tracejit.rules.numpy.windows import slide
from tracejit.tracing.array import ArrayTracer, as_array, call, rule, stand_in, static
from tracejit.tracing.array.borrowing import borrow, borrowed
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse

Spans = tuple[list[int], list[int]]

_BOUNDARIES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}
_EXTENSIONS = ("constant", "edge", "reflect", "symmetric", "wrap")  # as np.pad has them

borrow(signal.fftconvolve, signal.hilbert, signal.filtfilt, signal.lfilter_zi)
borrow(signal.detrend, signal.resample, signal.sosfiltfilt)
rule(signal.oaconvolve)(borrowed(signal.fftconvolve))


def _spans(x: Any, kernel: Any, mode: Any, lean: int = 0) -> Spans:
    """How far the first window starts before `x` on each axis, and the result's shape."""
    pairs = list(zip(x.shape, kernel.shape, strict=True))
    if mode == "full":
        return [m - 1 for _, m in pairs], [n + m - 1 for n, m in pairs]
    if mode == "same":
        return [(m - lean) // 2 for _, m in pairs], list(x.shape)
    if mode != "valid":
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if any(m > n for n, m in pairs):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return [0] * x.ndim, [n - m + 1 for n, m in pairs]


def _larger_first(x: Any, kernel: Any, mode: Any) -> tuple[Any, Any]:
    return (kernel, x) if mode == "valid" and kernel.size > x.size else (x, kernel)


@rule(signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    x, kernel = as_array(in1), as_array(in2)
    if x.ndim != kernel.ndim:
        raise ValueError("volume and kernel should have the same dimensionality")
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if not x.ndim:
        return x * kernel
    if not (x.size and kernel.size):
        raise ValueError("the arrays to convolve cannot be empty")
    x, kernel = _larger_first(x, kernel, mode)
    dtype, spans = np.result_type(x.dtype, kernel.dtype), _spans(x, kernel, mode)
    if method == "auto" and dtype.kind in "fc":
        method = signal.choose_conv_method(stand_in(x), stand_in(kernel), mode)
    if method == "fft" and dtype.kind in "fc":
        return call(signal.fftconvolve, x, kernel, mode).astype(dtype)
    if x.ndim == 1 and (mode != "same" or len(x) >= len(kernel)):
        return np.convolve(x, kernel, mode)
    return _convolve_padded(x, kernel, spans, "constant", 0)


def _convolve_padded(x: Any, kernel: Any, spans: Spans, how: str, fill: Any) -> Any:
    widths = [
        (before, count + m - 1 - before - n)
        for before, count, m, n in zip(*spans, kernel.shape, x.shape, strict=True)
    ]
    options = {"constant_values": fill} if how == "constant" else {}
    padded = call(np.pad, x.astype(np.result_type(x.dtype, kernel.dtype)), widths, how, **options)
    return slide(padded, np.flip(kernel), [0] * x.ndim, spans[1])


@rule(signal.correlate)
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(as_array(in2)).conj(), mode, method)


def _convolve_plane(
    x: Any, kernel: Any, mode: Any, boundary: Any, fillvalue: Any, lean: int
) -> Any:
    if x.ndim != 2 or kernel.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary must be one of {', '.join(_BOUNDARIES)}")
    x, kernel = _larger_first(x, kernel, mode)
    spans = _spans(x, kernel, mode, lean)
    return _convolve_padded(x, kernel, spans, _BOUNDARIES[boundary], fillvalue)


@rule(signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve_plane(as_array(in1), as_array(in2), mode, boundary, fillvalue, 0)


@rule(signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve_plane(
        as_array(in1), np.flip(as_array(in2)).conj(), mode, boundary, fillvalue, 1
    )


@rule(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(as_array(b)), np.atleast_1d(as_array(a)), as_array(x)
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size and x.ndim):
        raise ValueError("the coefficients must be non-empty 1-d arrays, and x an array")
    given = [b, a, x] if zi is None else [b, a, x, as_array(zi)]
    dtype = np.result_type(*[part.dtype for part in given])
    if dtype.kind not in "fc" and len(a) > 1:
        raise NotImplementedError(f"input type '{dtype}' not supported")
    dtype = dtype if dtype.kind in "fc" else np.dtype(float)
    axis, order = normalize_axis_index(static(axis), x.ndim), max(len(a), len(b)) - 1
    rows = np.moveaxis(x.astype(dtype), axis, 0)
    if len(a) == 1 and zi is None:
        taps = (b.astype(dtype) / a[0])[::-1].reshape(-1, *[1] * (x.ndim - 1))
        return np.moveaxis(slide(rows, taps, [order] + [0] * (x.ndim - 1), rows.shape), 0, axis)
    require(a[0] != 0, "the first denominator coefficient must not be 0")
    b, a = (list(np.pad(c.astype(dtype) / a[0], (0, order + 1 - len(c)))) for c in (b, a))
    state = call(np.zeros, (order, *rows.shape[1:]), dtype)
    if zi is not None:
        if given[3].ndim != x.ndim or given[3].shape[axis] != order:
            raise ValueError(f"Unexpected shape for zi: {given[3].shape}")
        state[...] = call(np.moveaxis, given[3], axis, 0)

    def step(delays: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        """The transposed direct form II, with a carry for each delay."""
        sample, held = ArrayTracer(inputs[0]), [*map(ArrayTracer, delays), 0]
        y = held[0] + b[0] * sample
        return [(held[k] + sample * b[k] - y * a[k]).value for k in range(1, order + 1)], [y.value]

    delays, (outputs,) = scan(step, [part.value for part in state], [rows.value], len(rows))
    y = call(np.moveaxis, ArrayTracer(outputs), 0, axis)
    if zi is None:
        return y
    return y, call(np.moveaxis, as_array([*map(ArrayTracer, delays)]) if order else state, 0, axis)


@rule(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sections, states = np.atleast_2d(as_array(sos)), []
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    require(sections[:, 3] == 1, "sos[:, 3] should be all ones")
    if zi is not None and len(zi) != len(sections):
        raise ValueError("zi must have a row for each section")
    for k, section in enumerate(sections):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[k])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@rule(signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    """The filter is linear, so SciPy's result for the impulses in one window gives its edges."""
    x, (length, *design) = as_array(x), static((window_length, polyorder, deriv))
    x = x if x.dtype in (np.float32, np.float64) else x.astype(float)
    scale, weights = as_array(delta, float) ** design[1], signal.savgol_coeffs(length, *design)
    if mode not in ("mirror", "constant", "nearest", "wrap", "interp"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest' 'wrap' or 'interp'.")
    edge = "constant" if mode == "interp" else mode
    y = np.moveaxis(call(ndimage.convolve1d, x, weights / scale, axis, None, edge, cval), axis, -1)
    if mode == "interp" and (half := length // 2):
        x = np.moveaxis(x, axis, -1)
        if length > x.shape[-1]:
            raise ValueError("If mode is 'interp', window_length must be at most the size of x.")
        first, last = (
            call(np.asarray_chkfinite, end) for end in (x[..., :length], x[..., -length:])
        )
        responses = signal.savgol_filter(np.eye(length), length, *design) / scale
        y[..., :half] = first @ responses[:, :half]
        y[..., -half:] = last @ responses[:, -half:]
    return np.moveaxis(y, -1, axis)


@rule(signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: Any = 1,
    down: Any = 1,
    axis: Any = -1,
    mode: Any = "constant",
    cval: Any = 0,
) -> Any:
    """Only the outputs that are kept are computed, each from the taps that meet a sample."""
    data: Any = as_array(x)
    taps, up, down = as_array(h), int(up), int(down)
    if taps.ndim != 1 or not taps.size:
        raise ValueError("h must be 1-D with non-zero length")
    if up < 1 or down < 1:
        raise ValueError("Both up and down must be >= 1")
    if mode not in _EXTENSIONS:
        refuse(f"extends a signal in mode {mode!r}", f"Use one of {', '.join(_EXTENSIONS)}.")
    dtype = np.result_type(taps.dtype, data.dtype, np.float32)
    data, depth = np.moveaxis(data.astype(dtype), axis, -1), -(-len(taps) // up)
    length = (data.shape[-1] - 1) * up + len(taps)
    times = call(np.arange, 0, length, down)
    options = {"constant_values": cval} if mode == "constant" else {}
    data = np.pad(data, [(0, 0)] * (data.ndim - 1) + [(depth, depth)], mode, **options)
    phases = np.pad(taps.astype(dtype), (0, depth * up - len(taps))).reshape(depth, up).T
    windows = data[..., (times // up + depth)[:, None] - np.arange(depth)]
    return np.moveaxis((windows * phases[times % up]).sum(-1), -1, axis)
