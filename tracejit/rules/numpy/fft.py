"""Composites for `np.fft`. A transform over several axes is one along each in turn."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Term
from tracejit.ops.fourier import Fourier
from tracejit.tracing.array import ArrayTracer, as_array, deliver, rule, static
from tracejit.tracing.array.orders import strides_like
from tracejit.tracing.array.registry import Rule

KINDS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
_TAKE_HALF, _TAKE_REAL = ("irfft", "hfft"), ("rfft", "ihfft")
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def norm_power(norm: Any, inverse: bool) -> float:
    """The power of the length that a transform is divided by."""
    if norm not in _FORWARD_POWERS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return 1 - _FORWARD_POWERS[norm] if inverse else _FORWARD_POWERS[norm]


def resized(x: Value, axis: int, length: int) -> Value:
    """`x` cut, or padded with zeros, along `axis`."""
    if length <= x.shape[axis]:
        return ops.slice_axis(x, axis, 0, length)
    missing = [length - n if k == axis else n for k, n in enumerate(x.shape)]
    return ops.concatenate([x, ops.full(missing, 0, x.dtype)], axis)


def transform(kind: str, x: Value, n: Any, axis: Any, norm: Any) -> Value:
    """NumPy's function of one axis named `kind`."""
    axis = normalize_axis_index(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind in _TAKE_HALF else x.shape[axis]
    if (n := operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if kind in _TAKE_REAL and x.dtype.kind == "c":
        raise TypeError(f"{kind} takes real numbers, not {x.dtype}")
    power = norm_power(norm, inverse=kind.startswith("i"))
    dtype = np.result_type(x.dtype, 1.0 if kind in _TAKE_REAL else 1j)
    x = resized(ops.convert(x, dtype), axis, n // 2 + 1 if kind in _TAKE_HALF else n)
    if kind == "hfft":
        return Fourier("irfft", axis, n, power)(Term(x).conjugate().value)
    if kind == "ihfft":
        return Term(Fourier("rfft", axis, n, power)(x)).conjugate().value
    return Fourier(kind, axis, n, power)(x)


def transform_axes(kind: str, x: Value, s: Any, axes: Any, norm: Any) -> Value:
    """`kind` along the last of `axes`, and the complex transform of that direction on the rest."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    lengths: Sequence[Any] = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if not axes and kind not in ("fft", "ifft"):
        raise ValueError("at least 1 axis must be transformed")
    others = "ifft" if kind.startswith("i") else "fft"
    steps = [
        (kind if place == len(axes) else others, x.shape[axis] if n == -1 else n, axis)
        for place, (n, axis) in enumerate(zip(lengths, axes, strict=True), 1)
    ]
    for step, n, axis in steps if kind in _TAKE_HALF else reversed(steps):
        x = transform(step, x, n, axis, norm)
    return x


def _delivered(value: Value, x: ArrayTracer, out: Any) -> Any:
    """NumPy transforms into an array like its argument, and over no axes gives that back."""
    return deliver(x if value is x.value else ArrayTracer(value, strides_like(x, value.shape)), out)


def _of_one_axis(kind: str) -> Rule:
    def composite(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        return _delivered(transform(kind, x.value, static(n), static(axis), norm), x, out)

    return composite


def _of_axes(kind: str, usual: Any) -> Rule:
    def composite(
        a: Any, s: Any = None, axes: Any = usual, norm: Any = None, out: Any = None
    ) -> Any:
        x = as_array(a)
        return _delivered(transform_axes(kind, x.value, static(s), static(axes), norm), x, out)

    return composite


for _kind in KINDS:
    rule(getattr(np.fft, _kind))(_of_one_axis(_kind))
    if "h" not in _kind:
        rule(getattr(np.fft, f"{_kind}2"))(_of_axes(_kind, (-2, -1)))
        rule(getattr(np.fft, f"{_kind}n"))(_of_axes(_kind, None))


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    x, axes = as_array(x), static(axes)
    axes = tuple(range(x.ndim) if axes is None else np.atleast_1d(axes).tolist())
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@rule(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@rule(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


def _frequencies(function: Any, n: Any, d: Any, device: Any) -> Any:
    n = static(n)
    cycles = np.rint(function(n, device=device) * n).astype(np.int64)
    return as_array(cycles) * (1.0 / (n * d))


@rule(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    return _frequencies(np.fft.fftfreq, n, d, device)


@rule(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    return _frequencies(np.fft.rfftfreq, n, d, device)
