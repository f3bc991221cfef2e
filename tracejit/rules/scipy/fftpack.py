"""Composites for the older `scipy.fftpack`, in terms of those for `scipy.fft`."""

from typing import Any

import scipy.fft
import scipy.fftpack

from tracejit.tracing.array import call, rule
from tracejit.tracing.array.registry import Rule


def _of_one_axis(transform: Any) -> Rule:
    def composite(x: Any, n: Any = None, axis: Any = -1, overwrite_x: Any = False) -> Any:
        return call(transform, x, n, axis)

    return composite


def _of_axes(transform: Any, usual: Any) -> Rule:
    def composite(x: Any, shape: Any = None, axes: Any = usual, overwrite_x: Any = False) -> Any:
        return call(transform, x, shape, axes)

    return composite


def _real(transform: Any, unscaled: str) -> Rule:
    def composite(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
    ) -> Any:
        return call(transform, x, type, n, axis, norm or unscaled)

    return composite


for _name in ("fft", "ifft"):
    rule(getattr(scipy.fftpack, _name))(_of_one_axis(getattr(scipy.fft, _name)))
    for _suffix, _usual in (("2", (-2, -1)), ("n", None)):
        _transform = getattr(scipy.fft, _name + _suffix)
        rule(getattr(scipy.fftpack, _name + _suffix))(_of_axes(_transform, _usual))
for _name in ("dct", "idct", "dst", "idst"):
    _unscaled = "forward" if _name.startswith("i") else "backward"
    rule(getattr(scipy.fftpack, _name))(_real(getattr(scipy.fft, _name), _unscaled))
