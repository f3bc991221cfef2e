"""Composites for `scipy.fft`: NumPy's transforms, and those by cosines and sines.

`overwrite_x` and `workers` only permit things, so they are accepted and have no effect.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracejit import ops
from tracejit.ir import Value
from tracejit.rules.numpy import fft
from tracejit.tracing.array import Flavour, rule, static, to_value, wrap
from tracejit.tracing.array.registry import Rule

# Each real transform is 2 * sum(x[j] * cos(pi * (j + a) * (k + b) / (n + extra))), or the same with
# sines. This gives (a, b, extra), and the places in x, and in the result, that lie on a mirror.
_REAL_TRANSFORMS: dict[tuple[str, int], tuple[float, float, int, list[int], list[int]]] = {
    ("dct", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("dct", 2): (0.5, 0, 0, [], [0]),
    ("dct", 3): (0, 0.5, 0, [0], []),
    ("dct", 4): (0.5, 0.5, 0, [], []),
    ("dst", 1): (1, 1, 1, [], []),
    ("dst", 2): (0.5, 1, 0, [], [-1]),
    ("dst", 3): (1, 0.5, 0, [-1], []),
    ("dst", 4): (0.5, 0.5, 0, [], []),
}

rule(scipy.fft.fftshift)(fft.fftshift)
rule(scipy.fft.ifftshift)(fft.ifftshift)
rule(scipy.fft.fftfreq)(fft.fftfreq)
rule(scipy.fft.rfftfreq)(fft.rfftfreq)


def _lengths_and_axes(x: Value, s: Any, axes: Any) -> tuple[list[Any] | None, tuple[int, ...]]:
    s, axes = static(s), static(axes)
    lengths = None if s is None else np.atleast_1d(s).tolist()
    if axes is None:
        axes = range(x.ndim) if lengths is None else range(-len(lengths), 0)
    axes = normalize_axis_tuple(axes, x.ndim)
    if lengths is not None and len(lengths) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return lengths, axes


def _require_no_plan(plan: Any) -> None:
    if plan is not None:
        raise NotImplementedError("scipy.fft takes no precomputed plan")


def _of_one_axis(kind: str) -> Rule:
    def composite(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        _require_no_plan(plan)
        return wrap(fft.transform(kind, to_value(x), static(n), static(axis), norm))

    return composite


def _of_axes(kind: str, usual: Any) -> Rule:
    def composite(
        x: Any,
        s: Any = None,
        axes: Any = usual,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        _require_no_plan(plan)
        value = to_value(x)
        return wrap(fft.transform_axes(kind, value, *_lengths_and_axes(value, s, axes), norm))

    return composite


def _real_transform(
    name: str, type: int, norm: Any, orthogonalize: Any, x: Value, n: Any, axis: int
) -> Value:
    """A complex transform of twice the length, with a phase applied before and after."""
    if x.dtype.kind == "c":  # SciPy disregards `orthogonalize` here
        each = functools.partial(_real_transform, name, type, norm, None, n=n, axis=axis)
        return ops.apply("complex", each(ops.apply("real", x)), each(ops.apply("imag", x)))
    family, inverse = name.removeprefix("i"), name.startswith("i")
    if (family, type) not in _REAL_TRANSFORMS:
        raise ValueError(f"invalid {family.upper()} type")
    a, b, extra, mirrored_in, mirrored_out = _REAL_TRANSFORMS[
        family, {2: 3, 3: 2}.get(type, type) if inverse else type
    ]
    n = x.shape[axis] if n is None else n
    if min(n, n + extra) < 1:
        raise ValueError(f"invalid number of data points ({n}) specified")
    orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    steps, period = np.arange(n), 2 * (n + extra)
    before = np.exp(-2j * np.pi * b * steps / period) if b == 0.5 else np.ones(n)
    after = 2 * np.exp(-2j * np.pi * a * (steps + b) / period)
    before[mirrored_in] *= 0.5**0.5 if orthogonal else 0.5
    after[mirrored_out] *= 0.5**0.5 if orthogonal else 1
    after *= (1j if family == "dst" else 1) / period ** fft.norm_power(norm, inverse)

    x = fft.resized(ops.convert(x, np.result_type(x.dtype, 1.0)), axis, n)
    if type == 1:
        return _mirrored_transform(family, _weighed(x, before, axis), abs(after), axis)
    spectrum = fft.transform(
        "fft" if b == 0.5 else "rfft", _weighed(x, before, axis), period, axis, None
    )
    return ops.apply("real", _weighed(ops.slice_axis(spectrum, axis, int(b), n), after, axis))


def _mirrored_transform(family: str, x: Value, sizes: Any, axis: int) -> Value:
    """Type 1 by an even or odd extension, as in SciPy, so that a NaN reaches the same results."""
    n, is_odd = x.shape[axis], family == "dst"
    steps, ones = np.arange(n), np.ones(n)
    if is_odd:
        places, weights = np.r_[0, steps, 0, steps[::-1]], np.r_[0, ones, 0, -ones] / 2
    else:
        places, weights = np.r_[steps, steps[-2:0:-1]], np.r_[2, ones[2:], 2, ones[2:]] / 2
    extended = ops.move_axis(ops.gather(x, [axis], [ops.constant(places)]), 0, axis)
    spectrum = fft.transform("rfft", _weighed(extended, weights, axis), len(places), axis, None)
    part = ops.apply("imag" if is_odd else "real", ops.slice_axis(spectrum, axis, int(is_odd), n))
    return _weighed(part, -sizes if is_odd else sizes, axis)


def _weighed(x: Value, weights: Any, axis: int) -> Value:
    dtype = np.result_type(x.dtype, weights[0].item())
    along = ops.constant(weights.reshape(-1, *[1] * (x.ndim - 1 - axis)), dtype)
    return ops.apply("multiply", ops.convert(x, dtype), along)


def _real_step(name: str, type: Any, norm: Any, orthogonalize: Any) -> Callable[..., Value]:
    return functools.partial(_real_transform, name, static(type), norm, static(orthogonalize))


def _real_of_one_axis(name: str) -> Rule:
    def composite(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        value, step = to_value(x), _real_step(name, type, norm, orthogonalize)
        return wrap(step(value, static(n), normalize_axis_index(static(axis), value.ndim)))

    return composite


def _real_of_axes(name: str) -> Rule:
    def composite(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        value, step = to_value(x), _real_step(name, type, norm, orthogonalize)
        lengths, axes = _lengths_and_axes(value, s, axes)
        for n, axis in zip(lengths or [None] * len(axes), axes, strict=True):
            value = step(value, None if n == -1 else n, axis)
        return wrap(value, Flavour.ARRAY)

    return composite


for _name in fft.KINDS:
    rule(getattr(scipy.fft, _name))(_of_one_axis(_name))
    rule(getattr(scipy.fft, f"{_name}2"))(_of_axes(_name, (-2, -1)))
    rule(getattr(scipy.fft, f"{_name}n"))(_of_axes(_name, None))
for _name in ("dct", "idct", "dst", "idst"):
    rule(getattr(scipy.fft, _name))(_real_of_one_axis(_name))
    rule(getattr(scipy.fft, f"{_name}n"))(_real_of_axes(_name))
